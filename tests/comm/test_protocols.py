"""Protocol selection: as a pure function, and on the data path."""

import random
import tracemalloc

import numpy as np
import pytest
from counting import counted

import pgas
from pgas import _settings
from pgas._comm.protocols import ANY_SIZE, FRAGMENT, KEYS, Offer, Selector, build_table
from pgas._comm.wire import INLINE
from pgas_transports.interface import Costs, load

NAMES = ["short", "eager", "rendezvous", "pipeline"]
SIZES = range(300)


def made_up(seed):
    """Four offers whose lines cross, tie and end within `SIZES`. One carries any size."""
    rng = random.Random(seed)
    limits = [ANY_SIZE, *(rng.choice([ANY_SIZE, rng.randrange(250)]) for _ in range(3))]
    rng.shuffle(limits)
    step = rng.choice([1, 0.1, 1e-9])
    return rng, [
        Offer(name, rng.randrange(400) * step, rng.randrange(6) * step, limit)
        for name, limit in zip(NAMES, limits, strict=True)
    ]


def look_up(table, size):
    return [row for row in table if row.start <= size][-1]


def test_a_table_gives_the_cheapest_protocol_that_can_carry_each_size():
    for seed in range(150):
        _, offers = made_up(seed)
        table = build_table(offers, {})
        for size in SIZES:
            _, offer, configured = look_up(table, size)
            best = min(one.cost(size) for one in offers if size <= one.limit)
            assert size <= offer.limit
            assert offer.cost(size) <= best * (1 + 1e-12), (seed, size)
            assert not configured


def test_a_configured_protocol_is_used_from_its_threshold_and_not_below():
    for seed in range(150):
        rng, offers = made_up(seed)
        count = rng.randint(1, 4)
        thresholds = dict(zip(rng.sample(NAMES, count), rng.sample(SIZES, count), strict=True))
        table = build_table(offers, thresholds)
        for size in SIZES:
            _, offer, configured = look_up(table, size)
            able = [one for one in offers if size <= one.limit]
            reached = [one for one in able if thresholds.get(one.name, size + 1) <= size]
            assert configured == bool(reached)
            if reached:
                assert offer == max(reached, key=lambda one: thresholds[one.name])
            else:
                free = [one for one in able if one.name not in thresholds] or able
                assert offer in free
                assert offer.cost(size) <= min(one.cost(size) for one in free) * (1 + 1e-12)


def test_beyond_its_advised_size_a_protocol_is_used_only_on_request():
    offers = [Offer("eager", 0, 1, advised=100), Offer("rendezvous", 50, 2)]
    assert [(row.start, row.offer.name) for row in build_table(offers, {})] == [
        (0, "eager"),
        (101, "rendezvous"),
    ]
    assert look_up(build_table(offers, {"eager": 10}), 1000).offer.name == "eager"


def test_the_short_path_and_the_cache_agree_with_the_tables():
    rng = random.Random(0)
    for _ in range(60):
        costs = Costs(10 ** rng.uniform(-7, -2), 10 ** rng.uniform(6, 11))
        names = rng.sample(NAMES, rng.randrange(5))
        selector = Selector(costs, False, {name: (1 << rng.randrange(24)) - 1 for name in names})
        probes = [
            (size, key, look_up(table, size).offer.name)
            for key in KEYS
            for table in [selector.table(key)]
            for row in table
            for size in (max(row.start - 1, 0), row.start, row.start + 1)
        ]
        rng.shuffle(probes)
        for size, key, name in probes:
            assert selector.select(size, *key) == name


@pytest.mark.parametrize("text", ["64k", "64K", "64KB", "64 KiB", "0.0625M", "65536"])
def test_a_threshold_may_be_spelled_in_many_ways(text):
    assert _settings.load({"thresholds": f"eager={text}"}).thresholds == {"eager": 65536}


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("zcopy=1K", "short, eager, rendezvous, pipeline"),
        ("eager", "NAME=SIZE"),
        ("eager=-1", "such as 4096, 64K"),
        ("eager=", "such as 4096, 64K"),
        ("eager=1,eager=2", "twice"),
        ("direct=1K", "direct has no threshold"),
    ],
)
def test_a_bad_threshold_names_the_choices(text, advice):
    with pytest.raises(ValueError, match=advice):
        _settings.load({"thresholds": text})


async def transfer(key, size, remote):
    """Move `size` bytes in the way that `key` says, and check them. Gives the protocols used."""
    data = np.random.default_rng(size).integers(1, 256, size, np.uint8)
    step = 1 if key.dense else 2
    place, local = remote[: size * step : step], np.zeros(size * step, np.uint8)[::step]
    await pgas.rput(np.zeros(size * step + 1, np.uint8), remote)
    if key.operation == "get":
        await pgas.rput(data, place)
        with counted("protocol.") as used:
            await pgas.rget(place, local)
        assert np.array_equal(local, data)
        return used
    local[:] = data
    done = pgas.operation_cx.as_future()
    with counted("protocol.") as used:
        future = pgas.rput(
            local, place, cx=done | pgas.source_cx.as_buffered() if key.buffered else done
        )
        if key.buffered:
            local[:] = 0
        await future
    expected = np.zeros(size * step + 1, np.uint8)
    expected[:-1:step] = data
    assert np.array_equal(await pgas.rget(remote[: len(expected)]), expected)
    return used


async def check_sizes(sizes_of):
    """Rank 0 moves each of `sizes_of(table)` to rank 1. Each must go as its table says."""
    selector = Selector.of(load("tcp"), _settings.load().thresholds)
    remote = await pgas.broadcast(pgas.new_array(128 << 20, np.uint8), root=1)
    for key in KEYS if pgas.rank_me() == 0 else ():
        table = selector.table(key)
        for size in sizes_of(table):
            expected = look_up(table, size).offer.name
            assert await transfer(key, size, remote) == {expected: 1}, (key, size)


def around_thresholds(table):
    return [row.start + step for row in table[1:] for step in (-1, 0, 1)]


@pytest.mark.spmd(transports="tcp")
async def test_sizes_around_every_estimated_threshold():
    await check_sizes(around_thresholds)


@pytest.mark.spmd(transports="tcp", thresholds="eager=100,rendezvous=5000,pipeline=70000")
async def test_sizes_around_every_configured_threshold():
    def sizes(table):
        assert [(row.start, row.offer.name) for row in table] == list(
            zip([0, 100, 5000, 70000], NAMES, strict=True)
        )
        return around_thresholds(table)

    await check_sizes(sizes)


def awkward_sizes(table):
    edges = (1, 8, INLINE, FRAGMENT, 5 * FRAGMENT)
    return [edge + step for edge in edges for step in (-1, 0, 1)]


@pytest.mark.spmd(transports="tcp", thresholds="eager=0")
async def test_eager_carries_any_size():
    await check_sizes(awkward_sizes)


@pytest.mark.spmd(transports="tcp", thresholds="rendezvous=0", lanes=1)
async def test_rendezvous_carries_any_size():
    await check_sizes(awkward_sizes)


@pytest.mark.spmd(transports="tcp", thresholds="pipeline=0", lanes=3)
async def test_pipeline_carries_any_size():
    await check_sizes(awkward_sizes)


@pytest.mark.spmd(transports="shm", thresholds="rendezvous=0")
async def test_shared_memory_is_always_direct():
    remote = await pgas.broadcast(pgas.new_array(4 << 20, np.uint8), root=1)
    for key in KEYS if pgas.rank_me() == 0 else ():
        for size in (0, 8, 1 << 20):
            assert await transfer(key, size, remote) == {"direct": 1}


@pytest.mark.spmd(transports="tcp")
async def test_a_large_packed_transfer_needs_little_memory_on_either_rank():
    count = 4 << 20
    remote = await pgas.broadcast(pgas.new_array(2 * count), root=1)
    data = np.arange(count, dtype=np.float64)
    tracemalloc.start()
    try:
        await pgas.barrier()
        if pgas.rank_me() == 0:
            await pgas.rput(data, remote[::2])
            await pgas.rget(remote[::2], data[::-1])
        await pgas.barrier()
        assert tracemalloc.get_traced_memory()[1] < data.nbytes // 4
    finally:
        tracemalloc.stop()
    assert data[0] == (count - 1 if pgas.rank_me() == 0 else 0)
