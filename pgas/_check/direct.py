"""This rank's own loads and stores, in its memory and in that of its node-mates."""

from __future__ import annotations

from typing import Any

from .._memory.allocator import Allocation
from .._memory.region import Region
from . import footprints
from .clocks import Clock, Event
from .footprints import Array, Footprint
from .history import READ, WRITE, Access, Kind
from .owner import Owner, record_of
from .rank import Rank
from .tracked import Home, SharedArray, track


class Direct:
    def __init__(self, rank: Rank, owner: Owner) -> None:
        self._rank, self._owner = rank, owner
        engine = rank.engine
        heaps = [engine.space.region(peer) for peer in range(engine.size)]
        self._heaps = [heap for heap in heaps if heap.memory is not None]

    def track(self, array: Array, region: Region, allocation: Allocation) -> SharedArray:
        return track(array, Home(region, region.address, allocation, self.touch))

    def home_of(self, array: Array) -> Home | None:
        """That of an array in shared memory, even one that `np.asarray` has made plain."""
        address = footprints.address(array)
        tracked: Any = array if isinstance(array, SharedArray) else array.base
        for region in (*self._heaps, *self._rank.engine.space.attached.values()):
            if region.memory is not None and 0 <= address - region.address < len(region.memory):
                if isinstance(tracked, SharedArray) and tracked.home:
                    return tracked.home
                return Home(region, region.address, None, self.touch)
        return None

    def touch(self, home: Home, footprint: Footprint, writes: bool) -> None:
        """An access by this rank's code, now."""
        rank, region = self._rank, home.region
        if not rank.is_active() or rank.engine.is_interrupted():
            return
        is_flag = not writes and footprint.is_word(region.skew)
        description = f"{'written' if writes else 'read'} {rank.where()}"
        with rank.engine.lock:
            knowledge = rank.knowledge
            access = Access(
                (knowledge.now(),), knowledge.clock, Kind(writes, "", is_flag), description
            )
            record = record_of(access, region.key, home.allocation, footprint, is_flag)
            if region.rank == rank.me:
                knowledge.learn(self._owner.record(record))
            elif not is_flag:
                rank.send(region.rank, "access", record)
        if region.rank != rank.me and is_flag:
            acquired = rank.ask(region.rank, "access", record)
            with rank.engine.lock:
                knowledge.learn(acquired)
        rank.raise_failure()

    def announce(self, owner: int, record: tuple[Any, ...]) -> None:
        """Have an access recorded that acquires nothing. Needs the lock."""
        if owner == self._rank.me:
            self._owner.record(record)
        else:
            self._rank.send(owner, "access", record)

    def use(self, array: Array, writes: bool, event: Event, clock: Clock, call: str) -> bool:
        """A call's access to its buffer, if that is in shared memory, which it returns."""
        home = self.home_of(array)
        if home is None:
            return False
        region = home.region
        description = f"{'written as the out' if writes else 'read as the source'} of {call}"
        for footprint in footprints.of_array(array, home.address):
            kind = WRITE if writes else READ._replace(word=footprint.is_word(region.skew))
            access = Access((event,), clock, kind, description)
            self.announce(
                region.rank, record_of(access, region.key, home.allocation, footprint, False)
            )
        return True
