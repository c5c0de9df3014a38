"""A job fits its machine: its cgroups, its overcommit policy and its nodes."""

import os

import numpy as np
import pytest

import pgas
from pgas import _limits, _settings
from pgas._job import network
from pgas._launch.resources import threads_per_rank
from pgas._memory.sizing import RESERVED, heap_size

MIB = 1 << 20


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    """`kernel({path: text})` stands in for /proc and /sys, on a machine of 64 cores."""
    monkeypatch.setattr(_limits, "ROOT", f"{tmp_path}/")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64)))

    def write(files):
        for name, text in files.items():
            path = tmp_path / name.replace("CG", "sys/fs/cgroup")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text + "\n")

    return write


VERSION_1 = {
    "proc/self/cgroup": "5:cpu,cpuacct:/job/step\n4:memory:/job/step\n0::/",
    "CG/cpu/job/step/cpu.cfs_quota_us": "-1",
    "CG/cpu/job/step/cpu.cfs_period_us": "100000",
    "CG/cpu/job/cpu.cfs_quota_us": "425000",
    "CG/cpu/job/cpu.cfs_period_us": "50000",
    "CG/memory/job/step/memory.limit_in_bytes": str(2**63 - 4096),
    "CG/memory/job/memory.limit_in_bytes": str(100 * MIB + 1),
}
NESTED_VERSION_2 = {
    "proc/self/cgroup": "0::/job/step/task",
    "CG/job/step/task/cpu.max": "max 100000",
    "CG/job/step/cpu.max": "1600000 100000",
    "CG/job/cpu.max": "850000 100000",
    "CG/job/step/memory.max": "max",
    "CG/job/memory.max": str(100 * MIB),
}
CONTAINER = {
    "proc/self/cgroup": "5:cpu:/docker/abc\n4:memory:/docker/abc",
    "CG/cpu/cpu.cfs_quota_us": "850000",
    "CG/cpu/cpu.cfs_period_us": "100000",
    "CG/memory/memory.limit_in_bytes": str(100 * MIB),
}


@pytest.mark.parametrize("files", [VERSION_1, NESTED_VERSION_2, CONTAINER])
def test_threads_and_the_default_heap_follow_the_tightest_cgroup(kernel, files):
    assert threads_per_rank(2) == 32
    kernel(files)
    assert [threads_per_rank(ranks) for ranks in (1, 2, 9)] == [8, 4, 1]
    assert heap_size(None, 4) == RESERVED + 100 * MIB
    assert heap_size(1024 * MIB, 4) == RESERVED + 1024 * MIB


def test_ranks_that_outnumber_the_quota_that_they_share_are_oversubscribed(kernel):
    kernel(NESTED_VERSION_2)
    own = network.Card.own(_settings.load())
    elsewhere = own._replace(quotas={"another group": 1.0})
    assert not network._oversubscribed(own, [own] * 8 + [elsewhere] * 8)
    assert network._oversubscribed(own, [own] * 9)


def test_private_heaps_fit_under_strict_overcommit(kernel):
    usual = heap_size(None, 1, 4)
    meminfo = f"CommitLimit:  {1000 << 10} kB\nCommitted_AS:  {200 << 10} kB"
    kernel({"proc/sys/vm/overcommit_memory": "2", "proc/meminfo": meminfo})
    assert heap_size(None, 1, 4) == 100 * MIB
    assert heap_size(None, 4, 4) == usual
    assert heap_size(600 * MIB, 1, 1) == RESERVED + 600 * MIB
    with pytest.raises(pgas.SharedHeapError, match=r"600 MiB.*overcommit_memory=2, with 800 MiB"):
        heap_size(600 * MIB, 1, 4)


@pytest.mark.spmd(ranks=3, transports="shm+tcp", ranks_per_node=2)
async def test_shm_plus_a_name_shares_memory_within_a_node_and_reaches_the_others():
    me = pgas.rank_me()
    arrays = await pgas.all_gather(pgas.new_array(3))
    assert [array.is_local() for array in arrays] == [rank // 2 == me // 2 for rank in range(3)]
    for array in arrays:
        await pgas.rput(np.array([me + 1.0]), array[me : me + 1])
    await pgas.barrier()
    assert list(arrays[me].local()) == [1, 2, 3]


@pytest.mark.parametrize(
    ("name", "advice"),
    [("shm+shm", "between nodes"), ("shm+auto", "shm.mpi"), ("shm+", "tcp"), ("tcp+mpi", "shm.N")],
)
def test_a_pair_that_is_not_shm_and_a_network_is_refused(name, advice):
    with pytest.raises(ValueError, match=advice):
        _settings.load({"transport": name})
