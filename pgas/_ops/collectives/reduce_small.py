"""Reductions whose values travel whole, and the choice between them and `reduce_large`.

An array with a ufunc that keeps its dtype is plain bytes. Anything else is folded in rank order,
and on the master persona if that may run user code. An exception from the op takes the place of the
value, so it reaches all who get the result.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pgas_transports import raw

from ..._async import persona
from ..._async.completions import Completions
from ..._comm.registry import Unconstructed
from ..._errors import CollectiveMismatch
from ..._raw.collectives import Fold
from . import ops, plan, reduce_large, signatures, starting, values
from .collective import Call, Collective, Group
from .gather_scatter import Movement
from .ops import Op
from .signatures import Terms

_SEND, _APPEND, _PREPEND = plan.SEND, plan.APPEND, plan.PREPEND
_UFUNCS = ops.UFUNCS
_MIN, _MAX = min, max
_NDARRAY, _GENERIC = np.ndarray, np.generic


def reduction(
    group: Group, name: str, root: int | None, value: Any, op: Op, out: Any, cx: Completions
) -> Collective:
    """Check a reduction's arguments. Members whose terms are equal get the same algorithm."""
    if group.here.observer is not None:
        value = group.here.observer.given(name, value, out)
    call = group.latest.get(name)
    if call is None or not _is_for(call, root, value, op):
        value = _as_reduced(value, op)
        call = group.latest[name] = _call(group, name, root, value, op)
    into = out
    if out is not None and not values.is_like(out, value):
        into = _checked_out(name, out, value, op, call.fold is not None)
    if call.is_large:
        # To wait for the peers, as a blocking source would have it, could deadlock.
        source = value.copy() if cx._blocking else value
        large = reduce_large.LargeReduction(source, call.fold, out, into)
        large.set_up(group, call)
        large.borrows = not cx._blocking
        return large
    c: Reduction = Reduction.__new__(Reduction)
    c.set_up(group, call)
    c.contribute(value, op, out, into)
    return c


def _is_for(call: Call, root: int | None, value: Any, op: Op) -> bool:
    if call.op is not op or call.op is None or (call.root is not root and call.root != root):
        return False
    if raw.is_array(value):
        return raw.dtype_of(value) is call.dtype and raw.has_shape(value, call.shape)
    return call.dtype is None and not _is_any_array(value)


def _is_any_array(value: Any) -> bool:
    kind = type(value)
    return kind is not float and kind is not int and issubclass(kind, _NDARRAY)


def _as_reduced(value: Any, op: Op) -> Any:
    if raw.is_array(value):
        return value if raw.dtype_of(value).isnative else ops.as_reduced(value, op)
    return ops.as_reduced(value, op) if _is_any_array(value) else value


def _checked_out(name: str, out: Any, value: Any, op: Op, keeps_type: bool) -> Any:
    into = values.checked_out(name, out, value if keeps_type or values.is_masked(value) else None)
    if (keeps_type or isinstance(value, _GENERIC)) and raw.itemsize(value.dtype) <= 2:
        warning = ops.overflow_warning(name, op, value, into)
        if warning is not None:
            signatures.warn(warning, starting.call_site())
    return into


def _call(group: Group, name: str, root: int | None, value: Any, op: Op) -> Call:
    ufunc = _UFUNCS.get(id(op))
    if ufunc is None and not callable(op):
        persona.require_callable(f"{name}'s op", op)
    built_in = None if ufunc is None else op
    dtype: Any = raw.dtype_of(value) if raw.is_array(value) else None
    shape = () if dtype is None else raw.shape_of(value)
    # A dtype equals None if it is float64, but then its hash differs.
    key = name, root, built_in, dtype, shape
    call = group.known(key)
    if call is not None:
        return call
    terms = Terms(name, root, ufunc.__name__ if ufunc else "", dtype, shape)
    fold = None if ufunc is None or dtype is None else ops.fold_for(name, ufunc, dtype)
    if fold is not None and reduce_large.suits(group, name, raw.nbytes(value)):
        call = Call(group, terms, ((plan.RUN, 0, None),))
        call.is_large, call.meets = True, "scan" not in name
    else:
        call = Call(group, terms, group.plan.steps(name, root, fold is not None))
    call.op, call.fold = built_in, fold
    group.remember(key, call)
    return call


def _combine(op: Op, first: Any, second: Any) -> Any:
    if op is _MIN or op is _MAX:
        if _is_any_array(first) or _is_any_array(second):
            return _UFUNCS[id(op)](first, second)
        if _is_nan(second):  # Both keep their first argument unless the second beats it.
            return second
        return second if (second < first if op is _MIN else second > first) else first
    if raw.is_array(first):
        op = _UFUNCS.get(id(op), op)
    return op(first, second)


def _is_nan(value: Any) -> bool:
    """A sequence is ordered by its first item, as in `(residual, rank)`."""
    if isinstance(value, float):
        number: float = value
        return number != number
    if isinstance(value, (tuple, list)):
        return len(value) > 0 and _is_nan(value[0])
    return isinstance(value, _GENERIC) and bool(value != value)


class Reduction(Collective):
    def contribute(self, value: Any, op: Op, out: Any, into: Any) -> None:
        """`into` is `out` as an array."""
        self._op, self._out, self._into = op, out, into
        self.has_result = True
        if self.call.fold is None:
            self.parts = [values.encode(self.call.name, value)]
        else:
            self.parts = [raw.joined(b"", value)]
            self._in_place = into is not None and values.is_like(into, value)
            self._dtype, self._shape = raw.dtype_of(value), raw.shape_of(value)

    def step(self, action: int, peer: int, argument: Any) -> bool:
        if len(self.parts) > 1 and (action == _SEND or action == _APPEND):  # noqa: SIM109
            if self.call.fold is not None:
                self.parts = [raw.joined(b"", self._fold_numbers(None))]
            elif self.is_plain():
                self._fold_to_label()
            else:
                self.suspend()
                self.group.here.master._post(_fold_on_master, self)
                return False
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
            total = _combine(self._op, total, values.decode(self.parts[index]))
        return total

    def _fold_to_label(self) -> None:
        try:
            label = values.encode(self.call.name, self._fold_objects())
        except Unconstructed:
            raise
        except Exception as error:
            label = values.encode_error(error, self.group.here.rank)
        self.parts = [label]

    def is_plain(self) -> bool:
        if self.call.fold is not None:
            return True
        for label in self.parts:
            if not values.is_plain(label):
                return False
        return self.call.op is not None or len(self.parts) == 1

    def result(self) -> Any:
        if self.call.fold is not None and self._in_place:
            self._fold_numbers(self._into)
            return self._out
        total = self._fold_objects() if self.call.fold is None else self._fold_numbers(None)
        if self._out is None:
            return total
        values.store(self.call.name, total, self._into)
        return self._out


def _fold_on_master(c: Reduction) -> None:
    try:
        c._fold_to_label()
    except Unconstructed as missing:
        c.retry_when_made(_fold_on_master, missing)
    else:
        c.group.here.commit(c.proceed)


def scattered(group: Group, items: list[Any], op: Op, out: Any, cx: Completions) -> Collective:
    """Check the arguments of `reduce_scatter`."""
    name = "reduce_scatter"
    call = group.latest.get(name)
    if call is None or not _is_for(call, None, None, op):
        call = group.latest[name] = _call(group, name, None, None, op)
    c: ScatteredReduction = ScatteredReduction.__new__(ScatteredReduction)
    c.set_up(group, call)
    c.expect(group.size, -1)
    for index in range(group.size):
        item = items[index]
        if group.here.observer is not None:
            item = group.here.observer.given(c, item, None if index else out)
        item = _as_reduced(item, op)
        c.give(index, item, cx)
        if index == group.me:
            c.fold_like(item, op, out)
    return c


class ScatteredReduction(Movement):
    """An all-to-all, after which each member folds what it got in rank order."""

    def fold_like(self, own: Any, op: Op, out: Any) -> None:
        name, ufunc = self.call.name, _UFUNCS.get(id(op))
        self._op, self._out, self._into = op, out, out
        self._like: Any = None
        self._fold: Fold | None = None
        if raw.is_array(own):
            self._like = raw.dtype_of(own), raw.shape_of(own)
            self._fold = None if ufunc is None else ops.fold_for(name, ufunc, raw.dtype_of(own))
        if out is not None and not values.is_like(out, own):
            self._into = _checked_out(name, out, own, op, self._fold is not None)

    def _keep(self, index: int, body: memoryview) -> None:
        """A fold only reads, so it can do without a copy."""
        if self._fold is None or body.readonly:
            Movement._keep(self, index, body)
        elif self._bodies is not None:
            self._bodies[index] = body

    def is_plain(self) -> bool:
        return self.call.op is not None and Movement.is_plain(self)

    def result(self) -> Any:
        items = [self.item(index) for index in range(len(self.parts))]
        if self._like is not None:
            self._require_alike(items)
        into, own = self._into, items[self.group.me]
        if self._fold is None:
            total = items[0]
            for index in range(1, len(items)):
                total = _combine(self._op, total, items[index])
        elif into is not None and values.is_like(into, own) and not raw.overlap(into, own):
            self._fold.into(into, items)
            return self._out
        else:
            total = raw.empty(raw.shape_of(own), raw.dtype_of(own))
            self._fold.into(total, items)
        if into is None:
            return total
        values.store(self.call.name, total, into)
        return self._out

    def _require_alike(self, items: list[Any]) -> None:
        dtype, shape = self._like
        for index in range(len(items)):
            item = items[index]
            if not raw.is_array(item):
                theirs = f"a {type(item).__name__}"
            elif raw.same_dtype(raw.dtype_of(item), dtype) and raw.has_shape(item, shape):
                continue
            else:
                theirs = f"{item.dtype} with shape {item.shape}"
            ranks, me = self.group.ranks, self.group.me
            raise CollectiveMismatch(
                f"values[{me}] of reduce_scatter is {dtype} with shape {shape} on rank "
                f"{ranks[me]} but {theirs} on rank {ranks[index]}"
            )
