"""`pgas` beside a program's own MPI calls, and the `mpi` transport."""

import re
from pathlib import Path

import pytest
from clusters import thorough

pytestmark = thorough

MPI = {"PGAS_TRANSPORT": "mpi"}
MIXED = {"PGAS_TRANSPORT": "shm+mpi", "PGAS_RANKS_PER_NODE": 2}
transports = pytest.mark.parametrize("env", [{}, MPI, MIXED], ids=["auto", "mpi", "shm+mpi"])


def test_the_transport_conforms(cluster):
    done = cluster.mpiexec(
        """
        from mpi4py import MPI
        from pgas_transports.conformance import CHECKS
        from pgas_transports.interface import load

        world = MPI.COMM_WORLD
        for check in CHECKS:
            if not check.kills:
                try:
                    check(load("mpi"), world.rank, world.size, world.allgather)
                except BaseException:
                    __import__("traceback").print_exc()
                    world.Abort(1)
        print("conforms")
        """,
        3,
        deadline=180,
    )
    assert (done.status, done.stdout.count("conforms")) == (0, 3), done.stderr


@transports
def test_a_program_uses_mpi_before_during_and_after_a_job(cluster, env):
    cluster.mpiexec(
        """
        from mpi4py import MPI
        import pgas

        world = MPI.COMM_WORLD
        anything = world.irecv(source=MPI.ANY_SOURCE, tag=MPI.ANY_TAG)

        async def main():
            assert (pgas.rank_me(), pgas.rank_n()) == (world.rank, world.size)
            assert await pgas.rpc((world.rank + 1) % 3, abs, -4) == 4
            await pgas.quiesce()
            assert world.allreduce(1) == await pgas.reduce_all(1) == 3

        assert world.allreduce(1) == 3
        pgas.run(main)
        world.send("mine", (world.rank + 1) % 3)
        assert anything.wait() == "mine"
        MPI.Finalize()
        """,
        3,
        env=env,
    ).succeeded()


@transports
@pytest.mark.parametrize("handler", ["raise", "sys.exit(1)"])
def test_a_failure_ends_ranks_that_wait_in_mpi(cluster, env, handler):
    done = cluster.mpiexec(
        f"""
        import sys
        from mpi4py import MPI
        import pgas

        async def main():
            if pgas.rank_me() == 1:
                raise KeyError("the cause")
            MPI.COMM_WORLD.Barrier()

        try:
            pgas.run(main)
        except KeyError:
            {handler}
        """,
        3,
        env=env,
    )
    assert done.status != 0
    assert "rank 1 failed" in done.stderr
    assert "the cause" in done.stderr


def test_the_transport_refuses_an_mpi_for_one_thread(cluster):
    text = "import pgas; pgas.run(pgas.checkpoint)"
    single = {"MPI4PY_RC_THREAD_LEVEL": "single"}
    cluster.mpiexec(text, 2, env=single).succeeded()
    done = cluster.mpiexec(text, 2, env=MPI | single)
    assert done.status != 0
    assert "mpi4py.rc.thread_level" in done.stderr


@pytest.mark.parametrize("name", ["mpi", "tcp"])
def test_a_body_of_over_2_gib_arrives_intact(cluster, name):
    cluster.mpiexec(
        """
        import sys
        import numpy as np
        from mpi4py import MPI
        from pgas_transports.conformance.probe import Group
        from pgas_transports.interface import load

        world = MPI.COMM_WORLD
        data = np.zeros(2**31 + 17, np.uint8)
        marks = np.append(np.arange(0, data.size, 1_000_003), data.size - 1)
        values = np.arange(marks.size) % 255 + 1
        with Group(load(sys.argv[1]), world.rank, 2, world.allgather).job() as probe:
            ended = []
            if world.rank == 0:
                data[marks] = values
                probe.channel(1).send_body(b"h", memoryview(data), lambda: ended.append(1))
            else:
                probe.place = lambda peer, head, n: (memoryview(data)[:n], lambda: ended.append(1))
            while not ended:
                probe.poll()
        assert (data[marks] == values).all() and np.count_nonzero(data) == marks.size
        """,
        2,
        name,
        deadline=180,
    ).succeeded()


@pytest.mark.parametrize(
    ("transport", "ranks", "hosts"),
    [("mpi", 2, 1), ("mpi", 3, 1), ("mpi", 4, 1), ("shm+mpi", 3, 1), ("shm+mpi", 4, 2)],
)
def test_the_spmd_tests_pass_on_the_transport(cluster, transport, ranks, hosts):
    driver = Path(__file__).with_name("spmd_over_mpi.py")
    folders = [driver.parents[1] / name for name in ("ops", "collectives", "windows")]
    where = cluster.two_hosts() if hosts == 2 else None
    env = {"PGAS_TRANSPORT": transport}
    done = cluster.mpiexec(driver, ranks, *folders, env=env, hosts=where, deadline=600)
    assert done.status == 0, done.stdout + done.stderr
    passed = int(re.search(r"(\d+) passed", done.stdout)[1])
    assert int(re.search(r"(\d+) tests ran over MPI", done.stdout)[1]) >= passed


@transports
def test_a_forked_child_ends_without_finalizing_mpi(cluster, env):
    cluster.mpiexec(
        """
        import os, sys, pgas

        async def main():
            for status in 0, 3:
                if not (child := os.fork()):
                    sys.exit(status)
                assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == status
            await pgas.barrier()

        pgas.run(main)
        """,
        2,
        env=env,
    ).succeeded()
