"""The examples at their default sizes. Each peer has the same kernels, and other communication."""

import heat
import kmers
import numpy as np
import sample_sort
from common import share
from forms import form
from memory import shared
from timing import MPI, Bench, Sides, comm, on_all

import pgas

SECTION = "programs"


def _diffuse(size: int, steps: int) -> heat.Grid:
    """`heat.diffuse` with persistent requests. The rows travel while the interior is computed."""
    rows = heat.band_of(size, comm.rank, comm.size)
    height = len(rows)
    grids = [heat.initial(size, rows)]
    grids.append(grids[0].copy())
    borders = heat.borders_of(size, comm.rank, comm.size)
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


@form("heat, 256 x 256, 500 steps")
async def diffuse(bench: Bench) -> Sides:
    size, steps = (32, 10) if bench.quick else (256, 500)
    old = heat.initial(size, range(size))
    new = old.copy()
    for _ in range(steps):
        heat.relax(old, new, 1, size + 1)
        old, new = new, old
    bench.expected = old[1:-1, 1:-1][heat.band_of(size, bench.me, 2)]
    yield on_all("pgas", lambda: heat.diffuse(size, steps))
    yield on_all("mpi4py", lambda: _diffuse(size, steps))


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
        for owner, batch in enumerate(kmers.by_owner(found, comm.size)):
            if owner == comm.rank:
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


@form("21-mers of 20,000 reads")
async def count_kmers(bench: Bench) -> Sides:
    texts = kmers.deal(kmers.simulate(1000 if bench.quick else 20_000), 21, 2)
    mine = [list(kmers.by_owner(kmers.encode(text, 21), 2))[bench.me] for text in texts]
    bench.expected = np.unique(np.concatenate(mine), return_counts=True)
    yield on_all("pgas", lambda: kmers.count(texts[bench.me], 21))
    yield on_all("mpi4py", lambda: _count_kmers(texts[bench.me], 21))


def _sort(keys: sample_sort.Keys) -> sample_sort.Keys:
    """`sample_sort.sort` with `Alltoallv`."""
    keys.sort()
    samples = np.empty((comm.size, sample_sort.SAMPLES), np.uint64)
    comm.Allgather(sample_sort.sample(keys), samples)
    leaving, coming = np.diff(sample_sort.cut(keys, samples)), np.empty(comm.size, np.intp)
    comm.Alltoall(leaving, coming)
    mine = np.empty(coming.sum(), np.uint64)
    comm.Alltoallv([keys, leaving], [mine, coming])
    mine.sort()
    return mine


@form("sample sort of 2,000,000 keys")
async def sort(bench: Bench) -> Sides:
    count = 10_000 if bench.quick else 2_000_000
    parts = [sample_sort.scrambled(share(count, rank, 2)) for rank in range(2)]
    samples = np.array([sample_sort.sample(np.sort(part)) for part in parts])
    everything, unsorted = np.sort(np.concatenate(parts)), parts[bench.me]
    bench.expected = everything[slice(*sample_sort.cut(everything, samples)[bench.me :][:2])]
    _, keys = await shared(bench, unsorted)
    pointer, peer_keys = pgas.to_global_ptr(keys), unsorted.copy()

    async def ours() -> sample_sort.Keys:
        keys[:] = unsorted
        return await sample_sort.sort(pointer)

    def theirs() -> sample_sort.Keys:
        peer_keys[:] = unsorted
        return _sort(peer_keys)

    yield on_all("pgas", ours)
    yield on_all("mpi4py", theirs)
