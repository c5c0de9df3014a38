"""Shared and exclusive locks, granted in the order asked, that their owner need not serve.

A lock is a bakery in its owner's heap: a ticket counter, and a slot for each member. A request is a
ticket in the member's slot, and has its turn once no earlier one conflicts with it. Releasing and
withdrawing are the same act: clearing the slot.

Only a member's *agent* writes its slot: the member itself if it shares the owner's memory, and
otherwise the owner's internal progress. Whoever changes a slot then wakes the agents whose turn it
is, so a rank of the owner's node never waits for the owner. The slots always say who holds the
lock, and who waits for it in what order.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from pgas_transports import raw
from pgas_transports.atomics import TYPES, Op

from .._async.future import Future
from .._raw.buffers import Pinned
from . import wire
from .endpoint import Operation
from .engine import Engine
from .wire import Malformed

# A slot is 0 or `ticket << 3 | state | exclusive`, so that sorting slots gives the queue.
_EXCLUSIVE = 1
_CHOOSING = 2
_WAITING = 4
_HELD = 6
_STATE = 6

_ADD, _UINT64 = Op.ADD.value, TYPES.index(np.dtype(np.uint64))
_ONE = np.ones(1, np.uint64)
_pack = wire.LOCKING.pack
_unpack = wire.LOCKING.unpack


def words(members: int) -> int:
    """A lock begins as this many zeros: the counter, the slots, and the rank of each's agent."""
    return 1 + 2 * members


def requests(lock: list[int]) -> list[tuple[int, bool, bool]]:
    """From a lock's words, in the order asked: member, whether exclusive, and whether held."""
    slots = sorted(zip(lock[1:], range(len(lock) // 2), strict=False))
    return [(at, bool(word & _EXCLUSIVE), word & _STATE == _HELD) for word, at in slots if word]


class Lock:
    """One member's slot in one lock. Its private methods need the engine's lock."""

    def __init__(self, engine: Engine, owner: int, offset: int, members: int, slot: int) -> None:
        self._engine = engine
        self._locks: Locks = engine.locks
        self._memory = engine.space.region(owner).memory
        if self._memory is not None:
            self._words = Pinned(self._memory)
        self._key = owner, offset, slot
        self.owner = owner
        self._offset = offset
        self._members = members
        self._slot = slot
        self._exclusive = self._joining = False
        self._id = 0  # That of its request, if it came or went by message.
        self._asker = engine.rank
        self._granted: Future[None] | None = None

    def acquire(self, exclusive: bool, granted: Future[None]) -> None:
        """Ask for it. `release` must follow, whether or not it is granted."""
        self._exclusive = exclusive
        self._granted = granted
        self._engine.commit(self._ask if self._memory is None else self._join)

    def release(self) -> None:
        """Let go of it, or stop waiting for it. Flushing its owner shows when that is done."""
        self._engine.commit(self._ask_to_leave if self._memory is None else self._leave)

    def rival(self, exclusive: bool) -> int:
        """The slot of a conflicting holder, or -1 if none can be seen without a message."""
        if self._memory is not None:
            for slot in range(self._members):
                word = self._load(1 + slot)
                if word & _STATE == _HELD and (exclusive or word & _EXCLUSIVE):
                    return slot
        return -1

    # From another node.

    def _head(self, kind: int, id: int, slot: int) -> bytes:
        return _pack(kind, id, self.owner, self._offset, self._members, slot, self._exclusive)

    def _ask(self) -> None:
        self._locks.last_id += 1
        self._id = self._locks.last_id
        self._locks.waiting[self._key] = self
        # Fences hold it as they do a release, so that it cannot overtake the last one.
        request = self._head(wire.LOCK, self._id, self._slot)
        self._engine.endpoint(self.owner).admit(partial(self._send, request))

    def _send(self, head: bytes) -> None:
        self._engine.endpoint(self.owner).send(head)

    def _ask_to_leave(self) -> None:
        self._locks.waiting.pop(self._key, None)
        self._engine.endpoint(self.owner).submit(_Release(self))

    # As the agent.

    def _load(self, index: int) -> int:
        return self._words.load_acquire(self._offset + 8 * index)

    def _store(self, index: int, word: int) -> None:
        self._words.store_release(self._offset + 8 * index, word)

    def _set(self, word: int) -> None:
        self._store(1 + self._slot, word)
        raw.fence()  # Of two agents that each store and then look, one sees the other.

    def _join(self) -> None:
        self._joining = True
        self._store(1 + self._members + self._slot, self._engine.rank)
        # Until its ticket shows, the slot claims the earliest that it could get. So it holds back
        # whoever might be behind it, and nobody who is surely ahead.
        self._set(self._load(0) << 3 | _CHOOSING | self._exclusive)
        raw.atomic(self._memory, self._offset, 1, _ADD, _UINT64, _ONE, None, self._locks.ticket)
        self._set(raw.load_acquire(self._locks.ticket, 0) << 3 | _WAITING | self._exclusive)
        self._pass_on(True)
        if self._joining:
            self._joining = False
            self._locks.waiting[self._key] = self

    def _leave(self) -> None:
        if self._locks.waiting:
            self._locks.waiting.pop(self._key, None)
        self._set(0)
        self._pass_on(True)

    def _pass_on(self, tell_agents: bool) -> None:
        """Grant the requests whose turn it is, of which this rank is the agent."""
        # Slots are read one by one, and may miss a ticket drawn meanwhile, but none drawn before.
        first = first_exclusive = unseen = self._load(0) << 3
        for slot in range(self._members):
            word = self._load(1 + slot)
            if word:
                first = min(first, word)
                if word & _EXCLUSIVE:
                    first_exclusive = min(first_exclusive, word)
        if first == unseen:
            return
        for slot in range(self._members):
            word = self._load(1 + slot)
            due = word == first if word & _EXCLUSIVE else word < first_exclusive
            if not due or word & _STATE != _WAITING:
                continue
            waiter: Lock | None = self
            if self._joining and slot == self._slot:
                self._joining = False
            else:
                waiter = self._locks.waiting.pop((self.owner, self._offset, slot), None)
            if waiter is not None:
                self._store(1 + slot, word | _HELD)
                waiter._grant()
            elif tell_agents:
                agent = self._engine.endpoint(self._load(1 + self._members + slot))
                agent.send(self._head(wire.TURN, 0, slot))

    def _grant(self) -> None:
        if self._granted is None:
            self._engine.endpoint(self._asker).send(self._head(wire.LOCKED, self._id, self._slot))
        else:
            self._granted._done(None)


class Locks:
    """This rank as a member, and as an agent."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.last_id = 0
        self.ticket = np.empty(1, np.uint64)
        self.waiting: dict[tuple[int, int, int], Lock] = {}
        """By owner, offset and slot: the ungranted requests that this rank made or is agent of."""
        engine.handle(wire.LOCK, self._on_lock)
        engine.handle(wire.UNLOCK, self._on_unlock)
        engine.handle(wire.LOCKED, self._on_locked)
        engine.handle(wire.TURN, self._on_turn)

    def _read(self, peer: int, head: bytes) -> Lock:
        _, id, owner, offset, members, slot, exclusive = _unpack(head)
        if slot < members and owner < self._engine.size and offset < 1 << 62 and not offset % 8:
            lock = Lock(self._engine, owner, offset, members, slot)
            if lock._memory is not None and offset + 8 * words(members) <= raw.nbytes(lock._memory):
                lock._id, lock._asker, lock._exclusive = id, peer, exclusive
                return lock
        raise Malformed(
            f"rank {peer} named slot {slot} of a lock of {members} at offset {offset} of rank "
            f"{owner}, which is not on this node"
        )

    def _find(self, key: tuple[int, int, int]) -> Lock | None:
        return self.waiting.get(key)

    def _on_lock(self, peer: int, head: bytes) -> None:
        self._read(peer, head)._join()

    def _on_unlock(self, peer: int, head: bytes) -> None:
        self._read(peer, head)._leave()
        # As a ping, it is answered in the same message as the puts before it.
        self._engine.handlers[wire.PING](peer, head[: wire.ID.size])

    def _on_locked(self, peer: int, head: bytes) -> None:
        _, id, owner, offset, _, slot, _ = _unpack(head)
        lock = self._find((owner, offset, slot))
        if lock is not None and lock._id == id:  # Or else it was withdrawn.
            del self.waiting[lock._key]
            lock._grant()

    def _on_turn(self, peer: int, head: bytes) -> None:
        # The news may be of a request since withdrawn, even for a lock since freed.
        lock = self._find(self._read(peer, head)._key)
        if lock is not None:
            lock._pass_on(False)


class _Release(Operation):
    """The operation that clears a slot on another node, behind all ordered ones before it."""

    def __init__(self, lock: Lock) -> None:
        self.load = 0
        self.ordered = True
        self._lock = lock

    def start(self) -> None:
        self.endpoint.send(self._lock._head(wire.UNLOCK, self.id, self._lock._slot))
