"""Futures made of other futures."""

import gc
import sys
import time
import weakref

import pytest
import trio
import trio.testing
from owners import alone, everywhere, right

import pgas
from pgas import Promise, operation_cx, source_cx


def fail(text):
    raise KeyError(text)


async def later(value):
    return value


@everywhere
async def test_catch_handles_a_failure_and_passes_a_value_on():
    assert await pgas.rpc(right(), fail, "k").catch(lambda error: error.args) == ("k",)
    assert await pgas.rpc(right(), abs, -1).catch(fail) == 1
    assert await pgas.rpc(right(), fail, "k").catch(lambda _: pgas.rpc(right(), abs, -2)) == 2
    with pytest.raises(ZeroDivisionError):
        await pgas.rpc(right(), fail, "k").catch(lambda _: 1 / 0)


@alone
async def test_a_callback_that_nothing_would_await_is_an_error():
    for chain in (pgas.make_future().then, pgas.make_future().catch):
        with pytest.raises(TypeError, match="needs a plain function"):
            chain(later)
    with pytest.raises(TypeError, match=r"then returned the coroutine later\(\)"):
        await pgas.make_future(1).then(lambda value: later(value))


@everywhere
async def test_when_all_can_give_failures_as_values():
    calls = pgas.rpc(right(), fail, "k"), pgas.rpc(right(), abs, -1)
    error, value = await pgas.when_all(*calls, return_exceptions=True)
    assert (type(error), value) == (KeyError, 1)


@everywhere
async def test_when_any_gives_the_first_and_reads_the_failures_of_the_rest():
    slow = Promise()
    assert await pgas.when_any(slow.get_future(), pgas.rpc(right(), abs, -1)) == (1, 1)
    slow.fail(KeyError("never seen, and yet the job goes on"))
    assert await pgas.when_any(pgas.make_future("a"), pgas.rpc(right(), fail, "k")) == (0, "a")
    with pytest.raises(KeyError):
        await pgas.when_any(Promise().get_future(), pgas.rpc(right(), fail, "k"))
    with pytest.raises(ValueError, match="at least one"):
        pgas.when_any()
    await pgas.quiesce()


@alone
async def test_a_future_that_keeps_losing_holds_no_more_memory():
    stop, p = Promise().get_future(), pgas.new_array(1)
    counts = []
    for _ in range(2):
        for _ in range(500):
            await pgas.when_any(stop, pgas.rput(1, p))
            await pgas.when_any(pgas.make_future(), stop)
        gc.collect()
        counts.append(sys.getallocatedblocks())
    assert counts[1] - counts[0] < 250


@everywhere
async def test_as_completed_gives_each_future_as_it_becomes_ready():
    promises = [Promise() for _ in range(3)]
    futures = [promise.get_future() for promise in promises]
    pgas.rpc(right(), abs, -1).then(promises[2].fulfill_result)
    order = []
    async for future in pgas.as_completed(iter(futures)):
        order.append(futures.index(future))
        if len(order) == 1:
            pgas.rpc(right(), fail, "k").catch(promises[0].fail)
        elif len(order) == 2:
            with pytest.raises(KeyError):
                future.result()
            promises[1].finalize()
    assert order == [2, 0, 1]
    assert [future async for future in pgas.as_completed([])] == []


@alone
async def test_the_deferred_completions_are_the_default_ones():
    promise = Promise()
    cx = source_cx.as_defer_future() | operation_cx.as_defer_promise(promise)
    freed = pgas.rput(1, pgas.new_array(1), cx=cx)
    assert (freed.ready(), promise.dependencies) == (False, 2)
    await freed
    assert promise.dependencies == 1


@alone
async def test_a_loop_in_a_cancelled_scope_ends_within_64_awaits():
    p = pgas.new_array(1)
    for step in (lambda: pgas.rput(1, p), lambda: pgas.until(lambda: True)):
        await pgas.checkpoint()
        steps = 0
        with trio.CancelScope() as scope:
            scope.cancel()
            while True:
                await step()
                steps += 1
        assert steps <= 64


def test_until_goes_on_looking_under_a_frozen_clock():
    async def main():
        async with pgas.init():
            soon = time.monotonic() + 0.02  # Long after it has stopped spinning.
            await pgas.until(lambda: time.monotonic() > soon)
            return trio.current_time()

    assert trio.run(main, clock=trio.testing.MockClock()) == 0


finished = []


async def finish_later():
    await trio.to_thread.run_sync(time.sleep, 0.1)  # Long enough for a pause between rounds.
    finished.append(True)


def test_a_job_with_work_left_ends_under_a_frozen_clock():
    async def main():
        async with pgas.init():
            pgas.rpc_ff(0, finish_later)

    trio.run(main, clock=trio.testing.MockClock())
    assert finished == [True]


@alone
async def test_as_completed_keeps_nothing_of_a_loop_that_was_left():
    class Value:
        pass

    never, early = Promise().get_future(), pgas.make_future(Value())
    kept = weakref.ref(early.result())
    async for _ in pgas.as_completed([never, pgas.make_future(), early]):
        break
    del early
    gc.collect()
    assert kept() is None
