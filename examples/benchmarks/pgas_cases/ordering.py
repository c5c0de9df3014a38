"""Fences, lanes, and the assertions and attributes of windows."""

import statistics
import time

import numpy as np
from sampling import Figures, add

import pgas

from .clock import Clock

OPERATIONS = 16  # In each epoch.


async def fenced_puts(clock: Clock) -> None:
    data, there = np.ones(1), (await clock.arrays(2))[1]
    flag = there + 1
    async for repeats in clock.on_first():
        for _ in repeats:
            pgas.rput(data, there)
            pgas.fence()
            pgas.rput(data, flag)
        await pgas.flush()


async def idle_fences(clock: Clock, count: int) -> Figures:
    """The messages that `count` fences send, once every peer has been written to."""
    await pgas.when_all(*(pgas.rput(1.0, there) for there in await clock.arrays(1)))
    await pgas.barrier()
    before = pgas.stats()["messages_sent"]
    for _ in range(count):
        pgas.fence()
        pgas.progress()
    return {"value": pgas.stats()["messages_sent"] - before}


async def rpc_beside_put(clock: Clock, size: int) -> Figures:
    """The mean time of RPCs that follow each other for as long as a put is in flight."""
    there = (await clock.arrays(size // 8))[1]
    if pgas.rank_me() != 0:
        return {}
    data, means = np.ones(size // 8), []
    for _ in range(1 if clock.quick else 3):
        put = pgas.rput(data, there)
        calls, start = 0, time.perf_counter()
        while not put.ready():
            calls = await pgas.rpc(1, add, calls, 1)
        means.append((time.perf_counter() - start) / calls)
    return {"value": statistics.median(means)}


async def epoch(clock: Clock, *options: str) -> None:
    """Small operations on world rank 1 in an epoch. Options in capitals are `Mode` flags."""
    assume = pgas.Mode(sum(pgas.Mode[name].value for name in options if name.isupper()))
    me = pgas.rank_me()
    team = await pgas.world().split(0, -me) if "reversed" in options else pgas.world()
    assert team is not None
    target = team.from_world(1)
    assert target is not None
    win = await pgas.Window.allocate(
        OPERATIONS,
        team=team,
        no_locks="no_locks" in options,
        ordered_accumulates="unordered" not in options,
    )
    start = win[target]
    if "attached" in options:
        start = await pgas.broadcast(win.attach(np.zeros(OPERATIONS)) if me == 1 else None, 1)
    data, places = np.ones(1), [start + offset for offset in range(OPERATIONS)]
    operate = win.accumulate if "accumulate" in options else win.put
    everywhere = "lock_all" in options

    async for repeats in clock.on_first():
        for _ in repeats:
            async with (
                win.lock_all(assume=assume) if everywhere else win.lock(target, assume=assume)
            ):
                for place in places:
                    operate(data, place)
    await win.free()
