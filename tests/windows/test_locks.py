"""Exclusion, fairness, passivity and cancellation."""

import random
import time

import numpy as np
import pytest
import trio
from extra_transports import install
from jobs import run_job

import pgas
from pgas import Window

everywhere = pytest.mark.spmd(ranks=4, transports=["shm", "tcp", "mixed"])


async def hold(win, rank, exclusive, body):
    async with win.lock(rank, exclusive=exclusive):
        await body()


async def queue_up(nursery, win, exclusive, body):
    """Start a task that asks for the lock at rank 0. Returns once its request has arrived."""
    nursery.start_soon(hold, win, 0, exclusive, body)
    await trio.lowlevel.checkpoint()
    await trio.lowlevel.checkpoint()  # Within one turn, trio runs tasks in any order.
    await pgas.rget(win[0])


async def exercise(win, rounds):
    """Writers keep two elements equal, and readers check. Gives how often this rank wrote each."""
    rng, writes = random.Random(pgas.rank_me()), np.zeros(pgas.rank_n())
    pair = np.zeros((2, 1))

    async def read(rank):
        for index in range(2):
            win.get(win[rank] + index, pair[index])
            await win.flush(rank)
        assert pair[0] == pair[1]

    for _ in range(rounds):
        rank, kind = rng.choice([0, 0, pgas.rank_n() - 1]), rng.randrange(5)
        if kind == 0:
            with trio.move_on_after(rng.choice([0, 1e-4])):
                await hold(win, rank, rng.random() < 0.5, pgas.checkpoint)
        elif kind <= 2:
            async with win.lock(rank):
                await read(rank)
                win.put(pair[0] + 1, win[rank])
                await win.flush(rank)
                win.put(pair[1] + 1, win[rank] + 1)
            writes[rank] += 1
        else:
            async with win.lock_all() if kind == 3 else win.lock(rank, exclusive=False):
                await read(rank)
    return writes


async def check_exclusion():
    win = await Window.allocate(2)
    writes = await pgas.reduce_all(await exercise(win, 80))
    assert list(win.local()) == [writes[pgas.rank_me()]] * 2
    await win.free()


@everywhere
async def test_writers_exclude_everyone_while_others_come_and_give_up():
    await check_exclusion()


@pytest.mark.spmd(ranks=4, transports="mixed", progress_thread=True, thresholds="rendezvous=0")
async def test_exclusion_holds_with_a_progress_thread_and_unordered_transfers():
    await check_exclusion()


@everywhere
async def test_readers_share():
    win = await Window.allocate(1)
    async with win.lock(0, exclusive=False):
        await pgas.barrier()
    async with win.lock_all():
        await pgas.barrier()


@everywhere
async def test_locks_are_granted_in_the_order_asked():
    win = await Window.allocate(1, np.int64)
    turns = []

    async def take_a_number():
        turns.append(await pgas.atomic.fetch_add(win[0], 1))

    for order, writers in [([0, 1, 2, 3], {1, 3}), ([3, 2, 0, 1], {2, 1}), ([1, 3, 0, 2], {1, 0})]:
        position, exclusive = order.index(pgas.rank_me()), pgas.rank_me() in writers
        everyone_waits = trio.Event()

        async def body(go=everyone_waits):
            await go.wait()
            await take_a_number()

        async with trio.open_nursery() as nursery, pgas.background_progress():
            for turn in range(4):
                if turn == position:
                    await queue_up(nursery, win, exclusive, body)
                await pgas.barrier()
            everyone_waits.set()
        assert turns.pop() % 4 == position
        await pgas.barrier()


@everywhere
async def test_a_cancelled_wait_withdraws_and_lets_those_behind_it_in():
    win = await Window.allocate(1)
    entered = []

    async def enter():
        entered.append(True)

    for reader, writer, latecomer in [(0, 1, 2), (1, 2, 3), (3, 0, 1), (2, 3, 0)]:
        me = pgas.rank_me()
        entered.clear()
        async with win.lock(0, exclusive=False) if me == reader else trio.open_nursery() as tasks:
            for rank in (writer, latecomer):
                await pgas.barrier()
                if me == rank:
                    await queue_up(tasks, win, rank == writer, enter)
            await pgas.barrier()
            assert not entered
            await pgas.barrier()
            if me == writer:
                tasks.cancel_scope.cancel()
            elif me == latecomer:
                await pgas.until(lambda: entered)
            with trio.CancelScope(shield=True):
                await pgas.barrier()
        assert bool(entered) == (me == latecomer)
        await hold(win, 0, True, enter)
        await pgas.barrier()


@everywhere
async def test_an_exception_or_a_cancellation_completes_the_epoch_and_releases_the_lock():
    count = 1 << 18
    win = await Window.allocate(count)

    async def fail():
        win.accumulate(1, win[0])
        raise KeyError

    with pytest.raises(KeyError):
        await hold(win, 0, True, fail)
    with trio.CancelScope() as scope:
        async with win.lock(0):
            data = await pgas.rget(win[0][:]) + 1
            win.put(data, win[0])
            scope.cancel()
            await trio.sleep_forever()
    data[:] = -1
    await pgas.barrier()
    assert list(await pgas.rget(win[0][[0, -1]])) == [8, 4]


@pytest.mark.spmd(ranks=3, transports="shm")
async def test_in_shared_memory_the_target_may_be_computing():
    win = await Window.allocate(1)
    await pgas.barrier()
    if pgas.rank_me() == 0:
        array = win.local()
        while array[0] < 200:
            time.sleep(0.001)
        return
    value = np.zeros(1)
    for _ in range(100):
        async with win.lock(0):
            win.get(win[0], value)
            await win.flush(0)
            await trio.lowlevel.checkpoint()
            win.put(value + 1, win[0])


@pytest.mark.spmd(transports="tcp")
async def test_over_tcp_internal_progress_serves_the_lock():
    win = await Window.allocate(1)
    await pgas.barrier()
    while pgas.rank_me() == 0 and win.local()[0] < 20:
        pgas.progress("internal")
    for _ in range(20 * pgas.rank_me()):
        async with win.lock(0):
            win.accumulate(1, win[0])


@pytest.mark.spmd(transports="tcp")
async def test_giving_up_does_not_wait_for_a_target_that_computes(tmp_path):
    win = await Window.allocate(1)
    await pgas.barrier()
    me = pgas.rank_me()
    (tmp_path / f"computing {me}").touch()
    while not (tmp_path / ["gave up", "computing 0"][me]).exists():
        time.sleep(0.001)
    if me == 1:
        with trio.move_on_after(0.01) as scope:
            await hold(win, 0, True, pgas.checkpoint)
        (tmp_path / "gave up").touch()
        assert scope.cancelled_caught
    await hold(win, 0, True, pgas.checkpoint)
    await win.free()


def test_a_release_does_not_overtake_the_epochs_transfers(tmp_path):
    program = """
        import numpy as np
        import pgas

        async def main():
            win = await pgas.Window.allocate(4096)
            data = np.zeros(4096)
            for _ in range(4):
                async with win.lock(0):
                    win.get(win[0], data)
                    await win.flush_local(0)
                    data += 1
                    win.put(data, win[0])
            await pgas.barrier()
            print(set((await pgas.rget(win[0][:])).tolist()))

        pgas.run(main)
    """
    flags = "--transport", "laggy", "--thresholds", "rendezvous=8K"
    assert run_job(program, 3, *flags, env=install(tmp_path)).succeeded().lines == ["{12.0}"] * 3
