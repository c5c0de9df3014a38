"""Turns objects into bytes and back. A message's first byte says which of four forms it has.

What `encoding` knows is flat, and anything else is pickled. Either way, large arrays are copied
once, into the message, where the receiver uses them in place.
"""

from __future__ import annotations

import pickle
from typing import Any

import numpy as np

from pgas_transports import raw

from .._raw import buffers
from . import encoding, pickling
from .wire import Payload

_WITH_ARRAYS = 0  # Then a message of another form, the arrays' number and sizes, and their items.
_PLAIN = 1
_WITH_NAMES = 2
_PICKLE = 0x80

_BYTE = np.dtype(np.uint8)
_NO_ARRAYS: list[Any] = []


def keep_freed_buffers() -> None:
    """Have glibc reuse the memory of large messages, which it would otherwise unmap or trim.

    Faulting the pages in again costs more than all the copying. Freeing one large block raises
    both thresholds for good (mallopt(3)), unless the user has set them.
    """
    np.empty(16 << 20, _BYTE)


def pack(obj: Any, what: pickling.Subject) -> Payload:
    """A copy of `obj` as bytes. `what` names it in the `TypeError` if it cannot be pickled."""
    return flatten(obj) or pack_by_pickle(obj, what)


def flatten(obj: Any) -> Payload | None:
    """As `pack`, or `None` if that needs pickle."""
    encoder = encoding.encoder()
    encoder.out.byte(_PLAIN)
    if not encoder.encode(obj, 0):
        return None
    if encoder.has_names:
        encoder.out.replace(0, _WITH_NAMES)
    flat = encoder.out.take()
    return flat if encoder.large is None else _pack_arrays(flat, encoder.large)


def pack_by_pickle(obj: Any, what: pickling.Subject) -> Payload:
    pickled, arrays = pickling.dump(obj, what)
    return _pack_arrays(pickled, arrays) if arrays else pickled


def _padded(size: int) -> int:
    return (size + 63) & ~63


def _pack_arrays(rest: bytes, arrays: list[Any]) -> Payload:
    front = buffers.writer()
    front.byte(_WITH_ARRAYS)
    front.blob(rest)
    front.integer(len(arrays))
    total = 0
    for array in arrays:
        front.integer(raw.nbytes(array))
        total += _padded(raw.nbytes(array))
    offset = _padded(front.size())
    memory = raw.empty(offset + total, _BYTE)
    raw.write_bytes(memory, 0, front.take(), 0)
    for array in arrays:
        raw.store(memory, offset, array)
        offset += _padded(raw.nbytes(array))
    return memory.data


def is_plain(message: bytes, start: int) -> bool:
    """Whether unpacking what begins at `start` can neither run user code nor have to wait."""
    return message[start] == _PLAIN


def unpack(message: Payload) -> Any:
    """What `pack` was given. If `message` is writable, its large arrays are views of it."""
    return unpack_part(message, 0, len(message))


def unpack_part(message: Payload, start: int, end: int) -> Any:
    """`unpack(message[start:end])`."""
    source = buffers.reader(message, start, end)
    form = source.byte()
    if form == _PICKLE:
        return pickle.loads(message[start:end])
    if form == _WITH_ARRAYS:
        return _unpack_arrays(memoryview(message)[start:end])
    return encoding.decode(source, _NO_ARRAYS, 0)


def _unpack_arrays(message: memoryview) -> Any:
    if message.readonly:
        message = memoryview(bytearray(message))
    front = buffers.reader(message, 1, len(message))
    start = front.skip(front.count())
    end = front.position
    sizes = [front.integer() for _ in range(front.count())]
    offset = _padded(front.position)
    arrays = []
    for size in sizes:
        arrays.append(message[offset : offset + size])
        offset += _padded(size)
    if message[start] == _PICKLE:
        return pickle.loads(message[start:end], buffers=arrays)
    return encoding.decode(buffers.reader(message, start + 1, end), arrays, 0)
