"""Transfers whose elements cannot move as they stand, and so pass through a buffer.

A selection of fields moves as the bytes of those fields alone. Times that change unit are checked
once they are all here, before any is stored.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgas_transports.copy_engine.layout import Runs, Span

from .._comm.transfers import Get, Put, Transfer
from .._memory import elements, fields, times

_BYTE = np.dtype(np.uint8)


def stage_put(put: Put) -> None:
    """Makes a put that is ready to start leave other fields alone."""
    if fields.is_selection(put.dtype):
        source = put.source
        packed, put.source = _aim_at_fields(put, source.shape)
        packed[...] = source


def stage_get(call: str, get: Get, fresh: bool) -> None:
    """Gives a get that is ready to start a buffer, if it needs one. `fresh`: `out` is ours."""
    out, dtype = get.out, get.dtype
    if fields.is_selection(dtype):
        if fresh or out is None:
            out = np.zeros(() if out is None else out.shape, fields.unmarked(dtype))
            get.value = out[()] if get.out is None else out  # Such a scalar is a view.
        staged, get.out = _aim_at_fields(get, out.shape)
    elif out is not None and (fields.hides_fields(out) or _changes_unit(dtype, out.dtype)):
        staged = get.out = np.empty(out.shape, dtype)
    else:
        return
    _also(get, lambda: assign(out, elements.cast(call, staged, out.dtype)), first=True)


def selects_fields(get: Get, put: Put) -> bool:
    """Whether either half of a copy is of a selection of fields."""
    return fields.is_selection(get.dtype) or fields.is_selection(put.dtype)


def stage_copy(get: Get, put: Put) -> None:
    """Likewise for the halves of a copy, where the put's source is a view of the get's `out`."""
    source, dtype = put.source, put.dtype
    stage_get("copy", get, False)
    if fields.is_selection(dtype):
        staged, put.source = _aim_at_fields(put, source.shape)
    elif _changes_unit(source.dtype, dtype):
        staged = put.source = np.zeros(source.shape, dtype)
    else:
        return
    _also(get, lambda: assign(staged, elements.cast("copy", source, dtype)), first=False)


def assign(out: NDArray[Any], values: NDArray[Any]) -> None:
    """`out[...] = values`, without a doubt that it leaves the gaps in `out`'s records alone."""
    if out.dtype.names is None:
        out[...] = values
    else:
        for name in out.dtype.names:
            out[name] = values[name]


def _changes_unit(given: np.dtype[Any], wanted: np.dtype[Any]) -> bool:
    return given != wanted and times.occur_in(given)


def _also(get: Get, step: Callable[[], None], *, first: bool) -> None:
    other = get.then

    def both() -> None:
        for each in (step, other) if first else (other, step):
            if each is not None:
                each()

    get.then = both


def _aim_at_fields(transfer: Transfer, shape: tuple[int, ...]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Aims it at the bytes of its fields. Gives a buffer for them, as records and as bytes."""
    dtype: Any = transfer.dtype
    records = transfer.layout or Span(transfer.offset, transfer.count, dtype.itemsize)
    within = np.array([dtype.fields[name][1] for name in dtype.names], np.int64)
    sizes = np.array([dtype[name].itemsize for name in dtype.names], np.int64)
    starts = np.add.outer(records.offsets(), within).ravel()
    transfer.aim_at(transfer.region, _BYTE, Runs(starts, np.tile(sizes, records.size), 1))
    data = np.empty(transfer.count, _BYTE)
    return np.ndarray(shape, [(name, dtype[name]) for name in dtype.names], data), data
