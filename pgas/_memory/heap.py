"""Allocating and freeing in this rank's shared heap."""

import math
from typing import Any, SupportsIndex, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pgas._async.job import current
from pgas._errors import SharedHeapError, no_job
from pgas._memory import space
from pgas._memory.allocator import Allocator
from pgas._memory.elements import element_count, element_type
from pgas._memory.pointer import GlobalPtr, GlobalView, make_pointer
from pgas._memory.sizing import RESERVED
from pgas._settings import format_size


@overload
def new_array(count: SupportsIndex, dtype: DTypeLike = np.float64) -> GlobalPtr: ...
@overload
def new_array(count: tuple[SupportsIndex, ...], dtype: DTypeLike = np.float64) -> GlobalView: ...
def new_array(
    count: SupportsIndex | tuple[SupportsIndex, ...], dtype: DTypeLike = np.float64
) -> GlobalPtr | GlobalView:
    """Allocates `count` zeroed elements in this rank's shared heap; gives a pointer to the first.

    With a tuple as `count`, it gives a view of that shape. It is not collective. `dtype` is any
    fixed-size type without Python objects. Raises `SharedHeapError` if the heap's cap is reached.
    """
    here = _open_space("new_array")
    if isinstance(count, tuple):
        shape = tuple(element_count("new_array", "length", length) for length in count)
        np.empty(shape, [])  # numpy refuses an impossible shape, before there is anything to leak.
        return new_array(math.prod(shape), dtype).reshape(shape)
    if isinstance(count, list):
        raise TypeError(f"new_array takes a count, or a tuple as a shape, not the list {count}")
    count = element_count("new_array", "count", count)
    element = element_type("new_array", dtype)
    nbytes = count * element.itemsize
    allocation = here.allocator.allocate(nbytes)
    if allocation is None:
        raise SharedHeapError(
            f"new_array of {count} {element} ({format_size(nbytes)}) does not fit in the shared "
            f"heap of rank {here.rank}: {_usage(here.allocator, nbytes)}; delete arrays that are "
            "no longer needed, or raise the cap with --heap-size (PGAS_HEAP_SIZE)"
        )
    pointer = make_pointer(here.own, allocation[0], element, allocation)
    observer = current().observer
    if observer is not None:
        observer.allocated(pointer)
    return pointer


def delete(p: GlobalPtr | GlobalView) -> None:
    """Frees the allocation that `new_array` returned as `p`. Only its owner may.

    Pointers and arrays that still refer to it then read unspecified values, and may write into a
    later allocation.
    """
    if not isinstance(p, (GlobalPtr, GlobalView)):
        raise TypeError(
            f"delete needs the GlobalPtr or GlobalView that new_array gave, not {type(p).__name__}"
        )
    here = _open_space("delete")
    region = p._region
    if not region.live:
        raise region.refusal("delete")
    if region.key:
        raise ValueError("delete was given a pointer to an attached array; use win.detach(p)")
    if region.rank != here.rank:
        raise ValueError(
            f"rank {here.rank} cannot delete an allocation of rank {region.rank}; "
            f"ask its owner, with pgas.rpc({region.rank}, pgas.delete, p)"
        )
    if isinstance(p, GlobalView) and not (
        p._contiguous and (p._offset, p._offset + p.nbytes) == p._allocation[:2]
    ):
        raise TypeError(
            f"delete was given {p!r}, which is not its whole allocation, in order; "
            "pass the GlobalPtr or GlobalView that new_array gave"
        )
    if p._offset != p._allocation[0]:
        raise ValueError(
            f"delete was given a pointer {p._offset - p._allocation[0]} bytes into its "
            "allocation; pass the pointer that new_array gave"
        )
    if not here.allocator.free(p._allocation):
        raise ValueError(f"delete was given {p!r}, which is already deleted")
    observer = current().observer
    if observer is not None:
        observer.freed(p)


def to_global_ptr(array: NDArray[Any]) -> GlobalPtr:
    """The pointer to the first element of `array`, which lives in this rank's shared heap."""
    here = _open_space("to_global_ptr")
    if not isinstance(array, np.ndarray):
        raise TypeError(f"to_global_ptr needs a numpy array, not {type(array).__name__}")
    dtype = element_type("to_global_ptr", array.dtype)
    offset = array.ctypes.data - here.own.address
    if not RESERVED <= offset <= RESERVED + here.allocator.capacity:
        raise ValueError(
            f"to_global_ptr was given an array outside the shared heap of rank {here.rank}; "
            "it takes p.local(), or a view of that, for a p that this rank got from new_array"
        )
    allocation = here.allocator.find(offset)
    if allocation is None or (array.size and offset + dtype.itemsize > allocation[1]):
        raise ValueError("to_global_ptr was given an array whose allocation is deleted")
    return make_pointer(here.own, offset, dtype, allocation)


def _open_space(call: str) -> space.AddressSpace:
    here = space.current()
    if here is None:
        raise no_job(call)
    return here


def _usage(allocator: Allocator, nbytes: int) -> str:
    usage = f"{format_size(allocator.used)} of its {format_size(allocator.capacity)} cap is in use"
    if nbytes <= allocator.capacity - allocator.used:
        usage += f", and the largest free block has {format_size(allocator.largest_gap())}"
    return usage
