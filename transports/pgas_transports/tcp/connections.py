"""Gives each link its one connection: makes calls, takes calls, and turns strangers away.

Both ends may call for the same link at once. Then the lower rank's call wins: the lower rank
leaves the other call unanswered, and the higher rank answers and hangs up its own. A rank that has
answered does not call, and one that has called answers only a lower rank, so exactly one of the two
calls is ever answered. No message moves before that, so there is no order to repair, and replies
share the connection of their requests, on which they carry the acknowledgement for free.
"""

from __future__ import annotations

import errno
import os
import resource
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from select import EPOLLIN, EPOLLOUT

from pgas_transports.interface import JobInfo, TransportError
from pgas_transports.tcp import liveness
from pgas_transports.tcp.handshake import Callee, Caller, HandshakeError, Step
from pgas_transports.tcp.link import Link, Links
from pgas_transports.tcp.watcher import Alarm

MOST_STRANGERS = 64
"""How many unanswered connections are kept. A rank that is taken for a stranger calls again."""

BACKLOG = 4096
"""How many calls may wait. `socket.SOMAXCONN` is 128 in a Python built against old headers."""

_MOST_CALLS = 50
_SPARE_DESCRIPTORS = 64


@dataclass
class Contact:
    """How to call a peer."""

    hosts: list[str]
    """The addresses still worth trying, best first."""
    port: int
    key: bytes


class Connections:
    """Everything about connections until they are trusted."""

    def __init__(self, job: JobInfo, links: Links, listener: socket.socket, key: bytes) -> None:
        self._job = job
        self._links = links
        self._watcher = links.watcher
        self._listener = listener
        self._key = key
        self._contacts: dict[int, Contact] = {}
        self._by_lane: dict[tuple[int, int], Link] = {}
        self._handshakes: dict[Link, socket.socket] = {}
        self._answered: set[Link] = set()
        self._strangers: dict[socket.socket, float] = {}  # With when each came, oldest first.
        self._alarm = Alarm(self._watcher, self._inspect)
        self._leaving = False
        self._watcher.watch(listener, EPOLLIN, self._accept)

    def start(self, contacts: dict[int, Contact]) -> None:
        self._contacts = contacts
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if soft < (wanted := min(self._descriptors_needed(), hard)):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
        if self._job.spans_hosts:
            self._alarm.set(liveness.check_interval())

    def open(self, peer: int, lane: int) -> Link:
        link = self._by_lane.get((peer, lane))
        if link is None:
            link = self._new_link(peer, lane)
            self._call(link, 1)
        return link

    def _new_link(self, peer: int, lane: int) -> Link:
        link = self._by_lane[peer, lane] = Link(peer, lane, self._links)
        if self._leaving:
            link.leave()
        return link

    # Making calls

    def _call(self, link: Link, attempt: int) -> None:
        contact = self._contacts[link.peer]
        host = contact.hosts[0]
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        sock = self._handshakes[link] = self._new_socket(partial(socket.socket, family))
        caller = Caller(contact.key, self._job.rank, link.peer, link.lane)
        failure = sock.connect_ex((host, contact.port))
        greeted = False

        def greet() -> None:
            nonlocal failure, greeted
            try:
                sock.send(caller.hello, socket.MSG_NOSIGNAL)
            except BlockingIOError:
                return
            except (BrokenPipeError, ConnectionResetError):
                pass  # It did connect, so there may be a farewell to read.
            except OSError as error:
                failure = error.errno or errno.EIO
                return
            greeted = True
            self._watcher.watch(sock, EPOLLIN, proceed)

        def proceed(events: int) -> None:
            if not greeted and not failure:
                greet()
            if failure:
                self._call_failed(link, attempt, host, os.strerror(failure))
            elif greeted:
                self._hear_answer(link, attempt, host, caller)

        # A socket that has failed is ready too, so the failure is reported from a poll.
        self._watcher.watch(sock, EPOLLOUT, proceed)
        if failure in (0, errno.EINPROGRESS):
            failure = 0
            greet()

    def _hear_answer(self, link: Link, attempt: int, host: str, caller: Caller) -> None:
        sock = self._handshakes[link]
        try:
            step = _listen(sock, caller)
        except ConnectionError as error:
            if attempt < _MOST_CALLS:
                self._hang_up(link)
                self._call(link, attempt + 1)
            else:
                self._call_failed(link, attempt, host, str(error))
        except (OSError, HandshakeError) as error:
            self._call_failed(link, attempt, host, str(error))
        else:
            if step is Step.TRUSTED:
                _say(sock, caller.proof)
                link.attach(self._handshakes.pop(link))
            elif step is Step.FAREWELL:
                self._links.left.add(link.peer)
                self._hang_up(link)
                link.finish()

    def _call_failed(self, link: Link, attempt: int, host: str, why: str) -> None:
        self._hang_up(link)
        contact = self._contacts[link.peer]
        if contact.hosts != [host]:
            contact.hosts = [other for other in contact.hosts if other != host]
            self._call(link, attempt)
        elif link.has_only_goodbye or link.peer in self._links.left:
            link.finish()
        else:
            hint = "; if it is running, choose a network with PGAS_INTERFACE"
            link.fail(
                f"it cannot be reached at {host} port {contact.port}: {why}"
                + (hint if self._job.spans_hosts else "")
            )

    def _hang_up(self, link: Link) -> None:
        self._answered.discard(link)
        self._watcher.drop(self._handshakes.pop(link))

    # Taking calls

    def _accept(self, events: int) -> None:
        for _ in range(MOST_STRANGERS // 4):
            if (sock := self._next_caller()) is None:
                return
            if len(self._strangers) >= MOST_STRANGERS:
                self._turn_away(next(iter(self._strangers)))
            self._strangers[sock] = time.monotonic()
            hear = partial(self._hear_hello, sock, Callee(self._key, self._job.rank))
            self._watcher.watch(sock, EPOLLIN, hear)
            hear(EPOLLIN)
            if sock in self._strangers:
                self._alarm.set(liveness.check_interval())

    def _next_caller(self) -> socket.socket | None:
        try:
            return self._new_socket(lambda: self._listener.accept()[0])
        except OSError:  # There is none, or accept() passed on the error of one that has failed.
            return None

    def _hear_hello(self, sock: socket.socket, callee: Callee, events: int) -> None:
        try:
            if _listen(sock, callee) is Step.INCOMPLETE:
                return
            if callee.peer not in self._contacts or callee.lane >= self._job.lanes:
                raise HandshakeError("no such link")
        except (OSError, HandshakeError):
            _say(sock, callee.refusal())
            self._turn_away(sock)
            return
        link = self._by_lane.get((callee.peer, callee.lane))
        if link is None:
            link = self._new_link(callee.peer, callee.lane)
        elif link in self._handshakes and link not in self._answered and link.peer < self._job.rank:
            self._hang_up(link)
        else:
            # Closing it would make the caller try again. It hangs up when our own call arrives.
            self._watcher.watch(sock, EPOLLIN, partial(self._hear_hang_up, sock))
            return
        del self._strangers[sock]
        self._handshakes[link] = sock
        self._answered.add(link)
        self._watcher.watch(sock, EPOLLIN, partial(self._hear_proof, link, callee))
        _say(sock, callee.answer())

    def _hear_hang_up(self, sock: socket.socket, events: int) -> None:
        self._turn_away(sock)

    def _hear_proof(self, link: Link, callee: Callee, events: int) -> None:
        try:
            step = _listen(self._handshakes[link], callee)
        except (OSError, HandshakeError):
            # The caller died, or was a recording of a rank. Calling that rank settles which.
            self._hang_up(link)
            self._call(link, 1)
            return
        if step is Step.TRUSTED:
            self._answered.remove(link)
            link.attach(self._handshakes.pop(link))

    def _turn_away(self, sock: socket.socket) -> None:
        del self._strangers[sock]
        self._watcher.drop(sock)

    # Upkeep

    def _new_socket(self, make: Callable[[], socket.socket]) -> socket.socket:
        while True:
            try:
                sock = make()
                break
            except OSError as error:
                if error.errno not in (errno.EMFILE, errno.ENFILE):
                    raise
                if not self._strangers:
                    raise TransportError(
                        f"rank {self._job.rank} has run out of file descriptors for its "
                        f"connections; raise `ulimit -n` to at least {self._descriptors_needed()}"
                    ) from error
                self._turn_away(next(iter(self._strangers)))
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._job.spans_hosts:
            liveness.keep_alive(sock)
        return sock

    def _descriptors_needed(self) -> int:
        """Enough for every link to have two calls at once, and a few for each other rank."""
        links = len(self._contacts) * self._job.lanes
        return 2 * links + 3 * self._job.size + MOST_STRANGERS + _SPARE_DESCRIPTORS

    def _inspect(self) -> None:
        """Drop strangers that have stayed too long, and links whose host has fallen silent."""
        interval = liveness.check_interval()
        for sock, arrival in list(self._strangers.items()):
            if time.monotonic() - arrival >= interval:
                self._turn_away(sock)
        if self._job.spans_hosts:
            for link in list(self._links.unfinished):
                sock = link.sock if link.attached else self._handshakes[link]
                if liveness.is_silent(sock):
                    if not link.attached:
                        self._hang_up(link)
                    link.fail(f"its host has not answered for {liveness.SILENCE_TIMEOUT} s")
        if self._strangers or self._job.spans_hosts:
            self._alarm.set(interval)

    def leave(self) -> None:
        """Say goodbye on every link, present and future."""
        self._leaving = True
        for link in self._by_lane.values():
            link.leave()

    def stop_listening(self) -> None:
        """Once every link has finished: tell callers still waiting that this is no failure."""
        farewell = Callee(self._key, self._job.rank).farewell()
        for sock in list(self._strangers):
            _say(sock, farewell)
            self._turn_away(sock)
        for _ in range(BACKLOG):
            if (waiting := self._next_caller()) is None:
                break
            with waiting:
                _say(waiting, farewell)
        self._watcher.drop(self._listener)

    def close(self) -> None:
        for link in self._by_lane.values():
            link.abandon()
        self._alarm.close()


def _listen(sock: socket.socket, end: Caller | Callee) -> Step:
    try:
        data = sock.recv(end.wanted)
    except BlockingIOError:
        return Step.INCOMPLETE
    if not data:
        raise ConnectionError("it hung up during the handshake")
    return end.feed(data)


def _say(sock: socket.socket, message: bytes) -> None:
    """Send part of a handshake, for which a new socket has room. The next read sees any failure."""
    with suppress(OSError):
        sock.send(message, socket.MSG_NOSIGNAL)
