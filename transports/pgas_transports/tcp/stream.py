"""The part of a link that C can speed up: sending a small frame, and polling for them."""

from __future__ import annotations

import socket
from collections.abc import Callable
from functools import partial
from select import epoll
from typing import TYPE_CHECKING, Any

from pgas_transports.atomics import NATIVE
from pgas_transports.framing import mark

_MOST_EVENTS = 32

if TYPE_CHECKING or not NATIVE:

    class Stream:
        """The base of `Link`, whose `defer` and `parse` take whatever is not finished here."""

        sock: socket.socket
        fd: int
        peer: int
        clear = False
        """Whether a send may go straight to the socket."""
        between_frames = False
        """Whether the next byte to be read begins a frame."""

        def send(self, head: bytes, /) -> None:
            try:
                sent = (
                    self.sock.send(mark(len(head)) + head, socket.MSG_NOSIGNAL) if self.clear else 0
                )
            except OSError as error:
                sent = -(error.errno or 0)
            if sent != 2 + len(head):
                self.defer(head, sent)

        def defer(self, head: bytes, sent: int) -> None:
            """Only `sent` bytes of the frame have gone. A negative number is an `errno`."""
            raise NotImplementedError

else:
    from pgas_transports._native import Stream as Stream


def poller(
    watched: epoll, streams: dict[int, Any], handlers: list[Any], serve: Callable[[int, int], None]
) -> Callable[[], bool]:
    """A poll, which calls `serve(fd, events)` unless it can deliver a stream's frames itself."""
    if NATIVE:
        from pgas_transports._native import poll_streams

        return partial(poll_streams, watched.fileno(), streams, handlers, serve)

    def poll() -> bool:
        ready = watched.poll(0, _MOST_EVENTS)
        for fd, events in ready:
            serve(fd, events)
        return bool(ready)

    return poll
