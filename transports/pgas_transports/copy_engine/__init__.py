"""Moves any selection of items in a block of memory with a few numpy calls.

A `Layout` says which items, and in which order. The engine knows bytes and item sizes but no
dtypes, so every value arrives bit for bit, and one layout serves both a direct copy and the two
ends of a connection.
"""

import struct

from .arrays import Memory, as_bytes, flat_read, flat_write
from .indexed import Indexed, Runs
from .layout import HEADER, Layout, Span, Strided

__all__ = [
    "Indexed",
    "Layout",
    "Memory",
    "Runs",
    "Span",
    "Strided",
    "as_bytes",
    "decode",
    "flat_read",
    "flat_write",
]

_KINDS: dict[int, type[Layout]] = {kind.TAG: kind for kind in (Span, Strided, Indexed, Runs)}
_MAX_ITEMSIZE = 2**31 - 1


def decode(buffer: bytes | bytearray | memoryview, limit: int) -> Layout:
    """The layout that `Layout.encode` wrote. It keeps no reference to `buffer`.

    Raises `ValueError` if the encoding is malformed or names a byte outside `[0, limit)`.
    """
    try:
        tag, itemsize, offset, count = HEADER.unpack_from(buffer)
        if tag not in _KINDS or not 0 < itemsize <= _MAX_ITEMSIZE:
            raise ValueError(f"malformed layout: kind {tag} with items of {itemsize} bytes")
        layout = _KINDS[tag].from_wire(itemsize, offset, count, buffer[HEADER.size :])
    except struct.error as error:
        raise ValueError(f"malformed layout of {len(buffer)} bytes: {error}") from None
    lo, hi = layout.extent()
    if lo < 0 or hi > limit:
        raise ValueError(f"a layout names bytes {lo} to {hi}, outside a memory of {limit} bytes")
    return layout
