"""What this layer knows of the open job: a poller, a master persona, and whether it has failed."""

from __future__ import annotations

import os
import select
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn, Protocol

from .._errors import no_job

if TYPE_CHECKING:
    from .._tracefile import Tracer
    from .persona import Persona


class Poller(Protocol):
    """The network. Every method may be called from any thread."""

    def poll(self) -> bool:
        """One bounded pass of internal progress. Returns whether anything moved."""

    def descriptors(self) -> Sequence[int]:
        """What to sleep on."""

    def arm(self, sleeper: Sleeper) -> float:
        """Make a descriptor readable when there is work. Returns the longest time to sleep."""

    def disarm(self, sleeper: Sleeper) -> None:
        """Undo `arm`."""

    def holds_outgoing(self) -> bool:
        """Whether anything that was started still needs this rank's progress to be sent."""


class Sleeper:
    """One descriptor that is readable when the network has work, or after `ring`.

    Whoever sleeps has their own: a shared one could be drained by one sleeper before another had
    seen it, and trio lets only one task wait on a descriptor.
    """

    __slots__ = ("_bell", "_epoll", "_poller", "rung")

    def __init__(self, poller: Poller) -> None:
        self._bell = -1
        self._poller = poller
        self._epoll = select.epoll()
        self._bell = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._epoll.register(self._bell, select.EPOLLIN)
        for descriptor in poller.descriptors():
            self._epoll.register(descriptor, 0)
        self.rung = False

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        # Not sooner: another thread may be about to ring, and the number could have been reused.
        if self._bell >= 0:
            close(self._bell)

    def fileno(self) -> int:
        return self._epoll.fileno()

    def arm(self) -> float:
        """Prepare to sleep, and return for how long at most. Look for work again afterwards."""
        with suppress(BlockingIOError):
            os.eventfd_read(self._bell)
        self.rung = False
        for descriptor in self._poller.descriptors():
            # One shot, so that traffic doesn't pay to wake a sleeper whose thread is busy.
            self._epoll.modify(descriptor, select.EPOLLIN | select.EPOLLONESHOT)
        return self._poller.arm(self)

    def disarm(self) -> None:
        self._poller.disarm(self)

    def ring(self) -> None:
        if not self.rung:
            self.rung = True
            os.eventfd_write(self._bell, 1)

    def sleep(self, seconds: float) -> None:
        self._epoll.poll(min(seconds, 3600.0))


def _poll_without_job() -> NoReturn:
    raise no_job("making progress")


class Runtime:
    """Filled by `open` and cleared by `close`."""

    __slots__ = (
        "_on_failure",
        "crowded",
        "failure",
        "master",
        "poll",
        "poller",
        "tracer",
        "unobserved",
    )

    poller: Poller | None
    poll: Callable[[], bool]
    """Every pass begins with this call, so replacing it is how a missing or failed job stops every
    wait, at no cost to a healthy one."""
    master: Persona | None
    crowded: bool
    """Whether ranks outnumber cores, so that spinning would delay the rank we wait for."""
    tracer: Tracer | None
    failure: BaseException | None
    unobserved: dict[int, BaseException]
    """Failures of futures that nobody has looked at yet."""
    _on_failure: Callable[[BaseException], None] | None

    def __init__(self) -> None:
        self.close()

    def open(
        self,
        poller: Poller,
        master: Persona,
        on_failure: Callable[[BaseException], None],
        crowded: bool,
        tracer: Tracer | None,
    ) -> None:
        self.close()
        self.poller = poller
        self.poll = poller.poll
        self.master = master
        self._on_failure = on_failure
        self.crowded = crowded
        self.tracer = tracer

    def close(self) -> None:
        self.poller = self.master = self.tracer = self.failure = self._on_failure = None
        self.poll = _poll_without_job
        self.crowded = False
        self.unobserved = {}

    def fail(self, error: BaseException) -> None:
        """End the job with `error`, unless it has failed already. Safe from any thread."""
        if self.failure is not None or self._on_failure is None:
            return
        self.failure = error
        origin = error.__traceback__

        def poll() -> NoReturn:
            raise error.with_traceback(origin)

        self.poll = poll
        self._on_failure(error)


runtime = Runtime()
