"""One rank's life under a launcher that knows nothing of `pgas`: joining, failing and exiting."""

from __future__ import annotations

import atexit
import faulthandler
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import TracebackType

from pgas import _settings
from pgas._errors import PgasError, RankFailed
from pgas._job.bootstrap import Bootstrap
from pgas._job.cluster.launchers import Place
from pgas._job.cluster.meeting import meet
from pgas._job.cluster.tree import Failure, Tree
from pgas._job.cluster.watchdog import LONGEST_WAIT, Watchdog
from pgas_transports.interface import JobInfo, TransportError

GRACE = 2.0
"""Seconds that a rank has to unwind by itself once the job has failed."""

_LAST_WORDS = 0.3
"""Seconds for the other ranks to print, before this one's exit makes the launcher kill them."""

_TIMED_OUT = 124


class Member(Bootstrap):
    """A rank that `mpiexec` or `srun` started."""

    def __init__(self, place: Place) -> None:
        self.rank, self.size = place.rank, place.size
        self.secret = os.urandom(32)
        self._pid = os.getpid()
        self._tree: Tree | None = None
        self._failure: Failure | None = None
        self._reported: BaseException | None = None
        settings = _settings.load()
        if settings.timeout is not None:
            self._limit_time(settings.timeout)
        if self.size == 1:
            return
        self._excepthook, sys.excepthook = sys.excepthook, self._uncaught
        try:
            self._join(place, settings)
        except TransportError as error:
            raise PgasError(f"rank {self.rank} cannot join the others: {error}") from None
        finally:
            # After mpi4py has loaded, so that this runs before anything that it registers.
            atexit.register(self._at_exit)

    def _join(self, place: Place, settings: _settings.Settings) -> None:
        with meet(place, settings) as gather:
            cards = gather(self.secret + _host())
            self.secret = cards[0][: len(self.secret)]
            hosts = {card[len(self.secret) :] for card in cards}
            job = JobInfo(self.rank, self.size, self.secret, 1, len(hosts) > 1, settings.interface)
            try:
                tree = Tree(job, self._hear)
            except TransportError:
                gather(b"")
                raise
            addresses = gather(tree.address)
            if b"" in addresses:
                raise RankFailed(f"rank {addresses.index(b'')} has no network to join the job by")
            tree.connect(addresses)
            self._tree = tree
            os.register_at_fork(after_in_child=tree.forget)
            tree.exchange(b"")  # Past this, every rank has finished with the meeting.

    def exchange(self, card: bytes) -> list[bytes]:
        if self._failure is not None:
            raise RankFailed(self._failure.cause)
        return [card] if self._tree is None else self._tree.exchange(card)

    # Failing

    def abandon(self, error: BaseException) -> None:
        if self.size == 1 or os.getpid() != self._pid or error is self._reported:
            return
        self._reported = error
        if isinstance(error, RankFailed) and self._tree is not None:
            # The rank that is the cause may be about to say so, with its own status.
            deadline = time.monotonic() + _LAST_WORDS
            while self._failure is None and time.monotonic() < deadline:
                time.sleep(0.01)
        failure, report = _explain(self.rank, error)
        if self._failure is None and (self._tree is None or self._tree.fail(failure)):
            _say(report)
            self._end(failure)

    def _uncaught(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        if os.getpid() == self._pid:
            self.abandon(error)
        else:
            self._excepthook(kind, error, trace)

    def _hear(self, failure: Failure, is_news: bool) -> None:
        if is_news:
            _say(f"pgas: {failure.cause}\n")
        self._end(failure)

    def _end(self, failure: Failure) -> None:
        """See that this process is gone in `GRACE` seconds. Slurm would leave it running."""
        self._failure = failure
        _after(GRACE, lambda: _exit(failure.status))
        # On a thread of its own: the caller may hold the tree's lock, and a full pipe can block.
        _after(0, self._show_waits if failure.status == _TIMED_OUT else _flush)

    def _at_exit(self) -> None:
        if os.getpid() != self._pid:
            return
        if self._failure is not None:
            # Leaving at once skips MPI_Finalize, which would wait for ranks that may never call it.
            time.sleep(_LAST_WORDS)
            _exit(self._failure.status)
        if self._tree is not None:
            self._tree.leave(GRACE)

    # PGAS_TIMEOUT

    def _limit_time(self, seconds: float) -> None:
        def expire() -> None:
            failure = Failure(_TIMED_OUT, f"the job timed out after {seconds:g} s (PGAS_TIMEOUT)")
            if self._failure is None and (self._tree is None or self._tree.fail(failure)):
                self._hear(failure, True)

        _after(seconds, expire)
        # These two need no GIL, and come into play only if C code is keeping it.
        faulthandler.dump_traceback_later(min(seconds + GRACE / 2, LONGEST_WAIT), file=2)
        watchdog = Watchdog(
            seconds + 2 * GRACE, f"pgas: rank {self.rank} timed out inside C code (PGAS_TIMEOUT)"
        )
        atexit.register(lambda: os.getpid() == self._pid and watchdog.dismiss())

    def _show_waits(self) -> None:
        from pgas._job.waiting import describe

        faulthandler.cancel_dump_traceback_later()
        _say(f"pgas: rank {self.rank} is waiting:\n{describe().rstrip()}\n")


def _host() -> bytes:
    """The same for exactly those processes that share a loopback interface."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_bytes()
    return boot + os.readlink(b"/proc/self/ns/net")


def _explain(rank: int, error: BaseException) -> tuple[Failure, str]:
    """What to tell the other ranks of `error`, and what to print."""
    if isinstance(error, SystemExit):
        status = error.code % 256 if isinstance(error.code, int) else 0
        failure = Failure(status or 1, f"rank {rank} called sys.exit({error.code!r}) in a job")
    elif isinstance(error, KeyboardInterrupt):
        failure = Failure(128 + signal.SIGINT, f"rank {rank} was interrupted")
    elif isinstance(error, RankFailed):
        failure = Failure(1, f"rank {rank} cannot go on: {error}")
    else:
        summary = traceback.format_exception_only(error)[0].strip()
        report = f"pgas: rank {rank} failed:\n{''.join(traceback.format_exception(error))}"
        return Failure(1, f"rank {rank} failed with {summary}"), report
    return failure, f"pgas: {failure.cause}\n"


def _after(seconds: float, call: Callable[[], None]) -> None:
    timer = threading.Timer(min(seconds, LONGEST_WAIT), call)
    timer.daemon = True
    with suppress(RuntimeError):  # The interpreter is exiting already.
        timer.start()


def _say(text: str) -> None:
    """Print in one write, so that the reports of several ranks do not mix."""
    with suppress(OSError):
        os.write(2, text.encode(errors="backslashreplace"))


def _flush() -> None:
    for stream in sys.stdout, sys.stderr:
        with suppress(Exception):
            stream.flush()


def _exit(status: int) -> None:
    _after(GRACE / 2, lambda: os._exit(status))
    _flush()
    os._exit(status)
