"""What a launcher's environment variables say about this process."""

import os
import sys
from typing import NamedTuple

from pgas._errors import PgasError

_OWNER = "_PGAS_RANK_OWNER"


class _Launcher(NamedTuple):
    name: str
    sign: str
    """The variable that shows it to be present."""
    rank: str
    size: str
    """Empty if only MPI can tell."""
    job: tuple[str, ...] = ()
    """The variables that tell one of its jobs from another."""


_STEP = ("SLURM_JOB_ID", "SLURM_STEP_ID")
_TORCH_RUN = ("TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_PORT")
_OMPI_SIZE = "OMPI_COMM_WORLD_SIZE"

_TORCHRUN = _Launcher("torchrun", "TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE", _TORCH_RUN)
_OPEN_MPI = _Launcher(
    "mpiexec", _OMPI_SIZE, "OMPI_COMM_WORLD_RANK", _OMPI_SIZE, ("PMIX_NAMESPACE",)
)
_PMI = _Launcher("mpiexec", "PMI_SIZE", "PMI_RANK", "PMI_SIZE", (*_STEP, "FLUX_JOB_ID"))
_PMI_PORT = _Launcher("mpiexec", "PMI_ID", "PMI_ID", "", ("PMI_PORT",))
_FLUX = _Launcher("flux", "FLUX_JOB_SIZE", "FLUX_TASK_RANK", "FLUX_JOB_SIZE", ("FLUX_JOB_ID",))
_PMIX = _Launcher("the launcher", "PMIX_RANK", "PMIX_RANK", "", ("PMIX_NAMESPACE",))
_SLURM = _Launcher("srun", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", _STEP)
_PALS = _Launcher("mpiexec", "PALS_RANKID", "PALS_RANKID", "", ("PALS_APID",))

# A launcher comes before those that usually start it, or its helpers, since its ranks inherit their
# variables too. PALS is last because Slurm and Flux set its variables on a Cray, beside their own.
_LAUNCHERS = (_TORCHRUN, _OPEN_MPI, _PMI, _PMI_PORT, _FLUX, _PMIX, _SLURM, _PALS)


class Placement(NamedTuple):
    """Where a launcher has put this process."""

    rank: int
    size: int
    """0 if only MPI can tell."""
    job: str = ""
    """The same on every rank. Where the launcher allows, it differs from that of any other job."""
    source: str = ""
    """The variable that gave the size, or else the rank, with its value."""
    hint: str = ""
    serves_mpi: bool = True


def reserve() -> bool:
    """Keep this process's rank from its children. False if it is itself the child of a rank.

    Children inherit a launcher's variables, so the first process to import `pgas` adds one that
    names itself. It names the rank too, since a rank may run a launcher of its own.
    """
    values = [
        os.environ.get(variable, "")
        for launcher in _LAUNCHERS
        if (launcher.sign if launcher is _TORCHRUN else launcher.rank) in os.environ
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
    if launcher := _innermost():
        place = _read(launcher)
        if place.size > 1 and _is_typed_in_one_task(launcher):
            return _alone(
                f"it was started in the shell of `srun --pty`, and the other {place.size - 1} of "
                f"that step's {place.size} tasks are not running it; for {place.size} ranks, write "
                f"`srun --overlap python ...` or `pgas-run -n {place.size} ...`"
            )
        return place
    if "SLURM_PROCID" not in os.environ:
        return None
    if os.environ.get("SLURM_NTASKS") == "1":
        return Placement(0, 1)
    return _alone(
        "the Slurm script started it without srun; for a rank in each task, write `srun python ...`"
    )


def _alone(why: str) -> Placement:
    return Placement(0, 1, hint=f"this is a job of one rank, because {why}")


def _innermost() -> _Launcher | None:
    present = [launcher for launcher in _LAUNCHERS if launcher.sign in os.environ]
    if _SLURM in present and os.environ.get("SLURM_TASK_PID") == str(os.getpid()):
        return _SLURM
    if _SLURM in present and os.environ.get("PMIX_NAMESPACE", "").startswith("slurm.pmix"):
        present = [launcher for launcher in present if launcher is not _PMIX]
    return min(present, key=_may_be_inherited, default=None)


def _may_be_inherited(launcher: _Launcher) -> bool:
    """Whether this may be a job of one process, which went on to run another launcher."""
    if os.environ.get(launcher.size) != "1" or launcher in (_OPEN_MPI, _SLURM):
        return False
    # Only Hydra's and Flux's own children have the socket that the variable names.
    socket = os.path.realpath(f"/proc/self/fd/{os.environ.get('PMI_FD')}")
    return not (launcher is _PMI and "socket:" in socket)


def _is_typed_in_one_task(launcher: _Launcher) -> bool:
    """Whether the variables are those of an interactive shell that is task 0 of a Slurm step."""
    # `srun --mpi=pmi2` sets PMI's variables too. Hydra adds one of its own.
    by_slurm = launcher is _SLURM or (launcher is _PMI and "MPI_LOCALNRANKS" not in os.environ)
    if not (by_slurm and "SLURM_PTY_PORT" in os.environ and os.environ.get("SLURM_PROCID") == "0"):
        return False
    task = os.environ.get("SLURM_TASK_PID")
    try:
        with open(f"/proc/{task}/cmdline", "rb") as file:
            arguments = file.read().split(b"\0")[1:-1]
    except OSError:
        arguments = []
    # A shell that was given a script or a command runs it in every task.
    return task != str(os.getpid()) and all(word.startswith(b"-") for word in arguments)


def _read(launcher: _Launcher) -> Placement:
    rank, size = os.environ.get(launcher.rank, ""), os.environ.get(launcher.size, "")
    job = ".".join(filter(None, map(os.environ.get, launcher.job)))
    if not launcher.size:
        if not rank.isdecimal():
            raise PgasError(
                f"{launcher.rank}={rank!r} is not a rank; leave it for {launcher.name} to set, "
                "or unset it"
            )
        return Placement(int(rank), 0, job, f"{launcher.rank}={rank}")
    if not (rank.isdecimal() and size.isdecimal() and int(rank) < int(size)):
        raise PgasError(
            f"{launcher.rank}={rank!r} and {launcher.size}={size!r} are not a rank and a number "
            f"of ranks; leave them for {launcher.name} to set, or unset both"
        )
    source = f"{launcher.size}={size}"
    return Placement(int(rank), int(size), job, source, serves_mpi=launcher is not _TORCHRUN)
