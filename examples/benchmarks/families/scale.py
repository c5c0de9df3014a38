"""The most that any rank uses, as a job grows. Over TCP, each rank is a node."""

import os
import time

import numpy as np
from forms import Job, MiB, form
from timing import Bench

import pgas

from .footprint import bytes_in

SECTION = "scale"


async def scale(bench: Bench) -> None:
    await pgas.barrier()
    up, sent = time.monotonic() - float(os.environ["BENCHMARK_LAUNCHED"]), []
    for _ in range(10):
        await pgas.barrier()
        sent.append(pgas.stats()["messages_sent"])
    messages = np.median(np.diff(sent))  # A barrier that stalls sends more, to look for a mismatch.
    mine = {
        "start-up (s)": up,
        "PSS (MiB)": bytes_in("smaps_rollup", "Pss") / MiB,
        "descriptors": len(os.listdir("/proc/self/fd")) - 1,  # Less the listing's own.
        "messages a barrier": messages,
    }
    most = await pgas.reduce_all(np.array(list(mine.values())), np.maximum)
    bench.figures.update(zip(mine, most.tolist(), strict=True))
    bench.figures["their mean"] = await pgas.reduce_all(messages) / pgas.rank_n()


# The variable gives each row a job to itself, so that no other counts towards its start-up.
ALONE = Job(mpi=False, variables=("BENCHMARK_ALONE=1",))
MIXED = Job(
    mpi=False, transports=("tcp",), variables=("PGAS_TRANSPORT=auto", "PGAS_RANKS_PER_NODE=4")
)

for ranks in (2, 4, 8, 16, 32, 64):
    form(f"{ranks} ranks", ALONE._replace(ranks=ranks))(scale)
for ranks in (8, 16, 32, 64):
    form(f"{ranks} ranks, in nodes of 4", MIXED._replace(ranks=ranks))(scale)
