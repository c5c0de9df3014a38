"""Layouts that list where their items are: `Indexed` and `Runs`."""

from collections.abc import Iterator

import numpy as np

from .arrays import Array, Memory, as_bytes, assign, opaque
from .layout import HEADER, Layout, Offsets, Span, Wire

_WIRE_NUMBER = np.dtype("<u8")
# Sums of a few numbers below this cannot wrap in an int64.
_MAX_NUMBER = 2**60
# A run of more bytes than this is not made into one numpy item, whose size is limited.
_MAX_ROW = 1 << 20
# Irregular runs move this many items at a time, so that their index array stays in cache.
_BATCH = 1 << 15
# From this mean length on, a memcpy per run is faster than an index per item.
_LONG_RUN = 64


class Indexed(Layout):
    """`run` consecutive items from each byte `base + indices[i] * step`.

    `indices` is a 1-D contiguous int64 array without negative values, which nobody changes
    afterwards, and `step` is positive. `top`, a bound on the indices, saves a pass over them.
    """

    __slots__ = ("base", "contiguous", "indices", "run", "step", "top")

    TAG = 3

    def __init__(
        self,
        base: int,
        indices: Offsets,
        step: int,
        run: int,
        itemsize: int,
        top: int | None = None,
    ) -> None:
        self.base = self.offset = base
        self.indices = indices
        self.step = step
        self.run = run
        self.top = int(indices.max(initial=0)) if top is None else top
        self.itemsize = itemsize
        self.size = len(indices) * run
        self.nbytes = self.size * itemsize
        self.contiguous = True
        if self.size:
            first, row = indices.item(0), run * itemsize
            self.offset += first * step
            self.contiguous = (indices.item(-1) - first) * step == self.nbytes - row and bool(
                ((indices[1:] - indices[:-1]) * step == row).all()
            )

    def __reduce__(self) -> tuple[type["Indexed"], tuple[object, ...]]:
        return Indexed, (self.base, self.indices, self.step, self.run, self.itemsize, self.top)

    def extent(self) -> tuple[int, int]:
        reach = self.top * self.step + self.run * self.itemsize if self.size else 0
        return self.base, self.base + reach

    def write(self, memory: Memory, src: Array) -> None:
        if self.contiguous:
            Span(self.offset, self.size, self.itemsize).write(memory, src)
        elif self.run > 1 and self.run * self.itemsize > _MAX_ROW:
            self._runs().write(memory, src)
        else:
            rows = self._rows(memory)
            # With flat ascending operands numpy stores in index order, so the last wins.
            values = src.view(opaque(self.itemsize)).reshape(-1)
            if np.may_share_memory(rows, values):
                values = values.copy()
            elif self.run > 1 or values.strides[0] < 0:
                values = np.ascontiguousarray(values)
            rows[self.indices] = values.view(rows.dtype)

    def read(self, memory: Memory, out: Array) -> None:
        if self.contiguous:
            Span(self.offset, self.size, self.itemsize).read(memory, out)
        elif self.run > 1 and self.run * self.itemsize > _MAX_ROW:
            self._runs().read(memory, out)
        else:
            rows = self._rows(memory)
            out = out.view(opaque(self.itemsize))
            # `take` needs no temporary, unless it may raise, but copies whole a table that is
            # strided or misaligned.
            if rows.flags.carray and out.flags.carray and not np.may_share_memory(rows, out):
                rows.take(self.indices, out=out.reshape(-1).view(rows.dtype), mode="clip")
            else:
                assign(out, rows[self.indices].view(out.dtype))

    def split(self, max_items: int) -> Iterator[Layout]:
        if not self.size:
            return
        count = max_items // self.run
        for first in range(0, len(self.indices), count or 1):
            if count:
                indices = self.indices[first : first + count]
                yield Indexed(self.base, indices, self.step, self.run, self.itemsize, self.top)
            else:
                start = self.base + self.indices.item(first) * self.step
                yield from Span(start, self.run, self.itemsize).split(max_items)

    def offsets(self) -> Offsets:
        if not self.size:
            return np.empty(0, np.int64)
        offsets = self.indices * self.step
        offsets += self.base
        if self.run > 1:
            offsets = np.add.outer(offsets, np.arange(self.run) * self.itemsize).reshape(-1)
        return offsets

    def encode(self) -> bytes:
        if self.contiguous:
            return Span(self.offset, self.size, self.itemsize).encode()
        header = HEADER.pack(self.TAG, self.itemsize, self.base, len(self.indices))
        return _pack(header, np.array([self.step, self.run]), self.indices)

    @classmethod
    def from_wire(cls, itemsize: int, offset: int, count: int, body: Wire) -> Layout:
        numbers = _unpack(body, 2 + count)
        step, run = numbers[:2].tolist()
        if not step:
            raise ValueError("malformed layout: indices with a step of 0")
        return cls(offset, numbers[2:], step, run, itemsize)

    def _rows(self, memory: Memory) -> Array:
        """An array with the run that each index would name as one element."""
        row = opaque(self.run * self.itemsize)
        return np.ndarray(self.top + 1, row, memory, self.base, (self.step,))

    def _runs(self) -> "Runs":
        lengths = np.full(len(self.indices), self.run, np.int64)
        return Runs(self.base + self.indices * self.step, lengths, self.itemsize)


class Runs(Layout):
    """`lengths[i]` consecutive items from each byte `starts[i]`.

    Both are 1-D int64 arrays without negative values, which nobody changes afterwards.
    """

    __slots__ = ("_ends", "_extent", "contiguous", "lengths", "starts")

    TAG = 4

    def __init__(self, starts: Offsets, lengths: Offsets, itemsize: int) -> None:
        if not lengths.all():
            starts, lengths = starts[lengths > 0], lengths[lengths > 0]
        self.starts = starts
        self.lengths = lengths
        self.itemsize = itemsize
        self._ends = lengths.cumsum()
        self.offset = self.size = 0
        self._extent = (0, 0)
        self.contiguous = True
        if len(starts):
            stops = starts + lengths * itemsize
            self.offset = starts.item(0)
            self.size = self._ends.item(-1)
            self._extent = (int(starts.min()), int(stops.max()))
            self.contiguous = bool((starts[1:] == stops[:-1]).all())
        self.nbytes = self.size * itemsize

    def __reduce__(self) -> tuple[type["Runs"], tuple[object, ...]]:
        return Runs, (self.starts, self.lengths, self.itemsize)

    def extent(self) -> tuple[int, int]:
        return self._extent

    def write(self, memory: Memory, src: Array) -> None:
        if self.contiguous:
            Span(self.offset, self.size, self.itemsize).write(memory, src)
            return
        items = src.view(opaque(self.itemsize))
        self._move(memory, items if self._can_stream(memory, items) else items.copy(), store=True)

    def read(self, memory: Memory, out: Array) -> None:
        if self.contiguous:
            Span(self.offset, self.size, self.itemsize).read(memory, out)
            return
        out = out.view(opaque(self.itemsize))
        items = out if self._can_stream(memory, out) else np.empty(self.size, out.dtype)
        self._move(memory, items, store=False)
        if items is not out:
            assign(out, items)

    def split(self, max_items: int) -> Iterator[Layout]:
        for begin in range(0, self.size, max_items):
            end = min(begin + max_items, self.size)
            first, last = self._ends.searchsorted((begin, end - 1), "right").tolist()
            starts = self.starts[first : last + 1].copy()
            lengths = self.lengths[first : last + 1].copy()
            skipped = begin - (self._ends.item(first) - lengths.item(0))
            starts[0] += skipped * self.itemsize
            lengths[0] -= skipped
            lengths[-1] -= self._ends.item(last) - end
            yield Runs(starts, lengths, self.itemsize)

    def offsets(self) -> Offsets:
        return _expand(self.starts, self.lengths, self.itemsize)

    def encode(self) -> bytes:
        if self.contiguous:
            return Span(self.offset, self.size, self.itemsize).encode()
        header = HEADER.pack(self.TAG, self.itemsize, 0, len(self.starts))
        return _pack(header, self.starts, self.lengths)

    @classmethod
    def from_wire(cls, itemsize: int, offset: int, count: int, body: Wire) -> Layout:
        numbers = _unpack(body, 2 * count)
        starts, lengths = numbers[:count], numbers[count:]
        if offset or float(lengths.sum(dtype=np.float64)) * itemsize >= _MAX_NUMBER:
            raise ValueError("malformed layout: runs with an impossible offset or total")
        return cls(starts, lengths, itemsize)

    def _can_stream(self, memory: Memory, array: Array) -> bool:
        """Whether `array` can be used as it is, one batch after another."""
        lo, hi = self._extent
        return array.flags.c_contiguous and not np.may_share_memory(memory[lo:hi], array)

    def _move(self, memory: Memory, items: Array, *, store: bool) -> None:
        """Copies to or from the contiguous `items`, in batches of whole runs and in order."""
        items = items.reshape(-1)
        first = begin = 0
        while begin < self.size:
            last = max(first + 1, int(self._ends.searchsorted(begin + _BATCH, "right")))
            end = self._ends.item(last - 1)
            starts, lengths = self.starts[first:last], self.lengths[first:last]
            if end - begin >= _LONG_RUN * (last - first):
                _copy_each(memory, starts, lengths, items[begin:end], store)
            elif store:
                self._itemised(starts, lengths).write(memory, items[begin:end])
            else:
                self._itemised(starts, lengths).read(memory, items[begin:end])
            first, begin = last, end

    def _itemised(self, starts: Offsets, lengths: Offsets) -> Indexed:
        """Some of the runs, with an index for each item."""
        lo, hi = self._extent
        distances = starts - lo
        step, firsts = self.itemsize, distances // self.itemsize
        if (firsts * step != distances).any():
            step, firsts = 1, distances
        indices = _expand(firsts, lengths, self.itemsize // step)
        return Indexed(lo, indices, step, 1, self.itemsize, (hi - lo - self.itemsize) // step)


def _copy_each(
    memory: Memory, starts: Offsets, lengths: Offsets, items: Array, store: bool
) -> None:
    there, here, itemsize = memory.data, as_bytes(items), items.itemsize
    done = 0
    for start, length in zip(starts.tolist(), lengths.tolist(), strict=True):
        nbytes = length * itemsize
        if store:
            there[start : start + nbytes] = here[done : done + nbytes]
        else:
            here[done : done + nbytes] = there[start : start + nbytes]
        done += nbytes


def _expand(firsts: Offsets, lengths: Offsets, stride: int) -> Offsets:
    """`firsts[i] + j * stride` for each `j` below each `lengths[i]`."""
    expanded: Offsets = (firsts - (lengths.cumsum() - lengths) * stride).repeat(lengths)
    expanded += np.arange(0, len(expanded) * stride, stride)
    return expanded


def _pack(header: bytes, *parts: Offsets) -> bytes:
    return b"".join([header, *(np.ascontiguousarray(part, "<i8").data for part in parts)])


def _unpack(body: Wire, count: int) -> Offsets:
    if len(body) != count * _WIRE_NUMBER.itemsize:
        raise ValueError(f"malformed layout: {len(body)} bytes for {count} numbers")
    numbers = np.frombuffer(body, _WIRE_NUMBER).astype(np.int64)
    if int(numbers.view(np.uint64).max(initial=0)) >= _MAX_NUMBER:
        raise ValueError("malformed layout: a number is negative or too large")
    return numbers
