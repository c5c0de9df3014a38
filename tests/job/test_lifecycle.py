"""Entering a job, leaving it, and entering another."""

import os
import threading

import numpy as np
import pytest
import trio
from jobs import run_job

import pgas

EVERYWHERE = [["--transport", "shm"], ["--transport", "tcp"], ["--ranks-per-node", 2]]


async def identify(*args):
    return pgas.initialized(), pgas.rank_me(), pgas.rank_n(), args


def test_run_is_a_job_of_one_rank_that_returns_mains_result():
    assert pgas.run(identify, 1, "two") == (True, 0, 1, (1, "two"))
    assert not pgas.initialized()


@pytest.mark.parametrize("error", [KeyError("k"), SystemExit(3), KeyboardInterrupt()], ids=repr)
def test_an_exception_from_main_comes_out_as_itself_without_waiting_for_handlers(error):
    async def main():
        pgas.rpc_ff(0, trio.sleep_forever)
        await pgas.rpc(0, int)
        raise error

    with pytest.raises(type(error)) as caught:
        pgas.run(main)
    assert caught.value is error
    assert error.__context__ is None
    assert pgas.run(identify)[0]


def test_a_failure_that_nothing_observed_ends_the_job_on_leaving():
    kept = []

    async def main():
        kept.append(pgas.rpc(0, divmod, 1, 0))

    with pytest.raises(ZeroDivisionError, match="by zero"):
        pgas.run(main)


@pytest.mark.trio
async def test_cancelling_the_body_of_init_ends_the_job_and_another_can_follow():
    with trio.CancelScope() as scope:
        async with pgas.init():
            pgas.rpc_ff(0, trio.sleep_forever)
            await pgas.rpc(0, int)
            scope.cancel()
            await pgas.Promise().get_future()
    assert scope.cancelled_caught
    assert not pgas.initialized()
    async with pgas.init():
        assert await pgas.rpc(0, abs, -1) == 1


def test_an_array_outlives_its_job_and_a_pointer_is_refused_by_the_next():
    async def allocate():
        pointer = pgas.new_array(4)
        return pointer, pointer.local()

    async def use(pointer):
        await pgas.rput(1.0, pointer)

    pointer, array = pgas.run(allocate)
    array[:] = 7
    with pytest.raises(ValueError, match="job"):
        pgas.run(use, pointer)
    assert np.array_equal(array, [7] * 4)


def test_a_job_can_run_in_another_thread():
    results = []
    thread = threading.Thread(target=lambda: results.append(pgas.run(identify)))
    thread.start()
    thread.join(60)
    assert results == [(True, 0, 1, ())]


def test_a_forked_child_has_no_job_and_can_start_its_own():
    async def main():
        if pid := os.fork():
            return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), await pgas.rpc(0, abs, -1)
        status = 1
        try:
            with pytest.raises(pgas.ProgressError, match="child processes are not ranks"):
                pgas.rank_me()
            status = 0 if pgas.run(identify) == (True, 0, 1, ()) else 2
        finally:
            os._exit(status)

    assert pgas.run(main) == (0, 1)


@pytest.mark.parametrize("flags", EVERYWHERE, ids=lambda flags: str(flags[1]))
def test_leaving_finishes_all_work_and_frees_everything_for_the_next_job(flags):
    program = """
        import gc, os, threading
        import numpy as np, pgas, trio

        hops = []

        async def relay(left):
            await trio.sleep(0.001)
            hops.append(left)
            if left:
                pgas.rpc_ff((pgas.rank_me() + 1) % 3, relay, left - 1)

        async def main(turn):
            assert pgas.stats()["messages_sent"] == 0
            inbox = pgas.new_array(1 << 18)
            inboxes = await pgas.all_gather(inbox)
            pgas.rput(np.full(1 << 18, turn), inboxes[pgas.rank_me() - 1])
            if pgas.rank_me() == turn % 3:
                pgas.rpc_ff(0, relay, 8)
            return inbox.local()

        async def inside_trio(turn):
            async with pgas.init():
                return await main(turn)

        def holdings():
            gc.collect()
            heaps = open("/proc/self/maps").read().count("memfd:")
            return len(os.listdir("/proc/self/fd")), threading.active_count(), heaps

        held = set()
        for turn in range(1, 7):
            landed = pgas.run(main, turn) if turn % 2 else trio.run(inside_trio, turn)
            assert (landed == turn).all() and len(hops) == 3 * turn, (landed, hops)
            del landed
            held.add(holdings())
        assert len(held) == 1 and held.pop()[1:] == (1, 0), held
    """
    run_job(program, 3, *flags).succeeded()


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_a_rank_that_returns_while_others_are_in_a_barrier_is_a_mismatch(transport):
    program = """
        import pgas
        async def main():
            if pgas.rank_me() != 1:
                await pgas.barrier()
        pgas.run(main)
    """
    job = run_job(program, 3, "--transport", transport)
    assert (job.status, job.stderr.count("CollectiveMismatch")) == (1, 1)
    assert [part for part in ("barrier", "leaving", "rank 1") if part not in job.stderr] == []


def test_ranks_whose_settings_differ_are_told_so():
    program = """
        import os, pgas
        from pgas._job.bootstrap import installed
        os.environ["PGAS_LANES"] = str(installed.rank + 1)
        pgas.run(pgas.barrier)
    """
    job = run_job(program)
    assert (job.status, job.stderr.count("PGAS_LANES is")) == (1, 1)
