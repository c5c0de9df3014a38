"""What a rank uses besides time: a core while it waits, messages, and temporary memory."""

import re
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import numpy as np
import trio
from forms import Job, MiB, form
from memory import scattered, shared, short_runs
from timing import Bench

import pgas

SECTION = "footprint"

# This has malloc return what is freed, so that resident memory shows what is in use.
FRUGAL = Job(mpi=False, variables=("MALLOC_MMAP_THRESHOLD_=65536",))


def bytes_in(file: str, field: str) -> int:
    found = re.search(rf"^{field}:\s+(\d+) kB", Path("/proc/self", file).read_text(), re.MULTILINE)
    assert found, f"/proc/self/{file} has no {field}"
    return 1024 * int(found[1])


@form("a rank that waits at a barrier", FRUGAL)
async def waiting(bench: Bench) -> None:
    await pgas.barrier()
    start, used = time.perf_counter(), time.process_time()
    if bench.me == 1:
        await trio.sleep(0.02 if bench.quick else 0.5)
    await pgas.barrier()
    share = (time.process_time() - used) / (time.perf_counter() - start)
    bench.figures["% of a core"] = 100 * share


@form("1,000 fences, with idle peers", FRUGAL)
async def idle_fences(bench: Bench) -> None:
    there, _ = await shared(bench, np.zeros(1))
    await pgas.rput(1.0, there)
    await pgas.barrier()
    before = pgas.stats()["messages_sent"]
    for _ in range(1000):
        pgas.fence()
        pgas.progress()
    bench.figures["messages"] = pgas.stats()["messages_sent"] - before


async def _peak(bench: Bench, operation: Callable[[], Awaitable[object]], size: int) -> None:
    """The most that any rank's resident memory rises during `operation`, in units of `size`."""
    await pgas.barrier()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    before = bytes_in("status", "VmRSS")
    await pgas.barrier()
    await operation()
    await pgas.barrier()
    rise = max(bytes_in("status", "VmHWM") - before, 0)
    bench.figures["temporary memory / data"] = await pgas.reduce_all(rise, max) / size


@form("rput, 1,000,000 {kind}", FRUGAL, kind=["indices", "strided", "irregular runs"])
async def transfer_memory(bench: Bench, kind: str) -> None:
    count = 10_000 if bench.quick else 1_000_000
    there, _ = await shared(bench, np.ones(8 * count))
    indices, (starts, lengths) = scattered(count), short_runs(count)
    data = np.ones(lengths.sum() if kind == "irregular runs" else count)
    puts: dict[str, Callable[[], Awaitable[object]]] = {
        "indices": lambda: pgas.rput(data, there[indices]),
        "strided": lambda: pgas.rput(data, there[::8]),
        "irregular runs": lambda: pgas.rput_irregular(data, there[starts], lengths),
    }
    if there.is_local():
        there.local()[:] = 1  # The target's pages count as resident here too, once touched.
    await _peak(bench, puts[kind] if bench.me == 0 else pgas.checkpoint, data.nbytes)


@form("reduce_all, 32 MiB, 8 ranks", FRUGAL._replace(ranks=8))
@form("reduce_all, 32 MiB", FRUGAL)
async def reduce_memory(bench: Bench) -> None:
    data, out = np.ones((2, (1 if bench.quick else 32) * MiB // 8))
    await _peak(bench, lambda: pgas.reduce_all(data, out=out), data.nbytes)
