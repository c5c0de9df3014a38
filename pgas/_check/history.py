"""What has been done to each element of one allocation, as far as a later access could race it.

Each cell of a shadow array names a *state*: the accesses that no later one has made redundant.
Cells that have had the same accesses share a state, so the work in Python is for each state, and
not for each element. Accesses may be recorded in any order, since each has its own clock.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from . import clocks
from .clocks import EMPTY, Clock, Event
from .footprints import Array, Footprint


class Kind(NamedTuple):
    writes: bool
    atomic: str = ""
    """The dtype, for an atomic."""
    word: bool = False
    """Whether it is a read, put or atomic of exactly one aligned element of at most 8 bytes."""

    def conflicts_with(self, other: Kind) -> bool:
        if not (self.writes or other.writes) or (self.atomic and self.atomic == other.atomic):
            return False
        return not (self.word and other.word) or (self.writes and other.writes)

    def releases(self) -> bool:
        """Whether a read that sees it is ordered after it."""
        return bool(self.atomic) or (self.word and self.writes)


READ, WRITE = Kind(False), Kind(True)


class Access(NamedTuple):
    events: tuple[Event, ...]
    """It is ordered before whatever knows any one of these."""
    clock: Clock
    kind: Kind
    description: str
    """Such as "written by rput on rank 0 (halo.py:14)"."""

    def precedes(self, clock: Clock) -> bool:
        return any(clocks.knows(clock, event) for event in self.events)


class Race(Exception):
    """Its arguments are the elements' indices, the recorded access and the new one."""


class State(NamedTuple):
    accesses: tuple[Access, ...]
    released: Clock
    """What a flag's reader is ordered after."""


_SPARE_STATES = 64


class History:
    def __init__(self, start: int, end: int, itemsize: int, name: str) -> None:
        self.start, self.end, self.itemsize, self.name = start, end, itemsize, name
        self.locks = EMPTY, EMPTY
        """In a window: the clocks of the exclusive epochs that have ended, and of all."""
        self._unit = itemsize
        self._shadow: Array | None = None
        self._states = {0: State((), EMPTY)}
        self._last_state = 0
        self._sweep_at = _SPARE_STATES

    def record(self, access: Access, footprint: Footprint, acquires: bool = False) -> Clock:
        """Raises `Race`. If it `acquires`, returns what it is ordered after by what it reads."""
        shadow = self._refined(footprint)
        unit, width = self._unit, footprint.itemsize // self._unit
        first = (footprint.low - self.start) // unit
        key: Array | slice = slice(None)
        if footprint.high - footprint.low == unit:
            cells = shadow[first : first + 1]
        elif footprint.scattered:
            cells = shadow
            key = np.add.outer((footprint.offsets() - self.start) // unit, np.arange(width))
        else:
            size = shadow.itemsize
            strides = *[stride // unit * size for stride in footprint.strides], size
            cells = np.ndarray((*footprint.shape, width), np.int32, shadow, first * size, strides)
        old = cells[key]
        flat = old.ravel()
        starts = None if len(flat) == 1 else np.flatnonzero(flat[1:] != flat[:-1])
        if starts is None or not len(starts):
            found, inverse = [int(flat[0])], None
        else:
            edges = np.concatenate(([0], starts + 1, [len(flat)]))
            distinct, inverse = np.unique(flat[edges[:-1]], return_inverse=True)
            found = distinct.tolist()

        acquired = EMPTY
        if acquires:
            for released in {id(c := self._states[i].released): c for i in found}.values():
                acquired = clocks.join(acquired, released) if acquired else released
            access = access._replace(clock=clocks.join(access.clock, acquired))
        following = self._follow(found, access, footprint)
        if following != found:
            if inverse is None:
                cells[key] = following[0]
            else:
                runs = np.array(following, np.int32)[inverse]
                cells[key] = runs.repeat(edges[1:] - edges[:-1]).reshape(old.shape)
            if len(self._states) > self._sweep_at:
                self._sweep(shadow)
        return acquired

    def is_untouched(self) -> bool:
        return self._shadow is None

    def _refined(self, footprint: Footprint) -> Array:
        """The shadow, with cells that are small enough for `footprint`."""
        unit = math.gcd(self._unit, footprint.unit(self.start))
        if self._shadow is None:
            self._shadow = np.zeros(-(-(self.end - self.start) // unit), np.int32)
        elif unit < self._unit:
            self._shadow = self._shadow.repeat(self._unit // unit)
        self._unit = unit
        return self._shadow

    def _follow(self, found: list[int], new: Access, footprint: Footprint) -> list[int]:
        """The state that `new` leads to from each of those `found`."""
        is_redundant: dict[int, bool] = {}
        made: dict[tuple[int, ...], int] = {}
        joined: dict[int, Clock] = {}
        following = []
        for number in found:
            accesses, released = self._states[number]
            kept: list[Access] = []
            for old in accesses:
                if id(old) not in is_redundant:
                    is_redundant[id(old)] = self._replaces(new, old, footprint)
                if not is_redundant[id(old)]:
                    kept.append(old)
            # Of operations that are never ordered, such as a flood of atomics, two stand for all.
            stream = new.events[0][0]
            alike = [
                i for i, a in enumerate(kept) if a.kind == new.kind and a.events[0][0] == stream
            ]
            if len(alike) > 1:
                del kept[alike[-1]]
            if new.kind.atomic:
                if id(released) not in joined:
                    joined[id(released)] = clocks.join(new.clock, released)
                released = joined[id(released)]
            elif new.kind.writes:
                released = new.clock if new.kind.word else EMPTY
            identity = id(released), *map(id, kept)
            if identity not in made:
                made[identity] = self._add(State((*kept, new), released))
            following.append(made[identity])
        return following

    def _replaces(self, new: Access, old: Access, footprint: Footprint) -> bool:
        """Whether all that could race `old` would race `new` too."""
        if old.precedes(new.clock):
            return new.kind in (old.kind, WRITE)
        if new.kind.conflicts_with(old.kind) and not new.precedes(old.clock):
            raise Race(self._shared(old, footprint), old, new)
        return False

    def _add(self, state: State) -> int:
        while self._last_state in self._states:
            self._last_state = self._last_state % np.iinfo(np.int32).max + 1
        self._states[self._last_state] = state
        return self._last_state

    def _sweep(self, shadow: Array) -> None:
        """Forget the states that no cell has. Done seldom enough to cost little for each."""
        live = {0, int(shadow[0]), *shadow[1:][shadow[1:] != shadow[:-1]].tolist()}
        self._states = {number: self._states[number] for number in live}
        self._sweep_at = 2 * len(live) + _SPARE_STATES + len(shadow) // 4096

    def _shared(self, old: Access, footprint: Footprint) -> Array:
        """The elements of `footprint` that `old` touched."""
        assert self._shadow is not None
        having = [n for n, state in self._states.items() if any(a is old for a in state.accesses)]
        within = np.arange(0, footprint.itemsize, self._unit)
        offsets = np.add.outer(footprint.offsets() - self.start, within).ravel()
        shared = offsets[np.isin(self._shadow[offsets // self._unit], having)]
        return np.unique(shared // self.itemsize)
