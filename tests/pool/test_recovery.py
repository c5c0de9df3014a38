"""Each way in which a call can fail leaves the pool with its data, and with working collectives."""

import os
import signal
import threading
import time

import kept
import numpy as np
import pytest
import trio

import pgas


@pytest.fixture(params=[{"transport": "tcp"}, {"ranks_per_node": 2}], ids=str)
def pool(request, pools):
    pool = pools(3, **request.param)

    async def prepare():
        if not hasattr(kept, "window"):
            kept.team = await pgas.world().split(pgas.rank_me() > 0)
            kept.named = pgas.DistObject(pgas.rank_me())
            kept.window = await pgas.Window.allocate(1, np.int64)
            kept.window.local()[0] = 10 + pgas.rank_me()
            kept.array = await pgas.DistArray.allocate(3, halo=1, periodic=True)
            kept.rounds, kept.table = 0, pgas.DistMap(np.int64, np.int64)

    async def use_everything():
        me, after = pgas.rank_me(), (pgas.rank_me() + 1) % 3
        assert await pgas.reduce_all(me) == 3
        assert (await pgas.reduce_all(np.ones(100_000)) == 3).all()
        assert await pgas.all_gather(me, team=kept.team) == list(kept.team)
        await pgas.barrier(team=pgas.local_team())
        assert await kept.named.fetch(after) == after
        async with kept.window.lock(0):
            assert await pgas.rget(kept.window[0]) == 10
        assert await kept.table.size() == 0
        kept.rounds += 1
        kept.array.local()[0] = kept.rounds
        await kept.array.exchange_halo()
        assert (kept.array.local(halo=True) == kept.rounds).all()
        team, named = await pgas.world().dup(), pgas.DistObject(-me)
        window = await pgas.Window.allocate(1)
        assert await pgas.rpc(after, lambda _, n, w: n.value, team, named, window) == -after
        await window.free()
        team.destroy()

    pool.run(prepare)
    yield pool
    pool.run(use_everything)


WAITS = {
    "barrier": lambda: pgas.barrier(),
    "large reduction": lambda: pgas.reduce_all(np.ones(500_000)),
    "large broadcast": lambda: pgas.broadcast(np.ones(500_000)),
    "several at once": lambda: pgas.when_all(*[pgas.all_gather(n) for n in range(5)]),
    "another team": lambda: pgas.barrier(team=kept.team),
    "split": lambda: pgas.world().split(0),
    "window": lambda: pgas.Window.allocate(4),
    "freeing": lambda: kept.window.free(),
    "halo": lambda: kept.array.exchange_halo(),
    "map": lambda: kept.table.size(),
    "quiesce": lambda: pgas.quiesce(),
    "blocking wait": lambda: pgas.barrier().wait(),
    "trio": lambda: trio.sleep_forever(),
    "sleep": lambda: time.sleep(600),
    "computing": lambda: exec("while True: pass"),
    "unconstructed": lambda: pgas.DistObject(0).fetch(1),
    "async handler": lambda: pgas.rpc(2 - pgas.rank_me(), trio.sleep_forever),
    "promised reply": lambda: pgas.rpc(2 - pgas.rank_me(), lambda: pgas.Promise().get_future()),
    "computing handler": lambda: pgas.rpc(2, exec, "while True: pass"),
}


@pytest.mark.parametrize("name", WAITS)
def test_one_rank_raising_frees_the_others(pool, name):
    async def call(wait):
        await pgas.barrier()
        if pgas.rank_me() == 1:
            await trio.sleep(0.005)  # Any moment must do, but most of interest are in the wait.
            raise ZeroDivisionError
        await wait()

    with pytest.raises(ZeroDivisionError, match="rank 1 failed"):
        pool.run(call, WAITS[name])


def test_locks_are_released_however_they_were_taken(pool):
    async def call():
        if pgas.rank_me() == 1:
            await kept.window.lock(0).__aenter__()
        await pgas.barrier()
        if pgas.rank_me() == 1:
            raise KeyError
        async with kept.window.lock(2), kept.window.lock(0):
            pass

    with pytest.raises(KeyError):
        pool.run(call)


def test_only_objects_that_every_member_made_survive(pool):
    async def call():
        kept.whole = pgas.DistObject("whole")
        await pgas.barrier()
        if pgas.rank_me() == 1:
            raise KeyError
        kept.part = pgas.DistObject("part")

    with pytest.raises(KeyError):
        pool.run(call)
    assert pool.run(lambda: kept.whole.fetch(1)) == ["whole"] * 3
    assert not any("holding" in text for text in pool.run(lambda: repr(getattr(kept, "part", ""))))


def test_a_failing_rpc_ff_fails_the_call_and_loses_no_other(pool):
    def call():
        kept.heard = []
        if pgas.rank_me() == 0:
            pgas.rpc_ff(1, divmod, 1, 0)
            pgas.rpc_ff(1, lambda: kept.heard.append("later"))

    with pytest.raises(ZeroDivisionError):
        pool.run(call)
    assert pool.run(lambda: kept.heard) == [[], ["later"], []]


def test_a_failure_that_nothing_reads_fails_the_call(pool):
    async def call():
        pgas.rpc(0, divmod, 1, 0)
        await trio.sleep(0)

    with pytest.raises(ZeroDivisionError, match="nothing awaited"):
        pool.run(call)


def test_a_failing_callback_fails_the_call(pool):
    async def call():
        async with pgas.background_progress():
            pgas.current_persona().lpc_ff(divmod, 1, 0)
            await trio.sleep_forever()

    with pytest.raises(ZeroDivisionError):
        pool.run(call)


@pytest.mark.parametrize("other", [lambda: pgas.reduce_all(1), lambda: None], ids=["other", "none"])
def test_a_mismatch_fails_the_call(pool, other):
    with pytest.raises(pgas.CollectiveMismatch):
        pool.run(lambda: pgas.barrier() if pgas.rank_me() else other())


def test_an_interrupted_caller_stops_the_ranks_which_may_clean_up(pool):
    caller = os.getpid()

    async def call():
        kept.cleaned = False
        try:
            await pgas.barrier()
            if pgas.rank_me() == 0:
                os.kill(caller, signal.SIGINT)
                time.sleep(600)
            await pgas.barrier()
        finally:
            if pgas.rank_me() == 0:
                time.sleep(0.05)  # Later signals must not cut it short.
            kept.cleaned = True

    with pytest.raises(KeyboardInterrupt):
        pool.run(call)
    assert pool.run(lambda: kept.cleaned) == [True] * 3


def test_exiting_or_an_unpicklable_result_fails_only_the_call(pool):
    with pytest.raises(SystemExit):
        pool.run(exec, "raise SystemExit(3)")
    with pytest.raises(TypeError, match="result cannot be sent back"):
        pool.run(lambda: pgas.rank_me() or threading.Lock())


def test_a_deadlock_fails_the_call(pools):
    pool = pools(2)
    with pytest.raises(pgas.DeadlockError):
        pool.run(lambda: pgas.rank_me() or pgas.Promise().get_future())
    assert pool.run(pgas.reduce_all, 1) == [2, 2]


def test_a_deadlock_fails_a_task_while_rank_0_is_idle(pools, tmp_path):
    async def task():
        (tmp_path / str(pgas.rank_me())).touch()
        await pgas.until((tmp_path / str(1 - pgas.rank_me())).exists)  # Each rank takes one.
        return await pgas.Promise().get_future() if pgas.rank_me() else 0

    pool = pools(2)
    tasks = [pool.submit(task) for _ in range(2)]
    failures = {type(each.exception(60)) for each in tasks}
    assert failures == {type(None), pgas.DeadlockError}
    assert pool.run(pgas.reduce_all, 1) == [2, 2]


def test_a_race_fails_the_call():
    async def write(in_turn):
        cell = await pgas.broadcast(pgas.new_array(4))
        for turn in range(2):
            if turn == pgas.rank_me():
                await pgas.rput(np.ones(4), cell)
            if in_turn:
                await pgas.barrier()
        return await pgas.reduce_all(1)

    with pgas.Pool(2, check=True, timeout=60) as pool:
        for _ in range(2):
            with pytest.raises(pgas.RaceError):
                pool.run(write, False)
            assert pool.run(write, True) == [2, 2]


def test_a_rank_that_does_not_stop_counts_as_dead():
    async def call():
        if pgas.rank_me() == 1:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
        await pgas.barrier()
        time.sleep(600 if pgas.rank_me() else -1)

    with pgas.Pool(2, grace=0.3) as pool:
        for fn in call, int:
            with pytest.raises(pgas.RankFailed, match=r"rank 1 had not stopped.*ValueError"):
                pool.run(fn)
