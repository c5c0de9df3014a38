"""Programs that stand still. Run as a script, it gives each a job, with a hurried detector.

Rank 0 prints, as JSON, how each job ended and what was written to standard error meanwhile.
"""

import _thread
import contextlib
import io
import json
import signal
import sys
import threading
import time

import numpy as np
import trio

import pgas
from pgas._async import job
from pgas._job import deadlock

LONG = 0.2
"""Seconds: some times what the hurried detector needs to end a job."""

STUCK, SLOW = [], []


def never():
    return pgas.Promise().get_future()


@STUCK.append
async def promise():
    await never()


@STUCK.append
async def others_have_returned():
    if pgas.rank_me() == 2:
        await never()


@STUCK.append
async def blocked_thread():
    with trio.fail_after(600):  # It cannot end a wait that keeps the thread.
        never().wait()


@STUCK.append
async def two_teams():
    twin = await pgas.world().dup()
    await pgas.barrier(team=twin if pgas.rank_me() else None)


@STUCK.append
async def opposite_locks():
    win, me = await pgas.Window.allocate(1), pgas.rank_me()
    async with win.lock(me):
        await pgas.barrier()
        win.put(1.0, win[me])
        async with win.lock((me + 1) % pgas.rank_n()):
            pass


@STUCK.append
async def unread_failure():
    ready = pgas.Promise()
    first = pgas.make_future().then(lambda _: 1 / 0).then(lambda _: ready.finalize())
    await pgas.when_all(first, ready.get_future())


@STUCK.append
async def finished_thread():
    await pgas.rpc(0, len, np.zeros(1 << 16))
    answer = await trio.to_thread.run_sync(lambda: pgas.rpc(0, abs, -1).then(str))
    await answer


async def wait_for_ever():
    await never()


@STUCK.append
async def nursery():
    async with trio.open_nursery() as tasks:
        tasks.start_soon(wait_for_ever)
        tasks.start_soon(wait_for_ever)


@STUCK.append
async def handler_in_quiesce():
    pgas.rpc_ff(1, wait_for_ever)
    await pgas.quiesce()


@STUCK.append
async def handler_while_leaving():
    pgas.rpc_ff(1, never)


@STUCK.append
async def idle_ranks():
    if pgas.rank_me() == 1:
        await never()
    await idle(trio.sleep_forever)


async def idle(sleep, *args):
    async with pgas.background_progress():
        with job.current().membership.deadlocks.idle():
            await sleep(*args)


def on_the_last_rank(program):
    """The other ranks wait for it in a barrier."""

    async def main():
        if pgas.rank_me() == pgas.rank_n() - 1:
            await program(pgas.Promise())
        await pgas.barrier()

    main.__name__ = program.__name__
    SLOW.append(main)


@on_the_last_rank
async def computes(_):
    time.sleep(LONG)


@on_the_last_rank
async def computes_with_progress(_):
    end = time.monotonic() + LONG
    while time.monotonic() < end:
        await pgas.checkpoint()


@on_the_last_rank
async def sleeps(_):
    async with pgas.background_progress():
        await trio.sleep(LONG)


@on_the_last_rank
async def calls_back(done):
    end = time.monotonic() + LONG

    def step():
        done.finalize() if time.monotonic() > end else pgas.current_persona().lpc_ff(step)

    step()
    await done.get_future()


@on_the_last_rank
async def until(_):
    end = time.monotonic() + LONG
    await pgas.until(lambda: time.monotonic() > end)


@on_the_last_rank
async def thread(done):
    timer = threading.Timer(LONG, done.finalize)
    timer.name = "timer"
    timer.start()
    done.get_future().wait()
    timer.join()


@on_the_last_rank
async def raw_thread(done):
    _thread.start_new_thread(lambda: (time.sleep(LONG), done.finalize()), ())
    await done.get_future()


@on_the_last_rank
async def deadline(done):
    with trio.move_on_after(LONG):
        await done.get_future()


@on_the_last_rank
async def task(done):
    async def child():
        await trio.run_process(["sleep", str(LONG)])
        done.finalize()

    async with trio.open_nursery() as tasks:
        tasks.start_soon(child, name="child")
        await done.get_future()


@on_the_last_rank
async def signal_handler(done):
    signal.signal(signal.SIGALRM, lambda *_: done.finalize())
    signal.setitimer(signal.ITIMER_REAL, LONG)
    await done.get_future()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)


@SLOW.append
async def sleeping_handler():
    if pgas.rank_me() == 0:
        pgas.rpc_ff(1, trio.sleep, 2 * LONG)


@SLOW.append
async def deadline_beside_quiesce():
    async def handler():
        with trio.move_on_after(2 * LONG):
            await never()

    pgas.rpc_ff(1, handler)
    await pgas.quiesce()


@SLOW.append
async def all_idle():
    await idle(trio.sleep, LONG)


async def bounce(left):
    if left:
        time.sleep(0.002)
        await pgas.rpc(3 - pgas.rank_me(), bounce, left - 1)


@SLOW.append
async def others_talk():
    if pgas.rank_me() == 1:
        await bounce(50)
    await pgas.barrier()


def outcome(program):
    with contextlib.redirect_stderr(io.StringIO()) as printed:
        try:
            pgas.run(program)
        except (pgas.DeadlockError, pgas.RankFailed) as error:
            return type(error).__name__, str(error)
    return "ended", printed.getvalue()


if __name__ == "__main__":

    async def rank():
        return pgas.rank_me()

    me = pgas.run(rank)
    deadlock.LOOK_INTERVAL, deadlock.FAIL_AFTER = 0.01, 0.02
    outcomes = {program.__name__: outcome(program) for program in STUCK}
    deadlock.REPORT_AFTER = 0.06
    outcomes |= {program.__name__: outcome(program) for program in SLOW}
    if me == 0:
        json.dump(outcomes, sys.stdout)
