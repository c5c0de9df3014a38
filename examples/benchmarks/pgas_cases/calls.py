"""Single calls, and numpy's own way to move the same data. Sizes are in bytes."""

import numpy as np
from sampling import add, note, scattered, short_runs

import pgas

from .clock import Clock


async def put(clock: Clock, size: int) -> None:
    data, there = np.ones(size // 8), (await clock.arrays(size // 8))[1]
    async for repeats in clock.on_first():
        for _ in repeats:
            await pgas.rput(data, there)


async def strided_put(clock: Clock, size: int) -> None:
    data, there = np.ones(size // 4)[::2], (await clock.arrays(size // 4))[1][::2]
    async for repeats in clock.on_first():
        for _ in repeats:
            await pgas.rput(data, there)


async def get(clock: Clock, size: int) -> None:
    out, there = np.ones(size // 8), (await clock.arrays(size // 8))[1]
    async for repeats in clock.on_first():
        for _ in repeats:
            await pgas.rget(there, out)


async def get_element(clock: Clock) -> None:
    there = (await clock.arrays(1))[1]
    async for repeats in clock.on_first():
        for _ in repeats:
            await pgas.rget(there)


async def fetch_add(clock: Clock) -> None:
    there = (await clock.arrays(1, np.int64))[1]
    async for repeats in clock.on_first():
        for _ in repeats:
            await pgas.atomic.fetch_add(there, 1)


async def rpc(clock: Clock) -> None:
    async for repeats in clock.on_first():
        for i in repeats:
            await pgas.rpc(1, add, i, 1)


async def stream(clock: Clock) -> None:
    async for repeats in clock.on_first():
        for i in repeats:
            pgas.rpc_ff(1, note, i)
        await pgas.rpc(1, note, 0)  # Handlers run in order, so all the others have run.


async def barrier(clock: Clock) -> None:
    async for repeats in clock.on_all():
        for _ in repeats:
            await pgas.barrier()


async def reduce_all(clock: Clock, size: int) -> None:
    data, out = np.ones(size // 8), np.ones(size // 8)
    async for repeats in clock.on_all():
        for _ in repeats:
            await pgas.reduce_all(data, out=out)


async def scatter(clock: Clock, count: int) -> None:
    data, indices, there = np.ones(count), scattered(count), (await clock.arrays(4 * count))[1]
    async for repeats in clock.on_first():
        for _ in repeats:
            await pgas.rput(data, there[indices])


async def halo(clock: Clock, side: int) -> None:
    here, there = (array.reshape(side, side) for array in await clock.arrays(side * side))
    grid = here.local()
    async for repeats in clock.on_first():
        for _ in repeats:
            await pgas.rput(grid[:, -2], there[:, 0])


async def irregular(clock: Clock, count: int) -> None:
    starts, lengths = short_runs(count)
    data, there = np.ones(lengths.sum()), (await clock.arrays(8 * count))[1]
    async for repeats in clock.on_first():
        for _ in repeats:
            await pgas.rput_irregular(data, there[starts], lengths)


async def numpy_copy(clock: Clock, size: int) -> None:
    data, out = np.ones(size // 8), np.ones(size // 8)
    async for repeats in clock.on_first():
        for _ in repeats:
            out[:] = data


async def numpy_scatter(clock: Clock, count: int) -> None:
    data, indices, out = np.ones(count), scattered(count), np.ones(4 * count)
    async for repeats in clock.on_first():
        for _ in repeats:
            out[indices] = data


async def numpy_halo(clock: Clock, side: int) -> None:
    grid, out = np.ones((side, side)), np.ones((side, side))
    async for repeats in clock.on_first():
        for _ in repeats:
            out[:, 0] = grid[:, -2]
