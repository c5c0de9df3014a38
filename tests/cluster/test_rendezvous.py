"""Ranks that another launcher started find each other, or say why they cannot."""

import sys

import pytest
from clusters import combined, thorough
from jobs import run_command

JOIN = """
    from pgas._job.cluster import detect
    me = detect()
    print(me.rank, me.size, me.exchange(b"%d" % me.rank) == [b"%d" % r for r in range(me.size)])
"""


def alone(text, **env):
    return run_command([sys.executable, "-c", text], env=env)


def test_without_a_launcher_nothing_heavy_is_imported():
    done = alone(
        "import sys; from pgas._job.cluster import detect; print(detect().size, "
        "{'numpy', 'trio', 'mpi4py', 'socket', 'pgas_transports'} & set(sys.modules))"
    )
    assert done.succeeded().stdout == "1 set()\n"


@pytest.mark.parametrize(
    ("rank", "size"),
    [
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        ("PMI_RANK", "PMI_SIZE"),
        ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ],
)
def test_a_rank_with_no_way_to_find_the_others_names_both_remedies(rank, size):
    done = alone(
        "import sys; sys.modules['mpi4py'] = None; from pgas._job.cluster import detect; detect()",
        **{"SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 1, rank: 1, size: 4},
    )
    assert done.status == 1
    for words in "rank 1 of 4", f"{size}=4", "pgas[mpi]", "PGAS_RENDEZVOUS":
        assert words in done.stderr


@pytest.mark.parametrize("rank", ["4", "-1", "x", None])
def test_a_rank_that_is_not_one_is_refused(rank):
    done = alone("from pgas._job.cluster import detect; detect()", PMI_RANK=rank, PMI_SIZE=4)
    assert done.status == 1
    assert f"PMI_RANK={rank or ''!r} and PMI_SIZE='4'" in done.stderr


def test_a_batch_script_without_srun_is_one_rank_with_a_hint():
    text = "from pgas._job.cluster import detect; print(detect().size)"
    done = alone(text, SLURM_PROCID=0, SLURM_NTASKS=4)
    assert (done.status, done.stdout) == (0, "1\n")
    assert "srun python" in done.stderr
    alone(text, SLURM_PROCID=0, SLURM_NTASKS=1).succeeded()


def test_a_directory_is_made_private_and_left_empty_for_the_next_job(cluster):
    for size in 3, 2:
        assert cluster.srun(JOIN, size).succeeded().lines == [
            f"{rank} {size} True" for rank in range(size)
        ]
        assert cluster.rendezvous.stat().st_mode & 0o777 == 0o700
        assert list(cluster.rendezvous.iterdir()) == []


@thorough
def test_more_ranks_than_one_level_of_the_tree_holds(cluster):
    assert cluster.srun(JOIN, 35).succeeded().stdout.count("35 True") == 35


@thorough
def test_slurm_steps_may_share_a_directory(cluster):
    steps = [cluster.tasks(JOIN, 2, env={"SLURM_JOB_ID": 7, "SLURM_STEP_ID": s}) for s in (0, 1)]
    for tasks in steps:
        assert combined(tasks).succeeded().lines == ["0 2 True", "1 2 True"]


@pytest.mark.parametrize(("mode", "who"), [(0o1777, "world"), (0o770, "group")])
def test_a_directory_that_others_can_write_to_is_refused(cluster, mode, who):
    cluster.rendezvous.mkdir()
    cluster.rendezvous.chmod(mode)
    done = cluster.task(cluster.program(JOIN), 0, 2).finish()
    assert done.status == 1
    assert f"{cluster.rendezvous} is {who}-writable" in done.stderr
    assert list(cluster.rendezvous.iterdir()) == []


def test_a_file_in_place_of_the_directory_is_refused(cluster):
    cluster.rendezvous.touch()
    done = cluster.task(cluster.program(JOIN), 0, 2).finish()
    assert f"cannot use PGAS_RENDEZVOUS={cluster.rendezvous}" in done.stderr


@pytest.mark.parametrize("leftover", ["pgas-1-1", "pgas-1-all"])
def test_a_stale_directory_is_refused_and_left_as_it_was(cluster, leftover):
    cluster.rendezvous.mkdir(0o700)
    (cluster.rendezvous / leftover).write_text("00:00\n00:00")
    done = cluster.task(cluster.program(JOIN), 1, 2).finish()
    assert done.status == 1
    assert f"is stale, or in use: {leftover}" in done.stderr
    assert [file.name for file in cluster.rendezvous.iterdir()] == [leftover]


def test_a_rank_that_never_arrives_is_named(cluster):
    done = cluster.task(cluster.program(JOIN), 0, 3, env={"PGAS_JOIN_TIMEOUT": 0.05}).finish()
    assert done.status == 1
    assert "ranks 1, 2 of 3 never arrived" in done.stderr
    assert list(cluster.rendezvous.iterdir()) == []


@thorough
@pytest.mark.parametrize("first", ["pass", "from mpi4py import MPI"])
def test_a_rank_that_never_arrives_in_mpi_ends_the_job(cluster, first):
    done = cluster.mpiexec(
        f"""
        import os, time, pgas
        {first}
        if "1" in (os.environ.get("PMI_RANK"), os.environ.get("OMPI_COMM_WORLD_RANK")):
            time.sleep(600)
        pgas.run(pgas.checkpoint)
        """,
        2,
        env={"PGAS_JOIN_TIMEOUT": 2},
    )
    assert done.status != 0
    assert "never arrived" in done.stderr


@thorough
def test_an_mpi4py_that_does_not_know_the_launcher_is_not_taken_for_a_job_of_one(cluster):
    done = cluster.srun(JOIN, 2, env={"PGAS_RENDEZVOUS": None}, hosts=[cluster.host()])
    assert (done.status, done.stdout) == (1, "")
    assert done.stderr.count("for rank 0 of 1") == 2
    assert "PGAS_RENDEZVOUS" in done.stderr
