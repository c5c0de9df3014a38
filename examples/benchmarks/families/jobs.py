"""Starting a job, and more ranks than cores."""

import subprocess
import tempfile
from pathlib import Path

from forms import Job, form
from launching import find_mpi, pgas_command
from timing import Bench, Side, Sides, on_all

from .collectives import barrier

SECTION = "jobs"

LEAST_PGAS = "import numpy, pgas\nasync def main(): await pgas.barrier()\npgas.run(main)\n"
LEAST_MPI = "import numpy\nfrom mpi4py import MPI\nMPI.COMM_WORLD.Barrier()\n"


@form("start and end of a job that imports numpy", Job(ranks=0, transports=("shm",)))
async def start_and_end(bench: Bench) -> Sides:
    folder, bench.expected = bench.cleanup.enter_context(tempfile.TemporaryDirectory()), 0

    def side(name: str, command: list[str], source: str) -> Side:
        program = Path(folder, f"least_{name}.py")
        program.write_text(source)
        return on_all(name, lambda: subprocess.run([*command, program]).returncode)

    yield side("pgas", pgas_command(Job()), LEAST_PGAS)
    if mpi := find_mpi():
        yield side("mpi4py", mpi.command(Job(), bench.transport), LEAST_MPI)


@form("barrier, 4 ranks on 2 cores", Job(ranks=4, cores=2, transports=("shm",)))
@form("barrier, 8 ranks on 2 cores", Job(ranks=8, cores=2, transports=("shm",)))
def crowded(bench: Bench) -> Sides:
    return barrier(bench)
