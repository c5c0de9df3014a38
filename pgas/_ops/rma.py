"""Puts, gets and copies, between local arrays, pointers and views."""

from __future__ import annotations

import sys
from typing import Any, SupportsIndex, TypeVar, overload

from numpy.typing import NDArray

from pgas_transports import raw

from .._async import notifier
from .._async.completions import Completions
from .._async.future import Future
from .._comm import engine, initiator
from .._comm.engine import Engine
from .._comm.transfers import Get, Put, Transfer
from .._memory import operands
from .._memory.elements import element_count
from .._memory.pointer import GlobalPtr, GlobalView, _Global
from . import staging

Out = TypeVar("Out")
Global = GlobalPtr | GlobalView

_NO_RESULT = notifier.NO_RESULT
_RESULT = notifier.RESULT


class Distributed:
    """Elements on several ranks. The calls here defer to it, and it makes a transfer for each."""

    __slots__ = ()

    def _rput(self, src: Any, cx: Any) -> Any:
        raise NotImplementedError

    def _rget(self, out: Any, cx: Any) -> Any:
        raise NotImplementedError

    def _atomic(self, call: str, op: int, fetch: bool, x: Any, expected: Any, cx: Any) -> Any:
        raise NotImplementedError

    @staticmethod
    def _copy(src: Any, dest: Any, count: Any, cx: Any) -> Any:
        raise NotImplementedError


Target = Global | Distributed


def aim(call: str, transfer: Transfer, target: _Global, count: int) -> tuple[int, ...] | None:
    """At all of a view, whose shape it returns, or at `count` elements from a pointer."""
    if isinstance(target, GlobalPtr):
        pointer = target
        if count > pointer._count:
            raise operands.overrun(call, pointer, count)
        transfer.aim(target._region, target._dtype, target._offset, count)
        return None
    view: GlobalView = target  # type: ignore[assignment]
    if view._contiguous:
        transfer.aim(view._region, view._dtype, view._offset, view._size)
    else:
        transfer.aim_at(view._region, view._dtype, view._get_layout())
    return view._shape


def checked_put(call: str, src: Any, dest: Global) -> Put:
    operands.check_target(call, dest)
    target: _Global = dest
    source = operands.source(call, src, target._dtype)
    put: Put = Put.__new__(Put)
    shape = aim(call, put, target, raw.size(source))
    put.source = source if shape is None else operands.broadcast(call, source, shape)
    if not raw.is_number(target._dtype):
        staging.stage_put(put)
    return put


def checked_get(call: str, src: Global, out: Any) -> Get:
    operands.check_target(call, src)
    target: _Global = src
    get: Get = Get.__new__(Get)
    if out is None:
        shape = aim(call, get, target, 1)
        array = None if shape is None else raw.empty(shape, target._dtype)
        get.into(array, array)
    else:
        array = operands.destination(call, out, target._dtype)
        shape = aim(call, get, target, raw.size(array))
        if shape is not None and not raw.has_shape(array, shape):
            raise ValueError(
                f"{call} cannot store a view of shape {shape} in an out of shape {array.shape}"
            )
        get.into(array, out)
    if not raw.is_number(target._dtype):
        staging.stage_get(call, get, out is None)
    return get


def start(here: Engine, call: str, transfer: Transfer, cx: Any, yields: int) -> Any:
    """Start a transfer with the `cx` that the user gave."""
    asked = notifier.checked(call, cx)
    return initiator.start(here, transfer, asked, notifier.completion_for(call, asked, yields))


@overload
def rput(src: Any, dest: Target, *, cx: None = None) -> Future[None]: ...
@overload
def rput(src: Any, dest: Target, *, cx: Completions) -> Any: ...
def rput(src: Any, dest: Target, *, cx: Completions | None = None) -> Any:
    """Store local data in global memory.

    To a pointer, it stores a scalar or all of `src` in C order. To a view, it stores `src`
    broadcast to the view's shape. `src` must stay unchanged until source completion.
    """
    here = engine.opened("rput")
    if not isinstance(dest, _Global) and isinstance(dest, Distributed):
        return dest._rput(src, cx)
    return start(here, "rput", checked_put("rput", src, dest), cx, _NO_RESULT)


@overload
def rget(src: GlobalPtr, out: None = None, *, cx: None = None) -> Future[Any]: ...
@overload
def rget(src: GlobalView, out: None = None, *, cx: None = None) -> Future[NDArray[Any]]: ...
@overload
def rget(src: Distributed, out: None = None, *, cx: None = None) -> Future[Any]: ...
@overload
def rget(src: Target, out: Out, *, cx: None = None) -> Future[Out]: ...
@overload
def rget(src: Target, out: Any = None, *, cx: Completions) -> Any: ...
def rget(src: Target, out: Any = None, *, cx: Completions | None = None) -> Any:
    """Load from global memory.

    From a pointer, the value is one element, or `out` filled with `out.size` of them. From a view,
    it is the view's elements, in `out` or a new array.
    """
    here = engine.opened("rget")
    if not isinstance(src, _Global) and isinstance(src, Distributed):
        return src._rget(out, cx)
    yields = _RESULT if out is None else _NO_RESULT
    return start(here, "rget", checked_get("rget", src, out), cx, yields)


@overload
def copy(
    src: Target, dest: Target, count: SupportsIndex | None = None, *, cx: None = None
) -> Future[None]: ...
@overload
def copy(
    src: Target, dest: Target, count: SupportsIndex | None = None, *, cx: Completions
) -> Any: ...
def copy(
    src: Target, dest: Target, count: SupportsIndex | None = None, *, cx: Completions | None = None
) -> Any:
    """Copy from global memory to global memory, on any two ranks.

    Two pointers need `count`. A view gives it, and one view is broadcast to another.
    """
    here = engine.opened("copy")
    if not isinstance(src, _Global) and isinstance(src, Distributed):
        return src._copy(src, dest, count, cx)
    if not isinstance(dest, _Global) and isinstance(dest, Distributed):
        return dest._copy(src, dest, count, cx)
    return _copy(here, src, dest, count, cx)


def _copy(here: Engine, src: Global, dest: Global, count: SupportsIndex | None, cx: Any) -> Any:
    operands.check_target("copy", src)
    operands.check_target("copy", dest)
    elements = _copy_count(src, dest, count)
    get: Get = Get.__new__(Get)
    put: Put = Put.__new__(Put)
    if elements > sys.maxsize:
        raise IndexError(f"copy of {elements} elements overruns any allocation")
    shape, stretched = aim("copy", get, src, elements), aim("copy", put, dest, elements)
    alike = raw.same_dtype(get.dtype, put.dtype)
    if not alike:
        operands.source("copy", raw.empty(0, get.dtype), put.dtype)
    asked = notifier.checked("copy", cx)
    completion = notifier.completion_for("copy", asked, _NO_RESULT)

    memory = get.region.memory
    in_place = (
        alike
        and (here.observer is None or not here.observer.checks)
        and (raw.is_number(get.dtype) or not staging.selects_fields(get, put))
        and memory is not None
        and put.region.memory is not None
        and get.layout is None
        and here.endpoint(get.region.rank).is_clear()
        and here.endpoint(put.region.rank).is_clear()
    )
    room = elements if shape is None else shape
    if in_place:
        put.source = staged = raw.view(memory, get.offset, room, None, get.dtype)
    else:
        put.source = staged = raw.empty(room, get.dtype)
    if shape is not None and stretched is not None:
        put.source = operands.broadcast("copy", staged, stretched)
    if in_place:
        return initiator.start(here, put, asked, completion)
    get.into(staged, None)
    if not raw.is_number(get.dtype):
        staging.stage_copy(get, put)
    return initiator.start_copy(here, get, put, asked, completion)


def _copy_count(src: Global, dest: Global, count: SupportsIndex | None) -> int:
    view = dest if isinstance(dest, GlobalView) else src if isinstance(src, GlobalView) else None
    if count is None:
        if view is None:
            raise TypeError(
                "copy between two pointers needs a count: copy(src, dest, n) or copy(src[:n], dest)"
            )
        return view.size
    elements = element_count("copy", "count", count)
    if view is not None and elements != view.size:
        raise ValueError(
            f"copy was given a count of {elements} and a view of {view.size} elements; "
            "leave the count out"
        )
    return elements
