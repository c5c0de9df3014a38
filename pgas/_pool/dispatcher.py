"""The thread in a pool's caller that hands out calls and tasks, and hears how they went."""

from __future__ import annotations

import contextvars
import os
import select
import signal
import socket
import threading
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from time import monotonic
from typing import Any, NamedTuple

from .. import _settings
from .._errors import RankFailed
from .._launch import ship_main
from .._launch.spawn import TimedOut, caller_state, python_outlets
from .._launch.supervisor import Supervisor
from . import channel, logs
from .channel import DATAGRAM, TICKET, Channel, Message
from .shipping import Shipper, Unit

_SIGNAL_EVERY = 0.02
_QUICK = 0.002
"""While answers come this often, tasks are handed out ahead of need, and so cannot be cancelled."""
_MOST_AHEAD = 128


class Update(NamedTuple):
    parts: list[bytes]
    units: list[Unit]


class Work(NamedTuple):
    call: bytes
    future: Future[Any]
    everywhere: bool


class _Supervisor(Supervisor):
    """Its loop also serves the dispatcher, whose descriptors are all in one epoll."""

    def share_with(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._outputs = select.poll()
        self._poller.register(dispatcher.events, select.POLLIN)

    def watch_outputs(self) -> None:
        for member in self._members:
            for fd in member.process.outputs:
                self._outputs.register(fd, select.POLLIN)

    def unshare(self) -> None:
        self._poller.unregister(self._dispatcher.events)

    def _read(self, fd: int) -> bool:
        if fd != self._dispatcher.events.fileno():
            return super()._read(fd)
        self._dispatcher.on_events()
        return True

    def show_output(self) -> None:
        """As `flush`, for a job that goes on."""
        for fd, _ in self._outputs.poll(0):
            self._read(fd)
        for outlet in self._outlets:
            outlet.flush()
            outlet.end_line()

    def interrupt(self) -> None:
        """The ranks alone, and not their children."""
        for member in self._members:
            os.kill(member.process.pid, signal.SIGINT)


class Dispatcher:
    """Other threads may use `put`, `stop_call`, `finish` and `abort`, and the public attributes."""

    def __init__(self, size: int, flags: Mapping[str, str], shipper: Shipper) -> None:
        self.size = size
        self.lock = threading.Lock()
        """Held to add to `queue`, and to set `failure`."""
        self.queue: deque[Update | Work] = deque()
        self.failure: BaseException | None = None
        self.context = contextvars.copy_context()
        """The latest caller's, by which a notebook knows the cell that output belongs to."""
        self.started: Future[Any] = Future()
        self.ended: Future[None] = Future()
        self._flags, self._shipper = flags, shipper
        self._settings = _settings.load(flags)
        self._woken = self._finishing = self._leaving = self._serving = False
        self._aborted: BaseException | None = None

        self._version = 0
        self._unloaded: dict[int, list[Unit]] = {}
        """By version, the units of the updates that a rank may yet refuse."""
        self._running: dict[int, Work] = {}
        self._last_number = self._ahead = 0
        self._unsent: bytes | None = None
        self._last_heard = monotonic()

        self._call: Future[Any] | None = self.started
        self._answers: dict[int, Any] = {}
        self._cards: dict[int, Any] = {}
        self._error: BaseException | None = None
        """Why the call is being stopped."""
        self._to_stop: tuple[Future[Any], BaseException] | None = None
        self._next_signal = self._give_up_at = 0.0
        self.thread = threading.Thread(target=self._run, name="pgas pool", daemon=True)
        self._wakeup = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)

    # For other threads.

    def put(self, *items: Update | Work) -> None:
        with self.lock:
            if self.failure:
                raise type(self.failure)(*self.failure.args)
            self.queue.extend(items)
            self.context = contextvars.copy_context()
            self._wake()

    def is_busy(self) -> bool:
        return bool(self.queue or self._running or self._call)

    def stop_call(self, future: Future[Any], error: BaseException) -> None:
        with self.lock:
            self._to_stop = future, error
            self._wake()

    def finish(self) -> None:
        """Have the ranks leave, once what is queued has been done."""
        self._finishing = True  # No lock, for a finaliser's sake. The loop looks every so often.
        if self.lock.acquire(blocking=False):
            self._wake()
            self.lock.release()

    def abort(self, why: str) -> None:
        """End the ranks now."""
        with self.lock:
            self._aborted = RankFailed(why)
            self._wake()

    def _wake(self) -> None:
        if not self._woken and not self.failure:
            self._woken = True
            os.eventfd_write(self._wakeup, 1)

    # The thread's life.

    def _run(self) -> None:
        failure: BaseException = RankFailed("the pool has been shut down")
        try:
            with ExitStack() as stack:
                self._start(stack)
                self._serve()
        except BaseException as error:
            failure = error
        with self.lock:
            self.failure = failure
            os.close(self._wakeup)
        for future in self._call, *[work.future for work in self._running.values()]:
            if future:
                future.set_exception(failure)
        while self.queue:
            item = self.queue.popleft()
            if isinstance(item, Work) and item.future.set_running_or_notify_cancel():
                item.future.set_exception(failure)
        self.ended.set_result(None)

    def _start(self, stack: ExitStack) -> None:
        self.events = stack.enter_context(select.epoll())
        self.events.register(self._wakeup, select.EPOLLIN)
        with ExitStack() as temporary:

            def pair(kind: int) -> tuple[socket.socket, int]:
                ours, theirs = socket.socketpair(type=kind)
                return stack.enter_context(ours), temporary.enter_context(theirs).fileno()

            ours, theirs = zip(*(pair(socket.SOCK_STREAM) for _ in range(self.size)), strict=True)
            self._tasks, tasks = pair(socket.SOCK_SEQPACKET)
            self._channels = list(map(Channel, ours))
            self._ranks = {end.fileno(): rank for rank, end in enumerate(ours)}
            self._blocked: set[int] = set()
            for end in ours:
                self.events.register(end, select.EPOLLIN)
            self._outlets = python_outlets(self._settings)
            self._supervisor = supervisor = _Supervisor(
                self._outlets,
                title=["Pool"],
                stdin=self._settings.stdin,
                inherited=[*theirs, tasks],
            )
            supervisor.share_with(self)
            stack.callback(self._end_ranks)
            payload = caller_state(), list(theirs), tasks
            supervisor.begin(self.size, self._flags, f"{__package__}.worker", payload)
            supervisor.watch_outputs()

    def _end_ranks(self) -> None:
        self._supervisor.unshare()
        self.context.copy().run(self._supervisor.close)
        for outlet in self._outlets:
            outlet.end_line()

    def _serve(self) -> None:
        supervisor = self._supervisor
        while True:
            context, stopping = self.context, self._error is not None

            def is_due(context: object = context, stopping: bool = stopping) -> bool:
                changed = context is not self.context or stopping != (self._error is not None)
                return changed or bool(self._aborted or supervisor.states.exited)

            over = context.copy().run(supervisor.wait, _SIGNAL_EVERY if stopping else 0.25, is_due)
            if self._aborted:
                raise self._aborted
            if over or supervisor.states.exited:
                break
            self._look_at_clock()
            self.context.copy().run(self._dispatch)
        if not self._leaving:
            supervisor.wait(1.0)
        while self._leaving and not supervisor.wait(0.25) and not self._aborted:
            pass
        if cause := supervisor.states.cause():
            raise RankFailed(str(cause))
        if not self._leaving:
            raise RankFailed(f"rank {min(supervisor.states.exited)} exited with status 0")

    def _look_at_clock(self) -> None:
        now, timeout = monotonic(), self._settings.timeout
        if self._error is not None:
            if now > self._give_up_at:
                late = [rank for rank in range(self.size) if rank not in self._cards] or [0]
                raise RankFailed(
                    f"rank {late[0]} had not stopped {self._settings.grace:g} s after the call "
                    f"failed with {self._error!r}\n{self._supervisor.survey()}"
                )
            if now >= self._next_signal:
                self._next_signal = now + _SIGNAL_EVERY
                self._supervisor.interrupt()
        elif (
            timeout and self.started.done() and self.is_busy() and now > self._last_heard + timeout
        ):
            raise TimedOut(f"the pool timed out after {timeout:g} s\n{self._supervisor.survey()}")

    # Events.

    def on_events(self) -> None:
        self.context.copy().run(self._on_events)

    def _on_events(self) -> None:
        for fd, events in self.events.poll(0):
            if fd == self._wakeup:
                os.eventfd_read(fd)
                self._woken = False
            elif (rank := self._ranks.get(fd)) is None:
                self.events.unregister(fd)  # The tasks' socket has room again.
            else:
                self._on_channel(rank, events)
        self._dispatch()

    def _on_channel(self, rank: int, events: int) -> None:
        own = self._channels[rank]
        try:
            if events & select.EPOLLOUT and own.flush():
                self._blocked.discard(rank)
                self.events.modify(own.socket, select.EPOLLIN)
            own.read()
        except ConnectionError:  # The supervisor will see why.
            self.events.unregister(own.socket)
            self._blocked.add(rank)
        while own.inbox:
            self._hear(rank, own.inbox.popleft())

    def _send(self, rank: int, kind: int, number: int = 0, parts: Any = ()) -> None:
        own = self._channels[rank]
        own.post(kind, number, parts)
        with suppress(ConnectionError):
            if rank not in self._blocked and not own.flush():
                self._blocked.add(rank)
                self.events.modify(own.socket, select.EPOLLIN | select.EPOLLOUT)

    def _send_all(self, kind: int, number: int = 0, parts: Any = ()) -> None:
        for rank in range(self.size):
            self._send(rank, kind, number, parts)

    def _hear(self, rank: int, message: Message) -> None:
        kind, number, parts = message
        if kind == channel.LOGGED:
            logs.handle(parts[0])
        elif kind == channel.REFUSED:
            self._shipper.doubted += self._unloaded.get(number, ())
        elif kind == channel.FETCH:
            self._send(rank, channel.BODY, number, [self._running[number].call])
        elif kind == channel.CARD:
            self._cards[rank] = parts[0]
            if len(self._cards) == self.size:
                self._send_all(channel.CARDS, 0, [self._cards.pop(r) for r in range(self.size)])
        elif number:
            self._end_task(number, message)
        elif self._error is None or kind == channel.READY:
            self._hear_of_call(rank, message)

    def _outcome(self, message: Message) -> tuple[Any, BaseException | None]:
        look_up, parts = self._shipper.definitions.__getitem__, message.parts
        if message.kind == channel.RAISED:
            return None, ship_main.rebuild_error(parts[0], look_up, bytes(parts[1]).decode())
        try:
            return ship_main.load(parts[0], look_up, parts[1:]) if parts else None, None
        except Exception as error:
            error.add_note("This was in unpickling a rank's result.")
            return None, error

    # Handing out work.

    def _dispatch(self) -> None:
        if self._to_stop:
            (future, error), self._to_stop = self._to_stop, None
            if future is self._call and self._error is None:
                self._stop_call(error)
        queue = self.queue
        while self._call is None and self._flush_task() and queue:
            if not self._running:
                self._last_heard = monotonic()
            item = queue[0]
            if isinstance(item, Update):
                self._version += 1
                self._unloaded[self._version] = item.units
                self._send_all(channel.UPDATE, self._version, item.parts)
            elif self._running and (
                item.everywhere or len(self._running) >= self.size + self._ahead
            ):
                return
            elif item.future.set_running_or_notify_cancel():
                (self._start_call if item.everywhere else self._start_task)(item)
            queue.popleft()
        if not self.is_busy():
            self._ahead = 0
            if self._finishing and not self._leaving and not queue:
                self._leaving = True
                self._send_all(channel.LEAVE)

    def _start_task(self, work: Work) -> None:
        if not self._serving:
            self._serving = True
            self._send_all(channel.SERVE)
        self._last_number += 1
        self._running[self._last_number] = work
        ticket = TICKET.pack(self._last_number, self._version)
        self._unsent = ticket + work.call if len(ticket) + len(work.call) <= DATAGRAM else ticket

    def _flush_task(self) -> bool:
        if self._unsent:
            try:
                self._tasks.send(self._unsent, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
            except BlockingIOError:
                with suppress(FileExistsError):
                    self.events.register(self._tasks, select.EPOLLOUT)
                return False
            except ConnectionError:  # The supervisor will see why.
                return False
            self._unsent = None
        return True

    def _end_task(self, number: int, message: Message) -> None:
        now = monotonic()
        self._ahead = min(self._ahead + 1, _MOST_AHEAD) if now < self._last_heard + _QUICK else 0
        self._last_heard = now
        future = self._running.pop(number).future
        if not self._running and not self.queue:
            self._supervisor.show_output()
        value, error = self._outcome(message)
        future.set_exception(error) if error else future.set_result(value)

    def _start_call(self, work: Work) -> None:
        self._serving, self._call = False, work.future
        self._send_all(channel.RUN, 0, [work.call])

    def _hear_of_call(self, rank: int, message: Message) -> None:
        self._answers[rank], error = self._outcome(message)
        if error is not None:
            self._stop_call(error)
        elif len(self._answers) == self.size:
            future, error, self._call, self._error = self._call, self._error, None, None
            values = [self._answers.pop(rank) for rank in range(self.size)]
            self._unloaded.clear()
            self._supervisor.show_output()
            assert future
            future.set_exception(error) if error else future.set_result(values)

    def _stop_call(self, error: BaseException) -> None:
        self._error, self._give_up_at = error, monotonic() + self._settings.grace
        self._answers.clear()
        self._send_all(channel.RECOVER)
