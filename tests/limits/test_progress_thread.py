"""With `--progress-thread`, a rank that makes no call still serves one-sided operations."""

import threading
import time

import numpy as np
import pytest

import pgas

pytestmark = pytest.mark.spmd(ranks=2, transports=["shm", "tcp"], progress_thread=True)

ran_on = []


def note_thread():
    ran_on.append(threading.current_thread())


def computing():
    sum(range(1000))


def sleeping():
    time.sleep(0.02)


@pytest.mark.parametrize("busy", [computing, sleeping])
async def test_one_sided_operations_complete_but_no_user_code_runs(busy):
    ran_on.clear()
    own = pgas.new_array(300_000, np.int64)
    flag = own.local()[:1]
    p, _ = await pgas.all_gather(own)
    if pgas.rank_me() == 0:
        flag[0] = 1
        while flag[0] == 1:
            busy()
        assert ran_on == []
        await pgas.until(lambda: len(ran_on) == 2)
        assert ran_on == [threading.current_thread()] * 2
        return

    while await pgas.atomic.load(p) != 1:
        pass
    call = pgas.rpc(0, note_thread)
    for key in slice(1, 2), slice(1, 5000), slice(1, None), slice(1, None, 2):
        values = np.arange(p[key].size) + 7
        await pgas.rput(values, p[key])
        assert np.array_equal(await pgas.rget(p[key]), values)
    pgas.rput(10, p + 1, cx=pgas.remote_cx.as_rpc(note_thread))
    pgas.fence()
    assert await pgas.atomic.fetch_add(p + 1, 1) == 10
    assert not call.ready()
    await pgas.rput(2, p)
    await call


async def test_what_a_rank_started_goes_on_while_it_is_busy():
    own = pgas.new_array(1_000_001, np.int64)
    mine = own.local()
    p = (await pgas.all_gather(own))[1 - pgas.rank_me()]
    pgas.rput(np.arange(1_000_000), p + 1)
    pgas.fence()
    pgas.rput(1, p)
    while not mine[0]:
        sleeping()
    assert np.array_equal(mine[1:], np.arange(1_000_000))


async def test_the_thread_of_an_earlier_job_has_ended():
    assert [thread.name for thread in threading.enumerate()].count("pgas progress") == 1
