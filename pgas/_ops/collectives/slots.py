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
from ..._raw.buffers import Pinned

_SLOT = 32 * 1024 + 128
_PAYLOAD = 32
_CAPACITY = _SLOT - _PAYLOAD
_LOOKS = 200
"""How often to look for the others on posting: for about as long as it costs to watch for them."""

SIZE = 2 * _SLOT
CAPACITY = _CAPACITY


class SharedSlots:
    def __init__(self, here: Engine, mates: Sequence[int], offsets: Sequence[int]) -> None:
        """`mates` are world ranks, in team order, and `offsets` where their slots are."""
        self.index = mates.index(here.rank)
        self.heaps = [here.space.region(rank).memory for rank in mates]
        self._members = [Pinned(self.heaps[i][at : at + SIZE]) for i, at in enumerate(offsets)]
        self._wakers = [here.routes[rank].waker(rank) for rank in mates if rank != here.rank]
        self.turn = 0
        self._looks = 0 if here.oversubscribed else _LOOKS
        self.holder: Any = None
        """The one collective that may post."""
        self._queue: list[Any] = []
        self.reserved = [offsets[self.index]]
        """What to release from this rank's heap, once no mate will read it again."""
        self.scratch: list[Any] | None = None
        """Each member's room for large arrays: `None` until needed, empty if one had no room."""

    def enqueue(self, user: Any) -> None:
        if self.holder is None:
            self.holder = user
        else:
            self._queue.append(user)

    def leave(self, user: Any) -> None:
        if self.holder is user:
            self.holder = self._queue.pop(0) if self._queue else None
        elif user in self._queue:
            self._queue.remove(user)

    def post(self, number: int, signature: int, payload: bytes) -> bool:
        """Take the next turn. Returns whether everyone has taken it."""
        self.turn += 1
        own, slot = self._members[self.index], (self.turn & 1) * _SLOT
        if 0 < len(payload) <= _CAPACITY:
            own.write(slot + _PAYLOAD, payload)
        own.store_release(slot + 8, number)
        own.store_release(slot + 16, signature)
        own.store_release(slot + 24, len(payload))
        own.store_release(slot, self.turn)
        raw.fence()
        if self.absent() < 0:
            for wake in self._wakers:
                wake()
            return True
        for _ in range(self._looks):  # noqa: SIM110
            if self.absent() < 0:
                return True
        return False

    def absent(self) -> int:
        """The index of a member that has yet to take this turn, or -1."""
        slot = (self.turn & 1) * _SLOT
        for index in range(len(self._members)):
            theirs = self._members[index]
            if theirs.load_acquire(slot) != self.turn:
                return index
        return -1

    def differing(self, number: int, signature: int) -> int:
        """The index of a member that took this turn for another collective, or -1."""
        slot = (self.turn & 1) * _SLOT
        for index in range(len(self._members)):
            theirs = self._members[index]
            if theirs.load_acquire(slot + 8) != number:
                return index
            if theirs.load_acquire(slot + 16) != signature:
                return index
        return -1

    def read(self, own: bytes) -> list[bytes] | None:
        """The turn's payloads, of which this member's was `own`; `None` if one was too long."""
        slot = (self.turn & 1) * _SLOT
        payloads = [own] * len(self._members)
        for index in range(len(self._members)):
            theirs = self._members[index]
            length = theirs.load_acquire(slot + 24)
            if length > _CAPACITY:
                return None
            if index != self.index:
                payloads[index] = theirs.read(slot + _PAYLOAD, length)
        return payloads
