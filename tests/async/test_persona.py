import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import trio
from owners import alone, arrays_on_each, everywhere, finish_unnoticed, listed, ranks, right

import pgas
from pgas import Persona, ProgressError, Promise, current_persona, master_persona, operation_cx


async def on_thread(function, *args):
    """Run `function` on a new thread, while this one serves its own personas."""
    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(function, *args)
        await pgas.until(outcome.done)
    return outcome.result()


def whereabouts():
    return threading.get_ident(), current_persona()


@alone
async def test_each_thread_has_a_persona_and_the_master_starts_on_the_first():
    assert current_persona() is master_persona()
    first, second = await on_thread(current_persona), await on_thread(current_persona)
    assert len({first, second, master_persona()}) == 3
    assert await on_thread(master_persona) is master_persona()


@alone
async def test_with_makes_a_persona_current_and_nests():
    outer, inner = Persona(), Persona()
    with outer as entered:
        assert entered is outer is current_persona()
        with inner, outer, master_persona():
            assert current_persona() is master_persona()
        assert current_persona() is outer
        assert await pgas.rpc(0, lambda: current_persona() is master_persona())
    assert current_persona() is master_persona()


@alone
async def test_a_persona_is_held_by_one_thread_at_a_time():
    def take(persona):
        with persona:
            return current_persona()

    persona = Persona()
    with persona, pytest.raises(ProgressError, match="cannot take"):
        await on_thread(take, persona)
    assert await on_thread(take, persona) is persona
    with pytest.raises(ProgressError, match="liberate_master_persona"):
        await on_thread(take, master_persona())
    for only_for_the_master in (pgas.liberate_master_persona, pgas.barrier):
        with pytest.raises(ProgressError):
            await on_thread(only_for_the_master)


@everywhere
async def test_completions_wait_for_the_persona_that_started_them():
    for p in await arrays_on_each([0]):
        persona, promise = Persona(), Promise()
        with persona:
            futures = [pgas.rput(1, p), pgas.rget(p), pgas.atomic.load(p), pgas.rpc(p.where(), int)]
            pgas.rput(1, p, cx=operation_cx.as_promise(promise))
        await pgas.flush()
        await pgas.rpc(p.where(), int)
        assert ([f.ready() for f in futures], promise.dependencies) == ([False] * 4, 2)
        with persona:
            pgas.progress()
        assert ([f.ready() for f in futures], promise.dependencies) == ([True] * 4, 1)


@everywhere
async def test_a_threads_notifications_are_deferred_to_its_own_progress():
    def work(p, master):
        futures = [pgas.rput(np.ones(1, int), p), pgas.rput(1, p), pgas.rget(p)]
        seen = futures[0].then(lambda _: whereabouts())
        finish_unnoticed(p)
        passed = threading.Event()
        master.lpc_ff(passed.set)
        passed.wait()
        assert not any(future.ready() for future in futures)
        pgas.progress()
        assert all(future.ready() for future in futures)
        assert seen.result() == whereabouts()

    for p in await arrays_on_each([0]):
        await on_thread(work, p, master_persona())


@alone
async def test_an_lpc_runs_in_its_personas_next_pass_and_answers_the_caller():
    persona, ran = Persona(), []
    answer = persona.lpc(lambda *args: ran.append(args) or current_persona(), 1, 2)
    assert persona.lpc_ff(ran.append, "ff") is None
    pgas.progress()
    assert not ran
    with persona:
        assert not ran
        pgas.progress()
    assert ran == [(1, 2), "ff"]
    assert await answer is persona


@alone
async def test_an_lpc_passes_on_a_future_or_an_exception():
    master = master_persona()
    assert await master.lpc(pgas.rpc, 0, abs, -3) == 3
    with pytest.raises(ZeroDivisionError):
        await master.lpc(divmod, 1, 0)
    with pytest.raises(TypeError, match="needs a function"):
        master.lpc_ff(None)


@alone
async def test_an_async_function_is_refused_where_nothing_would_await_it():
    async def function(value=None):
        raise AssertionError

    master = master_persona()
    for use in (master.lpc, master.lpc_ff, lambda fn: operation_cx.as_lpc(master, fn)):
        with pytest.raises(TypeError, match="async"):
            use(function)


@alone
async def test_lpcs_and_promises_wake_a_sleeping_thread_and_a_parked_task():
    worker, stop, finished = Persona(), Promise(), Promise()

    def serve():
        with worker:
            stop.get_future().wait()
        finished.fulfill_result(threading.get_ident())

    thread = threading.Thread(target=serve)
    thread.start()
    for pause in (0, 0.005, 0, 0.005):
        await trio.sleep(pause)
        assert await worker.lpc(whereabouts) == (thread.ident, worker)
        assert await worker.lpc(master_persona().lpc, whereabouts) == whereabouts()
    await trio.sleep(0.005)
    stop.finalize()
    assert await finished.get_future() == thread.ident
    thread.join()


@everywhere
async def test_a_completion_can_be_an_lpc_on_another_threads_persona():
    def get(p, promise):
        cx = operation_cx.as_lpc(
            master, lambda value: promise.fulfill_result((value, whereabouts()))
        )
        pgas.rget(p, cx=cx | operation_cx.as_future()).wait()

    master = master_persona()
    for p in await arrays_on_each([7]):
        await on_thread(get, p, promise := Promise())
        assert await promise.get_future() == (7, whereabouts())


@pytest.mark.parametrize("runs_trio", [False, True])
@everywhere
async def test_many_threads_may_communicate_at_once(runs_trio):
    threads, rounds = 4, 25
    cells = await arrays_on_each(np.zeros(threads + 1, int))

    def steps(me):
        for i in range(rounds):
            for p in cells:
                yield pgas.rput(i, p + me), None
                yield pgas.rget(p + me), i
                yield pgas.atomic.add(p + threads, 1), None
                yield pgas.rpc(p.where(), pow, me, i), me**i

    async def awaiting(me):
        for future, expected in steps(me):
            assert await future == expected

    def work(me):
        if runs_trio:
            trio.run(awaiting, me)
        else:
            for future, expected in steps(me):
                assert future.wait() == expected

    async with pgas.background_progress(), trio.open_nursery() as nursery:
        for me in range(threads):
            nursery.start_soon(trio.to_thread.run_sync, work, me)
    for p in cells:
        assert await listed(p) == [rounds - 1] * threads + [threads * rounds]


@everywhere
async def test_the_master_takes_rpcs_and_collectives_to_the_thread_that_holds_it():
    def thread_name():
        return threading.current_thread().name

    async def async_handler():
        return await pgas.rpc(right(), abs, -1)

    def deputy():
        threading.current_thread().name = "deputy"
        with master_persona():
            pgas.barrier().wait()
            names = [pgas.rpc(rank, thread_name).wait() for rank in ranks()]
            return names, pgas.reduce_all(pgas.rpc(right(), async_handler).wait()).wait()

    pgas.liberate_master_persona()
    assert current_persona() is not master_persona()
    for only_for_the_master in (pgas.liberate_master_persona, pgas.barrier):
        with pytest.raises(ProgressError):
            only_for_the_master()
    assert await on_thread(deputy) == (["deputy"] * 3, 3)
    with master_persona():
        await pgas.barrier()
        assert await pgas.rpc(right(), thread_name) == thread_name()
