"""Runs rows in a job: under `mpiexec` if they have peers in mpi4py, and else under `pgas-run`."""

import functools
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from forms import Job, Row

HERE = Path(__file__).resolve().parent
DEADLINE = 600

_MPI_VERSION = """
import mpi4py
mpi4py.rc.initialize = False
from mpi4py import MPI
name, version = MPI.get_vendor()
print(f"{name} {'.'.join(map(str, version))} with mpi4py {mpi4py.__version__}")
"""

Answer = dict[str, dict[str, float]]
"""A row's `times`, in seconds by side, and its other `figures`."""


class Mpi(NamedTuple):
    mpiexec: str
    version: str

    def carries(self, medium: str) -> bool:
        """Only Open MPI is told to keep to TCP within a host."""
        return medium != "tcp" or self.version.startswith("Open MPI")

    def command(self, job: Job, medium: str) -> list[str]:
        options = ""
        if self.version.startswith("Open MPI"):
            options = "--allow-run-as-root --mca pml ob1 --mca btl self,"
            options += "tcp --mca btl_tcp_if_include lo" if medium == "tcp" else "sm"
            if job.cores:  # Only then, for --oversubscribe also stops it binding ranks to cores.
                options += " --oversubscribe --bind-to none --mca mpi_yield_when_idle 1"
        return [self.mpiexec, *options.split(), "-n", str(job.ranks), sys.executable]


@functools.cache
def find_mpi() -> Mpi | None:
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    if not (mpiexec and importlib.util.find_spec("mpi4py")):
        return None
    found = subprocess.run([sys.executable, "-c", _MPI_VERSION], capture_output=True, text=True)
    return None if found.returncode else Mpi(mpiexec, found.stdout.strip())


def pgas_command(job: Job) -> list[str]:
    return [sys.executable, "-m", "pgas", "-n", str(job.ranks)]


class Launcher:
    def __init__(self, mpi: Mpi | None, rounds: int, quick: bool) -> None:
        self.mpi = mpi
        self.failed = False
        self._options = {"rounds": rounds, "quick": quick}

    def run(self, job: Job, transport: str, rows: Sequence[Row]) -> dict[tuple[str, str], Answer]:
        """The answers by family and name. A row that fails is reported, and the rest go on."""
        answers: dict[tuple[str, str], Answer] = {}
        names = [(row.family, row.name) for row in rows]
        while names:
            found, failure = self._attempt(job, transport, names)
            answers.update(zip(names, found or [], strict=False))
            left = [] if found is None else names[len(found) :]
            if failure is not None:
                self.failed = True
                where = ": ".join(left[0]) if left else "starting or ending the job"
                print(f"FAILED on {transport}, {where}\n{failure}", file=sys.stderr)
            names = left[1:]
        return answers

    def _attempt(
        self, job: Job, transport: str, names: Sequence[tuple[str, str]]
    ) -> tuple[list[Answer] | None, str | None]:
        """The first rows' answers, or None if the job did not start, and how it failed."""
        transport, medium = ("mpi", "tcp") if transport == "mpi-tcp" else (transport, transport)
        # Settings in the caller's shell would make the jobs differ from what the rows say.
        env = {name: value for name, value in os.environ.items() if not name.startswith("PGAS_")}
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(HERE.parent), env.get("PYTHONPATH")]))
        env.setdefault("OMP_NUM_THREADS", "1")
        env |= {"PGAS_TRANSPORT": transport, "BENCHMARK_LAUNCHED": str(time.monotonic())}
        env.update(variable.partition("=")[::2] for variable in job.variables)

        mpi = self.mpi if self.mpi and self.mpi.carries(medium) else None
        command = pgas_command(job) if job.ranks else [sys.executable]
        if mpi and job.ranks and (job.mpi or transport == "mpi"):
            command = mpi.command(job, medium)
            env["BENCHMARK_WITH_MPI"] = "1"
        with tempfile.TemporaryDirectory() as folder:
            orders, answers = Path(folder, "orders.json"), Path(folder, "answers.jsonl")
            options = self._options | {"transport": medium, "has_mpi": bool(mpi)}
            orders.write_text(json.dumps({"rows": names, "options": options}))
            failure = _launch([*command, HERE / "worker.py", orders, answers], env, job.cores)
            if not answers.exists():
                return None, failure
            return [json.loads(line) for line in answers.read_text().splitlines()], failure


def _launch(command: list[str | Path], env: dict[str, str], cores: int | None) -> str | None:
    """What the job printed, if it failed."""
    allowed = sorted(os.sched_getaffinity(0))
    with (
        subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=env,
            cwd=HERE,  # Or `-m pgas` might run the copy in a checkout.
            preexec_fn=lambda: os.sched_setaffinity(0, allowed[:cores]),
        ) as process
    ):
        try:
            output, _ = process.communicate(timeout=DEADLINE)
        except subprocess.TimeoutExpired:
            return f"not over in {DEADLINE} s"
        finally:
            process.terminate()  # Unlike a kill, this lets a launcher end its ranks.
    return output if process.returncode else None
