"""Regular and irregular transfers: many runs of elements on one rank, as one operation."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pgas_transports import raw
from pgas_transports.copy_engine import flat_write

from .._async import notifier
from .._async.completions import Completions
from .._async.future import Future
from .._comm import engine
from .._comm.engine import Engine
from .._comm.transfers import Get, Put
from .._memory import elements, fields, runs
from .._memory.pointer import GlobalPtr, GlobalView
from .._memory.runs import RunsAt, irregular, regular
from . import rma, staging

Out = TypeVar("Out")
Starts = Iterable[GlobalPtr] | GlobalView | GlobalPtr
Offsets = ArrayLike | None
StartsOrViews = Starts | Iterable[GlobalView]


@overload
def rput_regular(
    src: Any, dests: Starts, run_length: int, *, starts: Offsets = None, cx: None = None
) -> Future[None]: ...
@overload
def rput_regular(
    src: Any, dests: Starts, run_length: int, *, starts: Offsets = None, cx: Completions
) -> Any: ...
def rput_regular(
    src: Any,
    dests: Starts,
    run_length: int,
    *,
    starts: Offsets = None,
    cx: Completions | None = None,
) -> Any:
    """Store `run_length` elements at each start in `dests`: pointers on one rank, or `p[indices]`.

    With `starts`, `dests` is one pointer, and the runs start at those offsets from it.
    `src` is one array or a list of arrays, with as many elements in all.
    """
    call = "rput_regular"
    return _put(engine.opened(call), call, src, regular(call, dests, run_length, starts), cx)


@overload
def rget_regular(
    srcs: Starts, run_length: int, *, starts: Offsets = None, out: None = None, cx: None = None
) -> Future[NDArray[Any]]: ...
@overload
def rget_regular(
    srcs: Starts, run_length: int, *, starts: Offsets = None, out: Out, cx: None = None
) -> Future[Out]: ...
@overload
def rget_regular(
    srcs: Starts, run_length: int, *, starts: Offsets = None, out: Any = None, cx: Completions
) -> Any: ...
def rget_regular(
    srcs: Starts,
    run_length: int,
    *,
    starts: Offsets = None,
    out: Any = None,
    cx: Completions | None = None,
) -> Any:
    """Load `run_length` elements from each start in `srcs`: pointers on one rank, or `p[indices]`.

    With `starts`, `srcs` is one pointer, and the runs start at those offsets from it.
    The value is a new flat array, or `out`: one array or a list of arrays.
    """
    call = "rget_regular"
    return _get(engine.opened(call), call, regular(call, srcs, run_length, starts), out, cx)


@overload
def rput_irregular(
    src: Any,
    dests: StartsOrViews,
    lengths: ArrayLike | None = None,
    *,
    starts: Offsets = None,
    cx: None = None,
) -> Future[None]: ...
@overload
def rput_irregular(
    src: Any,
    dests: StartsOrViews,
    lengths: ArrayLike | None = None,
    *,
    starts: Offsets = None,
    cx: Completions,
) -> Any: ...
def rput_irregular(
    src: Any,
    dests: StartsOrViews,
    lengths: ArrayLike | None = None,
    *,
    starts: Offsets = None,
    cx: Completions | None = None,
) -> Any:
    """Store `lengths[i]` elements at start `i`. Without `lengths`, `dests` is a sequence of views.

    With `starts`, `dests` is one pointer, and the runs start at those offsets from it.
    `src` is one array or a list of arrays, with as many elements in all.
    """
    call = "rput_irregular"
    return _put(engine.opened(call), call, src, irregular(call, dests, lengths, starts), cx)


@overload
def rget_irregular(
    srcs: StartsOrViews,
    lengths: ArrayLike | None = None,
    *,
    starts: Offsets = None,
    out: None = None,
    cx: None = None,
) -> Future[NDArray[Any]]: ...
@overload
def rget_irregular(
    srcs: StartsOrViews,
    lengths: ArrayLike | None = None,
    *,
    starts: Offsets = None,
    out: Out,
    cx: None = None,
) -> Future[Out]: ...
@overload
def rget_irregular(
    srcs: StartsOrViews,
    lengths: ArrayLike | None = None,
    *,
    starts: Offsets = None,
    out: Any = None,
    cx: Completions,
) -> Any: ...
def rget_irregular(
    srcs: StartsOrViews,
    lengths: ArrayLike | None = None,
    *,
    starts: Offsets = None,
    out: Any = None,
    cx: Completions | None = None,
) -> Any:
    """Load `lengths[i]` elements from start `i`. Without `lengths`, `srcs` is a sequence of views.

    With `starts`, `srcs` is one pointer, and the runs start at those offsets from it.
    The value is a new flat array, or `out`: one array or a list of arrays.
    """
    call = "rget_irregular"
    return _get(engine.opened(call), call, irregular(call, srcs, lengths, starts), out, cx)


def _put(here: Engine, call: str, src: Any, at: RunsAt, cx: Completions | None) -> Any:
    region, dtype, layout = at
    if region is None or dtype is None:
        runs.check_totals(call, sum(map(np.size, src if runs.is_list_of_arrays(src) else [src])), 0)
        return _complete_nowhere(call, cx, notifier.NO_RESULT, None)
    put = Put()
    put.aim_at(region, dtype, layout)
    put.source = runs.source(call, src, dtype, layout.size)
    if not raw.is_number(dtype):
        staging.stage_put(put)
    return rma.start(here, call, put, cx, notifier.NO_RESULT)


def _get(here: Engine, call: str, at: RunsAt, out: Any, cx: Completions | None) -> Any:
    region, dtype, layout = at
    yields = notifier.RESULT if out is None else notifier.NO_RESULT
    if region is None or dtype is None:
        out = np.empty(0) if out is None else out
        runs.check_totals(
            call, sum(map(np.size, out if isinstance(out, list | tuple) else [out])), 0
        )
        return _complete_nowhere(call, cx, yields, out)
    get = Get()
    get.aim_at(region, dtype, layout)
    if out is None:
        flat = raw.empty(layout.size, dtype)
        get.into(flat, flat)
    elif len(arrays := runs.destinations(call, out, dtype, layout.size)) == 1:
        get.into(arrays[0], out)
    else:
        flat = raw.empty(layout.size, dtype)
        get.into(flat, out).then = partial(_deal_out, call, flat, arrays)
    if not raw.is_number(dtype):
        staging.stage_get(call, get, out is None)
    return rma.start(here, call, get, cx, yields)


def _deal_out(call: str, flat: NDArray[Any], arrays: list[NDArray[Any]]) -> None:
    start, parts = 0, []
    for array in arrays:  # Every cast comes first, since one may fail.
        part = flat[start : start + array.size].reshape(array.shape)
        parts.append(part if part.dtype == array.dtype else elements.cast(call, part, array.dtype))
        start += array.size
    for array, part in zip(arrays, parts, strict=True):
        if fields.is_selection(flat.dtype) or fields.hides_fields(array):
            staging.assign(array, part)
        else:
            flat_write(array, 0, part.reshape(-1))


def _complete_nowhere(call: str, cx: Completions | None, yields: int, value: Any) -> Any:
    """An empty list of runs names no rank."""
    asked = notifier.checked(call, cx)
    completion = notifier.completion_for(call, asked, yields)
    if asked._remote:
        raise ValueError(
            f"{call} has an empty list of runs, which names no rank for its remote completion; "
            "name one with an empty view, such as p[:0] or p[empty_indices]"
        )
    result = completion._begin()
    completion._done(value, True)
    return result
