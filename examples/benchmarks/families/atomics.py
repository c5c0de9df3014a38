"""Atomics by pointer, slice and indices, from rank 0 to rank 1."""

from typing import Any

import numpy as np
from forms import form
from memory import NOTHING, Array, counting, scattered, send_and_reply, shared, window
from timing import MPI, Bench, Sides, on_first

from pgas import atomic

FETCHES = {
    "fetch_add": (atomic.fetch_add, 1, "SUM", np.add),
    "fetch_add, a float": (atomic.fetch_add, 1.5, "SUM", np.add),
    "fetch_max, a numpy scalar": (atomic.fetch_max, np.int64(9), "MAX", np.maximum),
    "exchange": (atomic.exchange, 3, "REPLACE", lambda old, new: new),
}


@form("{case}", case=FETCHES)
async def fetch(bench: Bench, case: tuple[Any, Any, str, Any]) -> Sides:
    call, x, name, apply = case
    operand = np.array([x])
    memory, old, bench.expected = np.full_like(operand, 7), np.zeros_like(operand), 7
    there, _ = await shared(bench, memory)
    yield on_first("pgas", lambda: call(there, x))
    (win, _), op = window(bench, memory), getattr(MPI, name)

    def fetch() -> Array:
        win.Fetch_and_op(operand, old, 1, 0, op)
        win.Flush(1)
        return old

    def handle() -> Array:
        old[0], memory[0] = memory[0], apply(memory[0], operand[0])
        return old

    if bench.transport == "tcp":
        reply = np.zeros_like(old)
        yield send_and_reply(lambda: operand, operand, handle, lambda: reply)
    else:
        yield on_first("Fetch_and_op", fetch)


@form("load")
async def load(bench: Bench) -> Sides:
    memory, (old, reply), bench.expected = np.array([7]), np.zeros((2, 1), np.int64), 7
    there, _ = await shared(bench, memory)
    yield on_first("pgas", lambda: atomic.load(there))
    win, _ = window(bench, memory)

    def load() -> Any:
        win.Fetch_and_op(memory, old, 1, 0, MPI.NO_OP)
        win.Flush(1)
        return old

    if bench.transport == "tcp":
        yield send_and_reply(lambda: NOTHING, NOTHING, lambda: memory, lambda: reply)
    else:
        yield on_first("Fetch_and_op", load)


@form("compare_exchange")
async def compare_exchange(bench: Bench) -> Sides:
    memory, operands, old, bench.expected = np.array([7]), np.array([7, 8]), np.array([0]), 8
    there, ours = await shared(bench, memory)
    yield on_first("pgas", lambda: atomic.compare_exchange(there, 7, 8), read=lambda: ours)
    (win, theirs), expected, desired = window(bench, memory), operands[:1], operands[1:]

    def swap() -> None:
        win.Compare_and_swap(desired, expected, old, 1)
        win.Flush(1)

    def handle() -> Array:
        old[0] = memory[0]
        if memory[0] == operands[0]:
            memory[0] = operands[1]
        return old

    if bench.transport == "tcp":
        yield send_and_reply(lambda: operands, operands, handle, lambda: old, lambda: memory)
    else:
        yield on_first("Compare_and_swap", swap, read=lambda: theirs)


DENSE = {
    "one element": (1, np.int64),
    "a slice of 16": (16, np.float64),
    "a slice of 4,096": (4096, np.float64),
    "1,024 float32 converted": (1024, np.float32),
}


@form("add, {case}", case=DENSE)
async def add(bench: Bench, case: tuple[int, Any]) -> Sides:
    count, dtype = case
    values, memory = counting(count, dtype=dtype), counting(count, 5, np.result_type(dtype, int))
    (there, ours), bench.expected = await shared(bench, memory), memory + values
    if count == 1:
        yield on_first("pgas", lambda: atomic.add(there, 1), read=lambda: ours)
    else:
        yield on_first("pgas", lambda: atomic.add(there[:count], values), read=lambda: ours)
    (win, theirs), converts = window(bench, memory), memory.dtype != dtype

    def accumulate() -> None:
        win.Accumulate(operand := values.astype(np.float64) if converts else values, 1)
        win.Flush(1)
        del operand  # It had to outlive the flush.

    if bench.transport == "tcp":
        inbox = np.zeros_like(values)

        def handle() -> None:
            np.add(memory, inbox, out=memory)

        yield send_and_reply(lambda: values, inbox, handle, read=lambda: memory)
    else:
        yield on_first("Accumulate", accumulate, read=lambda: theirs)


@form("{name}, {count:,} indices", name=["add", "fetch_add"], count=[16, 4096])
async def add_at(bench: Bench, name: str, count: int) -> Sides:
    indices, values = scattered(count), counting(count, dtype=np.int64)
    memory, call, fetches = counting(4 * count, 5, np.int64), getattr(atomic, name), name != "add"
    there, ours = await shared(bench, memory)
    after = memory.copy()
    after[indices] += values
    bench.expected = memory[indices] if fetches else after

    def reader(array: Array) -> Any:
        return None if fetches else lambda: array

    yield on_first("pgas", lambda: call(there[indices], values), read=reader(ours))
    (win, theirs), listed = window(bench, memory), indices.tolist()
    inbox, size = np.zeros((2, count), np.int64), count if fetches else 0

    def accumulate() -> Array:
        datatype, old = MPI.INT64_T.Create_indexed_block(1, listed).Commit(), np.empty(size, int)
        if fetches:
            win.Get_accumulate([values, MPI.INT64_T], [old, MPI.INT64_T], 1, (0, 1, datatype))
        else:
            win.Accumulate([values, MPI.INT64_T], 1, (0, 1, datatype))
        win.Flush(1)
        datatype.Free()
        return old

    def handle() -> Array | None:
        old = memory[inbox[0]] if fetches else None
        np.add.at(memory, inbox[0], inbox[1])
        return old

    if bench.transport != "tcp":
        verb = "Get_accumulate" if fetches else "Accumulate"
        yield on_first(verb, accumulate, read=reader(theirs))
    # On any transport, since a large datatype costs more than sending the indices.
    yield send_and_reply(
        lambda: np.concatenate((indices, values)),
        inbox,
        handle,
        lambda: np.empty(size, int),
        reader(memory),
    )
