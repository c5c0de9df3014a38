"""What a check is, and the stand-in for the layer above that it drives a transport with."""

from __future__ import annotations

import os
import random
import reprlib
import select
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pgas_transports.interface import Channel, JobInfo, Transport

WAIT_TIMEOUT = 20.0
"""Seconds that a check waits for any one thing."""

HEAP_BYTES = 1 << 24

AllGather = Callable[[Any], list[Any]]
Message = bytes | tuple[bytes, bytearray]


class ConformanceError(AssertionError):
    """A transport broke a promise of its interface."""


def require(condition: object, promise: str) -> None:
    if not condition:
        raise ConformanceError(promise)


def noise(nbytes: int, seed: int = 0) -> bytes:
    """Repeatable bytes. A long run repeats with a prime period, so a misplaced piece shows."""
    period = random.Random(seed).randbytes(min(nbytes, 65521))
    return (period * (nbytes // 65521 + 1))[:nbytes]


@dataclass(frozen=True)
class Group:
    """The processes that run a check, as one of them sees it."""

    transport: type[Transport]
    rank: int
    size: int
    all_gather: AllGather

    @contextmanager
    def job(self, *, lanes: int = 1, serves: range | None = None) -> Iterator[Probe]:
        """A connected transport. At the end, it leaves in good order unless it has ended itself."""
        secret = self.all_gather(os.urandom(32))[0]
        probe = Probe(self, JobInfo(self.rank, self.size, secret, lanes, shared_bytes=HEAP_BYTES))
        addresses = self.all_gather(probe.transport.address)
        probe.peers = [peer for peer in serves or range(self.size) if peer != self.rank]
        probe.transport.connect({peer: addresses[peer] for peer in probe.peers})
        # A check that fails leaves it open, or peers' reports of the loss would hide the cause.
        yield probe
        if not probe.closed:
            probe.barrier()
            probe.leave()


@dataclass(frozen=True)
class Check:
    """One promise of the interface, as a function that every rank calls."""

    body: Callable[[Group], None]
    kills: bool = False
    """Whether a process ends itself with SIGKILL. `all_gather` must then go on without it."""
    abandons: bool = False
    """Whether the job fails, so that ranks go to `close` without `shutdown`."""
    needs_shared_memory: bool = False

    @property
    def name(self) -> str:
        return self.body.__name__

    def applies_to(self, transport: type[Transport]) -> bool:
        return transport.shares_memory or not self.needs_shared_memory

    def __call__(
        self, transport: type[Transport], rank: int, size: int, all_gather: AllGather
    ) -> None:
        if self.applies_to(transport):
            self.body(Group(transport, rank, size, all_gather))

    def __repr__(self) -> str:
        return f"<Check {self.name}>"


def check(**marks: bool) -> Callable[[Callable[[Group], None]], Check]:
    return lambda body: Check(body, **marks)


class Probe:
    """A `Receiver` that records what arrives, with the waits that checks are written in."""

    def __init__(self, group: Group, job: JobInfo) -> None:
        self.group = group
        self.rank = group.rank
        self.peers: list[int] = []
        self.handlers: list[Callable[[int, bytes], None]] = [self.record] * 256
        self.received: defaultdict[int, list[Message]] = defaultdict(list)
        self.losses: dict[int, str] = {}
        self.expects_losses = False
        self.closed = False
        self.on_body: Callable[[int, tuple[bytes, bytearray]], None] = self.record
        self._channels: dict[tuple[int, int], Channel] = {}
        self._polling = False
        self._callbacks = 0
        self.transport = group.transport(job, self)

    def record(self, peer: int, message: Message) -> None:
        self._note_callback()
        require(isinstance(message, bytes | tuple), f"a head is bytes, not {type(message)}")
        self.received[peer].append(message)

    def place(self, peer: int, head: bytes, nbytes: int) -> tuple[memoryview, Callable[[], None]]:
        self._note_callback()
        if head == b"malformed":
            raise ValueError("the check refuses this body")
        body = bytearray(nbytes)
        # A copy, so that bytes which land after the call are seen to be missing.
        return memoryview(body), lambda: self.on_body(peer, (head, body.copy()))

    def lost(self, peer: int, reason: str) -> None:
        self._note_callback()
        require(self.expects_losses, f"rank {peer} was wrongly reported lost: {reason}")
        self.losses[peer] = reason

    def _note_callback(self) -> None:
        require(self._polling, "callbacks run inside poll")
        self._callbacks += 1

    def channel(self, peer: int, lane: int = 0) -> Channel:
        if (peer, lane) not in self._channels:
            self._channels[peer, lane] = self.transport.open(peer, lane)
        return self._channels[peer, lane]

    def send(self, peer: int, *messages: Message, lane: int = 0) -> None:
        channel = self.channel(peer, lane)
        for message in messages:
            if isinstance(message, bytes):
                channel.send(message)
            else:
                channel.send_body(message[0], memoryview(message[1]), lambda: None)

    def poll(self) -> bool:
        self._polling, self._callbacks = True, 0
        try:
            moved = self.transport.poll()
        finally:
            self._polling = False
        require(moved or not self._callbacks or self.losses, "a poll that delivers returns true")
        return moved

    def readable(self, timeout: float) -> bool:
        """Whether the transport's descriptor becomes readable within `timeout`."""
        poller = select.poll()
        poller.register(self.transport.fileno(), select.POLLIN)
        return bool(poller.poll(max(timeout, 0) * 1000))

    def wait(self, what: str, condition: Callable[[], object], *, spin: bool = False) -> None:
        """Poll until `condition`. It sleeps whenever it may, so that a lost wake-up fails it."""
        deadline = time.monotonic() + WAIT_TIMEOUT
        while not condition():
            require(time.monotonic() < deadline, f"waited {WAIT_TIMEOUT:g} s in vain for {what}")
            if self.poll() or condition():
                continue
            if spin:
                os.sched_yield()
                continue
            self.transport.arm()
            self.readable(min(self.transport.max_sleep, deadline - time.monotonic()))
            self.transport.disarm()

    def take(self, peer: int, count: int) -> list[Message]:
        """The next `count` messages from `peer`."""
        queue = self.received[peer]
        self.wait(f"{count} messages from rank {peer}", lambda: len(queue) >= count)
        taken = queue[:count]
        del queue[:count]
        return taken

    def expect(self, peer: int, *messages: Message) -> None:
        arrivals = zip(self.take(peer, len(messages)), messages, strict=True)
        for index, (got, sent) in enumerate(arrivals):
            if got != sent:
                raise ConformanceError(
                    f"message {index} from rank {peer} is {reprlib.repr(got)}, "
                    f"not {reprlib.repr(sent)}"
                )

    def greet(self) -> None:
        """Exchange a message with every peer, so that connections made on first use exist."""
        for peer in self.peers:
            self.send(peer, b"hello")
        for peer in self.peers:
            self.expect(peer, b"hello")
        self.barrier()

    def barrier(self) -> None:
        """Finish sending, then wait for every rank without polling."""
        self.wait("busy to be false", lambda: not self.transport.busy)
        self.group.all_gather(None)

    def leave(self) -> None:
        self.transport.shutdown()
        self.wait("shutdown to finish", lambda: not self.transport.busy)
        self.close()
        require(not any(self.received.values()), "every message arrives once, and no other does")

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self.transport.close()
