"""The two ways in which ranks that know nothing of each other can first meet."""

from __future__ import annotations

import os
import re
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from pgas._errors import PgasError, RankFailed
from pgas._job.cluster.launchers import Placement
from pgas._job.cluster.watchdog import Watchdog
from pgas._settings import Settings

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

Gather = Callable[[bytes], list[bytes]]
"""Gives every rank this rank's card, and returns all of theirs by rank."""

_LONGER = "If it is only slow to start, raise PGAS_JOIN_TIMEOUT"


def meet(place: Placement, settings: Settings) -> AbstractContextManager[Gather]:
    """A way to gather cards. Do not leave it before every rank has had its last answer."""
    # The directory comes first: it is the remedy for an mpi4py that does not suit the launcher.
    if settings.rendezvous is not None:
        return _in_directory(place, Path(settings.rendezvous), settings.join_timeout)
    if not place.serves_mpi:
        raise PgasError(
            f"this is rank {place.rank} of {place.size} ({place.source}), but it cannot find the "
            "others: its launcher does not start MPI. Set PGAS_RENDEZVOUS to a private directory "
            "that every host shares"
        )
    return _through_mpi(place, settings.join_timeout)


def ask_size(place: Placement, settings: Settings) -> Placement:
    """`place` with the size that MPI gives, for a launcher that names only the rank."""
    try:
        with _mpi_world(place, settings.join_timeout) as world:
            return place._replace(size=world.size)
    except _NoMpi as why:
        problem = (
            f"the launcher gives a rank ({place.source}) but not the number of ranks, and MPI "
            f"cannot tell: {why}. Either install mpi4py for the launcher's MPI (`pip install "
            "'pgas[mpi]'`), or set PGAS_RENDEZVOUS and have each process export PMI_RANK and "
            "PMI_SIZE"
        )
    if place.rank:
        raise PgasError(problem)
    # It may well be alone. If it is not, the others fail.
    return Placement(0, 1, hint=f"this is a job of one rank, because {problem}")


class _NoMpi(Exception):
    """Why MPI is of no use here."""


@contextmanager
def _through_mpi(place: Placement, timeout: float) -> Iterator[Gather]:
    try:
        with _mpi_world(place, timeout) as world:
            yield world.allgather
    except _NoMpi as why:
        raise PgasError(
            f"this is rank {place.rank} of {place.size} ({place.source}), but it cannot find the "
            f"others: {why}. Either install mpi4py for the launcher's MPI (`pip install "
            "'pgas[mpi]'`), or set PGAS_RENDEZVOUS to a private directory that every host shares"
        ) from why.__cause__


@contextmanager
def _mpi_world(place: Placement, timeout: float) -> Iterator[Intracomm]:
    """`COMM_WORLD`, if it agrees with the launcher. The process is killed after `timeout`."""
    if find_spec("mpi4py") is None:
        raise _NoMpi("mpi4py is not installed")
    of_size = f" of {place.size}" if place.size else ""
    watchdog = Watchdog(
        timeout,
        f"pgas: rank {place.rank}{of_size} waited {timeout:g} s in MPI for the other "
        f"ranks, and at least one never arrived. {_LONGER}",
    )
    try:
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:
            why = f"mpi4py cannot load an MPI library ({str(error).splitlines()[0]})"
            raise _NoMpi(why) from error
        if MPI.Is_finalized():
            raise _NoMpi("the program has finalized MPI")
        if not MPI.Is_initialized():
            raise _NoMpi("the program has imported mpi4py but not initialized MPI")
        world = MPI.COMM_WORLD
        if world.rank != place.rank or place.size not in (0, world.size):
            raise _NoMpi(
                f"mpi4py's {MPI.get_vendor()[0]} takes it for rank {world.rank} of {world.size}, "
                "so it does not work with this launcher (under srun, see `srun --mpi=list`)"
            )
        yield world
    finally:
        watchdog.dismiss()


@contextmanager
def _in_directory(place: Placement, path: Path, timeout: float) -> Iterator[Gather]:
    directory = _Directory(place, path, timeout)
    try:
        directory.check()
        yield directory.gather
    except OSError as error:
        raise PgasError(
            f"rank {place.rank} cannot use PGAS_RENDEZVOUS={path}: {error}; "
            "name a private directory that every host can write to"
        ) from error
    finally:
        directory.tidy()


class _Directory:
    """Each rank writes its card to a file, and rank 0 collects them all into one more.

    Every rank removes what it wrote, so a file that is there already belongs to another job.
    """

    def __init__(self, place: Placement, path: Path, timeout: float) -> None:
        self._place = place
        self._path = path
        self._timeout = timeout
        self._deadline = time.monotonic() + timeout
        self._prefix = "pgas" + re.sub(r"[^\w.]", "_", place.job and f".{place.job}")
        self._round = 0
        self._written: list[Path] = []

    def check(self) -> None:
        """Whoever can write here can join the job, and so run code in it."""
        self._path.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = self._path.stat()
        if status.st_uid != os.geteuid():
            problem = f"belongs to another user (uid {status.st_uid}); name one of your own"
        elif status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            who = "world" if status.st_mode & stat.S_IWOTH else "group"
            problem = f"is {who}-writable, so others could join the job; run `chmod 700` on it"
        else:
            return
        raise PgasError(f"the directory PGAS_RENDEZVOUS={self._path} {problem}")

    def gather(self, card: bytes) -> list[bytes]:
        self._round += 1
        # The random tag lets a rank see that the collected cards are not an earlier job's.
        line = f"{os.urandom(8).hex()}:{card.hex()}"
        self._write(self._place.rank, line)
        if self._place.rank == 0:
            ranks = range(self._place.size)
            self._wait_for({self._file(rank).name for rank in ranks})
            self._write("all", "\n".join(self._read(rank) for rank in ranks))
        self._wait_for({self._file("all").name})
        lines = self._read("all").splitlines()
        if len(lines) != self._place.size or lines[self._place.rank] != line:
            raise self._stale(self._file("all"))
        return [bytes.fromhex(entry.partition(":")[2]) for entry in lines]

    def _file(self, whose: int | str) -> Path:
        return self._path / f"{self._prefix}-{self._round}-{whose}"

    def _write(self, whose: int | str, text: str) -> None:
        """Make the file appear whole, and only if it is not there. `link` does that on NFS too."""
        file = self._file(whose)
        draft = file.with_name(f".{file.name}.{os.urandom(8).hex()}")
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as stream:
                stream.write(text)
            os.link(draft, file)
        except FileExistsError:
            raise self._stale(file) from None
        finally:
            draft.unlink(missing_ok=True)
        self._written.append(file)

    def _read(self, whose: int | str) -> str:
        try:
            return self._file(whose).read_text(errors="replace")
        except FileNotFoundError:
            raise RankFailed(f"another rank gave up meeting in {self._path}") from None

    def _wait_for(self, names: set[str]) -> None:
        pause = 0.002
        seen: set[str] = set()
        while True:
            present = set(os.listdir(self._path))
            if names <= present:
                return
            seen |= present  # Ranks that time out before this one take their files with them.
            if time.monotonic() > self._deadline:
                raise self._never_arrived(seen)
            time.sleep(pause)
            pause = min(pause * 1.3, 0.25)

    def _never_arrived(self, seen: set[str]) -> RankFailed:
        missing = [r for r in range(self._place.size) if self._file(r).name not in seen] or [0]
        listed = ", ".join(map(str, missing[:8])) + (", ..." if len(missing) > 8 else "")
        return RankFailed(
            f"rank{'s' * (len(missing) > 1)} {listed} of {self._place.size} never arrived in "
            f"PGAS_RENDEZVOUS={self._path} within {self._timeout:g} s. Check that every host "
            f"shares that directory. {_LONGER}"
        )

    def _stale(self, file: Path) -> PgasError:
        return PgasError(
            f"the directory PGAS_RENDEZVOUS={self._path} is stale, or in use: {file.name} is "
            f"another job's; remove {self._prefix}-* there, or give each job its own directory"
        )

    def tidy(self) -> None:
        for file in self._written:
            file.unlink(missing_ok=True)
