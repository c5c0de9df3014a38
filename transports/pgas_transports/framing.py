"""Messages as a stream of bytes, and back. Nothing here does I/O.

A frame starts with a little-endian 16-bit mark:

    1 to MAX_HEAD   a head of that many bytes follows
    0xFFFF          the sizes of a head (16 bits) and a body (64 bits) follow, then both
    0               goodbye: the stream ends here, on purpose

Zeros after its head put a long body a multiple of 256 bytes into its frame. Linux often copies a
frame to the start of a page, and large arrays start at most a few bytes into one. Some AMD
processors copy several times more slowly between places in their pages that differ so little.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from itertools import islice
from mmap import mmap
from struct import Struct

from pgas_transports.interface import MAX_HEAD, Receiver

GOODBYE = b"\0\0"
_MAX_HEAD = MAX_HEAD  # A name of this module can have a C type.
_WITH_BODY = 0xFFFF
_SIZES = Struct("<HHQ")
_SIZES_BYTES = _SIZES.size
_LONG_BODY = 2048
_MOST_PIECES = 512  # Half of IOV_MAX.

mark = Struct("<H").pack


def frame(head: bytes) -> bytes:
    """The frame of a message without a body."""
    if not 0 < len(head) <= _MAX_HEAD:
        raise ValueError(
            f"a head has 1 to {MAX_HEAD} bytes, not {len(head)}; send the rest as a body"
        )
    return mark(len(head)) + head


def announce(head: bytes, nbytes: int) -> bytes:
    """The part of a frame that comes before its body of `nbytes`."""
    front = _SIZES.pack(_WITH_BODY, len(head), nbytes) + head
    return front.ljust(_body_offset(len(head), nbytes), b"\0")


def _body_offset(size: int, nbytes: int) -> int:
    """How far into its frame a body of `nbytes` begins, after a head of `size`."""
    offset = _SIZES_BYTES + size
    return offset if nbytes < _LONG_BODY else (offset + 255) & ~255


class FrameError(Exception):
    """The stream is not a sequence of acceptable frames."""


class Parser:
    """Delivers the messages in one peer's stream, however it is cut."""

    def __init__(self, peer: int, receiver: Receiver) -> None:
        self._peer = peer
        self._handlers = receiver.handlers
        self._place = receiver.place
        self._rest = b""
        self._landed: Callable[[], None] | None = None
        self.gap: memoryview | None = None
        """The part of a body yet to come. While there is one, fill it instead of calling `feed`."""
        self.ended = False
        """Whether the peer has said goodbye."""

    @property
    def mid_frame(self) -> bool:
        return self.gap is not None or (bool(self._rest) and not self.ended)

    def feed(self, data: bytes | mmap, end: int) -> None:
        """Take `data[:end]`, and keep no reference to it. (A slice of an `mmap` is `bytes`.)"""
        if self._rest:
            data = self._rest + memoryview(data)[:end]
            end = len(data)
            self._rest = b""
        at = 0
        while (start := at + 2) <= end:
            size = data[at] | data[at + 1] << 8
            if 0 < size <= _MAX_HEAD:
                if (stop := start + size) > end:
                    break
                self._handlers[data[start]](self._peer, data[start:stop])
            elif (stop := self._other_frame(size, data, at, end)) == at:
                break
            if stop == end:
                return
            at = stop
        self._rest = data[at:end]

    def filled(self, nbytes: int) -> None:
        """The next `nbytes` of the stream have been written to the start of `gap`."""
        assert self.gap is not None
        assert self._landed is not None
        if nbytes < len(self.gap):
            self.gap = self.gap[nbytes:]
        else:
            landed = self._landed
            self.gap = self._landed = None  # Either would keep the receiver's buffer alive.
            landed()

    def _other_frame(self, kind: int, data: bytes | mmap, at: int, end: int) -> int:
        """Take a goodbye, or a head and what there is of its body. Return how far that got."""
        if kind == 0:
            if end > at + len(GOODBYE):
                raise FrameError("it sent more after its goodbye")
            # The goodbye stays unconsumed, so whatever follows it later comes here too.
            self.ended = True
            return at
        if kind != _WITH_BODY:
            raise FrameError(f"it sent a head of {kind} bytes, and the limit is {MAX_HEAD}")
        start = at + _SIZES_BYTES
        if start > end:
            return at
        _, size, nbytes = _SIZES.unpack_from(data, at)
        if not 0 < size <= _MAX_HEAD:
            raise FrameError(f"it sent a head of {size} bytes, outside 1 to {MAX_HEAD}")
        body = at + _body_offset(size, nbytes)
        if body > end:
            return at
        try:
            self.gap, self._landed = self._place(self._peer, data[start : start + size], nbytes)
        except ValueError as error:
            raise FrameError(f"it sent a malformed message: {error}") from error
        here = min(nbytes, end - body)
        if here:
            self.gap[:here] = memoryview(data)[body : body + here]
        self.filled(here)
        return body + here


class Outbox(deque["tuple[bytes | memoryview, Callable[[], None] | None]"]):
    """Pieces of a stream that wait for room, each with what to call once it has gone."""

    def front(self, limit: int) -> list[bytes | memoryview]:
        """The next pieces, of at most `limit` bytes in all."""
        pieces = []
        for piece, _ in islice(self, _MOST_PIECES):
            pieces.append(piece[:limit])
            limit -= len(piece)
            if limit <= 0:
                break
        return pieces

    def advance(self, nbytes: int) -> list[Callable[[], None]]:
        """Drop `nbytes` from the front, and return the calls that are now due."""
        due = []
        while self:
            piece, done = self[0]
            if nbytes < len(piece):
                self[0] = piece[nbytes:], done
                break
            nbytes -= len(piece)
            self.popleft()
            if done is not None:
                due.append(done)
        return due
