"""The `Layout` interface, and the two layouts that numpy can view: `Span` and `Strided`."""

import abc
import struct
from collections.abc import Iterator, Sequence
from typing import ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .arrays import WORD_SIZES, Array, Memory, assign, opaque

Offsets: TypeAlias = NDArray[np.int64]
Wire: TypeAlias = bytes | bytearray | memoryview

# Every encoding starts with its kind, the item size, a byte offset and a count.
HEADER = struct.Struct("<IIQQ")
_MAX_AXES = 64


class Layout(abc.ABC):
    """An ordered selection of `size` items, of `itemsize` bytes each, in a `Memory`.

    `contiguous` says that they form one dense ascending run, which then starts at byte `offset`.
    Layouts are immutable, and trust their arguments: only `decode` checks them.
    """

    __slots__ = ("itemsize", "nbytes", "offset", "size")

    TAG: ClassVar[int]
    contiguous: bool
    itemsize: int
    nbytes: int
    offset: int
    size: int

    @abc.abstractmethod
    def extent(self) -> tuple[int, int]:
        """A range of bytes that holds every item."""

    @abc.abstractmethod
    def write(self, memory: Memory, src: Array) -> None:
        """Stores the `size` elements of `src`, taken in C order, as if they were all read first.

        Where items coincide, the last wins.
        """

    @abc.abstractmethod
    def read(self, memory: Memory, out: Array) -> None:
        """Fills the `size` elements of `out` in C order, as if the items were all read first."""

    @abc.abstractmethod
    def split(self, max_items: int) -> Iterator["Layout"]:
        """Consecutive pieces, in order, of 1 to `max_items` items each."""

    @abc.abstractmethod
    def offsets(self) -> Offsets:
        """The byte offset of every item, in order, in a new array."""

    @abc.abstractmethod
    def encode(self) -> bytes:
        """The wire form, for `decode`."""

    @classmethod
    @abc.abstractmethod
    def from_wire(cls, itemsize: int, offset: int, count: int, body: Wire) -> "Layout":
        """Rebuilds an encoding from its header and the rest, with an `extent` that is true."""

    def __repr__(self) -> str:
        lo, hi = self.extent()
        return f"<{type(self).__name__} of {self.size} {self.itemsize}-byte items in [{lo}, {hi})>"


class Span(Layout):
    """`size` consecutive items from byte `offset`."""

    __slots__ = ()

    TAG = 1
    contiguous = True

    def __init__(self, offset: int, size: int, itemsize: int) -> None:
        self.offset = offset
        self.size = size
        self.itemsize = itemsize
        self.nbytes = size * itemsize

    def __reduce__(self) -> tuple[type["Span"], tuple[int, int, int]]:
        return Span, (self.offset, self.size, self.itemsize)

    def extent(self) -> tuple[int, int]:
        return self.offset, self.offset + self.nbytes

    def write(self, memory: Memory, src: Array) -> None:
        item = opaque(self.itemsize)
        items: Array = np.ndarray(self.size, item, memory, self.offset)
        if self.size == 1 and self.itemsize in WORD_SIZES:
            # Array assignment calls memmove, which may store a word twice or in parts.
            items[0] = src.view(item).item()
        elif self.size:
            assign(items, src.view(item))

    def read(self, memory: Memory, out: Array) -> None:
        item = opaque(self.itemsize)
        items: Array = np.ndarray(self.size, item, memory, self.offset)
        if self.size == 1 and self.itemsize in WORD_SIZES:
            out.view(item)[...] = items.item()
        elif self.size:
            assign(out.view(item), items)

    def split(self, max_items: int) -> Iterator[Layout]:
        for first in range(0, self.size, max_items):
            size = min(max_items, self.size - first)
            yield Span(self.offset + first * self.itemsize, size, self.itemsize)

    def offsets(self) -> Offsets:
        return grid(self.offset, (self.size,), (self.itemsize,))

    def encode(self) -> bytes:
        return HEADER.pack(self.TAG, self.itemsize, self.offset, self.size)

    @classmethod
    def from_wire(cls, itemsize: int, offset: int, count: int, body: Wire) -> Layout:
        if len(body):
            raise ValueError(f"malformed layout: {len(body)} bytes follow a span")
        return cls(offset, count, itemsize)


class Strided(Layout):
    """The items of an array whose first is at byte `offset`, in C order. No two may overlap."""

    __slots__ = ("_extent", "contiguous", "shape", "strides")

    TAG = 2

    def __init__(
        self, offset: int, shape: Sequence[int], strides: Sequence[int], itemsize: int
    ) -> None:
        size, lo, hi, dense = 1, offset, offset + itemsize, True
        for axis in range(len(shape) - 1, -1, -1):
            length, stride = shape[axis], strides[axis]
            if length != 1:
                dense = dense and stride == size * itemsize
                size *= length
                if stride < 0:
                    lo += (length - 1) * stride
                else:
                    hi += (length - 1) * stride
        self.offset = offset
        self.shape = tuple(shape)
        self.strides = tuple(strides)
        self.itemsize = itemsize
        self.size = size
        self.nbytes = size * itemsize
        self.contiguous = dense or not size
        self._extent = (lo, hi) if size else (offset, offset)

    def __reduce__(self) -> tuple[type["Strided"], tuple[object, ...]]:
        return Strided, (self.offset, self.shape, self.strides, self.itemsize)

    def extent(self) -> tuple[int, int]:
        return self._extent

    def write(self, memory: Memory, src: Array) -> None:
        if self.contiguous:
            self._span().write(memory, src)
        else:
            items = self._items(memory)
            assign(items, src.view(items.dtype))

    def read(self, memory: Memory, out: Array) -> None:
        if self.contiguous:
            self._span().read(memory, out)
        else:
            items = self._items(memory)
            assign(out.view(items.dtype), items)

    def split(self, max_items: int) -> Iterator[Layout]:
        if self.contiguous:
            yield from self._span().split(max_items)
            return
        length, *inner = self.shape
        rows = max_items // (self.size // length)
        for first in range(0, length, rows or 1):
            offset = self.offset + first * self.strides[0]
            if rows:
                shape = (min(rows, length - first), *inner)
                yield Strided(offset, shape, self.strides, self.itemsize)
            else:
                yield from Strided(offset, inner, self.strides[1:], self.itemsize).split(max_items)

    def offsets(self) -> Offsets:
        if self.contiguous:
            return self._span().offsets()
        return grid(self.offset, self.shape, self.strides)

    def encode(self) -> bytes:
        if self.contiguous:
            return self._span().encode()
        axes = len(self.shape)
        body = struct.pack(f"<{axes}Q{axes}q", *self.shape, *self.strides)
        return HEADER.pack(self.TAG, self.itemsize, self.offset, axes) + body

    @classmethod
    def from_wire(cls, itemsize: int, offset: int, count: int, body: Wire) -> Layout:
        if count > _MAX_AXES:
            raise ValueError(f"malformed layout: {count} axes")
        numbers = struct.unpack(f"<{count}Q{count}q", body)
        layout = cls(offset, numbers[:count], numbers[count:], itemsize)
        # Without this, a few bytes could ask for an endless copy within a small extent.
        lo, hi = layout.extent()
        if layout.nbytes > hi - lo:
            raise ValueError(f"malformed layout: {layout.size} strided items overlap")
        return layout

    def _span(self) -> Span:
        return Span(self.offset, self.size, self.itemsize)

    def _items(self, memory: Memory) -> Array:
        return np.ndarray(self.shape, opaque(self.itemsize), memory, self.offset, self.strides)


def grid(first: int, shape: Sequence[int], strides: Sequence[int]) -> Offsets:
    """`first` plus each combination of steps along the axes, flat and in C order."""
    offsets = np.array(first, np.int64)
    for length, stride in zip(shape, strides, strict=True):
        offsets = np.add.outer(offsets, np.arange(length, dtype=np.int64) * stride)
    return offsets.reshape(-1)
