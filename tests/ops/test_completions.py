"""Every operation, with and without data, under every completion, at every kind of target."""

from collections import Counter

import numpy as np
import pytest
from owners import alone, arrays_on_each, everywhere, finish_unnoticed, listed, ranks

import pgas
from pgas import (
    GlobalPtr,
    NullPointerError,
    Promise,
    atomic,
    copy,
    operation_cx,
    remote_cx,
    rget,
    rget_irregular,
    rget_regular,
    rput,
    rput_irregular,
    rput_regular,
    source_cx,
)

SIZE = 6
START = list(range(SIZE))
NONE = np.empty(0, int)


def out(*shape):
    return np.zeros(shape, int)


# Each takes `p`, whose owner is the target, and `q`, which is on any rank. None changes memory.
WITH_DATA = {
    "put a scalar": lambda p, q, cx: rput(0, p, cx=cx),
    "put an array": lambda p, q, cx: rput(np.arange(SIZE), p, cx=cx),
    "put to a view": lambda p, q, cx: rput([4, 1], p[[4, 1]], cx=cx),
    "get an element": lambda p, q, cx: rget(p, cx=cx),
    "get into out": lambda p, q, cx: rget(p, out(2), cx=cx),
    "get a view": lambda p, q, cx: rget(p[::2], cx=cx),
    "copy": lambda p, q, cx: copy(q, p, SIZE, cx=cx),
    "put regular": lambda p, q, cx: rput_regular([3, 4, 0, 1], [p + 3, p], 2, cx=cx),
    "get regular": lambda p, q, cx: rget_regular(p[[3, 0]], 2, cx=cx),
    "put irregular": lambda p, q, cx: rput_irregular([3, 0, 1], p[[3, 0]], [1, 2], cx=cx),
    "get irregular": lambda p, q, cx: rget_irregular([p[3:], p[:1]], out=[out(2), out(2)], cx=cx),
    "atomic": lambda p, q, cx: atomic.add(p, 0, cx=cx),
    "fetching atomic": lambda p, q, cx: atomic.fetch_add(p[[1, 1]], 0, cx=cx),
}
EMPTY_VIEWS = {
    "empty slice": lambda p: p[3:3],
    "clamped slice": lambda p: p[99::2],
    "shape (0, 3)": lambda p: p.reshape(2, 3)[:0],
    "no indices": lambda p: p[NONE],
    "false mask": lambda p: p[np.zeros(SIZE, bool)],
}
ON_A_VIEW = {
    "put": lambda view, q, cx: rput(out(*view.shape), view, cx=cx),
    "put a scalar": lambda view, q, cx: rput(9, view, cx=cx),
    "get": lambda view, q, cx: rget(view, cx=cx),
    "get into out": lambda view, q, cx: rget(view, out(*view.shape), cx=cx),
    "copy": lambda view, q, cx: copy(q, view, cx=cx),
    "put regular": lambda view, q, cx: rput_regular([], view, 2, cx=cx),
    "get regular": lambda view, q, cx: rget_regular(view, 2, cx=cx),
    "put irregular": lambda view, q, cx: rput_irregular(NONE, view, [], cx=cx),
    "get irregular": lambda view, q, cx: rget_irregular(view, [], out=[], cx=cx),
    "put to views": lambda view, q, cx: rput_irregular([NONE], [view, view], cx=cx),
    "get from views": lambda view, q, cx: rget_irregular([view], cx=cx),
    "atomic": lambda view, q, cx: atomic.add(view, 9, cx=cx),
    "fetching atomic": lambda view, q, cx: atomic.exchange(view, out(*view.shape), cx=cx),
}
ON_A_POINTER = {
    "put an empty array": lambda p, q, cx: rput(NONE, p, cx=cx),
    "put an empty list": lambda p, q, cx: rput([], p, cx=cx),
    "get into an empty out": lambda p, q, cx: rget(p, out(0, 3), cx=cx),
    "copy no elements": lambda p, q, cx: copy(q, p, 0, cx=cx),
    "copy an empty view": lambda p, q, cx: copy(q[:0], p, cx=cx),
    "copy nothing onto itself": lambda p, q, cx: copy(p, p, 0, cx=cx),
    "put regular runs of 0": lambda p, q, cx: rput_regular(NONE, [p, p], 0, cx=cx),
    "get regular runs of 0": lambda p, q, cx: rget_regular([p, p], 0, cx=cx),
    "put irregular runs of 0": lambda p, q, cx: rput_irregular([], [p, p], [0, 0], cx=cx),
    "get irregular runs of 0": lambda p, q, cx: rget_irregular([p], [0], cx=cx),
}
NO_RUNS = {
    "put regular": lambda p, q, cx: rput_regular([], [], 2, cx=cx),
    "get regular": lambda p, q, cx: rget_regular([], 2, cx=cx),
    "put irregular": lambda p, q, cx: rput_irregular(NONE, [], [], cx=cx),
    "get irregular": lambda p, q, cx: rget_irregular([], [], out=out(0), cx=cx),
    "put to views": lambda p, q, cx: rput_irregular([], [], cx=cx),
    "get from views": lambda p, q, cx: rget_irregular([], cx=cx),
}


def through(select, operations):
    return {
        name: lambda p, q, cx, start=start: start(select(p), q, cx)
        for name, start in operations.items()
    }


FAMILIES = {
    "with data": WITH_DATA,
    "zero count": ON_A_POINTER,
    "one past the end": through(lambda p: p + SIZE, ON_A_POINTER),
    **{name: through(select, ON_A_VIEW) for name, select in EMPTY_VIEWS.items()},
}
RPC = {"rpc": lambda p, q, cx: pgas.rpc(p.where(), abs, -1, cx=cx)}

arrivals = Counter()


def arrive(key):
    assert pgas.current_persona() is pgas.master_persona()
    assert pgas.in_progress()
    arrivals[key] += 1


async def cases(operations):
    """Each operation at each target; a copy's source is on the next rank."""
    pointers = await arrays_on_each(START)
    return [
        (name, p, lambda cx, start=start, p=p, q=q: start(p, q, cx))
        for name, start in operations.items()
        for p, q in zip(pointers, pointers[1:] + pointers[:1], strict=True)
    ]


def same(first, second):
    return np.array_equal(first, second)


async def check_deferred(name, p, start):
    """All the deferred completions at once, the operation's written first."""
    log, here = [], pgas.current_persona()
    promises = {"operation": Promise(), "source": Promise()}
    cx = operation_cx.as_future() | source_cx.as_future()
    for event, kind in (("operation", operation_cx), ("source", source_cx)):
        cx |= kind.as_promise(promises[event])
        cx |= kind.as_lpc(here, lambda value, event=event: log.append((event, value)))
    futures = dict(zip(promises, start(cx), strict=True))
    for event, future in futures.items():
        future.then(lambda value, event=event: log.append((event, value)))
    plain = start(None)
    finish_unnoticed(p)
    assert not any(future.ready() for future in (plain, *futures.values())), name
    assert ([promise.dependencies for promise in promises.values()], log) == ([2, 2], []), name

    value = await plain
    await futures["operation"]
    assert [promise.dependencies for promise in promises.values()] == [1, 1], name
    assert [event for event, _ in log] == ["source"] * 2 + ["operation"] * 2, name
    assert all(
        same(got, want) for (_, got), want in zip(log, [None, None, value, value], strict=True)
    )


async def check_each_alone(name, p, start):
    for kind in (operation_cx, source_cx):
        future, promise, values = start(kind.as_future()), Promise(), []
        assert start(kind.as_promise(promise)) is None
        assert start(kind.as_lpc(pgas.current_persona(), values.append)) is None
        eager_future, eager_promise = start(kind.as_eager_future()), Promise()
        assert start(kind.as_eager_promise(eager_promise)) is None
        pgas.progress("internal")
        assert (future.ready(), promise.dependencies, values) == (False, 2, []), name
        value, eager_value, _, _ = await pgas.when_all(
            future, eager_future, promise.finalize(), eager_promise.finalize()
        )
        await pgas.until(values.__len__)
        assert (len(values), same(values[0], value), same(eager_value, value)) == (1, True, True)
    assert start(source_cx.as_buffered()) is None
    assert start(source_cx.as_blocking()) is None
    source, operation = start(source_cx.as_future() | operation_cx.as_eager_future())
    assert await operation.then(lambda _: source.ready()), name


@pytest.mark.parametrize("family", [*FAMILIES, "no runs", "rpc"])
@everywhere
async def test_local_events_are_deferred_notified_once_and_in_order(family):
    found = await cases({**FAMILIES, "no runs": NO_RUNS, "rpc": RPC}[family])
    if pgas.rank_me() == 0:
        for case in found:
            await check_deferred(*case)
            await check_each_alone(*case)
    await pgas.barrier()
    for _, p, _ in found[:3]:
        assert await listed(p) == START


async def check_remote_events():
    arrivals.clear()
    await pgas.quiesce()
    expected = Counter()
    for family, operations in FAMILIES.items():
        for name, p, start in await cases(operations):
            key = family, name, p.where()
            once = remote_cx.as_rpc(arrive, key)
            before = arrivals.total()
            assert start(once) is None
            future = start(once | operation_cx.as_future() | once)
            assert arrivals.total() == before, key
            await future
            if p.where() == pgas.rank_me():
                expected[key] = 3 * pgas.rank_n()
    await pgas.quiesce()
    assert arrivals == expected


@pytest.mark.spmd(ranks=[1, 3], transports="mixed")
async def test_each_remote_event_runs_once_on_the_master_of_the_rank_named():
    await check_remote_events()


@pytest.mark.spmd(ranks=2, transports="tcp", thresholds="rendezvous=0")
async def test_remote_events_of_rendezvous_transfers_run_once():
    await check_remote_events()


@pytest.mark.spmd(ranks=2, transports="tcp", thresholds="pipeline=0")
async def test_remote_events_of_pipelined_transfers_run_once():
    await check_remote_events()


@alone
async def test_an_empty_transfer_is_refused_on_a_null_pointer():
    promise, q = Promise(), pgas.new_array(1, int)
    for start in ON_A_POINTER.values():
        with pytest.raises(NullPointerError):
            start(GlobalPtr.null, q, operation_cx.as_promise(promise))
    with pytest.raises(NullPointerError):
        copy(GlobalPtr.null, q, 0)
    assert promise.dependencies == 1


@alone
async def test_an_empty_list_of_runs_cannot_take_a_remote_completion():
    promise = Promise()
    for start in NO_RUNS.values():
        with pytest.raises(ValueError, match="names no rank"):
            start(None, None, operation_cx.as_promise(promise) | remote_cx.as_rpc(print))
    assert promise.dependencies == 1


@everywhere
async def test_an_empty_allocation_can_be_a_target_and_a_get_keeps_shape_and_dtype():
    for p in await arrays_on_each(np.empty(0, "f2")):
        assert (p.is_null(), p.count, await rput([], p)) == (False, 0, None)
        got = await rget(p.reshape(0, 3))
        assert (got.shape, got.dtype) == ((0, 3), "f2")
        got = await rget_regular([p], 0)
        assert (got.shape, got.dtype) == ((0,), "f2")


@pytest.mark.parametrize("count", [1, 5000, 300_000])
@everywhere
async def test_a_source_may_change_after_its_event_and_data_lands_before_the_remote_one(count):
    seen = pgas.DistObject([])

    def look(seen, p, value):
        seen.value.append(bool((p.local() == value).all()))

    for rank in ranks():
        for step in (1, 2):
            for source_event in (source_cx.as_buffered, source_cx.as_blocking, source_cx.as_future):
                p = await pgas.rpc(rank, pgas.new_array, count)
                source = np.ones(count * step)[::step]
                freed = rput(source, p, cx=source_event() | remote_cx.as_rpc(look, seen, p, 1))
                if freed is not None:
                    await freed
                source[:] = -1
        staged = await pgas.rpc((rank + 1) % 3, pgas.new_array, count)
        await rput(2, staged[:])
        p = await pgas.rpc(rank, pgas.new_array, count)
        await copy(staged, p, count, cx=source_cx.as_future() | remote_cx.as_rpc(look, seen, p, 2))
        await rput(-1, staged[:])
    await pgas.quiesce()
    assert seen.value == [True] * 21


@pytest.mark.parametrize("count", [1, 5000, 300_000])
@everywhere
async def test_the_remote_event_of_a_get_may_overwrite_its_source(count):
    for p in await arrays_on_each(np.ones(count)):
        cx = operation_cx.as_future() | remote_cx.as_rpc(lambda p: p.local().fill(0), p)
        assert (await rget(p[:], cx=cx)).all()


@everywhere
async def test_the_remote_event_of_an_atomic_sees_it_applied_and_its_operands_are_free():
    seen = pgas.DistObject([])
    for p in await arrays_on_each([1, 1]):
        operands = np.array([2, 3])
        look = remote_cx.as_rpc(lambda seen, p: seen.value.append(p.local().tolist()), seen, p)
        await atomic.add(p[:], operands, cx=source_cx.as_future() | look)
        operands[:] = 0
    await pgas.quiesce()
    assert seen.value == [[3, 4]] * 3


@everywhere
async def test_completions_are_immutable_and_each_use_copies_the_arguments():
    seen, argument = pgas.DistObject([]), [0]
    signal = remote_cx.as_rpc(lambda seen, argument: seen.value.extend(argument), seen, argument)
    joined = signal
    joined |= operation_cx.as_future()
    for p in await arrays_on_each([0]):
        argument[0] = 1
        assert rput(1, p, cx=signal) is None
        argument[0] = 2
        done = rput(1, p, cx=joined)
        argument[0] = 3
        await done
    await pgas.quiesce()
    assert sorted(seen.value) == [1, 1, 1, 2, 2, 2]
    assert repr(joined) == "remote_cx.as_rpc(...) | operation_cx.as_future()"


@alone
async def test_eager_notification_of_a_local_transfer_comes_in_the_call():
    p, promise = pgas.new_array(1), Promise()
    assert rput(3, p, cx=operation_cx.as_eager_future()).ready()
    rget(p, cx=operation_cx.as_eager_promise(promise))
    assert promise.finalize().result() == 3


@everywhere
async def test_rpc_ff_has_a_deferred_source_event():
    for rank in ranks():
        sent = pgas.rpc_ff(rank, int, cx=source_cx.as_future())
        assert not sent.ready()
        assert await sent is None
        assert pgas.rpc_ff(rank, int, cx=source_cx.as_buffered()) is None
