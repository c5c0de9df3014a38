"""A team's board: how its members on one node meet without messages.

Each member has two slots in its own heap, which it alone writes. Words are native uint64:

    0   turn        how many posts the member has made; stored last, with release
    8   number      which of the team's collectives this is, from 0
    16  signature   see `calls.sign`
    24  length      of the payload; more than CAPACITY if it was left out for being so
    32  payload

Turn `t` uses slot `t % 2`. A member posts, makes a full fence, and looks at every slot until all
show `t`. Whoever finds them all there at its first look may have been last, so it wakes the others.
A member reads turn `t` before it posts `t + 1`, and posts `t + 2` only after seeing every `t + 1`,
so no slot is overwritten while someone reads it.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from struct import Struct
from typing import TYPE_CHECKING, Final

from pgas_transports.atomics import fence, load_acquire, store_release

from ..._comm.engine import Engine
from ..._comm.wire import Payload

if TYPE_CHECKING:
    from .collective import Collective

SLOT: Final = 32 * 1024 + 128
BOARD: Final = 2 * SLOT
_PAYLOAD: Final = 32
CAPACITY: Final = SLOT - _PAYLOAD

_STAMP: Final = Struct("=QQQ")


class Board:
    __slots__ = (
        "_seen",
        "heaps",
        "index",
        "queue",
        "reserved",
        "scratch",
        "slots",
        "turn",
        "wakers",
    )

    def __init__(self, here: Engine, mates: Sequence[int], offsets: Sequence[int]) -> None:
        """`mates` are world ranks, in team order, and `offsets` where their slots are."""
        self.index = mates.index(here.rank)
        self.heaps = [memoryview(here.space.region(rank).bytes or b"") for rank in mates]
        self.slots = tuple(
            tuple(
                heap[at + half : at + half + SLOT]
                for heap, at in zip(self.heaps, offsets, strict=True)
            )
            for half in (0, SLOT)
        )
        """By the turn's parity, then by member."""
        routes = ((rank, here.routes.get(rank)) for rank in mates)
        self.wakers = tuple(route.waker(rank) for rank, route in routes if route)
        self.turn = 0
        self._seen = len(mates)
        self.queue: deque[Collective] = deque()
        """The collectives that need the board, oldest first. Only the first may post."""
        self.reserved = [offsets[self.index]]
        """What to release from this rank's heap, once no mate will read it again."""
        self.scratch: list[memoryview] | None = None
        """Each member's room for large arrays: `None` until needed, empty if one had no room."""

    def post(self, number: int, signature: int, payload: Payload) -> bool:
        """Take the next turn. Returns whether everyone has taken it."""
        self.turn = turn = self.turn + 1
        slot = self.slots[turn & 1][self.index]
        length = len(payload)
        # A shortcut may have posted this already, and `pack_into` would blank it for a moment.
        slot[8:_PAYLOAD] = _STAMP.pack(number, signature, length)
        if 0 < length <= CAPACITY:
            slot[_PAYLOAD : _PAYLOAD + length] = payload
        store_release(slot, 0, turn)
        fence()
        self._seen = 0
        if self.absent() is not None:
            return False
        for wake in self.wakers:
            wake()
        return True

    def absent(self) -> int | None:
        """The index of a member that has yet to take this turn."""
        turn = self.turn
        slots = self.slots[turn & 1]
        for index in range(self._seen, len(slots)):
            if load_acquire(slots[index], 0) != turn:
                self._seen = index
                return index
        self._seen = len(slots)
        return None

    def read(self, number: int, signature: int) -> list[Payload] | int:
        """The turn's payloads, or none if one was too long; or else which member differs."""
        payloads: list[Payload] = []
        fitted = True
        for index, slot in enumerate(self.slots[self.turn & 1]):
            their_number, their_signature, length = _STAMP.unpack_from(slot, 8)
            if their_signature != signature or their_number != number:
                return index
            if length > CAPACITY:
                fitted = False
            else:
                payloads.append(slot[_PAYLOAD : _PAYLOAD + length].tobytes() if length else b"")
        return payloads if fitted else []
