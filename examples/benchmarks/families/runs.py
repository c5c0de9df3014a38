"""Puts and gets of scattered elements and runs, from rank 0 to rank 1.

A program seldom uses the same ones twice, so the timed step makes the view or MPI's datatype.
A large datatype costs more than sending the indices, so that is a peer on every transport.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from forms import form
from memory import (
    Array,
    counting,
    indices_of,
    scattered,
    send_and_reply,
    shared,
    short_runs,
    window,
)
from timing import MPI, Bench, Sides, on_first

import pgas


class Runs:
    """Parts of an array of `8 * count` elements, as each library is told of them."""

    def __init__(self, kind: str, count: int) -> None:
        self.whole = counting(8 * count)
        self.datatype: Callable[[], MPI.Datatype]
        self.put: Callable[[Array, Any], Any]
        self.get: Callable[[Any], Any]
        # `request` is what a message must say of them, from which `expand` makes the indices.
        self.expand: Callable[[Array], Array]
        if kind == "irregular runs":
            starts, lengths = short_runs(count)
            self.request = np.concatenate((starts, lengths))
            self.expand = lambda request: indices_of(request[:count], request[count:])
            self.put = lambda data, p: pgas.rput_irregular(data, p[starts], lengths)
            self.get = lambda p: pgas.rget_irregular(p[starts], lengths)
            lists = lengths.tolist(), starts.tolist()  # mpi4py reads lists fastest.
            self.datatype = lambda: MPI.DOUBLE.Create_indexed(*lists)
            return
        length = 1 if kind == "indices" else 2
        self.request = starts = length * scattered(count)
        listed, steps = starts.tolist(), np.arange(length)
        self.datatype = lambda: MPI.DOUBLE.Create_indexed_block(length, listed)
        if kind == "indices":
            self.expand = lambda request: request
            self.put = lambda data, p: pgas.rput(data, p[starts])
            self.get = lambda p: pgas.rget(p[starts])
        else:
            self.expand = lambda request: (request[:, None] + steps).ravel()
            self.put = lambda data, p: pgas.rput_regular(data, p[starts], length)
            self.get = lambda p: pgas.rget_regular(p[starts], length)


KINDS = ["indices", "regular runs", "irregular runs"]


@form("rput, {count:,} {kind}", kind=KINDS, count=[16, 4096])
async def put_runs(bench: Bench, kind: str, count: int) -> Sides:
    runs = Runs(kind, count)
    whole, indices = runs.whole, runs.expand(runs.request)
    (there, ours), data = await shared(bench, whole), -whole[indices]
    bench.expected = expected = whole.copy()
    expected[indices] = data
    yield on_first("pgas", lambda: runs.put(data, there), read=lambda: ours)
    win, theirs = window(bench, whole)

    def put() -> None:
        datatype = runs.datatype().Commit()
        win.Put(data, 1, (0, 1, datatype))
        win.Flush(1)
        datatype.Free()

    if bench.transport != "tcp":
        yield on_first("Put", put, read=lambda: theirs)
    parts = runs.request, data.view(np.intp)
    inbox = np.zeros_like(np.concatenate(parts))
    request, values = inbox[: -len(data)], inbox[-len(data) :].view(np.float64)
    yield send_and_reply(
        lambda: np.concatenate(parts),
        inbox,
        lambda: whole.__setitem__(runs.expand(request), values),
        read=lambda: whole,
    )


@form("rget, {count:,} {kind}", kind=KINDS, count=[16, 4096])
async def get_runs(bench: Bench, kind: str, count: int) -> Sides:
    runs = Runs(kind, count)
    whole, indices = runs.whole, runs.expand(runs.request)
    (there, _), bench.expected, size = await shared(bench, whole), whole[indices], len(indices)
    yield on_first("pgas", lambda: runs.get(there))
    win, _ = window(bench, whole)

    def get() -> Array:
        datatype = runs.datatype().Commit()
        win.Get(out := np.empty(size), 1, (0, 1, datatype))
        win.Flush(1)
        datatype.Free()
        return out

    if bench.transport != "tcp":
        yield on_first("Get", get)
    inbox = np.zeros_like(runs.request)
    yield send_and_reply(
        lambda: runs.request, inbox, lambda: whole[runs.expand(inbox)], lambda: np.empty(size)
    )
