"""The checker as users meet it: what a job prints, and what it leaves alone."""

import gc
import json
import re
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from jobs import PGAS_RUN, run_command, run_job

import pgas

ROOT = Path(__file__).parents[2]


def test_the_manual_shows_a_race_found_and_fixed(tmp_path):
    page = (ROOT / "docs/checking.md").read_text()
    racy = re.search(r"```python\n(# flag.py.*?)```", page, re.DOTALL)[1]
    shown = re.search(r"(pgas.RaceError.*?)```", page, re.DOTALL)[1]
    command = [*PGAS_RUN, "-n", 2, "--check", "--seed", 1, "--trace", "trace.json", "flag.py"]

    (tmp_path / "flag.py").write_text(racy)
    job = run_command(command, cwd=tmp_path)
    assert job.status == 1
    assert " ".join(shown.split()) in job.stderr

    (tmp_path / "flag.py").write_text(racy.replace("pgas.rput(1,", "pgas.fence(); pgas.rput(1,"))
    assert run_command(command, cwd=tmp_path).succeeded().stdout == "8\n"
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {"rput", "broadcast", "until"} <= {event["name"] for event in events}


def test_a_put_that_nothing_orders_lands_late_and_the_failure_gives_the_seed():
    program = """
        import pgas

        async def main():
            p = await pgas.broadcast(pgas.new_array(1), 1)
            if pgas.rank_me() == 0:
                pgas.rput(1, p)
                assert await pgas.rpc(1, lambda: p.local()[0])

        pgas.run(main)
    """
    job = run_job(program, env={"PGAS_CHECK": 1, "PGAS_SEED": 77})
    assert job.status == 1
    assert "AssertionError" in job.stderr
    assert "--seed 77" in job.stderr


def test_spmd_check_fails_a_test_that_passes_without_it(tmp_path):
    (tmp_path / "test_reuse.py").write_text(
        "import numpy as np, pgas, pytest\n"
        "@pytest.mark.spmd(ranks=1)\n"
        "async def test_reuse():\n"
        "    a = np.ones(4); f = pgas.rput(a, pgas.new_array(4)); a[1:] = 0; await f\n"
    )
    job = run_command([sys.executable, "-mpytest", "--spmd-check"], cwd=tmp_path)
    assert "elements 1 to 3 of the source of rput on rank 0 (test_reuse.py:4) changed" in job.stdout
    assert "1 failed" in job.stdout


def test_a_race_fails_one_call_of_a_pool_whose_caller_orders_the_rest():
    async def make():
        return await pgas.broadcast(pgas.new_array(4))

    async def add(p):
        await pgas.rput(await pgas.rget(p[:]) + 1, p)
        return (await pgas.rget(p[:])).sum()

    with pgas.Pool(2, check=True) as pool:
        p = pool.run(make)[0]
        assert [pool.submit(add, p).result() for _ in range(6)] == [4, 8, 12, 16, 20, 24]
        with pytest.raises(pgas.RaceError, match="elements 0 to 3 of the array made on rank 0"):
            pool.run(add, p)
        assert pool.submit(add, p).result() > 24
        assert pool.run(lambda: pgas.rget(p[:]))[1].all()


@pytest.mark.spmd(transports=["shm", "tcp"], check=True)
async def test_a_flag_arrives_however_it_is_polled():
    flags = await pgas.all_gather(pgas.new_array(3, np.int64))
    me = pgas.rank_me()
    mine, theirs = flags[me].local(), flags[1 - me]
    unseen = np.asarray(mine)
    for k, poll in enumerate([lambda: mine[0], lambda: unseen[1]]):
        pgas.rput(1, theirs + k)
        while not poll():  # With no call of pgas at all.
            pass
    pgas.atomic.add(flags[me] + 2, 1)
    await pgas.until(
        lambda: theirs.local()[2] if theirs.is_local() else pgas.rget(theirs + 2).wait()
    )


@pytest.mark.spmd(check=True)
async def test_memory_does_not_grow_with_steps():
    me = pgas.rank_me()
    p = await pgas.all_gather(pgas.new_array(64))
    win = await pgas.Window.allocate(1)

    async def held_after(steps):
        for step in range(steps):
            p[me].local()[:32] += 1
            pgas.rput(p[me].local()[:32], p[1 - me] + 32, cx=pgas.remote_cx.as_rpc(int))
            async with win.lock(0):
                win.accumulate(1, win[0])
            await pgas.barrier()
            await pgas.rpc(1 - me, np.sum, await pgas.rget(p[1 - me][32 + step % 32 :]))
            await pgas.reduce_all(1)
        await pgas.quiesce()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    await held_after(10)
    tracemalloc.start()
    try:
        early, late = await held_after(30), await held_after(60)
    finally:
        tracemalloc.stop()
    # A step that kept so much as one clock would come to more. The history itself comes and goes.
    assert late - early < 40_000
