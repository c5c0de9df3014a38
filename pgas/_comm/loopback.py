"""A rank's channel to itself, so that nothing above needs a special case for it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

from pgas_transports.interface import Receiver


class Loopback:
    """A channel whose messages are delivered by the sender's own next poll."""

    def __init__(self, rank: int, receiver: Receiver, wake: Callable[[], None]) -> None:
        self._rank = rank
        self._receiver = receiver
        self._wake = wake
        self.queue: deque[tuple[bytes, memoryview | None, Callable[[], None]]] = deque()

    def send(self, head: bytes) -> None:
        self.send_body(head, None, nothing)

    def send_body(self, head: bytes, body: memoryview | None, done: Callable[[], None]) -> None:
        self.queue.append((head, body, done))
        self._wake()

    def poll(self) -> None:
        # What a handler sends must find the queue empty, for that is what asks for the next poll.
        arrived, self.queue = self.queue, deque()
        for head, body, done in arrived:
            if body is None:
                self._receiver.handlers[head[0]](self._rank, head)
            else:
                destination, landed = self._receiver.place(self._rank, head, len(body))
                destination[:] = body
                done()
                landed()


def nothing() -> None:
    """A `done` for a body that nobody will change."""
