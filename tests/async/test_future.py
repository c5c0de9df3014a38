import pickle

import pytest
import trio
from owners import alone

import pgas
from pgas import ProgressError, Promise, make_future, when_all

pytestmark = alone


def failed(error):
    promise = Promise()
    promise.fail(error)
    return promise.get_future()


async def test_a_ready_future_gives_its_value_in_every_way_and_every_time():
    value = object()
    future = make_future(value)
    assert future.ready()
    assert [future.result(), future.wait(), await future, await future] == [value] * 4
    assert await make_future() is None


async def test_ready_and_result_make_no_progress():
    ran = []
    future = pgas.current_persona().lpc(ran.append, 1)
    for _ in range(3):
        assert not future.ready()
        with pytest.raises(ProgressError, match="not ready"):
            future.result()
    assert not ran
    await future


async def test_waiting_makes_a_pass_even_if_the_future_is_ready():
    ran = []
    pgas.current_persona().lpc_ff(ran.append, "await")
    await make_future()
    assert ran == ["await"]
    pgas.current_persona().lpc_ff(ran.append, "wait")
    make_future().wait()
    assert ran == ["await", "wait"]


async def test_a_failure_is_raised_each_time_with_a_traceback_that_does_not_grow():
    error = KeyError("gone")
    future = failed(error)
    depths = set()
    for _ in range(3):
        with pytest.raises(KeyError) as raised:
            await future
        assert raised.value is error
        depths.add(len(raised.traceback))
    assert len(depths) == 1
    for read in (future.result, future.wait):
        with pytest.raises(KeyError):
            read()


async def test_then_runs_at_once_on_a_ready_future_and_passes_none_too():
    assert make_future(2).then(lambda value: value * 3).result() == 6
    assert make_future().then(lambda value: [value]).result() == [None]
    assert make_future((1, 2)).then(lambda value: value).result() == (1, 2)


async def test_callbacks_run_in_the_order_chained():
    promise, order = Promise(), []
    for future in (promise.get_future(), pgas.rput(1, pgas.new_array(1))):
        for i in range(3):
            future.then(lambda _, i=i: order.append(i))
    assert not order
    promise.finalize()
    assert order == [0, 1, 2]
    pgas.progress()
    assert order == [0, 1, 2] * 2


async def test_then_flattens_a_future_whether_ready_pending_or_failed():
    assert make_future(1).then(make_future).result() == 1
    inner = Promise()
    outer = make_future().then(lambda _: inner.get_future())
    assert not outer.ready()
    inner.fulfill_result("late")
    assert outer.result() == "late"
    p = pgas.new_array(1)
    assert await pgas.rput(4, p).then(lambda _: pgas.rget(p)) == 4
    with pytest.raises(OSError, match="inner"):
        await make_future().then(lambda _: failed(OSError("inner")))


async def test_a_failure_skips_every_later_callback():
    ran = []
    chained = make_future(0).then(lambda zero: 1 / zero).then(ran.append).then(ran.append)
    with pytest.raises(ZeroDivisionError):
        await chained
    assert not ran


async def test_long_chains_and_loops_of_callbacks_need_no_deep_stack():
    promise = Promise()
    future = promise.get_future()
    for _ in range(5000):
        future = future.then(lambda n: n + 1)
    promise.fulfill_result(0)
    assert future.result() == 5000

    p = pgas.new_array(1, int)

    def count(n):
        return n if n == 3000 else pgas.rput(n + 1, p).then(lambda _: pgas.rget(p)).then(count)

    assert await count(0) == 3000


async def test_when_all_gives_values_in_the_order_of_its_arguments():
    assert when_all().result() == ()
    assert when_all(make_future()).result() == (None,)
    first, second = Promise(), Promise()
    joined = when_all(first.get_future(), make_future((2,)), *[second.get_future()] * 2)
    second.fulfill_result(3)
    assert not joined.ready()
    first.fulfill_result(1)
    assert joined.result() == (1, (2,), 3, 3)


async def test_when_all_waits_for_all_and_fails_with_the_first_failure():
    promises = [Promise() for _ in range(3)]
    joined = when_all(*(promise.get_future() for promise in promises))
    promises[0].fail(KeyError("first"))
    promises[2].fail(OSError("second"))
    assert not joined.ready()
    promises[1].finalize()
    with pytest.raises(KeyError, match="first"):
        joined.result()


async def test_several_tasks_may_await_one_future():
    promise, values = Promise(), []

    async def waiter():
        values.append(await promise.get_future())

    async with trio.open_nursery() as nursery:
        for _ in range(20):
            nursery.start_soon(waiter)
        await trio.lowlevel.checkpoint()
        pgas.current_persona().lpc_ff(promise.fulfill_result, 7)
    assert values == [7] * 20


async def test_common_slips_are_named():
    future = make_future()
    with pytest.raises(TypeError, match="await future"):
        bool(future)
    with pytest.raises(TypeError, match="send its value"):
        pickle.dumps(future)
    with pytest.raises(TypeError, match=r"when_all\(\*futures\)"):
        when_all([future])
    with pytest.raises(TypeError, match="argument 1 is a NoneType"):
        when_all(future, None)
    with pytest.raises(TypeError, match="needs a function"):
        future.then(3)


async def test_a_future_shows_its_state():
    broken = failed(KeyError(1))
    assert "pending" in repr(Promise().get_future())
    assert "ready with 5" in repr(make_future(5))
    assert "failed with KeyError(1)" in repr(broken)
    with pytest.raises(KeyError):
        broken.result()
