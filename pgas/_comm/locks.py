"""Shared and exclusive locks, granted in the order asked, that their owner need not serve.

A lock is a bakery in its owner's heap: a ticket counter, and a slot for each member. A request is a
ticket in the member's slot, and has its turn once no earlier one conflicts with it. Releasing and
withdrawing are the same act: clearing the slot.

Only a member's *agent* writes its slot: the member itself if it shares the owner's memory, and
otherwise the owner's internal progress. Whoever changes a slot then wakes the agents whose turn it
is, so a rank of the owner's node never waits for the owner.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import Final, NamedTuple

import numpy as np

from pgas_transports import atomics

from .._memory.space import AddressSpace
from . import wire
from .endpoint import Operation
from .engine import Engine
from .wire import Malformed

# A slot is 0 or `ticket << 3 | state | exclusive`, so that sorting slots gives the queue.
_EXCLUSIVE: Final = 1
_CHOOSING: Final = 2
_WAITING: Final = 4
_HELD: Final = 6
_STATE: Final = 6

_UINT64: Final = atomics.TYPES.index(np.dtype(np.uint64))
_FIRST, _ONE = np.zeros(1, np.int64), np.ones(1, np.uint64)


class Lock(NamedTuple):
    """Where a lock is. It begins as `words(members)` zeroed words."""

    owner: int
    offset: int
    members: int

    @staticmethod
    def words(members: int) -> int:
        return 1 + 2 * members


class Bakery:
    """The words of one lock: the counter, the slots, and the rank of each slot's agent."""

    __slots__ = ("_members", "_words")

    def __init__(self, memory: memoryview, lock: Lock) -> None:
        self._members = lock.members
        self._words = memory[lock.offset : lock.offset + 8 * Lock.words(lock.members)].cast("Q")

    def _set(self, slot: int, word: int) -> None:
        atomics.store_release(self._words, 8 + 8 * slot, word)
        atomics.fence()  # Of two agents that each store and then look, one sees the other.

    def _slots(self) -> list[int]:
        return self._words[1 : 1 + self._members].tolist()

    def agent(self, slot: int) -> int:
        return self._words[1 + self._members + slot]

    def join(self, slot: int, exclusive: bool, agent: int) -> None:
        words, ticket = self._words, np.empty(1, np.uint64)
        words[1 + self._members + slot] = agent
        # Until its ticket shows, the slot claims the earliest that it could get. So it holds back
        # whoever might be behind it, and nobody who is surely ahead.
        self._set(slot, words[0] << 3 | _CHOOSING | exclusive)
        atomics.apply(words, atomics.Op.ADD, _UINT64, _FIRST, _ONE, None, ticket)
        self._set(slot, ticket.item() << 3 | _WAITING | exclusive)

    def hold(self, slot: int) -> None:
        self._set(slot, self._words[1 + slot] | _HELD)

    def leave(self, slot: int) -> None:
        self._set(slot, 0)

    def due(self) -> Iterator[int]:
        """The slots that wait, and whose turn it is."""
        # Slots are read one by one, and may miss a ticket drawn meanwhile, but none drawn before.
        drawn = atomics.load_acquire(self._words, 0)
        queue = sorted([(word, slot) for slot, word in enumerate(self._slots()) if word])
        for position, (word, slot) in enumerate(queue):
            if word >> 3 >= drawn or (word & _EXCLUSIVE and position):
                return
            if word & _STATE == _WAITING:
                yield slot
            if word & _EXCLUSIVE:
                return

    def rival(self, exclusive: bool) -> int | None:
        """The slot of a holder with whom such a request would conflict."""
        for slot, word in enumerate(self._slots()):
            if word & _STATE == _HELD and (exclusive or word & _EXCLUSIVE):
                return slot
        return None


class Locks:
    """This rank as a member, and as an agent."""

    def __init__(self, engine: Engine, space: AddressSpace) -> None:
        self._engine = engine
        self._space = space
        self._new_id = count(1).__next__
        self._waiting: dict[tuple[Lock, int], Callable[[], None]] = {}
        """By lock and slot: the requests, not yet granted, of which this rank is the agent."""
        self._asked: dict[Lock, tuple[int, Callable[[], None]]] = {}
        """This rank's requests to other nodes, with their ids."""
        engine.handlers[wire.LOCK] = self._on_lock
        engine.handlers[wire.UNLOCK] = self._on_unlock
        engine.handlers[wire.LOCKED] = self._on_locked
        engine.handlers[wire.TURN] = self._on_turn

    def acquire(self, lock: Lock, slot: int, exclusive: bool, granted: Callable[[], None]) -> None:
        """Ask for `lock`. `granted` runs under the engine's lock. `release` must follow."""
        with self._engine.lock:
            if bakery := self._bakery(lock):
                self._join(bakery, lock, slot, exclusive, granted)
                return
            id, endpoint = self._new_id(), self._engine.endpoint(lock.owner)
            self._asked[lock] = id, granted
            # Fences hold it as they do a release, so that it cannot overtake the last one.
            endpoint.admit(
                partial(endpoint.send, wire.LOCKING.pack(wire.LOCK, id, *lock, slot, exclusive))
            )

    def release(self, lock: Lock, slot: int) -> None:
        """Let go of `lock`, or stop waiting for it. Flushing its owner shows when that is done."""
        with self._engine.lock:
            if bakery := self._bakery(lock):
                self._leave(bakery, lock, slot)
                return
            self._asked.pop(lock, None)
            self._engine.endpoint(lock.owner).submit(_Release(lock, slot))

    def rival(self, lock: Lock, exclusive: bool) -> int | None:
        """The slot of a conflicting holder, if one can be seen without a message."""
        bakery = self._bakery(lock)
        return bakery.rival(exclusive) if bakery else None

    def _bakery(self, lock: Lock) -> Bakery | None:
        memory = self._space.region(lock.owner).bytes
        return None if memory is None else Bakery(memory, lock)

    def _join(
        self, bakery: Bakery, lock: Lock, slot: int, exclusive: bool, granted: Callable[[], None]
    ) -> None:
        self._waiting[lock, slot] = granted
        bakery.join(slot, exclusive, self._engine.rank)
        self._pass_on(bakery, lock)

    def _leave(self, bakery: Bakery, lock: Lock, slot: int) -> None:
        self._waiting.pop((lock, slot), None)
        bakery.leave(slot)
        self._pass_on(bakery, lock)

    def _pass_on(self, bakery: Bakery, lock: Lock) -> None:
        for slot in bakery.due():
            if not self._grant(bakery, lock, slot):
                head = wire.LOCKING.pack(wire.TURN, 0, *lock, slot, False)
                self._engine.endpoint(bakery.agent(slot)).send(head)

    def _grant(self, bakery: Bakery, lock: Lock, slot: int) -> bool:
        """Give `slot` its turn, if this rank is its agent."""
        granted = self._waiting.pop((lock, slot), None)
        if granted is None:
            return False
        bakery.hold(slot)
        granted()
        return True

    def _read(self, peer: int, head: bytes) -> tuple[int, Bakery, Lock, int, bool]:
        _, id, *where, slot, exclusive = wire.LOCKING.unpack(head)
        lock = Lock(*where)
        memory = self._space.region(lock.owner).bytes or memoryview(b"")
        if slot >= lock.members or lock.offset + 8 * Lock.words(lock.members) > len(memory):
            raise Malformed(f"rank {peer} named slot {slot} of {lock}, which is not on this node")
        return id, Bakery(memory, lock), lock, slot, exclusive

    def _on_lock(self, peer: int, head: bytes) -> None:
        _, bakery, lock, slot, exclusive = self._read(peer, head)
        answer = partial(self._engine.endpoint(peer).send, wire.KIND.pack(wire.LOCKED) + head[1:])
        self._join(bakery, lock, slot, exclusive, answer)

    def _on_unlock(self, peer: int, head: bytes) -> None:
        id, bakery, lock, slot, _ = self._read(peer, head)
        self._leave(bakery, lock, slot)
        self._engine.endpoint(peer).send(wire.ID.pack(wire.ACK, id))

    def _on_locked(self, peer: int, head: bytes) -> None:
        _, id, *where, _, _ = wire.LOCKING.unpack(head)
        lock = Lock(*where)
        if lock in self._asked and self._asked[lock][0] == id:  # Or else it was withdrawn.
            self._asked.pop(lock)[1]()

    def _on_turn(self, peer: int, head: bytes) -> None:
        _, bakery, lock, slot, _ = self._read(peer, head)
        # The news may be of a request since withdrawn, even for a lock since freed.
        if (lock, slot) in self._waiting and slot in bakery.due():
            self._grant(bakery, lock, slot)


class _Release(Operation):
    """The operation that clears a slot on another node, behind all ordered ones before it."""

    def __init__(self, lock: Lock, slot: int) -> None:
        self.load = 0
        self.ordered = True
        self._lock = lock
        self._slot = slot

    def start(self) -> None:
        self.endpoint.send(wire.LOCKING.pack(wire.UNLOCK, self.id, *self._lock, self._slot, False))
