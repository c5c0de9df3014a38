"""Puts, gets, copies and atomics on several owners: an ordinary transfer for each.

Every transfer is checked before the first starts, so a call that is refused has no effect.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pgas_transports import raw
from pgas_transports.atomics import Op

from .._async import notifier, passes
from .._async.future import Completion
from .._async.notifier import NO_RESULT, RESULT
from .._comm import engine, initiator
from .._comm.transfers import Put
from .._memory import operands
from .._memory.elements import element_count
from .._memory.pointer import GlobalPtr
from .._ops import atomic, rma
from .blocks import Array, Blocks
from .decomposition import Shape
from .joint import Joint
from .pieces import Pieces


class Place(NamedTuple):
    """The global end of an operation."""

    shape: Shape
    dtype: np.dtype[Any]
    pieces: Pieces
    blocks: Blocks
    scalar: bool = False
    """Whether numpy would give an element, and not an array."""

    def clashes_with(self, array: Array) -> bool:
        """Whether one transfer might write what another has yet to read."""
        return len(self.pieces.targets) > 1 and self.pieces.in_place and self.blocks.overlap(array)


def _start(call: str, transfers: list[Any], cx: Any, yields: int, finish: Any) -> Any:
    asked = notifier.checked(call, cx)
    completion = notifier.completion_for(call, asked, yields)
    result = Joint(completion, finish).start(engine.opened(call), transfers, asked)
    notifier.wait_for_source(asked, completion)
    return result


def _nothing(values: list[Any]) -> None:
    pass


def _dealt(call: str, data: Any, place: Place) -> list[Array]:
    """For each owner, its share of local data, or else the one element that serves for all."""
    source = operands.source(call, data, place.dtype)
    if place.clashes_with(source):
        source = raw.cast(source, source.dtype)
    whole = operands.broadcast(call, source, place.shape)
    if source.size == 1:
        return [source.reshape(())] * len(place.pieces.targets)
    return place.pieces.deal(whole)


def _puts(call: str, src: Any, dest: Place) -> list[Put]:
    shares = zip(_dealt(call, src, dest), dest.pieces.targets, strict=True)
    return [rma.checked_put(call, share, target) for share, target in shares]


def put(call: str, src: Any, dest: Place, cx: Any) -> Any:
    return _start(call, _puts(call, src, dest), cx, NO_RESULT, _nothing)


def _gets(call: str, src: Place, array: Array, value: Any) -> tuple[list[Any], Any]:
    """The transfers that fill `array`, and what finishes them with `value`."""
    pieces = src.pieces
    direct = pieces.in_place and not src.clashes_with(array)
    rooms = pieces.deal(array) if direct else [None] * len(pieces.targets)

    def finish(parts: list[Array]) -> Any:
        if not direct:
            pieces.collect(parts, array)
        return array[()] if value is None else value

    shares = zip(pieces.targets, rooms, strict=True)
    return [rma.checked_get(call, target, room) for target, room in shares], finish


def get(src: Place, out: Any, cx: Any) -> Any:
    if out is None:
        array = raw.empty(src.shape, src.dtype)
        gets, finish = _gets("rget", src, array, None if src.scalar else array)
        return _start("rget", gets, cx, RESULT, finish)
    array = operands.destination("rget", out, src.dtype)
    if src.scalar and array.size == 1:  # As from a pointer.
        array = array.reshape(())
    if array.shape != src.shape:
        raise ValueError(
            f"rget cannot store a view of shape {src.shape} in an out of shape {array.shape}"
        )
    gets, finish = _gets("rget", src, array, out)
    return _start("rget", gets, cx, NO_RESULT, finish)


def update(call: str, op: int, fetch: bool, p: Place, x: Any, expected: Any, cx: Any) -> Any:
    targets = p.pieces.targets
    if not targets:  # It is still refused if the type is wrong.
        atomic.checked_update(call, op, fetch, p.blocks.pointers[p.blocks.me][:0], 0, 0)
    unused = [None] * len(targets)
    values = unused if op == Op.LOAD.value else _dealt(call, x, p)
    wanted = _dealt(call, expected, p) if op == Op.COMPARE_EXCHANGE.value else unused
    shares = zip(targets, values, wanted, strict=True)
    updates = [atomic.checked_update(call, op, fetch, *share) for share in shares]
    if not fetch:
        return _start(call, updates, cx, NO_RESULT, _nothing)
    old = raw.empty(p.shape, p.dtype)

    def finish(parts: list[Array]) -> Any:
        p.pieces.collect(parts, old)
        return old[()] if p.scalar else old

    return _start(call, updates, cx, RESULT, finish)


def copy(src: Any, dest: Any, count: Any, cx: Any) -> Any:
    """Each end is a `Place`, a pointer or a view. The data is staged here, so they may overlap."""
    here = engine.opened("copy")
    known = src if isinstance(src, Place) else dest
    src, dest = _as_place(src, known), _as_place(dest, known)
    if count is not None and element_count("copy", "count", count) != math.prod(dest.shape):
        raise ValueError(
            f"copy was given a count of {count} and a view of {math.prod(dest.shape)} elements; "
            "leave the count out"
        )
    staged = np.zeros(src.shape, src.dtype)
    operands.source("copy", raw.empty(0, src.dtype), dest.dtype)
    operands.broadcast("copy", staged, dest.shape)
    asked = notifier.checked("copy", cx)
    completion = notifier.completion_for("copy", asked, NO_RESULT)

    staging = _Staging(completion, staged, dest)
    gets, finish = _gets("copy", src, staged, staged)
    if dest.pieces.targets:
        Joint(staging, finish).start(here, gets, notifier.checked("copy", None))
        if here.observer is not None and here.observer.checks:  # It cannot relay a put.
            passes.block(staging.has_ended)
    if staging.is_full or not dest.pieces.targets:
        return put("copy", staged, dest, cx)
    # The puts are issued now, so that fences and flushes count them.
    puts = _puts("copy", staged, dest)
    result = Joint(completion, _nothing).start(here, puts, asked, initiator.start_relayed)
    here.commit(partial(staging.relay_to, puts))
    notifier.wait_for_source(asked, completion)
    return result


def _as_place(end: Any, other: Place) -> Place:
    if isinstance(end, Place):
        return end
    operands.check_target("copy", end)
    if isinstance(end, GlobalPtr):
        size = math.prod(other.shape)
        if size > end.count:
            raise operands.overrun("copy", end, size)
        end = end[:size].reshape(other.shape)
    return Place(end.shape, end.dtype, Pieces(end), other.blocks)


class _Staging(Completion):
    """The completion of a copy's gets, which lets its puts go on.

    Unless the gets end within the call, everything after `__init__` is under the engine's lock.
    """

    def __init__(self, completion: Completion, staged: Array, dest: Place) -> None:
        self._persona, self._call = completion._persona, completion._call
        self._staged, self._dest = staged, dest
        self._puts: list[Put] = []
        self._error: BaseException | None = None
        self.is_full = False

    def has_ended(self) -> bool:
        return self.is_full or self._error is not None

    def _begin(self) -> None:
        pass

    def _done(self, value: Any = None, in_call: bool = False) -> None:
        self.is_full = True
        self.relay_to(self._puts)

    def _failed(self, error: BaseException) -> None:
        self._error = error
        self.relay_to(self._puts)

    def relay_to(self, puts: list[Put]) -> None:
        self._puts = puts
        if puts and self.is_full:
            try:
                for put, filled in zip(puts, _puts("copy", self._staged, self._dest), strict=True):
                    put.source = filled.source
            except (
                TypeError,
                ValueError,
                OverflowError,
            ) as error:  # Strings and times may not cast.
                self._error = error
        if self.has_ended():
            for put in puts:
                put.resume(self._error)
