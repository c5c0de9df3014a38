"""One lane to one peer: the channel that the layer above sends on, and the stream beneath it."""

from __future__ import annotations

import errno
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from mmap import MAP_PRIVATE, mmap
from select import EPOLLIN, EPOLLOUT

from pgas_transports import framing
from pgas_transports.interface import MAX_HEAD, Receiver
from pgas_transports.tcp import syscalls
from pgas_transports.tcp.watcher import Watcher

SLICE = 1 << 20
"""The most that one link moves each way in one turn, so that other links get theirs."""

_DIRECT_TRIES = 256
"""For how many polls the link that spoke last is read without asking epoll first."""

_NOT_NOW = -errno.EAGAIN


class Links:
    """What the links of one transport have in common, and the poll that serves them."""

    def __init__(self, receiver: Receiver, watcher: Watcher) -> None:
        self.receiver = receiver
        self.watcher = watcher
        self.scratch = mmap(-1, MAX_HEAD + 4096, MAP_PRIVATE)
        """Where heads are read to. What comes with them of a body is copied, so it is small."""
        self.backlogged: set[Link] = set()
        self.unfinished: set[Link] = set()
        self.left: set[int] = set()
        """Peers that have said goodbye, so that failing to reach them is no failure."""
        self.lost: set[int] = set()
        self.after_events: Callable[[], None] | None = None
        self._epoll = watcher.epoll
        self._callbacks = watcher.callbacks
        self._recent: Link | None = None
        self._tries_left = 0
        self._skipped_epoll = False

    def poll(self) -> bool:
        # The next message usually comes from where the last one did, and reading there at once
        # takes a system call off its way. Only epoll can say that there is nothing to do, though,
        # and it is never skipped twice running or for part of a body, so no other link starves.
        recent, moved, skip = self._recent, False, False
        if recent is not None and self._tries_left:
            self._tries_left -= 1
            moved = recent._read(EPOLLIN)
            skip = moved and recent._parser.gap is None and not self._skipped_epoll
        self._skipped_epoll = skip
        if not skip and self._callbacks:  # There are none if a handler has closed the transport.
            for fd, events in syscalls.ready(self._epoll):
                callback = self._callbacks.get(fd)  # An earlier one may have dropped its socket.
                if callback is not None:
                    callback(events)
                moved = True
        if moved and self.after_events is not None:
            self.after_events()
        return moved


class Link:
    """A channel. It queues what it is given until `attach` brings it a trusted connection.

    Whichever end leaves first sends a goodbye and half-closes, the other replies in kind, and both
    read to the end: closing a socket with unread data would discard what it has yet to deliver.
    """

    def __init__(self, peer: int, lane: int, links: Links) -> None:
        self.peer = peer
        self.lane = lane
        self.attached = False
        self.finished = False
        self._links = links
        self._parser = framing.Parser(peer, links.receiver)
        self._outbox = framing.Outbox()
        self._clear = False  # Whether a send may go straight to the socket.
        self._leaving = False  # Whether the outbox takes nothing more.
        self._drained = False  # Whether the peer's stream has ended, after its goodbye.
        self._send_errno = 0
        links.unfinished.add(self)

    def send(self, head: bytes, /) -> None:
        frame = framing.frame(head)
        sent = syscalls.send(self.sock, frame) if self._clear else 0
        if sent != len(frame):
            self._queue(frame[self._accepted(sent) :], None)

    def send_body(self, head: bytes, body: memoryview, done: Callable[[], None], /) -> None:
        front = framing.announce(head, len(body))
        sent = syscalls.sendmsg(self.sock, [front, body[:SLICE]]) if self._clear else 0
        if sent == len(front) + len(body):
            done()
            return
        sent = self._accepted(sent)
        if sent < len(front):
            self._queue(front[sent:], None)
        self._queue(body[max(0, sent - len(front)) :], done)

    def _accepted(self, sent: int) -> int:
        """How many bytes a send took. Reading reports a failure, after what came before it."""
        if sent < 0 and sent != _NOT_NOW and not self._send_errno:
            self._send_errno = -sent
        return max(sent, 0)

    def _queue(self, piece: bytes | memoryview, done: Callable[[], None] | None) -> None:
        if self._leaving:
            if done is not None:
                done()
            return
        self._outbox.append((piece, done))
        self._links.backlogged.add(self)
        if self._clear:
            self._clear = False
            self._watch()

    def _watch(self) -> None:
        events = (0 if self._drained else EPOLLIN) | (EPOLLOUT if self._outbox else 0)
        self._links.watcher.watch(self.sock, events, self._serve if self._outbox else self._read)

    def attach(self, sock: socket.socket) -> None:
        """Take over `sock`, whose handshake is complete."""
        self.sock = sock
        self.attached = True
        self._clear = not self._outbox
        self._watch()
        if self._outbox:
            self._write()

    def _serve(self, events: int) -> None:
        if events != EPOLLOUT:
            self._read(events)
        if events != EPOLLIN and self._outbox:
            self._write()

    def _write(self) -> None:
        outbox = self._outbox
        sent = syscalls.sendmsg(self.sock, outbox.front(SLICE))
        if sent == _NOT_NOW:
            return
        if sent < 0:
            self._accepted(sent)
            sent = sum([len(piece) for piece, _ in outbox])
        due = outbox.advance(sent)
        if not outbox:
            self._links.backlogged.discard(self)
            self._clear = not self._leaving
            self._watch()
            if self._leaving:
                with suppress(OSError):
                    self.sock.shutdown(socket.SHUT_WR)
                if self._drained:
                    self.finish()
        for done in due:
            done()

    def _read(self, events: int) -> bool:
        """Read once, and on into a body while more of it is there. Return whether anything came."""
        links, parser = self._links, self._parser
        budget = SLICE
        while budget > 0 and not (self.finished or self._drained):
            gap = parser.gap
            nbytes = syscalls.recv(self.sock, links.scratch if gap is None else gap, budget)
            if nbytes == _NOT_NOW:
                break
            if nbytes <= 0:
                self._ended(-nbytes or self._send_errno)
                return True
            budget -= nbytes
            links._recent, links._tries_left = self, _DIRECT_TRIES
            if gap is not None:
                parser.filled(nbytes)
            else:
                try:
                    parser.feed(links.scratch, nbytes)
                except framing.FrameError as error:
                    self.fail(str(error))
            if parser.gap is None:
                break
        return budget != SLICE

    def _ended(self, code: int) -> None:
        if self._parser.ended:
            self._links.left.add(self.peer)
            self._drained = True
            self.leave()
            if self._outbox:
                self._watch()
            else:
                self.finish()
            return
        how = f"broke ({os.strerror(code)})" if code else "closed"
        when = "in the middle of a message" if self._parser.mid_frame else "without a goodbye"
        self.fail(f"its connection {how} {when}")

    @property
    def has_only_goodbye(self) -> bool:
        """Before `attach`: whether this link is leaving without ever having been sent on."""
        return self._leaving and len(self._outbox) == 1

    def leave(self) -> None:
        """Say goodbye after what is queued. Later sends are dropped."""
        self._queue(framing.GOODBYE, None)
        self._leaving = True

    def fail(self, reason: str) -> None:
        """Finish, and report the peer as lost, once for all of its lanes."""
        if self.peer not in self._links.lost:
            self._links.lost.add(self.peer)
            self._links.receiver.lost(self.peer, reason)
        self.finish()

    def finish(self) -> None:
        """Close the connection, and release whatever will now never be sent."""
        unsent = [done for _, done in self._outbox if done is not None]
        self.abandon()
        if self.attached:
            self._links.watcher.drop(self.sock)
        for done in unsent:
            done()

    def abandon(self) -> None:
        """Drop what is queued and what is sent from now on, without any call or I/O."""
        self.finished = self._leaving = True
        self._clear = False
        self._outbox.clear()
        self._links.backlogged.discard(self)
        self._links.unfinished.discard(self)
