"""For any shape, key and dtype, a transfer equals the same assignment on a local array.

Rank 0 draws the examples, and blocks on each future; the others serve it.
"""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy_cases import ARRANGEMENTS, DTYPES, noise, peak_memory, same_values, seeded
from owners import array_on, contents, everywhere, ranks

import pgas

shapes = hnp.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4)
generators = st.integers(0, 2**16).map(np.random.default_rng)
dtypes = st.sampled_from(DTYPES)
arrangements = st.sampled_from(ARRANGEMENTS)


def keys(shape):
    kinds = [hnp.basic_indices(shape, allow_newaxis=True), hnp.arrays(bool, shape)]
    if shape and 0 not in shape:
        results = hnp.array_shapes(max_dims=2, min_side=0, max_side=4)
        kinds.append(hnp.integer_array_indices(shape, result_shape=results))
    return st.one_of(kinds)


def assign(model, places, values):
    """numpy's own assignment leaves the winner of a repeated index to the memory layout."""
    for place, index in zip(np.ravel(places), np.ndindex(values.shape), strict=True):
        model.reshape(-1)[place] = values[index]


@seeded(120)
@given(shapes, dtypes, arrangements, generators, st.data())
def check_views(shape, dtype, arrangement, rng, data):
    key = data.draw(keys(shape))
    start = noise(rng, shape, dtype)
    places = np.arange(start.size).reshape(shape)[key]
    selected = np.shape(places)
    source = noise(rng, selected[data.draw(st.integers(0, len(selected))) :], dtype, arrangement)
    model = start.copy()
    assign(model, places, np.broadcast_to(source, selected))
    for rank in ranks():
        p, q = array_on(rank, start).wait(), array_on((rank + 1) % 3, start).wait()
        view, out = p.reshape(*shape or [()])[key], noise(rng, selected, dtype, arrangement)
        got = pgas.rget(view).wait()
        assert np.shape(got) == selected
        assert same_values(np.array(got, dtype), start.reshape(-1)[np.array(places), ...])
        assert same_values(pgas.rget(view, out).wait(), np.array(got, dtype))
        pgas.rput(source, view).wait()
        assert same_values(contents(p).wait(), model.reshape(-1))
        count = 1 if isinstance(view, pgas.GlobalPtr) else None
        pgas.copy(view, q.reshape(*shape or [()])[key], count).wait()
        assert same_values(contents(q).wait(), model.reshape(-1))


def cut(flat, rng):
    """`flat` as a list of views, some of them empty."""
    return np.split(flat, np.sort(rng.integers(0, flat.size + 1, rng.integers(4))))


@seeded(80)
@given(st.integers(0, 5), st.booleans(), dtypes, arrangements, generators)
def check_runs(runs, regular, dtype, arrangement, rng):
    size, length = 12, int(rng.integers(4))
    lengths = np.full(runs, length) if regular else rng.integers(0, 5, runs)
    starts = rng.integers(0, size - 4, runs)
    places = [place for a, n in zip(starts, lengths, strict=True) for place in range(a, a + n)]
    start, source = noise(rng, [size], dtype), noise(rng, [len(places)], dtype, arrangement)
    model = start.copy()
    assign(model, np.array(places, int), source)
    put, get = (
        (pgas.rput_regular, pgas.rget_regular)
        if regular
        else (pgas.rput_irregular, pgas.rget_irregular)
    )
    for rank in ranks():
        p = array_on(rank, start).wait()
        ways = [(p[starts], length if regular else lengths)]
        if runs:
            ways.append(([p + a for a in starts], length if regular else lengths.tolist()))
        if runs and not regular:
            ways.append(([p[a : a + n] for a, n in zip(starts, lengths, strict=True)],))
        way = ways[rng.integers(len(ways))]
        assert same_values(get(*way).wait(), start[places])
        flat = noise(rng, [len(places)], dtype, arrangement)
        out = cut(flat, rng) if rng.integers(2) else flat
        assert get(*way, out=out).wait() is out
        assert same_values(flat, start[places])
        put(cut(source, rng) if rng.integers(2) else source, *way).wait()
        assert same_values(contents(p).wait(), model)


@pytest.mark.parametrize("check", ["check_views", "check_runs"])
@everywhere
async def test_transfers_equal_local_assignments(check):
    if pgas.rank_me() == 0:
        globals()[check]()
    await pgas.barrier()


@everywhere
async def test_arrays_convert_in_both_directions_exactly_where_the_cast_is_safe():
    kinds = ["?", "u1", "i4", ">i4", "i8", "f2", "f8", ">f8", "c16", "S3", "U5", "M8[D]", "M8[s]"]
    for there in kinds:
        p = await array_on(0, np.zeros(4, there))
        for here in kinds:
            values = np.array([1, 0, 1, 1]).astype("?" if here == "?" else "u1").astype(here)
            if here.startswith("M"):
                values[1] = "NaT"
            if np.can_cast(here, there, "safe"):
                await pgas.rput(values[::-1], p[::-1])
                assert same_values(await contents(p), values.astype(there)), (here, there)
            else:
                with pytest.raises(TypeError, match="without loss"):
                    pgas.rput(values, p)
            if np.can_cast(there, here, "safe"):
                assert same_values(await pgas.rget(p, values), (await contents(p)).astype(here))
            else:
                with pytest.raises(TypeError, match="without loss"):
                    pgas.rget(p, values)


COUNT = 400_000
LARGE = {
    "contiguous": lambda rng: np.s_[:],
    "strided": lambda rng: np.s_[::-2],
    "indexed": lambda rng: rng.permutation(COUNT),
    "masked": lambda rng: rng.random(COUNT) < 0.5,
}


@pytest.mark.spmd(ranks=2, transports=["shm", "tcp"])
async def test_large_transfers_are_exact_and_need_a_small_multiple_of_their_data():
    def bounded(start, nbytes):
        futures = []
        assert peak_memory(lambda: futures.append(start()) or futures[0].wait()) < 4 * nbytes
        return futures[0].result()

    rng, model = np.random.default_rng(0), np.zeros(COUNT)
    if pgas.rank_me() == 0:
        p, q = await array_on(1, model), await array_on(1, model)
        for name, draw in LARGE.items():
            key = draw(rng)
            source = rng.random(model[key].size).astype("f4")[::-1]
            model[key], nbytes = source, 8 * source.size
            bounded(lambda key=key, source=source: pgas.rput(source, p[key]), nbytes)
            assert np.array_equal(await contents(p), model), name
            assert np.array_equal(bounded(lambda key=key: pgas.rget(p[key]), nbytes), source)
            bounded(lambda key=key: pgas.copy(p[key], q), nbytes)
            assert np.array_equal((await contents(q))[: source.size], source), name

        starts = rng.permutation(COUNT // 8) * 8
        lengths = rng.integers(0, 9, len(starts))
        source = rng.random(lengths.sum())
        bounded(lambda: pgas.rput_irregular(source, p[starts], lengths), source.nbytes)
        got = bounded(lambda: pgas.rget_irregular(p[starts], lengths), source.nbytes)
        assert np.array_equal(got, source)
    await pgas.barrier()


@pytest.mark.spmd(ranks=2, transports=["shm", "tcp"])
async def test_a_few_elements_far_apart_cost_neither_memory_nor_a_message_each():
    side = 4000
    p = await pgas.rpc(1 - pgas.rank_me(), pgas.new_array, side * side)
    await pgas.barrier()
    if pgas.rank_me() == 0:
        starts = np.arange(0, side * side, side * 20)
        values = np.arange(float(len(starts)))
        for start in [
            lambda: pgas.rput(values, p.reshape(side, side)[::20, 0]),
            lambda: pgas.rput(values, p[starts]),
            lambda: pgas.rput_regular(values, p[starts], 1),
            lambda: pgas.rput_irregular(values, p[starts], np.ones(len(starts), int)),
            lambda: pgas.rget_regular(p[starts], 3),
        ]:
            before = pgas.stats()["messages_sent"]
            assert peak_memory(lambda start=start: start().wait()) < 100_000
            assert pgas.stats()["messages_sent"] - before <= 2
        assert np.array_equal(await pgas.rget(p[starts]), values)
    await pgas.barrier()
