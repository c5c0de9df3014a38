"""How a team's members on one node meet without messages.

Each member has two slots in its own heap, which it alone writes. Words are native uint64:

    0   turn        how many posts the member has made; stored last, with release
    8   number      which of the team's collectives this is, from 0
    16  signature   see `signatures.sign`
    24  length      of the payload; more than CAPACITY if it was left out for being so
    32  payload

Turn `t` uses slot `t % 2`. A member posts, makes a full fence, and looks at every slot until all
show `t`. Whoever finds them all there at its first look may have been last, so it wakes the others.
A member reads turn `t` before it posts `t + 1`, and posts `t + 2` only after seeing every `t + 1`,
so no slot is overwritten while someone reads it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pgas_transports import raw

from ..._comm.engine import Engine

_SLOT = 32 * 1024 + 128
_PAYLOAD = 32
_CAPACITY = _SLOT - _PAYLOAD

SIZE = 2 * _SLOT
CAPACITY = _CAPACITY


class SharedSlots:
    def __init__(self, here: Engine, mates: Sequence[int], offsets: Sequence[int]) -> None:
        """`mates` are world ranks, in team order, and `offsets` where their slots are."""
        self.index = mates.index(here.rank)
        self.heaps = [here.space.region(rank).memory for rank in mates]
        self._members = [self.heaps[i][at : at + SIZE] for i, at in enumerate(offsets)]
        self._wakers = [here.routes[rank].waker(rank) for rank in mates if rank != here.rank]
        self.turn = 0
        self.queue: list[Any] = []
        """The collectives that need the slots, oldest first. Only the first may post."""
        self.reserved = [offsets[self.index]]
        """What to release from this rank's heap, once no mate will read it again."""
        self.scratch: list[Any] | None = None
        """Each member's room for large arrays: `None` until needed, empty if one had no room."""

    def post(self, number: int, signature: int, payload: bytes) -> bool:
        """Take the next turn. Returns whether everyone has taken it."""
        self.turn += 1
        own, slot = self._members[self.index], (self.turn & 1) * _SLOT
        if 0 < len(payload) <= _CAPACITY:
            raw.write_bytes(own, slot + _PAYLOAD, payload, 0)
        raw.store_release(own, slot + 8, number)
        raw.store_release(own, slot + 16, signature)
        raw.store_release(own, slot + 24, len(payload))
        raw.store_release(own, slot, self.turn)
        raw.fence()
        if self.absent() >= 0:
            return False
        for wake in self._wakers:
            wake()
        return True

    def absent(self) -> int:
        """The index of a member that has yet to take this turn, or -1."""
        slot = (self.turn & 1) * _SLOT
        for index in range(len(self._members)):
            if raw.load_acquire(self._members[index], slot) != self.turn:
                return index
        return -1

    def differing(self, number: int, signature: int) -> int:
        """The index of a member that took this turn for another collective, or -1."""
        slot = (self.turn & 1) * _SLOT
        for index in range(len(self._members)):
            theirs = self._members[index]
            if raw.load_acquire(theirs, slot + 8) != number:
                return index
            if raw.load_acquire(theirs, slot + 16) != signature:
                return index
        return -1

    def read(self) -> list[bytes]:
        """The turn's payloads, or none if one was too long."""
        slot = (self.turn & 1) * _SLOT
        payloads = []
        for theirs in self._members:
            length = raw.load_acquire(theirs, slot + 24)
            if length > _CAPACITY:
                return []
            payloads.append(raw.read_bytes(b"", theirs, slot + _PAYLOAD, length) if length else b"")
        return payloads
