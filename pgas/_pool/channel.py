"""What a pool's caller and its ranks say to each other.

Each rank has a stream socket of its own, the *channel*. Tasks go another way: as datagrams on one
socket that all ranks read, so that each goes to whichever rank is free first.
"""

from __future__ import annotations

import select
import socket
import struct
from collections import deque
from collections.abc import Sequence
from itertools import islice
from typing import Any, Final, NamedTuple

# To a rank.
UPDATE: Final = 0
"""Changed globals and logging levels. The number is their version."""
SERVE: Final = 1
"""Tasks follow: take them, and serve their RPCs, until the next RUN."""
RUN: Final = 2
RECOVER: Final = 3
"""Stop the call, and recover from it. It is the only message that is sent during a call."""
CARDS: Final = 4
"""Every rank's CARD."""
BODY: Final = 5
"""Answers FETCH."""
LEAVE: Final = 6

# From a rank. A task's messages have its number, and others 0.
READY: Final = 7
"""It has joined the job, or has recovered."""
RETURNED: Final = 8
RAISED: Final = 9
CARD: Final = 10
FETCH: Final = 11
"""It has taken a task that was too large for a datagram."""
LOGGED: Final = 12
REFUSED: Final = 13
"""It could not load an UPDATE."""

TICKET: Final = struct.Struct("<QQ")
"""Begins a task's datagram: its number, and the version of the globals that it was given."""
DATAGRAM: Final = 1 << 15

_HEADER: Final = struct.Struct("<BQI")  # Kind, number, and how many parts; then the size of each.
_CHUNK: Final = 1 << 16
_MOST_PIECES: Final = 64
_IN_FLIGHT: Final = 1 << 20
"""Enough that both ends of a large part copy at once. The kernel may grant less."""


class Message(NamedTuple):
    kind: int
    number: int
    parts: list[Any]
    """Each is a writable buffer of its own."""


class Channel:
    """One end. Large parts go from the sender's memory to the receiver's, with no other copy."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(False)
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _IN_FLIGHT)
        self.socket = end
        self.inbox: deque[Message] = deque()
        self._unsent: deque[Any] = deque()
        self._received = bytearray()
        self._arriving: Message | None = None
        self._unfilled: deque[memoryview] = deque()

    def post(self, kind: int, number: int = 0, parts: Sequence[Any] = ()) -> None:
        """Queue a message for `flush`. `parts` are flat buffers of bytes."""
        sizes = struct.pack(f"<{len(parts)}Q", *map(len, parts))
        self._unsent.extend((_HEADER.pack(kind, number, len(parts)) + sizes, *parts))

    def flush(self) -> bool:
        """Send what there is room for. Returns whether that was all."""
        unsent = self._unsent
        while unsent:
            try:
                sent = self.socket.sendmsg(islice(unsent, _MOST_PIECES), (), socket.MSG_NOSIGNAL)
            except BlockingIOError:
                return False
            while unsent and len(unsent[0]) <= sent:
                sent -= len(unsent.popleft())
            if sent:
                unsent[0] = memoryview(unsent[0])[sent:]
        return True

    def wait(self, events: int, seconds: float | None = None) -> bool:
        poller = select.poll()
        poller.register(self.socket, events)
        return bool(poller.poll(seconds and 1000 * seconds))

    def read(self) -> None:
        """Move what has arrived to `inbox`. Raises `ConnectionError` if the other end has gone."""
        try:
            if not self._arriving:
                self._received += (data := self.socket.recv(_CHUNK))
                if not data:
                    raise ConnectionResetError
                self._parse()
            while self._unfilled:
                if not (count := self.socket.recv_into(self._unfilled[0])):
                    raise ConnectionResetError
                self._advance(count)
        except BlockingIOError:
            return
        if self._arriving:
            self.inbox.append(self._arriving)
            self._arriving = None

    def _parse(self) -> None:
        data = self._received
        while len(data) >= _HEADER.size:
            kind, number, count = _HEADER.unpack_from(data)
            at = _HEADER.size + 8 * count
            if len(data) < at:
                return
            sizes = struct.unpack_from(f"<{count}Q", data, _HEADER.size)
            if len(data) < at + sum(sizes):
                if sum(sizes) > _CHUNK:
                    self._expect(Message(kind, number, list(map(_room, sizes))), at)
                return
            self.inbox.append(Message(kind, number, [data[at : (at := at + n)] for n in sizes]))
            del data[:at]

    def _expect(self, message: Message, at: int) -> None:
        """Receive the rest of `message` in place. Its parts begin at `at` of what has come."""
        self._arriving = message
        self._unfilled.extend(filter(len, message.parts))
        while piece := self._received[at : at + len(self._unfilled[0])]:
            self._unfilled[0][: len(piece)] = piece
            self._advance(len(piece))
            at += len(piece)
        self._received.clear()

    def _advance(self, count: int) -> None:
        if rest := self._unfilled.popleft()[count:]:
            self._unfilled.appendleft(rest)


def _room(size: int) -> memoryview:
    import numpy as np  # It neither zeroes the memory nor faults it in by small pages.

    return np.empty(size, np.uint8).data
