"""Turns objects into bytes and back. A message's first byte says which of four forms it has.

Small plain data is marshalled. So are small arrays, numpy scalars, pointers, views and the
registry's objects, as their *parts*, if they are the value or items of a tuple. Anything else is
pickled, and its arrays are copied once, into the message, where the receiver uses them in place.
"""

from __future__ import annotations

import marshal
import pickle
import struct
from typing import Any

import numpy as np

from pgas_transports import raw

from .._memory import pointer
from . import pickling, registry, wire
from .wire import Payload

_WITH_ARRAYS = 0
_WITH_PARTS = 1
_PICKLE = 0x80  # `marshal` begins with none of these three.

_INLINE = wire.INLINE
_DEEPEST = 6  # This is also what sends a cycle to `pickle`.
_HIGHEST, _LOWEST = 1 << 64, -1 << 64
_SHARING = 4  # The version of `marshal` in which what was one object stays one.
_PREFIX = struct.Struct("<BIQ")  # _WITH_ARRAYS, number of arrays, size of the pickle
_BYTE = np.dtype(np.uint8)
_DTYPES = {char: np.dtype(char) for char in "?bBhHiIlLefdFD"}
_CHARS = {dtype.type: char for char, dtype in _DTYPES.items()}
_ARRAY, _SCALAR, _POINTER, _VIEW, _NAMED = range(5)

_dumps, _loads = marshal.dumps, marshal.loads
_GlobalPtr, _GlobalView = pointer.GlobalPtr, pointer.GlobalView
_named_types = registry.TYPES


def plain_size(values: tuple[Any, ...]) -> int:
    """Roughly the bytes that `marshal` needs for `values`; 0 unless all are small and immutable."""
    size = 32
    for value in values:
        more = scalar_size(value)
        if not more:
            return 0
        size += more
    return size


def scalar_size(value: Any) -> int:
    """As `plain_size`, of one value."""
    kind = type(value)
    if kind is int:
        return 9 if _LOWEST < value < _HIGHEST else 0
    if kind is float or value is None or kind is bool or kind is complex:
        return 9
    if (kind is str or kind is bytes) and len(value) <= 1024:
        return 5 + len(value)
    return 0


def _room_after(value: Any, room: int, depth: int) -> int:
    """What is left of `room` bytes once `value` is marshalled; negative if it should not be."""
    kind = type(value)
    if kind is not tuple and kind is not list and kind is not dict:
        size = scalar_size(value)
        return room - size if size else -1
    if depth == _DEEPEST or len(value) > 32:  # For more items, pickle's loop is the quicker.
        return -1
    room -= 5
    for item in value:
        room = _room_after(item, room, depth + 1)
        if kind is dict and room >= 0:
            room = _room_after(value[item], room, depth + 1)
        if room < 0:
            break
    return room


def pack(obj: Any, what: pickling.Subject) -> Payload:
    """A copy of `obj` as bytes. `what` names it in the `TypeError` if it cannot be pickled."""
    if _room_after(obj, _INLINE, 0) >= 0:
        return _dumps(obj, _SHARING)
    message = _pack_parts(obj)
    if message is not None:
        return message
    pickled, arrays = pickling.dump(obj, what)
    return _pack_arrays(pickled, arrays) if arrays else pickled


def _pack_parts(obj: Any) -> bytes | None:
    several = type(obj) is tuple
    values = obj if several else (obj,)
    if len(values) > 32:
        return None
    items: list[Any] = []
    forms: list[Any] = []
    for index in range(len(values)):
        value = values[index]
        if _room_after(value, _INLINE, 1) >= 0:
            items.append(value)
            continue
        for earlier in range(index):
            if values[earlier] is value:
                return None  # Pickle keeps one array passed twice as one.
        parts = _parts_of(value)
        if parts is None:
            return None
        items.append(parts)
        forms.append(index)
    return b"\1" + _dumps((several, forms, items), _SHARING)


def _parts_of(value: Any) -> tuple[Any, ...] | None:
    kind = type(value)
    if raw.is_array(value):
        dtype = raw.dtype_of(value)
        char = _CHARS.get(dtype.type)
        if char is None or _DTYPES[char] is not dtype or raw.nbytes(value) > _INLINE:
            return None
        if not raw.is_dense(value) and value.flags.fnc:
            return None  # Pickle keeps Fortran order.
        return _ARRAY, char, raw.joined(b"", value), raw.shape_of(value)
    if kind in _CHARS:
        return _SCALAR, _CHARS[kind], value  # `marshal` takes it as a buffer.
    parts: tuple[Any, ...]
    if kind is _GlobalPtr:
        parts = _POINTER, value.__reduce__()[1]
    elif kind is _GlobalView:
        arguments = value.__reduce__()[1]
        parts = _VIEW, arguments[0].__reduce__()[1], arguments[1:]
    elif kind in _named_types:
        try:
            reduced = value.__reduce__()
        except registry.Destroyed as error:
            raise ValueError(str(error)) from None
        if reduced[0] is not registry.load:  # A subclass has its own way.
            return None
        parts = _NAMED, reduced[1]
    else:
        return None
    return parts if _room_after(parts, _INLINE, 0) >= 0 else None


def _from_parts(parts: tuple[Any, ...]) -> Any:
    form = parts[0]
    if form == _ARRAY:
        return raw.array_from(parts[2], 0, parts[3], _DTYPES[parts[1]])
    if form == _SCALAR:
        return raw.scalar_from(parts[2], 0, _DTYPES[parts[1]])
    if form == _NAMED:
        return registry.load(*parts[1])
    first = pointer._load(*parts[1])
    return first if form == _POINTER else pointer.make_view(first, *parts[2])


def _pack_arrays(pickled: bytes, arrays: list[Any]) -> Payload:
    sizes = [raw.nbytes(array) for array in arrays]
    front = _PREFIX.pack(_WITH_ARRAYS, len(sizes), len(pickled))
    front += struct.pack(f"<{len(sizes)}Q", *sizes) + pickled
    offset = end = wire.padded(len(front))
    for size in sizes:
        end += wire.padded(size)
    memory = raw.empty(end, _BYTE)
    raw.write_bytes(memory, 0, front, 0)
    for array in arrays:
        raw.store(memory, offset, array)
        offset += wire.padded(raw.nbytes(array))
    return memory.data


def unpack(message: Payload) -> Any:
    """What `pack` was given. If `message` is writable, its large arrays are views of it."""
    form = message[0]
    if form == _PICKLE:
        return pickle.loads(message)
    if form == _WITH_ARRAYS:
        return _unpack_arrays(message)
    if form != _WITH_PARTS:
        return _loads(message)
    several, forms, items = _loads(message[1:])
    for index in forms:
        items[index] = _from_parts(items[index])
    return tuple(items) if several else items[0]


def _unpack_arrays(message: Payload) -> Any:
    if isinstance(message, bytes) or message.readonly:
        message = memoryview(bytearray(message))
    _, count, length = _PREFIX.unpack_from(message)
    start = _PREFIX.size + 8 * count
    offset = wire.padded(start + length)
    buffers = []
    for size in struct.unpack_from(f"<{count}Q", message, _PREFIX.size):
        buffers.append(message[offset : offset + size])
        offset += wire.padded(size)
    return pickle.loads(message[start : start + length], buffers=buffers)
