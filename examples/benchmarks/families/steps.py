"""One step of a solver, on both ranks at once."""

from typing import Any

import numpy as np
from forms import form
from memory import Array, counting, shared
from timing import MPI, Bench, Sides, comm, on_all

import pgas


class Halos:
    """How many this rank has sent, and how many have landed on it."""

    sent = landed = 0


def _land() -> None:
    Halos.landed += 1


AXES = {"rows": 0, "columns": 1}


@form("halo exchange, {axis} of {side:,}, signalled", axis=AXES, side=[256], signalled=[True])
@form("halo exchange, {axis} of {side:,}", axis=AXES, side=[64, 1024])
async def halo(bench: Bench, axis: int, side: int, signalled: bool = False) -> Sides:
    """Each rank's edge goes to the other's halo. A barrier or a remote RPC says that it has."""
    other = 1 - bench.me
    edge, halo = (np.s_[:, -2], np.s_[:, 0]) if axis else (np.s_[-2], np.s_[0])
    grid = counting(side * side, bench.me).reshape(side, side)
    bench.expected = grid[edge] + other - bench.me
    pointer, ours = await shared(bench, grid)
    source, there = ours[edge], pointer.reshape(side, side)[halo]

    def exchange() -> Any:
        pgas.rput(source, there)
        return pgas.barrier()

    def signal() -> Any:
        pgas.rput(source, there, cx=pgas.remote_cx.as_rpc(_land))
        Halos.sent += 1
        return pgas.until(lambda: Halos.landed >= Halos.sent)

    yield on_all("pgas", signal if signalled else exchange, lambda: ours[halo])
    leaving, coming = grid[edge], grid[halo]
    packed, inbox = np.zeros((2, side))

    def packing() -> None:
        packed[:] = leaving
        comm.Sendrecv(packed, other, 0, inbox, other)
        coming[:] = inbox

    def direct() -> None:
        comm.Sendrecv(leaving, other, 0, coming, other)

    yield on_all("Sendrecv", packing if axis else direct, lambda: coming)


def _laplacian(padded: Array) -> Array:
    product: Array = 2 * padded[1:-1] - padded[:-2] - padded[2:]
    return product


@form("conjugate-gradient step, {count:,} a rank", count=[256, 16384])
async def conjugate_gradient(bench: Bench, count: int) -> Sides:
    """A halo and two dot products. It is always the first step, so that it never converges."""
    me, other = bench.me, 1 - bench.me
    whole = np.pad(np.random.default_rng(1).integers(1, 9, 2 * count).astype(float), 1)
    norm = whole @ whole
    product = _laplacian(whole)
    residual = whole[1:-1] - norm / (whole[1:-1] @ product) * product
    bench.expected = round(residual @ residual / norm, 6)

    padded = np.pad(whole[1 + me * count :][:count], 1)
    edge = np.s_[1:2] if me else np.s_[-2:-1]
    halos = np.s_[-1:], np.s_[:1]
    pointer, ours = await shared(bench, padded)
    there = pointer[halos[other]]

    async def step() -> Any:
        pgas.rput(ours[edge], there)
        await pgas.barrier()
        direction, product = ours[1:-1], _laplacian(ours)
        residual = direction - norm / await pgas.reduce_all(direction @ product) * product
        return round(await pgas.reduce_all(residual @ residual) / norm, 6)

    yield on_all("pgas", step)
    buffer = np.zeros(1)

    def total(value: Any) -> Any:
        buffer[0] = value
        comm.Allreduce(MPI.IN_PLACE, buffer)
        return buffer[0]

    def peer_step() -> Any:
        comm.Sendrecv(padded[edge], other, 0, padded[halos[me]], other)
        direction, product = padded[1:-1], _laplacian(padded)
        residual = direction - norm / total(direction @ product) * product
        return round(total(residual @ residual) / norm, 6)

    yield on_all("Sendrecv, Allreduce", peer_step)
