# cython: nonecheck=True
"""Checks on the arguments of transfers. Each names the calling function, and changes nothing."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgas_transports import raw
from pgas_transports.copy_engine.layout import Span

from .._async import job
from .._errors import no_job
from .elements import by_value, cast, element_count, is_masked, mask_refusal
from .pointer import GlobalPtr, _Global

_VALUES = (int, float, complex, str, list, tuple, np.generic)
_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__array_struct__")


def check_target(call: str, target: object) -> None:
    """Refuses anything but a pointer or view into live memory of the open job."""
    if not isinstance(target, _Global):
        hint = ""
        if isinstance(target, (np.ndarray, *_VALUES)):
            hint = "; are its arguments swapped? (to_global_ptr gives a shared array's pointer)"
        elif hasattr(target, "__await__"):
            hint = "; is an `await` missing?"
        raise TypeError(
            f"{call} needs a GlobalPtr or GlobalView, not {type(target).__name__}{hint}"
        )
    named = target
    if not named._region.live:
        raise named._region.refusal(call)
    here = job.current()
    if here.space is None:
        raise no_job(call)
    if here.observer is not None:
        here.observer.named(target)


def span(call: str, ptr: GlobalPtr, count: int) -> Span:
    """The `count` elements from `ptr` on."""
    if type(count) is not int or count < 0:
        count = element_count(call, "count", count)
    if count > ptr._count:
        raise overrun(call, ptr, count)
    return Span(ptr._offset, count, raw.itemsize(ptr._dtype))


def source(call: str, data: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Local data as an array of `dtype`, or of numbers that cast safely to it.

    Such arrays are not copied. Any other cast is made here, since it might fail, and that must not
    happen once the transfer has begun.
    """
    array = data if raw.is_array(data) else raw.exact(data, dtype)
    if array is None:
        if isinstance(data, _Global):
            raise TypeError(
                f"{call} needs local data, not a {type(data).__name__}; are its arguments "
                "swapped? (pgas.copy moves data from one global place to another)"
            )
        if not (isinstance(data, _VALUES) or (isinstance(data, bytes) and dtype.kind in "SUV")):
            array = _viewed(call, data)
        if array is None:
            return by_value(call, data, dtype)
    given = raw.dtype_of(array)
    if raw.same_dtype(given, dtype):
        return array
    if not raw.casts_safely(given, dtype):
        raise TypeError(
            f"{call} cannot store {given} in {dtype} memory without loss; "
            f"convert with .astype({_spelled(dtype)})"
        )
    if raw.is_number(given) and raw.is_number(dtype):
        return array
    try:
        return cast(call, array, dtype)
    except UnicodeError:
        raise TypeError(
            f"{call} cannot store bytes beyond ASCII in {dtype} memory; decode them"
        ) from None


def destination(call: str, out: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """`out` as a writable array, on the same memory, to which `dtype` casts safely."""
    array = out if raw.is_array(out) else _in_place(call, out)
    if array is None:
        hint = "; pgas.copy moves data between global places" * isinstance(out, _Global)
        raise TypeError(
            f"{call} needs an array or a writable buffer as out, not {type(out).__name__}{hint}"
        )
    if not raw.is_writable(array):
        raise ValueError(f"{call} cannot fill out, which is read-only")
    given = raw.dtype_of(array)
    if not raw.same_dtype(given, dtype) and (given.hasobject or not raw.casts_safely(dtype, given)):
        loss = "" if given.hasobject else " without loss"
        raise TypeError(
            f"{call} cannot store {dtype} in an out of {given}{loss}; "
            f"make it with dtype={_spelled(dtype)}"
        )
    return array


def broadcast(call: str, array: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """`array` stretched to `shape`, as an assignment to an array of that shape would."""
    stretched = array if raw.has_shape(array, shape) else raw.broadcast(array, shape)
    if stretched is None:
        raise ValueError(
            f"{call} cannot broadcast data of shape {array.shape} to a view of shape {shape}"
        )
    return stretched


def _in_place(call: str, out: Any) -> NDArray[Any] | None:
    """As `_viewed`, but it refuses an object that gives numpy only a copy of its elements."""
    if isinstance(out, np.ndarray) or not _has_array_protocol(out):
        return _viewed(call, out)
    if not _admits_to_copying(out):
        # Not all of them admit it, but two copies that are alive together have two addresses.
        array, again = _viewed(call, out), np.asarray(out)
        if array is None or array.ctypes.data == again.ctypes.data:
            return array
    raise TypeError(
        f"{call} cannot fill a {type(out).__name__} in place, since numpy gets only a copy of it; "
        "receive into a numpy array, then assign that: out[...] = array"
    )


def _admits_to_copying(out: Any) -> bool:
    try:
        out.__array__(copy=False)
    except ValueError:
        return True
    except (AttributeError, TypeError):  # It has another protocol, or predates the keyword.
        pass
    return False


def _has_array_protocol(data: Any) -> bool:
    for protocol in _ARRAY_PROTOCOLS:
        if hasattr(data, protocol):
            return not isinstance(data, np.generic)
    return False


def _viewed(call: str, data: Any) -> NDArray[Any] | None:
    """`data` as a plain array, if it is an array of some kind or a buffer."""
    if _has_array_protocol(data):
        array = np.asanyarray(data)
        if is_masked(array):
            raise mask_refusal(call)
        return np.asarray(array)
    if isinstance(data, np.generic):
        return None
    try:
        return np.asarray(memoryview(data))
    except TypeError:
        return None


def _spelled(dtype: np.dtype[Any]) -> str:
    if dtype.kind in "iufc" and dtype.isnative:
        return f"np.{dtype.name}"
    return str(dtype) if dtype.names or dtype.kind == "b" else repr(dtype.str)


def overrun(call: str, start: GlobalPtr, count: int) -> IndexError:
    """The error for `count` elements from `start` not fitting in its allocation."""
    elements = "1 element" if count == 1 else f"{count} elements"
    return IndexError(f"{call} of {elements} at {start._position('overruns')}")
