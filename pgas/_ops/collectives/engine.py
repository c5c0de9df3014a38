"""Keeps a rank's teams, starts their collectives, and hands them their messages."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..._comm.engine import Engine
from ..._comm.poller import Placement
from ..._comm.wire import Payload
from ..._raw import collectives as primitives
from . import collective, messages, slots
from .collective import WORLD, Collective, Group, Message
from .messages import BODY, HEADER, READY, RETIRED, STALLED
from .mismatch import MismatchDetector
from .signatures import LEAVING_SIGNATURE
from .slots import SharedSlots
from .streams import EagerWindow

_POST, _READY, _BODY = messages.POST, READY, BODY
_ID_AT, _NUMBER_AT = messages.ID_AT, messages.NUMBER_AT
_SIGNATURE_AT, _SENDER_AT = messages.SIGNATURE_AT, messages.SENDER_AT
_HEADER_SIZE = HEADER.size
_LEAVING = LEAVING_SIGNATURE

_STALL = 0.4
"""How many seconds a collective waits, at least, before it asks whether its peers agree."""
_MOST_RETIRED = 256
"""How many destroyed teams are remembered, for the sake of messages that arrive late."""


class CollectiveEngine:
    """Everything here needs the engine's lock, unless it takes it."""

    def __init__(self, here: Engine) -> None:
        self.here = here
        self.founding: tuple[Any, ...] = ()
        self._timed = False
        self.groups: dict[int, Group] = {}
        self.early: dict[int, dict[int, Message]] = {}
        """By team id and number, the messages for collectives that have not started here."""
        self.followers: dict[tuple[int, int], list[Callable[[], None]]] = {}
        """Likewise, what to call once a collective has ended here."""
        self.window = EagerWindow()
        self._surplus = 0
        self._retired: deque[int] = deque()
        self._farewells: Counter[int] = Counter()
        self._unreleased: dict[int, SharedSlots] = {}
        self.detector = MismatchDetector(self)
        for kind in _POST, READY, STALLED:
            here.handle(kind, self._on_message)
        here.handle(BODY, self._on_message, self._place)
        here.handlers[RETIRED] = self._on_retired
        here.abort_hooks.append(self._abort)
        self.world = self.founding_group(WORLD, "the world team", range(here.size))

    # Teams.

    def reserve_slots(self) -> int | None:
        offset: int | None = self.here.space.reserve(slots.SIZE)
        return offset

    def founding_group(self, id: int, name: str, ranks: Sequence[int]) -> Group:
        """A group made as the job opens, when every rank's reservations are still the same."""
        return self.new_group(id, name, ranks, [self.reserve_slots()] * len(ranks))

    def new_group(
        self, id: int, name: str, ranks: Sequence[int], offsets: Sequence[int | None]
    ) -> Group:
        with self.here.lock:
            group = self.groups[id] = Group(self, id, name, ranks, offsets)
            self.detector.admit(group)
        return group

    def end_group(self, group: Group) -> None:
        """Start no more collectives on `group`, and let go of it once its last has finished."""
        with self.here.lock:
            group.ended = True
            self.detector.refuse_early(group)
            if not group.active:
                self._retire(group)

    def _retire(self, group: Group) -> None:
        self._retired.append(group.id)
        if len(self._retired) > _MOST_RETIRED:
            oldest = self._retired.popleft()
            self._surplus += self.groups.pop(oldest).posts
            del self.early[oldest]
        if group.slots:
            self._unreleased[group.id], group.slots = group.slots, None
            for mate in group.plan.mates:
                self.send(group, mate, RETIRED)

    def _on_retired(self, _: int, head: bytes) -> None:
        id = primitives.word_at(head, _ID_AT)
        self._farewells[id] += 1
        shared = self._unreleased.get(id)
        if shared and self._farewells[id] == len(shared.heaps):
            del self._unreleased[id], self._farewells[id]
            for offset in shared.reserved:
                self.here.space.release(offset)

    def send(
        self,
        group: Group,
        peer: int,
        kind: int,
        number: int = 0,
        signature: int = 0,
        text: str = "",
    ) -> None:
        header = HEADER.pack(kind, group.id, number, signature, group.me)
        self.here.endpoint(group.ranks[peer]).post(header, text.encode(errors="replace"))

    def close(self) -> None:
        """The job is over. Takes no lock, which in a forked child might never be released."""
        for group in self.groups.values():
            group.ended = True
            group.slots = None
        self.here.watches.clear()
        self._unreleased.clear()

    def _abort(self, error: BaseException) -> None:
        for group in self.groups.values():
            for c in group.active.values():
                c.completion._failed(error)

    # A collective's life.

    def start(self, c: Collective) -> None:
        group = c.group
        c.number = group.started
        group.started += 1
        if group.slots is not None and c.call.meets:
            group.slots.enqueue(c)
        if group.broken is not None and group.fails(c.number):
            c.fail(self.detector.report(group))
        early = group.early.pop(c.number, None) if group.early else None
        while early is not None:
            message, early = early, early.next
            message.next = None
            self._deliver(c, message)
        c.resume()
        if not c.ended:
            c.enlist()
            if not self._timed:
                self._timed = True
                self.here.after(_STALL, self._probe_stalled)

    def after_ending(self, group: Group, number: int) -> None:
        """That collective has ended, and may have followers or be its team's last."""
        for follower in self.followers.pop((group.id, number), ()):
            self.here.soon(follower)
        if group.ended and not group.active:
            self._retire(group)

    def is_busy(self) -> bool:
        return any([group.active for group in self.groups.values()])  # noqa: C419

    def surplus(self) -> int:
        """Posts sent, less those received, leaving's own aside: in sum, those in flight."""
        return self._surplus + sum([group.posts for group in self.groups.values()])

    def follow(self, id: int, number: int, callback: Callable[[], None]) -> None:
        """Call `callback`, under the lock, once that collective has ended here."""
        with self.here.lock:
            group = self.groups.get(id)
            if (
                group
                and (number < group.started or group.fails(number))
                and number not in group.active
            ):
                callback()
            else:
                self.followers.setdefault((id, number), []).append(callback)

    # Progress.

    def _probe_stalled(self) -> None:
        self._timed = self.is_busy()
        if self._timed:
            self.detector.probe_stalled()
            self.here.after(_STALL, self._probe_stalled)

    def _on_message(self, _: int, head: bytes, body: Payload | None = None) -> None:
        id, number = primitives.word_at(head, _ID_AT), primitives.word_at(head, _NUMBER_AT)
        signature = primitives.word_at(head, _SIGNATURE_AT)
        kind, peer = head[0], primitives.word_at(head, _SENDER_AT)
        if kind == _POST:
            if signature != _LEAVING:
                self._surplus -= 1
        elif kind == _READY and self.window.repay((id, number, signature, peer)):
            return
        payload = head[_HEADER_SIZE:] if body is None else bytes(body)
        self._route(id, number, collective.message(kind, signature, peer, payload))

    def _route(self, id: int, number: int, message: Message) -> None:
        group = self.groups.get(id)
        if group is None:
            early = self.early.setdefault(id, {})
        elif number < group.started and (c := group.active.get(number)) is not None:
            self._deliver(c, message)
            c.resume()
            return
        elif number < group.started or group.ended or group.fails(number):
            self.detector.judge(group, number, message)
            return
        else:
            early = group.early
        first = early.setdefault(number, message)
        if first is not message:
            collective.chained(first, message)

    def _deliver(self, c: Collective, message: Message) -> None:
        if message.signature != c.call.signature:
            c.enlist()
            self.detector.judge(c.group, c.number, message)
        elif message.kind == _POST:
            c.accept(message)
        elif message.kind == _READY:
            c.streams().ready(message.peer)
        elif message.kind == _BODY:
            c.streams().arrived(message.peer, message.data[0], message.data[1])

    def _place(self, _: int, head: bytes, nbytes: int) -> Placement:
        kind, id, number, signature, peer = HEADER.unpack_from(head)
        serial = primitives.word_at(head, _HEADER_SIZE)
        group = self.groups.get(id)
        c = None if group is None else group.active.get(number)
        if c is not None and signature == c.call.signature:
            placement: Placement | None = c.streams().place(peer, serial, nbytes)
            if placement is not None:
                return placement
        buffer = np.empty(nbytes, np.uint8).data
        message = collective.message(kind, signature, peer, (serial, buffer))
        return buffer, partial(self._route, id, number, message)
