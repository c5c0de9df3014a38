import itertools

import numpy as np
import pytest
from owners import array_on, arrays_on_each, contents, everywhere, listed

import pgas
from pgas import atomic

TYPES = ["i4", "u4", "i8", "u8", "f4", "f8"]
ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}
BITWISE = {"bit_and": np.bitwise_and, "bit_or": np.bitwise_or, "bit_xor": np.bitwise_xor}


def operations(dtype):
    """Each plain form, its fetching form, and the ufunc or function that they equal."""
    yield atomic.store, atomic.exchange, lambda old, x: x
    for name, ufunc in (ARITHMETIC if dtype.kind == "f" else ARITHMETIC | BITWISE).items():
        yield getattr(atomic, name), getattr(atomic, f"fetch_{name}"), ufunc


def extremes(dtype):
    if dtype.kind == "f":
        return np.array([1.5, -2.25, 0.1, np.inf, 3], dtype)
    limits = np.iinfo(dtype)
    return np.array([3, limits.max, limits.min, limits.max - 6, 10], dtype)


@pytest.mark.parametrize("dtype", TYPES)
@everywhere
async def test_each_operation_equals_numpys_and_integers_wrap(dtype):
    dtype = np.dtype(dtype)
    values = extremes(dtype)
    indices = [1, 3, 1, 0, 1]
    target = 0  # Which is itself, a node-mate and a stranger to the three ranks.
    for plain, fetching, combine in operations(dtype):
        model, olds = values.copy(), []
        with np.errstate(all="ignore"):
            for index, x in zip(indices, values, strict=True):
                olds.append(model[index])
                model[index] = combine(model[index], x)
        pointers = await pgas.when_all(*(array_on(target, values) for _ in range(4)))
        for index, x, old in zip(indices, values.tolist(), olds, strict=True):
            assert await plain(pointers[0] + index, x) is None
            got = await fetching(pointers[1] + index, x)
            assert (type(got), repr(got)) == (dtype.type, repr(old))
        assert await plain(pointers[2][indices], values) is None
        got = await fetching(pointers[3][indices], values)
        assert got.dtype == dtype
        np.testing.assert_array_equal(got, olds)
        for p in pointers:
            np.testing.assert_array_equal(await contents(p), model, plain.__name__)
            np.testing.assert_array_equal(await atomic.load(p + 1), model[1])


@everywhere
async def test_compare_exchange_stores_only_on_a_match_and_gives_the_old_value():
    for dtype in TYPES:
        for p in await arrays_on_each(np.array([1, 2], dtype)):
            assert await atomic.compare_exchange(p, 2, 9) == 1
            assert await atomic.compare_exchange(p, expected=1, desired=5) == 1
            old = await atomic.compare_exchange(p[[0, 0, 1, 1]], [5, 6, 0, 2], [6, 7, 8, 9])
            assert (old.tolist(), await listed(p)) == ([5, 6, 2, 2], [7, 9])


@everywhere
async def test_min_and_max_propagate_nan():
    for p in await arrays_on_each([1.0, np.nan, 1.0, np.nan]):
        for cell, update in [(p, atomic.min), (p + 2, atomic.max)]:
            await update(cell, np.nan)
            await update(cell + 1, 1.0)
        assert np.isnan(await contents(p)).all()


@everywhere
async def test_an_operand_is_broadcast_to_a_view_whose_shape_the_result_has():
    model = np.arange(12).reshape(3, 4)
    for p in await arrays_on_each(model):
        view, expected = p.reshape(3, 4)[::-1, 1::2].T, model[::-1, 1::2].T
        assert (await atomic.fetch_add(view, [[10], [20]])).tolist() == expected.tolist()
        await atomic.add(view, np.array([1, 2, 3], ">i2")[::-1])
        await atomic.sub(view, 1)
        assert (await atomic.load(view)).tolist() == (
            np.add(expected, [[12, 11, 10], [22, 21, 20]])
        ).tolist()


@everywhere
async def test_a_histogram_is_one_operation_with_every_repeat_counted():
    indices = np.random.default_rng(1).integers(0, 50, 100_000)
    bins = await pgas.broadcast(pgas.new_array(50, int))
    before = pgas.stats()
    await atomic.add(bins[indices], 1)
    after = pgas.stats()
    assert sum(after[name] - before[name] for name in after if name.startswith("protocol.")) == 1
    await pgas.barrier()
    assert await listed(bins) == (3 * np.bincount(indices)).tolist()


@pytest.mark.spmd(ranks=4, transports=["shm", "tcp", "mixed"])
async def test_atomics_are_atomic_against_each_other_whichever_way_they_came():
    rounds, burst = 50, np.zeros(200, int)
    counter, total, guarded = await pgas.broadcast(
        (pgas.new_array(1, int), pgas.new_array(1), pgas.new_array(1, "u4"))
    )
    tickets = []
    for _ in range(rounds):
        tickets.append(await atomic.fetch_add(counter, 1))
        tickets.extend(await atomic.fetch_add(counter[burst], 1))
        await atomic.add(total[burst], 0.5)
        guess = 0
        while (found := await atomic.compare_exchange(guarded, guess, guess + 1)) != guess:
            guess = found
    everyones = sorted(itertools.chain(*await pgas.all_gather(np.array(tickets))))
    assert everyones == list(range(4 * rounds * 201))
    assert (await atomic.load(total), await atomic.load(guarded)) == (400 * rounds, 4 * rounds)
