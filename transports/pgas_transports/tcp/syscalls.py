"""The system calls that move messages. `syscalls.pyx` makes the same ones with less overhead.

Sockets are non-blocking. Each transfer returns how many bytes moved, or minus its `errno`.
"""

from __future__ import annotations

import errno
import socket
from mmap import mmap
from select import epoll

_NO_SIGPIPE = int(socket.MSG_NOSIGNAL)
_MOST_EVENTS = 32


def send(sock: socket.socket, data: bytes) -> int:
    try:
        return sock.send(data, _NO_SIGPIPE)
    except OSError as error:
        return -(error.errno or errno.EIO)


def sendmsg(sock: socket.socket, pieces: list[bytes | memoryview]) -> int:
    try:
        return sock.sendmsg(pieces, (), _NO_SIGPIPE)
    except OSError as error:
        return -(error.errno or errno.EIO)


def recv(sock: socket.socket, buffer: mmap | memoryview, limit: int) -> int:
    try:
        return sock.recv_into(buffer, min(limit, len(buffer)))
    except OSError as error:
        return -(error.errno or errno.EIO)


def ready(watched: epoll) -> list[tuple[int, int]]:
    """Some of the descriptors that are ready now, each with its events."""
    return watched.poll(0, _MOST_EVENTS)
