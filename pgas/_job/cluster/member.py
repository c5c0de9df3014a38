"""One rank's life under a launcher that knows nothing of `pgas`: joining, failing and exiting."""

from __future__ import annotations

import atexit
import faulthandler
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import TracebackType

from pgas import _settings
from pgas._errors import PgasError, RankFailed
from pgas._job.bootstrap import Bootstrap
from pgas._job.cluster.launchers import Placement
from pgas._job.cluster.rendezvous import meet
from pgas._job.cluster.tree import Failure, Tree, start_hidden_thread
from pgas._job.cluster.watchdog import LONGEST_WAIT, Watchdog
from pgas._job.tracebacks import trim, whereabouts
from pgas_transports.interface import JobInfo, TransportError

GRACE = 2.0
"""Seconds that a rank has to unwind by itself: from a failed job, and again from its process."""

_ROUND_OF_WORD = 0.25
"""Seconds for word to reach every rank, and for them to print."""

_TIMED_OUT = 124
_INTERRUPTED = 128 + signal.SIGINT
_MEETING = -1  # The number of the job that joining the tree counts as.


class Member(Bootstrap):
    """A rank that `mpiexec` or `srun` started."""

    def __init__(self, place: Placement) -> None:
        self.rank, self.size = place.rank, place.size
        self.secret = os.urandom(32)
        self._pid = os.getpid()
        self._tree: Tree | None = None
        self._job = 0  # The number of the open job, or else of the next.
        self._in_job = False
        self._abandoned_by: BaseException | None = None  # What ended the last job, if it failed.
        self._child_ended_by: BaseException | None = None  # In a forked child.
        self._fatal: Failure | None = None
        self._is_cause = False
        settings = _settings.load()
        self._grace = settings.grace
        if settings.timeout is not None:
            self._limit_time(settings.timeout)
        if self.size > 1:
            self._excepthook, sys.excepthook = sys.excepthook, self._uncaught
            atexit.register(self._at_exit)
            try:
                self._join(place, settings)
            except TransportError as error:
                raise PgasError(f"rank {self.rank} cannot join the others: {error}") from None

    def _join(self, place: Placement, settings: _settings.Settings) -> None:
        with meet(place, settings) as gather:
            cards = gather(self.secret + _host())
            self.secret = cards[0][: len(self.secret)]
            hosts = {card[len(self.secret) :] for card in cards}
            job = JobInfo(self.rank, self.size, self.secret, 1, len(hosts) > 1, settings.interface)
            try:
                tree = Tree(job, self)
            except TransportError:
                gather(b"")
                time.sleep(2 * _ROUND_OF_WORD)  # Others may have yet to read that.
                raise
            addresses = gather(tree.address)
            if b"" in addresses:
                time.sleep(GRACE)  # Its own report says more.
                raise RankFailed(f"rank {addresses.index(b'')} has no network to join the job by")
            tree.connect(addresses)
            self._tree = tree
            os.register_at_fork(after_in_child=tree.forget)
            tree.exchange(_MEETING, b"")  # Past this, every rank has finished with the meeting.

    def exchange(self, card: bytes) -> list[bytes]:
        self._in_job, self._abandoned_by = True, None
        return [card] if self._tree is None else self._tree.exchange(self._job, card)

    def leave(self) -> None:
        self._job += self._in_job
        self._in_job = False

    def abandon(self, error: BaseException) -> None:
        if os.getpid() != self._pid:
            self._child_ended_by = error
        elif self._tree is not None and self._in_job:
            self._abandoned_by = error
            self.leave()
            self._tree.abandon(self._job - 1, _failure(self.rank, error))

    # The tree's listener

    def job_abandoned(self, job: int, failure: Failure) -> None:
        def insist() -> None:
            # Still in the job, this rank is computing, or in an MPI call that will never return.
            if self._job == job and self._tree is not None:
                self._tree.end_all(self._tree.abandoned[job])

        if self._job <= job:
            _after(self._time_to_unwind(failure), insist)

    def all_must_end(self, failure: Failure, is_news: bool) -> None:
        """See that this process is soon gone. Slurm would leave it running."""
        self._fatal = failure
        if is_news:
            _say(f"pgas: {failure.cause}\n")
        _after(0, self._show_waits if failure.status == _TIMED_OUT else _flush)
        _after(self._time_to_unwind(failure), lambda: _exit(failure.status))

    def _time_to_unwind(self, failure: Failure) -> float:
        return self._grace if failure.status == _INTERRUPTED else GRACE

    # The end of the process

    def _end_all(self, failure: Failure) -> None:
        if self._tree is not None:
            self._tree.end_all(failure)
        elif self._fatal is None:
            self.all_must_end(failure, True)

    def _uncaught(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        if os.getpid() != self._pid or sys.flags.inspect or hasattr(sys, "ps1"):
            self._child_ended_by = error
            self._excepthook(kind, error, trace)
        else:
            self._die_of(error)

    def _die_of(self, error: BaseException) -> None:
        """End every rank, with one report among them."""
        _flush()
        failure = _failure(self.rank, error)
        if self._tree is not None and self._abandoned_by is not None:
            self._tree.wait_for_end(_ROUND_OF_WORD)
            if self._tree.abandoned[self._job - 1].rank != self.rank:
                self._tree.wait_for_end(GRACE)  # That rank reports, unless its program caught it.
        if isinstance(error, Exception) and not failure.is_echo:
            trace = trim("".join(traceback.format_exception(error))).rstrip()
            failure = failure._replace(cause=f"rank {self.rank} failed:\n{trace}")
        self._end_all(failure)
        self._is_cause = self._fatal is failure

    def _at_exit(self) -> None:
        if os.getpid() != self._pid:
            # mpi4py would go on to MPI_Finalize, on the parent's connections, and hang both.
            if (error := self._child_ended_by) and "mpi4py.MPI" in sys.modules:
                is_success = isinstance(error, SystemExit) and not error.code
                _exit(0 if is_success else _failure(self.rank, error).status)
            return
        if isinstance(self._abandoned_by, SystemExit) and self._abandoned_by.code:
            self._die_of(self._abandoned_by)  # No hook is called for this one.
        if self._fatal is None:
            if self._tree is not None:
                self._tree.leave(GRACE)
            return
        # MPI_Finalize would wait for ranks that may never call it, so neither way out reaches it.
        if self._tree is not None:
            time.sleep(_ROUND_OF_WORD)
        if not self._is_cause:
            time.sleep(2 * _ROUND_OF_WORD)  # For the cause to clean up before it is killed.
            _exit(self._fatal.status)
        if "mpi4py.MPI" in sys.modules:
            from mpi4py.run import set_abort_status

            set_abort_status(self._fatal.status)

    # PGAS_TIMEOUT

    def _limit_time(self, seconds: float) -> None:
        cause = f"the job timed out after {seconds:g} s (PGAS_TIMEOUT)"
        _after(seconds, lambda: self._end_all(Failure(False, self.rank, _TIMED_OUT, cause)))
        # These two need no GIL, and come into play only if C code is keeping it.
        faulthandler.dump_traceback_later(min(seconds + GRACE / 4, LONGEST_WAIT), file=2)
        watchdog = Watchdog(seconds + 2 * GRACE, f"pgas: rank {self.rank} is stuck; {cause}")
        atexit.register(watchdog.dismiss)

    def _show_waits(self) -> None:
        faulthandler.cancel_dump_traceback_later()
        _flush()
        _say(f"pgas: rank {self.rank}:\n{trim(whereabouts()).rstrip()}\n")
        if (job := sys.modules.get("pgas._async.job")) and (here := job.current()).open:
            here.membership.merge_trace()


def _host() -> bytes:
    """The same for exactly those processes that share a loopback interface."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_bytes()
    return boot + os.readlink(b"/proc/self/ns/net")


def _failure(rank: int, error: BaseException) -> Failure:
    if isinstance(error, SystemExit):
        status = error.code % 256 if isinstance(error.code, int) else 1
        return Failure(False, rank, status or 1, f"rank {rank} called sys.exit({error.code!r})")
    if isinstance(error, KeyboardInterrupt):
        return Failure(False, rank, _INTERRUPTED, f"rank {rank} was interrupted")
    summary = traceback.format_exception_only(error)[0].strip()
    return Failure(isinstance(error, RankFailed), rank, 1, f"rank {rank} failed: {summary}")


def _after(seconds: float, call: Callable[[], None]) -> None:
    def wait_and_call() -> None:
        time.sleep(min(seconds, LONGEST_WAIT))
        call()

    with suppress(RuntimeError):  # The interpreter is exiting already.
        start_hidden_thread(wait_and_call)


def _say(text: str) -> None:
    """Print in one write, so that the reports of several ranks do not mix."""
    with suppress(OSError):
        os.write(2, text.encode(errors="backslashreplace"))


def _flush() -> None:
    for stream in sys.stdout, sys.stderr:
        with suppress(Exception):
            stream.flush()


def _exit(status: int) -> None:
    _after(GRACE / 2, lambda: os._exit(status))  # A flush into a full pipe would never return.
    _flush()
    os._exit(status)
