"""The connections that join a launcher's ranks for as long as their processes live."""

from __future__ import annotations

import marshal
import select
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from pgas._errors import RankFailed
from pgas_transports.interface import JobInfo
from pgas_transports.tcp import TcpTransport

_FAN_OUT = 16
_CARDS, _FAILURE, _EXIT = b"c", b"f", b"x"


class Failure(NamedTuple):
    """Why every rank is ending."""

    status: int
    cause: str


class Tree:
    """Each rank is connected to its parent and its children, and a thread listens to them.

    So a failure spreads to every rank whatever its main thread is doing, if that leaves the GIL
    free. `on_failure(failure, is_news)` is called once, on that thread, for the first that this
    rank hears of or sees; it is news if no other rank is known to have reported it.
    """

    def __init__(self, job: JobInfo, on_failure: Callable[[Failure, bool], None]) -> None:
        self.handlers: list[Callable[[int, bytes], None]] = []  # Every message has a body.
        self._rank = job.rank
        self._parent = (job.rank - 1) // _FAN_OUT if job.rank else None
        first_child = job.rank * _FAN_OUT + 1
        self._children = range(first_child, min(first_child + _FAN_OUT, job.size))
        neighbours = [*self._children] + ([] if self._parent is None else [self._parent])
        self._inboxes: dict[int, deque[dict[int, bytes]]] = {peer: deque() for peer in neighbours}
        self._exited: set[int] = set()
        self._failure: Failure | None = None
        self._on_failure = on_failure
        self._changed = threading.Condition()  # Its lock guards the transport too.
        self._transport = TcpTransport(job, self)

    @property
    def address(self) -> bytes:
        return self._transport.address

    def connect(self, addresses: list[bytes]) -> None:
        self._transport.connect({peer: addresses[peer] for peer in self._inboxes})
        self._channels = {peer: self._transport.open(peer, 0) for peer in self._inboxes}
        threading.Thread(target=self._listen, name="pgas cluster", daemon=True).start()

    def _listen(self) -> None:
        readable = select.poll()
        readable.register(self._transport.fileno(), select.POLLIN)
        while True:
            readable.poll()
            with self._changed:
                self._transport.poll()
                self._changed.notify_all()

    def exchange(self, card: bytes) -> list[bytes]:
        """Gather the cards up the tree, and pass all of them down again."""
        cards = {self._rank: card}
        with self._changed:
            for child in self._children:
                cards |= self._receive(child)
            if self._parent is not None:
                self._send(self._parent, _CARDS, cards)
                cards = self._receive(self._parent)
            for child in self._children:
                self._send(child, _CARDS, cards)
            # The caller may now keep the GIL for minutes.
            self._changed.wait_for(lambda: self._failure or not self._transport.busy)
        return [cards[rank] for rank in range(len(cards))]

    def _receive(self, peer: int) -> dict[int, bytes]:
        while not self._inboxes[peer]:
            if self._failure is not None:
                raise RankFailed(self._failure.cause)
            if gone := self._exited:
                raise RankFailed(f"rank {min(gone)} exited while the others were joining a job")
            self._changed.wait()
        return self._inboxes[peer].popleft()

    def _send(self, peer: int, kind: bytes, value: object) -> None:
        self._channels[peer].send_body(kind, memoryview(marshal.dumps(value)), lambda: None)

    def fail(self, failure: Failure) -> bool:
        """Spread `failure`, unless there has been one already. Return whether it is the first."""
        with self._changed:
            if self._failure is not None:
                return False
            self._failure = failure
            for peer in self._channels:
                self._send(peer, _FAILURE, tuple(failure))
            self._changed.notify_all()
            return True

    def leave(self, patience: float) -> None:
        """Tell the neighbours that this process is exiting of its own accord."""
        with self._changed:
            for peer in self._channels:
                self._send(peer, _EXIT, None)
            self._transport.shutdown()
            self._changed.wait_for(lambda: not self._transport.busy, patience)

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
        elif kind == _EXIT:
            self._exited.add(peer)
        elif self.fail(failure := Failure(*value)):
            self._on_failure(failure, False)

    def lost(self, peer: int, reason: str) -> None:
        failure = Failure(1, f"rank {self._rank} lost rank {peer}: {reason}")
        if peer not in self._exited and self.fail(failure):
            self._on_failure(failure, True)
