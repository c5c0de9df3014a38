"""The way to one peer: its ring, and a queue for what the ring has no room for."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from pgas_transports._native import Outbox
from pgas_transports.interface import MAX_HEAD

_MESSAGES_PER_FLUSH = 256
_NOT_EVEN_HEAD = -1


@dataclass(slots=True)
class _Body:
    head: bytes
    data: memoryview
    done: Callable[[], None]
    sent: int


class ShmChannel(Outbox):
    """`send` is inherited from C, and comes here, to `defer`, only when it cannot finish."""

    _queue: deque[bytes | _Body]
    _backlog: set[ShmChannel]
    _wake_sender: Callable[[], None]

    def start(self, backlog: set[ShmChannel], wake_sender: Callable[[], None]) -> None:
        """Be a member of `backlog` whenever messages wait, and wake this rank when they can go."""
        self._queue = deque()
        self._backlog = backlog
        self._wake_sender = wake_sender
        self.seal = int.from_bytes(os.urandom(8))

    def send_body(self, head: bytes, body: memoryview, done: Callable[[], None], /) -> None:
        if not 1 <= len(head) <= MAX_HEAD:
            raise ValueError(f"a head has 1 to {MAX_HEAD} bytes, not {len(head)}")
        sent = _NOT_EVEN_HEAD if self.queued else self.push_body(head, body, _NOT_EVEN_HEAD)
        if sent == body.nbytes:
            done()
        else:
            self.defer(_Body(head, body, done, sent))

    def defer(self, message: bytes | _Body) -> None:
        self._queue.append(message)
        if not self.queued:
            self.queued = True
            self._backlog.add(self)
            self.wake_sender_on_room()  # This rank may have armed before it had a backlog.

    def wake_sender_on_room(self) -> None:
        if self.ask_for_room():
            self._wake_sender()

    def flush(self) -> bool:
        """Push a bounded part of the queue. Return whether anything moved."""
        queue = self._queue
        moved = False
        for _ in range(_MESSAGES_PER_FLUSH):
            if not queue:
                break
            message = queue[0]
            if isinstance(message, bytes):
                if not self.push(message):
                    break
            else:
                before = message.sent
                message.sent = self.push_body(message.head, message.data, before)
                if message.sent < message.data.nbytes:
                    moved |= message.sent > before
                    break
            moved = True
            queue.popleft()
            if not queue:
                self.queued = False
                self._backlog.discard(self)
            if not isinstance(message, bytes):
                message.done()
        return moved

    def close(self) -> None:
        """Touch neither the ring nor the bell again."""
        self.gone = True
        self.queued = False
        self.seal = 0  # Withdraws an offer, before its memory is let go.
        self._queue.clear()
        self._backlog.discard(self)
