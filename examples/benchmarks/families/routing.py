"""Rows that each name their rank, against sorting them by owner for `Alltoallv`."""

from typing import Any

import numpy as np
from forms import form
from memory import Array
from timing import MPI, Bench, Sides, comm, on_all

import pgas


def exchange(owners: Array, rows: Array) -> Array:
    """`route` in mpi4py. Owners of one byte get numpy's radix sort."""
    owners = owners.astype(np.uint8, copy=False)
    leaving, coming = np.bincount(owners, minlength=comm.size), np.empty(comm.size, np.intp)
    ordered = rows.take(owners.argsort(kind="stable"), axis=0)
    comm.Alltoall(leaving, coming)
    arrived = np.empty(coming.sum(), rows.dtype)
    size = rows.itemsize
    comm.Alltoallv([ordered, leaving * size, MPI.BYTE], [arrived, coming * size, MPI.BYTE])
    return arrived


def hashed(keys: Array) -> Array:
    """Owners, by one multiplication."""
    high = keys * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)
    owners: Array = high * np.uint64(comm.size) >> np.uint64(32)
    return owners


def summary(keys: Array, counts: Array) -> Array:
    """Sums that do not depend on which rank holds which key."""
    weights = counts.astype(np.uint64)
    return np.array([len(keys), weights.sum(), (keys * weights * weights).sum()], np.uint64)


@form("route of 200,000 records of 32 B")
async def route(bench: Bench) -> Sides:
    count, random = 2000 if bench.quick else 200_000, np.random.default_rng(1)
    owners = random.integers(2, size=(2, count))
    records = random.random((2, 4 * count)).view("f8,f8,f8,f8")
    bench.expected = records[owners == bench.me]
    yield on_all("pgas", lambda: pgas.route(owners[bench.me], records[bench.me]))
    yield on_all("Alltoallv", lambda: exchange(owners[bench.me], records[bench.me]))


@form("counting {count:,} keys, a fifth distinct", count=[100_000, 1_000_000])
async def count_keys(bench: Bench, count: int) -> Sides:
    count, random = count // 100 if bench.quick else count, np.random.default_rng(1)
    whole = random.permutation(random.integers(2**64, size=count // 5, dtype=np.uint64).repeat(5))
    keys = np.array_split(whole, 2)[bench.me]
    bench.expected = summary(*np.unique(whole, return_counts=True))

    async def ours() -> Any:
        counts = pgas.DistMap(np.uint64, np.int64, np.add)
        counts.update(keys, 1)
        await counts.size()
        mine = counts.local()
        counts.destroy()
        return await pgas.reduce_all(summary(*mine))

    def theirs() -> Any:
        return comm.allreduce(summary(*np.unique(exchange(hashed(keys), keys), return_counts=True)))

    yield on_all("pgas", ours)
    yield on_all("Alltoallv, unique", theirs)
