"""The examples' algorithms, with the examples' own kernels: only the communication differs."""

import heat
import kmers
import numpy as np
import sample_sort
from common import share
from mpi4py import MPI
from sampling import Figures

from .clock import Clock, comm, me, n


def _diffuse(size: int, steps: int) -> heat.Grid:
    """`heat.diffuse` with persistent requests. The rows travel while the interior is computed."""
    rows = heat.band_of(size, me, n)
    height = len(rows)
    grids = [heat.initial(size, rows)]
    grids.append(grids[0].copy())
    borders = heat.borders_of(size, me, n)
    exchanges = [
        [comm.Recv_init(grid[-1 - halo], rank) for rank, _, halo in borders]
        + [comm.Send_init(grid[edge], rank) for rank, edge, _ in borders]
        for grid in grids
    ]
    for step in range(1, steps + 1):
        parity = step % 2
        old, new = grids[1 - parity], grids[parity]
        heat.relax(old, new, 1, height + 1, max(height - 1, 1))
        MPI.Prequest.Startall(exchanges[parity])
        heat.relax(old, new, 2, height)
        MPI.Request.Waitall(exchanges[parity])
    for request in exchanges[0] + exchanges[1]:
        request.Free()
    return grids[steps % 2][1:-1, 1:-1].copy()


def diffuse(clock: Clock, size: int, steps: int) -> Figures:
    for repeats in clock.on_all():
        for _ in repeats:
            band = _diffuse(size, steps)
    return {"answer": band.sum()}


def _count_kmers(text: kmers.Text, k: int) -> kmers.Tally:
    """`kmers.count` with `Isend` and matched probes: no pickling, and no step in lockstep."""
    shard, status, sends = kmers.Shard(), MPI.Status(), []
    starts = range(0, len(text), kmers.BATCH)
    expected = comm.allreduce(len(starts)) - len(starts)

    def receive(message: MPI.Message) -> None:
        batch = np.empty(status.Get_count(MPI.UINT64_T), np.uint64)
        message.Recv(batch)
        shard.add(batch)

    for start in starts:
        found = kmers.encode(text[start : start + kmers.BATCH + k - 1], k)
        for owner, batch in enumerate(kmers.by_owner(found, n)):
            if owner == me:
                shard.add(batch)
            else:
                sends.append(comm.Isend(batch, owner))
        while message := comm.Improbe(status=status):
            receive(message)
            expected -= 1
        sends = [send for send in sends if not send.Test()]
    for _ in range(expected):
        receive(comm.Mprobe(status=status))
    MPI.Request.Waitall(sends)
    return shard.tally()


def count_kmers(clock: Clock, reads: int, k: int) -> Figures:
    text = kmers.deal(kmers.simulate(reads), k, n)[me]
    for repeats in clock.on_all():
        for _ in repeats:
            found, counts = _count_kmers(text, k)
    return {"answer": int(found @ counts.astype(np.uint64))}


def _sort(keys: sample_sort.Keys) -> sample_sort.Keys:
    """`sample_sort.sort` with `Alltoallv`."""
    keys.sort()
    samples = np.empty((n, sample_sort.SAMPLES), np.uint64)
    comm.Allgather(sample_sort.sample(keys), samples)
    leaving, coming = np.diff(sample_sort.cut(keys, samples)), np.empty(n, np.intp)
    comm.Alltoall(leaving, coming)
    mine = np.empty(coming.sum(), np.uint64)
    comm.Alltoallv([keys, leaving], [mine, coming])
    mine.sort()
    return mine


def sort(clock: Clock, count: int) -> Figures:
    unsorted = sample_sort.scrambled(share(count, me, n))
    keys = unsorted.copy()
    for repeats in clock.on_all():
        for _ in repeats:
            keys[:] = unsorted
            mine = _sort(keys)
    return {"answer": int(mine[::7].sum())}
