"""`Layout`, its four kinds, and their wire form."""

import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .. import raw
from . import scattered
from .arrays import Array, Memory

# Every encoding starts with its kind, the item size, a byte offset and a count. Numbers follow.
_HEADER = struct.Struct("=IIQQ")
_TWO_NUMBERS = struct.Struct("=QQ")
_SPAN, _STRIDED, _INDEXED, _RUNS = 1, 2, 3, 4
_INT64 = np.dtype(np.int64)
_MAX_AXES = 64
_MAX_ITEMSIZE = 2**31 - 1
_MAX_BYTES = 2**60


class Layout:
    """An ordered selection of `size` items, of `itemsize` bytes each, in a `Memory`.

    They lie from byte `low` up to `high`. `contiguous` says that they form one dense ascending run,
    which then starts at byte `offset`; the private methods are for when they do not. Layouts are
    immutable, and trust their arguments: only `decode` checks them.
    """

    __slots__ = ("contiguous", "high", "itemsize", "low", "nbytes", "offset", "size")

    contiguous: bool
    high: int
    itemsize: int
    low: int
    nbytes: int
    offset: int
    size: int

    def extent(self) -> tuple[int, int]:
        """A range of bytes that holds every item."""
        return self.low, self.high

    def write(self, memory: Memory, src: Array) -> None:
        """Stores the `size` elements of `src`, taken in C order, as if they were all read first.

        Where items coincide, the last wins.
        """
        if raw.nbytes(src) != self.nbytes:
            raise ValueError(f"cannot store {raw.nbytes(src)} bytes in {self}")
        if self.contiguous:
            raw.store(memory, self.offset, src)
        else:
            self._store(memory, src)

    def read(self, memory: Memory, out: Array) -> None:
        """Fills the `size` elements of `out` in C order, as if the items were all read first."""
        if raw.nbytes(out) != self.nbytes:
            raise ValueError(f"cannot fill {raw.nbytes(out)} bytes from {self}")
        if self.contiguous:
            raw.load(memory, self.offset, out)
        else:
            self._load(memory, out)

    def split(self, max_items: int) -> Iterator["Layout"]:
        """Consecutive pieces, in order, of 1 to `max_items` items each."""
        if not self.contiguous:
            yield from self._split(max_items)
            return
        for first in range(0, self.size, max_items):
            size = min(max_items, self.size - first)
            yield Span(self.offset + first * self.itemsize, size, self.itemsize)

    def offsets(self) -> Array:
        """The byte offset of every item, in order, in a new int64 array."""
        if self.contiguous:
            return scattered.grid(self.offset, (self.size,), (self.itemsize,))
        return self._offsets()

    def is_spaced_by(self, size: int) -> bool:
        """Whether all items are a multiple of `size` bytes apart, if `itemsize` is one."""
        return self._steps_are(size) or not ((self.offsets() - self.offset) % size).any()

    def encode(self) -> bytes:
        """The wire form, for `decode`."""
        if self.contiguous:
            return _HEADER.pack(_SPAN, self.itemsize, self.offset, self.size)
        return self._encode()

    def __reduce__(self) -> tuple[Any, ...]:
        return decode, (self.encode(), self.high)

    def __repr__(self) -> str:
        items = f"{self.size} {self.itemsize}-byte items"
        return f"<{type(self).__name__} of {items} in [{self.low}, {self.high})>"

    def _steps_are(self, size: int) -> bool:
        return False

    def _store(self, memory: Memory, src: Array) -> None:
        raise NotImplementedError

    def _load(self, memory: Memory, out: Array) -> None:
        raise NotImplementedError

    def _split(self, max_items: int) -> Iterator["Layout"]:
        raise NotImplementedError

    def _offsets(self) -> Array:
        raise NotImplementedError

    def _encode(self) -> bytes:
        raise NotImplementedError


class Span(Layout):
    """`size` consecutive items from byte `offset`."""

    __slots__ = ()

    def __init__(self, offset: int, size: int, itemsize: int) -> None:
        self.offset = offset
        self.size = size
        self.itemsize = itemsize
        self.nbytes = self.size * self.itemsize
        self.low = self.offset
        self.high = self.offset + self.nbytes
        self.contiguous = True


class Strided(Layout):
    """The items of an array whose first is at byte `offset`, in C order. No two may overlap."""

    __slots__ = ("shape", "strides")

    def __init__(
        self, offset: int, shape: Sequence[int], strides: Sequence[int], itemsize: int
    ) -> None:
        self.offset = offset
        self.shape = tuple(shape)
        self.strides = tuple(strides)
        self.itemsize = itemsize
        self._measure()

    def _measure(self) -> None:
        self.size, self.low, self.high = 1, self.offset, self.offset + self.itemsize
        self.contiguous = True
        for axis in range(len(self.shape) - 1, -1, -1):
            length, stride = self.shape[axis], self.strides[axis]
            if length != 1:
                self.contiguous = self.contiguous and stride == self.size * self.itemsize
                self.size *= length
                if stride < 0:
                    self.low += (length - 1) * stride
                else:
                    self.high += (length - 1) * stride
        self.nbytes = self.size * self.itemsize
        if not self.size:
            self.low, self.high, self.contiguous = self.offset, self.offset, True

    def _steps_are(self, size: int) -> bool:
        return not [stride for stride in self.strides if stride % size]

    def _store(self, memory: Memory, src: Array) -> None:
        raw.store_strided(memory, self.offset, self.shape, self.strides, src)

    def _load(self, memory: Memory, out: Array) -> None:
        raw.load_strided(memory, self.offset, self.shape, self.strides, out)

    def _split(self, max_items: int) -> Iterator[Layout]:
        length, inner = self.shape[0], self.shape[1:]
        rows = max_items // (self.size // length)
        for first in range(0, length, rows or 1):
            offset = self.offset + first * self.strides[0]
            if rows:
                shape = (min(rows, length - first), *inner)
                yield Strided(offset, shape, self.strides, self.itemsize)
            else:
                yield from Strided(offset, inner, self.strides[1:], self.itemsize).split(max_items)

    def _offsets(self) -> Array:
        return scattered.grid(self.offset, self.shape, self.strides)

    def _encode(self) -> bytes:
        header = _HEADER.pack(_STRIDED, self.itemsize, self.offset, len(self.shape))
        return header + struct.pack(f"={2 * len(self.shape)}q", *self.shape, *self.strides)


class Indexed(Layout):
    """`run` consecutive items from each byte `base + indices[i] * step`.

    `indices` is a 1-D contiguous int64 array without negative values, which nobody changes
    afterwards, and `step` is positive. `top`, a bound on the indices, saves a pass over them.
    """

    __slots__ = ("base", "indices", "run", "step", "top")

    def __init__(
        self, base: int, indices: Array, step: int, run: int, itemsize: int, top: int | None = None
    ) -> None:
        self.base = base
        self.indices = indices
        self.step = step
        self.run = run
        self.top = scattered.largest(indices) if top is None else top
        self.itemsize = itemsize
        self.size = raw.size(indices) * self.run
        self.nbytes = self.size * self.itemsize
        self.offset = self.low = self.high = self.base
        self.contiguous = True
        if self.size:
            row = self.run * self.itemsize
            self.offset += scattered.number_at(indices, 0) * self.step
            self.high += self.top * self.step + row
            self.contiguous = self.size == self.run or (
                row % self.step == 0 and scattered.rises_by(indices, row // self.step)
            )

    def _steps_are(self, size: int) -> bool:
        return not self.step % size

    def _store(self, memory: Memory, src: Array) -> None:
        scattered.scatter(memory, self.base, self.indices, self.step, self.top, src)

    def _load(self, memory: Memory, out: Array) -> None:
        scattered.gather(memory, self.base, self.indices, self.step, self.top, out)

    def _split(self, max_items: int) -> Iterator[Layout]:
        count = max_items // self.run
        for first in range(0, len(self.indices), count or 1):
            if count:
                indices = self.indices[first : first + count]
                yield Indexed(self.base, indices, self.step, self.run, self.itemsize, self.top)
            else:
                start = self.base + self.indices.item(first) * self.step
                yield from Span(start, self.run, self.itemsize).split(max_items)

    def _offsets(self) -> Array:
        return scattered.expand(self.base, self.indices, self.step, self.run, self.itemsize)

    def _encode(self) -> bytes:
        header = _HEADER.pack(_INDEXED, self.itemsize, self.base, raw.size(self.indices))
        return raw.joined(header + _TWO_NUMBERS.pack(self.step, self.run), self.indices)


class Runs(Layout):
    """`lengths[i]` consecutive items from each byte `starts[i]`.

    Both are 1-D contiguous int64 arrays without negative values, which nobody changes afterwards.
    """

    __slots__ = ("lengths", "starts")

    def __init__(self, starts: Array, lengths: Array, itemsize: int) -> None:
        self.starts = starts
        self.lengths = lengths
        self.itemsize = itemsize
        self.size, self.offset, self.low, self.high, self.contiguous = scattered.survey(
            starts, lengths, self.itemsize
        )
        self.nbytes = self.size * self.itemsize
        if raw.size(starts) > self.size:  # Empty runs must not make the encoding outgrow the data.
            self.starts, self.lengths = starts[lengths != 0], lengths[lengths != 0]

    def _store(self, memory: Memory, src: Array) -> None:
        scattered.store_runs(memory, self.starts, self.lengths, src)

    def _load(self, memory: Memory, out: Array) -> None:
        scattered.load_runs(memory, self.starts, self.lengths, out)

    def _split(self, max_items: int) -> Iterator[Layout]:
        ends = self.lengths.cumsum()
        for begin in range(0, self.size, max_items):
            end = min(begin + max_items, self.size)
            first, last = ends.searchsorted((begin, end - 1), "right").tolist()
            starts = self.starts[first : last + 1].copy()
            lengths = self.lengths[first : last + 1].copy()
            skipped = begin - (ends.item(first) - lengths.item(0))
            starts[0] += skipped * self.itemsize
            lengths[0] -= skipped
            lengths[-1] -= ends.item(last) - end
            yield Runs(starts, lengths, self.itemsize)

    def _offsets(self) -> Array:
        return scattered.expand_runs(self.starts, self.lengths, self.itemsize)

    def _encode(self) -> bytes:
        header = _HEADER.pack(_RUNS, self.itemsize, 0, raw.size(self.starts))
        return raw.joined(raw.joined(header, self.starts), self.lengths)


def decode(buffer: bytes | bytearray | memoryview, limit: int) -> Layout:
    """The layout that `Layout.encode` wrote. It keeps no reference to `buffer`.

    Raises `ValueError` if the encoding is malformed or names a byte outside `[0, limit)`.
    """
    # The numbers are checked as Python's integers, before a layout narrows them to C's.
    start = _HEADER.size
    if len(buffer) < start:
        raise ValueError(f"malformed layout of {len(buffer)} bytes")
    kind, itemsize, offset, count = _HEADER.unpack_from(buffer)
    numbers = 0 if kind == _SPAN else 2 + count if kind == _INDEXED else 2 * count
    known = _SPAN <= kind <= _RUNS and 0 < itemsize <= _MAX_ITEMSIZE
    if not known or len(buffer) - start != 8 * numbers:
        raise ValueError(
            f"malformed layout of {len(buffer)} bytes: kind {kind}, with a count of {count} "
            f"and items of {itemsize} bytes"
        )
    layout: Layout
    if kind == _SPAN:
        _check_reach(offset + count * itemsize)
        layout = Span(offset, count, itemsize)
    elif kind == _STRIDED:
        layout = _decode_strided(buffer, itemsize, offset, count)
    elif kind == _INDEXED:
        step, run = _TWO_NUMBERS.unpack_from(buffer, start)
        indices = raw.array_from(buffer, start + _TWO_NUMBERS.size, count, _INT64)
        top = scattered.largest(indices)
        if top < 0 or not (step and run and count):
            raise ValueError("malformed layout: a negative index, or a step, run or count of 0")
        _check_reach(offset + (top + 1) * step + count * run * itemsize)
        layout = Indexed(offset, indices, step, run, itemsize, top)
    elif offset:
        raise ValueError(f"malformed layout: runs with an offset of {offset}")
    else:
        starts = raw.array_from(buffer, start, count, _INT64)
        layout = Runs(starts, raw.array_from(buffer, start + 8 * count, count, _INT64), itemsize)
    if layout.low < 0 or layout.high > limit:
        raise ValueError(
            f"a layout names bytes {layout.low} to {layout.high}, outside a memory of {limit} bytes"
        )
    return layout


def _decode_strided(buffer: Any, itemsize: int, offset: int, axes: int) -> Layout:
    if axes > _MAX_AXES:
        raise ValueError(f"malformed layout: {axes} axes")
    numbers = struct.unpack_from(f"={2 * axes}q", buffer, _HEADER.size)
    nbytes = reach = itemsize
    for axis in range(axes):
        if numbers[axis] < 1:
            raise ValueError(f"malformed layout: an axis of {numbers[axis]} items")
        nbytes *= numbers[axis]
        reach += (numbers[axis] - 1) * abs(numbers[axes + axis])
    # Without this, a few bytes could ask for an endless copy within a small extent.
    if nbytes > reach:
        raise ValueError(f"malformed layout: {nbytes // itemsize} strided items overlap")
    _check_reach(offset + reach)
    return Strided(offset, numbers[:axes], numbers[axes:], itemsize)


def _check_reach(end: int) -> None:
    if end > _MAX_BYTES:
        raise ValueError(f"a layout names byte {end}, outside a memory of any size")
