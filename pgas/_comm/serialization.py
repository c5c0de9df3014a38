"""Turns objects into bytes and back.

It differs from `cloudpickle` in two ways. Whatever a module defines, `__main__` included, is the
receiver's own, and functions use the receiver's globals. And arrays are copied once, straight into
the message, where the receiver uses them in place.
"""

from __future__ import annotations

import importlib
import io
import marshal
import pickle
import struct
import sys
from contextlib import suppress
from types import CellType, FunctionType
from typing import Any, Final

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from .registry import Destroyed
from .wire import INLINE, MARSHAL, Payload, padded

_SMALL: Final = frozenset({type(None), bool, float, complex})
"""Exact types that are immutable, small, and survive `marshal`. They need no pickling,"""
_WORD: Final = 1 << 64
"""nor does an `int` of less than this magnitude."""

# A message's first byte says its format. A pickle's is 0x80.
_WITH_ARRAYS: Final = 0
_FLAT_TUPLE: Final = 1
_FLAT_VALUE: Final = 2
_MOST_FLAT: Final = 16  # For a longer tuple, pickle's loop is the quicker.
_NUMBERS: Final = frozenset(np.dtype(char).type for char in "?bBhHiIlLefdFD")
_PREFIX: Final = struct.Struct("<BIQ")  # marker, number of arrays, size of the pickle
_ATTRIBUTES: Final = ("__defaults__", "__kwdefaults__", "__dict__", "__qualname__", "__module__")


def plain_size(values: tuple[Any, ...]) -> int:
    """Roughly the bytes that `marshal` needs for `values`; 0 if they have to be pickled."""
    size = 32
    for value in values:
        kind = type(value)
        if kind in _SMALL or (kind is int and -_WORD < value < _WORD):
            size += 9
        elif (kind is str or kind is bytes) and len(value) <= 1024:
            size += 5 + len(value)
        else:
            return 0
    return size


def has_name(obj: Any) -> bool:
    """Whether `obj` is what its module and qualified name say."""
    found: Any = sys.modules.get(getattr(obj, "__module__", None) or "")
    name = getattr(obj, "__qualname__", None)
    if found is None or not isinstance(name, str):
        return False
    for part in name.split("."):
        found = getattr(found, part, None)
    return found is obj


def home_of(function: FunctionType) -> str | None:
    """The name of the module whose globals `function` uses; `None` if they are no module's."""
    name: str = function.__globals__.get("__name__", "")
    return (
        name if getattr(sys.modules.get(name), "__dict__", None) is function.__globals__ else None
    )


def globals_of(module: str) -> dict[str, Any]:
    return vars(sys.modules.get(module) or importlib.import_module(module))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        # Each array leaves this writable stand-in as its out-of-band buffer. The array itself
        # might export none, and a read-only one would arrive read-only.
        stand_in = self._stand_in = bytearray()
        self.arrays: list[NDArray[Any]] = []
        super().__init__(file, 5, lambda buffer: buffer.raw().obj is not stand_in)

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is np.ndarray:
            return self._reduce_array(obj)
        if kind is FunctionType or isinstance(obj, type):
            if has_name(obj):
                return NotImplemented
            if kind is FunctionType and (module := home_of(obj)):
                return _reduce_function(obj, module)
            return super().reducer_override(obj)
        return NotImplemented

    def _reduce_array(self, array: NDArray[Any]) -> Any:
        dtype = array.dtype
        if dtype.hasobject or not dtype.itemsize:
            return array.__reduce__()
        flipped = array.flags.fnc
        self.arrays.append(array.T if flipped else array)
        return _make_array, (
            pickle.PickleBuffer(self._stand_in),
            dtype.char if dtype.isbuiltin == 1 else dtype,
            array.shape,
            "F" if flipped else "C",
        )


def _make_array(buffer: memoryview, dtype: Any, shape: tuple[int, ...], order: Any) -> NDArray[Any]:
    return np.ndarray(shape, dtype, buffer, order=order)


def _reduce_function(function: FunctionType, module: str) -> tuple[Any, ...]:
    cells = {}
    for index, cell in enumerate(function.__closure__ or ()):
        with suppress(ValueError):  # The variable has no value yet.
            cells[index] = cell.cell_contents
    state = cells, [getattr(function, name) for name in _ATTRIBUTES]
    # The state comes second, since it may lead back to the function.
    parts = marshal.dumps(function.__code__), module, function.__name__
    return _make_function, parts, state, None, None, _fill_function


def _make_function(marshalled: bytes, module: str, name: str) -> FunctionType:
    code = marshal.loads(marshalled)
    cells = tuple(CellType() for _ in code.co_freevars)
    return FunctionType(code, globals_of(module), name, None, cells)


def _fill_function(function: FunctionType, state: tuple[dict[int, Any], list[Any]]) -> None:
    cells, attributes = state
    for index, cell in enumerate(function.__closure__ or ()):
        if index in cells:
            cell.cell_contents = cells[index]
    for name, value in zip(_ATTRIBUTES, attributes, strict=True):
        setattr(function, name, value)


def _pack_flat(obj: Any) -> bytes | None:
    """Without pickle: a small array, a numpy number, a plain value, or a tuple of them."""
    items: list[Any] = []
    seen: list[int] = []
    several = type(obj) is tuple
    if several and len(obj) > _MOST_FLAT:
        return None
    for value in obj if several else (obj,):
        kind = type(value)
        if kind is np.ndarray:
            dtype = value.dtype
            if dtype.type not in _NUMBERS or dtype.isbuiltin != 1 or value.nbytes > INLINE:
                return None
            if value.flags.fnc or id(value) in seen:
                return None  # Pickle keeps Fortran order, and one array passed twice as one.
            seen.append(id(value))
            items.append((dtype.char, value.shape, value.tobytes()))
        elif kind in _NUMBERS:
            items.append((value.dtype.char, None, value.data))
        elif plain_size((value,)):
            items.append(value)
        else:
            return None
    return bytes((_FLAT_TUPLE if several else _FLAT_VALUE,)) + marshal.dumps(items, MARSHAL)


def _unpack_flat(message: Payload) -> Any:
    values = marshal.loads(message[1:])
    for index, value in enumerate(values):
        if type(value) is tuple:
            char, shape, data = value
            array = np.ndarray(shape or (), char, bytearray(data))
            values[index] = array[()] if shape is None else array
    return tuple(values) if message[0] == _FLAT_TUPLE else values[0]


def pack(obj: Any, what: str) -> Payload:
    """A copy of `obj` as bytes. `what` names it in the `TypeError` if it cannot be pickled."""
    if flat := _pack_flat(obj):
        return flat
    file = io.BytesIO()
    pickler = _Pickler(file)
    try:
        pickler.dump(obj)
    except Destroyed as error:
        raise ValueError(str(error)) from None
    except (pickle.PickleError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise TypeError(f"{what} cannot be pickled: {error}") from error
    pickled, arrays = file.getvalue(), pickler.arrays
    if not arrays:
        return pickled
    sizes = [array.nbytes for array in arrays]
    front = b"".join(
        (
            _PREFIX.pack(_WITH_ARRAYS, len(sizes), len(pickled)),
            struct.pack(f"<{len(sizes)}Q", *sizes),
            pickled,
        )
    )
    offset = padded(len(front))
    message = np.empty(offset + sum(map(padded, sizes)), np.uint8).data
    message[: len(front)] = front
    for array, size in zip(arrays, sizes, strict=True):
        np.ndarray(array.shape, array.dtype, message, offset)[...] = array
        offset += padded(size)
    return message


def unpack(message: Payload) -> Any:
    """What `pack` was given. If `message` is writable, its arrays are views of it."""
    if message[0] in (_FLAT_TUPLE, _FLAT_VALUE):
        return _unpack_flat(message)
    if message[0] != _WITH_ARRAYS:
        return pickle.loads(message)
    if isinstance(message, bytes) or message.readonly:
        message = memoryview(bytearray(message))
    _, count, length = _PREFIX.unpack_from(message)
    start = _PREFIX.size + 8 * count
    offset = padded(start + length)
    buffers = []
    for size in struct.unpack_from(f"<{count}Q", message, _PREFIX.size):
        buffers.append(message[offset : offset + size])
        offset += padded(size)
    return pickle.loads(message[start : start + length], buffers=buffers)
