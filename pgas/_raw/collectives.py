"""The primitives that only collectives need: folds, words in place, and who is calling."""

import sys
from collections.abc import Sequence
from types import CodeType
from typing import Any

import numpy as np


class Fold:
    """A binary ufunc, on a native dtype that it keeps. It gives no floating-point warnings."""

    def __init__(self, ufunc: np.ufunc, dtype: np.dtype[Any]) -> None:
        self._ufunc = ufunc
        self._dtype = dtype

    @np.errstate(all="ignore")
    def into(self, out: Any, parts: Sequence[Any]) -> None:
        """Fill `out` with the fold, from the left, of contiguous buffers of its size.

        It may be the first or the second of them, and otherwise overlaps none.
        """
        result = np.frombuffer(out, self._dtype)
        total = np.frombuffer(parts[0], self._dtype)
        for part in parts[1:]:
            total = self._ufunc(total, np.frombuffer(part, self._dtype), out=result)
        if total is not result:
            result[...] = total


def word_at(data: bytes, offset: int) -> int:
    """A little-endian uint64."""
    if not 0 <= offset <= len(data) - 8:
        raise EOFError("the data is cut short")
    return int.from_bytes(data[offset : offset + 8], "little")


def with_word(head: bytes, offset: int, word: int, tail: bytes) -> bytes:
    """`head + tail`, with another word at `offset` in `head`."""
    word_at(head, offset)
    return head[:offset] + word.to_bytes(8, "little") + head[offset + 8 :] + tail


def running_code() -> tuple[CodeType, int] | None:
    """The caller's code and instruction; for a compiled one, the nearest frame's, if any."""
    frame = sys._getframe(1)
    return frame.f_code, frame.f_lasti


def running_context() -> object:
    """If two calls give the same object, they were made in one `contextvars.Context`."""
    return object()  # Python offers only copies of it.
