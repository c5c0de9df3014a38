"""What each collective gives, against serial Python and numpy."""

import functools
import operator
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from counting import counted
from numpy_cases import ARRANGEMENTS, DTYPES, noise, raw

import pgas

everywhere = pytest.mark.spmd(ranks=[2, 5], transports=["shm", "tcp", "mixed"])
on_three = pytest.mark.spmd(ranks=3, transports=["shm", "tcp", "mixed"])

COUNTS = [0, 2, 253, 5000, 90_001]
"""Of 8-byte elements: empty, fewer than ranks, too many for the slots, streamed, and chunked."""


async def teams():
    """The world, and its ranks in an order in which nodes alternate."""
    return pgas.world(), await pgas.world().split(0, key=pgas.rank_me() % 2)


def same(got, wanted):
    if not isinstance(wanted, np.ndarray):
        return type(got) is type(wanted) and got == wanted
    alike = (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    return alike and got.flags.writeable and raw(got) == raw(wanted)


def all_same(got, wanted):
    return type(got) is list and len(got) == len(wanted) and all(map(same, got, wanted))


async def check_moves(team, value_of, root):
    """Every collective that moves values. `value_of(a, b)` is what rank `a` has for rank `b`."""
    me, ranks = team.rank_me(), range(team.rank_n())
    row = [value_of(me, other) for other in ranks]
    column = [value_of(other, me) for other in ranks]
    diagonal = [value_of(other, other) for other in ranks]
    broadcast, gathered, shared, scattered, swapped = await pgas.when_all(
        pgas.broadcast(row[me], root, team=team),
        pgas.gather(row[me], root, team=team),
        pgas.all_gather(row[me], team=team),
        pgas.scatter(row if me == root else None, root, team=team),
        pgas.all_to_all(row, team=team),
    )
    assert same(broadcast, diagonal[root])
    assert all_same(gathered, diagonal) if me == root else gathered is None
    assert all_same(shared, diagonal)
    assert same(scattered, column[root])
    assert all_same(swapped, column)
    if isinstance(row[me], np.ndarray):
        own = [broadcast, shared[me], scattered, swapped[me], *(gathered or ())]
        assert not any(np.may_share_memory(result, row[me]) for result in own)


async def check_reductions(team, value_of, op, root, serial=None):
    me, ranks = team.rank_me(), range(team.rank_n())
    values = [value_of(rank) for rank in ranks]
    prefixes = [functools.reduce(serial or op, values[: rank + 1]) for rank in ranks]
    everyone, one, inclusive, exclusive = await pgas.when_all(
        pgas.reduce_all(values[me], op, team=team),
        pgas.reduce_one(values[me], op, root, team=team),
        pgas.scan(values[me], op, team=team),
        pgas.scan(values[me], op, exclusive=True, team=team),
    )
    assert same(everyone, prefixes[-1])
    assert same(one, prefixes[-1] if me == root else None)
    assert same(inclusive, prefixes[me])
    assert same(exclusive, prefixes[me - 1] if me else None)
    assert same(values[me], value_of(me))


@everywhere
async def test_values_of_every_size_reach_their_ranks():
    for team in await teams():
        n = team.rank_n()
        for index, count in enumerate(COUNTS):
            # Lengths differ, so one collective carries both small values and large ones.
            await check_moves(team, lambda a, b: np.arange(count >> 3 * (b % 2)) * a + b, index % n)  # noqa: B023
        await check_moves(team, lambda a, b: {"from": a, "to": [b] * 20_000 * (a % 2)}, n - 1)
        await check_moves(team, lambda a, b: [None, 1.5, "s", np.float32(a), b"x"][b], n // 2)


@everywhere
async def test_reductions_of_every_size_equal_the_serial_ones():
    for team in await teams():
        for index, count in enumerate(COUNTS):
            root = index % team.rank_n()
            await check_reductions(team, lambda r: np.arange(count) * 7**r, operator.add, root)  # noqa: B023


@pytest.mark.trio
async def test_one_rank_is_a_team_too(pgas_job):
    for count in COUNTS:
        await check_moves(pgas.world(), lambda a, b: np.arange(count), 0)  # noqa: B023
        await check_reductions(pgas.world(), lambda r: np.arange(count), operator.add, 0)  # noqa: B023


@everywhere
async def test_an_op_need_not_commute():
    for team in await teams():
        last = team.rank_n() - 1
        await check_reductions(team, lambda r: [r], operator.add, last)
        await check_reductions(team, lambda r: str(r) * 40_000 ** (r % 2), operator.iadd, 0)
        await check_reductions(team, lambda r: np.array([[1, r], [r + 2, 3]]), np.matmul, last)


@on_three
async def test_ops_mean_what_they_do_serially():
    world = pgas.world()
    for op, ufunc in (min, np.minimum), (max, np.maximum), (operator.xor, np.bitwise_xor):
        await check_reductions(world, lambda r: np.array([r, 5 - r, r % 2]), op, 1, ufunc)
        await check_reductions(world, lambda r: 3 - r, op, 1)
    await check_reductions(world, lambda r: (r % 2, f"rank {r}"), max, 2)
    await check_reductions(world, lambda r: 2**80 + r, operator.mul, 0)
    await check_reductions(world, lambda r: [0, np.float64(0.5), 1.0][r], operator.add, 0)
    await check_reductions(world, lambda r: np.array([r, 0]), np.logical_or, 0)
    await check_reductions(world, lambda r: np.arange(9000) + r, lambda a, b: a + b, 1)
    total = await pgas.reduce_all(np.array([Fraction(1, 3)]))
    assert total.tolist() == [1]


@on_three
async def test_any_dtype_and_layout_moves_bit_for_bit():
    shapes = [(), (0, 3), (3, 2), (150, 230)]
    for index, dtype in enumerate(DTYPES):
        for shape in shapes[: 3 + index % 2]:

            def value_of(a, b, index=index, shape=shape, dtype=dtype):
                arrangement = ARRANGEMENTS[(index + a) % len(ARRANGEMENTS)]
                return noise(np.random.default_rng([a, b]), shape, dtype, arrangement)

            await check_moves(pgas.world(), value_of, index % 3)
    await check_moves(pgas.world(), lambda a, b: np.broadcast_to(a + b, (5000, 2)), 1)


@on_three
async def test_any_layout_reduces_into_any_out():
    me = pgas.rank_me()
    cases = [(t, np.add) for t in (">f8", "?", "f2", "i4", "c16")] + [("M8[ns]", np.maximum)]
    for index, (dtype, op) in enumerate(cases):
        for shape in (), (0, 3), (3, 2), (130, 100):
            rng = np.random.default_rng(index)
            values = [np.asarray(rng.integers(0, 9, shape)).astype(dtype) for _ in range(3)]
            if dtype == "M8[ns]":
                values[1].flat[:1] = np.datetime64("NaT", "ns")
            wanted = functools.reduce(op, values)
            own = noise(rng, shape, wanted.dtype if me else dtype, ARRANGEMENTS[(index + me) % 5])
            out = noise(rng, shape, dtype, ARRANGEMENTS[(index + 2 * me) % 5])
            own[...] = values[me]
            assert await pgas.reduce_all(own, op, out=out) is out
            np.testing.assert_array_equal(out, wanted)
            assert await pgas.broadcast(own, 1, out=out) is out
            np.testing.assert_array_equal(out, values[1])
            assert await pgas.reduce_all(own, op, out=own) is own
            np.testing.assert_array_equal(own, wanted)


@on_three
async def test_out_may_be_wider_than_the_input_or_overlap_it():
    for count in 3, 90_001:
        wide = np.empty(count)
        await pgas.reduce_one(np.ones(count, np.int32), root=2, out=wide)
        assert pgas.rank_me() != 2 or (wide == 3).all()
        line = np.arange(count + 1)
        await pgas.reduce_all(line[:-1], out=line[1:])
        assert (line[1:] == 3 * np.arange(count)).all()
    assert (await pgas.reduce_all(2, out=np.empty(1))).tolist() == [6.0]


@everywhere
async def test_floats_have_the_same_bits_on_every_rank_and_every_time():
    rng = np.random.default_rng(pgas.rank_me())
    for count in 7, 3000, 40_000:
        own = rng.normal(size=count) * 10.0 ** rng.integers(-8, 8, count)
        own[0] = np.inf * (-1) ** pgas.rank_me()  # Which must not raise where warnings do.
        sums = await pgas.when_all(*(pgas.reduce_all(own) for _ in range(3)))
        everyones = await pgas.all_gather({total.tobytes() for total in sums})
        assert len(set().union(*everyones)) == 1


@on_three
async def test_many_collectives_may_be_in_flight_on_several_teams():
    me, other = pgas.rank_me(), await pgas.world().dup()
    futures = {}
    for team in (pgas.world(), other)[:: -1 if me else 1]:
        futures[team] = [
            start
            for i in range(60)
            for start in (
                pgas.barrier(team=team),
                pgas.reduce_all(np.full(1 + 3000 * (i % 7 == 0), i), team=team).then(np.max),
                pgas.broadcast((i, me), i % 3, team=team),
                pgas.reduce_all([i], team=team),
            )
        ]
    wanted = tuple(value for i in range(60) for value in (None, 3 * i, (i, i % 3), [i] * 3))
    for started in futures.values():
        assert await pgas.when_all(*started) == wanted


@pytest.mark.spmd(ranks=2, transports=["shm", "tcp"])
async def test_a_root_cannot_get_far_ahead():
    if pgas.rank_me():
        await pgas.until(lambda: AHEAD)
    futures = [pgas.broadcast(i) for i in range(1100)]
    if not pgas.rank_me():
        await futures[1000]
        assert not all(future.ready() for future in futures)
        pgas.rpc_ff(1, go_ahead)
    assert await pgas.when_all(*futures) == tuple(range(1100))
    AHEAD.clear()


AHEAD = []


def go_ahead():
    AHEAD.append(True)


@pytest.mark.spmd(ranks=5, transports=["shm", "tcp", "mixed"])
async def test_a_large_reduction_holds_and_sends_a_small_multiple_of_its_data():
    own, out = np.ones(1 << 18), np.empty(1 << 18)
    tracemalloc.start()
    try:
        with counted() as changes:
            await pgas.reduce_all(own, out=out)
        assert tracemalloc.get_traced_memory()[1] < 0.75 * own.nbytes
    finally:
        tracemalloc.stop()
    assert (out == 5).all()
    assert changes["bytes_sent"] < 2.5 * own.nbytes
    with counted() as changes:
        await pgas.broadcast(own, 1, out=out)
    assert (out == 1).all()
    assert changes["bytes_sent"] < 3.1 * own.nbytes


@pytest.mark.spmd(ranks=3, transports=["shm", "mixed"])
async def test_collectives_work_when_shared_memory_for_them_runs_out():
    from pgas._memory import space

    with_slots = await pgas.world().dup()
    if pgas.rank_me() == 1:
        for power in range(24, 6, -1):
            space.current().reserve(1 << power)
    for team in with_slots, await pgas.world().dup():
        await pgas.barrier(team=team)
        for count in COUNTS:
            await check_reductions(team, lambda r: np.arange(count) + r, operator.add, 1)  # noqa: B023


@on_three
async def test_scalars_keep_their_type_and_fold_as_they_do_serially():
    world = pgas.world()
    for code in "?bBhHiIlLqQefdgFDG":
        kind = np.dtype(code).type
        await check_moves(world, lambda a, b: kind(a + b), 1)  # noqa: B023
        await check_reductions(world, lambda r: kind(r + 1), operator.mul, 2)  # noqa: B023
        total = await pgas.reduce_all(np.ones(5, kind))
        assert (total.dtype, total.tolist()) == (kind, [kind(3)] * 5)
    await check_moves(world, lambda a, b: [True, -(2**200), np.timedelta64(a, "s")][b], 0)
    await check_reductions(world, lambda r: 2**63 - 1, operator.add, 0)
    await check_reductions(world, lambda r: r == 1, operator.or_, 1)


@pytest.mark.spmd(ranks=2, transports=["shm", "tcp"])
async def test_a_root_sends_few_medium_values_unasked():
    go, values = pgas.DistObject(pgas.Promise()), [np.full(10_000, i) for i in range(40)]
    if pgas.rank_me():
        await go.value.get_future()
    with counted() as changes:
        futures = [pgas.broadcast(value) for value in values]
    if not pgas.rank_me():
        await pgas.rpc(1, lambda go: go.value.fulfill_anonymous(), go)
        assert changes["bytes_sent"] < 17 * values[0].nbytes
    assert all_same(list(await pgas.when_all(*futures)), values)
