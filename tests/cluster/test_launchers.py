"""Each launcher's variables give the right rank and size, or a message with the remedy."""

import os
import socket
import subprocess
import sys

import pytest
from clusters import combined, thorough
from jobs import run_command

from pgas._job.cluster import launchers

SUM = """
    import os, pgas

    async def main():
        os.write(1, b"%d\\n" % await pgas.reduce_all(pgas.rank_me() + 1))

    pgas.run(main)
"""
STEP = "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=4"
SHELL = "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4 SLURM_PTY_PORT=4000"


def variables(text):
    return dict(word.split("=") for word in text.split())


@pytest.fixture
def place_given(monkeypatch):
    def place_given(text):
        monkeypatch.setattr(os, "environ", variables(text))
        return launchers.claim()

    return place_given


@pytest.mark.parametrize(
    ("text", "rank", "size"),
    [
        ("PMIX_RANK=2", 2, 0),
        ("PMI_ID=2 PMI_PORT=host:1", 2, 0),
        ("PALS_RANKID=2", 2, 0),
        ("FLUX_TASK_RANK=2 FLUX_JOB_SIZE=3 PMIX_RANK=2 PALS_RANKID=2", 2, 3),
        (f"TORCHELASTIC_RUN_ID=none RANK=5 WORLD_SIZE=8 {STEP}", 5, 8),
        (f"RANK=5 WORLD_SIZE=8 {STEP}", 1, 4),
        (f"PMI_RANK=0 PMI_SIZE=1 PMI_FD=999 {STEP}", 1, 4),
        (f"PMI_RANK=0 PMI_SIZE=2 SLURM_TASK_PID=me {STEP}", 1, 4),
        (f"PMI_RANK=7 PMI_SIZE=8 {STEP}", 7, 8),
        (f"PMI_ID=7 {STEP}", 7, 0),
        (f"PMIX_RANK=7 PMIX_NAMESPACE=prterun-host-9@1 {STEP}", 7, 0),
        (f"PMIX_RANK=1 PMIX_NAMESPACE=slurm.pmix.7.0 {STEP}", 1, 4),
        (f"PALS_RANKID=1 {STEP}", 1, 4),
        (f"OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1 PMIX_RANK=0 {STEP}", 0, 1),
        (f"SLURM_TASK_PID=me {SHELL}", 0, 4),
        (f"PMI_RANK=0 PMI_SIZE=2 MPI_LOCALNRANKS=2 {SHELL}", 0, 2),
    ],
)
def test_the_innermost_launcher_gives_the_place(place_given, text, rank, size):
    place = place_given(text.replace("=me", f"={os.getpid()}"))
    assert (place.rank, place.size, place.hint) == (rank, size, "")


def test_a_job_of_one_that_hydra_started_in_a_slurm_task_stays_one(place_given):
    with socket.socket(socket.AF_UNIX) as pmi:
        assert place_given(f"PMI_RANK=0 PMI_SIZE=1 PMI_FD={pmi.fileno()} {STEP}").size == 1


@pytest.mark.parametrize("pmi", ["", "PMI_RANK=0 PMI_SIZE=4"])
@pytest.mark.parametrize(("arguments", "size"), [(["-s"], 1), (["-c", "echo; read line"], 4)])
def test_a_program_typed_in_the_shell_of_srun_pty_is_one_rank(place_given, pmi, arguments, size):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(["sh", *arguments], **pipes) as shell:
        shell.stdin.write(b"echo\n" if size == 1 else b"")
        shell.stdout.readline()
        place = place_given(f"{SHELL} {pmi} SLURM_TASK_PID={shell.pid}")
    assert place.size == size
    assert ("srun --pty" in place.hint and "srun --overlap" in place.hint) == (size == 1)


@pytest.mark.parametrize(("rank", "status"), [(0, 0), (1, 1)])
def test_a_size_that_nobody_can_tell_is_reported_with_the_remedy(rank, status):
    text = "import sys; sys.modules['mpi4py'] = None; from pgas._job.cluster import *; detect()"
    done = run_command([sys.executable, "-c", text], env={"PALS_RANKID": rank})
    assert done.status == status
    for words in f"PALS_RANKID={rank}", "not the number of ranks", "pgas[mpi]", "PMI_SIZE":
        assert words in done.stderr


def test_torchrun_ranks_meet_in_a_directory_or_ask_for_one(cluster):
    def start(rank, directory):
        env = variables(f"TORCHELASTIC_RUN_ID=none RANK={rank} WORLD_SIZE=2")
        return cluster.start([sys.executable, program], env | {"PGAS_RENDEZVOUS": directory})

    program = cluster.program(SUM)
    ranks = [start(rank, cluster.rendezvous) for rank in (0, 1)]
    assert combined(ranks).succeeded().lines == ["3", "3"]
    lost = start(0, None).finish()
    assert (lost.status, lost.stdout) == (1, "")
    assert "Set PGAS_RENDEZVOUS" in lost.stderr


@thorough
def test_mpi_is_asked_for_a_size_that_its_launcher_leaves_out(cluster):
    text = "    import os; assert not {'PMI_SIZE', 'OMPI_COMM_WORLD_SIZE'} & set(os.environ)" + SUM
    assert cluster.mpiexec(text, 2, without_size=True).succeeded().lines == ["3", "3"]
