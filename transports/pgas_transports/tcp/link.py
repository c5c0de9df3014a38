"""One lane to one peer: the channel that the layer above sends on, and the stream beneath it."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from mmap import MAP_PRIVATE, mmap
from select import EPOLLIN, EPOLLOUT

from pgas_transports.framing import GOODBYE, FrameError, Outbox, Parser, announce, mark
from pgas_transports.interface import Receiver
from pgas_transports.tcp.stream import Stream
from pgas_transports.tcp.watcher import Watcher

SLICE = 1 << 19
"""The most that one link moves each way in one poll, so that other links get their turn."""

_NO_SIGPIPE = int(socket.MSG_NOSIGNAL)


@dataclass
class Shared:
    """What the links of one transport have in common."""

    receiver: Receiver
    watcher: Watcher
    scratch: mmap = field(default_factory=lambda: mmap(-1, 1 << 16, MAP_PRIVATE))
    """Where heads are read to. It holds nothing between reads."""
    streams: dict[int, Link] = field(default_factory=dict)
    """By descriptor."""
    backlogged: set[Link] = field(default_factory=set)
    unfinished: set[Link] = field(default_factory=set)
    left: set[int] = field(default_factory=set)
    """Peers that have said goodbye, so that failing to reach them is no failure."""
    lost: set[int] = field(default_factory=set)


class Link(Stream):
    """A channel. It queues what it is given until `attach` brings it a trusted connection.

    Whichever end leaves first sends a goodbye and half-closes, the other replies in kind, and both
    read to the end: closing a socket with unread data would discard what it has yet to deliver.
    """

    def __init__(self, peer: int, lane: int, shared: Shared) -> None:
        self.peer = peer
        self.lane = lane
        self.attached = False
        self.finished = False
        self._shared = shared
        self._scratch = shared.scratch
        self._parser = Parser(peer, shared.receiver)
        self._outbox = Outbox()
        self._leaving = False  # Whether the outbox takes nothing more.
        self._drained = False  # Whether the peer's stream has ended, after its goodbye.
        self._send_error: OSError | None = None
        shared.unfinished.add(self)

    def defer(self, head: bytes, sent: int) -> None:
        if sent < 0:
            sent = self._refused(OSError(-sent, os.strerror(-sent)))
        self._queue((mark(len(head)) + head)[sent:], None)

    def send_body(self, head: bytes, body: memoryview, done: Callable[[], None], /) -> None:
        front = announce(head, len(body))
        sent = 0
        if self.clear:
            try:
                sent = self.sock.sendmsg((front, body[:SLICE]), (), _NO_SIGPIPE)
            except OSError as error:
                self._refused(error)
            if sent == len(front) + len(body):
                done()
                return
        if sent < len(front):
            self._queue(front[sent:], None)
        self._queue(body[max(0, sent - len(front)) :], done)

    def _refused(self, error: OSError) -> int:
        """Note why nothing was sent. Reading reports a failure, after what came before it."""
        if not isinstance(error, BlockingIOError):
            self._send_error = self._send_error or error
        return 0

    def _queue(self, piece: bytes | memoryview, done: Callable[[], None] | None) -> None:
        if self._leaving:
            if done is not None:
                done()
            return
        self._outbox.append((piece, done))
        self._shared.backlogged.add(self)
        if self.clear:
            self.clear = False
            self._watch()

    def _watch(self) -> None:
        events = (0 if self._drained else EPOLLIN) | (EPOLLOUT if self._outbox else 0)
        self._shared.watcher.watch(self.sock, events, self._serve if self._outbox else self._read)

    def attach(self, sock: socket.socket) -> None:
        """Take over `sock`, whose handshake is complete."""
        self.sock = sock
        self.fd = sock.fileno()
        self._shared.streams[self.fd] = self
        self.attached = self.between_frames = True
        self.clear = not self._outbox
        self._watch()
        if self._outbox:
            self._write()

    def _serve(self, events: int) -> None:
        if events != EPOLLOUT and not self._drained:
            self._read(events)
        if events != EPOLLIN and self._outbox:
            self._write()

    def _write(self) -> None:
        outbox = self._outbox
        pieces = outbox.front(SLICE)
        try:
            sent = self.sock.sendmsg(pieces, (), _NO_SIGPIPE)
        except BlockingIOError:
            return
        except OSError as error:
            self._refused(error)
            sent = sum(len(piece) for piece, _ in outbox)
        due = outbox.advance(sent)
        if not outbox:
            self._shared.backlogged.discard(self)
            self.clear = not self._leaving
            self._watch()
            if self._leaving:
                with suppress(OSError):
                    self.sock.shutdown(socket.SHUT_WR)
                if self._drained:
                    self.finish()
        for done in due:
            done()

    def _read(self, events: int) -> None:
        parser = self._parser
        gap = parser.gap
        try:
            nbytes = self.sock.recv_into(self._scratch if gap is None else gap[:SLICE])
        except BlockingIOError:
            return
        except OSError as error:
            self._ended(error)
            return
        if not nbytes:
            self._ended(self._send_error)
        elif gap is not None:
            parser.filled(nbytes)
            self.between_frames = parser.gap is None and not self.finished
        else:
            self.parse(self._scratch, nbytes)

    def parse(self, data: bytes | mmap, nbytes: int) -> None:
        parser, self.between_frames = self._parser, False
        try:
            parser.feed(data, nbytes)
        except FrameError as error:
            self.fail(str(error))
        self.between_frames = not (parser.mid_frame or parser.ended or self.finished)

    def _ended(self, error: OSError | None) -> None:
        if self._parser.ended:
            self._shared.left.add(self.peer)
            self._drained = True
            self.leave()
            if self._outbox:
                self._watch()
            else:
                self.finish()
            return
        how = "closed" if error is None else f"broke ({error.strerror})"
        when = "in the middle of a message" if self._parser.mid_frame else "without a goodbye"
        self.fail(f"its connection {how} {when}")

    @property
    def has_only_goodbye(self) -> bool:
        """Before `attach`: whether this link is leaving without ever having been sent on."""
        return self._leaving and len(self._outbox) == 1

    def leave(self) -> None:
        """Say goodbye after what is queued. Later sends are dropped."""
        self._queue(GOODBYE, None)
        self._leaving = True

    def fail(self, reason: str) -> None:
        """Finish, and report the peer as lost, once for all of its lanes."""
        if self.peer not in self._shared.lost:
            self._shared.lost.add(self.peer)
            self._shared.receiver.lost(self.peer, reason)
        self.finish()

    def finish(self) -> None:
        """Close the connection, and release whatever will now never be sent."""
        unsent = [done for _, done in self._outbox if done is not None]
        self.abandon()
        if self.attached:
            self._shared.watcher.drop(self.sock)
        for done in unsent:
            done()

    def abandon(self) -> None:
        """Drop what is queued and what is sent from now on, without any call or I/O."""
        self.finished = self._leaving = True
        self.clear = self.between_frames = False
        self._outbox.clear()
        self._shared.backlogged.discard(self)
        self._shared.unfinished.discard(self)
