"""Which element types shared memory can hold, and how Python values become elements."""

import numbers
import operator
import reprlib
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pgas_transports import raw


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


def by_value(call: str, data: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """A scalar or nested sequence as an array of `dtype`, if its values fit.

    numpy's own conversion would truncate floats and strings and wrap integers, all in silence.
    """
    values = raw.exact(data, dtype)
    if values is None:
        values = raw.exact_list(data, dtype)
    if values is not None:
        return values
    if dtype.names is not None:
        return _records(call, data, dtype)
    try:
        values = np.asarray(data)
    except ValueError:
        raise ValueError(
            f"{call} was given {reprlib.repr(data)}, whose rows differ in length"
        ) from None
    if values.dtype == dtype:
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
        values = np.array(data, object)
        try:
            exact = [int(v) if type(v) is np.bool_ else operator.index(v) for v in values.flat]
        except TypeError:
            raise TypeError("only integers fit; round and convert it first") from None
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
    if values.dtype.kind in "OSU":
        values = np.array(data, dtype.char)  # numpy picks the unit that loses nothing
    if values.dtype.kind != dtype.kind:
        raise TypeError(f"only {'dates' if dtype.kind == 'M' else 'durations'} fit")
    converted = values.astype(dtype)
    if not np.array_equal(converted.astype(values.dtype), values, equal_nan=True):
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
        fields = np.array(data, _with_object_fields(dtype))
    except (TypeError, ValueError) as error:
        raise ValueError(_cannot_store(call, data, dtype, error)) from None
    records = np.zeros(fields.shape, dtype)
    _fill(call, records, fields)
    return records


def _with_object_fields(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.names is None:
        return np.dtype(object)
    return np.dtype(
        [(name, _with_object_fields(dtype[name].base), dtype[name].shape) for name in dtype.names]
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
