"""The local arrays that an operation borrows: sources must not change, and `out` is poisoned."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from . import footprints
from .footprints import Array
from .rank import Rank

_POISON = b"\xa5"


def poison(array: Array) -> None:
    """Fill it with what no program expects, and what spreads if it is computed with."""
    dtype = array.dtype
    if dtype.names:
        for name in dtype.names:
            poison(array[name])
    elif dtype.kind in "fcbSU":
        array[...] = np.nan if dtype.kind in "fc" else True if dtype.kind == "b" else "?" * 8
    elif dtype.itemsize and not dtype.hasobject:
        array[...] = np.frombuffer(_POISON * dtype.itemsize, dtype)[0]


def _bits(array: Array) -> bytes:
    """Without the gaps in records, which may be other fields, or never copied."""
    if array.dtype.names:
        return b"".join([_bits(array[name]) for name in array.dtype.names])
    return array.tobytes()


class Loan:
    """An array that must stay as it is now."""

    def __init__(self, rank: Rank, array: Array, role: str, advice: str) -> None:
        self._rank, self.array, self.role, self._advice = rank, array, role, advice
        self.bits = _bits(array)

    def check(self) -> None:
        now = _bits(self.array)
        if now == self.bits:
            return
        which = "some of"
        if not self.array.dtype.names:
            changed = np.frombuffer(now, np.uint8) != np.frombuffer(self.bits, np.uint8)
            indices = np.unique(np.flatnonzero(changed) // self.array.itemsize)
            which = f"{footprints.in_words(indices)} of"
        self.bits = now
        self._rank.report(f"{which} {self.role} changed {self._advice}")


class Buffers:
    """Needs the engine's lock."""

    def __init__(self, rank: Rank) -> None:
        self._rank = rank
        self._outs: set[Loan] = set()

    def source(self, array: Array, call: str) -> Loan:
        """`call` is such as "rput on rank 0 (halo.py:14)"."""
        advice = "before it was free; wait for its source event, or use source_cx.as_buffered()"
        return Loan(self._rank, array, f"the source of {call}", advice)

    def out(self, array: Array, call: str) -> Loan:
        poison(array)
        advice = "before its operation event; wait for that first"
        loan = Loan(self._rank, array, f"the out of {call}", advice)
        self._outs.add(loan)
        return loan

    def give_back(self, outs: Sequence[Loan]) -> None:
        for loan in outs:
            self._outs.discard(loan)
            loan.check()

    def forget(self, outs: Sequence[Loan]) -> None:
        """As `give_back`, for those that the library may have written to."""
        self._outs.difference_update(outs)

    def require_free(self, array: Array, call: str) -> None:
        """Report it if any of `array` is the `out` of an operation that is not complete."""
        if not self._outs or not array.size:
            return
        sample = np.zeros(1, array.dtype)
        poison(sample)
        # Only an array with poison in it can be, which spares most calls the search.
        if array.dtype.names or sample.tobytes() in array.tobytes():
            for loan in self._outs:
                if np.shares_memory(array, loan.array):
                    self._rank.report(
                        f"{loan.role} is given to {call} before its operation event; "
                        "wait for that first"
                    )
                    return
