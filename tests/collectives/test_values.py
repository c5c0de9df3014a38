"""Values that an easy implementation gets wrong in silence, and results that land in `out`."""

import dataclasses
import enum
import math
import operator
import tempfile
import warnings

import numpy as np
import pytest
import trio

import pgas

everywhere = pytest.mark.spmd(ranks=3, transports=["shm", "tcp", "mixed"])

LENGTHS = 2, 40_000
"""Inside a label, and as a body."""


@everywhere
async def test_a_scalar_nan_wins_min_and_max_whichever_rank_holds_it():
    me, n = pgas.rank_me(), pgas.rank_n()
    for holder in range(n):
        for op in min, max:
            for kind in float, np.float32:
                x = kind("nan" if me == holder else me)
                assert math.isnan(await pgas.reduce_all(x, op))
                assert math.isnan((await pgas.reduce_all((x, me), op))[0])
                assert math.isnan(await pgas.reduce_scatter([x] * n, op))
                assert math.isnan(await pgas.scan(x, op)) == (me >= holder)
                assert math.isnan(await pgas.scan(x, op, exclusive=True) or 0) == (me > holder)
                assert math.isnan(await pgas.reduce_one(x, op, 1) or 0) == (me == 1)


@everywhere
async def test_array_subclasses_reduce_as_arrays():
    class Tagged(np.ndarray):
        pass

    me = pgas.rank_me()
    with tempfile.NamedTemporaryFile() as file:
        mapped = np.memmap(file, float, "w+", shape=2)
        mapped[:] = me, -me
        value = [mapped, np.array(mapped), np.array(mapped).view(Tagged)][me]
        for op, wanted in (max, [2, 0]), (min, [0, -2]), (operator.add, [3, -3]):
            total = await pgas.reduce_all(value, op)
            assert type(total) is np.ndarray
            assert total.tolist() == wanted
        assert await pgas.reduce_all(mapped, out=mapped) is mapped
        assert mapped.tolist() == [3, -3]


@everywhere
async def test_a_mask_is_kept_or_refused():
    me = pgas.rank_me()
    value = np.ma.array([me, me], mask=[False, me == 1])
    assert (await pgas.reduce_all(value)).tolist() == [3, None]
    assert (await pgas.reduce_all(value, max)).tolist() == [2, None]
    with pytest.raises(TypeError, match="mask"):
        pgas.reduce_all(value, out=np.zeros(2, int))
    with pytest.raises(TypeError, match="mask"):
        await pgas.all_gather(value, out=np.zeros(6, int))


@everywhere
async def test_a_narrow_sum_into_a_wider_out_warns():
    value = np.array([200], np.uint8)
    with pytest.warns(RuntimeWarning, match=r"uint8.*astype\(np.int64\)") as caught:
        await pgas.reduce_all(value, out=np.zeros(1, np.int64))
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        await pgas.reduce_all(value, max, out=np.zeros(1, np.int64))
        await pgas.reduce_all(value, out=value)
        await pgas.reduce_all(value.astype(np.int32), out=np.zeros(1, np.int64))


@everywhere
async def test_colors_of_a_local_class_are_equal_after_travelling():
    class Role(enum.Enum):
        EVEN, ODD = range(2)

    @dataclasses.dataclass(frozen=True)
    class Place:
        role: Role

    role = Role(pgas.rank_me() % 2)
    for color in role, Place(role), ("row", role):
        team = await pgas.world().split(color)
        assert list(team) == ([1] if role is Role.ODD else [0, 2])
        team.destroy()
    for color in object(), math.nan:
        with pytest.raises(TypeError, match="equals a copy of itself"):
            pgas.world().split(color)


@everywhere
async def test_collectives_from_concurrent_tasks_warn_once():
    async def meet(team):
        await pgas.barrier(team=team)

    first, second = await pgas.world().dup(), await pgas.world().dup()
    with warnings.catch_warnings(record=True, action="always") as caught:
        for _ in range(2):  # With a parent, one after another, or on a team each, all is well.
            await meet(first)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(meet, first)
                nursery.start_soon(meet, second)
        assert not caught
        for _ in range(3):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(meet, first)
                nursery.start_soon(meet, first)
    (warning,) = caught
    assert str(warning.message).count("test_values.py:") == 2
    assert "dup()" in str(warning.message)


@everywhere
async def test_pieces_land_in_out():
    me, ranks = pgas.rank_me(), range(pgas.rank_n())
    for length in LENGTHS:
        rows = np.arange(3 * length).reshape(3, length)
        uneven = [rows[: 2 - rank] + rank for rank in ranks]
        for pieces, wanted in (rows, rows), (rows, rows.ravel()), (uneven, np.vstack(uneven)):
            strided = np.zeros((*wanted.shape, 2), int)[..., 0]
            for out in np.zeros_like(wanted), np.zeros(wanted.shape), strided:
                assert await pgas.all_gather(pieces[me], out=out) is out
                assert np.array_equal(out, wanted)
                out[...] = 0
                assert await pgas.all_to_all([pieces[me]] * 3, out=out) is out
                assert np.array_equal(out, wanted)
        outs = [np.zeros_like(piece) for piece in uneven]
        assert await pgas.all_gather(uneven[me], out=outs) is outs
        assert all(map(np.array_equal, outs, uneven))
    assert (await pgas.all_gather(me + 0.5, out=np.zeros(3))).tolist() == [0.5, 1.5, 2.5]
    assert (await pgas.all_gather([7] * me, out=np.zeros(3, int))).tolist() == [7, 7, 7]


@everywhere
async def test_out_may_be_the_input():
    me = pgas.rank_me()
    for length in LENGTHS:
        whole = np.arange(9 * length).reshape(3, 3, length)
        for row in me, 2 - me:
            out = np.zeros((3, length), int)
            out[row] = whole[0, me]
            assert np.array_equal(await pgas.all_gather(out[row], out=out), whole[0])
        x = whole[me].copy()
        assert np.array_equal(await pgas.all_to_all(x, out=x), whole[:, me])
        for row in 0, 2:
            x = whole[me].copy()
            assert np.array_equal(await pgas.reduce_scatter(x, out=x[row]), whole[:, me].sum(0))


@everywhere
async def test_an_out_that_does_not_fit_is_an_error_and_the_team_goes_on():
    with pytest.raises(ValueError, match="each of 3 ranks, but got 2"):
        pgas.all_gather(1, out=[np.zeros(1)] * 2)
    with pytest.raises(TypeError, match="needs an array"):
        pgas.all_to_all([1, 2, 3], out=[0, 0, 0])
    for length in LENGTHS:
        with pytest.raises(ValueError, match="cannot fill an out of shape"):
            await pgas.all_gather(np.ones(length), out=np.zeros(3 * length + 1))
        with pytest.raises(TypeError, match="without loss"):
            await pgas.all_gather(np.ones(length), out=np.zeros(3 * length, int))


@everywhere
async def test_reduce_scatter_gives_each_member_its_reduction():
    me, ranks = pgas.rank_me(), range(pgas.rank_n())
    assert await pgas.reduce_scatter([f"{me}{to} " for to in ranks]) == f"0{me} 1{me} 2{me} "
    assert await pgas.reduce_scatter(np.arange(3) + me, lambda a, b: a * b) == math.perm(me + 2, 3)
    for length in LENGTHS:
        pieces = [np.full(length * to, me + to, np.int32) for to in ranks]
        total = await pgas.reduce_scatter(pieces)
        assert total.dtype == np.int32
        assert total.tolist() == [3 + 3 * me] * (length * me)
        for out in np.zeros(length * me, np.int32), np.zeros(length * me):
            assert await pgas.reduce_scatter(pieces, max, out=out) is out
            assert (out == 2 + me).all()
    with pytest.raises(pgas.CollectiveMismatch, match="with shape"):
        await pgas.reduce_scatter([np.ones(1 + me)] * 3)


@everywhere
async def test_an_out_that_cannot_be_written_in_place_is_refused():
    class Dataset:
        dtype, shape = np.dtype(float), (3,)

        def __array__(self, dtype=None, copy=None):
            return np.zeros(3)

    for out in Dataset(), [0.0] * 3, np.ma.masked_equal([0.0, 1, 2], 1):
        for start in pgas.broadcast, pgas.reduce_all, pgas.all_gather:
            with pytest.raises(TypeError, match=r"in place|as out|mask"):
                start(np.ones(3), out=out)
