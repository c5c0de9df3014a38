"""Calls from rank 0 to rank 1. The peer's server knows the function, and gets its arguments."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from forms import SIZES, form
from memory import counting, replying, send_and_reply, shared
from timing import Bench, Side, Sides, comm, on_first

import pgas


@dataclass
class Particle:
    name: str
    position: tuple[float, float]


def add(a: Any, b: Any) -> Any:
    return a + b


async def add_later(a: int, b: int) -> int:
    return a + b


def echo(value: object) -> object:
    return value


def pickled(function: Callable[..., Any], *args: object) -> Side:
    def ask() -> Any:
        comm.send(args, 1)
        return comm.recv(None, 1)

    return on_first("send and recv", ask, lambda: comm.send(function(*comm.recv(None, 0)), 0))


def _adder(b: int) -> Callable[[int], int]:
    return lambda a: a + b


CALLS = {
    "a named function": lambda: pgas.rpc(1, add, 2, 1),
    "a lambda": lambda: pgas.rpc(1, lambda a, b: a + b, 2, 1),
    "a closure": lambda: pgas.rpc(1, _adder(1), 2),
    "an async handler": lambda: pgas.rpc(1, add_later, 2, 1),
    "then": lambda: pgas.rpc(1, add, 2, 1).then(echo),
}


@form("rpc, {call}", call=CALLS)
async def functions(bench: Bench, call: Callable[[], Any]) -> Sides:
    bench.expected = 3
    yield on_first("pgas", call)
    yield pickled(add, 2, 1)


VALUES = {
    "a string": "the quick brown fox",
    "a numpy scalar": np.float64(1.5),
    "a dict": {"step": 3, "name": "cell", "weight": 1.5},
    "a list of 100": list(range(100)),
    "an object": Particle("muon", (1.5, 2.5)),
    "64 KiB of bytes": bytes(range(256)) * 256,
    "a dict of arrays": {"keys": counting(128, dtype=np.int64), "values": counting(128)},
}


@form("rpc echo, {value}", value=VALUES)
async def values(bench: Bench, value: object) -> Sides:
    bench.expected = value
    yield on_first("pgas", lambda: pgas.rpc(1, echo, value))
    yield pickled(echo, value)
    if isinstance(value, np.generic):  # It is slow to pickle.
        source, reply = np.zeros((2, 1), value.dtype)

        def ask() -> Any:
            source[0] = value
            comm.Send(source, 1)
            comm.Recv(reply, 1)
            return reply[0]

        yield on_first("Send and reply", ask, replying(reply, lambda: reply))


@form("rpc echo, {size}", size=SIZES)
async def arrays(bench: Bench, size: int) -> Sides:
    data = bench.expected = counting(size // 8)
    yield on_first("pgas", lambda: pgas.rpc(1, echo, data))
    inbox = np.zeros_like(data)
    yield send_and_reply(lambda: data, inbox, lambda: inbox, lambda: np.empty_like(data))


def load(pointer: pgas.GlobalPtr) -> float:
    return float(pointer.local()[0])


@form("rpc, a pointer")
async def pointer(bench: Bench) -> Sides:
    data, bench.expected = counting(8), 4.0
    there = (await shared(bench, data))[0] + 3
    yield on_first("pgas", lambda: pgas.rpc(1, load, there))
    yield pickled(lambda offset: float(data[offset]), 3)


def look_up(table: "pgas.DistObject[dict[str, int]]", key: str) -> int:
    return table.value[key]


@form("{fetch}", fetch={"rpc, a DistObject": False, "DistObject.fetch": True})
async def dist_object(bench: Bench, fetch: bool) -> Sides:
    mine = {"key": bench.me}
    table, bench.expected = pgas.DistObject(mine), {"key": 1} if fetch else 1
    bench.cleanup.callback(table.destroy)
    if fetch:
        yield on_first("pgas", lambda: table.fetch(1))
        yield pickled(lambda: mine)
    else:
        yield on_first("pgas", lambda: pgas.rpc(1, look_up, table, "key"))
        yield pickled(lambda key: mine[key], "key")


@form("32 rpcs, when_all")
async def overlapped(bench: Bench) -> Sides:
    bench.expected = list(range(1, 33))
    yield on_first("pgas", lambda: pgas.when_all(*[pgas.rpc(1, add, i, 1) for i in range(32)]))

    def ask() -> list[int]:
        for i in range(32):
            comm.send((i, 1), 1)
        return [comm.recv(None, 1) for _ in range(32)]

    def serve() -> None:
        for _ in range(32):
            comm.send(add(*comm.recv(None, 0)), 0)

    yield on_first("send and recv", ask, serve)


received: list[object] = []


def note(value: object) -> None:
    received.append(value)


def drain() -> tuple[int, object]:
    summary = len(received), received[-1]
    received.clear()
    return summary


STREAMS = {
    "1,000 rpc_ff, an int": (1000, 7),
    "100 rpc_ff, a dict": (100, VALUES["a dict"]),
    "100 rpc_ff, 1 KiB": (100, counting(128)),
}


@form("{case}", case=STREAMS)
async def stream(bench: Bench, case: tuple[int, Any]) -> Sides:
    count, value = bench.expected = case

    def ours() -> Any:
        for _ in range(count):
            pgas.rpc_ff(1, note, value)
        return pgas.rpc(1, drain)  # Handlers run in order, so all the others have run.

    yield on_first("pgas", ours)
    is_array = isinstance(value, np.ndarray)
    send: Any = comm.Send if is_array else comm.send

    def theirs() -> Any:
        for _ in range(count):
            send(value, 1)
        return comm.recv(None, 1)

    def serve() -> None:
        for _ in range(count):
            if is_array:
                comm.Recv(array := np.empty_like(value), 0)
                note(array)
            else:
                note(comm.recv(None, 0))
        comm.send(drain(), 0)

    yield on_first("Send" if is_array else "send", theirs, serve)
