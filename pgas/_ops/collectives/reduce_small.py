"""Reductions whose values travel whole, and the choice between them and `reduce_large`.

An array with a ufunc that keeps its dtype is plain bytes, which any thread may fold. Anything else
is folded in rank order, on the master persona. There an exception from the op takes the place of
the value, so it reaches all who get the result.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from pgas_transports import raw

from ..._async import persona
from ..._async.completions import Completions
from ..._comm.registry import Unconstructed
from ..._raw.folds import Fold
from . import plan, reduce_large, values
from .collective import Call, Collective, Group
from .signatures import Terms

Op = Callable[[Any, Any], Any]

_SEND, _APPEND, _PREPEND = plan.SEND, plan.APPEND, plan.PREPEND

_SPELLINGS: dict[Any, np.ufunc] = {
    operator.add: np.add,
    operator.mul: np.multiply,
    operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or,
    operator.xor: np.bitwise_xor,
    min: np.minimum,
    max: np.maximum,
}
_OTHERS = np.fmin, np.fmax, np.logical_and, np.logical_or, np.logical_xor, np.gcd, np.hypot
_UFUNCS: dict[int, np.ufunc] = {
    **{id(op): ufunc for op, ufunc in _SPELLINGS.items()},
    **{id(ufunc): ufunc for ufunc in (*_SPELLINGS.values(), *_OTHERS, np.lcm, np.logaddexp)},
}
"""By the id of an op, the ufunc that it means on arrays, if that is elementwise and commutes."""


def reduction(
    group: Group, name: str, root: int | None, value: Any, op: Op, out: Any, cx: Completions
) -> Collective:
    """Check a reduction's arguments. Members whose terms are equal get the same algorithm."""
    ufunc = _UFUNCS.get(id(op))
    if ufunc is None and not callable(op):
        persona.require_callable(f"{name}'s op", op)
    if raw.is_array(value):
        if not raw.dtype_of(value).isnative:
            value = value.astype(value.dtype.newbyteorder("="))
        call = _call(group, name, root, ufunc, raw.dtype_of(value), raw.shape_of(value))
        op = op if ufunc is None else ufunc
    else:
        call = _call(group, name, root, ufunc, None, ())
    if out is not None and not values.is_like(out, value):
        values.checked_out(name, out, None if call.fold is None else value)
    if call.is_large:
        # To wait for the peers, as a blocking source would have it, could deadlock.
        large = reduce_large.LargeReduction(value.copy() if cx._blocking else value, call.fold, out)
        large.set_up(group, call)
        large.borrows = not cx._blocking
        return large
    c: Reduction = Reduction.__new__(Reduction)
    c.set_up(group, call)
    c.contribute(value, op, out)
    return c


def _call(
    group: Group, name: str, root: int | None, ufunc: Any, dtype: Any, shape: tuple[int, ...]
) -> Call:
    # A dtype equals None if it is float64, but then its hash differs.
    key = name, root, ufunc, dtype, shape
    call = group.known(key)
    if call is not None:
        return call
    terms = Terms(name, root, ufunc.__name__ if ufunc else "", dtype, shape)
    numbers = ufunc is not None and dtype is not None and _keeps_type(name, ufunc, dtype)
    if numbers and reduce_large.suits(group, name, dtype.itemsize * int(np.prod(shape))):
        call = Call(terms, ((plan.RUN, 0, None),))
        call.is_large, call.meets = True, "scan" not in name
    else:
        call = Call(terms, group.plan.steps(name, root, numbers))
    call.fold = Fold(ufunc, dtype) if numbers else None
    return group.remember(key, call)


def _keeps_type(name: str, ufunc: np.ufunc, dtype: np.dtype[Any]) -> bool:
    try:
        result = ufunc(np.empty(0, dtype), np.empty(0, dtype))
    except TypeError:
        raise TypeError(
            f"{name} cannot apply {ufunc.__name__} to arrays of {dtype}; "
            "convert them, or pass a function of two arrays as op"
        ) from None
    return dtype.kind in "biufcmM" and result.dtype == dtype


class Reduction(Collective):
    def contribute(self, value: Any, op: Op, out: Any) -> None:
        self._op, self._out = op, out
        self.has_result = True
        if self.call.fold is None:
            self.parts[0] = values.encode(self.call.name, value)
        else:
            self.parts[0] = raw.joined(b"", value)
            self._dtype, self._shape = raw.dtype_of(value), raw.shape_of(value)
            self._in_place = out is not None and values.is_like(out, value)

    def step(self, action: int, peer: int, argument: Any) -> bool:
        if len(self.parts) > 1 and (action == _SEND or action == _APPEND):  # noqa: SIM109
            if self.call.fold is None:
                self.suspend()
                self.group.here.master._post(_fold_on_master, self)
                return False
            self.parts = [raw.joined(b"", self._fold_numbers(None))]
        if action == _SEND:
            self.post(peer, self.parts[0])
            return True
        theirs = self.take(peer)
        if theirs is None:
            return False
        if action == _APPEND:
            self.parts.append(theirs)
        elif action == _PREPEND:
            self.parts.insert(0, theirs)
        else:
            self.parts = [theirs]
        return True

    def _fold_numbers(self, out: Any) -> Any:
        fold: Fold = self.call.fold
        total = raw.empty(self._shape, self._dtype) if out is None else out
        fold.into(total, self.parts)
        return total

    def _fold_objects(self) -> Any:
        total = values.decode(self.parts[0])
        for index in range(1, len(self.parts)):
            total = self._op(total, values.decode(self.parts[index]))
        return total

    def result(self) -> Any:
        if self.call.fold is None:
            return values.store(self.call.name, self._fold_objects(), self._out)
        if self._in_place:
            return self._fold_numbers(self._out)
        return values.store(self.call.name, self._fold_numbers(None), self._out)


def _fold_on_master(c: Reduction) -> None:
    here = c.group.here
    try:
        label = values.encode(c.call.name, c._fold_objects())
    except Unconstructed as missing:
        c.retry_when_made(_fold_on_master, missing)
        return
    except Exception as error:
        label = values.encode_error(error, here.rank)
    c.parts = [label]
    here.commit(c.proceed)
