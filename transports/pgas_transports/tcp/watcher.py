"""One epoll descriptor over all of a transport's sockets, and an alarm that wakes it."""

from __future__ import annotations

import os
import select
import socket
from collections.abc import Callable

from pgas_transports import timerfd


class Watcher:
    """Owns the sockets that it watches. A callback must tolerate an event that is not true."""

    def __init__(self) -> None:
        self.epoll = select.epoll()
        self.callbacks: dict[int, Callable[[int], object]] = {}
        self._sockets: set[socket.socket] = set()

    def watch(self, sock: socket.socket, events: int, callback: Callable[[int], object]) -> None:
        """Call `callback(events)` when `sock` is ready, in place of any earlier arrangement."""
        if sock in self._sockets:
            self.epoll.modify(sock, events)
        else:
            self.epoll.register(sock, events)
            self._sockets.add(sock)
        self.callbacks[sock.fileno()] = callback

    def drop(self, sock: socket.socket) -> None:
        """Stop watching `sock`, and close it."""
        if sock in self._sockets:
            self._sockets.remove(sock)
            del self.callbacks[sock.fileno()]
            self.epoll.unregister(sock)
        sock.close()

    def close(self) -> None:
        # Nothing is unregistered: after a fork, the parent still uses the same epoll instance.
        while self._sockets:
            self._sockets.pop().close()
        self.callbacks.clear()
        self.epoll.close()


class Alarm:
    """A timerfd, so that polls need not read the clock."""

    def __init__(self, watcher: Watcher, ring: Callable[[], None]) -> None:
        self._fd = timerfd.create()
        self._ring = ring
        self._is_set = False
        watcher.epoll.register(self._fd, select.EPOLLIN)
        watcher.callbacks[self._fd] = self._expired

    def set(self, seconds: float) -> None:
        """Ring once, in the first poll after `seconds`, unless the alarm is set already."""
        if not self._is_set:
            self._is_set = True
            timerfd.start(self._fd, seconds)

    def _expired(self, events: int) -> None:
        os.read(self._fd, 8)
        self._is_set = False
        self._ring()

    def close(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
            self._fd = -1
