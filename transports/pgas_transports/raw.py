"""Stateless primitives on arrays and memory. Where there is a compiler, `raw.pyx` stands in.

`memory` and `data` are contiguous buffers; arrays and `bytes` are the quickest. Items move bit for
bit and in C order, as if the source were read first. Bytes outside a buffer raise `ValueError`.

One aligned item of up to 8 bytes moves as one word. A store has release order and is followed by a
full fence, and a load has acquire order, so a flag orders the data before it. In this form no
memory is shared between processes, and the interpreter's lock does all that.
"""

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
Buffer: TypeAlias = Any  # Python 3.11 has no name for what exports bytes.

COMPILED: bool = False

TYPES: tuple[DType, ...] = tuple(
    map(np.dtype, ("int32", "uint32", "int64", "uint64", "float32", "float64"))
)
"""The element types of atomics. A type's code is its index."""

size: Callable[[Array], int] = operator.attrgetter("size")
nbytes: Callable[[Array], int] = operator.attrgetter("nbytes")
ndim: Callable[[Array], int] = operator.attrgetter("ndim")
dtype_of: Callable[[Array], DType] = operator.attrgetter("dtype")
shape_of: Callable[[Array], Shape] = operator.attrgetter("shape")
is_dense: Callable[[Array], bool] = operator.attrgetter("flags.c_contiguous")
is_writable: Callable[[Array], bool] = operator.attrgetter("flags.writeable")
overlap: Callable[[Array, Array], bool] = np.may_share_memory
itemsize: Callable[[DType], int] = operator.attrgetter("itemsize")
kind: Callable[[DType], str] = operator.attrgetter("kind")
same_dtype: Callable[[DType, DType], bool] = operator.eq
casts_safely: Callable[[DType, DType], bool] = np.can_cast
empty: Callable[[int | Shape, DType], Array] = np.empty


def is_array(obj: object) -> bool:
    """Whether it is an `ndarray`, and not of a subclass."""
    return type(obj) is np.ndarray


def has_shape(a: Array, shape: Shape) -> bool:
    return a.shape == shape


def is_number(dtype: DType) -> bool:
    return dtype.kind in "biufc"


def cast(a: Array, dtype: DType) -> Array:
    """A new C-ordered array of `dtype`. If that is `a`'s own, a record's padding is copied too."""
    if dtype.names is not None and a.dtype == dtype and not dtype.hasobject:
        return _items(a).copy().view(dtype)
    return np.array(a, dtype, order="C")


def view(
    memory: Buffer, offset: int, shape: int | Shape, strides: Shape | None, dtype: DType
) -> Array:
    """An array on `memory`, whose first element is at `offset`. Without strides it is dense."""
    if not 0 <= offset < 1 << 62:  # numpy checks only the end, with a sum that can wrap.
        raise ValueError(f"offset {offset} is outside any memory")
    try:
        return np.ndarray(shape, dtype, memory, offset, strides)
    except TypeError as error:  # numpy's word for a buffer that is too small
        raise ValueError(f"an array at offset {offset} is outside its memory: {error}") from None


def broadcast(a: Array, shape: Shape) -> Array | None:
    """A read-only view of `a`, stretched as an assignment to that shape would; None if none is."""
    try:
        return np.broadcast_to(a.squeeze(tuple(range(a.ndim - len(shape)))), shape)
    except ValueError:
        return None


def exact(value: object, dtype: DType) -> Array | None:
    """A number as a 0-d array if it plainly fits. None leaves the question open."""
    return np.array(value, dtype) if dtype.isnative and _fits(value, dtype) else None


def exact_list(values: object, dtype: DType) -> Array | None:
    """A flat list or tuple of numbers as an array, if they plainly fit."""
    if type(values) not in (list, tuple) or not (dtype.isnative and is_number(dtype)):
        return None
    try:
        array = np.array(values)
    except ValueError:
        return None
    return array if array.dtype == dtype and array.ndim == 1 else None


def _fits(value: object, dtype: DType) -> bool:
    if type(value) is int:
        if dtype.kind in "iu":
            bits = 8 * dtype.itemsize - (dtype.kind == "i")
            return (-1 << bits if dtype.kind == "i" else 0) <= value < 1 << bits
        return dtype.char in "fdFD" and abs(value) <= 1 << 53
    if type(value) is float:
        return dtype.char in "dD" or (dtype.char in "fF" and abs(value) < 1e38)
    return type(value) is dtype.type and dtype.kind in "biufc"


def store(memory: Buffer, offset: int, a: Array) -> None:
    """Stores the items of `a` in consecutive bytes."""
    items = _items(a)
    _assign(view(memory, offset, a.shape, None, items.dtype), items)


def load(memory: Buffer, offset: int, out: Array) -> None:
    """Fills `out` from consecutive bytes."""
    items = _items(out)
    _assign(items, view(memory, offset, out.shape, None, items.dtype))


def store_strided(memory: Buffer, offset: int, shape: Shape, strides: Shape, a: Array) -> None:
    """Stores the items of `a` in an array of as many, whose first is at `offset`."""
    items = _items(a)
    _assign(view(memory, offset, shape, strides, items.dtype), items)


def load_strided(memory: Buffer, offset: int, shape: Shape, strides: Shape, out: Array) -> None:
    """Fills `out` from an array of as many items, whose first is at `offset`."""
    items = _items(out)
    _assign(items, view(memory, offset, shape, strides, items.dtype))


def element(memory: Buffer, offset: int, dtype: DType) -> Any:
    """A copy of one element, as a numpy scalar."""
    if dtype.kind == "V":  # Such a scalar is a view of its array.
        return array_from(memory, offset, (), dtype)[()]
    return view(memory, offset, (), None, dtype)[()]


def copy(dest: Buffer, source: Buffer) -> None:
    """Copies between buffers of one size, at a speed that alignment does not spoil."""
    _bytes(dest).data[:] = _bytes(source).data


def joined(head: bytes, a: Array) -> bytes:
    """`head`, then the items of `a`."""
    return head + _items(a).tobytes()


def read_bytes(head: bytes, memory: Buffer, offset: int, nbytes: int) -> bytes:
    """`head`, then `nbytes` loaded from `offset`."""
    return head + _part(memory, offset, nbytes)


def write_bytes(memory: Buffer, offset: int, data: Buffer, start: int) -> None:
    """Stores `data[start:]` at `offset`."""
    source = _part(data, start, memoryview(data).nbytes - start)
    _part(memory, offset, len(source))[:] = source


def fill(out: Array, data: Buffer, start: int) -> None:
    """Fills `out` from `data[start:]`."""
    load(data, start, out)


scalar_from = element


def array_from(data: Buffer, start: int, shape: int | Shape, dtype: DType) -> Array:
    """A new array, filled from `data[start:]`."""
    return view(data, start, shape, None, _opaque(dtype.itemsize)).copy().view(dtype)


@functools.lru_cache(maxsize=256)
def _opaque(itemsize: int) -> DType:
    """The fastest dtype that numpy copies bit for bit."""
    return np.dtype(f"u{itemsize}" if itemsize in (1, 2, 4, 8) else f"V{itemsize}")


def _items(a: Array) -> Array:
    if a.dtype.hasobject:
        raise ValueError("elements that refer to objects cannot be moved as bytes")
    return a if a.dtype.kind in "iufc" else a.view(_opaque(a.itemsize))


def _assign(dest: Array, source: Array) -> None:
    # numpy's own overlap handling is wrong for 1-D arrays whose strides differ.
    dense = dest.flags.c_contiguous
    if not (dense and source.flags.c_contiguous) and np.may_share_memory(dest, source):
        source = source.copy()
    if dest.shape != source.shape:
        if dense or dest.ndim == 1:  # These take any shape without a copy.
            dest = dest.reshape(source.shape)
        else:
            source = source.reshape(dest.shape)
    dest[...] = source


def _bytes(buffer: Buffer) -> Array:
    return np.frombuffer(buffer, np.uint8)


def _part(memory: Buffer, offset: int, nbytes: int) -> memoryview:
    whole = _bytes(memory).data
    if nbytes < 0 or not 0 <= offset <= len(whole) - nbytes:
        raise ValueError(
            f"{nbytes} bytes at offset {offset} are outside a memory of {len(whole)} bytes"
        )
    return whole[offset : offset + nbytes]


def _word(memory: Buffer, offset: int, size: int) -> memoryview:
    word = _part(memory, offset, size)
    if not np.frombuffer(word, _opaque(size)).flags.aligned:
        raise ValueError(f"offset {offset} is not aligned to {size} bytes")
    return word


def load_acquire(memory: Buffer, offset: int) -> int:
    """Reads a uint64 flag, before any later load or store."""
    return int.from_bytes(_word(memory, offset, 8), sys.byteorder)


def store_release(memory: Buffer, offset: int, value: int) -> None:
    """Stores a uint64 flag. Whoever sees it with `load_acquire` also sees earlier stores."""
    _word(memory, offset, 8)[:] = value.to_bytes(8, sys.byteorder)


def fence() -> None:
    """A full memory barrier."""


_LOAD, _COMPARE_EXCHANGE, _BIT_AND = 0, 3, 9
# The new value, in the order of `atomics.Op`. The minimum and maximum are spelled out because
# numpy's choice between 0.0 and -0.0 depends on the processor.
_COMBINE: tuple[Callable[[Any, Any], Any], ...] = (
    *[lambda old, x: x] * 4,
    operator.add,
    operator.sub,
    operator.mul,
    lambda old, x: old if old < x or old != old else x,
    lambda old, x: old if old > x or old != old else x,
    operator.and_,
    operator.or_,
    operator.xor,
)


def atomic(
    memory: Buffer,
    offset: int,
    count: int,
    op: int,
    type_code: int,
    operands: Buffer | None,
    expected: Buffer | None,
    old: Buffer | None,
) -> None:
    """As `atomic_each`, on `count` consecutive elements, from inputs that lie outside `memory`."""
    size = TYPES[type_code % len(TYPES)].itemsize
    _part(memory, offset, count * size)
    offsets = np.arange(offset, offset + count * size, size, dtype=np.int64)
    atomic_each(memory, op, type_code, offsets, operands, expected, old)


def atomic_each(
    memory: Buffer,
    op: int,
    type_code: int,
    offsets: Buffer,
    operands: Buffer | None,
    expected: Buffer | None,
    old: Buffer | None,
) -> None:
    """Applies `op` to the element at each of `offsets` (int64, in bytes), in order, repeats too.

    `operands` and `expected` hold one element for each offset or one for all, and are None where
    `op` has none. `old`, unless None, receives the values that were there. Inputs are read before
    anything is written. Integers wrap, MIN and MAX propagate NaN, and COMPARE_EXCHANGE compares
    bits. A bad code, length or offset raises `ValueError` before anything is applied.
    """
    known = 0 <= op < len(_COMBINE) and 0 <= type_code < len(TYPES)
    if not known or (op >= _BIT_AND and TYPES[type_code].kind == "f"):
        raise ValueError(f"there is no atomic operation {op} on type {type_code}")
    dtype = TYPES[type_code]
    memory, offsets = _bytes(memory), _bytes(offsets)
    if offsets.size % 8:
        raise ValueError(f"offsets has {offsets.size} bytes, so it is not an array of int64")
    starts = offsets.view(np.int64).tolist()
    count = len(starts)
    results = np.empty(count, dtype) if old is None else _bytes(old)
    if results.nbytes != count * dtype.itemsize:
        raise ValueError(f"old has {results.nbytes} bytes, which is not {count} elements")
    if not (memory.flags.writeable and results.flags.writeable):
        raise BufferError("the buffer is read-only")
    results = results.view(dtype)
    values = _input("operands", operands, op != _LOAD, count, dtype)
    wanted = _input("expected", expected, op == _COMPARE_EXCHANGE, count, dtype)
    words = [np.frombuffer(_word(memory, start, dtype.itemsize), dtype) for start in starts]

    with np.errstate(all="ignore"):
        for i, word in enumerate(words):
            before = word[0]
            refused = op == _COMPARE_EXCHANGE and before.tobytes() != wanted[i].tobytes()
            if op != _LOAD and not refused:
                word[0] = _COMBINE[op](before, values[i])
            results[i] = before


def _input(name: str, buffer: Buffer | None, needed: bool, count: int, dtype: DType) -> Array:
    if needed != (buffer is not None):
        raise ValueError(f"this operation {'needs' if needed else 'takes no'} {name}")
    if buffer is None:
        return np.empty(0, dtype)
    given = _bytes(buffer)
    if given.size not in (dtype.itemsize, count * dtype.itemsize):
        raise ValueError(f"{name} has {given.size} bytes, which is neither 1 nor {count} elements")
    return given.view(dtype).repeat(count if given.size == dtype.itemsize else 1)
