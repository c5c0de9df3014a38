"""Halos hold, and fold into, the cells that they mirror."""

import operator

import numpy as np
import pytest
from dist_arrays import assert_same, drawn, everywhere, holding, layouts, numbered

import pgas


def mirrored(layout, region):
    """For each cell of a padded block: the number of the cell that it mirrors, or 0 if none; and
    on how many axes it lies outside the block.
    """
    shape = layout["shape"]
    axes = list(zip(region, shape, layout["halo"], layout["periodic"], strict=True))
    grids = np.ix_(*[range(side.start - halo, side.stop + halo) for side, _, halo, _ in axes])
    number, exists, outside = 0, True, 0
    for at, (side, length, _, periodic) in zip(grids, axes, strict=True):
        number = number * length + at % (length or 1)
        exists = exists & ((at >= 0) & (at < length) | (periodic and length > 0))
        outside = outside + ((at < side.start) | (at >= side.stop))
    return np.where(exists, number + 1, 0), outside


@pytest.mark.spmd(ranks=[1, 2, 4], **everywhere)
async def test_exchange_and_reduce_for_any_layout():
    for layout in await drawn(layouts(pgas.rank_n()), 40):
        whole = numbered(layout["shape"])
        a = await holding(whole, **layout)
        number, outside = mirrored(layout, a.region())
        for corners in False, True:
            a.local(halo=True)[outside > 0] = -1
            await a.exchange_halo(corners=corners)
            written = (number > 0) & (corners | (outside < 2))
            assert_same(a.local(halo=True), np.where(written, number, -1), layout)

        a.local(halo=True)[...] = pgas.rank_me() + 1
        await a.reduce_halo()
        totals = sum(
            (rank + 1) * np.bincount(mirrored(layout, a.region(rank))[0].flat, None, a.size + 1)
            for rank in range(pgas.rank_n())
        )
        assert_same(a.local(), totals[whole][a.region()], layout)
        assert (a.local(halo=True)[outside > 0] == pgas.rank_me() + 1).all()
        await a.free()


@pytest.mark.spmd(ranks=3, **everywhere)
async def test_a_neighbour_that_is_ahead_never_writes_the_halo():
    for width in 3, 40_000:
        a = await pgas.DistArray.allocate((3, width), halo=(1, 0), periodic=True)
        for step in range(1, 20):
            a.local()[...] = step
            if step % 3 == pgas.rank_me():  # It lags: a round trip to each lets them run on.
                for other in range(3):
                    await pgas.rpc(other, int)
            assert (a.local(halo=True)[::2] == step - 1).all()
            await a.exchange_halo()
            assert (a.local(halo=True) == step).all()
        await a.free()


@pytest.mark.spmd(ranks=4, **everywhere)
async def test_an_exchange_waits_only_for_neighbours():
    a, told = await holding(numbered((8,)), halo=1), pgas.DistObject(pgas.Promise())
    if pgas.rank_me() == 3:
        await told.value.get_future()
    await a.exchange_halo()
    if pgas.rank_me() == 1:
        assert a.local(halo=True).tolist() == [2, 3, 4, 5]
        await pgas.rpc(3, lambda told: told.value.fulfill_anonymous(), told)
    await a.free()


@pytest.mark.spmd(ranks=4, **everywhere)
async def test_exchanges_in_flight_together_on_reversed_sub_teams():
    team = await pgas.world().split(pgas.rank_me() % 2, -pgas.rank_me())
    whole = numbered((4,)) * (1 + pgas.rank_me() % 2)
    a, b = [await holding(x, team, halo=1, periodic=True) for x in (whole, -whole)]
    promise = pgas.Promise()
    for array in (a, b, a, a) if team.rank_me() else (b, a, a, a):
        array.exchange_halo(cx=pgas.operation_cx.as_promise(promise))
    assert promise.dependencies == 5
    await promise.finalize()
    expected = np.pad(whole, 1, "wrap")[2 * team.rank_me() :][:4]
    assert_same(a.local(halo=True), expected)
    assert_same(b.local(halo=True), -expected)
    await a.reduce_halo(max)
    assert_same(a.local(), expected[1:-1])
    await a.free()
    await b.free()


@pytest.mark.spmd(ranks=2, **everywhere)
async def test_neighbours_that_disagree_are_told():
    a = await pgas.DistArray.allocate((4, 4), np.int64, halo=1)
    with pytest.raises(pgas.CollectiveMismatch, match=r"exchange_halo\(corners=False\)"):
        await a.exchange_halo(corners=pgas.rank_me() == 0)
    with pytest.raises(pgas.CollectiveMismatch, match=r"reduce_halo\(add\)"):
        await (a.reduce_halo() if pgas.rank_me() else a.exchange_halo())
    with pytest.raises(TypeError, match="divide"):
        await a.reduce_halo(operator.truediv)
    await a.exchange_halo()
    await a.free()
