"""Puts, gets and copies, between local arrays, pointers and views."""

from __future__ import annotations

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
from .._memory.pointer import GlobalPtr, GlobalView

Out = TypeVar("Out")
Global = GlobalPtr | GlobalView

_NO_RESULT = notifier.NO_RESULT
_RESULT = notifier.RESULT


def aim(call: str, transfer: Transfer, target: Global, count: int) -> None:
    """At all of a view, or `count` elements from a pointer."""
    if isinstance(target, GlobalView):
        view: GlobalView = target
        transfer.aim_at(view._region, view._dtype, view._layout)
    else:
        pointer: GlobalPtr = target
        if count > pointer._count:
            operands.span(call, pointer, count)
        transfer.aim(pointer._region, pointer._dtype, pointer._offset, count)


def checked_put(call: str, src: Any, dest: Global) -> Put:
    operands.check_target(call, dest)
    source = operands.source(call, src, dest._dtype)
    if isinstance(dest, GlobalView):
        source = operands.broadcast(call, source, dest._shape)
    put: Put = Put.__new__(Put)
    aim(call, put, dest, raw.size(source))
    put.source = source
    return put


def checked_get(call: str, src: Global, out: Any) -> Get:
    operands.check_target(call, src)
    get: Get = Get.__new__(Get)
    if out is None:
        aim(call, get, src, 1)
        array = raw.empty(src._shape, src._dtype) if isinstance(src, GlobalView) else None
        return get.into(array, array)
    array = operands.destination(call, out, src._dtype)
    if isinstance(src, GlobalView) and not raw.has_shape(array, src._shape):
        raise ValueError(
            f"{call} cannot store a view of shape {src._shape} in an out of shape {array.shape}"
        )
    aim(call, get, src, raw.size(array))
    return get.into(array, out)


def start(here: Engine, call: str, transfer: Transfer, cx: Any, yields: int) -> Any:
    """Start a transfer with the `cx` that the user gave."""
    asked = notifier.checked(call, cx)
    return initiator.start(here, transfer, asked, notifier.completion_for(call, asked, yields))


@overload
def rput(src: Any, dest: Global, *, cx: None = None) -> Future[None]: ...
@overload
def rput(src: Any, dest: Global, *, cx: Completions) -> Any: ...
def rput(src: Any, dest: Global, *, cx: Completions | None = None) -> Any:
    """Store local data in global memory.

    To a pointer, it stores a scalar or all of `src` in C order. To a view, it stores `src`
    broadcast to the view's shape. `src` must stay unchanged until source completion.
    """
    here = engine.opened("rput")
    return start(here, "rput", checked_put("rput", src, dest), cx, _NO_RESULT)


@overload
def rget(src: GlobalPtr, out: None = None, *, cx: None = None) -> Future[Any]: ...
@overload
def rget(src: GlobalView, out: None = None, *, cx: None = None) -> Future[NDArray[Any]]: ...
@overload
def rget(src: Global, out: Out, *, cx: None = None) -> Future[Out]: ...
@overload
def rget(src: Global, out: Any = None, *, cx: Completions) -> Any: ...
def rget(src: Global, out: Any = None, *, cx: Completions | None = None) -> Any:
    """Load from global memory.

    From a pointer, the value is one element, or `out` filled with `out.size` of them. From a view,
    it is the view's elements, in `out` or a new array.
    """
    here = engine.opened("rget")
    yields = _RESULT if out is None else _NO_RESULT
    return start(here, "rget", checked_get("rget", src, out), cx, yields)


@overload
def copy(
    src: Global, dest: Global, count: SupportsIndex | None = None, *, cx: None = None
) -> Future[None]: ...
@overload
def copy(
    src: Global, dest: Global, count: SupportsIndex | None = None, *, cx: Completions
) -> Any: ...
def copy(
    src: Global, dest: Global, count: SupportsIndex | None = None, *, cx: Completions | None = None
) -> Any:
    """Copy from global memory to global memory, on any two ranks.

    Two pointers need `count`. A view gives it, and one view is broadcast to another.
    """
    here = engine.opened("copy")
    operands.check_target("copy", src)
    operands.check_target("copy", dest)
    elements = _copy_count(src, dest, count)
    get: Get = Get.__new__(Get)
    put: Put = Put.__new__(Put)
    aim("copy", get, src, elements)
    aim("copy", put, dest, elements)
    alike = raw.same_dtype(get.dtype, put.dtype)
    if not alike:
        operands.source("copy", raw.empty(0, get.dtype), put.dtype)
    asked = notifier.checked("copy", cx)
    completion = notifier.completion_for("copy", asked, _NO_RESULT)

    shape = src._shape if isinstance(src, GlobalView) else (elements,)
    memory = get.region.memory
    in_place = (
        alike
        and memory is not None
        and put.region.memory is not None
        and get.layout is None
        and here.endpoint(get.region.rank).is_clear()
        and here.endpoint(put.region.rank).is_clear()
    )
    if in_place:
        staged = raw.view(memory, get.offset, shape, None, get.dtype)
    else:
        staged = raw.empty(shape, get.dtype)
    put.source = staged
    if isinstance(src, GlobalView) and isinstance(dest, GlobalView):
        put.source = operands.broadcast("copy", staged, dest._shape)
    if in_place:
        return initiator.start(here, put, asked, completion)
    return initiator.start_copy(here, get.into(staged, None), put, asked, completion)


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
