"""Random operations from several tasks and threads of 4 ranks, checked against a serial model.

Each worker has a patch of every rank's memory to itself, and a plain copy of each, to which it
applies its operations in program order. It leaves them in flight, and orders them only where they
overlap. `SOAK_ROUNDS` makes the test longer, and `SOAK_SEED` makes it different.
"""

import os
import sys
from collections import Counter
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
import trio

import pgas

ROUNDS = int(os.environ.get("SOAK_ROUNDS", "2"))
SEED = int(os.environ.get("SOAK_SEED", "0"))
RANKS, WORKERS, STEPS = 4, 4, 100
PATCH = 200_000  # Elements: several fragments of a pipeline.

soak = partial(
    pytest.mark.spmd, ranks=RANKS, transports=["shm", "tcp", "mixed"], timeout=60 + 5 * ROUNDS
)


class Flight(NamedTuple):
    """An operation that may not have taken effect yet."""

    rank: int
    span: range
    future: pgas.Future
    fenceable: bool


class Tally:
    """What has arrived at one rank."""

    def __init__(self):
        self.calls = Counter()
        self.signals = 0


def count_call(tally, sender, serial, padding):
    assert tally.value.calls[sender] == serial
    tally.value.calls[sender] += 1


def count_signal(tally):
    tally.value.signals += 1


def read(view):
    return view.local()


async def read_later(view):
    await trio.lowlevel.checkpoint()
    return await pgas.rget(view)


def assert_equal(actual, expected):
    assert np.array_equal(actual, expected)


class Worker:
    """Its operations are generators, which yield each future that has to be waited for."""

    def __init__(self, name, patches, counters, tally):
        self.name, self.patches, self.counters, self.tally = name, patches, counters, tally
        self.random = np.random.default_rng([SEED, *name])
        self.model = np.zeros((RANKS, PATCH), np.int64)
        self.flights = []
        self.checks = []
        self.tickets = [[] for _ in range(RANKS)]
        self.calls = np.zeros(RANKS, int)
        self.signals = np.zeros(RANKS, int)

    def choose(self, *options):
        return options[self.random.integers(len(options))]

    def size(self, most):
        return int(most ** self.random.random())

    def span(self, size):
        start = self.size(PATCH - size + 1) - 1  # Mostly low, so that many overlap.
        return range(start, start + size)

    def key(self, span):
        """A contiguous, strided or indexed part of `span`."""
        indices = self.random.integers(span.start, span.stop, min(len(span), 3000))
        return self.choose(*(slice(span.start, span.stop, step) for step in (1, 1, 3)), indices)

    def values(self, rank, key):
        return self.random.integers(-(2**40), 2**40, self.model[rank, key].size)

    def order(self, rank, span):
        """See that the next operation follows those that it overlaps."""
        earlier = [
            flight
            for flight in self.flights
            if flight.rank == rank
            and max(flight.span.start, span.start) < min(flight.span.stop, span.stop)
        ]
        means = self.choose("fence", "fence", "fence", "flush", "futures")
        if earlier and means == "fence":
            pgas.fence()
        elif earlier and means == "flush":
            yield pgas.flush(self.choose(rank, None))
        for flight in earlier:
            if means == "futures" or not flight.fenceable:
                yield flight.future

    def launch(self, rank, span, future, *expected, fenceable=True):
        self.flights.append(Flight(rank, span, future, fenceable))
        self.checks.append(
            future.then(partial(assert_equal, expected=expected[0].copy())) if expected else future
        )

    def put(self, rank, span):
        yield from self.order(rank, span)
        key, cx = self.key(span), pgas.operation_cx.as_future()
        values = self.model[rank, key] = self.values(rank, key)
        if self.choose(True, False):
            cx |= pgas.remote_cx.as_rpc(count_signal, self.tally)
            self.signals[rank] += 1
        if buffered := self.choose(True, False):
            cx |= pgas.source_cx.as_buffered()
        self.launch(rank, span, pgas.rput(values, self.patches[rank][key], cx=cx))
        if buffered:
            values[:] = -1

    def get(self, rank, span):
        yield from self.order(rank, span)
        key = self.key(span)
        self.launch(rank, span, pgas.rget(self.patches[rank][key]), self.model[rank, key])

    def word(self, rank, span):
        """The scalar forms, back to back."""
        span, value = span[:1], int(self.random.integers(2**40))
        yield from self.order(rank, span)
        p = self.patches[rank] + span.start
        self.launch(rank, span, pgas.rput(value, p))
        pgas.fence()
        self.launch(rank, span, pgas.atomic.fetch_add(p, 1), np.int64(value))
        pgas.fence()
        self.model[rank, span.start] = value + 1
        self.launch(rank, span, pgas.rget(p), np.int64(value + 1))

    def update(self, rank, span):
        yield from self.order(rank, span)
        key = self.key(span)
        values = self.values(rank, key)
        atomic, ufunc = self.choose(
            (pgas.atomic.add, np.add),
            (pgas.atomic.max, np.maximum),
            (pgas.atomic.bit_xor, np.bitwise_xor),
        )
        ufunc.at(self.model[rank], key, values)
        self.launch(rank, span, atomic(self.patches[rank][key], values))

    def copy(self, rank, span):
        origin, source = self.random.integers(RANKS), self.span(len(span))
        yield from self.order(origin, source)
        yield from self.order(rank, span)
        self.model[rank, span.start : span.stop] = self.model[origin, source.start : source.stop]
        future = pgas.copy(
            self.patches[origin] + source.start, self.patches[rank] + span.start, len(span)
        )
        self.launch(origin, source, future)
        self.launch(rank, span, future)

    def call(self, rank, span):
        yield from self.order(rank, span)
        key = slice(span.start, span.stop)
        future = pgas.rpc(rank, self.choose(read, read_later), self.patches[rank][key])
        self.launch(rank, span, future, self.model[rank, key], fenceable=False)

    def notify(self, rank, span):
        for _ in range(self.size(10)):
            padding = bytes(self.size(100_000))
            pgas.rpc_ff(rank, count_call, self.tally, self.name, int(self.calls[rank]), padding)
            self.calls[rank] += 1
        yield pgas.make_future()

    def take_ticket(self, rank, span):
        """The one word that every worker of every rank contends for."""
        self.tickets[rank].append((yield pgas.atomic.fetch_add(self.counters[rank], 1)))

    def round(self):
        operations = self.put, self.get, self.word, self.update, self.copy, self.call
        for _ in range(STEPS):
            operation = self.choose(*operations, self.notify, self.take_ticket)
            yield from operation(self.choose(*range(RANKS)), self.span(self.size(PATCH)))
            self.flights = [flight for flight in self.flights if not flight.future.ready()]
        yield pgas.when_all(*self.checks)
        self.checks.clear()
        for patch, expected in zip(self.patches, self.model, strict=True):
            assert_equal((yield pgas.rget(patch[:PATCH])), expected)


async def as_task(worker):
    steps, value = worker.round(), None
    while (future := resume(steps, value)) is not None:
        value = await future


def as_thread(worker):
    steps, value = worker.round(), None
    while (future := resume(steps, value)) is not None:
        value = future.wait()


def resume(steps, value):
    try:
        return steps.send(value)
    except StopIteration:
        return None


async def collectives(random):
    """Every rank draws the same numbers, and so knows what the others contribute."""
    me, checks = pgas.rank_me(), []
    for _ in range(STEPS // 4):
        data = random.integers(1000, size=(RANKS, int(50_000 ** random.random())))
        root = random.integers(RANKS)
        start, expected = [
            (pgas.barrier, None),
            (partial(pgas.broadcast, data[me], root), data[root]),
            (partial(pgas.reduce_all, data[me]), data.sum(axis=0)),
            (
                partial(pgas.reduce_one, data[me], max, root),
                data.max(axis=0) if me == root else None,
            ),
            (partial(pgas.scan, data[me]), data.cumsum(axis=0)[me]),
            (partial(pgas.all_gather, data[me]), data),
            (partial(pgas.all_to_all, list(data + me)), [data[me] + r for r in range(RANKS)]),
        ][random.integers(7)]
        checks.append(start().then(partial(assert_equal, expected=expected)))
        if random.random() < 0.5:
            await checks[-1]
    await pgas.when_all(*checks)


async def run_soak():
    me, tally = pgas.rank_me(), pgas.DistObject(Tally())
    heaps = await pgas.all_gather(pgas.new_array(RANKS * WORKERS * PATCH, np.int64))
    counters = await pgas.all_gather(pgas.new_array(1, np.int64))
    workers = [
        Worker((me, index), [p + (me * WORKERS + index) * PATCH for p in heaps], counters, tally)
        for index in range(WORKERS)
    ]
    common = np.random.default_rng(SEED)
    for _ in range(ROUNDS):
        async with pgas.background_progress(), trio.open_nursery() as nursery:
            nursery.start_soon(collectives, common)
            for task, thread in zip(workers[::2], workers[1::2], strict=True):
                nursery.start_soon(as_task, task)
                nursery.start_soon(trio.to_thread.run_sync, as_thread, thread)
        await pgas.quiesce()
        arrived = [tally.value.calls.total(), tally.value.signals]
        sent = await pgas.reduce_all(sum(np.array([w.calls, w.signals]) for w in workers))
        assert arrived == sent[:, me].tolist()
        await pgas.barrier()

    drawn = [[t for worker in workers for t in worker.tickets[rank]] for rank in range(RANKS)]
    tickets = sorted(ticket for part in await pgas.all_to_all(drawn) for ticket in part)
    assert tickets == list(range(counters[me].local()[0]))


@soak()
async def test_random_operations_agree_with_a_serial_model():
    await run_soak()


@soak(progress_thread=True, lanes=3, thresholds="eager=64,rendezvous=1K,pipeline=16K")
async def test_they_agree_with_every_protocol_and_threads_that_switch_often():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        await run_soak()
    finally:
        sys.setswitchinterval(usual)
