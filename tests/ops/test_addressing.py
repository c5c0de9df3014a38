"""Runs by integer offsets, packed pointers, and shaped allocations."""

import itertools

import numpy as np
import pytest
from owners import alone, array_on, arrays_on_each, everywhere, listed, right

import pgas
from pgas import GlobalPtr, rget, rput


@everywhere
async def test_csr_rows_need_no_special_case_for_an_empty_last_row():
    indptr = np.array([0, 2, 2, 5, 5], "i4")
    for p in await arrays_on_each(np.arange(5)):
        for rows, expected in [([3, 2, 1, 0], [2, 3, 4, 0, 1]), ([3], []), ([], [])]:
            got = await pgas.rget_irregular(p, np.diff(indptr)[rows], starts=indptr[rows])
            assert got.tolist() == expected
        await pgas.rput_irregular([7, 8, 9], p, [0, 3], starts=[5, 2])
        assert await listed(p) == [0, 1, 7, 8, 9]
    empty = await array_on(right(), np.arange(0))
    assert (await pgas.rget_irregular(empty, [0, 0], starts=[0, 0])).size == 0


@everywhere
async def test_starts_are_offsets_as_in_pointer_arithmetic():
    for p in await arrays_on_each(np.arange(8)):
        await pgas.rput_regular([-1, -2, -3, -4], p + 3, 2, starts=[3, -3])
        assert await listed(p) == [-3, -4, 2, 3, 4, 5, -1, -2]
        for starts in (range(1, 5, 3), np.array([1, 4], "u1"), (1, 4), np.array([[1], [4]])):
            assert (await pgas.rget_regular(p + 1, 2, starts=starts)).tolist() == [2, 3, 5, -1]
        assert (await pgas.rget_regular(p, 0, starts=[8])).size == 0
        assert (await pgas.rget_regular(p, 2, starts=[])).dtype == p.dtype


@alone
async def test_bad_starts_are_refused():
    p = pgas.new_array(4)
    for starts in ([-1], [4], [5], [2**70], [2**63 - 1], np.array([2**64 - 1], "u8")):
        with pytest.raises(IndexError, match="4-element allocation"):
            pgas.rput_regular([1], p, 1, starts=starts)
        with pytest.raises(IndexError, match="4-element allocation"):
            pgas.rput_irregular([1], p, [1], starts=starts)
    for starts in ([0.0], [True], np.array([True]), 0, [p], "0"):
        with pytest.raises(TypeError, match="integers as starts"):
            pgas.rput_regular([1], p, 1, starts=starts)
    with pytest.raises(TypeError, match="needs one GlobalPtr"):
        pgas.rget_regular([p], 1, starts=[0])
    with pytest.raises(TypeError, match="one length for each run"):
        pgas.rget_irregular(p, starts=[0])
    with pytest.raises(ValueError, match="2 starts but 1 lengths"):
        pgas.rget_irregular(p, [1], starts=[0, 1])
    assert not p.local().any()


@everywhere
async def test_a_list_is_linked_across_ranks():
    node = np.dtype([("value", "i8"), ("next", GlobalPtr.PACKED)])
    nodes = await arrays_on_each(np.zeros(1, node))
    for value, (p, following) in enumerate(itertools.pairwise(nodes), 1):
        await rput((value, following.pack()), p)
    p, values = nodes[0], []
    while p:
        record = await rget(p)
        values.append(record["value"])
        p = GlobalPtr.unpack(record["next"], node)
    assert values == [1, 2, 0]


@everywhere
async def test_a_packed_pointer_keeps_its_bounds():
    p, slots = await array_on(right(), np.arange(5)), pgas.new_array(2, GlobalPtr.PACKED)
    await rput([(p + 2).pack(), GlobalPtr.null.pack()], slots)
    q = GlobalPtr.unpack(await rget(slots), p.dtype)
    assert (q, q.count, q - p, await rget(q - 1)) == (p + 2, 3, 2, 1)
    with pytest.raises(IndexError):
        q - 3
    assert slots.local()[1].tobytes() == bytes(GlobalPtr.PACKED.itemsize)
    await pgas.rpc(p.where(), pgas.delete, q - 2)


@alone
async def test_unpack_refuses_what_pack_did_not_make():
    packed = pgas.new_array(3).pack().tobytes()
    for i in range(len(packed)):
        damaged = bytearray(packed)
        damaged[i] ^= 0x10
        with pytest.raises(ValueError, match="did not make"):
            GlobalPtr.unpack(np.void(bytes(damaged)), float)
    for wrong in (0, None, packed[1:], np.zeros(2, GlobalPtr.PACKED)):
        with pytest.raises(TypeError, match="one element of dtype"):
            GlobalPtr.unpack(wrong, float)


@alone
async def test_a_shaped_allocation_is_a_view_that_delete_accepts():
    for shape in [(3, 4), (5,), (0, 2), ()]:
        view, model = pgas.new_array(shape, "i2"), np.zeros(shape, "i2")
        assert (view.shape, view.ndim, view.nbytes) == (shape, model.ndim, model.nbytes)
        assert np.array_equal(await rget(view), model)
        pgas.delete(view)
        with pytest.raises(ValueError, match="already deleted"):
            pgas.delete(view)
    with pytest.raises(TypeError, match="not its whole allocation"):
        pgas.delete(pgas.new_array((3, 4))[:1])


@everywhere
async def test_transpose_is_numpys():
    model = np.arange(24).reshape(2, 3, 4)
    view = (await array_on(right(), model)).reshape(2, 3, 4)[:, ::-1]
    for axes in [(), (None,), (1, 0, 2), ((2, 0, 1),), ([-1, 1, 0],)]:
        assert np.array_equal(await rget(view.transpose(*axes)), model[:, ::-1].transpose(*axes))
    with pytest.raises(ValueError, match="repeated axis"):
        view.transpose(0, 0, 1)
