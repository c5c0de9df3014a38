"""The life of a process that the launcher started: take a task, perform it, report."""

from __future__ import annotations

import io
import os
import signal
import sys
from _thread import allocate_lock
from collections.abc import Iterator
from importlib import import_module
from typing import TYPE_CHECKING, Any

from pgas import _settings
from pgas._errors import RankFailed
from pgas._job import bootstrap

from . import watcher
from .link import INTERRUPTED, Failure, Message, Task, encode, take_message

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer


class _WholeWrites(io.FileIO):
    """A signal cuts a blocked write short, and a text stream over a raw one would drop the rest."""

    def write(self, data: ReadableBuffer, /) -> int:
        view = memoryview(data)
        done = super().write(view) or 0
        while done < view.nbytes:
            done += super().write(view.cast("B")[done:]) or 0
        return done


class Link:
    """The rank's end of its link."""

    def __init__(self, fd: int) -> None:
        os.set_inheritable(fd, False)
        self._file = _WholeWrites(fd, "r+", closefd=False)
        self._received = bytearray()
        self._sending = allocate_lock()
        os.register_at_fork(after_in_child=self._drop)

    def _drop(self) -> None:
        if not self.forked:
            os.close(self._file.fileno())
            self._file.close()

    @property
    def forked(self) -> bool:
        """Whether this process is only a copy of the rank."""
        return self._file.closed

    def send(self, *message: Any) -> None:
        if not self.forked:
            with self._sending:
                self._file.write(encode(*message))

    def receive(self) -> Message:
        while (message := take_message(self._received)) is None:
            data = self._file.read(1 << 18)
            if not data:  # The launcher died before it could arm this rank's lifeline.
                os._exit(1)
            self._received += data
        return message


class Launched(bootstrap.Bootstrap):
    """The bootstrap of a rank whose launcher is at the other end of `link`."""

    supervised = True

    def __init__(self, link: Link, task: Task) -> None:
        self.rank, self.size, self.secret = task.rank, task.size, task.secret
        self._link = link
        self._job = 0
        self._exchanges = 0

    def exchange(self, card: bytes) -> list[bytes]:
        current = (self._job, self._exchanges)
        self._exchanges += 1
        self._link.send("card", current, card)
        answered = None
        while answered != current:  # An exchange that was interrupted leaves its answer behind.
            kind, answered, answer = self._link.receive()
        if kind == "refused":
            raise RankFailed(answer)
        return list(answer)

    def leave(self) -> None:
        self._end_job("left")

    def abandon(self, error: BaseException) -> None:
        self._end_job("abandoned", tuple(_failure(self.rank, error)))

    def _end_job(self, *message: Any) -> None:
        if self._exchanges:
            self._job += 1
            self._exchanges = 0
            self._link.send(*message)


def _chain(error: BaseException | None, seen: set[int]) -> Iterator[BaseException]:
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        if isinstance(error, BaseExceptionGroup):
            for member in error.exceptions:
                yield from _chain(member, seen)
        error = error.__cause__ or error.__context__


def _is_interrupt(error: BaseException) -> bool:
    """Whether `error` is Ctrl-C and what follows from it, perhaps out of a nursery."""
    interrupts, rest = BaseExceptionGroup("", [error]).split(KeyboardInterrupt)
    return bool(interrupts) and not (rest and rest.split(RankFailed)[1])


def _failure(rank: int, error: BaseException, value: Any = None) -> Failure:
    import traceback  # A job that goes well never pays for these.

    from .._job.tracebacks import trim

    echo = any(isinstance(link, RankFailed) for link in _chain(error, set()))
    if not isinstance(error, SystemExit):
        status = INTERRUPTED if _is_interrupt(error) else 1
        detail = trim("".join(traceback.format_exception(error)))
        return Failure(rank, status, "failed", detail, echo, value)
    if error.code is None or isinstance(error.code, int):
        status = (error.code or 0) & 0xFF
        return Failure(rank, status, f"exited with status {status}", "", echo, value)
    status = getattr(error, "status", 1)
    return Failure(rank, status, f"exited with status {status}: {error.code}", "", echo, value)


def _unbuffer_output() -> None:
    """Hold nothing back, so that even SIGKILL loses no output. The launcher rejoins the lines."""
    for name in ("stdout", "stderr"):
        old = getattr(sys, name)
        raw = _WholeWrites(old.fileno(), "w", closefd=False)
        raw.name = old.name
        new = io.TextIOWrapper(raw, old.encoding, old.errors, write_through=True)
        new.mode = "w"  # type: ignore[misc]
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)


def _announce_typing(link: Link) -> None:
    """The terminal's echo of Enter ends a prompt's line, which the launcher cannot see."""

    class Keyboard(io.FileIO):
        def readinto(self, buffer: WriteableBuffer, /) -> int:
            count = super().readinto(buffer)
            if count:
                link.send("typed")
            return count

    raw = Keyboard(0, closefd=False)
    raw.name = "<stdin>"
    stdin = io.TextIOWrapper(io.BufferedReader(raw), sys.stdin.encoding, sys.stdin.errors)
    sys.stdin = sys.__stdin__ = stdin  # type: ignore[misc]


class _MpiLookout:
    """A finder that finds nothing, and tells the launcher when the program starts MPI."""

    def __init__(self, link: Link) -> None:
        self._link = link

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "mpi4py.MPI":
            self._link.send("mpi4py")


def _perform(link: Link, task: Task) -> int:
    """Do `task` as its rank, report how it went, and return the status to exit with."""
    bootstrap.installed = Launched(link, task)
    _settings.handed.clear()
    _settings.handed.update(task.flags)
    if task.cores:
        os.sched_setaffinity(0, task.cores)
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        error, value = import_module(task.module).perform(task.payload)
    except BaseException as raised:
        if link.forked:
            raise
        error, value = raised, None
    if error is None:
        link.send("result", value)
        return 0
    failure = _failure(task.rank, error, value)
    link.send("failed", tuple(failure))
    return failure.status


def _forget_command() -> None:
    """Newer Pythons show the text of `-c` in tracebacks, even under the user's own `eval`."""
    for name in ("cache", "_interactive_cache"):
        getattr(sys.modules.get("linecache"), name, {}).clear()


def main() -> None:
    _forget_command()
    link = Link(int(sys.argv[1]))
    watcher.start(int(sys.argv[2]), link.send)
    _unbuffer_output()
    sys.meta_path.insert(0, _MpiLookout(link))
    if os.isatty(0):
        _announce_typing(link)
    try:
        while (message := link.receive()) != ("exit",):
            if message[0] == "task":
                task = Task(*message[1])
                status = _perform(link, task)
                if task.last:
                    sys.exit(status)
    except KeyboardInterrupt:  # Between tasks, so nobody needs its traceback.
        sys.exit(INTERRUPTED)
