"""Users' values as they travel: a label of bytes, and if large a body apart from it.

A label's first byte gives its form. Any but those below begins what `serialization` has packed.
"""

from __future__ import annotations

import pickle
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgas_transports import raw
from pgas_transports.copy_engine import as_bytes

from ..._async.future import Future
from ..._comm import outcomes, serialization
from ..._memory import operands
from ..._raw import buffers
from ..._raw.buffers import Reader

Array = NDArray[Any]

_RAISED = 0xF0
_ARRAY = 0xF1
"""A header, then the items. That is the dtype's code, a size in bytes, a shape, and any dtype that
its code does not give."""
_APART = 0xF2
"""Such a header alone, for a body."""

_DTYPES = tuple([np.dtype(char) for char in "dlfi?bBhHILqQegFDG"])
_SPELLED, _PICKLED, _NO_ARRAY = range(len(_DTYPES), len(_DTYPES) + 3)
"""The other codes: a dtype as text, or as a pickle; and a body that is a packed object."""

_LARGE = 32 * 1024
"""The size from which a value has a body."""

_BOOL = np.dtype(bool)
_NDARRAY, _DTYPE, _NUMBER = np.ndarray, np.dtype, np.number


def is_small(value: Any) -> bool:
    """Whether it is plain to see that it has no body."""
    if raw.is_array(value):
        return _is_bytes(value) and raw.nbytes(value) < _LARGE
    return type(value) is int or type(value) is float or issubclass(type(value), _NUMBER)


def _is_bytes(value: Any) -> bool:
    if not raw.is_array(value):
        return False
    dtype = raw.dtype_of(value)
    return raw.is_number(dtype) or (dtype.itemsize > 0 and not dtype.hasobject)


def encode(
    call: str, value: Any, bodies: Any = None, index: int = 0, borrow: bool = False
) -> bytes:
    """The label of a copy of `value`. If it is large, its body is put in `bodies[index]`, if given.

    With `borrow`, an array may be its own body.
    """
    if _is_bytes(value):
        if bodies is None or raw.nbytes(value) < _LARGE:
            return raw.joined(_header(_ARRAY, value), value)
        dense = value if borrow and raw.is_dense(value) else raw.cast(value, raw.dtype_of(value))
        bodies[index] = as_bytes(dense)
        return _header(_APART, value)
    packed = serialization.flatten(value)
    if packed is None:
        if isinstance(value, Future):
            raise TypeError(f"{call} was given a Future as its value; is an `await` missing?")
        what = f"{call}: the value, a {type(value).__name__},"
        packed = serialization.pack_by_pickle(value, what)
    if bodies is None or len(packed) < _LARGE:
        return packed if type(packed) is bytes else bytes(packed)
    bodies[index] = memoryview(packed)
    header = buffers.writer()
    header.byte(_APART)
    header.byte(_NO_ARRAY)
    header.integer(len(packed))
    return header.take()


def encode_error(error: Exception, rank: int) -> bytes:
    """A label whose `decode` raises `error`."""
    return bytes([_RAISED]) + bytes(outcomes.of_error(error, rank)[1])


def _code(dtype: Any) -> int:
    for code in range(len(_DTYPES)):
        if _DTYPES[code] is dtype:
            return code
    if dtype.metadata is not None or dtype.kind == "V" or dtype.isbuiltin == 2:
        return _PICKLED
    return _code(np.dtype(dtype.char)) if raw.is_number(dtype) and dtype.isnative else _SPELLED


class _Header:
    """One that has been made, and what it says."""

    def __init__(self, data: bytes, dtype: Any, shape: tuple[int, ...]) -> None:
        self.data, self.dtype, self.shape = data, dtype, shape


_latest = _Header(bytes([_RAISED]), None, ())
"""Programs repeat themselves, and members mostly send arrays like those that they receive."""


def _header(form: int, array: Array) -> bytes:
    global _latest
    dtype, latest = raw.dtype_of(array), _latest
    if latest.dtype is dtype and latest.data[0] == form and raw.has_shape(array, latest.shape):
        return latest.data
    header, code = buffers.writer(), _code(dtype)
    header.byte(form)
    header.byte(code)
    header.integer(raw.nbytes(array))
    header.byte(raw.ndim(array))
    if raw.ndim(array) == 1:
        header.integer(raw.size(array))
    else:
        for length in raw.shape_of(array):
            header.integer(length)
    if code >= _SPELLED:
        header.blob(dtype.str.encode() if code == _SPELLED else pickle.dumps(dtype))
        return header.take()
    latest = _latest = _Header(header.take(), dtype, raw.shape_of(array))
    return latest.data


def _read_shape(header: Reader) -> tuple[int, ...]:
    header.integer()
    ndim = header.byte()
    return (header.integer(),) if ndim == 1 else tuple([header.integer() for _ in range(ndim)])


def is_plain(label: bytes) -> bool:
    """Whether decoding it runs no user code."""
    if label[0] >= _ARRAY:
        return label[1] < _PICKLED
    return serialization.is_plain(label, 0)


def shape_in(label: bytes) -> tuple[int, ...] | None:
    """That of its array, if it is of one."""
    if label[0] < _ARRAY or label[1] == _NO_ARRAY:
        return None
    return _read_shape(buffers.reader(label, 2, len(label)))


def body_size(label: bytes) -> int:
    return buffers.reader(label, 2, len(label)).integer() if label and label[0] == _APART else 0


def is_body_of(label: bytes, array: Array) -> bool:
    """Whether the body that goes with `label` can land in `array`."""
    return raw.is_dense(array) and label == _header(_APART, array)


def land(label: bytes, array: Array) -> bool:
    """Fill `array` from `label`, if that holds one just like it."""
    if label[0] != _ARRAY:
        return False
    header = _header(_ARRAY, array)
    if not label.startswith(header):
        return False
    raw.fill(array, label, len(header))
    return True


def land_each(labels: list[bytes], whole: Array) -> bool:
    """Fill `whole` from `labels`, if they hold equal shares of it, like the latest array sent."""
    latest, shape = _latest, raw.shape_of(whole)
    if latest.dtype is not raw.dtype_of(whole) or not raw.is_dense(whole):
        return False
    is_row = len(latest.shape) < len(shape)
    rows, row = (1, latest.shape) if is_row else (latest.shape[0], latest.shape[1:])
    if latest.data[0] != _ARRAY or shape[0] != rows * len(labels) or shape[1:] != row:
        return False
    for label in labels:
        if not label.startswith(latest.data):
            return False
    share = raw.nbytes(whole) // len(labels)
    for index in range(len(labels)):
        raw.write_bytes(whole, index * share, labels[index], len(latest.data))
    return True


def decode(label: bytes, body: Any = None) -> Any:
    """The value, which keeps `body` as its memory. May run user code."""
    form = label[0]
    if form < _RAISED:
        return serialization.unpack(label)
    if form == _RAISED:
        raise outcomes.rebuild(label[1:])
    code, latest = label[1], _latest
    if form == _ARRAY and label.startswith(latest.data):
        return raw.array_from(label, len(latest.data), latest.shape, latest.dtype)
    if code == _NO_ARRAY:
        return serialization.unpack(body)
    source = buffers.reader(label, 2, len(label))
    shape = _read_shape(source)
    if code < _SPELLED:
        dtype = _DTYPES[code]
    else:
        dtype = np.dtype(source.text()) if code == _SPELLED else pickle.loads(source.blob())
    return source.array(shape, dtype) if form == _ARRAY else raw.view(body, 0, shape, None, dtype)


def is_like(out: Any, array: Any) -> bool:
    """Whether both are arrays, and `out` can take the items of `array` as they are."""
    return (
        raw.is_array(out)
        and raw.is_array(array)
        and raw.is_number(raw.dtype_of(out))
        and raw.same_dtype(raw.dtype_of(out), raw.dtype_of(array))
        and _have_one_shape(out, array)
        and raw.is_writable(out)
        and raw.is_dense(out)
    )


def _have_one_shape(first: Array, second: Array) -> bool:
    if raw.ndim(first) == 1 and raw.ndim(second) == 1:
        return raw.size(first) == raw.size(second)
    return raw.has_shape(first, raw.shape_of(second))


def is_masked(value: Any) -> bool:
    return not raw.is_array(value) and isinstance(value, _NDARRAY) and np.ma.isMaskedArray(value)


def checked_out(call: str, out: Any, value: Any = None) -> Array:
    """`out` as a writable array, which can hold `value` if that is an array."""
    if raw.is_array(value):
        array = operands.destination(call, out, raw.dtype_of(value))
        if not _have_one_shape(array, value):
            require_shape(call, value.shape, array)
        return array
    if value is not None and is_masked(value):
        raise TypeError(
            f"{call} cannot store a masked array in out, which would lose its mask; "
            "leave out `out`, or pass value.filled()"
        )
    dtype = raw.dtype_of(out) if raw.is_array(out) else getattr(out, "dtype", None)
    return operands.destination(call, out, dtype if isinstance(dtype, _DTYPE) else _BOOL)


def require_shape(call: str, shape: tuple[int, ...], out: Array) -> None:
    if shape != out.shape:
        raise ValueError(
            f"{call} cannot store a result of shape {shape} in an out of shape {out.shape}"
        )


def store(call: str, value: Any, out: Array) -> None:
    if is_like(out, value) and raw.is_dense(value):
        raw.copy(out, value)
        return
    checked_out(call, out, value)
    source = operands.source(call, value, raw.dtype_of(out))
    if raw.ndim(source) or raw.size(out) != 1:
        require_shape(call, raw.shape_of(source), out)
    out[...] = source


def cut(call: str, out: Array, shapes: list[Any]) -> list[Any]:
    """The parts of `out` that pieces of these shapes fill along its first axis."""
    whole = raw.shape_of(out)
    row, places, start = whole[1:], [], 0
    for shape in shapes:
        if shape == row and start < whole[0]:
            places.append(out[start] if row else out[start, ...])
            start += 1
        elif shape and shape[1:] == row:
            places.append(out[start : start + shape[0]])
            start += shape[0]
        elif shape == (0,):  # As `[]` has, whatever it would have held.
            places.append(np.empty(0, out.dtype))
    if len(places) != len(shapes) or start != whole[0]:
        raise ValueError(
            f"{call} cannot fill an out of shape {whole} with pieces of shapes {shapes}; "
            "each must be one of its rows, or a run of them"
        )
    return places
