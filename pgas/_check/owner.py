"""A rank as the owner of memory: it keeps each allocation's history, and lands operations.

Everything here needs the engine's lock.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from pgas_transports import raw
from pgas_transports.copy_engine import Memory, decode
from pgas_transports.copy_engine.arrays import opaque

from .._memory.allocator import Allocation
from .._memory.region import Region
from . import clocks, footprints
from .clocks import EMPTY, Clock
from .footprints import Footprint
from .history import WRITE, Access, History, Kind, Race
from .rank import Rank

Record = tuple[Any, ...]
"""An access and its place, as they travel. `record_of` makes one."""

_REMEMBERED = 1024
"""How many deleted allocations can still be named."""


def record_of(
    access: Access, key: int, allocation: Allocation | None, footprint: Footprint, acquires: bool
) -> Record:
    """`key` is the region's. Without `allocation`, it is whichever are there when it arrives."""
    events, clock, kind, description = access
    return events, clock, tuple(kind), description, key, allocation, tuple(footprint), acquires


class Owner:
    def __init__(self, rank: Rank) -> None:
        self._rank = rank
        self._space = rank.engine.space
        self._heap: dict[Allocation, History] = {}
        self._attached: weakref.WeakKeyDictionary[Region, History] = weakref.WeakKeyDictionary()
        self._deleted: dict[Allocation, tuple[History, Access]] = {}
        self._coming: dict[tuple[int, int], dict[tuple[int, int], int]] = {}
        """By region and offset, then by origin and number: how many more reads a flag may miss."""
        self.landings: dict[tuple[int, int], list[Clock]] = {}
        """By origin and token, the clock for each remote completion that has yet to run."""
        rank.handle(self._on_access, self._on_flag, self._on_land, self._on_lock, self._on_unlock)

    def allocated(self, allocation: Allocation, itemsize: int, where: str) -> None:
        self._heap[allocation] = History(*allocation[:2], itemsize, f"the array made {where}")

    def deleted(self, allocation: Allocation, where: str) -> None:
        history, knowledge = self._heap.pop(allocation, None), self._rank.knowledge
        if history is None:
            return
        access = Access((knowledge.now(),), knowledge.tell(), WRITE, f"deleted {where}")
        start, end, size = history.start, history.end, history.itemsize
        if not history.is_untouched():
            whole = footprints.strided(start, ((end - start) // size,), (size,), size)
            self._record(history, access, whole, False)
        self._deleted[allocation] = History(start, end, size, history.name), access
        if len(self._deleted) > _REMEMBERED:
            del self._deleted[next(iter(self._deleted))]

    # Accesses.

    def _on_access(self, peer: int, record: Record) -> Clock:
        return self.record(record)

    def record(self, record: Record) -> Clock:
        """Returns what the access is ordered after, by what it read."""
        events, clock, kind, description, key, allocation, place, acquires = record
        access, footprint = Access(events, clock, Kind(*kind), description), Footprint(*place)
        acquired = EMPTY
        for history, part in self._histories(key, allocation, footprint):
            if history is None:
                self._report_freed(access, allocation, part)
            else:
                acquired = clocks.join(acquired, self._record(history, access, part, acquires))
        if acquires and self._coming:
            self._ask_for_flags(key, footprint.low)
        return acquired

    def _histories(
        self, key: int, allocation: Allocation | None, footprint: Footprint
    ) -> Iterator[tuple[History | None, Footprint]]:
        if key:
            if region := self._space.attached.get(key):
                if region not in self._attached:
                    name = f"an array attached on rank {self._rank.me}"
                    self._attached[region] = History(
                        0, len(region.memory), footprint.itemsize, name
                    )
                yield self._attached[region], footprint
        elif allocation is not None:
            yield self._heap.get(allocation), footprint
        else:  # The runs of one transfer may lie in several.
            found = self._space.allocator.find(footprint.low)
            while found and footprint.low + footprint.itemsize <= found[1] < footprint.high:
                offsets, size = footprint.offsets(), footprint.itemsize
                inside = offsets + size <= found[1]
                yield self._heap.get(found), footprints.scattered(offsets[inside], size)
                footprint = footprints.scattered(offsets[~inside], size)
                found = self._space.allocator.find(footprint.low)
            yield self._heap.get(found) if found and footprint.high <= found[1] else None, footprint

    def _record(self, history: History, access: Access, part: Footprint, acquires: bool) -> Clock:
        try:
            return history.record(access, part, acquires)
        except Race as race:
            elements, old, new = race.args
        self._rank.report(
            f"{_subject(elements, history)} {old.description} and {new.description}, and nothing "
            f"orders the two; {_advice(old, new)}"
        )
        return EMPTY

    def _report_freed(self, access: Access, allocation: Allocation | None, part: Footprint) -> None:
        latest = list(reversed(self._deleted.items()))
        for known, (history, deletion) in latest:
            if known == allocation or (not allocation and known[0] <= part.low < known[1]):
                if not access.precedes(deletion.clock):  # Or else only its news was late.
                    elements = np.unique((part.offsets() - history.start) // history.itemsize)
                    self._rank.report(
                        f"{_subject(elements, history)} {access.description}, but the array was "
                        f"{deletion.description}; delete it only after every access is complete"
                    )
                return
        if not (latest and access.precedes(latest[0][1][1].clock)):
            self._rank.report(
                f"memory that rank {self._rank.me} has deleted is {access.description}"
            )

    # Operations.

    def _on_flag(self, peer: int, number: int, key: int, offset: int, misses: int) -> None:
        """`peer` holds back a write of this word, until someone seems to be polling it."""
        self._coming.setdefault((key, offset), {})[peer, number] = misses

    def _ask_for_flags(self, key: int, offset: int) -> None:
        coming = self._coming.get((key, offset), {})
        for peer, number in list(coming):
            coming[peer, number] -= 1
            if not coming[peer, number]:
                self._rank.send(peer, "polled", number)

    def _on_land(
        self,
        peer: int,
        number: int,
        key: int,
        encoded: bytes,
        action: tuple[Any, ...],
        record: Record | None,
        remote: tuple[int, int, Clock] | None,
    ) -> None:
        """`record` is given unless the access has been announced, or touches nothing."""
        region = self._space.attached.get(key) if key else self._space.own
        if region is None:
            reason = f"rank {self._rank.me} has detached the array that this transfer names"
            self._rank.send(peer, "refused", number, reason)
            return
        layout = decode(encoded, len(region.memory))
        if coming := self._coming.get((key, layout.low)):
            coming.pop((peer, number), None)
            if not coming:
                del self._coming[key, layout.low]
        acquired = EMPTY if record is None else self.record(record)
        data = _apply(region.memory, layout, *action) if layout.size else b""
        if remote is not None:
            token, calls, clock = remote
            self.landings[peer, token] = [clocks.join(clock, acquired)] * calls
        self._rank.send(peer, "landed", number, data, acquired)

    # Locks.

    def _on_lock(self, peer: int, allocation: Allocation, exclusive: bool) -> Clock:
        history = self._heap.get(allocation)
        return EMPTY if history is None else history.locks[exclusive]

    def _on_unlock(self, peer: int, allocation: Allocation, exclusive: bool, clock: Clock) -> None:
        if history := self._heap.get(allocation):
            writers, everyone = history.locks
            writers = clocks.join(writers, clock) if exclusive else writers
            history.locks = writers, clocks.join(everyone, clock)


def _apply(memory: Memory, layout: Any, verb: str, *given: Any) -> bytes:
    """Returns the elements that were read, if any."""
    if verb == "put":
        layout.write(memory, np.frombuffer(given[0], opaque(layout.itemsize)))
        return b""
    old = np.empty(layout.size, opaque(layout.itemsize))
    if verb == "get":
        layout.read(memory, old)
        return old.tobytes()
    op, code, operands, expected, fetches = given
    raw.atomic_each(
        memory, op, code, layout.offsets(), operands, expected, old if fetches else None
    )
    return old.tobytes() if fetches else b""


def _subject(elements: footprints.Array, history: History) -> str:
    return (
        f"{footprints.in_words(elements)} of {history.name} {'are' if elements[1:].size else 'is'}"
    )


def _advice(old: Access, new: Access) -> str:
    if old.kind.atomic and new.kind.atomic:
        return "atomics are atomic only against those of the same dtype"
    return "wait for the first to complete, and between ranks also synchronise, as barrier does"
