"""The choice of protocol, fences and lanes. The peer is pgas itself, with another setting.

These peers run in other jobs, so the ratios are noisier, and the best of several is flattered.
"""

import statistics
import time
from collections.abc import Callable
from contextlib import aclosing

import numpy as np
from forms import Job, KiB, MiB, Size, form
from memory import shared
from timing import Bench, Sides, on_first

import pgas

from . import transfers
from .rpc import add

SECTION = "protocols"
TCP = Job(mpi=False, transports=("tcp",))
FORCED = [f"PGAS_THRESHOLDS={name}=0" for name in ("eager", "rendezvous", "pipeline")]


@form(
    "{call}, {size}",
    TCP,
    FORCED,
    call={"rput": transfers.put, "rget": transfers.get_out},
    size=[Size(4 * KiB), Size(64 * KiB), Size(512 * KiB), Size(4 * MiB)],
)
async def transfer(bench: Bench, call: Callable[[Bench, int], Sides], size: int) -> Sides:
    async with aclosing(call(bench, size)) as sides:
        yield await anext(sides)


@form("100 of put, fence, put", TCP, ["PGAS_FENCE=strong"])
async def fenced_puts(bench: Bench) -> Sides:
    (there, ours), bench.expected = await shared(bench, np.zeros(2)), [1, 2]
    flag = there + 1

    async def stream() -> None:
        for _ in range(100):
            pgas.rput(1.0, there)
            pgas.fence()
            pgas.rput(2.0, flag)
        await pgas.flush()

    yield on_first("pgas", stream, read=lambda: ours)


@form("an RPC beside a 256 MiB put", TCP, ["PGAS_LANES=1"])
async def rpc_beside_put(bench: Bench) -> None:
    """The mean time of RPCs that follow each other for as long as the put is in flight."""
    data, means = np.ones((4 if bench.quick else 256) * MiB // 8), []
    there, _ = await shared(bench, data)
    if bench.me == 0:
        for _ in range(bench.rounds):
            put = pgas.rput(data, there)
            calls, start = 0, time.perf_counter()
            while not put.ready():
                calls = await pgas.rpc(1, add, calls, 1)
            means.append((time.perf_counter() - start) / calls)
        bench.times["pgas"] = statistics.median(means)
    await pgas.barrier()
