"""`parallel_map`."""

import sys
import threading
import time

import numpy as np
import pytest

import pgas

pytestmark = pytest.mark.spmd(ranks=3, transports=["shm", "tcp"])


@pytest.mark.parametrize("count", [0, 1, 100])
async def test_every_member_gets_the_results_of_rank_0s_items_in_order(count):
    done = []

    def square(n):
        done.append(n)
        return np.full(2, n * n)

    items = iter(range(count)) if pgas.rank_me() == 0 else None
    results = await pgas.parallel_map(square, items)
    assert [list(result) for result in results] == [[n * n] * 2 for n in range(count)]
    assert sorted(await pgas.reduce_all(done)) == list(range(count))


async def test_others_go_on_while_rank_0_computes(tmp_path):
    def work(n):
        if pgas.rank_me() == 0:
            while len(list(tmp_path.iterdir())) < 29:
                time.sleep(0.001)
        (tmp_path / str(n)).touch()
        return pgas.rank_me()

    assert (await pgas.parallel_map(work, range(30))).count(0) <= 1


async def test_it_takes_an_async_function_and_a_team():
    async def ask(n):
        return n + await pgas.rpc(0, int, "1")

    team = await pgas.world().split(pgas.rank_me() > 0)
    assert await pgas.parallel_map(ask, [team[0]] * 4, team=team) == [team[0] + 1] * 4


async def test_failures_are_raised_on_every_member_or_returned():
    def work(n):
        return threading.Lock() if n == 2 else 6 // n

    with pytest.raises(ZeroDivisionError, match="item 1 of parallel_map"):
        await pgas.parallel_map(work, [1, 0, 2, 3])
    results = await pgas.parallel_map(work, [1, 0, 2, 3], return_exceptions=True)
    assert list(map(type, results)) == [int, ZeroDivisionError, TypeError, int]
    for items in None, [threading.Lock()]:
        with pytest.raises(TypeError, match="parallel_map"):
            await pgas.parallel_map(work, items)


async def test_rank_0_shows_the_progress(monkeypatch, tmp_path):
    with (tmp_path / str(pgas.rank_me())).open("w+") as screen:
        monkeypatch.setattr(sys, "stderr", screen)
        await pgas.parallel_map(abs, range(7), progress=True)
        monkeypatch.undo()
        screen.seek(0)
        assert ("7/7" in screen.read()) == (pgas.rank_me() == 0)
    # A thread that was left would keep deadlocks from being proved.
    assert not any("tqdm" in type(each).__module__ for each in threading.enumerate())
