"""Hands out zeroed blocks of a sparse mapping, keeping all of its own state outside it."""

import contextlib
import errno
import itertools
import mmap
import threading
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

# The first byte, the end of the bytes asked for, and a serial number that tells apart the
# allocations that have had the same address. A plain tuple, since every pointer pickles one.
Allocation: TypeAlias = tuple[int, int, int]

# Freed bytes kept resident for reuse: faulting pages back in costs many times a memset.
RETAINED = 64 << 20
# The size from which numpy, too, asks for huge pages.
_HUGE = 4 << 20
# A freed block of up to this size may stay unmerged, which would keep its pages from the system.
_SMALL = 16 << 10


class Allocator:
    """Best fit with coalescing over bytes `start` to `stop` of `mapping`, which begin as zeros.

    A small block that is freed is merged only by the next call, unless that asks for one like it.
    It is thread-safe, and deterministic: the same calls give the same offsets.
    """

    def __init__(
        self, mapping: mmap.mmap, start: int, stop: int, alignment: int, retained: int = RETAINED
    ) -> None:
        self.capacity = stop - start
        self._taken = 0
        self._alignment = alignment
        self._pages = _Pages(mapping, retained)
        self._serials = itertools.count(1)
        self._live: dict[int, Allocation] = {}
        self._live_starts: list[int] = []
        self._gaps: list[tuple[int, int]] = []  # (size, start), sorted
        self._gap_stop: dict[int, int] = {}  # by start
        self._gap_start: dict[int, int] = {}  # by stop
        self._add_gap(start, stop)
        # A finaliser that frees can run in the middle of any method, on the thread that holds the
        # lock. It finds `_busy` set, and leaves its block in `_freed` for the next call.
        self._lock = threading.RLock()
        self._busy = False
        self._freed: list[Allocation] = []

    @property
    def used(self) -> int:
        """The bytes in live blocks."""
        with self._lock:
            return self._taken - sum(self._block_size(end - start) for start, end, _ in self._freed)

    def allocate(self, nbytes: int) -> Allocation | None:
        """A block of `nbytes` zeros, or `None` if no gap is large enough."""
        size = self._block_size(nbytes)
        with self._lock:
            if self._busy:
                raise RuntimeError("a finaliser or signal handler cannot allocate shared memory")
            self._busy = True
            try:
                if len(self._freed) == 1 and self._freed[0][1] - self._freed[0][0] == nbytes:
                    start = self._freed.pop(0)[0]
                    self._pages.zero(start, start + size)
                elif (start := self._carve(size)) < 0:
                    return None
                allocation = self._live[start] = (start, start + nbytes, next(self._serials))
                return allocation
            finally:
                self._busy = False

    def free(self, allocation: Allocation) -> bool:
        """Frees a block; false if it has been freed already."""
        with self._lock:
            if self._live.get(allocation[0]) != allocation:
                return False
            self._freed.append(self._live.pop(allocation[0]))
            if len(self._freed) > 1 or allocation[1] - allocation[0] > _SMALL:
                self._reclaim_unless_busy()
            return True

    def find(self, offset: int) -> Allocation | None:
        """The live allocation that holds byte `offset`, or else ends just before it."""
        with self._lock:
            after = bisect_right(self._live_starts, offset)
            allocation = self._live.get(self._live_starts[after - 1]) if after else None
        return allocation if allocation and offset <= allocation[1] else None

    def largest_gap(self) -> int:
        """The most bytes that one allocation can get."""
        with self._lock:
            self._reclaim_unless_busy()
            return self._gaps[-1][0] if self._gaps else 0

    def _block_size(self, nbytes: int) -> int:
        # An empty allocation takes a block too, so that it has an address of its own.
        return -(-max(nbytes, 1) // self._alignment) * self._alignment

    def _carve(self, size: int) -> int:
        """The start of a zeroed block from the gap that fits best, or -1."""
        self._reclaim()
        best = bisect_left(self._gaps, (size, 0))
        if best == len(self._gaps):
            return -1
        start = self._gaps[best][1]
        self._add_gap(start + size, self._remove_gap(start))
        self._pages.take(start, start + size)
        self._taken += size
        insort(self._live_starts, start)
        return start

    def _reclaim_unless_busy(self) -> None:
        if not self._busy:
            self._busy = True
            try:
                self._reclaim()
            finally:
                self._busy = False

    def _reclaim(self) -> None:
        while self._freed:
            start, end, _ = self._freed.pop()
            stop = start + self._block_size(end - start)
            del self._live_starts[bisect_left(self._live_starts, start)]
            self._taken -= stop - start
            self._pages.give_back(start, stop)
            if stop in self._gap_stop:
                stop = self._remove_gap(stop)
            if start in self._gap_start:
                start = self._gap_start[start]
                self._remove_gap(start)
            self._add_gap(start, stop)

    def _add_gap(self, start: int, stop: int) -> None:
        if start < stop:
            self._gap_stop[start] = stop
            self._gap_start[stop] = start
            insort(self._gaps, (stop - start, start))

    def _remove_gap(self, start: int) -> int:
        stop = self._gap_stop.pop(start)
        del self._gap_start[stop]
        del self._gaps[bisect_left(self._gaps, (stop - start, start))]
        return stop


class _Pages:
    """Knows which free bytes may not be zero, so that fresh pages are never touched."""

    def __init__(self, mapping: mmap.mmap, retained: int) -> None:
        self._mapping = mapping
        self._memory = np.frombuffer(mapping, np.uint8)
        self._retained = retained
        # The dirty ranges: sorted, and neither overlapping nor adjacent.
        self._starts: list[int] = []
        self._stops: list[int] = []
        self._dirty = 0

    def take(self, start: int, stop: int) -> None:
        """Makes free bytes ready for use."""
        for lo, hi in self._forget(start, stop):
            self.zero(lo, hi)
        if stop - start >= _HUGE:
            first = start - start % mmap.PAGESIZE
            with contextlib.suppress(OSError):  # a kernel without transparent huge pages
                self._mapping.madvise(mmap.MADV_HUGEPAGE, first, stop - first)

    def zero(self, start: int, stop: int) -> None:
        self._memory[start:stop].fill(0)

    def give_back(self, start: int, stop: int) -> None:
        """Takes used bytes back, and returns their pages to the system if the pool is full."""
        self._dirty += stop - start
        first = last = bisect_left(self._starts, start)
        if first and self._stops[first - 1] == start:
            first -= 1
            start = self._starts[first]
        if last < len(self._starts) and self._starts[last] == stop:
            stop = self._stops[last]
            last += 1
        self._starts[first:last] = [start]
        self._stops[first:last] = [stop]
        if self._dirty > self._retained:
            start += -start % mmap.PAGESIZE
            stop -= stop % mmap.PAGESIZE
            if start < stop and self._discard(start, stop):
                self._forget(start, stop)

    def _forget(self, start: int, stop: int) -> Iterable[tuple[int, int]]:
        """Counts a range as clean, and gives the parts of it that were not."""
        first, last = bisect_right(self._stops, start), bisect_left(self._starts, stop)
        if first == last:
            return []
        starts, stops = self._starts[first:last], self._stops[first:last]
        del self._starts[first:last], self._stops[first:last]
        if stops[-1] > stop:
            self._starts.insert(first, stop)
            self._stops.insert(first, stops[-1])
            stops[-1] = stop
        if starts[0] < start:
            self._starts.insert(first, starts[0])
            self._stops.insert(first, start)
            starts[0] = start
        self._dirty -= sum(stops) - sum(starts)
        return zip(starts, stops, strict=True)

    def _discard(self, start: int, stop: int) -> bool:
        """Frees whole pages, which then read as zeros; false if the system declines."""
        for advice in (mmap.MADV_REMOVE, mmap.MADV_DONTNEED):
            try:
                self._mapping.madvise(advice, start, stop - start)
            except OSError as error:
                # EINVAL marks a private mapping, the only kind that MADV_DONTNEED zeroes.
                if error.errno != errno.EINVAL:
                    break
            else:
                return True
        return False
