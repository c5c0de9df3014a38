import numpy as np
import pytest
from owners import alone, arrays_on_each, everywhere

import pgas
from pgas import Promise, operation_cx, source_cx


@alone
async def test_the_future_is_ready_and_its_callbacks_have_run_as_the_count_reaches_zero():
    promise, seen = Promise(2), []
    promise.get_future().then(seen.append)
    promise.require_anonymous()
    promise.require_anonymous(3)
    assert promise.dependencies == 6
    promise.fulfill_anonymous(3)
    promise.fulfill_anonymous(0)
    promise.fulfill_result("value")
    future = promise.finalize()
    assert (promise.dependencies, future.ready(), seen) == (1, False, [])
    promise.fulfill_anonymous()
    assert (promise.dependencies, future.result(), seen) == (0, "value", ["value"])
    assert future is promise.get_future()
    assert Promise(0).get_future().result() is None


@alone
async def test_a_failed_promise_still_waits_for_its_other_dependencies():
    promise = Promise(4)
    promise.fail(KeyError("first"))
    promise.fail(OSError("second"))
    promise.fulfill_result(1)
    assert not promise.get_future().ready()
    with pytest.raises(KeyError, match="first"):
        promise.finalize().result()


@alone
async def test_misuse_is_refused_and_changes_nothing():
    promise = Promise(3)
    promise.fulfill_result(None)
    for error, message, misuse in [
        (ValueError, "second result", lambda: promise.fulfill_result(2)),
        (ValueError, "below zero", lambda: promise.fulfill_anonymous(3)),
        (ValueError, "-1", lambda: promise.fulfill_anonymous(-1)),
        (ValueError, "-1", lambda: promise.require_anonymous(-1)),
        (ValueError, "-1", lambda: Promise(-1)),
        (TypeError, "1.5", lambda: promise.require_anonymous(1.5)),
        (TypeError, "needs an exception", lambda: promise.fail("text")),
    ]:
        with pytest.raises(error, match=message):
            misuse()
        assert promise.dependencies == 2
    promise.fulfill_anonymous(2)
    assert promise.get_future().result() is None


@alone
async def test_a_promise_serves_once():
    promise, p = Promise(), pgas.new_array(1)
    promise.finalize()
    for reuse in [
        promise.finalize,
        promise.require_anonymous,
        promise.fulfill_anonymous,
        lambda: promise.fulfill_result(1),
        lambda: promise.fail(KeyError()),
        lambda: pgas.rput(1, p, cx=operation_cx.as_promise(promise)),
        lambda: pgas.rput(1, p, cx=source_cx.as_eager_promise(promise)),
    ]:
        with pytest.raises(ValueError, match="reached 0"):
            reuse()
    assert (promise.dependencies, promise.get_future().result(), p.local()[0]) == (0, None, 0)


@everywhere
async def test_one_promise_follows_many_operations_whose_values_are_not_new():
    promise, outs = Promise(), []
    cx = operation_cx.as_promise(promise)
    for p in await arrays_on_each(np.arange(4)):
        outs += [np.zeros(2, int), np.zeros(2, int)]
        assert pgas.rget(p, outs[-2], cx=cx) is None
        pgas.rget_regular([p], 2, out=outs[-1], cx=cx)
        pgas.rput(9, p + 2, cx=cx)
        pgas.atomic.add(p + 3, 1, cx=cx)
        pgas.rpc(p.where(), lambda: None, cx=cx)
    assert promise.dependencies == 1 + 5 * pgas.rank_n()
    assert await promise.finalize() is None
    assert [out.tolist() for out in outs] == [[0, 1]] * len(outs)


@everywhere
async def test_an_operation_whose_value_is_new_gives_the_promise_its_one_result():
    for p in await arrays_on_each([5, 6]):
        for start in [
            lambda p, cx: pgas.rget(p, cx=cx),
            lambda p, cx: pgas.rget(p[:1], cx=cx),
            lambda p, cx: pgas.rget_irregular([p], [1], cx=cx),
            lambda p, cx: pgas.atomic.load(p, cx=cx),
        ]:
            promise = Promise()
            cx = operation_cx.as_promise(promise)
            with pytest.raises(ValueError, match="result twice"):
                start(p, cx | cx)
            start(p, cx)
            with pytest.raises(ValueError, match="second result"):
                pgas.atomic.fetch_add(p, 1, cx=cx)
            with pytest.raises(ValueError, match="second result"):
                promise.fulfill_result(0)
            assert promise.dependencies == 2
            assert await promise.finalize() == 5


@everywhere
async def test_an_rpc_gives_a_promise_its_result_or_its_failure():
    def promised(*functions):
        promise = Promise()
        for function in functions:
            pgas.rpc(2, function, cx=operation_cx.as_promise(promise))
        return promise.finalize()

    assert await promised(lambda: None, lambda: 0, lambda: None) == 0
    with pytest.raises(ValueError, match="second result"):
        await promised(lambda: 1, lambda: 2)
    with pytest.raises(ZeroDivisionError):
        await promised(lambda: 1 / 0, lambda: None)
