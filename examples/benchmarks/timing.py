"""Checks and times the sides of one row, inside a job.

Both libraries run in the same processes and take turns, so that a machine whose speed drifts
favours neither. Every side pays for one Python call a step, which pulls small ratios towards 1.
"""

import inspect
import os
import statistics
from collections.abc import AsyncGenerator, Callable
from contextlib import AsyncExitStack
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import pgas

WITH_MPI = "BENCHMARK_WITH_MPI" in os.environ

if TYPE_CHECKING or WITH_MPI:
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
else:
    MPI = comm = None

__all__ = ["MPI", "Bench", "Side", "Sides", "Step", "comm", "on_all", "on_first"]

Step = Callable[[], Any]
"""Does the job once. What it returns is awaited, if it can be."""


class Side(NamedTuple):
    name: str
    step: Step | None
    """This rank's part. With none, it waits inside the side's library, and so serves the others."""
    result: Callable[[Any], Any] | None
    """Makes what must equal `Bench.expected` from the step's value. None if this rank has none."""


Sides = AsyncGenerator[Side, None]
"""What a form yields: the side named `pgas`, then its peers."""


def _rank() -> int:
    return pgas.rank_me() if pgas.initialized() else 0


def on_all(name: str, step: Step, read: Step | None = None) -> Side:
    """Every rank takes the step. Its value is checked, or else what `read` then gives."""
    return Side(name, step, lambda value: read() if read else value)


def on_first(name: str, step: Step, serve: Step | None = None, read: Step | None = None) -> Side:
    """Rank 0 takes the step and rank 1 serves it. A `read` is checked on rank 1."""
    if _rank() == 0:
        return Side(name, step, None if read else lambda value: value)
    return Side(name, serve, (lambda _: read()) if read else None)


class Bench:
    """What a form is given, and what it found."""

    expected: object
    """The form sets this: the result that each side must give on this rank."""

    def __init__(self, transport: str, rounds: int, quick: bool, has_mpi: bool) -> None:
        self.transport, self.rounds, self.quick, self.has_mpi = transport, rounds, quick, has_mpi
        self.me = _rank()
        self.cleanup = AsyncExitStack()
        self.times: dict[str, float] = {}
        self.figures: dict[str, float] = {}
        self._seconds = 0.0002 if quick else 0.01  # Of a sample.

    async def compare(self, sides: list[Side]) -> None:
        loops = [_Loop(side) for side in sides]
        for loop in loops:
            await loop.check(self.expected)
            await loop.calibrate(self._seconds)
        samples: dict[_Loop, list[float]] = {loop: [] for loop in loops}
        for turn in range(self.rounds):
            for loop in reversed(loops) if turn % 2 else loops:
                samples[loop].append(await loop.sample() / loop.repeats)
        self.times = {loop.side.name: statistics.median(samples[loop]) for loop in loops}


class _Loop:
    def __init__(self, side: Side) -> None:
        self.side = side
        self.repeats = 1
        self._in_mpi = WITH_MPI and side.name != "pgas"
        self._awaits = False

    async def check(self, expected: object) -> None:
        await self._slowest(0)
        value = self.side.step() if self.side.step else None
        if inspect.isawaitable(value):
            self._awaits, value = True, await value
        await self._slowest(0)
        if self.side.result:
            message = f"{self.side.name} gave a wrong result on rank {_rank()}"
            np.testing.assert_equal(self.side.result(value), expected, message)

    async def calibrate(self, seconds: float) -> None:
        while True:
            elapsed = await self.sample()
            if seconds / 20 <= elapsed < 5 * seconds:  # One stall would leave the samples short.
                elapsed = min(elapsed, await self.sample())
            if elapsed >= seconds / 20:
                break
            self.repeats *= 4
        self.repeats = max(round(self.repeats * seconds / elapsed), 1)

    async def sample(self) -> float:
        step, repeats = self.side.step, range(self.repeats)
        if self._in_mpi:
            comm.Barrier()
        elif pgas.initialized():
            await pgas.barrier()
        start = perf_counter()
        if step and self._awaits:
            for _ in repeats:
                await step()
        elif step:
            for _ in repeats:
                step()
        return await self._slowest(perf_counter() - start)

    async def _slowest(self, elapsed: float) -> float:
        """Every rank gets the same time, so all come to the same decisions."""
        if self._in_mpi:
            elapsed = comm.allreduce(elapsed, max)
        elif pgas.initialized():
            elapsed = await pgas.reduce_all(elapsed, max)
            await pgas.quiesce()  # A rank that goes on to block in MPI serves nobody.
        return elapsed
