"""Atomic operations and memory ordering, with or without the C extension.

Without the extension (`NATIVE` is false) no memory is shared between processes, so the functions
here are plain Python, and callers on several threads hold a lock.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

__all__ = ["NATIVE", "TYPES", "Op", "apply", "copy", "fence", "load_acquire", "store_release"]

Buffer: TypeAlias = Any
"""Anything that exports contiguous bytes. Python 3.11 has no name for that."""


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


TYPES: tuple[np.dtype[Any], ...] = tuple(
    np.dtype(name) for name in ("int32", "uint32", "int64", "uint64", "float32", "float64")
)
"""The element types. A type's code is its index."""

# MIN and MAX are spelled out because numpy's choice between 0.0 and -0.0 depends on the processor.
_COMBINE: dict[int, Callable[[Any, Any], Any]] = {
    Op.STORE: lambda old, x: x,
    Op.EXCHANGE: lambda old, x: x,
    Op.COMPARE_EXCHANGE: lambda old, x: x,
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.MIN: lambda old, x: old if old < x or old != old else x,
    Op.MAX: lambda old, x: old if old > x or old != old else x,
    Op.BIT_AND: operator.and_,
    Op.BIT_OR: operator.or_,
    Op.BIT_XOR: operator.xor,
}


def _apply(
    memory: Buffer,
    op: int,
    type_code: int,
    offsets: Buffer,
    operands: Buffer | None,
    expected: Buffer | None,
    old: Buffer | None,
    /,
) -> None:
    """Apply `op` to the element at each of `offsets` (int64, in bytes), in order, repeats included.

    `operands` and `expected` hold one element for each offset or one for all, and are None where
    `op` has none. `old`, unless None, receives the values that were there. Inputs are read before
    anything is written. Integers wrap, MIN and MAX propagate NaN, and COMPARE_EXCHANGE compares
    bits. A bad code, length or offset raises `ValueError` before anything is applied.
    """
    known = 0 <= op < len(Op) and 0 <= type_code < len(TYPES)
    if not known or (op >= Op.BIT_AND and TYPES[type_code].kind == "f"):
        raise ValueError(f"there is no atomic operation {op} on type {type_code}")
    dtype = TYPES[type_code]
    size = dtype.itemsize
    raw, raw_offsets = _bytes(memory), _bytes(offsets)
    if raw_offsets.size % 8:
        raise ValueError(f"offsets has {raw_offsets.size} bytes, so it is not an array of int64")
    starts = raw_offsets.view(np.int64).tolist()
    count = len(starts)
    results = np.empty(count, dtype) if old is None else _bytes(old)
    if results.nbytes != count * size:
        raise ValueError(f"old has {results.nbytes} bytes, which is not {count} elements")
    if not (raw.flags.writeable and results.flags.writeable):
        raise BufferError("memory and old must be writable")
    results = results.view(dtype)
    values = _input("operands", operands, op != Op.LOAD, count, dtype)
    wanted = _input("expected", expected, op == Op.COMPARE_EXCHANGE, count, dtype)
    _check_offsets(raw, starts, size)

    with np.errstate(all="ignore"):
        for i, start in enumerate(starts):
            element = raw[start : start + size].view(dtype)
            before = element[0]
            refused = op == Op.COMPARE_EXCHANGE and before.tobytes() != wanted[i].tobytes()
            if op != Op.LOAD and not refused:
                element[0] = _COMBINE[op](before, values[i])
            results[i] = before


def _bytes(buffer: Buffer) -> NDArray[Any]:
    return np.frombuffer(buffer, np.uint8)


def _input(
    name: str, buffer: Buffer | None, needed: bool, count: int, dtype: np.dtype[Any]
) -> NDArray[Any]:
    if needed != (buffer is not None):
        raise ValueError(f"this operation {'needs' if needed else 'takes no'} {name}")
    if buffer is None:
        return np.empty(0, dtype)
    raw = _bytes(buffer)
    if raw.size not in (dtype.itemsize, count * dtype.itemsize):
        raise ValueError(f"{name} has {raw.size} bytes, which is neither 1 nor {count} elements")
    return np.broadcast_to(raw.copy().view(dtype), count)


def _check_offsets(memory: NDArray[Any], offsets: list[int], size: int) -> None:
    address = memory.ctypes.data
    for offset in offsets:
        if not 0 <= offset <= memory.size - size:
            raise ValueError(
                f"{size} bytes at offset {offset} are outside a memory of {memory.size} bytes"
            )
        if (address + offset) % size:
            raise ValueError(f"offset {offset} is not aligned to {size} bytes")


def _flag(memory: Buffer, offset: int) -> memoryview:
    raw = _bytes(memory)
    _check_offsets(raw, [offset], 8)
    return raw[offset : offset + 8].data


def _fence() -> None:
    """A full memory barrier. Within one process, the interpreter's lock is one already."""


def _store_release(memory: Buffer, offset: int, value: int, /) -> None:
    """Store a uint64 flag. Whoever sees it with `load_acquire` also sees earlier stores."""
    _flag(memory, offset)[:] = value.to_bytes(8, sys.byteorder)


def _load_acquire(memory: Buffer, offset: int, /) -> int:
    """Read a uint64 flag, before any later load or store."""
    return int.from_bytes(_flag(memory, offset), sys.byteorder)


def _copy(dest: Buffer, source: Buffer, /) -> None:
    """Copy between bytes that do not overlap, at a speed that alignment does not spoil."""
    dest[:] = source


try:
    from pgas_transports._native import apply, copy, fence, load_acquire, store_release

    NATIVE = True
except ImportError:
    apply, fence, load_acquire, store_release = _apply, _fence, _load_acquire, _store_release
    copy = _copy
    NATIVE = False
