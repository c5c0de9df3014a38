"""Internal progress: polls the transports, and hands each message to the handler of its kind.

One lock guards the transports and all the state of this layer. Handlers run under it, on whichever
thread is polling, so they only move data and post to personas; they never run user code.
"""

from __future__ import annotations

import itertools
import struct
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import inf
from time import monotonic
from typing import NoReturn

import numpy as np
from trio.lowlevel import enable_ki_protection

from pgas_transports.atomics import load_acquire
from pgas_transports.interface import Channel, Transport

from .._async.passes import protected
from .._async.runtime import Sleeper, runtime
from .._errors import RankFailed
from .._fastpath import new_lock, shortcut
from .._settings import PROTOCOLS, Settings
from .endpoint import Endpoint
from .loopback import Loopback
from .protocols import Selector

Placement = tuple[memoryview, Callable[[], None]]

Flag = tuple[memoryview, int, Callable[[], None]]
"""Shared memory that begins with a uint64, the value awaited there, and what to call then."""


class Malformed(ValueError):
    """A peer sent what no healthy rank would."""


class Endpoints(dict[int, Endpoint]):
    """By world rank. Made on first use."""

    def __init__(self, make: Callable[[int], Endpoint]) -> None:
        self._make = make

    def __missing__(self, rank: int) -> Endpoint:
        return self.setdefault(rank, self._make(rank))


class Engine:
    """The transports' `Receiver`, and the wait loop's `Poller`."""

    __slots__ = (
        "_alarm",
        "_alarm_at",
        "_armed",
        "_chores",
        "_loopback",
        "_placers",
        "_routes",
        "_selectors",
        "_thresholds",
        "_unwoken",
        "always_strong",
        "call_window",
        "copied",
        "counters",
        "direct",
        "endpoints",
        "fences",
        "flags",
        "handlers",
        "idlers",
        "lock",
        "new_id",
        "polls",
        "rank",
        "size",
        "transports",
        "unfinished",
    )

    def __init__(self, rank: int, size: int, settings: Settings) -> None:
        self.rank = rank
        self.size = size
        self.lock = new_lock()
        self.handlers: list[Callable[[int, bytes], None]] = [_unknown_kind] * 256
        self._placers: list[Callable[[int, bytes, int], Placement]] = [_unknown_kind] * 256
        self.new_id = itertools.count(1).__next__

        self.transports: Sequence[Transport] = ()
        self.polls: tuple[Callable[[], bool], ...] = ()
        self.idlers: tuple[Callable[[], bool], ...] = ()
        """With these, a shortcut finds that it need not `poll`."""
        self._routes: Mapping[int, Transport] = {}
        self._loopback = Loopback(rank, self, self._loop_back)
        self._thresholds = settings.thresholds
        self._selectors: dict[Transport | None, Selector] = {}
        self.endpoints = Endpoints(self._new_endpoint)
        self.unfinished: set[Endpoint] = set()
        """The endpoints with one-sided operations pending."""

        self.fences = 0
        self.always_strong = settings.fence == "strong"
        self.call_window = max(1 << 20, min(16 << 20, (128 << 20) // size))
        """A rank may be twice this many bytes of calls ahead of each target."""

        self.direct = 0
        """The counter `protocol.direct`, apart because it is hot and counted without the lock."""
        self.copied: Counter[tuple[int, int]] | None = Counter() if settings.stats else None
        """For `--stats`: the bytes that this rank copied directly, by source and destination."""
        self.counters = Counter({f"protocol.{name}": 0 for name in PROTOCOLS})
        self.counters.update({f"fence.{how}": 0 for how in ("skipped", "weak", "strong")})
        self.counters.update({"epoch.barriers": 0, "epoch.validations": 0})

        self._chores: list[Callable[[], None]] = []
        self.flags: list[Flag] = []
        """Whoever raises one of these must wake this rank."""
        self._alarm: Callable[[], None] | None = None
        self._alarm_at = inf
        self._armed: set[Sleeper] = set()
        self._unwoken: list[Sleeper] = []

    def connect(self, routes: Mapping[int, Transport]) -> None:
        """Begin to use the given transport for each peer."""
        self._routes = routes
        self.transports = tuple(dict.fromkeys(routes.values()))
        self.polls = tuple(transport.poll for transport in self.transports)
        self.idlers = tuple(transport.idle for transport in self.transports)

    def route(self, rank: int) -> Transport | None:
        """The transport that reaches `rank`; `None` for this rank."""
        return self._routes.get(rank)

    def _new_endpoint(self, rank: int) -> Endpoint:
        transport = self.route(rank)
        if transport not in self._selectors:
            kind = None if transport is None else type(transport)
            self._selectors[transport] = Selector.of(kind, self._thresholds)
        selector = self._selectors[transport]
        if transport is None:
            loopback: Channel = self._loopback
            return Endpoint(self, rank, 1, lambda _: loopback, selector)
        return Endpoint(self, rank, transport.lanes, partial(transport.open, rank), selector)

    def _loop_back(self) -> None:
        if len(self._loopback.queue) == 1:
            self.soon(self._loopback.poll)

    def handle(
        self,
        kind: int,
        header: struct.Struct | None,
        handler: Callable[..., None],
        place: Callable[[int, bytes, int], Placement] | None = None,
    ) -> None:
        """Have `handler(peer, head, payload)` receive a kind of message that has a payload.

        A payload that came inside the head is `bytes`. One that came as a body is a writable,
        aligned buffer of its own, unless `place` is given to receive bodies instead. With no
        `header`, a message without a body comes as `handler(peer, head)`, which spares a call.
        """
        skip = header.size if header else 0

        def place_in_new_buffer(peer: int, head: bytes, nbytes: int) -> Placement:
            buffer = np.empty(nbytes, np.uint8).data
            return buffer, lambda: handler(peer, head, buffer)

        def split(peer: int, head: bytes) -> None:
            handler(peer, head, head[skip:])

        self.handlers[kind] = split if header else handler
        self._placers[kind] = place or place_in_new_buffer

    def place(self, peer: int, head: bytes, nbytes: int) -> Placement:
        try:
            return self._placers[head[0]](peer, head, nbytes)
        except struct.error as error:
            raise Malformed(f"rank {peer} sent a header that is cut short: {error}") from None

    def lost(self, peer: int, reason: str) -> None:
        runtime.fail(RankFailed(f"rank {self.rank} lost rank {peer}: {reason}"))

    def soon(self, chore: Callable[[], None]) -> None:
        """Have `chore` run at the end of this poll, or else in the next. Needs the lock."""
        self._chores.append(chore)
        if self._unwoken:
            self.wake_sleepers()

    def set_alarm(self, seconds: float, ring: Callable[[], None]) -> None:
        """Have a poll call `ring` after `seconds`, unless the alarm is set. Needs the lock."""
        if self._alarm is None:
            self._alarm, self._alarm_at = ring, monotonic() + seconds
            self.wake_sleepers()

    @shortcut("poll", protected)
    @enable_ki_protection
    def poll(self) -> bool:
        with self.lock:
            try:
                moved = False
                for poll in self.polls:
                    if poll():
                        moved = True
                if (self._chores or self.flags or self._alarm) and self.attend():
                    moved = True
            except Exception as error:
                self.broke(error)
            if moved and self._unwoken:
                self.wake_sleepers()  # What moved may be what another thread waits for.
        if runtime.failure is not None:
            runtime.poll()
        return moved

    def attend(self) -> bool:
        """The part of a poll that is not the transports'."""
        if self._alarm and monotonic() >= self._alarm_at:
            ring, self._alarm, self._alarm_at = self._alarm, None, inf
            ring()
        for flag in self.flags:
            if load_acquire(flag[0], 0) >= flag[1]:
                self.flags.remove(flag)
                self._chores.append(flag[2])
                break
        chores, self._chores = self._chores, []
        for chore in chores:
            chore()
        return bool(chores)

    def broke(self, error: Exception) -> None:
        """End the job, because a message was lost to `error`."""
        if isinstance(error, Malformed | struct.error | EOFError):  # The last is marshal's.
            cause, error = error, RankFailed(f"rank {self.rank} got a malformed message: {error}")
            error.__cause__ = cause
        runtime.fail(error)

    def descriptors(self) -> list[int]:
        return [transport.fileno() for transport in self.transports]

    def arm(self, sleeper: Sleeper) -> float:
        with self.lock:
            self._armed.add(sleeper)
            self._unwoken.append(sleeper)
            longest = max(self._alarm_at - monotonic(), 0.0)
            for transport in self.transports:
                transport.arm()
                longest = min(longest, transport.max_sleep)
            return longest

    def disarm(self, sleeper: Sleeper) -> None:
        with self.lock:
            self._armed.discard(sleeper)
            if sleeper in self._unwoken:
                self._unwoken.remove(sleeper)
            if not self._armed:
                for transport in self.transports:
                    transport.disarm()

    def wake_sleepers(self) -> None:
        """Have every sleeping thread poll again. Needs the lock."""
        while self._unwoken:
            self._unwoken.pop().ring()

    def holds_outgoing(self) -> bool:
        with self.lock:
            return (
                bool(self._chores)
                or any(endpoint.holding for endpoint in self.unfinished)
                or any(transport.busy for transport in self.transports)
            )

    def disconnect(self) -> None:
        """Stop using the transports, which are about to be closed."""
        with self.lock:
            self.connect({})
            self.wake_sleepers()

    def stats(self) -> dict[str, int]:
        with self.lock:
            endpoints = list(self.endpoints.values())
            return {
                "messages_sent": sum(endpoint.messages_sent for endpoint in endpoints),
                "bytes_sent": sum(endpoint.bytes_sent for endpoint in endpoints),
                **self.counters,
                "protocol.direct": self.direct,
            }


def _unknown_kind(peer: int, head: bytes, nbytes: int = 0) -> NoReturn:
    raise Malformed(f"rank {peer} sent a message of unknown kind {head[0]}")
