"""What a launcher's environment variables say about this process."""

import os
import sys
from typing import NamedTuple

from pgas._errors import PgasError

_OWNER = "_PGAS_RANK_OWNER"


class _Launcher(NamedTuple):
    name: str
    rank: str
    size: str
    job: tuple[str, ...]
    """The variables that tell one of its jobs from another."""


# An mpiexec inside a Slurm allocation starts its helpers with srun, so its ranks have both kinds.
_LAUNCHERS = (
    _Launcher("mpiexec", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", ("PMIX_NAMESPACE",)),
    _Launcher("mpiexec", "PMI_RANK", "PMI_SIZE", ("SLURM_JOB_ID", "SLURM_STEP_ID")),
    _Launcher("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", ("SLURM_JOB_ID", "SLURM_STEP_ID")),
)


class Placement(NamedTuple):
    """Where a launcher has put this process."""

    rank: int
    size: int
    job: str = ""
    """The same on every rank. Where the launcher allows, it differs from that of any other job."""
    source: str = ""
    """The variable that gave the size, with its value."""
    hint: str = ""


def reserve() -> bool:
    """Keep this process's rank from its children. False if it is itself the child of a rank.

    Children inherit a launcher's variables, so the first process to import `pgas` adds one that
    names itself. It names the rank too, since a rank may run a launcher of its own.
    """
    values = [
        os.environ.get(variable, "")
        for launcher in _LAUNCHERS
        if launcher.rank in os.environ
        for variable in (launcher.rank, launcher.size, *launcher.job)
    ]
    if not values:
        return True
    place = ",".join(values)
    owner, _, owned = os.environ.get(_OWNER, "").partition(" ")
    if owned == place:
        return owner == str(os.getpid())
    os.environ[_OWNER] = f"{os.getpid()} {place}"
    return True


def claim() -> Placement | None:
    """This process's place, or None if no launcher started it."""
    multiprocessing = sys.modules.get("multiprocessing")
    if not reserve() or (multiprocessing and multiprocessing.parent_process()):
        return None
    for launcher in _LAUNCHERS:
        if launcher.size in os.environ:
            return _read(launcher)
    if "SLURM_PROCID" not in os.environ:
        return None
    if os.environ.get("SLURM_NTASKS") == "1":
        return Placement(0, 1)
    hint = (
        "this is a job of one rank, because the Slurm script started it without srun; "
        "for a rank in each task, write `srun python ...`"
    )
    return Placement(0, 1, hint=hint)


def _read(launcher: _Launcher) -> Placement:
    rank, size = os.environ.get(launcher.rank, ""), os.environ[launcher.size]
    if not (rank.isdecimal() and size.isdecimal() and int(rank) < int(size)):
        raise PgasError(
            f"{launcher.rank}={rank!r} and {launcher.size}={size!r} are not a rank and a number "
            f"of ranks; leave them for {launcher.name} to set, or unset both"
        )
    job = ".".join(filter(None, map(os.environ.get, launcher.job)))
    return Placement(int(rank), int(size), job, f"{launcher.size}={size}")
