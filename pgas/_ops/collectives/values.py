"""Users' values as they travel: a label of bytes, and if large a body apart from it.

A label's first byte gives its form. Python's own numbers are left as `marshal` writes them, which
begins with a higher byte.
"""

from __future__ import annotations

import pickle
from marshal import dumps, loads
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgas_transports import raw
from pgas_transports.copy_engine import as_bytes

from ..._async.future import Future
from ..._comm import outcomes, serialization
from ..._memory import operands

Array = NDArray[Any]
Layout = tuple[Any, Any, int]
"""A dtype, or `None` for a pickle; a shape; and a size in bytes."""

_PICKLED = 1
_RAISED = 2
_SCALAR = 3
"""An index in `_SCALAR_TYPES`, then the number."""
_ARRAY = 4
"""The header's length in 3 bytes and a marshalled layout, then the items."""
_APART = 5
"""Such a header alone, for a body."""

_LARGE = 32 * 1024
"""The size from which a value has a body."""
_MOST_CACHED = 1024

_BOOL = np.dtype(bool)
_SCALAR_TYPES = [np.dtype(code) for code in "?bBhHiIlLqQefdgFDG"]
_SCALAR_HEADERS = {dtype.type: bytes([_SCALAR, i]) for i, dtype in enumerate(_SCALAR_TYPES)}
_headers: dict[tuple[Any, ...], bytes] = {}
_layouts: dict[bytes, Layout] = {}


def encode(call: str, value: Any, bodies: list[Any] | None = None, borrow: bool = False) -> bytes:
    """The label of a copy of `value`. If it is large, its body is added to `bodies`, if given.

    With `borrow`, an array may be its own body.
    """
    kind = type(value)
    if kind is float or kind is int or kind is bool or value is None:
        return dumps(value, 2)
    if raw.is_array(value):
        dtype = raw.dtype_of(value)
        if raw.is_number(dtype) or (dtype.itemsize and not dtype.hasobject):
            if bodies is None or raw.nbytes(value) < _LARGE:
                return raw.joined(_array_header(_ARRAY, value), value)
            dense = value if borrow and raw.is_dense(value) else raw.cast(value, dtype)
            bodies.append(as_bytes(dense))
            return _array_header(_APART, value)
    header = _SCALAR_HEADERS.get(kind)
    if header is not None:
        number = raw.exact(value, _SCALAR_TYPES[header[1]])
        return raw.joined(header, np.asarray(value) if number is None else number)
    if isinstance(value, Future):
        raise TypeError(f"{call} was given a Future as its value; is an `await` missing?")
    packed = serialization.pack(value, f"{call}: the value, a {kind.__name__},")
    if bodies is None or len(packed) < _LARGE:
        return b"\x01" + packed
    bodies.append(memoryview(packed))
    return _header(_APART, (None, None, len(packed)))


def encode_error(error: Exception, rank: int) -> bytes:
    """A label whose `decode` raises `error`."""
    return b"\x02" + bytes(outcomes.of_error(error, rank)[1])


def _header(form: int, layout: Layout) -> bytes:
    text = dumps(layout, 2)
    return bytes([form]) + (4 + len(text)).to_bytes(3, "little") + text


def _array_header(form: int, array: Array) -> bytes:
    dtype, shape = raw.dtype_of(array), raw.shape_of(array)
    if not (raw.is_number(dtype) and dtype.metadata is None):  # Equal dtypes may then differ.
        simple = dtype.kind != "V" and dtype.metadata is None and dtype.isbuiltin != 2
        return _header(form, (dtype.str if simple else pickle.dumps(dtype), shape, array.nbytes))
    key = form, dtype, shape
    header = _headers.get(key)
    if header is None:
        header = _header(form, (dtype.str, shape, array.nbytes))
        _remember(_headers, key, header)
    return header


def _remember(cache: dict[Any, Any], key: Any, value: Any) -> None:
    if len(cache) >= _MOST_CACHED:
        cache.clear()
    cache[key] = value


def _layout(header: bytes) -> Layout:
    """May run user code."""
    layout = _layouts.get(header)
    if layout is None:
        code, shape, nbytes = loads(header[4:])
        if type(code) is not str:
            return code and pickle.loads(code), shape, nbytes
        layout = np.dtype(code), shape, nbytes
        _remember(_layouts, header, layout)
    return layout


def body_size(label: bytes) -> int:
    size: int = loads(label[4:])[2] if label[0] == _APART else 0
    return size


def is_body_of(label: bytes, array: Array) -> bool:
    """Whether the body that goes with `label` can land in `array`."""
    return raw.is_dense(array) and label == _array_header(_APART, array)


def decode(label: bytes, body: Any = None) -> Any:
    """The value, which keeps `body` as its memory. May run user code."""
    form = label[0]
    if form > _APART:
        return loads(label)
    if form == _ARRAY:
        start = label[1] | label[2] << 8 | label[3] << 16
        dtype, shape, _ = _layout(label[:start])
        return raw.array_from(label, start, shape, dtype)
    if form == _SCALAR:
        return raw.scalar_from(label, 2, _SCALAR_TYPES[label[1]])
    if form == _PICKLED:
        return serialization.unpack(label[1:])
    if form == _RAISED:
        raise outcomes.rebuild(label[1:])
    dtype, shape, _ = _layout(label)
    return serialization.unpack(body) if dtype is None else np.ndarray(shape, dtype, body)


def is_like(out: Any, array: Any) -> bool:
    """Whether both are arrays, and `out` can take the items of `array` as they are."""
    return (
        raw.is_array(out)
        and raw.is_array(array)
        and raw.is_number(raw.dtype_of(out))
        and raw.same_dtype(raw.dtype_of(out), raw.dtype_of(array))
        and raw.has_shape(out, raw.shape_of(array))
        and raw.is_writable(out)
        and raw.is_dense(out)
    )


def checked_out(call: str, out: Any, value: Any = None) -> Array:
    """`out` as a writable array, which can hold `value` if that is an array."""
    known = raw.is_array(value)
    dtype = raw.dtype_of(value) if known else getattr(out, "dtype", _BOOL)
    array = operands.destination(call, out, dtype)
    if known and not raw.has_shape(array, raw.shape_of(value)):
        require_shape(call, value.shape, array)
    return array


def require_shape(call: str, shape: tuple[int, ...], out: Array) -> None:
    if shape != out.shape:
        raise ValueError(
            f"{call} cannot store a result of shape {shape} in an out of shape {out.shape}"
        )


def store(call: str, value: Any, out: Any) -> Any:
    """The value of a collective whose result is `value`, and which may have been given `out`."""
    if out is None:
        return value
    if is_like(out, value) and raw.is_dense(value):
        raw.copy(out, value)
        return out
    array = checked_out(call, out, value)
    source = operands.source(call, value, array.dtype)
    if source.ndim or array.size != 1:
        require_shape(call, source.shape, array)
    array[...] = source
    return out
