"""Finds the MPI libraries, and runs one job of any library."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

from sampling import Figures

HERE = Path(__file__).resolve().parent
DEADLINE = 300

Library = Literal["pgas", "Open MPI", "MPICH"]

START_AND_END = "start and end"
"""The case that is a whole job, of a program that only imports numpy and meets at a barrier."""

_LEAST_PGAS = "import numpy, pgas\nasync def main(): await pgas.barrier()\npgas.run(main)\n"
_LEAST_MPI = "import numpy\nfrom mpi4py import MPI\nMPI.COMM_WORLD.Barrier()\n"
_MPI_VERSION = """
import mpi4py, pgas
mpi4py.rc.initialize = False
from mpi4py import MPI
name, version = MPI.get_vendor()
print(f"{name} {'.'.join(map(str, version))} with mpi4py {mpi4py.__version__}")
"""


class Job(NamedTuple):
    library: Library = "pgas"
    transport: str = "shm"
    ranks: int = 2
    flags: tuple[str, ...] = ()
    cores: int | None = None
    """Confines the job to this many."""
    frugal: bool = False
    """Has malloc return what is freed, so that resident memory shows what is in use."""
    fresh: bool = False
    """Keeps it apart from a job that is alike, whose cases would count towards its start-up."""


class Probe(NamedTuple):
    """One thing to measure: a function of `pgas_cases` or `mpi_cases`, in a job."""

    job: Job
    case: str
    args: tuple[object, ...] = ()


class Mpi(NamedTuple):
    python: str
    mpiexec: str
    version: str


class JobFailed(Exception):
    pass


def find_mpi(library: Library, python: Path) -> Mpi | None:
    """`library`, if it is what mpi4py loads in the environment of `python`."""
    mpiexec = shutil.which("mpiexec", path=python.parent) or shutil.which("mpiexec")
    if not (mpiexec and python.exists()):
        return None
    found = subprocess.run([python, "-c", _MPI_VERSION], capture_output=True, text=True, cwd=HERE)
    version = found.stdout.strip()
    return Mpi(str(python), mpiexec, version) if version.startswith(library) else None


class Launcher:
    def __init__(self, mpis: dict[Library, Mpi], quick: bool) -> None:
        self.mpis = mpis
        self._quick = quick

    def can_run(self, job: Job) -> bool:
        return job.library == "pgas" or job.library in self.mpis

    def run(self, job: Job, probes: Sequence[Probe]) -> dict[Probe, Figures]:
        """Measure `probes`, which all name `job`."""
        results = {}
        with tempfile.TemporaryDirectory() as folder:
            if (whole := Probe(job, START_AND_END)) in probes:
                least = Path(folder, "least.py")
                least.write_text(_LEAST_PGAS if job.library == "pgas" else _LEAST_MPI)
                start = time.monotonic()
                self._launch(job, str(least))
                results[whole] = {"value": time.monotonic() - start}
            if inside := [probe for probe in probes if probe != whole]:
                program = HERE / ("with_pgas.py" if job.library == "pgas" else "with_mpi.py")
                orders = {"cases": [probe[1:] for probe in inside], "quick": self._quick}
                answers, start = Path(folder, "answers.json"), time.monotonic()
                self._launch(job, str(program), json.dumps(orders), str(answers))
                for probe, figures in zip(inside, json.loads(answers.read_text()), strict=True):
                    results[probe] = figures | {"launched": start}
        return results

    def _command(self, job: Job) -> list[str]:
        ranks = ["-n", str(job.ranks)]
        if job.library == "pgas":
            return [sys.executable, "-m", "pgas", *ranks, "--transport", job.transport, *job.flags]
        mpi = self.mpis[job.library]
        if job.library == "MPICH":
            options = "-launcher fork -hosts 127.0.0.1"
        else:
            btl = "sm" if job.transport == "shm" else "tcp --mca btl_tcp_if_include lo"
            options = f"--allow-run-as-root --mca pml ob1 --mca btl self,{btl}"
            if job.cores:  # Only then, for --oversubscribe also stops it binding ranks to cores.
                options += " --oversubscribe --bind-to none --mca mpi_yield_when_idle 1"
        return [mpi.mpiexec, *options.split(), *ranks, mpi.python]

    def _launch(self, job: Job, *program: str) -> None:
        command = [*self._command(job), *program]
        # Settings in the caller's shell would make the jobs differ from what the rows say.
        env = {name: value for name, value in os.environ.items() if not name.startswith("PGAS_")}
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(HERE.parent), env.get("PYTHONPATH")]))
        env.setdefault("OMP_NUM_THREADS", "1")
        if job.frugal:
            env["MALLOC_MMAP_THRESHOLD_"] = "65536"
        with _confined(job.cores):
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                env=env,
            )
        with process:
            try:
                output, _ = process.communicate(timeout=DEADLINE)
            except subprocess.TimeoutExpired:
                output = f"not over in {DEADLINE} s"
            finally:
                process.terminate()  # Unlike a kill, this lets a launcher end its ranks.
        if process.returncode:
            raise JobFailed(f"{' '.join(command)}\n{output}")


@contextmanager
def _confined(cores: int | None) -> Iterator[None]:
    allowed = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, allowed[:cores])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)
