"""Fences, flushes and lanes."""

import json

import numpy as np
import pytest
from counting import counted
from extra_transports import install
from jobs import run_job

import pgas

LARGE = 1 << 19  # In doubles: too much for lane 0.

RACES = """
    import json, os
    import numpy as np
    import pgas

    N = 2048  # In doubles. The job's thresholds put that on a bulk lane.

    def peek(p):
        return p.local()[0]

    # Each starts two operations, and says whether they took effect in that order.

    async def large_put_then_small_put(p, between):
        first = pgas.rput(np.ones(N), p)
        between()
        await pgas.when_all(first, pgas.rput(2.0, p))
        return await pgas.rget(p) == 2

    async def large_put_then_small_get(p, between):
        pgas.rput(np.ones(N), p)
        between()
        return await pgas.rget(p) == 1

    async def large_put_then_atomic(p, between):
        pgas.rput(np.ones(N), p)
        between()
        return await pgas.atomic.fetch_add(p, 1) == 1

    async def large_put_then_rpc(p, between):
        pgas.rput(np.ones(N), p)
        between()
        return await pgas.rpc(1, peek, p) == 1

    async def packed_put_then_rpc(p, between):
        pgas.rput(1.0, p[::2])
        between()
        return await pgas.rpc(1, peek, p) == 1

    async def copy_then_small_get(p, between):
        await pgas.rput(1.0, p + 1)
        pgas.copy(p + 1, p, 1)
        between()
        return await pgas.rget(p) == 1

    async def large_get_then_small_put(p, between):
        got = pgas.rget(p[:N])
        between()
        pgas.rput(1.0, p)
        return (await got)[0] == 0

    async def small_put_then_large_put(p, between):
        first = pgas.rput(1.0, p)
        between()
        await pgas.when_all(first, pgas.rput(np.full(N, 2.0), p))
        return await pgas.rget(p) == 2

    async def a_chain_of_fences(p, between):
        for value in range(6):
            pgas.rput(np.full(1 if value % 3 == 2 else N, value, float), p)
            between()
        await pgas.flush()
        return await pgas.rget(p) == 5

    async def main():
        races = {name: race for name, race in globals().items() if "_then_" in name}
        races["a_chain_of_fences"] = a_chain_of_fences
        p = await pgas.broadcast(pgas.new_array(1 << 18), root=1)
        if pgas.rank_me() == 0:
            for between in (pgas.fence, lambda: None)[: 1 + int(os.environ["LAGGY_LANE"])]:
                broken = []
                for name, race in races.items():
                    # A rank that is descheduled at the right moment keeps order by luck.
                    for _ in range(1 if between is pgas.fence else 10):
                        await pgas.rput(0.0, p[:N])
                        kept = await race(p, between)
                        await pgas.flush()
                        if not kept:
                            broken.append(name)
                            break
                print(json.dumps(broken))

    pgas.run(main)
"""


def broken_orders(tmp_path, slow_lane, *flags):
    """The races that went wrong with fences and, if the bulk lane is slow, without them."""
    flags = "--transport", "laggy", "--thresholds", "rendezvous=8K,pipeline=512K", *flags
    env = install(tmp_path) | {"LAGGY_LANE": slow_lane}
    return map(json.loads, run_job(RACES, 2, *flags, env=env).succeeded().stdout.splitlines())


@pytest.mark.parametrize("fence", ["auto", "strong"])
def test_a_fence_orders_what_a_slow_bulk_lane_would_reorder(tmp_path, fence):
    fenced, unfenced = broken_orders(tmp_path, 1, "--fence", fence)
    assert fenced == []
    assert unfenced == [
        "large_put_then_small_put",
        "large_put_then_small_get",
        "large_put_then_atomic",
        "large_put_then_rpc",
        "packed_put_then_rpc",
        "copy_then_small_get",
        "large_get_then_small_put",
        "a_chain_of_fences",
    ]


def test_a_weak_fence_holds_when_the_first_lane_is_the_slow_one(tmp_path):
    assert list(broken_orders(tmp_path, 0)) == [[]]


async def arrays(count=LARGE):
    return await pgas.all_gather(pgas.new_array(count))


async def settled_as(p, count):
    """How a fence is settled after a put of `count` elements, or after none."""
    with counted("fence.") as settled:
        if count:
            pgas.rput(np.ones(count), p)
        pgas.fence()
        pgas.fence()
        pgas.rput(2.0, p)
        pgas.rput(2.0, p + 1)
        await pgas.flush()
    assert await pgas.rget(p) == 2
    return settled


@pytest.mark.spmd(transports="tcp")
async def test_a_fence_is_as_cheap_as_what_is_in_flight_allows():
    p = (await arrays())[1 - pgas.rank_me()]
    assert await settled_as(p, 0) == {"skipped": 1}
    assert await settled_as(p, 1) == {"weak": 1}
    assert await settled_as(p, LARGE) == {"strong": 1}
    assert await settled_as(p, 1) == {"weak": 1}


@pytest.mark.spmd(transports="tcp", fence="strong")
async def test_every_fence_can_be_made_strong():
    p = (await arrays())[1 - pgas.rank_me()]
    for count in (0, 1, LARGE):
        assert await settled_as(p, count) == {"strong": 1}
    with counted() as sent:
        for value in range(10):
            pgas.rput(value, p)
            pgas.fence()
    assert sent["messages_sent"] == 1
    await pgas.flush()
    assert await pgas.rget(p) == 9


@pytest.mark.spmd(transports="tcp")
async def test_weak_fences_hold_nothing_back_and_add_no_message():
    p = (await arrays())[1 - pgas.rank_me()]
    with counted() as sent:
        for value in range(10):
            pgas.rput(value, p)
            pgas.fence()
    assert (sent["messages_sent"], sent["fence.weak"]) == (10, 9)
    assert await pgas.rget(p) == 9


@pytest.mark.spmd(transports="shm")
async def test_in_shared_memory_a_fence_has_nothing_to_wait_for():
    p = (await arrays())[1 - pgas.rank_me()]
    with counted() as sent:
        assert set(await settled_as(p, LARGE)) <= {"skipped"}
    assert sent["messages_sent"] == 0


@pytest.mark.spmd(ranks=3, transports="tcp")
async def test_a_fence_neither_sends_to_nor_delays_an_idle_peer():
    _, busy, idle = await arrays()
    if pgas.rank_me() == 0:
        pgas.rput(np.ones(LARGE), busy)
        with counted() as change:
            pgas.fence()
        assert change == {}
        with counted() as change:
            pgas.rput(1.0, busy)
        assert (change["messages_sent"], change["fence.strong"]) == (0, 1)
        with counted() as change:
            pgas.rput(1.0, idle)
        assert (change["messages_sent"], change["fence.skipped"]) == (1, 1)


@pytest.mark.spmd(ranks=3, transports=["shm", "tcp", "mixed"])
async def test_flush_barrier_and_quiesce_complete_operations_that_a_fence_holds():
    everyone = await arrays()
    target = (pgas.rank_me() + 1) % 3
    waits = [pgas.flush, lambda: pgas.flush(target), pgas.barrier, pgas.quiesce]
    for value, wait in enumerate(waits, 1):
        futures = []
        for count in (LARGE, LARGE, 1):
            futures.append(pgas.rput(np.full(count, float(value * count)), everyone[target]))
            pgas.fence()
        await wait()
        assert all(future.ready() for future in futures)
        assert list(await pgas.rget(everyone[target][:2])) == [value, value * LARGE]


@pytest.mark.spmd(transports="tcp")
async def test_discharge_sends_what_a_fence_holds():
    p = (await arrays())[1]
    if pgas.rank_me() == 0:
        pgas.rput(np.ones(LARGE), p)
        pgas.fence()
        pgas.rput(2.0, p)
        assert pgas.progress_required()
        pgas.discharge()
        with counted() as later:
            await pgas.flush()
        assert later["messages_sent"] == 0
    else:
        await pgas.until(lambda: p.local()[0] == 2)


@pytest.mark.spmd(transports=["shm", "tcp"])
async def test_a_flush_is_deferred_and_checks_its_rank():
    flushed = pgas.flush()
    assert not flushed.ready()
    assert await flushed is None
    with pytest.raises(ValueError, match="no rank 2"):
        pgas.flush(2)
    with pytest.raises(TypeError, match="integer"):
        pgas.flush("all")


@pytest.mark.spmd(transports="tcp")
async def test_a_flush_does_not_wait_for_later_operations():
    p = (await arrays())[1 - pgas.rank_me()]
    pgas.rput(1.0, p)
    flushed = pgas.flush()
    later = pgas.rput(np.ones(LARGE), p)
    assert await flushed.then(lambda _: later.ready()) is False


def test_a_small_rpc_passes_a_large_put_on_the_other_lane(tmp_path):
    program = """
        import numpy as np
        import pgas

        async def main():
            p = await pgas.broadcast(pgas.new_array(4 << 20), root=1)
            if pgas.rank_me() == 0:
                put = pgas.rput(np.ones(p.count), p)
                await pgas.rpc(1, int)  # By its answer, the put's data has been let go.
                print(await pgas.rpc(1, lambda: p.local()[-1]))
                await put

        pgas.run(main)
    """
    env = install(tmp_path) | {"PGAS_THRESHOLDS": "rendezvous=1M", "PGAS_LANES": 1}
    for transport, seen in [("tcp", "1.0"), ("laggy", "0.0")]:  # The second always has two lanes.
        assert run_job(program, 2, "--transport", transport, env=env).succeeded().lines == [seen]
