"""Puts, gets and copies, between local arrays, pointers and views."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, SupportsIndex, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from .._async.completions import Completions
from .._async.future import Future
from .._async.notifier import Notifier
from .._comm.rank import this_rank
from .._comm.transfers import Place
from .._fastpath import shortcut
from .._memory import operands
from .._memory.elements import element_count
from .._memory.pointer import GlobalPtr, GlobalView

Out = TypeVar("Out")
Global = GlobalPtr | GlobalView


def place_of(call: str, target: Global, count: int) -> Place:
    """All of a view, or `count` elements from a pointer."""
    if isinstance(target, GlobalView):
        return Place(target._region, target._layout, target._dtype)
    return Place(target._region, operands.span(call, target, count), target._dtype)


def checked_put(call: str, src: Any, dest: Global) -> tuple[NDArray[Any], Place]:
    """A put's data, with as many elements as the place where it goes."""
    operands.check_target(call, dest)
    source = operands.source(call, src, dest._dtype)
    if isinstance(dest, GlobalView):
        source = operands.broadcast(call, source, dest._shape)
    return source, place_of(call, dest, source.size)


def checked_get(call: str, src: Global, out: Any) -> tuple[Place, NDArray[Any], Callable[[], Any]]:
    """Where a get reads, the array that it fills, and what makes its value from that."""
    operands.check_target(call, src)
    is_view = isinstance(src, GlobalView)
    if out is None:
        array = np.empty(src._shape if isinstance(src, GlobalView) else 1, src._dtype)
        return place_of(call, src, 1), array, (lambda: array) if is_view else (lambda: array[0])
    array = operands.destination(call, out, src._dtype)
    if isinstance(src, GlobalView) and array.shape != src._shape:
        raise ValueError(
            f"{call} cannot store a view of shape {src._shape} in an out of shape {array.shape}"
        )
    return place_of(call, src, array.size), array, lambda: out


@overload
def rput(src: Any, dest: Global, *, cx: None = None) -> Future[None]: ...
@overload
def rput(src: Any, dest: Global, *, cx: Completions) -> Any: ...
@shortcut("rput")
def rput(src: Any, dest: Global, *, cx: Completions | None = None) -> Any:
    """Store local data in global memory.

    To a pointer, it stores a scalar or all of `src` in C order. To a view, it stores `src`
    broadcast to the view's shape. `src` must stay unchanged until source completion.
    """
    here = this_rank("rput")
    source, target = checked_put("rput", src, dest)
    return here.initiator.put(Notifier("rput", cx), source, target)


@overload
def rget(src: GlobalPtr, out: None = None, *, cx: None = None) -> Future[Any]: ...
@overload
def rget(src: GlobalView, out: None = None, *, cx: None = None) -> Future[NDArray[Any]]: ...
@overload
def rget(src: Global, out: Out, *, cx: None = None) -> Future[Out]: ...
@overload
def rget(src: Global, out: Any = None, *, cx: Completions) -> Any: ...
@shortcut("rget")
def rget(src: Global, out: Any = None, *, cx: Completions | None = None) -> Any:
    """Load from global memory.

    From a pointer, the value is one element, or `out` filled with `out.size` of them. From a view,
    it is the view's elements, in `out` or a new array.
    """
    here = this_rank("rget")
    target, array, value = checked_get("rget", src, out)
    notifier = Notifier("rget", cx, "value" if out is None else "nothing")
    return here.initiator.get(notifier, target, array, value)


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
    here = this_rank("copy")
    operands.check_target("copy", src)
    operands.check_target("copy", dest)
    elements = _copy_count(src, dest, count)
    origin, target = place_of("copy", src, elements), place_of("copy", dest, elements)
    operands.source("copy", np.empty(0, src._dtype), dest._dtype)
    notifier = Notifier("copy", cx)

    shape = src._shape if isinstance(src, GlobalView) else (elements,)
    memory = origin.region.memory
    in_place = (
        memory is not None
        and target.region.memory is not None
        and origin.layout.contiguous
        and src._dtype == dest._dtype
        and all(here.engine.endpoints[end.region.rank].is_clear() for end in (origin, target))
    )
    staged = np.ndarray(shape, src._dtype, *((memory, origin.layout.offset) if in_place else ()))
    source = staged
    if isinstance(src, GlobalView) and isinstance(dest, GlobalView):
        source = operands.broadcast("copy", staged, dest._shape)
    if in_place:
        return here.initiator.put(notifier, source, target)
    return here.initiator.copy(notifier, origin, target, staged, source)


def _copy_count(src: Global, dest: Global, count: SupportsIndex | None) -> int:
    view = next((end for end in (dest, src) if isinstance(end, GlobalView)), None)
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
