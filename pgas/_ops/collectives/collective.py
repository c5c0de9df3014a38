"""One collective in flight, which runs its steps, and the team in whose sequence it stands.

Steps run under the engine's lock, on whichever thread is polling. One that must wait is tried again
at each `resume`. They run no user code: a `result` that might is made on the master persona.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from ..._async.future import Completion
from ..._comm.endpoint import Endpoint
from ..._comm.engine import Engine
from ..._comm.poller import Watch
from ..._comm.registry import Unconstructed
from ..._comm.wire import INLINE
from ..._raw import collectives as primitives
from . import messages, plan, signatures
from .plan import Plan, Schedule
from .schedules import Topology
from .signatures import Site, Terms
from .slots import SharedSlots
from .streams import Streams
from .tasks import TaskWatch

Routine = Iterator[None]
"""Choreography that depends on sizes. It yields whenever it must wait, and then looks again."""

WORLD = 0
"""The id of the world's group."""

_REMEMBERED = 16
_MOST_CALLS = 256

_FLUSH, _MEET, _RUN = plan.FLUSH, plan.MEET, plan.RUN
_SIGNAL, _AWAIT_SIGNAL = plan.SIGNAL, plan.AWAIT_SIGNAL
_NUMBER_AT = messages.NUMBER_AT
_INLINE = INLINE


class Message:
    """One that has come for a collective, and a link in a chain of such. Made by `message`."""

    kind: int
    signature: int
    peer: int
    data: Any
    next: Message | None


def message(kind: int, signature: int, peer: int, data: Any) -> Message:
    made: Message = Message.__new__(Message)
    made.kind, made.signature, made.peer, made.data, made.next = kind, signature, peer, data, None
    return made


def chained(first: Message | None, added: Message) -> Message:
    """The chain from `first`, with one more at its end."""
    if first is None:
        return added
    last = first
    while last.next is not None:
        last = last.next
    last.next = added
    return first


class Call:
    """What is the same each time that a member calls one collective in one way."""

    def __init__(self, group: Group, terms: Terms, steps: Schedule) -> None:
        self.terms = terms
        self.name, self.root, _, self.dtype, self.shape = terms
        self.signature = signatures.sign(terms)
        self.header = messages.HEADER.pack(messages.POST, group.id, 0, self.signature, group.me)
        self.steps = steps
        self.meets = _MEET in [step[0] for step in steps]
        """Whether it needs its turn at the slots."""
        self.runs_ahead = terms.root is not None or "scan" in terms.name
        """Whether a member may finish before another has started."""
        self.is_leaving = terms.name == signatures.LEAVING
        self.op: Any = None
        """For a reduction, its op, if that is built in."""
        self.fold: Any = None
        """For a reduction of plain numbers, how to fold them."""
        self.is_large = False


class Finished:
    """One of a team's latest collectives, kept for naming it in a mismatch."""

    def __init__(self) -> None:
        self.number = -1
        self.call: Any = None
        self.site: Site = None


class Group:
    """Changed only under the engine's lock. Ranks are team ranks, except in `ranks`."""

    def __init__(
        self, engine: Any, id: int, name: str, ranks: Sequence[int], offsets: Sequence[int | None]
    ) -> None:
        """`offsets` says where each member has reserved its slots, if it could."""
        self.engine = engine
        self.here: Engine = engine.here
        self._followers = engine.followers
        self.id = id
        self.name = name
        self.ranks = list(ranks)
        """The members' world ranks."""
        self.size = len(ranks)
        self.me = ranks.index(self.here.rank)
        self.started = 0
        """How many collectives this member has started: the number of the next."""
        self.posts = 0
        """How many it has sent, leaving's own aside."""
        self.active: dict[int, Collective] = {}
        self.early: dict[int, Message] = engine.early.setdefault(id, {})
        """By number, the messages for those that have not started here."""
        self.finished = [Finished() for _ in range(_REMEMBERED)]
        self.context: object = None
        """That of the latest caller. While it stays the same, so does the task."""
        self.tasks = TaskWatch(name)
        self.ended = False
        """Whether the team has been destroyed, or its job left."""
        self.broken: tuple[int, str] | None = None
        """The number of the first collective that members disagreed on, and how."""
        self.latest: dict[str, Call] = {}
        """By name. Programs repeat themselves, and comparing costs less than making a key."""
        self._calls: dict[Any, Call] = {}

        topology = Topology([self.here.nodes[rank] for rank in ranks])
        mates = topology.mates(self.me)
        found: list[Any] = [offsets[mate] for mate in mates]
        self.slots: SharedSlots | None = None
        if len(mates) > 1 and None not in found:
            self.slots = SharedSlots(self.here, [ranks[mate] for mate in mates], found)
        elif offsets[self.me] is not None:
            self.here.space.release(offsets[self.me])
        self.plan = Plan(topology, self.me, self.slots is not None)

    def call(self, name: str, root: int | None) -> Call:
        """That of a collective with no op."""
        found = self.latest.get(name)
        if found is None or (found.root is not root and found.root != root):
            found = self.known((name, root))
            if found is None:
                found = Call(self, Terms(name, root), self.plan.steps(name, root))
                self.remember((name, root), found)
            self.latest[name] = found
        return found

    def known(self, key: Any) -> Call | None:
        return self._calls.get(key)

    def remember(self, key: Any, call: Call) -> None:
        if len(self._calls) >= _MOST_CALLS:
            self._calls.clear()
        self._calls[key] = call

    def endpoint(self, peer: int) -> Endpoint:
        return self.here.endpoint(self.ranks[peer])

    def fails(self, number: int) -> bool:
        """Whether that collective comes at or after a known mismatch."""
        return self.broken is not None and self.broken[0] <= number


class Collective(Watch):
    """As it stands, a barrier. Subclasses add the steps that carry values."""

    number: int
    site: Site
    completion: Completion
    parts: list[bytes]

    def set_up(self, group: Group, call: Call) -> None:
        self.group = group
        self.call = call
        self.steps = call.steps
        self.has_result = False
        self.borrows = False
        """Whether the user's input is read after the call."""
        self.awaited = -1
        """The member whose post it needs next."""
        self.probed: set[int] | None = None
        """Once it has stalled, the members that have been told."""
        self._next = 0
        self._inbox: Message | None = None
        self._streams: Streams | None = None
        self._routine: Routine | None = None
        self._running = self._suspended = self._posted = self._watching = self._listed = False
        self.ended = False

    # What subclasses say.

    def step(self, action: int, peer: int, argument: Any) -> bool:
        """Take a step that carries values. Returns false if it has to wait."""
        raise NotImplementedError

    def routine(self) -> Routine:
        raise NotImplementedError

    def result(self) -> Any:
        raise NotImplementedError

    def is_plain(self) -> bool:
        """Whether `result` runs no user code, so that any thread may make it."""
        return True

    # Running.

    def enlist(self) -> None:
        """Be among the team's `active`, which one that ends as it starts never needs."""
        if not (self._listed or self.ended):
            self._listed = True
            self.group.active[self.number] = self

    def resume(self) -> None:
        if self._running or self._suspended:
            return
        self._running = True
        while self._next < len(self.steps):
            action, peer, argument = self.steps[self._next]
            if not self._try(action, peer, argument):
                self._running = False
                return
            self._next += 1
        if not self.has_result:
            self.completion._done(None)
        elif self.is_plain():
            try:
                value = self.result()
            except Exception as error:
                self.completion._failed(error)
            else:
                self.completion._done(value)
        else:
            self.group.here.master._post(_conclude, self)
        self._end()

    def _try(self, action: int, peer: int, argument: Any) -> bool:
        if action == _MEET:
            slots = self.group.slots
            assert slots is not None
            own = b"" if peer < 0 else self.parts[peer]
            if not self.meet(own):
                return False
            posted = None if peer < 0 else slots.read(own)
            self.leave_slots()
            if posted is not None:
                self.parts = posted
                self._next += argument
        elif action == _SIGNAL:
            self.post(peer, b"")
        elif action == _AWAIT_SIGNAL:
            return self.take(peer) is not None
        elif action == _FLUSH:
            return not self.group.here.unfinished or self._flush()
        elif action == _RUN:
            if self._routine is None:
                self._routine = self.routine()
            return next(self._routine, True) is not None
        else:
            return self.step(action, peer, argument)
        return True

    def _flush(self) -> bool:
        here, ranks = self.group.here, self.group.ranks
        members = [endpoint for endpoint in here.unfinished if endpoint.rank in ranks]
        if members:
            self._next += 1
            self.suspend()
            here.when_flushed(members, self.proceed)
        return not members

    def suspend(self) -> None:
        """Take no step until `proceed`."""
        self._suspended = True

    def proceed(self) -> None:
        self._suspended = False
        self.resume()

    def fail(self, error: BaseException) -> None:
        self._running = True  # So that later events are ignored.
        if self._watching:
            self.group.here.watches.remove(self)
            self._watching = False
        if self.group.slots is not None:
            self.group.slots.leave(self)
        self.completion._failed(error)
        self._end()

    def _end(self) -> None:
        group = self.group
        self._streams = self._routine = None  # Cycles would keep the user's arrays alive.
        self.ended = True
        if self._listed:
            del group.active[self.number]
        record = group.finished[self.number % _REMEMBERED]
        record.number, record.call, record.site = self.number, self.call, self.site
        if group._followers or group.ended:
            group.engine.after_ending(group, self.number)

    def retry_when_made(self, retry: Callable[[Any], None], missing: Unconstructed) -> None:
        """Have the master persona call `retry(self)` once what is missing has been made."""
        here = self.group.here
        here.registry.defer(missing.name, partial(here.master._post, retry, self))

    def waits_for(self) -> list[int]:
        """The members that have yet to do something for it."""
        peers = [] if self.awaited < 0 else [self.awaited]
        slots = self.group.slots
        late = slots.absent() if self._watching and slots is not None else -1
        if late >= 0:
            peers.append(self.group.plan.mates[late])
        return peers if self._streams is None else peers + self._streams.waits_for()

    # Messages.

    def header(self, kind: int) -> bytes:
        group = self.group
        return messages.HEADER.pack(kind, group.id, self.number, self.call.signature, group.me)

    def post(self, peer: int, payload: bytes) -> None:
        if not self.call.is_leaving:
            self.group.posts += 1
        endpoint, fits = self.group.endpoint(peer), len(payload) <= _INLINE
        head = primitives.with_word(
            self.call.header, _NUMBER_AT, self.number, payload if fits else b""
        )
        if fits:
            endpoint.send(head)
        else:
            endpoint.send_body(head, payload)

    def accept(self, posted: Message) -> None:
        self._inbox = chained(self._inbox, posted)

    def take(self, peer: int) -> bytes | None:
        """The next payload that `peer` posted, if it has come."""
        previous, found = None, self._inbox
        while found is not None and found.peer != peer:
            previous, found = found, found.next
        if found is None:
            self.awaited = peer
            return None
        if previous is None:
            self._inbox = found.next
        else:
            previous.next = found.next
        self.awaited = -1
        payload: bytes = found.data
        return payload

    def streams(self) -> Streams:
        if self._streams is None:
            self._streams = Streams(self)
        return self._streams

    # Shared slots.

    def meet(self, payload: bytes) -> bool:
        """Take a turn at the slots: call it until it says that everyone has."""
        slots = self.group.slots
        assert slots is not None
        if self._watching or slots.holder is not self:
            return False
        if not self._posted:
            self._posted = True
            if not slots.post(self.number, self.call.signature, payload):
                self._watching = True
                self.group.here.watches.append(self)
                return False
        other = slots.differing(self.number, self.call.signature)
        if other >= 0:  # It stays here until the team breaks.
            self.awaited = self.group.plan.mates[other]
            self.enlist()
            self.group.engine.detector.probe(self)
            return False
        self._posted = False
        return True

    def is_due(self) -> bool:
        slots = self.group.slots
        return self._watching and slots is not None and slots.absent() < 0

    def run(self) -> None:
        self._watching = False
        self.group.here.watches.remove(self)
        self.resume()

    def leave_slots(self) -> None:
        slots = self.group.slots
        if slots is not None:
            slots.leave(self)
            if slots.holder is not None:
                self.group.here.soon(slots.holder.resume)


def _conclude(c: Collective) -> None:
    """On the master persona, without the lock."""
    try:
        value = c.result()
    except Unconstructed as missing:
        c.retry_when_made(_conclude, missing)
    except Exception as error:
        c.completion._fail(error)
    else:
        c.completion._succeed(value)
