"""Atomic operations and memory ordering, with or without the C extension.

Without the extension (`NATIVE` is false) no memory is shared between processes, so the functions
here are plain Python, and callers on several threads hold a lock.
"""

from enum import IntEnum

from .raw import COMPILED, TYPES, copy, fence, load_acquire, store_release
from .raw import atomic_each as apply

__all__ = ["NATIVE", "TYPES", "Op", "apply", "copy", "fence", "load_acquire", "store_release"]


class Op(IntEnum):
    """The operations. `native/atomics.h` has the same codes."""

    LOAD = 0
    STORE = 1
    EXCHANGE = 2
    COMPARE_EXCHANGE = 3
    ADD = 4
    SUB = 5
    MUL = 6
    MIN = 7
    MAX = 8
    BIT_AND = 9
    BIT_OR = 10
    BIT_XOR = 11


try:
    import pgas_transports._native  # noqa: F401

    NATIVE = COMPILED
except ImportError:
    NATIVE = False
