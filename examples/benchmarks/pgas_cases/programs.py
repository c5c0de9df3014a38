"""The examples. Each gives an `answer`, which must equal that of its peer."""

import heat
import kmers
import numpy as np
import sample_sort
from common import share
from sampling import Figures

import pgas

from .clock import Clock


async def diffuse(clock: Clock, size: int, steps: int) -> Figures:
    async for repeats in clock.on_all():
        for _ in repeats:
            band = await heat.diffuse(size, steps)
    return {"answer": band.sum()}


async def count_kmers(clock: Clock, reads: int, k: int) -> Figures:
    text = kmers.deal(kmers.simulate(reads), k, pgas.rank_n())[pgas.rank_me()]
    async for repeats in clock.on_all():
        for _ in repeats:
            found, counts = await kmers.count(text, k)
    return {"answer": int(found @ counts.astype(np.uint64))}


async def sort(clock: Clock, count: int) -> Figures:
    unsorted = sample_sort.scrambled(share(count, pgas.rank_me(), pgas.rank_n()))
    keys = (await clock.arrays(len(unsorted), np.uint64))[pgas.rank_me()]
    async for repeats in clock.on_all():
        for _ in repeats:
            keys.local()[:] = unsorted
            mine = await sample_sort.sort(keys)
    return {"answer": int(mine[::7].sum())}
