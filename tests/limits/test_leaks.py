"""Operations that have completed leave nothing behind."""

import gc
import sys
import threading
from contextlib import suppress

import numpy as np
import pytest
import trio
from gauges import FULL, MIB, descriptors, growing_less_than

import pgas

ROUNDS, REPEATS = (2000, 96) if FULL else (200, 2)
OPERATIONS = ROUNDS * (20 + 5 * REPEATS)
BLOCK = np.arange(10_000)


async def echo(value):
    return value


async def in_a_new_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    await pgas.until(lambda: not thread.is_alive())


async def one_of_everything(p, serial):
    """Complete one operation of each kind, and `REPEATS` of the five commonest."""
    peer, promise, scratch = p.where(), pgas.Promise(), pgas.new_array(serial % 100)
    counted = pgas.operation_cx.as_promise(promise)
    common = []
    for index in range(REPEATS):
        pgas.rput(serial, p + index, cx=counted)
        pgas.rpc_ff(peer, abs, serial)
        common += pgas.rget(p + index), pgas.atomic.fetch_add(p, 1), pgas.rpc(peer, abs, serial)
    pgas.fence()
    pgas.rput(BLOCK, p, cx=counted | pgas.remote_cx.as_rpc(abs, serial))
    pgas.rpc_ff(peer, len, BLOCK)
    pgas.rpc_ff(peer, lambda: serial)
    await pgas.when_all(
        *common,
        promise.finalize(),
        pgas.rget(p).then(int),
        pgas.rget(p[::7]),
        pgas.rget(p[:]),
        pgas.rput(1, p[[3, 1, 2]]),
        pgas.atomic.add(p, 1),
        pgas.atomic.fetch_max(p[:4], 1),
        pgas.copy(p, p + 8, 4),
        pgas.rput(serial, p),
        pgas.rpc(peer, echo, [serial]),
        pgas.rpc(pgas.rank_me(), echo, p),
        pgas.master_persona().lpc(abs, serial),
        pgas.flush(),
    )
    with suppress(ZeroDivisionError):
        await pgas.rpc(peer, divmod, serial, 0)
    with trio.move_on_after(0):
        await pgas.rpc(peer, abs, serial)
    await pgas.when_all(pgas.barrier(), pgas.reduce_all(serial), pgas.broadcast(BLOCK))
    pgas.delete(scratch)


async def many(p, rounds):
    for serial in range(rounds):
        await one_of_everything(p, serial)
        if serial % 20 == 0:
            await in_a_new_thread(lambda: pgas.rpc(p.where(), abs, 1).wait())
    await pgas.quiesce()
    sys._clear_type_cache()  # It holds thousands of names, and fills slowly.
    gc.collect()


@pytest.mark.spmd(ranks=2, transports=["shm", "tcp"], timeout=1200 if FULL else 60)
async def test_memory_objects_and_descriptors_stay_flat():
    p = (await pgas.all_gather(pgas.new_array(BLOCK.size, np.int64)))[1 - pgas.rank_me()]
    await many(p, 60)  # Connects every lane, and fills the caches.
    files, blocks = descriptors(), sys.getallocatedblocks()
    with growing_less_than(8 * MIB, f"{OPERATIONS} operations"):
        await many(p, ROUNDS)
    assert descriptors() == files
    # Less than one for each round, so that no one kind of operation can be leaking.
    assert sys.getallocatedblocks() - blocks < ROUNDS


@pytest.mark.spmd(ranks=2, transports=["shm", "tcp"])
async def test_a_result_that_is_dropped_is_freed_without_the_garbage_collector():
    """The collector runs by the number of objects, so a cycle could hold gigabytes for long."""
    large = np.ones(MIB // 8)
    p = (await pgas.all_gather(pgas.new_array(large.size)))[1 - pgas.rank_me()]
    operations = [
        lambda: pgas.rget(p[:]),
        lambda: pgas.atomic.fetch_add(p[:], 1),
        lambda: pgas.rpc(p.where(), echo, large),
        lambda: pgas.when_all(pgas.rget(p[::-1])).then(list),
        lambda: pgas.broadcast(large.copy()),
        lambda: pgas.reduce_all(large),
        lambda: pgas.reduce_all(large, lambda a, b: a + b),
        lambda: pgas.scan(large),
        lambda: pgas.all_to_all([large, large]),
    ]
    gc.disable()
    try:
        for number, start in enumerate(operations):
            with growing_less_than(20 * MIB, f"operation {number}"):
                for _ in range(30):
                    await start()
    finally:
        gc.enable()
