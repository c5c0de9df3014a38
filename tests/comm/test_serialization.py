"""Arrays and objects arrive as they were sent, as arguments and as results."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy_cases import ARRANGEMENTS, DTYPES, noise, peak_memory, same_values, seeded
from owners import everywhere, ranks

import pgas


def echo_if_usable(array):
    assert array.flags.writeable
    assert array.flags.aligned
    return array


@seeded(120)
@given(
    hnp.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4) | st.just((70, 300)),
    st.sampled_from(DTYPES),
    st.sampled_from([*ARRANGEMENTS, "broadcast", "read-only"]),
)
def check_arrays(shape, dtype, arrangement):
    rng = np.random.default_rng(0)
    if arrangement == "broadcast":
        array = np.broadcast_to(noise(rng, shape[1:], dtype), shape)
    else:
        array = noise(rng, shape, dtype, arrangement)
        array.flags.writeable = arrangement != "read-only"
    for rank in ranks():
        bare = pgas.rpc(rank, echo_if_usable, array)
        nested = pgas.rpc(rank, lambda _, box: echo_if_usable(*box["in"]), b"odd", {"in": [array]})
        captured = pgas.rpc(rank, lambda: echo_if_usable(array))
        for got in pgas.when_all(bare, nested, captured).wait():
            assert type(got) is np.ndarray
            assert same_values(echo_if_usable(got), array)
            assert not np.shares_memory(got, array)


@everywhere
async def test_arrays_of_any_dtype_and_layout_arrive_equal_and_writable():
    if pgas.rank_me() == 0:
        check_arrays()
    await pgas.barrier()


@everywhere
async def test_unusual_arrays_keep_their_class_and_contents():
    read_only = np.arange(3).view(np.recarray)
    read_only.flags.writeable = False
    for array in [
        np.array([{"a": 1}, None], object),
        np.array([(1, [2])], "i4,O"),
        np.array(["2020-01-01", "NaT"], "M8[D]"),
        np.array([1, "NaT"], ">m8[s]"),
        np.array([1.5], np.longdouble),
        np.empty(3, []),
        np.ma.masked_array([1, 2], [True, False]),
        np.rec.array([(1, 2.5)], "i4,f8"),
        read_only,
    ]:
        for rank in ranks():
            got = await pgas.rpc(rank, echo_if_usable, array)
            assert (type(got), got.dtype, repr(got)) == (type(array), array.dtype, repr(array))


@everywhere
async def test_shared_references_and_cycles_survive_and_arrays_stay_apart():
    def inspect(cycle, first, again, second):
        first[:] = 0
        return cycle[0] is cycle, first is again, second.tolist()

    cycle, array = [], np.arange(1, 4, dtype="u1")
    cycle.append(cycle)
    for rank in ranks():
        assert await pgas.rpc(rank, inspect, cycle, array, array, array[1:]) == (True, True, [2, 3])


@everywhere
async def test_plain_values_keep_their_exact_types_at_every_limit():
    deep = ()
    for _ in range(40):
        deep = (deep,)
    edges = [sign * (1 << bits) + by for bits in (6, 63, 64) for sign in (1, -1) for by in (-1, 0)]
    scalars = [np.dtype(char).type(1) for char in "?bBhHiIlLqQefdgFD"]
    words = ["", "é\ud800", "x" * 16380, b"", b"x" * 20000]
    boxes = [deep, [[] for _ in range(70)], list(range(2000)), {(1, "a"): {None: [True, 1.0]}}]
    for value in [*edges, *scalars, *words, *boxes, -0.0, complex(-0.0, float("inf")), False]:
        for rank in ranks():
            got = await pgas.rpc(rank, lambda value: value, value)
            assert (type(got), repr(got)) == (type(value), repr(value))


@everywhere
async def test_pointers_and_views_name_the_same_memory_on_arrival():
    p = pgas.new_array(6, ">i2")
    p.local()[:] = range(6)
    for rank in ranks():
        assert await pgas.rpc(rank, lambda p: p + 1, p) == p + 1
        for view, expected in [(p.reshape(2, 3).T[1], [1, 4]), (p[[5, 0]], [5, 0])]:
            assert (await pgas.rpc(rank, pgas.rget, view)).tolist() == expected


@pytest.mark.spmd(ranks=2, transports=["shm", "tcp"])
async def test_a_large_array_is_copied_once_on_each_side():
    array = np.ones(1 << 20)
    if pgas.rank_me() == 0:
        for call in [(len, [array]), (np.sum, array[::-1]), (np.ones, array.size)]:
            peak = peak_memory(lambda call=call: pgas.rpc(1, *call).wait())
            assert peak < 1.5 * array.nbytes
    await pgas.barrier()
