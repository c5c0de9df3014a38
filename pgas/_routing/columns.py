"""What users give a `DistMap` as keys and values, made into flat arrays of its dtypes."""

from __future__ import annotations

import marshal
import reprlib
from collections.abc import Callable
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import DTypeLike

from .._memory import times
from .._memory.elements import by_value, element_type, is_masked, mask_refusal, with_object_fields
from .._ops.ufuncs import UFUNCS
from .._raw import hashing
from .split import Array

DType = np.dtype[Any]
Shape = tuple[int, ...]

_X87_BYTES = 10  # The rest of such a long double is padding.


def checked_dtype(given: DTypeLike) -> DType:
    dtype = np.dtype(given)
    if dtype.base.kind == "O":
        return np.dtype(object)
    base = element_type("DistMap", dtype.base)
    return np.dtype((base, dtype.shape)) if dtype.shape else base


def checked_op(op: Callable[[Any, Any], Any] | None, dtype: DType) -> np.ufunc | None:
    """The ufunc that `op` means on values of `dtype`."""
    if op is None:
        return None
    if dtype.hasobject and callable(op) and not isinstance(op, np.ufunc):
        wrapped: np.ufunc = np.frompyfunc(op, 2, 1)
        return wrapped
    ufunc = op if isinstance(op, np.ufunc) else UFUNCS.get(op) if callable(op) else None
    if ufunc is None or (ufunc.nin, ufunc.nout, ufunc.signature) != (2, 1, None):
        raise TypeError(
            f"DistMap needs a binary ufunc, one of operator's, min or max as its op, not {op!r}; "
            "with values of dtype object, any function will do"
        )
    try:
        result = ufunc.resolve_dtypes((dtype.base, dtype.base, None))[2]
    except TypeError:
        raise TypeError(f"DistMap cannot combine values of {dtype} by {ufunc.__name__}") from None
    if not np.can_cast(result, dtype.base):
        raise TypeError(f"DistMap cannot keep {ufunc.__name__}'s {result} in values of {dtype}")
    return ufunc


def stored_dtype(dtype: DType) -> DType:
    """That of keys as they travel and are kept: one opaque item each, unless they are simple."""
    return np.dtype((np.void, dtype.itemsize)) if dtype.kind == "V" else dtype


def keys_from(call: str, given: Any, dtype: DType) -> tuple[Array, Shape]:
    """Keys that are equal only if their bits are, and the shape in which they came."""
    if dtype.hasobject:
        if isinstance(given, np.ndarray):
            shape, listed = given.shape, _items(call, given).ravel().tolist()
        elif isinstance(given, list | range):
            shape, listed = (len(given),), list(given)
        else:
            shape, listed = (), [given]
        return np.fromiter((_plain_key(call, key) for key in listed), object, len(listed)), shape
    keys = _converted(call, given, dtype.base)
    if keys is not given:
        if keys.dtype.names and not _are_records(given):
            raise TypeError(
                f"{call} needs records of {dtype} as keys, not {reprlib.repr(given)}; give tuples, "
                "or use numpy.lib.recfunctions.unstructured_to_structured"
            )
        _require_exact(call, given, keys)
    if not keys.size and keys.ndim == 1:
        keys = keys.reshape(0, *dtype.shape)
    shape = keys.shape[: keys.ndim - dtype.ndim]
    if keys.shape != shape + dtype.shape:
        raise ValueError(f"{call} needs keys of shape {dtype.shape}, but got shape {keys.shape}")
    if keys.dtype.kind in "fc" or keys.dtype.names:
        canonical = np.zeros(keys.size, keys.dtype)  # Its padding is zero.
        _copy_canonical(call, canonical, keys.ravel())
        keys = canonical
    return keys.ravel().view(stored_dtype(dtype)), shape


def keys_to_user(keys: Array, dtype: DType) -> Array:
    return keys.view(dtype.base).reshape(-1, *dtype.shape) if dtype.kind == "V" else keys


def owners_of(keys: Array, n: int) -> Array:
    if keys.dtype.hasobject:
        # Python's own hash of a string differs between processes. Version 2 of marshal's format
        # is the last that writes equal values alike, whether or not they are shared or interned.
        keys = np.array([crc32(marshal.dumps(key, 2)) for key in keys.tolist()], np.uint32)
    return hashing.owners(keys, n)


def values_from(call: str, given: Any, dtype: DType, shape: Shape) -> Array:
    """A row for each of the keys of that shape, or one row for all."""
    if dtype.hasobject:
        values = _objects(call, given, len(shape))
    else:
        values = _converted(call, given, dtype.base)
    try:
        each = np.broadcast_to(values, shape + dtype.shape)
    except ValueError:
        raise ValueError(
            f"{call} cannot broadcast values of shape {values.shape} to keys of shape {shape}"
            + (f", each with a value of shape {dtype.shape}" if dtype.shape else "")
        ) from None
    rows = each.reshape(-1, *dtype.shape)
    return rows if rows.strides[0] else rows[:1]


def _converted(call: str, given: Any, dtype: DType) -> Array:
    if type(given) is np.ndarray and given.dtype == dtype:
        return given
    if hasattr(given, "__await__"):
        raise TypeError(f"{call} was given a {type(given).__name__}; is an `await` missing?")
    if isinstance(given, np.ndarray) and given.dtype.hasobject:
        given = given.tolist()
    return by_value(call, given, dtype)


def _objects(call: str, given: Any, depth: int) -> Array:
    """Lists and arrays are unpacked to the depth of the keys, and no further."""
    if depth and isinstance(given, np.ndarray) and given.ndim <= depth:
        return _items(call, given)
    if not (depth and isinstance(given, list | range | np.ndarray)):
        return np.fromiter([given], object, 1).reshape(())
    if depth == 1:
        return np.fromiter(given, object, len(given))
    return np.stack([_objects(call, row, depth - 1) for row in given])


def _items(call: str, array: Array) -> Array:
    """Its elements as objects. numpy would make bare integers of the finest times."""
    if is_masked(array):
        raise mask_refusal(call)
    if times.occur_in(array.dtype):
        return np.fromiter(array.flat, object, array.size).reshape(array.shape)
    return array.astype(object, copy=False)


def _are_records(given: Any) -> bool:
    """numpy would make a record of a plain number, with that in every field."""
    if isinstance(given, np.ndarray):
        return bool(given.dtype.names) or _are_records(given.tolist())
    if isinstance(given, list):
        return all(map(_are_records, given))
    return isinstance(given, tuple | np.void)


def _plain_key(call: str, key: Any) -> Any:
    """`key` in exact built-in types, so that equal keys have one owner."""
    if type(key) in (str, bytes, int):
        return key
    if isinstance(key, tuple):
        return tuple([_plain_key(call, part) for part in key])
    if isinstance(key, str):
        return str.__str__(key)
    if isinstance(key, bytes):
        return bytes(key)
    if isinstance(key, int | np.integer | np.bool_) and not isinstance(key, np.timedelta64):
        return int(key)
    raise TypeError(
        f"{call} needs keys that are strings, bytes, integers or tuples of those, "
        f"not the {type(key).__name__} {reprlib.repr(key)}"
    )


def _require_exact(call: str, given: Any, keys: Array) -> None:
    """Rounding would merge keys. Python's numbers, unlike numpy's, are compared exactly."""
    if keys.dtype.names:
        records = given.tolist() if getattr(given, "dtype", None) == np.dtype(object) else given
        fields = np.array(records, with_object_fields(keys.dtype))
        for name in keys.dtype.names:
            _require_exact(call, fields[name], keys[name])
    if keys.dtype.kind not in "fc":
        return
    if getattr(given, "dtype", None) is None:
        original = np.array(given, object)
        back = keys.astype(object)
    else:
        original = np.asarray(given)
        with np.errstate(invalid="ignore"):
            back = (keys if original.dtype.kind in "cO" else keys.real).astype(original.dtype)
    rounded = (back != original) & ~np.isnan(keys)
    if rounded.any():
        raise ValueError(
            f"{call}: the key {original[rounded][0]} is not exactly a {keys.dtype}; "
            "convert it first if it may be rounded"
        )


def _copy_canonical(call: str, target: Array, keys: Array) -> None:
    if keys.dtype.names:
        for name in keys.dtype.names:
            _copy_canonical(call, target[name], keys[name])
    elif keys.dtype.kind == "c":
        _copy_canonical(call, target.real, keys.real)
        _copy_canonical(call, target.imag, keys.imag)
    elif keys.dtype.kind != "f":
        target[...] = keys
    elif np.isnan(keys).any():
        raise ValueError(f"{call}: a key cannot be NaN, which is not equal to itself")
    else:
        np.add(keys, 0, out=target)  # Makes 0.0 of -0.0.
        if np.finfo(keys.dtype).nmant == 63:
            target[..., None].view(np.uint8)[..., _X87_BYTES:] = 0
