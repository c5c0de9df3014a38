"""Which element types shared memory can hold, and how Python values become elements."""

import numbers
import operator
import reprlib
import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pgas_transports import raw

from . import times


def element_type(call: str, dtype: DTypeLike) -> np.dtype[Any]:
    """`dtype` as a numpy dtype, if its elements are a fixed number of plain bytes."""
    element = np.dtype(dtype)
    if element.hasobject:
        raise TypeError(
            f"{call} cannot use dtype {element}, whose elements refer to one process's objects; "
            "use a fixed-size dtype, or share objects with rpc or DistObject"
        )
    if element.subdtype:
        raise TypeError(
            f"{call} cannot use the sub-array dtype {element}; "
            f"use {element.base}, and give the pointer a shape with reshape"
        )
    if not element.itemsize:
        raise TypeError(
            f"{call} cannot use dtype {element}, whose elements have no size; "
            "a string type needs a length, as in 'U16'"
        )
    if element.kind in "biufc" and element.isnative and element.metadata is None:
        return np.dtype(element.char)  # An unpickled type is a copy, which is slower to recognise.
    return element


def element_count(call: str, name: str, count: Any) -> int:
    """The argument `name` as an int, if it is a possible number of elements."""
    try:
        number = operator.index(count)
    except TypeError:
        raise TypeError(f"{call} needs an integer {name}, not {reprlib.repr(count)}") from None
    if number < 0:
        raise ValueError(f"{call} needs a {name} of 0 or more, not {number}")
    return number


def cast(call: str, array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """A new array of `dtype`, by a cast that numpy calls safe, though a time may overflow in it."""
    try:
        converted = raw.cast(array, dtype)
        if times.occur_in(dtype):
            times.check_cast(array, converted)
    except OverflowError as error:
        raise OverflowError(f"{call} cannot store {array.dtype} in {dtype}: {error}") from None
    return converted


def is_masked(data: Any, depth: int = 64) -> bool:
    """Whether it is an array with masked elements, or has one within `depth` levels of lists."""
    ma = sys.modules.get("numpy.ma")  # Slow to import, and without it there are none.
    if ma is None:
        return False
    if isinstance(data, (list, tuple)):
        nested = any(issubclass(kind, (list, tuple, np.ndarray)) for kind in set(map(type, data)))
        return nested and depth > 0 and any(is_masked(row, depth - 1) for row in data)
    return isinstance(data, ma.MaskedArray) and b"\1" in ma.getmask(data).tobytes()


def mask_refusal(call: str) -> TypeError:
    return TypeError(
        f"{call} would lose the mask of an array with masked elements; "
        "pass its .filled(value), or its .data and .mask in a call each"
    )


def by_value(call: str, data: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """A scalar or nested sequence as an array of `dtype`, if its values fit.

    numpy's own conversion would truncate floats and strings and wrap integers, all in silence.
    """
    values = raw.exact(data, dtype)
    if values is None:
        values = raw.exact_list(data, dtype)
    if values is not None:
        return values
    if is_masked(data):
        raise mask_refusal(call)
    if dtype.names is not None:
        return _records(call, data, dtype)
    try:
        values = np.asarray(data)
    except ValueError:
        raise ValueError(
            f"{call} was given {reprlib.repr(data)}, whose rows differ in length"
        ) from None
    # A list of times may have wrapped on its way to their common unit.
    if values.dtype == dtype and not (values.ndim and dtype.kind in "Mm"):
        return values
    if not values.size:
        return np.empty(values.shape, dtype)
    try:
        return _CONVERSIONS.get(dtype.kind, _bytes)(data, values, dtype)
    except (OverflowError, FloatingPointError) as error:
        raise OverflowError(_cannot_store(call, data, dtype, error)) from None
    except (TypeError, ValueError) as error:
        raise TypeError(_cannot_store(call, data, dtype, error)) from None


def _cannot_store(call: str, data: Any, dtype: np.dtype[Any], reason: Exception) -> str:
    return f"{call} cannot store {reprlib.repr(data)} in {dtype} memory: {reason}"


def _integers(data: Any, values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if values.dtype.kind in "fO":
        # numpy also makes floats or objects of integers that no one integer type holds.
        advice = "; round and convert it first" if values.dtype.kind == "f" else ""
        values = np.array(data, object)
        try:
            exact = [int(v) if type(v) is np.bool_ else operator.index(v) for v in values.flat]
        except TypeError:
            raise TypeError(f"only integers fit{advice}") from None
        values = np.array(exact, object).reshape(values.shape)
    elif values.dtype.kind not in "biu":
        raise TypeError("only integers fit")
    bits = 1 if dtype.kind == "b" else 8 * dtype.itemsize
    lowest = -(1 << bits - 1) if dtype.kind == "i" else 0
    highest = lowest + (1 << bits) - 1
    for extreme in (values.min(), values.max()) if values.ndim else (values.item(),):
        if not lowest <= int(extreme) <= highest:
            raise OverflowError(f"{extreme} is outside {lowest} to {highest}")
    return values.astype(dtype)


def _floats(data: Any, values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    kinds, number = ("biuf", numbers.Real) if dtype.kind == "f" else ("biufc", numbers.Complex)
    if values.dtype.kind not in kinds and not (
        values.dtype == object and all(isinstance(value, number) for value in values.flat)
    ):
        raise TypeError(f"only {number.__name__.lower()} numbers fit")
    with np.errstate(all="ignore", over="raise"):
        return values.astype(dtype)


def _strings(data: Any, values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if values.dtype.kind not in "SU":
        raise TypeError("only strings fit")
    longest = int(np.char.str_len(values).max())
    if longest > dtype.itemsize // (4 if dtype.kind == "U" else 1):
        raise TypeError(f"a string of {longest} characters would be cut short")
    return values.astype(dtype)


def _times(data: Any, values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if values.dtype.kind in "iu":
        return _integers(data, values, np.dtype(np.int64)).astype(dtype)
    if values.dtype.kind in "OSU" + dtype.kind:
        values = times.parse(data, dtype).reshape(values.shape)
    if values.dtype.kind != dtype.kind:
        raise TypeError(f"only {'dates' if dtype.kind == 'M' else 'durations'} fit")
    converted = values.astype(dtype)
    times.check_cast(values, converted)
    if not np.can_cast(values.dtype, dtype) or np.datetime_data(values.dtype)[0] in "YM":
        exact = np.array_equal(converted.astype(values.dtype), values, equal_nan=True)
    else:
        exact = True  # And near the start of the range, numpy would wrap on the way back.
    if not exact:
        raise TypeError("that unit cannot hold it exactly")
    return converted


def _bytes(data: Any, values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if not np.can_cast(values.dtype, dtype, "safe"):
        raise TypeError(f"{values.dtype} does not convert to it without loss")
    return values.astype(dtype)


def _records(call: str, data: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    if isinstance(data, np.void) and data.dtype == dtype:
        return np.array(data)
    try:
        # numpy decides which tuples are records; each field then converts by the usual rules.
        plain = _as_tuples(data) if times.occur_in(dtype) else data
        fields = np.array(plain, with_object_fields(dtype))
    except (TypeError, ValueError) as error:
        raise ValueError(_cannot_store(call, data, dtype, error)) from None
    records = np.zeros(fields.shape, dtype)
    _fill(call, records, fields)
    return records


def _as_tuples(data: Any) -> Any:
    """With tuples for numpy's records, whose times it would turn into integers of no unit."""
    if isinstance(data, np.void) and data.dtype.names:
        return tuple(_as_tuples(data[name]) for name in data.dtype.names)
    if isinstance(data, tuple):
        return tuple(map(_as_tuples, data))
    if isinstance(data, list) or (isinstance(data, np.ndarray) and data.ndim):
        return [_as_tuples(part) for part in data]
    return data


def with_object_fields(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.names is None:
        return np.dtype(object)
    return np.dtype(
        [(name, with_object_fields(dtype[name].base), dtype[name].shape) for name in dtype.names]
    )


def _fill(call: str, target: NDArray[Any], objects: NDArray[Any]) -> None:
    if target.dtype.names is not None:
        for name in target.dtype.names:
            _fill(call, target[name], objects[name])
    elif target.size:
        values = by_value(call, objects.tolist(), target.dtype)
        if values.shape != target.shape:
            raise ValueError(
                f"{call} was given the sequence {reprlib.repr(objects.tolist())} "
                f"for a {target.dtype} field of a record"
            )
        target[...] = values


_CONVERSIONS = {
    **dict.fromkeys("biu", _integers),
    **dict.fromkeys("fc", _floats),
    **dict.fromkeys("SU", _strings),
    **dict.fromkeys("Mm", _times),
}
