"""A set of rank processes and the loop that serves them: for `pgas-run`, `spawn` and pytest."""

from __future__ import annotations

import math
import os
import select
import signal
import textwrap
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

from pgas import _settings, _tracefile

from .._job.tracebacks import trim
from . import link, resources
from .output import PROMPT_DELAY, Outlet
from .process import RankProcess
from .rank_states import RankStates

_TICK = 0.1
"""The longest sleep: signals, deadlines and exits that close no descriptor are seen this soon."""
_LAST_CHANCE = 0.5
"""Seconds between asking ranks to stop and killing them."""
_CHUNK = 1 << 16
_FOR_THIS_JOB_ONLY = ("timeout", "tag_output", "stdin", "bind", "stats", "trace", "ranks_per_node")


def check(size: int, settings: _settings.Settings) -> None:
    """Raise `ValueError` if the launcher cannot run `size` ranks with `settings`."""
    if settings.transport in ("mpi", "shm+mpi"):
        raise ValueError(
            "the mpi transport needs MPI's own launcher, mpiexec or srun: "
            f"PGAS_TRANSPORT={settings.transport} mpiexec -n {size} python prog.py"
        )
    if settings.stdin >= size:
        raise ValueError(f"standard input cannot go to rank {settings.stdin} of {size} ranks")
    if settings.trace:
        _tracefile.check(settings.trace)


_HASH_SEED = str(1 + int.from_bytes(os.urandom(3)))


def rank_environment(size: int) -> dict[str, str]:
    """This process's environment, as ranks and their children should see it."""
    private = {_settings.OPTIONS[name].variable for name in _FOR_THIS_JOB_ONLY}
    environment = {name: value for name, value in os.environ.items() if name not in private}
    if not environment.get("OMP_NUM_THREADS"):
        environment["OMP_NUM_THREADS"] = str(resources.threads_per_rank(size))
    # With one seed, every rank walks a set of strings in the same order.
    environment["PYTHONHASHSEED"] = environment.get("PYTHONHASHSEED") or _HASH_SEED
    return environment


class _Member:
    """A process, and the bytes on their way to and from it."""

    def __init__(self, rank: int, process: RankProcess) -> None:
        self.rank = rank
        self.process = process
        self.received = bytearray()
        self.unsent = bytearray()
        self.answer = bytearray()
        self.watcher_id = process.pid
        self.hung_up_at: float | None = None


class Supervisor:
    """Processes that perform tasks as ranks. Call `close` whatever happens.

    `outlets` take their standard output and error; a single one takes both, in order.
    """

    def __init__(
        self,
        outlets: Sequence[Outlet],
        *,
        title: Sequence[str],
        stdin: int | None,
        inherited: Sequence[int] = (),
    ) -> None:
        self.states = RankStates(0, self._send)
        self._outlets = outlets
        self._title = title
        self._stdin = stdin
        self._inherited = inherited
        self._members: list[_Member] = []
        self._poller = select.poll()
        self._readers: dict[int, Callable[[bytes], None]] = {}
        self._links: dict[int, _Member] = {}
        self._last = True
        self._warned_of_mpi = False
        self._trace: str | None = None

    def begin(
        self, size: int, flags: Mapping[str, str], module: str, payload: Any, *, last: bool = True
    ) -> None:
        """Have the first `size` processes perform a `link.Task`, starting any that are missing."""
        settings = _settings.load(flags)
        check(size, settings)
        handed = dict(flags)
        for name in _FOR_THIS_JOB_ONLY:
            if text := os.environ.get(_settings.OPTIONS[name].variable):
                handed.setdefault(name, text)
        self._trace, self._last = settings.trace, last
        if settings.trace:
            handed["trace"] = settings.trace  # Absolute, because the program may change directory.
            _tracefile.discard_parts(settings.trace, size)
        self._grow(size, settings.lanes)
        self.states = RankStates(size, self._send)
        secret = os.urandom(32)
        core_sets = resources.core_sets(size) if settings.bind else [None] * size
        for rank, cores in enumerate(core_sets):
            task = link.Task(rank, size, secret, handed, cores, module, payload, last)
            self._send(rank, "task", tuple(task))

    @property
    def finished(self) -> bool:
        """Whether every rank is through with its task."""
        if self._last:
            return len(self.states.exited) == self.states.size
        return all(map(self.states.reported, range(self.states.size)))

    @property
    def intact(self) -> bool:
        """Whether the processes can take another task."""
        return self.finished and all(member.process.poll() is None for member in self._members)

    def wait(self, timeout: float | None, interrupted: Callable[[], object] = bool) -> bool:
        """Serve the ranks. Return whether their task is over, for better or worse."""

        def over() -> bool:
            return self.finished or self.states.doomed(monotonic())

        self._serve(math.inf if timeout is None else timeout, lambda: over() or interrupted())
        return over()

    def survey(self) -> str:
        """Say where each rank is. The ranks go on."""
        members = self._members[: self.states.size]

        def silent(sign: bytes) -> list[_Member]:
            running = (member for member in members if member.process.returncode is None)
            return [member for member in running if sign not in member.answer]

        for member in members:
            member.answer.clear()
            _request(member, link.DESCRIBE)
        self._serve(1 + len(members) / 16, lambda: not silent(link.END_OF_ANSWER))
        if stuck := silent(link.END_OF_ANSWER):
            for member in stuck:
                os.kill(member.watcher_id, link.DUMP_SIGNAL)
            self._serve(1, lambda: not silent(b"\n"))
            self._serve(_TICK, bool)  # A dump comes in many writes, with no mark at its end.
        return "\n".join(map(self._whereabouts, members))

    def signal(self, number: int) -> None:
        """Signal every rank and its children."""
        for member in self._members:
            member.process.signal_group(number)

    def forward(self, number: int) -> bool:
        """Signal the ranks that have a handler, and return whether any has."""
        handlers = [member.process for member in self._members if member.process.handles(number)]
        for process in handlers:
            os.kill(process.pid, number)
        return bool(handlers)

    def interrupt(self) -> None:
        """Do to every rank and its children what Ctrl-C does to a program."""
        # All at one moment. Otherwise a rank could first hear that another has left the job, and
        # the signal would then cut its cleaning up short.
        self.signal(signal.SIGSTOP)
        try:
            self.signal(signal.SIGINT)
        finally:
            self.signal(signal.SIGCONT)

    def wind_down(self, grace: float, hurried: Callable[[], object] = bool) -> list[str]:
        """Serve the ranks until they end, even if some fail, and kill those that are late.

        Return what went wrong, beyond the interruption itself.
        """
        deadline = monotonic() + grace
        try:
            self._serve(grace, lambda: self.finished or hurried())
        finally:
            late = [m for m in self._members if not self.finished and m.process.poll() is None]
            for member in late:
                member.process.signal_group(signal.SIGKILL)
        troubles = [
            str(failure)
            for failure in self.states.failures.values()
            if failure.detail and not failure.echo and failure.status != link.INTERRUPTED
        ][:1]
        if late and monotonic() >= deadline:
            ranks = f"rank {late[0].rank}" + f" and {len(late) - 1} more" * (len(late) > 1)
            troubles.append(f"killed {ranks}, still running after {grace:g} s (--grace sets that)")
        return troubles

    def flush(self) -> None:
        """Pass on all the output that the ranks have written so far, and gather their trace."""
        for member in self._members:
            for fd in member.process.outputs:
                self._read(fd)
        for outlet in self._outlets:
            outlet.flush()
        if self._trace:
            path, self._trace = self._trace, None
            _tracefile.merge(path, self.states.size)

    def close(self) -> None:
        """End every process and its children, and `flush`. A later task gets new processes."""
        try:
            self._dismiss()
        finally:
            self.signal(signal.SIGKILL)
            try:
                self._serve(1, self._all_exited)
                self.flush()
            finally:
                for fd in self._readers:
                    self._poller.unregister(fd)
                self._readers.clear()
                self._links.clear()
                self.states = RankStates(0, self._send)
                while self._members:
                    self._members.pop().process.close()

    def _dismiss(self) -> None:
        busy = False
        for member in self._members:
            if member.rank < self.states.size and not self.states.reported(member.rank):
                _request(member, link.STOP)
                busy = True
            elif not self._last:
                self._send(member.rank, "exit")
        # Ranks that are through run their exit handlers, which may have data to save.
        self._serve(_LAST_CHANCE if busy else 2 * _LAST_CHANCE, self._all_exited)
        # What still holds an output pipe open is a child of a rank.
        self.signal(signal.SIGTERM)
        self._serve(_LAST_CHANCE / 2, lambda: not self._readers)

    def _all_exited(self) -> bool:
        return all(member.process.returncode is not None for member in self._members)

    def _grow(self, size: int, lanes: int) -> None:
        if size <= len(self._members):
            return
        resources.reserve_descriptors(size - len(self._members), lanes)
        environment = rank_environment(size)
        for rank in range(len(self._members), size):
            process = RankProcess(
                [f"rank={rank}", *self._title],
                environment,
                has_stdin=rank == self._stdin,
                streams=len(self._outlets),
                inherited=self._inherited,
            )
            member = self._links[process.link] = _Member(rank, process)
            self._members.append(member)
            self._watch(process.link, partial(self._on_link, member))
            self._watch(process.probe, partial(self._on_probe, member))
            for fd, outlet in zip(process.outputs, self._outlets, strict=True):
                self._watch(fd, partial(self._on_output, rank, outlet))

    def _watch(self, fd: int, reader: Callable[[bytes], None]) -> None:
        self._readers[fd] = reader
        self._poller.register(fd, select.POLLIN)

    def _serve(self, seconds: float, until: Callable[[], object]) -> None:
        now = monotonic()
        deadline = now + seconds
        next_round = now
        while not until() and now < deadline:
            # Descriptors come in the order registered, so "typed" is heard before what follows it.
            for fd, events in self._poller.poll(1000 * max(0, min(next_round, deadline) - now)):
                if events & select.POLLOUT:
                    self._write(self._links[fd])
                if events & ~select.POLLOUT and not self._read(fd):
                    next_round = now
            now = monotonic()
            next_round = min(next_round, now + PROMPT_DELAY)
            if now >= next_round:
                next_round = now + self._make_rounds(now)

    def _make_rounds(self, now: float) -> float:
        """Look for exits and overdue output. Return how long until the next look."""
        pause = min(PROMPT_DELAY if outlet.tick(now) else _TICK for outlet in self._outlets)
        for member in self._members:
            if member.process.returncode is not None:
                continue
            if (returncode := member.process.poll()) is not None:
                self._on_exit(member, returncode)
            elif member.hung_up_at is not None:  # It is exiting, unless it has called exec.
                pause = min(pause, (now - member.hung_up_at) / 4)
        return pause

    def _read(self, fd: int) -> bool:
        """Pass on what can be read from `fd`, and return whether there was anything."""
        if fd not in self._readers:
            return False
        try:
            data = os.read(fd, 16 * _CHUNK)
        except BlockingIOError:
            return False
        except ConnectionResetError:
            data = b""
        reader = self._readers[fd]
        if not data:
            del self._readers[fd]
            self._poller.unregister(fd)
        reader(data)
        return bool(data)

    def _send(self, rank: int, *message: Any) -> None:
        self._members[rank].unsent += link.encode(*message)
        self._write(self._members[rank])

    def _write(self, member: _Member) -> None:
        fd = member.process.link
        try:
            del member.unsent[: os.write(fd, member.unsent)]
        except BlockingIOError:
            pass
        except ConnectionError:  # Its exit will be noticed.
            member.unsent.clear()
        if fd in self._readers:
            self._poller.modify(fd, select.POLLIN | (select.POLLOUT if member.unsent else 0))

    def _on_link(self, member: _Member, data: bytes) -> None:
        member.received += data
        while message := link.take_message(member.received):
            if message == ("typed",):
                for outlet in self._outlets:
                    outlet.typed(member.rank)
            elif message == ("mpi4py",):
                self._warn_of_mpi()
            elif message[0] == "watcher":
                member.watcher_id = message[1]
            elif member.rank < self.states.size:
                self.states.hear(member.rank, message, monotonic())

    def _warn_of_mpi(self) -> None:
        if self.states.size > 1 and not self._warned_of_mpi:
            self._warned_of_mpi = True
            self._outlets[-1].say(
                "pgas: warning: mpi4py takes each rank for a world of one, because MPI's launcher "
                f"did not start them; to use both, run `mpiexec -n {self.states.size} python ...`"
            )

    def _on_probe(self, member: _Member, data: bytes) -> None:
        member.answer += data
        if not data:
            member.hung_up_at = monotonic()

    def _on_output(self, rank: int, outlet: Outlet, data: bytes) -> None:
        if data:
            outlet.feed(rank, data, monotonic())

    def _on_exit(self, member: _Member, returncode: int) -> None:
        while self._read(member.process.link) or self._read(member.process.probe):
            pass
        _, fatal, stacks = member.answer.decode(errors="replace").partition("Fatal Python error")
        last_words = _tidy(fatal + stacks.partition("\nExtension modules")[0]) if fatal else ""
        if member.rank < self.states.size:
            self.states.hear_exit(member.rank, returncode, last_words, monotonic())

    def _whereabouts(self, member: _Member) -> str:
        name = f"rank {member.rank} (pid {member.process.pid})"
        if member.process.returncode is not None:
            return f"{name} has exited"
        answer, complete, _ = member.answer.partition(link.END_OF_ANSWER)
        if self.states.reported(member.rank):
            name += " has finished"
        elif awaited := self.states.awaited_by(member.rank):
            name += f" is waiting for rank {', '.join(map(str, awaited))} to join the job"
        elif not complete:
            name += " is inside C code that holds the GIL" if answer else " does not answer"
        text = textwrap.indent(_tidy(answer.decode(errors="replace")), "  ")
        return f"{name}:\n{text}" if text else name


def _request(member: _Member, letter: bytes) -> None:
    with suppress(OSError):
        os.write(member.process.probe, letter)


def _tidy(stacks: str) -> str:
    return "\n".join(filter(None, trim(stacks).splitlines()))
