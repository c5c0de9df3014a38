"""Users' values as they travel: a label, which `marshal` can carry, and if large a body."""

from __future__ import annotations

import pickle
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from pgas_transports.copy_engine import as_bytes
from pgas_transports.copy_engine.arrays import opaque

from ..._async.future import Future
from ..._comm import outcomes
from ..._comm.serialization import pack, plain_size, unpack
from ..._memory import operands

Array = NDArray[Any]

Label = tuple[int, Any, int, Any]
"""A form; an array's dtype and shape; the size of the body, or 0; and else the data itself."""

PLAIN: Final = 0
PICKLED: Final = 1
ARRAY: Final = 2
SCALAR: Final = 3
RAISED: Final = 4

LARGE: Final = 32 * 1024
"""The size from which a value has a body."""
NO_BODY: Final = memoryview(b"")


def wrap(call: str, value: Any, *, borrow: bool = True) -> tuple[Label, memoryview]:
    """Copies `value`, except that with `borrow` a large array may be its own body."""
    if type(value) is np.ndarray and value.itemsize and not value.dtype.hasobject:
        dense, small = value, value.nbytes < LARGE
        if not (value.flags.c_contiguous and (borrow or small)):
            dense = value.view(opaque(value.itemsize)).copy()
        if small:
            return (ARRAY, kind_of(value), 0, dense.tobytes()), NO_BODY
        return (ARRAY, kind_of(value), value.nbytes, None), as_bytes(dense)
    if plain_size((value,)):
        return (PLAIN, None, 0, value), NO_BODY
    if isinstance(value, np.number) and type(value) is value.dtype.type:
        return (SCALAR, value.dtype.str, 0, value.tobytes()), NO_BODY
    if isinstance(value, Future):
        raise TypeError(f"{call} was given a Future as its value; is an `await` missing?")
    packed = pack(value, f"{call}: the value, a {type(value).__name__},")
    if len(packed) < LARGE:
        return (PICKLED, None, 0, bytes(packed)), NO_BODY
    return (PICKLED, None, len(packed), None), memoryview(packed)


def kind_of(array: Array) -> tuple[str | bytes, tuple[int, ...]]:
    dtype = array.dtype
    simple = dtype.kind != "V" and dtype.metadata is None and dtype.isbuiltin != 2
    return dtype.str if simple else pickle.dumps(dtype), array.shape


def unwrap(label: Label, body: memoryview) -> Any:
    """The value, which keeps `body` as its memory. May run user code."""
    form, kind, size, data = label
    if form == PLAIN:
        return data
    if form == ARRAY:
        dtype, shape = kind
        dtype = dtype if type(dtype) is str else pickle.loads(dtype)
        return np.ndarray(shape, dtype, body if size else bytearray(data))
    if form == SCALAR:
        return np.frombuffer(data, kind)[0]
    if form == RAISED:
        raise outcomes.rebuild(data)
    return unpack(body if size else data)


def new_body(nbytes: int) -> memoryview:
    return np.empty(nbytes, np.uint8).data if nbytes else NO_BODY


def copy_of(body: memoryview) -> memoryview:
    return np.array(body).data if body else NO_BODY


def checked_out(call: str, out: Any, value: Any = None) -> Array:
    """`out` as a writable array, which can hold `value` if that is an array."""
    known = type(value) is np.ndarray
    dtype = value.dtype if known else getattr(out, "dtype", np.dtype(bool))
    array = operands.destination(call, out, dtype)
    if known:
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
    array = checked_out(call, out, value)
    source = operands.source(call, value, array.dtype)
    if source.ndim or array.size != 1:
        require_shape(call, source.shape, array)
    array[...] = source
    return out
