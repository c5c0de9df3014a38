"""The open job: one object, which the layers above extend with what they need."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from .._errors import no_job

if TYPE_CHECKING:
    from .._observer import Observer
    from .wakeup import WakeupFd


class Job:
    """As it stands, the job of a process that has none. Any thread may call any method."""

    def __init__(self) -> None:
        self.open = False
        self.master: Any = None
        """The persona that receives RPCs."""
        self.space: Any = None
        """The address space."""
        self.oversubscribed = False
        """Whether ranks outnumber cores, so that spinning would delay the rank we wait for."""
        self.observer: Observer | None = None
        """The one seam at which operations, waits and calls can be watched."""
        self.failure: BaseException | None = None
        self.failure_hooks: list[Callable[[BaseException], None]] = []
        """What ends the waits, once the job has failed."""
        self.unobserved: dict[int, BaseException] = {}
        """Failures of futures that nobody has looked at yet."""

    def fail(self, error: BaseException) -> None:
        """End the job with `error`, unless it has failed or closed already."""
        if self.open and self.failure is None and not (interceptor and interceptor(error)):
            self._origin = error.__traceback__
            self.failure = error
            for hook in self.failure_hooks:
                hook(error)

    def _poll(self) -> bool:
        raise no_job("making progress")

    def descriptors(self) -> Sequence[int]:
        """What to sleep on."""
        raise no_job("waiting")

    def arm(self, sleeper: WakeupFd) -> float:
        """Make a descriptor readable when there is work. Returns the longest time to sleep."""
        raise no_job("waiting")

    def disarm(self, sleeper: WakeupFd) -> None:
        """Undo `arm`."""

    def holds_outgoing(self) -> bool:
        """Whether anything that was started still needs this rank's progress to be sent."""
        return False

    def is_interrupted(self) -> bool:
        """Whether the caller is a signal handler or a finaliser that has cut into the engine."""
        return False


_current = Job()

interceptor: Callable[[BaseException], bool] | None = None
"""In a pool's rank: takes a failure in the job's place, or else returns false."""


def current() -> Job:
    return _current


def opened(call: str) -> Job:
    """The open job, which `call` needs."""
    if not _current.open:
        raise no_job(call)
    return _current


def install(job: Job | None) -> None:
    """Open `job`, and close the one before it."""
    global _current
    _current.open = False
    _current = job or Job()
    _current.open = job is not None


def poll() -> bool:
    """One bounded pass of internal progress. Returns whether anything moved.

    Every wait makes this call, so its raising is how a failed job stops them all.
    """
    job = _current
    moved = job.failure is None and job._poll()
    if job.failure is not None:
        raise job.failure.with_traceback(job._origin)
    return moved
