"""Halo exchange, and its reverse.

In each *round*, a rank sends every neighbour one parcel, and has finished once it has one from
each. It copies them into place itself, so a neighbour that is ahead never writes its halo. Every
neighbour is sent a parcel, if only an empty one, so none can be more than one round ahead.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from pgas_transports import raw

from .._async import completions, job, notifier
from .._async.future import Completion
from .._comm import engine
from .._comm.poller import Watch
from .._errors import CollectiveMismatch
from .._memory.pointer import GlobalPtr
from .._ops.collectives import starting
from .._ops.teams import Team
from .blocks import Array, Blocks
from .decomposition import Decomposition, extent
from .neighbours import borders

_REMOTE = completions.REMOTE
_NO_RESULT = notifier.NO_RESULT
_HEAD = 64
"""Of a slot: the number of its parcel, which is stored last, and then the name of the call."""

_LOOKS = 200
"""How often the call looks for parcels: for about as long as it costs to watch for them."""

Mailboxes = tuple[GlobalPtr, dict[int, tuple[int, int]]]
"""A rank's memory for parcels and, by sender, where its two slots start and the size of one."""


def mailboxes(team: Team, parts: Decomposition, itemsize: int) -> tuple[int, dict[int, Any]]:
    """The bytes that this rank needs for its neighbours on this node, and their slots in those."""
    here, me, size, slots = engine.opened("DistArray"), team.rank_me(), 0, {}
    # Under the checker, all parcels are calls, which it can follow.
    if any(parts.halo) and (here.observer is None or not here.observer.checks):
        for rank, border in borders(parts, me, True).items():
            if rank != me and here.nodes[team[rank]] == here.nodes[here.rank]:
                cells = max([sum([math.prod(extent(box)) for box in boxes]) for boxes in border])
                slots[rank] = size, _HEAD + -(-cells * itemsize // _HEAD) * _HEAD
                size += 2 * slots[rank][1]
    return size, slots


class Link:
    """The way to one neighbour and back. As it stands, a parcel is a remote call."""

    def __init__(self, rank: int, deliver: Callable[[int, bytes, list[Array]], None]) -> None:
        self.rank = rank
        self._deliver = deliver
        self.inbox: deque[tuple[bytes, Sequence[Array]]] = deque()

    def send(self, name: bytes, cells: list[Array]) -> None:
        self._deliver(self.rank, name, cells)

    def has_come(self) -> bool:
        return len(self.inbox) > 0

    def name(self) -> bytes:
        """Of the call that sent the parcel that has come."""
        return self.inbox[0][0]

    def take(self, rooms: list[Array]) -> None:
        """Ends the round, and fills `rooms`, if any, from its parcel."""
        for room, cells in zip(rooms, self.inbox.popleft()[1], strict=False):
            room[...] = cells

    def reset(self) -> None:
        self.inbox.clear()


class SharedLink(Link):
    """Within a node, parcel `n` is stored in slot `n % 2` of the receiver's mailbox.

    A rank sends `n + 2` only once it has `n + 1`, whose sender had then taken `n`.
    """

    def __init__(self, rank: int, own: Array, theirs: Array, wake: Callable[[], None]) -> None:
        self.rank = rank
        self._own, self._theirs, self._wake = own, theirs, wake
        self._size = len(own) // 2
        self._number = self._slot = 0

    def send(self, name: bytes, cells: list[Array]) -> None:
        self._number += 1
        self._slot = (self._number & 1) * self._size
        at = self._slot + _HEAD
        for box in cells:
            raw.store(self._theirs, at, box)
            at += raw.nbytes(box)
        raw.write_bytes(self._theirs, self._slot + 8, name, 0)
        raw.store_release(self._theirs, self._slot, self._number)
        self._wake()

    def has_come(self) -> bool:
        return raw.load_acquire(self._own, self._slot) == self._number

    def name(self) -> bytes:
        return raw.read_bytes(b"", self._own, self._slot + 8, _HEAD - 8)

    def take(self, rooms: list[Array]) -> None:
        at = self._slot + _HEAD
        for room in rooms:
            raw.load(self._own, at, room)
            at += raw.nbytes(room)

    def reset(self) -> None:
        self._number = 0
        raw.store_release(self._own, 0, 0)
        raw.store_release(self._own, self._size, 0)


class Inboxes:
    """What has come on an array's links, and is yet to be taken."""

    def __init__(self, links: dict[int, Link]) -> None:
        self._links = links

    def clear(self) -> None:
        """Starts afresh, after rounds were abandoned. Every member must, while none sends."""
        for link in self._links.values():
            link.reset()


class Plan:
    """One kind of round: for each link, the cells that are sent, and those that are received."""

    def __init__(self, exchanger: Exchanger, corners: bool, fold: np.ufunc | None) -> None:
        name = f"reduce_halo({fold.__name__})" if fold else f"exchange_halo(corners={corners})"
        self.name, self.fold = name.encode().ljust(_HEAD - 8)[: _HEAD - 8], fold
        self.links: list[Link] = []
        self.sent: list[list[Array]] = []
        self.received: list[list[Array]] = []
        blocks = exchanger.blocks
        padded = np.asarray(blocks.own_padded.local())  # The checker is told by `lent` instead.
        for rank, border in borders(blocks.parts, blocks.me, corners).items():
            halo, edge = [padded[box] for box in border.halo], [padded[box] for box in border.edge]
            self.links.append(exchanger.link(rank))
            self.sent.append(edge if fold is None else halo)
            self.received.append(halo if fold is None else edge)
        self.makes_calls = Link in map(type, self.links)

    def has_come(self) -> bool:
        for link in self.links:  # noqa: SIM110
            if not link.has_come():
                return False
        return True


class Exchanger(Watch):
    """The rounds of one array, which run one at a time, on the master persona."""

    def __init__(
        self,
        blocks: Blocks,
        everyones: Sequence[Mailboxes],
        call: Callable[[int, bytes, list[Array]], None],
    ) -> None:
        """`call` has `arrive` called on a neighbour."""
        self.blocks, self._team, self._call = blocks, blocks.team, call
        self._here = engine.opened("DistArray")
        self.rounds: list[tuple[Plan, Completion]] = []
        self._plans: dict[bool | np.ufunc, Plan] = {}
        self._watched: Plan | None = None
        self._links: dict[int, Link] = {blocks.me: Link(blocks.me, self.arrive_from_self)}
        self._inboxes = Inboxes(self._links)
        for rank in everyones[blocks.me][1]:
            own, theirs = _slots(everyones[blocks.me], rank), _slots(everyones[rank], blocks.me)
            peer = blocks.team[rank]
            self._links[rank] = SharedLink(rank, own, theirs, self._here.routes[peer].waker(peer))

    def link(self, rank: int) -> Link:
        if rank not in self._links:
            self._links[rank] = Link(rank, self._call)
        return self._links[rank]

    def start(self, call: str, corners: bool, fold: np.ufunc | None, cx: Any) -> Any:
        """Returns what the user's call returns."""
        starting.enter(call, self._team)
        asked = notifier.checked(call, cx, _REMOTE)
        if asked._blocking:
            raise TypeError(
                f"{call} needs the block until it is complete, so it cannot take {cx!r}"
            )
        completion = notifier.completion_for(call, asked, _NO_RESULT)
        plan = self._plans.get(fold or corners)
        if plan is None:
            plan = self._plans[fold or corners] = Plan(self, corners, fold)
        result = completion._begin()
        if self._here.observer is not None:
            reads, writes = chain(*plan.sent), chain(*plan.received)
            result = self._here.observer.lent(call, asked, result, reads, writes)
        self.rounds.append((plan, completion))
        if len(self.rounds) == 1:
            self._open(plan)
            for _ in range(0 if self._here.oversubscribed or plan.makes_calls else _LOOKS):
                if plan.has_come():
                    break
            self._advance(True)
        return result

    def arrive(self, sender: int, name: bytes, cells: Sequence[Array]) -> None:
        self.link(sender).inbox.append((name, cells))
        self._advance(False)

    def arrive_from_self(self, rank: int, name: bytes, cells: Sequence[Array]) -> None:
        self.link(rank).inbox.append((name, cells))

    def is_due(self) -> bool:
        plan = self._watched
        return plan is not None and plan.has_come()

    def run(self) -> None:
        self._watch(None)
        self._here.master._post(self._advance, False)

    def _watch(self, plan: Plan | None) -> None:
        lock = self._here.lock
        try:
            lock.acquire()
            if self._watched is not None:
                self._here.watches.remove(self)
            self._watched = plan
            if plan is not None:
                self._here.watches.append(self)
                self._here.wake_sleepers()  # One may have slept through the parcel's coming.
        finally:
            lock.release()

    def _open(self, plan: Plan) -> None:
        for index in range(len(plan.links)):
            link = plan.links[index]
            link.send(plan.name, plan.sent[index])
        if plan.makes_calls:
            job.poll()  # Calls are batched, and these should travel while the caller computes.

    def _advance(self, in_call: bool) -> None:
        while self.rounds:
            plan, completion = self.rounds[0]
            if not plan.has_come():
                self._watch(plan)
                return
            if self._watched is not None:
                self._watch(None)
            del self.rounds[0]
            failure = self._land(plan)
            if self.rounds:
                self._open(self.rounds[0][0])
            if failure is not None:
                completion._failed(failure)
            elif in_call:
                completion._done(None, True)
            else:
                completion._succeed(None)

    def _land(self, plan: Plan) -> Exception | None:
        """In rank order, so that sums are repeatable."""
        failure: Exception | None = None
        for link in plan.links:
            if link.name() != plan.name:
                failure = CollectiveMismatch(
                    f"neighbours in a DistArray must make the same calls, but rank "
                    f"{self._here.rank} called {plan.name.decode().strip()} where rank "
                    f"{self._team[link.rank]} called {link.name().decode().strip()}"
                )
        for index in range(len(plan.links)):
            link, rooms = plan.links[index], plan.received[index]
            if failure is not None:
                link.take([])
            elif plan.fold is None:
                link.take(rooms)
            else:
                failure = _fold(plan.fold, link, rooms)
        return failure


def _fold(fold: np.ufunc, link: Link, rooms: list[Array]) -> Exception | None:
    arrived = [np.empty(room.shape, room.dtype) for room in rooms]
    link.take(arrived)
    try:
        for room, cells in zip(rooms, arrived, strict=True):
            fold(room, cells, out=room)
    except Exception as error:  # Such as an overflow, under `np.errstate`.
        return error
    return None


def _slots(mailboxes: Mailboxes, sender: int) -> Array:
    memory, slots = mailboxes
    start, size = slots[sender]
    return memory.local()[start : start + 2 * size]
