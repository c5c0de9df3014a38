"""The connections that join a launcher's ranks for as long as their processes live."""

from __future__ import annotations

import marshal
import select
import signal
from _thread import start_new_thread
from collections import deque
from collections.abc import Callable
from threading import Condition
from typing import Any, NamedTuple, Protocol

from pgas._errors import RankFailed
from pgas_transports.interface import JobInfo
from pgas_transports.tcp import TcpTransport

_FAN_OUT = 16
_CARDS, _ABANDONED, _FATAL, _EXIT = b"c", b"a", b"f", b"x"


class Failure(NamedTuple):
    """What went wrong on one rank. Of several, the least is the one to report."""

    is_echo: bool
    """Whether it is only the result of another rank's failure."""
    rank: int
    status: int
    cause: str


class Listener(Protocol):
    """What a tree tells of failures. It calls with its lock held, on any thread."""

    def job_abandoned(self, job: int, failure: Failure) -> None:
        """Some rank has given up the job of this number."""

    def all_must_end(self, failure: Failure, is_news: bool) -> None:
        """Called once. `failure` is news if no other rank is known to have reported it."""


class Tree:
    """Each rank is connected to its parent and its children, and a thread listens to them.

    So word of a failure reaches every rank whatever its main thread is doing, if that leaves the
    GIL free.
    """

    def __init__(self, job: JobInfo, listener: Listener) -> None:
        self.handlers: list[Callable[[int, bytes], None]] = []  # Every message has a body.
        self.abandoned: dict[int, Failure] = {}
        """The least failure known in each job that has one."""
        self._rank = job.rank
        self._parent = (job.rank - 1) // _FAN_OUT if job.rank else None
        first_child = job.rank * _FAN_OUT + 1
        self._children = range(first_child, min(first_child + _FAN_OUT, job.size))
        neighbours = [*self._children] + ([] if self._parent is None else [self._parent])
        self._inboxes: dict[int, deque[Any]] = {peer: deque() for peer in neighbours}
        self._exited: set[int] = set()
        self._fatal: Failure | None = None
        self._listener = listener
        self._changed = Condition()  # Its lock guards the transport too.
        self._transport = TcpTransport(job, self)

    @property
    def address(self) -> bytes:
        return self._transport.address

    def connect(self, addresses: list[bytes]) -> None:
        self._transport.connect({peer: addresses[peer] for peer in self._inboxes})
        self._channels = {peer: self._transport.open(peer, 0) for peer in self._inboxes}
        start_hidden_thread(self._listen)

    def _listen(self) -> None:
        readable = select.poll()
        readable.register(self._transport.fileno(), select.POLLIN)
        while True:
            readable.poll()
            with self._changed:
                self._transport.poll()
                self._changed.notify_all()

    def exchange(self, job: int, card: bytes) -> list[bytes]:
        """Gather the cards up the tree, and pass all of them down again."""
        cards = {self._rank: card}
        with self._changed:
            for child in self._children:
                cards |= self._receive(child, job)
            if self._parent is not None:
                self._send(self._parent, _CARDS, (job, cards))
                cards = self._receive(self._parent, job)
            for child in self._children:
                self._send(child, _CARDS, (job, cards))
            # The caller may go on to keep the GIL for minutes.
            self._changed.wait_for(lambda: self._fatal or not self._transport.busy)
        return [cards[rank] for rank in range(len(cards))]

    def _receive(self, peer: int, job: int) -> dict[int, bytes]:
        inbox = self._inboxes[peer]
        while True:
            while inbox and inbox[0][0] < job:  # Left over from an abandoned job.
                inbox.popleft()
            if inbox and inbox[0][0] == job:
                cards: dict[int, bytes] = inbox.popleft()[1]
                return cards
            if failure := self._fatal or self.abandoned.get(job):
                raise RankFailed(failure.cause)
            if self._exited:
                raise RankFailed(f"rank {min(self._exited)} exited instead of joining the job")
            self._changed.wait()

    def _send(self, peer: int, kind: bytes, value: Any) -> None:
        self._channels[peer].send_body(kind, memoryview(marshal.dumps(value)), lambda: None)

    def _spread(self, kind: bytes, value: object) -> None:
        for peer in self._channels:
            self._send(peer, kind, value)
        self._changed.notify_all()

    def abandon(self, job: int, failure: Failure) -> None:
        """Tell every rank that a job is over. Their processes may catch that, and go on."""
        with self._changed:
            known = self.abandoned.get(job)
            if known is None or failure < known:
                self.abandoned[job] = failure
                self._spread(_ABANDONED, (job, tuple(failure)))
            if known is None:
                self._listener.job_abandoned(job, failure)

    def end_all(self, failure: Failure, *, is_news: bool = True) -> None:
        """Tell every rank that its process must end, unless they have been told."""
        with self._changed:
            if self._fatal is None:
                self._fatal = failure
                self._listener.all_must_end(failure, is_news)
                self._spread(_FATAL, tuple(failure))

    def wait_for_end(self, timeout: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._fatal, timeout)

    def leave(self, timeout: float) -> None:
        """Tell the neighbours that this process is exiting of its own accord."""
        with self._changed:
            self._spread(_EXIT, None)
            self._transport.shutdown()
            self._changed.wait_for(lambda: not self._transport.busy, timeout)

    def forget(self) -> None:
        """In a forked child, whose copies of the sockets would hide its parent's death."""
        self._transport.forget()

    # The transport's receiver

    def place(self, peer: int, head: bytes, nbytes: int) -> tuple[memoryview, Callable[[], None]]:
        body = bytearray(nbytes)
        return memoryview(body), lambda: self._deliver(peer, head, marshal.loads(body))

    def _deliver(self, peer: int, kind: bytes, value: Any) -> None:
        if kind == _CARDS:
            self._inboxes[peer].append(value)
        elif kind == _ABANDONED:
            self.abandon(value[0], Failure(*value[1]))
        elif kind == _FATAL:
            self.end_all(Failure(*value), is_news=False)
        else:
            self._exited.add(peer)

    def lost(self, peer: int, reason: str) -> None:
        if peer not in self._exited:
            self.end_all(Failure(False, peer, 1, f"rank {self._rank} lost rank {peer}: {reason}"))


def start_hidden_thread(work: Callable[[], None]) -> None:
    """Start a thread that takes no signals, and that a program listing its own will not find."""

    def run() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        work()

    start_new_thread(run, ())
