"""Single calls. Sizes are in bytes."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from mpi4py import MPI
from sampling import add, note, short_runs

from .clock import Clock, comm, me


@contextmanager
def window(size: int) -> Iterator[MPI.Win]:
    """Allocated by MPI, so that it can be shared memory, and in an epoch throughout."""
    win = MPI.Win.Allocate(size, 8, comm=comm)
    np.asarray(win.tomemory())[:] = 0
    win.Lock_all(MPI.MODE_NOCHECK)
    yield win
    win.Unlock_all()
    win.Free()


def put(clock: Clock, size: int) -> None:
    data = np.ones(size // 8)
    with window(size) as win:
        for repeats in clock.on_first():
            for _ in repeats:
                win.Put(data, 1)
                win.Flush(1)


def get(clock: Clock, size: int) -> None:
    out = np.ones(size // 8)
    with window(size) as win:
        for repeats in clock.on_first():
            for _ in repeats:
                win.Get(out, 1)
                win.Flush(1)


def fetch_add(clock: Clock) -> None:
    one, old = np.ones(1, np.int64), np.ones(1, np.int64)
    with window(8) as win:
        for repeats in clock.on_first():
            for _ in repeats:
                win.Fetch_and_op(one, old, 1)
                win.Flush(1)


def irregular(clock: Clock, count: int) -> None:
    starts, lengths = (array.tolist() for array in short_runs(count))  # It reads lists fastest.
    data = np.ones(sum(lengths))
    with window(64 * count) as win:
        for repeats in clock.on_first():
            for _ in repeats:
                runs = MPI.DOUBLE.Create_indexed(lengths, starts).Commit()
                win.Put(data, 1, (0, 1, runs))
                win.Flush(1)
                runs.Free()


def send_and_reply(clock: Clock, size: int) -> None:
    """The peer of a put over TCP, where Open MPI's windows would still use shared memory."""
    data, reply = np.ones(size // 8), np.ones(1, np.uint8)
    for repeats in clock.on_all():
        if me == 0:
            for _ in repeats:
                comm.Send(data, 1)
                comm.Recv(reply, 1)
        else:
            for _ in repeats:
                comm.Recv(data, 0)
                comm.Send(reply, 0)


def rpc(clock: Clock) -> None:
    for repeats in clock.on_all():
        if me == 0:
            for i in repeats:
                comm.send((i, 1), 1)
                comm.recv(None, 1)
        else:
            for _ in repeats:
                comm.send(add(*comm.recv(None, 0)), 0)


def stream(clock: Clock) -> None:
    for repeats in clock.on_all():
        if me == 0:
            for i in repeats:
                comm.send(i, 1)
            comm.recv(None, 1)
        else:
            for _ in repeats:
                note(comm.recv(None, 0))
            comm.send(None, 0)


def barrier(clock: Clock) -> None:
    for repeats in clock.on_all():
        for _ in repeats:
            comm.Barrier()


def reduce_all(clock: Clock, size: int) -> None:
    data, out = np.ones(size // 8), np.ones(size // 8)
    for repeats in clock.on_all():
        for _ in repeats:
            comm.Allreduce(data, out)
