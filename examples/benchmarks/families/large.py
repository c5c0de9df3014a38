"""Large transfers. On shared memory, the peer of most is numpy's own way to move the data."""

from typing import Any

import numpy as np
from forms import Job, MiB, Size, form
from memory import counting, scattered, shared
from timing import Bench, Sides, on_first

import pgas

from . import collectives, runs, transfers

SECTION = "large"
NUMPY = Job(mpi=False, transports=("shm",))


def _shrunk(bench: Bench, count: int) -> int:
    return count // 64 if bench.quick else count


async def _beside_numpy(bench: Bench, shape: tuple[int, ...], key: Any, data: Any) -> Sides:
    theirs = np.zeros(shape)
    pointer, ours = await shared(bench, theirs)
    there: Any = pointer.reshape(*shape) if len(shape) > 1 else pointer
    bench.expected = expected = theirs.copy()
    expected[key] = data
    yield on_first("pgas", lambda: pgas.rput(data, there[key]), read=lambda: ours)

    def assign() -> Any:
        theirs[key] = data
        return theirs

    yield on_first("numpy", assign)


@form("rput, {size}, beside numpy", NUMPY, size=[Size(64 * MiB)])
def put_beside_numpy(bench: Bench, size: int) -> Sides:
    count = _shrunk(bench, size // 8)
    return _beside_numpy(bench, (count,), np.s_[:], counting(count))


@form("rput, {count:,} indices, beside numpy", NUMPY, count=[100_000, 1_000_000])
def scatter(bench: Bench, count: int) -> Sides:
    count = _shrunk(bench, count)
    return _beside_numpy(bench, (4 * count,), scattered(count), counting(count))


@form("rput, a column of {side:,}, beside numpy", NUMPY, side=[2000])
def halo(bench: Bench, side: int) -> Sides:
    side = _shrunk(bench, side)
    grid = counting(side * side).reshape(side, side)
    return _beside_numpy(bench, (side, side), np.s_[:, 0], grid[:, -2])


@form("rput, {size}", size=[Size(64 * MiB)])
def put(bench: Bench, size: int) -> Sides:
    return transfers.put(bench, _shrunk(bench, size))


@form("rput, {count:,} irregular runs", count=[100_000, 1_000_000])
def irregular(bench: Bench, count: int) -> Sides:
    return runs.put_runs(bench, "irregular runs", _shrunk(bench, count))


@form("reduce_all, {size}, out", size=[Size(8 * MiB)])
def reduce_all(bench: Bench, size: int) -> Sides:
    return collectives.reduce_all_out(bench, lambda k: counting(_shrunk(bench, size // 8), k))
