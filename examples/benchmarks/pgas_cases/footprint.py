"""What a rank uses besides time: memory, descriptors, messages, and a core while it waits."""

import os
import re
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import numpy as np
import trio
from sampling import Figures, scattered, short_runs

import pgas

from .clock import Clock


def _bytes(file: str, field: str) -> int:
    found = re.search(rf"^{field}:\s+(\d+) kB", Path("/proc/self", file).read_text(), re.MULTILINE)
    assert found, f"/proc/self/{file} has no {field}"
    return 1024 * int(found[1])


async def _peak(operation: Callable[[], Awaitable[object]], size: int) -> Figures:
    """The most that any rank's resident memory rises during `operation`, in units of `size`."""
    await pgas.barrier()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    before = _bytes("status", "VmRSS")
    await pgas.barrier()
    await operation()
    await pgas.barrier()
    return {"value": await pgas.reduce_all(max(_bytes("status", "VmHWM") - before, 0), max) / size}


async def transfer_memory(clock: Clock, kind: str, count: int) -> Figures:
    there = (await clock.arrays(8 * count))[1]
    indices, (starts, lengths) = scattered(count), short_runs(count)
    data = np.ones(lengths.sum() if kind == "irregular" else count)
    puts: dict[str, Callable[[], Awaitable[object]]] = {
        "scatter": lambda: pgas.rput(data, there[indices]),
        "strided": lambda: pgas.rput(data, there[::8]),
        "irregular": lambda: pgas.rput_irregular(data, there[starts], lengths),
    }
    if there.is_local():
        there.local()[:] = 1  # The target's pages count as resident here too, once touched.
    return await _peak(puts[kind] if pgas.rank_me() == 0 else pgas.checkpoint, data.nbytes)


async def reduce_memory(clock: Clock, size: int) -> Figures:
    data, out = np.ones(size // 8), np.ones(size // 8)
    return await _peak(lambda: pgas.reduce_all(data, out=out), size)


async def waiting(clock: Clock) -> Figures:
    """The percentage of a core that rank 0 uses while it waits for rank 1."""
    await pgas.barrier()
    start, used = time.perf_counter(), time.process_time()
    if pgas.rank_me() == 1:
        await trio.sleep(0.02 if clock.quick else 0.5)
    await pgas.barrier()
    return {"value": 100 * (time.process_time() - used) / (time.perf_counter() - start)}


async def scale(clock: Clock) -> Figures:
    """When the job was up, and the most that any rank uses once it has been through barriers."""
    await pgas.barrier()
    ready, sent = time.monotonic(), []
    for _ in range(10):
        await pgas.barrier()
        sent.append(pgas.stats()["messages_sent"])
    messages = np.median(np.diff(sent))  # A barrier that stalls sends more, to look for a mismatch.
    mine = {
        "ready": ready,
        "memory": _bytes("smaps_rollup", "Pss"),
        "descriptors": len(os.listdir("/proc/self/fd")) - 1,  # Less the listing's own.
        "messages": messages,
    }
    most = await pgas.reduce_all(np.array(list(mine.values())), np.maximum)
    mean = await pgas.reduce_all(messages) / pgas.rank_n()
    return dict(zip(mine, most.tolist(), strict=True), mean_messages=mean)
