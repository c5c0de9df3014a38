"""Memory for a row to work on, in each library, and the two-sided way to reach it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from timing import MPI, Bench, Side, Step, comm, on_first

import pgas

Array = NDArray[Any]

NOTHING = np.empty(0, np.uint8)


async def shared(bench: Bench, initial: Array) -> tuple[pgas.GlobalPtr, Array]:
    """A copy of `initial` in each rank's heap: the pointer to the next rank's, and this rank's."""
    mine = pgas.new_array(initial.size, initial.dtype)
    bench.cleanup.callback(pgas.delete, mine)
    mine.local()[:] = initial.ravel()
    pointers = await pgas.all_gather(mine)
    await pgas.quiesce()
    return pointers[(bench.me + 1) % len(pointers)], mine.local().reshape(initial.shape)


def window(bench: Bench, initial: Array, in_epoch: bool = True) -> tuple["MPI.Win", Array]:
    """The same in a window, which MPI allocates so that it can be shared memory."""
    win = MPI.Win.Allocate(initial.nbytes, initial.itemsize, comm=comm)
    bench.cleanup.callback(win.Free)
    mine = np.asarray(win.tomemory())[: initial.nbytes].view(initial.dtype).reshape(initial.shape)
    mine[...] = initial
    if in_epoch:
        win.Lock_all(MPI.MODE_NOCHECK)
        bench.cleanup.callback(win.Unlock_all)
    comm.Barrier()
    return win, mine


def send_and_reply(
    request: Callable[[], Array],
    inbox: Array,
    handle: Callable[[], Array | None] = lambda: None,
    out: Callable[[], Array] = lambda: NOTHING,
    read: Step | None = None,
) -> Side:
    """Rank 1 receives the request in `inbox`, and what `handle` gives comes back into `out`.

    This is the peer over TCP, since within a host Open MPI's windows always use shared memory.
    """

    def ask() -> Array:
        comm.Send(request(), 1)
        comm.Recv(reply := out(), 1)
        return reply

    return on_first("Send and reply", ask, replying(inbox, handle), read)


def replying(inbox: Array, handle: Callable[[], Array | None]) -> Step:
    def serve() -> None:
        comm.Recv(inbox, 0)
        reply = handle()
        comm.Send(NOTHING if reply is None else reply, 0)

    return serve


def counting(count: int, start: int = 1, dtype: DTypeLike = np.float64) -> Array:
    """Elements that all differ, so that a check sees one in the wrong place."""
    return np.arange(start, start + count).astype(dtype)


def scattered(count: int) -> NDArray[np.intp]:
    """`count` different indices below `4 * count`, in no order."""
    return np.random.default_rng(1).permutation(4 * count)[:count].copy()


def short_runs(count: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The starts and lengths of `count` runs of 1 to 4 elements, apart and below `8 * count`."""
    random = np.random.default_rng(1)
    return 8 * np.arange(count) + random.integers(4, size=count), random.integers(1, 5, count)


def indices_of(starts: Array, lengths: Array) -> Array:
    """Of every element of the runs."""
    offsets: Array = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    return offsets + np.arange(len(offsets))
