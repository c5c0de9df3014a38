"""Puts and gets by pointer and by slice, from rank 0 to rank 1.

The timed step makes the view. MPI's datatype for a slice is made once, outside it.
"""

from typing import Any

import numpy as np
from forms import SIZES, KiB, MiB, Size, form
from memory import (
    NOTHING,
    Array,
    counting,
    replying,
    send_and_reply,
    shared,
    window,
)
from timing import MPI, Bench, Sides, comm, on_first

import pgas


@form("rput, {size}", size=SIZES)
async def put(bench: Bench, size: int) -> Sides:
    data = bench.expected = counting(size // 8)
    there, ours = await shared(bench, np.zeros_like(data))
    yield on_first("pgas", lambda: pgas.rput(data, there), read=lambda: ours)
    win, theirs = window(bench, np.zeros_like(data))

    def put() -> None:
        win.Put(data, 1)
        win.Flush(1)

    if bench.transport == "tcp":
        inbox = np.zeros_like(data)
        yield send_and_reply(lambda: data, inbox, read=lambda: inbox)
    else:
        yield on_first("Put", put, read=lambda: theirs)


SOURCES = {
    "a float": 1.5,
    "a numpy scalar": np.float64(1.5),
    "a list of 16": counting(16).tolist(),
    "16 float32 converted": counting(16, dtype=np.float32),
    "16,384 int32 converted": counting(16384, dtype=np.int32),
    "1,024 from a strided array": counting(2048)[::2],
}


@form("rput, {source}", source=SOURCES)
async def put_converted(bench: Bench, source: Any) -> Sides:
    bench.expected = np.array(source, np.float64, ndmin=1)
    zeros = np.zeros(np.size(source))
    there, ours = await shared(bench, zeros)
    yield on_first("pgas", lambda: pgas.rput(source, there), read=lambda: ours)
    (win, theirs), buffer = window(bench, zeros), zeros.copy()
    key = 0 if np.isscalar(source) else slice(None)

    def put() -> None:
        buffer[key] = source
        win.Put(buffer, 1)
        win.Flush(1)

    def packed() -> Array:
        buffer[key] = source
        return buffer

    if bench.transport == "tcp":
        yield send_and_reply(packed, zeros, read=lambda: zeros)
    else:
        yield on_first("Put", put, read=lambda: theirs)


@form("rget, {size}, out", size=SIZES)
async def get_out(bench: Bench, size: int) -> Sides:
    data = bench.expected = counting(size // 8)
    (there, _), (ours, theirs, reply) = await shared(bench, data), np.zeros((3, size // 8))
    yield on_first("pgas", lambda: pgas.rget(there, ours))
    win, _ = window(bench, data)

    def get() -> Array:
        win.Get(theirs, 1)
        win.Flush(1)
        return theirs

    if bench.transport == "tcp":
        yield send_and_reply(lambda: NOTHING, NOTHING, lambda: data, lambda: reply)
    else:
        yield on_first("Get", get)


@form("rget, {indexed}", indexed={"one element": False, "p[i]": True})
async def get_element(bench: Bench, indexed: bool) -> Sides:
    data, i = counting(8), 5 if indexed else 0
    (there, _), out, bench.expected = await shared(bench, data), np.zeros(1), data[i]
    yield on_first("pgas", (lambda: pgas.rget(there[i])) if indexed else lambda: pgas.rget(there))
    (win, _), target = window(bench, data), i or None

    def get() -> Any:
        win.Get(out, 1, target)
        win.Flush(1)
        return out[0]

    if bench.transport == "tcp":
        reply = np.zeros(1)
        yield send_and_reply(lambda: NOTHING, NOTHING, lambda: data[i : i + 1], lambda: reply)
    else:
        yield on_first("Get", get)


@form("rget, 1,024 float32 converted, out")
async def get_converted(bench: Bench) -> Sides:
    data = bench.expected = counting(1024, dtype=np.float32)
    (there, _), (ours, theirs) = await shared(bench, data), np.zeros((2, 1024))
    yield on_first("pgas", lambda: pgas.rget(there, ours))
    (win, _), buffer = window(bench, data), np.zeros_like(data)

    def get() -> Array:
        win.Get(buffer, 1)
        win.Flush(1)
        theirs[:] = buffer
        return theirs

    def ask() -> Array:
        comm.Send(NOTHING, 1)
        comm.Recv(buffer, 1)
        theirs[:] = buffer
        return theirs

    if bench.transport == "tcp":
        yield on_first("Send and reply", ask, replying(NOTHING, lambda: data))
    else:
        yield on_first("Get", get)


Selection = tuple[tuple[int, ...], Any]
"""The shape of an array, and a key into it."""

SLICES: dict[str, Selection] = {
    "a slice of 16": ((64,), np.s_[8:24]),
    "a slice of 16,384": ((20000,), np.s_[8:16392]),
    "16 strided": ((32,), np.s_[::2]),
    "16,384 strided": ((32768,), np.s_[::2]),
    "a column of 256": ((256, 256), np.s_[:, 1]),
    "a 32 x 32 block": ((64, 64), np.s_[8:40, 8:40]),
}


def _target(bench: Bench, whole: Array, key: Any) -> tuple[int, int, "MPI.Datatype"]:
    """MPI's name for `whole[key]`, where `whole` counts from 1."""
    part = whole[key]
    start = int(part.flat[0]) - 1
    if part.flags.c_contiguous:
        return start, part.size, MPI.DOUBLE
    rows = len(part)
    datatype = MPI.DOUBLE.Create_vector(rows, part.size // rows, part.strides[0] // 8).Commit()
    bench.cleanup.callback(datatype.Free)
    return start, 1, datatype


async def _array(bench: Bench, shape: tuple[int, ...]) -> tuple[Array, Any, Array]:
    whole = counting(int(np.prod(shape))).reshape(shape)
    there, here = await shared(bench, whole)
    return whole, there.reshape(*shape) if len(shape) > 1 else there, here


@form("rput, {selection}", selection=SLICES)
async def put_slice(bench: Bench, selection: Selection) -> Sides:
    shape, key = selection
    whole, there, ours = await _array(bench, shape)
    data = -whole[key]
    bench.expected = expected = whole.copy()
    expected[key] = data
    yield on_first("pgas", lambda: pgas.rput(data, there[key]), read=lambda: ours)
    (win, theirs), target = window(bench, whole), _target(bench, whole, key)

    def put() -> None:
        win.Put(data, 1, target)
        win.Flush(1)

    if bench.transport != "tcp":
        yield on_first("Put", put, read=lambda: theirs)
    if not whole[key].flags.c_contiguous:  # On any transport, as numpy packs faster than MPI.
        inbox = np.zeros_like(data)
        yield send_and_reply(
            lambda: data, inbox, lambda: whole.__setitem__(key, inbox), read=lambda: whole
        )
    elif bench.transport == "tcp":
        yield send_and_reply(lambda: data, whole[key], read=lambda: whole)


@form("rget, {selection}", selection=SLICES)
async def get_slice(bench: Bench, selection: Selection) -> Sides:
    shape, key = selection
    whole, there, _ = await _array(bench, shape)
    bench.expected, size = whole[key], whole[key].shape
    yield on_first("pgas", lambda: pgas.rget(there[key]))
    (win, _), target = window(bench, whole), _target(bench, whole, key)

    def get() -> Array:
        win.Get(out := np.empty(size), 1, target)
        win.Flush(1)
        return out

    if bench.transport == "tcp":
        yield send_and_reply(
            lambda: NOTHING,
            NOTHING,
            lambda: np.ascontiguousarray(whole[key]),
            lambda: np.empty(size),
        )
    else:
        yield on_first("Get", get)


@form("copy, {size}", size=[Size(8 * KiB), Size(MiB)])
async def copy(bench: Bench, size: int) -> Sides:
    count = size // 8
    data = bench.expected = counting(count)
    source = pgas.to_global_ptr((await shared(bench, data))[1])
    there, ours = await shared(bench, np.zeros(count))
    yield on_first("pgas", lambda: pgas.copy(source, there, count), read=lambda: ours)
    win, theirs = window(bench, np.zeros(count))

    def put() -> None:
        win.Put(data, 1)
        win.Flush(1)

    if bench.transport == "tcp":
        inbox = np.zeros(count)
        yield send_and_reply(lambda: data, inbox, read=lambda: inbox)
    else:
        yield on_first("Put", put, read=lambda: theirs)
