"""Moves any selection of items in a block of memory.

A `Layout` says which items, and in which order. The engine knows bytes and item sizes but no
dtypes, so every value arrives bit for bit, and one layout serves both a direct copy and the two
ends of a connection.
"""

from .arrays import Memory, as_bytes, flat_read, flat_write
from .layout import Indexed, Layout, Runs, Span, Strided, decode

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
