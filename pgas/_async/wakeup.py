"""What a waiting thread sleeps on."""

from __future__ import annotations

import os
import select
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from math import inf
from time import monotonic
from typing import TYPE_CHECKING

from pgas_transports import timerfd

if TYPE_CHECKING:
    from .job import Job


class WakeupFd:
    """One descriptor that is readable when the network has work, or after `wake`.

    Whoever sleeps has their own: a shared one could be drained by one sleeper before another had
    seen it, and trio lets only one task wait on a descriptor.
    """

    __slots__ = ("_epoll", "_event", "_job", "_timer", "_timer_due", "_woken")

    def __init__(self, job: Job) -> None:
        self._event = self._timer = -1
        self._timer_due = inf
        self._job = job
        self._epoll = select.epoll()
        self._event = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._epoll.register(self._event, select.EPOLLIN)
        for descriptor in job.descriptors():
            self._epoll.register(descriptor, 0)
        self._woken = False

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        # Not sooner: another thread may be about to wake it, and the number could be reused.
        for descriptor in self._event, self._timer:
            if descriptor >= 0:
                close(descriptor)

    def fileno(self) -> int:
        return self._epoll.fileno()

    @contextmanager
    def armed(self, sleepers: list[WakeupFd]) -> Iterator[float]:
        """Announce sleep, giving its longest time. The body must look for work once more first.

        `sleepers` is the thread's list, from which whoever wakes this one removes it.
        """
        with suppress(BlockingIOError):
            os.eventfd_read(self._event)
        self._woken = False
        if self._timer_due != inf:
            self._timer_due = inf
            timerfd.stop(self._timer)
        for descriptor in self._job.descriptors():
            # One shot, so that traffic doesn't pay to wake a sleeper whose thread is busy.
            self._epoll.modify(descriptor, select.EPOLLIN | select.EPOLLONESHOT)
        longest = self._job.arm(self)
        sleepers.append(self)
        try:
            yield longest
        finally:
            with suppress(ValueError):
                sleepers.remove(self)
            self._job.disarm(self)

    def wake(self) -> None:
        if not self._woken:
            self._woken = True
            os.eventfd_write(self._event, 1)

    def wake_in(self, seconds: float) -> None:
        """Be readable within `seconds` of real time, which trio's clock need not keep."""
        due = monotonic() + seconds
        if due < self._timer_due:
            if self._timer < 0:
                self._timer = timerfd.create()
                self._epoll.register(self._timer, select.EPOLLIN)
            self._timer_due = due
            timerfd.start(self._timer, seconds)

    def sleep(self, seconds: float) -> None:
        self._epoll.poll(min(seconds, 3600.0))
