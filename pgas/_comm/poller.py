"""Internal progress: polls the transports, and hands each message to the handler of its kind.

One lock guards the transports and all the state of this layer. Handlers run under it, on whichever
thread is polling, so they only move data and post to personas; they never run user code.
"""

from __future__ import annotations

import heapq
import itertools
import struct
from collections.abc import Callable, Mapping, Sequence
from math import inf
from typing import NoReturn

import numpy as np

from pgas_transports.interface import Transport

from .._async.job import Job
from .._async.wakeup import WakeupFd
from .._errors import RankFailed
from .._raw import threads
from .wire import Malformed

Placement = tuple[memoryview, Callable[[], None]]


class Watch:
    """Waits for a store to shared memory. Whoever makes that store must wake this rank."""

    def is_due(self) -> bool:
        """Asked in every poll, without the lock."""
        raise NotImplementedError

    def run(self) -> None:
        """Called under the lock, once due. It stays among the `watches` until it is removed."""
        raise NotImplementedError


class Poller(Job):
    """The transports' `Receiver`."""

    def __init__(self, rank: int) -> None:
        Job.__init__(self)
        self.rank = rank
        self.lock = threads.Lock()
        self.handlers: list[Callable[[int, bytes], None]] = [_unknown_kind] * 256
        self.watches: list[Watch] = []
        self._placers: list[Callable[[int, bytes, int], Placement]] = [_unknown_kind] * 256
        self._deferred: list[Callable[[], None]] = []
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._timer_serials = itertools.count()
        self._next_timer = inf
        self._armed: set[WakeupFd] = set()
        self._unwoken: list[WakeupFd] = []
        self.connect({})

    def connect(self, routes: Mapping[int, Transport]) -> None:
        """Begin to use the given transport for each peer."""
        self.routes = routes
        self.transports: Sequence[Transport] = tuple(dict.fromkeys(routes.values()))
        self._polls = tuple([transport.poll for transport in self.transports])
        self._idlers = tuple([transport.idle for transport in self.transports])

    def disconnect(self) -> None:
        """Stop using the transports, which are about to be closed."""
        with self.lock:
            self.connect({})
            self.wake_sleepers()

    # Receiving.

    def handle(
        self,
        kind: int,
        handler: Callable[..., None],
        place: Callable[[int, bytes, int], Placement] | None = None,
    ) -> None:
        """Have a kind of message received as `handler(peer, head)` or `handler(peer, head, body)`.

        A body is a writable, aligned buffer of its own, unless `place` receives it instead.
        """

        def place_in_new_buffer(peer: int, head: bytes, nbytes: int) -> Placement:
            buffer = np.empty(nbytes, np.uint8).data
            return buffer, lambda: handler(peer, head, buffer)

        self.handlers[kind] = handler
        self._placers[kind] = place or place_in_new_buffer

    def place(self, peer: int, head: bytes, nbytes: int) -> Placement:
        try:
            return self._placers[head[0]](peer, head, nbytes)
        except struct.error as error:
            raise Malformed(f"rank {peer} sent a header that is cut short: {error}") from None

    def lost(self, peer: int, reason: str) -> None:
        self.fail(RankFailed(f"rank {self.rank} lost rank {peer}: {reason}"))

    # Doing things under the lock.

    def commit(self, step: Callable[[], None]) -> None:
        """Take the step that starts an operation, once nothing can refuse it any more.

        A step that is left half done would hang some rank, so if it raises, the job ends.
        """
        if self.lock.held():  # See `is_interrupted`.
            self.soon(step)
            return
        try:
            self.lock.acquire()
            step()
        except BaseException as error:
            self.fail(error)
            raise
        finally:
            self.lock.release()

    def is_interrupted(self) -> bool:
        return self.lock.held()

    def soon(self, step: Callable[[], None]) -> None:
        """Have `step` run at the end of this poll, or else in the next. Needs the lock."""
        self._deferred.append(step)
        if self._unwoken:
            self.wake_sleepers()

    def after(self, seconds: float, step: Callable[[], None]) -> None:
        """Have a poll run `step` in about `seconds`. Needs the lock."""
        due = threads.coarse_now() + seconds
        heapq.heappush(self._timers, (due, next(self._timer_serials), step))
        self._next_timer = self._timers[0][0]
        self.wake_sleepers()

    # Polling.

    def _poll(self) -> bool:
        if self._is_idle() or self.lock.held():
            return False
        moved = False
        try:
            self.lock.acquire()
            for poll in self._polls:
                if poll():
                    moved = True
            if self._run_due():
                moved = True
            if moved and self._unwoken:
                self.wake_sleepers()  # What moved may be what another thread waits for.
        except BaseException as error:
            self._lost_to(error)
        finally:
            self.lock.release()
        return moved

    def _is_idle(self) -> bool:
        if self._deferred or (self._timers and threads.coarse_now() >= self._next_timer):
            return False
        for watch in self.watches:
            if watch.is_due():
                return False
        for idle in self._idlers:  # noqa: SIM110
            if not idle():
                return False
        return True

    def _run_due(self) -> bool:
        """The part of a poll that is not the transports'. A timer does not count as moving."""
        while self._timers and threads.coarse_now() >= self._next_timer:
            step = heapq.heappop(self._timers)[2]
            self._next_timer = self._timers[0][0] if self._timers else inf
            step()
        moved = False
        if self.watches:
            for watch in self.watches.copy():
                if watch.is_due():
                    watch.run()
                    moved = True
        if self._deferred:
            steps, self._deferred = self._deferred, []
            for step in steps:
                step()
            moved = True
        return moved

    def _lost_to(self, error: BaseException) -> None:
        """End the job, because `error` cut a poll short and a message may be lost."""
        if isinstance(error, Malformed | struct.error | EOFError):  # The last is marshal's.
            cause, error = error, RankFailed(f"rank {self.rank} got a malformed message: {error}")
            error.__cause__ = cause
        self.fail(error)

    # Sleeping.

    def descriptors(self) -> list[int]:
        return [transport.fileno() for transport in self.transports]

    def arm(self, sleeper: WakeupFd) -> float:
        with self.lock:
            self._armed.add(sleeper)
            self._unwoken.append(sleeper)
            longest = max(self._next_timer - threads.coarse_now(), 0.0)
            for transport in self.transports:
                transport.arm()
                longest = min(longest, transport.max_sleep)
            return longest

    def disarm(self, sleeper: WakeupFd) -> None:
        with self.lock:
            self._armed.discard(sleeper)
            if sleeper in self._unwoken:
                self._unwoken.remove(sleeper)
            if not self._armed:
                for transport in self.transports:
                    transport.disarm()

    def wake_sleepers(self) -> None:
        """Have every sleeping thread poll again. Needs the lock."""
        while self._unwoken:
            self._unwoken.pop().wake()

    def holds_outgoing(self) -> bool:
        with self.lock:
            return bool(self._deferred) or any([transport.busy for transport in self.transports])  # noqa: C419


def _unknown_kind(peer: int, head: bytes, nbytes: int = 0) -> NoReturn:
    raise Malformed(f"rank {peer} sent a message of unknown kind {head[0]}")
