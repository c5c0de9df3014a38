"""The runs of a regular or irregular transfer, checked and made into a layout."""

import operator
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
from .pointer import GlobalPtr, GlobalView, _Global
from .region import Region

# The region and dtype are None for an empty sequence of runs, which names no rank.
RunsAt: TypeAlias = tuple[Region | None, np.dtype[Any] | None, Layout]
_Numbers: TypeAlias = NDArray[np.int64]

_INT64 = np.dtype(np.int64)
_ELEMENTS = (int, float, complex, str, tuple, np.generic)  # A tuple may be a record.
_POINTERS = "its starts as a sequence of pointers, or as a view such as p[indices]"
_VIEWS = "a sequence of views, or else starts and their lengths"


def regular(call: str, starts: Any, run_length: int, moves: Any = None) -> RunsAt:
    """The runs of `run_length` elements from each of `starts`: a view, or pointers.

    With `moves`, it is one pointer, and the runs start that many elements from it.
    """
    run = run_length
    if type(run) is not int or run < 0:
        run = element_count(call, "run_length", run)
    if moves is not None:
        start, indices, top = _from_pointer(call, starts, moves)
        itemsize = raw.itemsize(start._dtype)
        if not raw.size(indices) or not run:
            return start._region, start._dtype, Span(start._offset, 0, itemsize)
        if top + run > start._count:
            raise operands.overrun(call, start + top, run)
        layout = Indexed(start._offset, indices, itemsize, run, itemsize, top)
        return start._region, start._dtype, layout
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


def irregular(call: str, starts: Any, lengths: Any, moves: Any = None) -> RunsAt:
    """As `regular`, with `lengths[i]` elements in run `i`. Without lengths, `starts` are views."""
    if moves is not None:
        start, indices, _ = _from_pointer(call, starts, moves)
        itemsize = raw.itemsize(start._dtype)
        places = scattered.expand(start._offset, indices, itemsize, 1, itemsize)
        return start._region, start._dtype, _runs_at(call, start, places, lengths)
    if lengths is None:
        return _joined(call, starts)
    if isinstance(starts, GlobalView):
        operands.check_target(call, starts)
        places = starts._get_layout().offsets()
        return starts._region, starts._dtype, _runs_at(call, starts, places, lengths)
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


def source(call: str, src: Any, dtype: np.dtype[Any], size: int) -> NDArray[Any]:
    """The local side of a put to runs of `size` elements in all, as one array."""
    if not is_list_of_arrays(src):
        array = operands.source(call, src, dtype)
        check_totals(call, raw.size(array), size)
        return array
    arrays = [operands.source(call, part, dtype) for part in src]
    check_totals(call, sum([raw.size(array) for array in arrays]), size)
    joined = arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=None, dtype=dtype)
    observer = job.current().observer
    if observer is not None:
        observer.copied(joined, arrays)
    return joined


def destinations(call: str, out: Any, dtype: np.dtype[Any], size: int) -> list[NDArray[Any]]:
    """The local side of a get from runs of `size` elements in all."""
    arrays, total = [], 0
    for part in out if isinstance(out, (list, tuple)) else (out,):
        arrays.append(operands.destination(call, part, dtype))
        total += raw.size(arrays[-1])
    check_totals(call, total, size)
    return arrays


def is_list_of_arrays(data: Any) -> bool:
    """As opposed to a list of values, which is one array. Its parts may differ in length."""
    if isinstance(data, (list, tuple)):
        for part in data:
            if not isinstance(part, _ELEMENTS):
                return True
    return False


def check_totals(call: str, local: int, runs: int) -> None:
    if local != runs:
        raise ValueError(
            f"{call} has {local} local elements, but its runs total {runs}; the totals must agree"
        )


def _from_pointer(call: str, base: Any, moves: Any) -> tuple[GlobalPtr, _Numbers, int]:
    """The places `base + moves[i]` as a pointer, indices of 0 or more from it, and the largest."""
    if not isinstance(base, GlobalPtr):
        raise TypeError(f"{call} with starts= needs one GlobalPtr, not {type(base).__name__}")
    operands.check_target(call, base)
    start = base
    indices = _plain_numbers(moves)
    if indices is not None and 0 <= (top := scattered.largest(indices)) <= start._count:
        return start, indices, top
    exact = _offsets(call, moves)
    low, top = min(exact, default=0), max(exact, default=0)
    before = (start._offset - start._allocation[0]) // raw.itemsize(start._dtype)
    for move in (low, top):
        if not -before <= move <= start._count:
            raise IndexError(f"{call}: a start of {move} from {start._position('leaves')}")
    return start + low, np.array(exact, _INT64) - low, top - low


def _offsets(call: str, moves: Any) -> list[int]:
    try:
        exact = np.array(moves if isinstance(moves, np.ndarray) else list(moves), object).ravel()
        if bool not in map(type, exact):  # A mask would be taken for offsets of 0 and 1.
            return list(map(operator.index, exact))
    except TypeError:
        pass
    raise TypeError(f"{call} needs a sequence of integers as starts, not {reprlib.repr(moves)}")


def _plain_numbers(given: Any) -> _Numbers | None:
    """A new array, if it is a flat list or array of integers. Those past 2**63 turn negative."""
    if not raw.is_array(given):
        plain = type(given) is list and given and type(given[0]) is int
        return raw.exact_list(given, _INT64) if plain or type(given) is tuple else None
    if raw.ndim(given) == 1 and raw.kind(raw.dtype_of(given)) in "iu":
        return raw.cast(given, _INT64)
    return None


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


def _runs_at(call: str, starts: _Global, offsets: _Numbers, lengths: Any) -> Layout:
    """The runs from these byte offsets, which lie in the allocation of `starts`."""
    itemsize = raw.itemsize(starts._dtype)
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
        hint = "; one pointer needs starts=" * isinstance(runs, GlobalPtr)
        raise TypeError(f"{call} needs {wanted}, not {type(runs).__name__}{hint}")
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
    counts = _plain_numbers(lengths)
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


def _at(view: _Global, offset: int) -> GlobalPtr:
    return pointer.make_pointer(view._region, offset, view._dtype, view._allocation)
