"""Stateless primitives on lists of places. Where there is a compiler, `scattered.pyx` stands in.

`Numbers` are contiguous int64 arrays that nobody changes during a call. Copies keep the rules of
`raw`, and where places coincide, the last store wins.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from .. import raw
from .arrays import Array, Memory, as_bytes, opaque

Numbers: TypeAlias = NDArray[np.int64]

# Sums of a few numbers below this cannot wrap in an int64.
_MAX_NUMBER = 2**60
# A row of more bytes than this is not made into one numpy item, whose size is limited.
_MAX_ROW = 1 << 20
# Runs move this many items at a time, so that their index array stays in cache.
_BATCH = 1 << 15
# From this mean length on, a memcpy per run is faster than an index per item.
_LONG_RUN = 64


def clip(part: slice, length: int) -> tuple[int, int, int]:
    """The start, count and step of a slice of `length` items. A step never taken is 1."""
    chosen = range(length)[part]
    return chosen.start, len(chosen), chosen.step if len(chosen) > 1 else 1


def resolve(key: Array, length: int, out: Numbers) -> int:
    """Copies indices, of any integer type, to `out`, counting negative ones back from `length`.

    Gives the largest, or -1 if one is out of bounds.
    """
    out[...] = key
    top = largest(out)
    if top < 0 and key.dtype.kind == "i":
        out += (out < 0) * length
        top = largest(out)
    return top if top < length else -1


def largest(numbers: Numbers) -> int:
    """The largest number, or 0 of none, or -1 if any is negative."""
    top = int(numbers.view(np.uint64).max(initial=0))
    return top if top < 2**63 else -1


def number_at(numbers: Numbers, i: int) -> int:
    return numbers.item(i)


def rises_by(numbers: Numbers, gap: int) -> bool:
    """Whether each number is `gap` more than the last. There is at least one."""
    if numbers.item(-1) - numbers.item(0) != gap * (numbers.size - 1):
        return False
    return bool((np.diff(numbers.reshape(-1)) == gap).all())


def survey(starts: Numbers, lengths: Numbers, itemsize: int) -> tuple[int, int, int, int, bool]:
    """Of runs of items: their total, first byte and extent, and whether they make one run."""
    if not lengths.all():
        starts, lengths = starts[lengths != 0], lengths[lengths != 0]
    if not len(starts):
        return 0, 0, 0, 0, True
    too_large = float(lengths.sum(dtype=np.float64)) * itemsize >= _MAX_NUMBER
    if too_large or largest(lengths) < 0 or not 0 <= largest(starts) < _MAX_NUMBER:
        raise ValueError("malformed layout: a run is negative or too large")
    stops = starts + lengths * itemsize
    dense = bool((starts[1:] == stops[:-1]).all())
    return int(lengths.sum()), starts.item(0), int(starts.min()), int(stops.max()), dense


def grid(first: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Numbers:
    """`first` plus each combination of steps along the axes, flat and in C order."""
    offsets = np.array(first, np.int64)
    for length, stride in zip(shape, strides, strict=True):
        offsets = np.add.outer(offsets, np.arange(length, dtype=np.int64) * stride)
    return offsets.reshape(-1)


def expand(base: int, indices: Numbers, step: int, run: int, itemsize: int) -> Numbers:
    """`base + indices[i] * step + j * itemsize` for each `i`, and each `j` below `run`."""
    offsets = indices.reshape(-1) * step
    offsets += base
    return offsets if run == 1 else np.add.outer(offsets, np.arange(run) * itemsize).reshape(-1)


def expand_runs(starts: Numbers, lengths: Numbers, itemsize: int) -> Numbers:
    """`starts[i] + j * itemsize` for each `i`, and each `j` below `lengths[i]`."""
    offsets: Numbers = (starts - (lengths.cumsum() - lengths) * itemsize).repeat(lengths)
    offsets += np.arange(0, len(offsets) * itemsize, itemsize)
    return offsets


def scatter(memory: Memory, base: int, indices: Numbers, step: int, top: int, a: Array) -> None:
    """Stores an equal share of `a` at each byte `base + indices[i] * step`. None exceeds `top`."""
    row = a.nbytes // indices.size
    if row > max(_MAX_ROW, a.itemsize):
        store_runs(memory, *_as_runs(base, indices, step, a), a)
        return
    table, indices = _table(memory, base, indices, step, top, row, a.itemsize)
    # With flat ascending operands numpy stores in index order, so the last wins.
    table[indices] = _packed(a, table).view(table.dtype)


def gather(memory: Memory, base: int, indices: Numbers, step: int, top: int, out: Array) -> None:
    """Fills `out` in equal shares from each byte `base + indices[i] * step`."""
    row = out.nbytes // indices.size
    if row > max(_MAX_ROW, out.itemsize):
        load_runs(memory, *_as_runs(base, indices, step, out), out)
        return
    table, indices = _table(memory, base, indices, step, top, row, out.itemsize)
    # `take` needs no temporary, unless it may raise, but copies whole a table that is strided or
    # misaligned.
    if table.flags.carray and out.flags.carray and not raw.overlap(table, out):
        table.take(indices, out=out.reshape(-1).view(table.dtype), mode="clip")
    else:
        raw.load(table[indices], 0, out)


def store_runs(memory: Memory, starts: Numbers, lengths: Numbers, a: Array) -> None:
    """Stores the next `lengths[i]` items of `a` from each byte `starts[i]`."""
    _move_runs(memory, starts, lengths, _packed(a, memory), storing=True)


def load_runs(memory: Memory, starts: Numbers, lengths: Numbers, out: Array) -> None:
    """Fills the next `lengths[i]` items of `out` from each byte `starts[i]`."""
    direct = out.flags.c_contiguous and not raw.overlap(memory, out)
    items = out.reshape(-1) if direct else np.empty(out.size, out.dtype)
    _move_runs(memory, starts, lengths, items.view(opaque(out.itemsize)), storing=False)
    if not direct:
        raw.load(items, 0, out)


def _table(
    memory: Memory, base: int, indices: Numbers, step: int, top: int, row: int, itemsize: int
) -> tuple[Array, Numbers]:
    """An array with each row that an index can name as one element, and indices into it."""
    if step == 1 < itemsize and not (indices % itemsize).any():  # numpy is faster aligned.
        indices, step, top = indices // itemsize, itemsize, top // itemsize
    return raw.view(memory, base, top + 1, (step,), opaque(row)), indices


def _packed(a: Array, dest: Array) -> Array:
    """The items of `a`, flat, dense and apart from `dest`."""
    items = a.view(opaque(a.itemsize))
    if not items.flags.c_contiguous or raw.overlap(dest, items):
        items = items.copy()
    return items.reshape(-1)


def _as_runs(base: int, indices: Numbers, step: int, a: Array) -> tuple[Numbers, Numbers]:
    return expand(base, indices, step, 1, 0), np.full(indices.size, a.size // indices.size)


def _move_runs(
    memory: Memory, starts: Numbers, lengths: Numbers, items: Array, *, storing: bool
) -> None:
    """Copies to or from the flat `items`, in batches of whole runs and in order."""
    ends = lengths.cumsum()
    first = begin = 0
    while begin < items.size:
        last = max(first + 1, int(ends.searchsorted(begin + _BATCH, "right")))
        end = ends.item(last - 1)
        runs, batch = (starts[first:last], lengths[first:last]), items[begin:end]
        if end - begin >= _LONG_RUN * (last - first):
            _copy_each_run(memory, *runs, batch, storing)
        elif end > begin:
            offsets, top = expand_runs(*runs, items.itemsize), len(memory) - items.itemsize
            (scatter if storing else gather)(memory, 0, offsets, 1, top, batch)
        first, begin = last, end


def _copy_each_run(
    memory: Memory, starts: Numbers, lengths: Numbers, items: Array, storing: bool
) -> None:
    there, here, done = memory.data, as_bytes(items), 0
    for start, nbytes in zip(starts.tolist(), (lengths * items.itemsize).tolist(), strict=True):
        if storing:
            there[start : start + nbytes] = here[done : done + nbytes]
        else:
            here[done : done + nbytes] = there[start : start + nbytes]
        done += nbytes
