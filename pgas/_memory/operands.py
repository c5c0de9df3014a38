"""Checks on the arguments of transfers. Each names the calling function, and changes nothing."""

import reprlib
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pgas._errors import no_job
from pgas._memory import space
from pgas._memory.elements import by_value, element_count
from pgas._memory.pointer import GlobalPtr, GlobalView, make_pointer
from pgas._memory.space import Region
from pgas_transports.copy_engine import Indexed, Layout, Runs, Span, Strided

# The region and dtype are None for an empty sequence of runs, which names no rank.
RunsAt: TypeAlias = tuple[Region | None, np.dtype[Any] | None, Layout]
_Numbers: TypeAlias = NDArray[np.int64]

_GLOBALS = (GlobalPtr, GlobalView)
_VALUES = (int, float, complex, str, list, tuple, np.generic)
_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__array_struct__")


def check_target(call: str, target: object) -> None:
    """Refuses anything but a pointer or view into live memory of the open job."""
    if not isinstance(target, _GLOBALS):
        hint = ""
        if isinstance(target, (np.ndarray, *_VALUES)):
            hint = "; are its arguments swapped? (to_global_ptr gives a shared array's pointer)"
        elif hasattr(target, "__await__"):
            hint = "; is an `await` missing?"
        raise TypeError(
            f"{call} needs a GlobalPtr or GlobalView, not {type(target).__name__}{hint}"
        )
    if not target._region.live:
        raise target._region.refusal(call)
    if space.current() is None:
        raise no_job(call)


def span(call: str, ptr: GlobalPtr, count: int) -> Span:
    """The `count` elements from `ptr` on."""
    if type(count) is not int or count < 0:
        count = element_count(call, "count", count)
    if count > ptr._count:
        raise _overrun(call, ptr, count)
    return Span(ptr._offset, count, ptr._dtype.itemsize)


def source(call: str, data: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Local data as an array that casts safely to `dtype`. Arrays are not copied or converted."""
    if type(data) is np.ndarray:
        array: NDArray[Any] | None = data
    elif isinstance(data, _VALUES) or (isinstance(data, bytes) and dtype.kind in "SUV"):
        array = None
    elif isinstance(data, _GLOBALS):
        raise TypeError(
            f"{call} needs local data, not a {type(data).__name__}; are its arguments "
            "swapped? (pgas.copy moves data from one global place to another)"
        )
    else:
        array = _viewed(data)
    if array is None:
        return by_value(call, data, dtype)
    if array.dtype == dtype:
        return array
    if not np.can_cast(array.dtype, dtype, "safe"):
        raise TypeError(
            f"{call} cannot store {array.dtype} in {dtype} memory without loss; "
            f"convert with .astype({_spelled(dtype)})"
        )
    # The one safe cast that can fail, which must not happen once the transfer has begun.
    if array.dtype.kind == "S" and dtype.kind == "U" and not array.tobytes().isascii():
        raise TypeError(f"{call} cannot store bytes beyond ASCII in {dtype} memory; decode them")
    return array


def destination(call: str, out: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """`out` as a writable array, on the same memory, to which `dtype` casts safely."""
    array = out if type(out) is np.ndarray else _viewed(out)
    if array is None:
        hint = "; pgas.copy moves data between global places" * isinstance(out, _GLOBALS)
        raise TypeError(
            f"{call} needs an array or a writable buffer as out, not {type(out).__name__}{hint}"
        )
    if not array.flags.writeable:
        raise ValueError(f"{call} cannot fill out, which is read-only")
    if array.dtype != dtype and (
        array.dtype.hasobject or not np.can_cast(dtype, array.dtype, "safe")
    ):
        loss = "" if array.dtype.hasobject else " without loss"
        raise TypeError(
            f"{call} cannot store {dtype} in an out of {array.dtype}{loss}; "
            f"make it with dtype={_spelled(dtype)}"
        )
    return array


def broadcast(call: str, array: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """`array` stretched to `shape`, as an assignment to an array of that shape would."""
    if array.shape == shape:
        return array
    extra = max(array.ndim - len(shape), 0)
    try:
        return np.broadcast_to(array.squeeze(tuple(range(extra))), shape)
    except ValueError:
        raise ValueError(
            f"{call} cannot broadcast data of shape {array.shape} to a view of shape {shape}"
        ) from None


def regular(call: str, starts: Any, run_length: int) -> RunsAt:
    """The runs of `run_length` elements from each of `starts`: a view, or pointers."""
    run = element_count(call, "run_length", run_length)
    if isinstance(starts, GlobalView):
        check_target(call, starts)
        return starts._region, starts._dtype, _regular_from_view(call, starts, run)
    pointers = _members(call, starts, GlobalPtr)
    if not pointers:
        return None, None, Span(0, 0, 1)
    for pointer in pointers:
        if run > pointer._count:
            raise _overrun(call, pointer, run)
    first = pointers[0]
    offsets = np.array([pointer._offset for pointer in pointers], np.int64)
    return first._region, first._dtype, _indexed(offsets, run, first._dtype.itemsize)


def irregular(call: str, starts: Any, lengths: Any) -> RunsAt:
    """The runs of `lengths[i]` elements from each of `starts`; without lengths, these are views."""
    if lengths is None:
        return _joined(call, starts)
    first: GlobalPtr | GlobalView
    if isinstance(starts, GlobalView):
        check_target(call, starts)
        first, offsets = starts, starts._layout.offsets()
        room = (starts._allocation[1] - offsets) // starts._dtype.itemsize
    else:
        pointers = _members(call, starts, GlobalPtr)
        if not pointers:
            _lengths(call, lengths, 0)
            return None, None, Span(0, 0, 1)
        first = pointers[0]
        offsets = np.array([pointer._offset for pointer in pointers], np.int64)
        room = np.array([pointer._count for pointer in pointers], np.int64)
    counts = _lengths(call, lengths, len(offsets))
    if (too_long := counts > room).any():
        run = int(too_long.argmax())
        start = _at(first, offsets.item(run)) if isinstance(first, GlobalView) else pointers[run]
        raise _overrun(call, start, counts.item(run))
    return first._region, first._dtype, Runs(offsets, counts, first._dtype.itemsize)


def _viewed(data: Any) -> NDArray[Any] | None:
    """`data` as a plain array, if it is an array of some kind or a buffer."""
    if any(hasattr(data, protocol) for protocol in _ARRAY_PROTOCOLS):
        return None if isinstance(data, np.generic) else np.asarray(data)
    try:
        return np.asarray(memoryview(data))
    except TypeError:
        return None


def _spelled(dtype: np.dtype[Any]) -> str:
    if dtype.kind in "iufc" and dtype.isnative:
        return f"np.{dtype.name}"
    return str(dtype) if dtype.names or dtype.kind == "b" else repr(dtype.str)


def _overrun(call: str, start: GlobalPtr, count: int) -> IndexError:
    elements = "1 element" if count == 1 else f"{count} elements"
    return IndexError(f"{call} of {elements} at {start._position('overruns')}")


def _at(view: GlobalView, offset: int) -> GlobalPtr:
    return make_pointer(view._region, offset, view._dtype, view._allocation)


def _members(call: str, runs: Any, kind: type[GlobalPtr] | type[GlobalView]) -> list[Any]:
    """The pointers or views in `runs`, if they are all of one region and dtype."""
    wanted = (
        "its starts as a sequence of pointers, or as a view such as p[indices]"
        if kind is GlobalPtr
        else "a sequence of views, or else starts and their lengths"
    )
    if not isinstance(runs, Iterable):
        raise TypeError(f"{call} needs {wanted}, not {type(runs).__name__}")
    members = list(runs)
    if space.current() is None:
        raise no_job(call)
    region = dtype = None
    for member in members:
        if type(member) is kind and member._region is region and member._dtype is dtype:
            continue
        if not isinstance(member, kind):
            raise TypeError(f"{call} needs {wanted}, but found {reprlib.repr(member)} among them")
        check_target(call, member)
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


def _regular_from_view(call: str, starts: GlobalView, run: int) -> Layout:
    layout, itemsize = starts._layout, starts._dtype.itemsize
    if not layout.size or not run:
        return Span(layout.offset, 0, itemsize)
    last = _at(starts, layout.extent()[1] - itemsize)
    if run > last._count:
        raise _overrun(call, last, run)
    if isinstance(layout, Indexed) and layout.run == 1:
        return Indexed(layout.base, layout.indices, layout.step, run, itemsize, layout.top)
    strides = starts._strides
    if strides and len(strides) == 1 and abs(strides[0]) >= run * itemsize:
        return Strided(layout.offset, (layout.size, run), (strides[0], itemsize), itemsize)
    return _indexed(layout.offsets(), run, itemsize)


def _indexed(offsets: _Numbers, run: int, itemsize: int) -> Indexed:
    """Runs from these byte offsets, counted in items if they can be: numpy is faster aligned."""
    base = int(offsets.min())
    distances = offsets - base
    indices = distances // itemsize
    if (indices * itemsize == distances).all():
        return Indexed(base, indices, itemsize, run, itemsize)
    return Indexed(base, distances, 1, run, itemsize)


def _joined(call: str, runs: Any) -> RunsAt:
    """The elements of a sequence of views, one view after another."""
    views: list[GlobalView] = _members(call, runs, GlobalView)
    if not views:
        return None, None, Span(0, 0, 1)
    layouts = [view._layout for view in views]
    starts = np.array([layout.offset for layout in layouts], np.int64)
    lengths = np.array([layout.size for layout in layouts], np.int64)
    scattered = {i: _runs_of(layout) for i, layout in enumerate(layouts) if not layout.contiguous}
    if scattered:
        repeats = np.ones(len(layouts), np.int64)
        for i, (offsets, run) in scattered.items():
            repeats[i], lengths[i] = len(offsets), run
        starts, lengths, ends = starts.repeat(repeats), lengths.repeat(repeats), repeats.cumsum()
        for i, (offsets, _) in scattered.items():
            starts[ends[i] - len(offsets) : ends[i]] = offsets
    return views[0]._region, views[0]._dtype, Runs(starts, lengths, layouts[0].itemsize)


def _runs_of(layout: Layout) -> tuple[_Numbers, int]:
    """The starts and the common length of the dense runs in a view's layout."""
    if isinstance(layout, Indexed):
        return layout.base + layout.indices * layout.step, layout.run
    if isinstance(layout, Strided) and layout.strides[-1] == layout.itemsize:
        rows = Strided(layout.offset, layout.shape[:-1], layout.strides[:-1], layout.itemsize)
        return rows.offsets(), layout.shape[-1]
    return layout.offsets(), 1
