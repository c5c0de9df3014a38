"""Completions, ordering, and calls that are refused."""

import operator
import signal
import threading
import warnings

import numpy as np
import pytest

import pgas
from pgas import operation_cx, remote_cx, source_cx
from pgas._async import job

pytestmark = pytest.mark.spmd(ranks=3, transports=["shm", "tcp", "mixed"])

ROOT = 1
STARTERS = {
    "barrier": lambda x, cx: pgas.barrier(cx=cx),
    "broadcast": lambda x, cx: pgas.broadcast(x, ROOT, cx=cx),
    "reduce_all": lambda x, cx: pgas.reduce_all(x, cx=cx),
    "reduce_one": lambda x, cx: pgas.reduce_one(x, root=ROOT, cx=cx),
    "scan": lambda x, cx: pgas.scan(x, cx=cx),
    "gather": lambda x, cx: pgas.gather(x, ROOT, cx=cx),
    "all_gather": lambda x, cx: pgas.all_gather(x, cx=cx),
    "scatter": lambda x, cx: pgas.scatter([x] * 3, ROOT, cx=cx),
    "all_to_all": lambda x, cx: pgas.all_to_all([x] * 3, cx=cx),
}


async def test_local_events_are_deferred_and_in_order_even_with_no_data():
    here = pgas.current_persona()
    for start in STARTERS.values():
        for count in 0, 60_000:
            events, promise = [], pgas.Promise()
            cx = source_cx.as_lpc(here, lambda _, events=events: events.append("source"))
            cx |= operation_cx.as_lpc(here, lambda _, events=events: events.append("operation"))
            cx |= operation_cx.as_future() | source_cx.as_future()
            done, free = start(np.ones(count), cx | operation_cx.as_promise(promise))
            pgas.progress("internal")
            assert (events, done.ready(), free.ready()) == ([], False, False)
            assert promise.dependencies == 2
            assert await promise.finalize() is await done
            assert (events, free.ready()) == (["source", "operation"], True)


async def test_the_input_may_change_at_the_source_event():
    for start in STARTERS.values():
        for count in 4, 60_000:
            wanted = await start(np.ones(count), None)
            for source in source_cx.as_buffered, source_cx.as_blocking, source_cx.as_future:
                own = np.ones(count)
                done = start(own, source() | operation_cx.as_future())
                if isinstance(done, tuple):
                    free, done = done
                    await free
                own[:] = -1
                np.testing.assert_array_equal(await done, wanted)


async def test_remote_events_run_once_on_the_ranks_named():
    me, heard = pgas.rank_me(), pgas.DistObject([])

    async def note(heard, name, sender):
        heard.value.append((name, sender))

    wanted = []
    for name, start in STARTERS.items():
        assert start(np.ones(0), remote_cx.as_rpc(note, heard, name, me)) is None
        if name in ("broadcast", "scatter"):
            wanted.append((name, ROOT))
        elif name in ("reduce_one", "gather"):
            wanted += [(name, sender) for sender in range(3) if me == ROOT]
        else:
            wanted.append((name, me))
    await pgas.quiesce()
    assert sorted(heard.value) == sorted(wanted)


async def test_a_remote_event_sees_the_data():
    for count in 2, 60_000:
        out, seen = pgas.DistObject(np.zeros(count)), pgas.DistObject([])
        cx = remote_cx.as_rpc(lambda out, seen: seen.value.append(out.value.min()), out, seen)
        pgas.broadcast(np.full(count, 7.0), ROOT, out=out.value, cx=cx)
        await pgas.quiesce()
        pgas.reduce_one(np.ones(count), root=ROOT, out=out.value, cx=cx)
        await pgas.quiesce()
        assert seen.value == [7] + [3] * 3 * (pgas.rank_me() == ROOT)


async def test_an_empty_collective_still_synchronises():
    me = pgas.rank_me()
    for name, start in STARTERS.items():
        late = ROOT if name in ("broadcast", "scatter") else 0
        witness, go = 2 if late == ROOT else ROOT, pgas.DistObject(pgas.Promise())
        if me == late:
            await go.value.get_future()
        future = start(np.empty(0), None)
        if me == witness:
            await pgas.rpc(late, int)  # Anything that it had sent would be here by now.
            assert not future.ready(), name
            pgas.rpc_ff(late, lambda go: go.value.fulfill_anonymous(), go)
        await future


async def test_a_barrier_completes_earlier_one_sided_operations():
    me = pgas.rank_me()
    own = pgas.new_array(1 << 19)
    ahead = (await pgas.all_gather(own))[(me + 1) % 3]
    for value in 1.0, 2.0:
        pgas.rput(np.full(own.count, value), ahead)
        pgas.fence()
        pgas.atomic.add(ahead, 1.0)
        await pgas.barrier()
        assert (own.local()[0], own.local()[-1]) == (value + 1, value)
        await pgas.barrier()


async def test_quiesce_finishes_the_collectives_before_it():
    futures = [start(np.ones(60_000), None) for start in STARTERS.values()]
    await pgas.quiesce()
    assert all(future.ready() for future in futures)


async def test_user_code_runs_only_in_the_masters_progress():
    def op(a, b):
        assert pgas.in_progress()
        assert threading.current_thread() is threading.main_thread()
        return a + b

    assert await pgas.reduce_all(1, op) == 3


async def test_an_exception_from_the_op_reaches_everyone_and_the_team_goes_on():
    with pytest.raises(ZeroDivisionError):
        await pgas.reduce_all(1 - pgas.rank_me(), operator.truediv)
    assert await pgas.reduce_all(1) == 3


async def test_a_wrong_out_fails_only_that_ranks_broadcast():
    for count in 4, 60_000:
        out = np.zeros(count + (pgas.rank_me() == 2))
        future = pgas.broadcast(np.ones(count), out=out)
        if pgas.rank_me() == 2:
            with pytest.raises(ValueError, match=rf"shape \({count},\) in an out of shape"):
                await future
            assert not out.any()
        else:
            assert (await future).all()


async def test_a_dropped_future_warns_at_its_line():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        pgas.reduce_all(np.ones(60_000))
        pgas.barrier().then(id)
        pgas.barrier(cx=operation_cx.as_promise(pgas.Promise()))
        await pgas.quiesce()
    [warning] = caught
    assert (warning.category, warning.filename) == (RuntimeWarning, __file__)
    assert "reduce_all was never awaited" in str(warning.message)


async def test_a_refused_call_starts_nothing():
    promise, x = pgas.Promise(), np.ones(3)
    cx = operation_cx.as_promise(promise)
    lock = threading.Lock()
    for error, words, call in [
        (ValueError, "no root 3 in a team of 3", lambda: pgas.broadcast(1, 3, cx=cx)),
        (TypeError, "root must be an integer", lambda: pgas.gather(1, 0.0, cx=cx)),
        (TypeError, "must be a pgas.Team", lambda: pgas.barrier(team=[0, 1], cx=cx)),
        (TypeError, "cx must be a completion", lambda: pgas.barrier(cx=1)),
        (TypeError, "op needs a function", lambda: pgas.reduce_all(1, "sum", cx=cx)),
        (TypeError, "cannot apply bitwise_or", lambda: pgas.scan(x, operator.or_, cx=cx)),
        (TypeError, "cannot be pickled", lambda: pgas.all_gather(lock, cx=cx)),
        (TypeError, "cannot be pickled", lambda: pgas.barrier(cx=cx | remote_cx.as_rpc(id, lock))),
        (TypeError, "`await` missing", lambda: pgas.reduce_all(pgas.make_future(), cx=cx)),
        (ValueError, r"out of shape \(2,\)", lambda: pgas.reduce_all(x, out=x[:2], cx=cx)),
        (TypeError, "without loss", lambda: pgas.reduce_all(x, out=np.ones(3, int), cx=cx)),
        (TypeError, "writable buffer as out", lambda: pgas.reduce_all(1, out=[0], cx=cx)),
        (ValueError, "each of 3 ranks, but got 2", lambda: pgas.all_to_all([1, 2], cx=cx)),
        (TypeError, "one item for each rank", lambda: pgas.all_to_all({0: 1, 1: 1, 2: 1}, cx=cx)),
    ]:
        if pgas.rank_me() == 0:
            with pytest.raises(error, match=words):
                call()
    with pytest.raises(pgas.ProgressError, match="inside a callback"):
        await pgas.rpc(0, pgas.barrier)
    with pgas.Persona(), pytest.raises(pgas.ProgressError, match="for the master persona"):
        pgas.barrier()
    assert promise.dependencies == 1
    assert await pgas.reduce_all(1) == 3


async def test_the_one_future_that_cx_asks_for_warns_if_dropped():
    lone = operation_cx.as_future()
    for cx in lone, lone | source_cx.as_lpc(pgas.current_persona(), id):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            pgas.barrier(cx=cx)
            assert await pgas.reduce_all(1, cx=cx) == 3
            await pgas.quiesce()
        [warning] = caught
        assert "barrier was never awaited" in str(warning.message)


async def test_a_signal_handler_that_has_cut_into_the_engine_is_refused():
    before = signal.signal(signal.SIGUSR2, lambda *_: pgas.barrier())
    try:
        with job.current().lock, pytest.raises(pgas.ProgressError, match="signal handler"):
            signal.raise_signal(signal.SIGUSR2)
    finally:
        signal.signal(signal.SIGUSR2, before)
    assert await pgas.reduce_all(1) == 3
