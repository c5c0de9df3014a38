"""The runs of a regular or irregular transfer, checked and made into a layout."""

import reprlib
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pgas_transports import raw
from pgas_transports.copy_engine import scattered
from pgas_transports.copy_engine.layout import Indexed, Layout, Runs, Span, Strided

from .._async import job
from .._errors import no_job
from . import operands, pointer
from .elements import element_count
from .pointer import GlobalPtr, GlobalView
from .region import Region

# The region and dtype are None for an empty sequence of runs, which names no rank.
RunsAt: TypeAlias = tuple[Region | None, np.dtype[Any] | None, Layout]
_Numbers: TypeAlias = NDArray[np.int64]

_INT64 = np.dtype(np.int64)
_POINTERS = "its starts as a sequence of pointers, or as a view such as p[indices]"
_VIEWS = "a sequence of views, or else starts and their lengths"


def regular(call: str, starts: Any, run_length: int) -> RunsAt:
    """The runs of `run_length` elements from each of `starts`: a view, or pointers."""
    run = element_count(call, "run_length", run_length)
    if isinstance(starts, GlobalView):
        operands.check_target(call, starts)
        return starts._region, starts._dtype, _regular_from_view(call, starts, run)
    offsets = []
    for start in _members(call, starts, GlobalPtr):
        if run > start._count:
            raise operands.overrun(call, start, run)
        offsets.append(start._offset)
    if not offsets:
        return None, None, Span(0, 0, 1)
    layout = Indexed(0, _numbers(offsets), 1, run, raw.itemsize(start._dtype))
    return start._region, start._dtype, layout


def irregular(call: str, starts: Any, lengths: Any) -> RunsAt:
    """The runs of `lengths[i]` elements from each of `starts`; without lengths, these are views."""
    if lengths is None:
        return _joined(call, starts)
    if isinstance(starts, GlobalView):
        operands.check_target(call, starts)
        return starts._region, starts._dtype, _irregular_from_view(call, starts, lengths)
    pointers = _members(call, starts, GlobalPtr)
    counts = _lengths(call, lengths, len(pointers))
    offsets: list[int] = []
    for start in pointers:
        count = scattered.number_at(counts, len(offsets))
        if count > start._count:
            raise operands.overrun(call, start, count)
        offsets.append(start._offset)
    if not offsets:
        return None, None, Span(0, 0, 1)
    return start._region, start._dtype, Runs(_numbers(offsets), counts, raw.itemsize(start._dtype))


def _regular_from_view(call: str, starts: GlobalView, run: int) -> Layout:
    layout, itemsize = starts._get_layout(), raw.itemsize(starts._dtype)
    if not layout.size or not run:
        return Span(layout.offset, 0, itemsize)
    last = _at(starts, layout.high - itemsize)
    if run > last._count:
        raise operands.overrun(call, last, run)
    if isinstance(layout, Indexed) and layout.run == 1:
        return Indexed(layout.base, layout.indices, layout.step, run, itemsize, layout.top)
    strides = starts._strides
    if strides and len(strides) == 1 and abs(strides[0]) >= run * itemsize:
        return Strided(layout.offset, (layout.size, run), (strides[0], itemsize), itemsize)
    return Indexed(0, layout.offsets(), 1, run, itemsize)


def _irregular_from_view(call: str, starts: GlobalView, lengths: Any) -> Layout:
    offsets, itemsize = starts._get_layout().offsets(), raw.itemsize(starts._dtype)
    counts, end = _lengths(call, lengths, raw.size(offsets)), starts._allocation[1]
    if scattered.largest(counts) <= end // itemsize:  # So their sums cannot wrap.
        layout = Runs(offsets, counts, itemsize)
        if layout.high <= end:
            return layout
    run = int((counts > (end - offsets) // itemsize).argmax())
    raise operands.overrun(call, _at(starts, offsets.item(run)), counts.item(run))


def _joined(call: str, runs: Any) -> RunsAt:
    """The elements of a sequence of views, one view after another."""
    views: list[GlobalView] = _members(call, runs, GlobalView)
    if not views:
        return None, None, Span(0, 0, 1)
    first = views[0]
    starts = _numbers([view._offset for view in views])
    lengths = _numbers([view._size for view in views])
    broken = {
        i: _runs_of(view._get_layout()) for i, view in enumerate(views) if not view._contiguous
    }
    if broken:
        repeats = np.ones(len(views), np.int64)
        for i, (offsets, run) in broken.items():
            repeats[i], lengths[i] = len(offsets), run
        starts, lengths, ends = starts.repeat(repeats), lengths.repeat(repeats), repeats.cumsum()
        for i, (offsets, _) in broken.items():
            starts[ends[i] - len(offsets) : ends[i]] = offsets
    return first._region, first._dtype, Runs(starts, lengths, raw.itemsize(first._dtype))


def _runs_of(layout: Layout) -> tuple[_Numbers, int]:
    """The starts and the common length of the dense runs in a view's layout."""
    if isinstance(layout, Indexed):
        return layout.base + layout.indices * layout.step, layout.run
    if isinstance(layout, Strided) and layout.strides[-1] == layout.itemsize:
        rows = Strided(layout.offset, layout.shape[:-1], layout.strides[:-1], layout.itemsize)
        return rows.offsets(), layout.shape[-1]
    return layout.offsets(), 1


def _members(call: str, runs: Any, kind: type[GlobalPtr] | type[GlobalView]) -> list[Any]:
    """The pointers or views in `runs`, if they are all of one region and dtype."""
    wanted = _POINTERS if kind is GlobalPtr else _VIEWS
    if type(runs) is not list and not isinstance(runs, Iterable):
        raise TypeError(f"{call} needs {wanted}, not {type(runs).__name__}")
    members = list(runs)
    if job.current().space is None:
        raise no_job(call)
    region = dtype = None
    for given in members:
        if not isinstance(given, kind):
            raise TypeError(f"{call} needs {wanted}, but found {reprlib.repr(given)} among them")
        member = given
        if member._region is region and member._dtype is dtype:
            continue
        operands.check_target(call, member)
        if region is None:
            region, dtype = member._region, member._dtype
        elif member._region.rank != region.rank:
            raise ValueError(
                f"{call} was given runs on ranks {region.rank} and {member._region.rank}; "
                "make one call for each rank"
            )
        elif member._region is not region:
            raise ValueError(
                f"{call} was given runs both inside and outside an attached array; "
                "make one call for each attached array"
            )
        elif member._dtype != dtype:
            raise TypeError(
                f"{call} was given runs of {dtype} and of {member._dtype}; "
                "cast the pointers to one type"
            )
    return members


def _lengths(call: str, lengths: Any, runs: int) -> _Numbers:
    """A new array of one length for each run."""
    counts = raw.exact_list(lengths, _INT64)
    if raw.is_array(lengths) and raw.ndim(lengths) == 1 and lengths.dtype.kind in "iu":
        counts = raw.cast(lengths, _INT64)
    if counts is not None and raw.size(counts) == runs and scattered.largest(counts) >= 0:
        return counts
    if not isinstance(lengths, np.ndarray):
        if not isinstance(lengths, Iterable):
            raise TypeError(f"{call} needs one length for each run, not {reprlib.repr(lengths)}")
        lengths = list(lengths)
    counts = np.asarray(lengths).reshape(-1)
    if len(counts) != runs:
        raise ValueError(f"{call} was given {runs} starts but {len(counts)} lengths")
    if counts.dtype.kind not in "iu":
        exact = np.array(lengths, object).flat
        counts = np.array([element_count(call, "length", count) for count in exact], object)
    if runs:
        element_count(call, "length", counts.min())
        if (longest := int(counts.max())) >= 2**63:
            raise IndexError(f"{call} of a run of {longest} elements overruns any allocation")
    return counts.astype(np.int64)


def _numbers(values: list[int]) -> _Numbers:
    numbers = raw.exact_list(values, _INT64)
    assert numbers is not None
    return numbers


def _at(view: GlobalView, offset: int) -> GlobalPtr:
    return pointer.make_pointer(view._region, offset, view._dtype, view._allocation)
