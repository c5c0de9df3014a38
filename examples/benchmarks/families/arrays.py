"""Distributed arrays, beside what their users would otherwise write."""

import importlib.util
import math
import shutil
import tempfile
import tracemalloc
from pathlib import Path
from typing import Any

import numpy as np
from forms import Job, MiB, form
from memory import Array, counting
from timing import MPI, Bench, Sides, comm, on_all, on_first

import pgas

SECTION = "arrays"
ALONE = Job(mpi=False)
OVER = {"": False, ", over a file": True}
SHAPES = {"64 x 64": (64, 64), "128 x 128 x 128": (128,) * 3}


async def _allocated(bench: Bench, *args: Any, **layout: Any) -> pgas.DistArray:
    a = await pgas.DistArray.allocate(*args, **layout)
    bench.cleanup.push_async_callback(a.free)
    return a


class Jacobi:
    """The arithmetic of a step on a padded block. It is always the first, so it never converges."""

    def __init__(self, padded: Array) -> None:
        inside = (slice(1, -1),) * padded.ndim
        self._centre = padded[inside]
        self._neighbours = [
            padded[(*inside[:axis], side, *inside[axis + 1 :])]
            for axis in range(padded.ndim)
            for side in (slice(None, -2), slice(2, None))
        ]
        self._change = np.empty(self._centre.shape)

    def residual(self) -> Any:
        first, second, *others = self._neighbours
        change = np.add(first, second, out=self._change)
        for other in others:
            change += other
        change /= len(self._neighbours)
        change -= self._centre
        return np.abs(change, out=change).max()


async def _stencil(bench: Bench, shape: tuple[int, ...]) -> tuple[Any, Array]:
    """The step in pgas, and a padded copy of this rank's block for a peer."""
    shape = (8,) * len(shape) if bench.quick else shape
    whole = np.random.default_rng(1).random(shape)
    whole[len(whole) // 2 - 1 : len(whole) // 2 + 1] += (
        9  # A halo that is missed changes the result.
    )
    bench.expected = Jacobi(np.pad(whole, 1)).residual()
    u = await _allocated(bench, shape, halo=1)
    u.local()[...] = whole[u.region()]
    jacobi = Jacobi(u.local(halo=True))

    async def step() -> Any:
        await u.exchange_halo(corners=False)
        return await pgas.reduce_all(jacobi.residual(), max)

    return step, u.local(halo=True).copy()


def _greatest(buffer: Array, value: Any) -> Any:
    buffer[0] = value
    comm.Allreduce(MPI.IN_PLACE, buffer, MPI.MAX)
    return buffer[0]


@form("stencil step, {shape}", shape=SHAPES)
async def stencil(bench: Bench, shape: tuple[int, ...]) -> Sides:
    step, padded = await _stencil(bench, shape)
    yield on_all("pgas", step)
    jacobi, buffer, other = Jacobi(padded), np.zeros(1), 1 - bench.me
    edge, halo = (padded[1], padded[0]) if bench.me else (padded[-2], padded[-1])

    def peer_step() -> Any:
        comm.Sendrecv(edge, other, 0, halo, other)
        return _greatest(buffer, jacobi.residual())

    yield on_all("Sendrecv, Allreduce", peer_step)


if importlib.util.find_spec("petsc4py"):

    @form("stencil step, {shape}, beside PETSc", shape=SHAPES)
    async def stencil_beside_petsc(bench: Bench, shape: tuple[int, ...]) -> Sides:
        step, padded = await _stencil(bench, shape)
        yield on_all("pgas", step)
        from petsc4py import PETSc

        sizes = [length - 2 for length in padded.shape[::-1]]  # PETSc's first axis is the fastest.
        sizes[-1] *= 2
        grid = PETSc.DMDA().create(
            sizes=sizes,
            proc_sizes=[1] * (len(sizes) - 1) + [2],
            boundary_type=["ghosted"] * len(sizes),
            stencil_type="star",
            stencil_width=1,
        )
        vector = grid.createLocalVec()
        ghosted = vector.getArray().reshape(padded.shape)
        ghosted[...] = padded
        jacobi, buffer = Jacobi(ghosted), np.zeros(1)

        def peer_step() -> Any:
            grid.localToLocal(vector, vector)
            return _greatest(buffer, jacobi.residual())

        yield on_all("DMDA, Allreduce", peer_step)


@form("exchange_halo, {shape}", shape=SHAPES)
async def exchange(bench: Bench, shape: tuple[int, ...]) -> Sides:
    u = await _allocated(bench, shape, halo=1)
    u.local()[...] = bench.me + 1
    ours, theirs, other = u.local(halo=True), u.local(halo=True).copy(), 1 - bench.me
    edge, halo = (1, 0) if bench.me else (-2, -1)
    bench.expected = (other + 1) * math.prod(shape[1:])
    yield on_all("pgas", u.exchange_halo, ours[halo].sum)
    leaving, coming = theirs[edge], theirs[halo]
    yield on_all("Sendrecv", lambda: comm.Sendrecv(leaving, other, 0, coming, other), coming.sum)


@form("redistribute {side} x {side} complex, rows to columns", side=[1024])
async def redistribute(bench: Bench, side: int) -> Sides:
    side = 16 if bench.quick else side
    whole = counting(side * side, dtype=complex).reshape(side, side)
    rows = await _allocated(bench, whole.shape, complex)
    columns = await _allocated(bench, whole.shape, complex, grid=(1, 2))
    rows.local()[...] = whole[rows.region()]
    bench.expected = whole[columns.region()]
    yield on_all("pgas", lambda: rows.redistribute(out=columns), columns.local)

    half = side // 2
    source, out = rows.local().copy(), np.zeros((side, half), complex)

    def quarters(array: Array, axis: int) -> list[Any]:
        starts = [(0, k * half) if axis else (k * half, 0) for k in range(2)]
        types = [
            MPI.DOUBLE_COMPLEX.Create_subarray(array.shape, (half, half), start).Commit()
            for start in starts
        ]
        for each in types:
            bench.cleanup.callback(each.Free)
        return [array, ([1, 1], [0, 0]), types]

    leaving, coming = quarters(source, 1), quarters(out, 0)
    yield on_all("Alltoallw", lambda: comm.Alltoallw(leaving, coming), lambda: out)


def _random_indices(bench: Bench, count: int) -> tuple[int, Array]:
    """The length of a table, and each rank's indices into it."""
    count = count // 1000 if bench.quick else count
    return 2 * count, np.random.default_rng(1).integers(2 * count, size=(2, count))


def _to_owners(indices: Array, each: int) -> tuple[Array, Array, Array, Array]:
    """Sends indices to their owners. Gives what came, the order sent, and the counts each way."""
    owners = (indices // each).astype(np.uint8)  # numpy sorts bytes by radix.
    order = owners.argsort(kind="stable")
    leaving, coming = np.bincount(owners, minlength=2), np.empty(2, np.intp)
    comm.Alltoall(leaving, coming)
    asked = np.empty(coming.sum(), np.int64)
    comm.Alltoallv([indices[order], leaving], [asked, coming])
    asked -= comm.rank * each
    return asked, order, leaving, coming


@form("atomic.add, {count:,} random indices", count=[1_000_000])
async def add(bench: Bench, count: int) -> Sides:
    length, everyones = _random_indices(bench, count)
    table, indices = await _allocated(bench, length, np.int64), everyones[bench.me]
    bench.expected = np.bincount(everyones.ravel(), minlength=length)[table.region()]

    def step() -> Any:
        pgas.atomic.add(table[indices], 1)
        return pgas.barrier()

    yield on_all("pgas", step, table.local)
    own = np.zeros(length // 2, np.int64)
    yield on_all(
        "Alltoallv", lambda: np.add.at(own, _to_owners(indices, len(own))[0], 1), lambda: own
    )


@form("rget, {count:,} random indices", count=[1_000_000])
async def get(bench: Bench, count: int) -> Sides:
    length, everyones = _random_indices(bench, count)
    table, indices, whole = await _allocated(bench, length), everyones[bench.me], counting(length)
    table.local()[...] = own = whole[table.region()]
    bench.expected = whole[indices]
    yield on_all("pgas", lambda: pgas.rget(table[indices]))

    def peer_step() -> Array:
        asked, order, leaving, coming = _to_owners(indices, len(own))
        answers, values = np.empty(len(indices)), np.empty(len(indices))
        comm.Alltoallv([own[asked], coming], [answers, leaving])
        values[order] = answers
        return values

    yield on_all("Alltoallv", peer_step)


async def _to_save(bench: Bench, size: int) -> tuple[pgas.DistArray, Path]:
    """An array of ones, and a folder."""
    a = await _allocated(bench, (16 if bench.quick else size // 8 // 16384, 16384))
    a.local()[...] = 1
    folder = await pgas.broadcast(None if bench.me else tempfile.mkdtemp())
    if bench.me == 0:
        bench.cleanup.callback(shutil.rmtree, folder)
    return a, Path(folder)


@form("save, {size}{over}", ALONE, size={"1 GiB": 1024 * MiB}, over=OVER)
async def save(bench: Bench, size: int, over: bool) -> Sides:
    """Over a file, np.save first empties it, while pgas keeps it until the new one is whole."""
    a, folder = await _to_save(bench, size)
    path, whole = folder / "a.npy", np.ones(() if bench.me else a.shape)
    bench.expected = a.size

    def cleared() -> Path:
        if bench.me == 0 and not over:
            path.unlink(missing_ok=True)
        return path

    def total() -> Any:
        return np.load(path, "r").sum()

    yield on_all("pgas", lambda: a.save(cleared()), total)
    yield on_first("np.save", lambda: np.save(cleared(), whole), read=total)


@form("load, {size}", ALONE, size={"1 GiB": 1024 * MiB})
async def load(bench: Bench, size: int) -> Sides:
    a, folder = await _to_save(bench, size)
    await a.save(path := folder / "a.npy")
    bench.expected = 1

    async def step() -> Any:
        loaded = await pgas.DistArray.load(path)
        last = loaded.local()[-1, -1]
        await loaded.free()
        return last

    yield on_all("pgas", step)
    yield on_first("np.load", lambda: np.load(path)[-1, -1])


@form("temporary memory, {size}", ALONE, size={"128 MiB": 128 * MiB, "1,280 MiB": 1280 * MiB})
async def memory(bench: Bench, size: int) -> None:
    """The most that any rank allocates beyond the arrays, which halos make non-contiguous."""
    a, folder = await _to_save(bench, size)
    columns = await _allocated(bench, a.shape, grid=(1, 2), halo=1)

    async def load() -> None:
        await (await pgas.DistArray.load(folder / "a.npy", grid=(1, 2), halo=1)).free()

    calls = {
        "redistribute": lambda: a.redistribute(out=columns),
        "save": lambda: columns.save(folder / "a.npy"),
        "load": load,
    }
    for name, call in calls.items():
        tracemalloc.start()
        await call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        bench.figures[f"MiB in {name}"] = await pgas.reduce_all(peak, max) / MiB
