"""Jobs across two network namespaces, which are two hosts as far as `pgas` can tell."""

import pytest
from clusters import combined, thorough

pytestmark = thorough

NODES = """
    import pgas

    async def main():
        team, n = pgas.local_team(), pgas.rank_n()
        assert [await pgas.rpc(rank, pgas.rank_me) for rank in range(n)] == list(range(n))
        print(f"{[team[i] for i in range(team.rank_n())]}\\n", end="")

    pgas.run(main)
"""
TWO_NODES = ["[0, 1]", "[0, 1]", "[2, 3]", "[2, 3]"]

IMPATIENT = """
    from pgas_transports.tcp import liveness
    liveness.SILENCE_TIMEOUT = 3
"""


@pytest.mark.parametrize("interface", [None, "wire", "10.77.0.0/24"])
def test_ranks_share_memory_on_a_host_and_pass_docker_by(cluster, interface):
    done = cluster.srun(NODES, 4, hosts=cluster.two_hosts(), env={"PGAS_INTERFACE": interface})
    assert done.succeeded().lines == TWO_NODES


@pytest.mark.parametrize("transport", ["auto", "shm+tcp", "shm+mpi"])
def test_mpiexec_starts_one_job_on_two_hosts(cluster, transport):
    done = cluster.mpiexec(NODES, 4, hosts=cluster.two_hosts(), env={"PGAS_TRANSPORT": transport})
    assert done.succeeded().lines == TWO_NODES


def test_a_dead_end_with_an_innocent_name_is_given_up_for_the_next_network(cluster):
    hosts = cluster.two_hosts()
    for host in hosts:
        host.ip("link set docker0 down", "link set docker0 name eth0", "link set eth0 up")
    assert cluster.srun(NODES, 4, hosts=hosts).succeeded().lines == TWO_NODES


def test_hosts_with_only_ipv6_in_common(cluster):
    hosts = cluster.two_hosts()
    for number, host in enumerate(hosts, 1):
        host.ip("address flush dev wire", f"address add fd77::{number}/64 dev wire nodad")
    assert cluster.srun(NODES, 4, hosts=hosts).succeeded().lines == TWO_NODES


@pytest.mark.parametrize(
    ("interface", "words"),
    [("ib0", "wire (10.77.0.1/24)"), ("docker0", "cannot be reached at 172.17.0.")],
)
def test_a_wrong_interface_is_named(cluster, interface, words):
    done = cluster.srun(NODES, 2, hosts=cluster.two_hosts(), env={"PGAS_INTERFACE": interface})
    assert done.status == 1
    assert words in done.stderr
    assert "PGAS_INTERFACE" in done.stderr


@pytest.mark.parametrize(
    "activity",
    [
        "await pgas.until(lambda: False)",
        "while True: await pgas.rpc(1 - pgas.rank_me(), len, bytes(1 << 20))",
        "time.sleep(600)",
    ],
    ids=["idle", "talking", "computing"],
)
def test_every_rank_ends_when_the_link_goes_down(cluster, activity):
    text = f"""{IMPATIENT}
    import time, pgas

    async def main():
        await pgas.barrier()
        print("joined", flush=True)
        {activity}

    pgas.run(main)
    """
    hosts = cluster.two_hosts()
    tasks = cluster.tasks(text, 2, hosts=hosts)
    for task in tasks:
        task.wait_for("joined")
    hosts[0].ip("link set wire down")
    for rank, task in enumerate(tasks):
        done = task.finish()
        assert done.status == 1
        assert f"rank {1 - rank}" in done.stderr


def test_a_transport_with_data_waiting_notices_a_silent_host(cluster):
    """Keep-alive does not run on such a connection, and here no idle one can speak for it."""
    text = f"""{IMPATIENT}
    import os, pathlib, sys, time
    from pgas_transports.conformance.probe import Group, Probe
    from pgas_transports.interface import JobInfo, load

    rank, folder = int(os.environ["SLURM_PROCID"]), pathlib.Path(sys.argv[1])
    probe = Probe(Group(load("tcp"), rank, 2, None), JobInfo(rank, 2, b"s", spans_hosts=True))
    (folder / f"draft{{rank}}").write_bytes(probe.transport.address)
    (folder / f"draft{{rank}}").rename(folder / str(rank))
    while not (theirs := folder / str(1 - rank)).exists():
        time.sleep(0.01)
    probe.transport.connect({{1 - rank: theirs.read_bytes()}})
    probe.expects_losses = True
    probe.send(1 - rank, b"ball")
    probe.expect(1 - rank, b"ball")
    print("joined", flush=True)
    while not probe.losses:
        probe.send(1 - rank, b"ball")
        probe.poll()
        time.sleep(0.01)
    print(probe.losses)
    """
    hosts = cluster.two_hosts()
    tasks = cluster.tasks(text, 2, cluster.folder, hosts=hosts)
    for task in tasks:
        task.wait_for("joined")
    hosts[0].ip("link set wire down")
    assert combined(tasks).succeeded().stdout.count("has not answered for 3 s") == 2


def test_a_rank_that_computes_with_a_full_window_is_not_taken_for_dead(cluster):
    text = f"""{IMPATIENT}
    import ctypes
    import numpy as np
    import pgas

    async def main():
        arrays = await pgas.all_gather(pgas.new_array(16 << 20))
        await pgas.rput(np.zeros(16 << 20), arrays[1 - pgas.rank_me()])
        await pgas.barrier()
        if pgas.rank_me() == 0:
            await pgas.rput(np.ones(16 << 20), arrays[1])
        else:
            ctypes.PyDLL(None).sleep(12)  # It keeps the GIL.
        await pgas.barrier()
        print(arrays[pgas.rank_me()].local().sum())

    pgas.run(main)
    """
    done = cluster.srun(text, 2, hosts=cluster.two_hosts())
    assert done.succeeded().lines == ["0.0", f"{16 << 20}.0"]
