"""Small transfers with each kind of completion, and many that are waited for together."""

from collections.abc import Awaitable, Callable
from typing import Any

import numpy as np
from forms import form
from memory import NOTHING, Array, counting, replying, send_and_reply, shared, window
from timing import MPI, Bench, Sides, comm, on_first

import pgas
from pgas import GlobalPtr, operation_cx, remote_cx, source_cx


async def _two_futures(data: Array, there: GlobalPtr) -> None:
    freed, landed = pgas.rput(data, there, cx=source_cx.as_future() | operation_cx.as_future())
    await freed
    await landed


def _promise(data: Array, there: GlobalPtr) -> Awaitable[object]:
    promise: pgas.Promise[None] = pgas.Promise()
    pgas.rput(data, there, cx=operation_cx.as_promise(promise))
    return promise.finalize()


def _lpc(data: Array, there: GlobalPtr) -> Awaitable[object]:
    promise: pgas.Promise[None] = pgas.Promise()
    pgas.rput(data, there, cx=operation_cx.as_lpc(pgas.current_persona(), promise.fulfill_result))
    return promise.get_future()


PUTS: dict[str, Callable[[Array, GlobalPtr], Any]] = {
    "source and operation futures": _two_futures,
    "a promise": _promise,
    "an LPC": _lpc,
    "an eager future": lambda data, p: pgas.rput(data, p, cx=operation_cx.as_eager_future()),
    "buffered": lambda data, p: pgas.rput(
        data, p, cx=source_cx.as_buffered() | operation_cx.as_future()
    ),
    "wait()": lambda data, p: pgas.rput(data, p).wait(),
}


@form("rput, {call}", call=PUTS)
async def put(bench: Bench, call: Callable[[Array, GlobalPtr], Any]) -> Sides:
    data = bench.expected = counting(1)
    there, ours = await shared(bench, np.zeros(1))
    yield on_first("pgas", lambda: call(data, there), read=lambda: ours)
    win, theirs = window(bench, np.zeros(1))

    def put(twice: bool) -> None:
        win.Put(data, 1)
        if twice:
            win.Flush_local(1)
        win.Flush(1)

    if bench.transport == "tcp":
        inbox = np.zeros(1)
        yield send_and_reply(lambda: data, inbox, read=lambda: inbox)
    else:
        yield on_first("Put", lambda: put(call is _two_futures), read=lambda: theirs)


signals: list[int] = []


def signal(step: int) -> None:
    signals[:] = [step]


@form("rput, a remote RPC")
async def put_and_signal(bench: Bench) -> Sides:
    data, inbox = counting(16), np.zeros(16)
    (there, ours), bench.expected = await shared(bench, inbox), (data, [1])
    signals.clear()
    yield on_first(
        "pgas",
        lambda: pgas.rput(data, there, cx=operation_cx.as_future() | remote_cx.as_rpc(signal, 1)),
        read=lambda: (ours, signals),
    )
    # A message is data and a signal in one, on any transport.
    seen: list[int] = []
    yield send_and_reply(
        lambda: data, inbox, lambda: seen.__setitem__(slice(None), [1]), read=lambda: (inbox, seen)
    )


@form("rget, then")
async def get_then(bench: Bench) -> Sides:
    data, out, bench.expected = counting(1), np.zeros(1), 2
    there, _ = await shared(bench, data)
    yield on_first("pgas", lambda: pgas.rget(there).then(lambda x: x + 1))
    win, _ = window(bench, data)

    def get() -> Any:
        win.Get(out, 1)
        win.Flush(1)
        return out[0] + 1

    def ask() -> Any:
        comm.Send(NOTHING, 1)
        comm.Recv(reply, 1)
        return reply[0] + 1

    if bench.transport == "tcp":
        reply = np.zeros(1)
        yield on_first("Send and reply", ask, replying(NOTHING, lambda: data))
    else:
        yield on_first("Get", get)


Pairs = list[tuple[Array, GlobalPtr]]
MANY = 32


def _one_promise(pairs: Pairs) -> Awaitable[object]:
    promise: pgas.Promise[None] = pgas.Promise()
    cx = operation_cx.as_promise(promise)
    for data, there in pairs:
        pgas.rput(data, there, cx=cx)
    return promise.finalize()


def _flush(pairs: Pairs) -> Awaitable[object]:
    for data, there in pairs:
        pgas.rput(data, there)
    return pgas.flush()


BATCHES: dict[str, Callable[[Pairs], Awaitable[object]]] = {
    "one promise": _one_promise,
    "flush": _flush,
    "when_all": lambda pairs: pgas.when_all(*[pgas.rput(data, there) for data, there in pairs]),
}


@form(f"{MANY} rputs, {{call}}", call=BATCHES)
async def many_puts(bench: Bench, call: Callable[[Pairs], Awaitable[object]]) -> Sides:
    bench.expected = values = counting(MANY)
    rows, inbox = list(values[:, None]), np.zeros(MANY)
    there, ours = await shared(bench, inbox)
    pairs = [(row, there + i) for i, row in enumerate(rows)]
    yield on_first("pgas", lambda: call(pairs), read=lambda: ours)
    (win, theirs), places = window(bench, inbox), list(inbox[:, None])

    def put() -> None:
        for i, row in enumerate(rows):
            win.Put(row, 1, i)
        win.Flush(1)

    def send() -> None:
        for row in rows:
            comm.Send(row, 1)
        comm.Recv(NOTHING, 1)

    def serve() -> None:
        for place in places:
            comm.Recv(place, 0)
        comm.Send(NOTHING, 0)

    if bench.transport == "tcp":
        yield on_first("Send and reply", send, serve, lambda: inbox)
    else:
        yield on_first("Put", put, read=lambda: theirs)


@form(f"{MANY} rgets, when_all")
async def many_gets(bench: Bench) -> Sides:
    values = counting(MANY)
    (there, _), bench.expected = await shared(bench, values), values.tolist()
    pointers = [there + i for i in range(MANY)]
    yield on_first("pgas", lambda: pgas.when_all(*[pgas.rget(p) for p in pointers]))
    (win, _), out, reply = window(bench, values), np.zeros(MANY), np.zeros(MANY)
    outs, replies, rows = (list(array[:, None]) for array in (out, reply, values))

    def get() -> Array:
        for i, place in enumerate(outs):
            win.Get(place, 1, i)
        win.Flush(1)
        return out

    def ask() -> Array:
        requests = [comm.Irecv(place, 1) for place in replies]
        for _ in replies:
            comm.Send(NOTHING, 1)
        MPI.Request.Waitall(requests)
        return reply

    def serve() -> None:
        for row in rows:
            comm.Recv(NOTHING, 0)
            comm.Send(row, 0)

    if bench.transport == "tcp":
        yield on_first("Send and reply", ask, serve)
    else:
        yield on_first("Get", get)
