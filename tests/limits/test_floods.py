"""A sender that is faster than its target waits, so that neither runs out of memory."""

import gc
import sys
import time
import zlib
from collections import Counter

import numpy as np
import pytest
import trio
from gauges import FULL, MIB, growing_less_than

import pgas
from pgas._comm import engine

FLOOD = (2048 if FULL else 192) * MIB
BOUND = 96 * MIB
LAG = 2.0 if FULL else 0.25
"""How long the target lags: time enough for a sender that never waited to pass the bound."""

pytestmark = pytest.mark.spmd(ranks=2, transports=["shm", "tcp"], timeout=600 if FULL else 60)
each_size = pytest.mark.parametrize("size", [1000, 8000, MIB] if FULL else [8000, MIB])

received = Counter()


def receive(sender, serial, data):
    assert serial == received[sender]
    received[sender] += 1
    zlib.adler32(data)  # Slower than the sender.


def flood(targets, size, total, sender=None):
    """Send `total` bytes to each target without ever awaiting. Returns the number of calls."""
    data, sender = bytes(size), sender or pgas.rank_me()
    for serial in range(total // size):
        for target in targets:
            pgas.rpc_ff(target, receive, sender, serial, data)
    return total // size


@each_size
async def test_a_flood_of_calls_to_a_slow_rank_is_bounded_on_both_sides(size):
    received.clear()
    await pgas.barrier()
    with growing_less_than(BOUND, f"calls of {size} bytes"):
        if pgas.rank_me() == 0:
            flood([1], size, FLOOD)
        else:
            await trio.sleep(LAG)  # It takes messages in, but runs none.
        await pgas.quiesce()
    assert received == ({0: FLOOD // size} if pgas.rank_me() else {})


@each_size
async def test_ranks_that_flood_each_other_and_themselves_finish(size):
    me = pgas.rank_me()
    for targets in [1 - me], [me], [0, 1]:
        received.clear()
        await pgas.quiesce()
        calls = flood(targets, size, FLOOD // 4)
        await pgas.quiesce()
        assert list(received.values()) == [calls] * len(targets)


async def test_floods_from_handlers_and_threads_finish():
    other, shape = 1 - pgas.rank_me(), (MIB // 4, FLOOD // 4)
    received.clear()
    await pgas.quiesce()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(trio.to_thread.run_sync, flood, [other], *shape, "thread")
        calls = await pgas.rpc(other, flood, [pgas.rank_me()], *shape, "handler")
        await pgas.until(lambda: received["thread"] == calls)
    await pgas.quiesce()
    assert received == {"thread": calls, "handler": calls}


async def test_completions_do_not_pile_up_until_user_level_progress():
    p = (await pgas.all_gather(pgas.new_array(8)))[1 - pgas.rank_me()]
    await pgas.rput(0, p)  # Makes the endpoint.
    promise, puts = pgas.Promise(), 300
    for cx in None, pgas.operation_cx.as_promise(promise):
        gc.collect()
        blocks = sys.getallocatedblocks()
        for value in range(puts):
            pgas.rput(value, p, cx=cx)
            pgas.rput(value, p[::2], cx=cx)
            while engine.opened("").unfinished:
                pgas.progress("internal")
        assert sys.getallocatedblocks() - blocks < puts
    assert promise.dependencies == 1 + 2 * puts
    pgas.progress()
    assert promise.dependencies == 1


async def test_a_flood_of_transfers_to_a_stalled_rank_is_bounded_on_both_sides():
    count = 2 * MIB // 8
    p = await pgas.broadcast(pgas.new_array(2 * count), root=1)
    data, buffered = np.ones(count), pgas.source_cx.as_buffered()
    transfers = {
        "buffered puts": lambda cx: pgas.rput(data, p, cx=cx | buffered),
        "puts of temporaries": lambda cx: pgas.rput(data + 1, p, cx=cx),
        "strided puts": lambda cx: pgas.rput(data, p[::2], cx=cx),
        "strided gets": lambda cx: pgas.rget(p[::2], data, cx=cx),
        "atomics": lambda cx: pgas.atomic.add(p[:count], data, cx=cx),
    }
    for name, start in transfers.items():
        await pgas.barrier()
        with growing_less_than(BOUND, name):
            if pgas.rank_me() == 0:
                promise = pgas.Promise()
                for _ in range(FLOOD // data.nbytes):
                    start(pgas.operation_cx.as_promise(promise))
                await promise.finalize()
            elif pgas.local_team().rank_n() == 1:
                time.sleep(LAG / 2)
            await pgas.barrier()
    assert await pgas.rget(p) == 1 + FLOOD // data.nbytes
