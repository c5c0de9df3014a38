"""Whole epochs of rank 0 at rank 1.

Within a host Open MPI's windows always use shared memory. So over TCP the peer sends the least
that the epoch needs: a round trip for the lock, and one for each flush and for the unlock.
"""

import numpy as np
from forms import KiB, Size, form
from memory import NOTHING, Array, counting, send_and_reply, window
from timing import MPI, Bench, Side, Sides, Step, on_first

import pgas


async def _allocate(bench: Bench, initial: Array) -> pgas.Window:
    win = await pgas.Window.allocate(len(initial), initial.dtype)
    bench.cleanup.push_async_callback(win.free)
    win.local()[:] = initial
    await pgas.quiesce()
    return win


def _by_messages(*trips: Side, read: Step | None = None) -> Side:
    steps = [trip.step for trip in (send_and_reply(lambda: NOTHING, NOTHING), *trips) if trip.step]

    def epoch() -> object:
        for step in steps:
            value = step()
        return value

    return on_first("Send and reply", epoch, epoch, read)


@form("lock, {verb} {size}, unlock", verb=["put", "accumulate"], size=[Size(8), Size(8 * KiB)])
async def write(bench: Bench, verb: str, size: int) -> Sides:
    data, initial = counting(size // 8), counting(size // 8, 5)
    bench.expected = data if verb == "put" else data + initial
    win = await _allocate(bench, initial)
    operate = getattr(win, verb)

    async def ours() -> None:
        async with win.lock(1):
            operate(data, win[1])

    yield on_first("pgas", ours, read=win.local)
    if bench.transport == "tcp":
        inbox = initial if verb == "put" else np.zeros_like(data)

        def handle() -> None:
            if verb == "accumulate":
                np.add(initial, inbox, out=initial)

        yield _by_messages(send_and_reply(lambda: data, inbox, handle), read=lambda: initial)
        return
    peer, memory = window(bench, initial, in_epoch=False)
    peer_operate = getattr(peer, verb.title())

    def theirs() -> None:
        peer.Lock(1)
        peer_operate(data, 1)
        peer.Unlock(1)

    yield on_first("Lock", theirs, read=lambda: memory)


@form("shared lock, get {size}, unlock", size=[Size(8), Size(8 * KiB)])
async def read(bench: Bench, size: int) -> Sides:
    data = bench.expected = counting(size // 8)
    win, out, peer_out = await _allocate(bench, data), np.zeros_like(data), np.zeros_like(data)

    async def ours() -> Array:
        async with win.lock(1, exclusive=False):
            win.get(win[1], out)
        return out

    yield on_first("pgas", ours)
    if bench.transport == "tcp":
        yield _by_messages(send_and_reply(lambda: NOTHING, NOTHING, lambda: data, lambda: peer_out))
        return
    peer, _ = window(bench, data, in_epoch=False)

    def theirs() -> Array:
        peer.Lock(1, MPI.LOCK_SHARED)
        peer.Get(peer_out, 1)
        peer.Unlock(1)
        return peer_out

    yield on_first("Lock", theirs)


@form("lock, get, flush, put, unlock")
async def increment(bench: Bench) -> Sides:
    initial, (count, peer_count), bench.expected = counting(1), np.zeros((2, 1)), 2
    win = await _allocate(bench, initial)

    async def ours() -> None:
        async with win.lock(1):
            win.get(win[1], count)
            await win.flush(1)
            count[0] += 1
            win.put(count, win[1])

    yield on_first("pgas", ours, read=win.local)
    if bench.transport == "tcp":
        yield _by_messages(
            send_and_reply(lambda: NOTHING, NOTHING, lambda: initial, lambda: peer_count),
            send_and_reply(lambda: peer_count + 1, initial),
            read=lambda: initial,
        )
        return
    peer, memory = window(bench, initial, in_epoch=False)

    def theirs() -> None:
        peer.Lock(1)
        peer.Get(peer_count, 1)
        peer.Flush(1)
        peer_count[0] += 1
        peer.Put(peer_count, 1)
        peer.Unlock(1)

    yield on_first("Lock", theirs, read=lambda: memory)


@form("lock_all, 16 puts{flushes}, unlock", flushes={"": False, " each flushed": True})
async def many(bench: Bench, flushes: bool) -> Sides:
    bench.expected = values = counting(16)
    win, rows = await _allocate(bench, np.zeros(16)), list(values[:, None])

    async def ours() -> None:
        async with win.lock_all():
            for i, row in enumerate(rows):
                win.put(row, win[1] + i)
                if flushes:
                    await win.flush(1)

    yield on_first("pgas", ours, read=win.local)
    if bench.transport == "tcp":
        inbox = np.zeros(16)
        if flushes:
            trips = [send_and_reply(rows[i].view, inbox[i : i + 1]) for i in range(16)]
            trips.append(send_and_reply(lambda: NOTHING, NOTHING))
        else:
            trips = [send_and_reply(lambda: np.concatenate(rows), inbox)]
        yield _by_messages(*trips, read=lambda: inbox)
        return
    peer, memory = window(bench, np.zeros(16), in_epoch=False)

    def theirs() -> None:
        peer.Lock_all()
        for i, row in enumerate(rows):
            peer.Put(row, 1, i)
            if flushes:
                peer.Flush(1)
        peer.Unlock_all()

    yield on_first("Lock_all", theirs, read=lambda: memory)
