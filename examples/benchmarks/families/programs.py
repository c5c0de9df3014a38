"""The examples at their default sizes. Each peer has the same kernels, and other communication."""

import bfs
import heat
import kmers
import numpy as np
import sample_sort
from common import share
from forms import form
from memory import shared
from timing import MPI, Bench, Sides, comm, on_all

import pgas
from families.routing import exchange, hashed, summary

SECTION = "programs"


def _diffuse(start: heat.Grid, steps: int) -> heat.Grid:
    """`heat.diffuse` on two ranks, with persistent requests."""
    even, odd = (np.pad(start, 1, constant_values=heat.COOL) for _ in range(2))
    work = heat.stencils(even, odd), heat.stencils(odd, even)
    other, edge, halo = (0, 1, 0) if comm.rank else (1, -2, -1)
    exchanges = [
        [comm.Recv_init(u[halo], other), comm.Send_init(u[edge], other)] for u in (even, odd)
    ]
    for step in heat.counted(steps, "step"):
        parity = (step - 1) % 2
        inside, edge_rows, edge_columns = work[parity]
        MPI.Prequest.Startall(exchanges[parity])
        heat.relax(*inside)
        MPI.Request.Waitall(exchanges[parity])
        heat.relax(*edge_rows)
        heat.relax(*edge_columns)
    for request in exchanges[0] + exchanges[1]:
        request.Free()
    return (odd if steps % 2 else even)[1:-1, 1:-1].copy()


@form("heat, 256 x 256, 500 steps")
async def diffuse(bench: Bench) -> Sides:
    size, steps = (32, 10) if bench.quick else (256, 500)
    plate = await heat.new_plate(size)
    bench.cleanup.push_async_callback(plate.free)
    start = plate.local().copy()
    bench.expected = heat.diffuse_serially(heat.initial(size, np.s_[:, :]), steps)[plate.region()]

    async def ours() -> heat.Grid:
        plate.local()[...] = start
        await heat.diffuse(plate, steps)
        return plate.local()

    yield on_all("pgas", ours)
    yield on_all("mpi4py", lambda: _diffuse(start, steps))


def _count_kmers(text: kmers.Text, k: int) -> kmers.Tally:
    """`kmers.count` with `Isend` and matched probes: no pickling, and no step in lockstep."""
    batches, status, sends = [], MPI.Status(), []
    starts = range(0, len(text), kmers.BATCH)
    expected = comm.allreduce(len(starts)) - len(starts)

    def receive(message: MPI.Message) -> None:
        batch = np.empty(status.Get_count(MPI.UINT64_T), np.uint64)
        message.Recv(batch)
        batches.append(batch)

    for start in starts:
        found = kmers.encode(text[start : start + kmers.BATCH + k - 1], k)
        owners = hashed(found).astype(np.uint8)
        cuts = np.bincount(owners, minlength=comm.size).cumsum()[:-1]
        for owner, batch in enumerate(np.split(found[owners.argsort(kind="stable")], cuts)):
            if owner == comm.rank:
                batches.append(batch)
            else:
                sends.append(comm.Isend(batch, owner))
        while message := comm.Improbe(status=status):
            receive(message)
            expected -= 1
        sends = [send for send in sends if not send.Test()]
    for _ in range(expected):
        receive(comm.Mprobe(status=status))
    MPI.Request.Waitall(sends)
    return np.unique(np.concatenate(batches), return_counts=True)


@form("21-mers of 20,000 reads")
async def count_kmers(bench: Bench) -> Sides:
    texts = kmers.deal(kmers.simulate(1000 if bench.quick else 20_000), 21, 2)
    every = np.concatenate([kmers.encode(text, 21) for text in texts])
    bench.expected, text = summary(*np.unique(every, return_counts=True)), texts[bench.me]

    async def ours() -> object:
        return await pgas.reduce_all(summary(*await kmers.count(text, 21)))

    yield on_all("pgas", ours)
    yield on_all("mpi4py", lambda: comm.allreduce(summary(*_count_kmers(text, 21))))


def _search(graph: bfs.Graph) -> bfs.Vertices:
    """`bfs.search` with `Alltoallv`."""
    depths, depth = np.full(len(graph.starts) - 1, -1, np.int32), 0
    frontier = bfs.visit(depths, np.zeros(int(comm.rank == 0), np.int32), depth)
    while comm.allreduce(len(frontier)):
        found, depth = bfs.neighbours(graph, frontier), depth + 1
        rows = found // comm.size
        frontier = bfs.visit(depths, exchange(found - rows * comm.size, rows), depth)
    return depths


@form("breadth-first search, R-MAT of scale 18")
async def search(bench: Bench) -> Sides:
    scale = 8 if bench.quick else 18
    tails, heads = bfs.rmat(scale, 16 << scale, seed=1)
    bench.expected = bfs.search_serially(tails, heads, 1 << scale)[bench.me :: 2]
    graph = await bfs.build(tails[bench.me :: 2], heads[bench.me :: 2], 1 << scale)
    yield on_all("pgas", lambda: bfs.search(graph))
    yield on_all("mpi4py", lambda: _search(graph))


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
