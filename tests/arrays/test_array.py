"""Making, redistributing, reducing and freeing."""

import operator

import numpy as np
import pytest
from dist_arrays import assert_same, drawn, everywhere, holding, layouts, numbered

import pgas
from pgas import DistArray


@pytest.mark.spmd(ranks=4)
async def test_blocks_are_cut_as_array_split_cuts_them():
    for shape, asked, grid in [
        ((10, 7), None, (4, 1)),
        ((10, 7), (-1, -1), (2, 2)),
        ((3, 90), (-1, -1), (1, 4)),
        ((3, 3, 90), (2, -1, 1), (2, 2, 1)),
        ((2,), -1, (4,)),
    ]:
        a = await DistArray.allocate(shape, "f4", grid=asked)
        assert (a.shape, a.grid, a.dtype, a.team) == (shape, grid, np.float32, pgas.world())
        assert (a.ndim, a.size) == (len(shape), np.prod(shape))
        assert not a.local().any()
        owners = a.owner(*np.indices(shape))
        for rank, place in enumerate(np.ndindex(grid)):
            for side, length, blocks, block in zip(a.region(rank), shape, grid, place, strict=True):
                assert list(range(length)[side]) == [*np.array_split(range(length), blocks)[block]]
            assert (owners[a.region(rank)] == rank).all()
        assert a.local().shape == owners[a.region()].shape
        assert_same(a.owner(*[-1] * a.ndim), int(owners.flat[-1]))
        await a.free()


@pytest.mark.spmd(ranks=3, **everywhere)
async def test_from_local_keeps_each_block_where_it_is():
    whole = numbered((2, 5))
    block = np.split(whole, [4, 4], axis=1)[pgas.rank_me()]
    a = await DistArray.from_local(block, -1, halo=1)
    assert_same(a.local(), block)
    assert_same(await pgas.rget(a), whole)
    assert a.owner(0, [3, 4]).tolist() == [0, 2]
    assert await pgas.rpc(2, lambda theirs: theirs.region(), a) == np.s_[0:2, 4:5]
    await a.exchange_halo()
    assert a.local(halo=True)[1].tolist() == [[0, 1, 2, 3, 4, 5], [4, 5], [4, 5, 0]][pgas.rank_me()]
    assert_same(await a.reduce(min, 1), whole.min(1))
    await a.free()


@pytest.mark.spmd(ranks=[3, 4], **everywhere)
async def test_redistribute_keeps_the_elements():
    for layout in await drawn(layouts(pgas.rank_n()), 20):
        whole = numbered(layout["shape"])
        a = await holding(whole, **layout)
        b = await a.redistribute(a.grid[::-1], halo=1)
        assert b.grid == a.grid[::-1]
        assert_same(b.local(), whole[b.region()], layout)
        await pgas.barrier()
        if pgas.rank_me() == 0:
            pgas.rput(-whole, b)
        assert await b.redistribute(out=a) is a
        assert await a.redistribute(out=a) is a
        assert_same(a.local(), -whole[a.region()], layout)
        await a.free()
        await b.free()


OPS = {operator.add: np.add, max: np.maximum, operator.sub: np.subtract}
OPS |= {ufunc: ufunc for ufunc in (np.logical_and, np.bitwise_xor)}


@pytest.mark.spmd(ranks=4, **everywhere)
async def test_reduce_gives_what_numpy_gives_or_refuses_likewise():
    for layout in await drawn(layouts(4), 12):
        whole = numbered(layout["shape"], np.int8)
        a = await holding(whole, **layout)
        for op, ufunc in OPS.items():
            for axis in None, 0, -1, (0, -1), 3:
                try:
                    expected = ufunc.reduce(whole, axis)
                except ValueError as error:
                    with pytest.raises(type(error)):
                        await a.reduce(op, axis)
                else:
                    assert_same(await a.reduce(op, axis), expected, (layout, op, axis))
        await a.free()


@pytest.mark.spmd(ranks=2, **everywhere)
async def test_bad_input_on_any_member_is_raised_on_all_and_leaves_nothing():
    me, allocate, mismatch = pgas.rank_me(), DistArray.allocate, pgas.CollectiveMismatch
    a, b = await allocate((4, 4)), await allocate((4, 3))
    probe = pgas.new_array(1)
    pgas.delete(probe)
    for error, words, call in [
        (
            ValueError,
            r"grid \(3, 1\) does not multiply to .* 2",
            lambda: allocate((4, 4), grid=(3, 1)),
        ),
        (ValueError, "for each axis", lambda: allocate((4, 4), grid=2)),
        (ValueError, "one or more lengths", lambda: allocate(())),
        (ValueError, "halo of 0 or more", lambda: allocate(4, halo=-me)),
        (TypeError, "integers as its shape", lambda: allocate(4 if me else 4.0)),
        (TypeError, "dtype object", lambda: allocate(4, object)),
        (pgas.SharedHeapError, "does not fit", lambda: allocate((1, 1 << 50))),
        (mismatch, r"shape, but it is \(4,\) on rank 0 and \(5,\)", lambda: allocate(4 + me)),
        (mismatch, "periodic", lambda: allocate(4, periodic=me == 1)),
        (mismatch, "other axes", lambda: DistArray.from_local(np.ones((2, 2 + me)))),
        (mismatch, "dtype", lambda: DistArray.from_local([1.0] if me else [1])),
        (ValueError, "on axis 1", lambda: DistArray.from_local([1], 1)),
        (ValueError, r"out of \(4, 3\)", lambda: a.redistribute(out=b if me else a)),
        (ValueError, "layout from out", lambda: a.redistribute((1, 2), out=a)),
        (mismatch, "which array", lambda: (a if me else b).reduce()),
        (mismatch, "which array", lambda: (a if me else b).free()),
        (mismatch, "op", lambda: a.reduce(min if me else max)),
        (TypeError, "needs a ufunc", lambda: a.reduce(lambda x, y: x)),
    ]:
        with pytest.raises(error, match=words):
            await call()
    assert pgas.new_array(1) == probe
    c = await a.redistribute((1, 2))
    assert await pgas.rpc(1 - me, lambda theirs: theirs.grid, c) == (1, 2)
    await pgas.quiesce()


@pytest.mark.spmd(ranks=2)
async def test_use_after_free_is_refused():
    a = await DistArray.allocate(4, halo=1)
    view = a[1:]
    await pgas.rget(view)
    await a.free()
    uses = [a.local, a.region, a.exchange_halo, lambda: a[0], lambda: a.owner(0)]
    for use in (*uses, lambda: pgas.rget(view), lambda: pgas.rput(1, a)):
        with pytest.raises(ValueError, match="has been freed"):
            use()
    for collective in a.free, a.reduce, a.redistribute, a.reduce_halo:
        with pytest.raises(ValueError, match="has been freed"):
            await collective()
    with pytest.raises(ValueError, match="destroyed"):
        pgas.rpc(0, print, a)
