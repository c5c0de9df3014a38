"""The plain cases of `rput`, `rget` and `copy`, and their edges."""

import array
import itertools

import numpy as np
import pytest
from owners import array_on, arrays_on_each, contents, everywhere, in_every_job, listed, right

import pgas
from pgas import copy, rget, rput


@in_every_job
async def test_every_rank_reaches_every_other_in_every_way():
    me, n = pgas.rank_me(), pgas.rank_n()
    tables = await pgas.all_gather(pgas.new_array(6 * n, int))
    mine = await array_on(me, [me])
    for table in tables:
        row = table + 6 * me
        await pgas.when_all(
            rput(me, row),
            rput([me], row[[1]]),
            copy(mine, row + 2, 1),
            pgas.rput_regular([me], [row + 3], 1),
            pgas.atomic.add(row + 4, me),
            pgas.rpc(table.where(), lambda cell: cell.local()[:1].fill(me), row + 5),
        )
    await pgas.barrier()
    for table in tables:
        assert (await rget(table.reshape(n, 6).T)).tolist() == [list(range(n))] * 6


@everywhere
async def test_two_elements_spread_over_more_ranks_leave_some_parts_empty():
    parts = np.array_split(np.array([7, 8]), pgas.rank_n())
    pointers = await pgas.all_gather(pgas.new_array(len(parts[pgas.rank_me()]), int))
    if pgas.rank_me() == 2:
        await pgas.when_all(*map(rput, parts, pointers))
    await pgas.barrier()
    assert np.concatenate([await rget(p[:]) for p in pointers]).tolist() == [7, 8]


SCALARS = [
    *(
        (value, "f8")
        for value in (1.5, -0.0, np.inf, np.nan, 3, True, 2**53 + 1, 2**70, np.float32(0.1))
    ),
    *((value, "f4") for value in (0.1, 7, 2**24 + 1, np.nan, np.float64(0.1), -np.inf)),
    *((value, "i8") for value in (-(2**63), 2**63 - 1, True, np.uint64(5), np.array(6, "i2"))),
    *((value, "i1") for value in (-128, 127, np.int64(-3))),
    (2**64 - 1, "u8"),
    (2**32 - 1, "u4"),
    (-(2**31), "i4"),
    (65535, "u2"),
    (0.5, "f2"),
    (True, "?"),
    (1, "?"),
    (258, ">i4"),
    (1.5, ">f8"),
    (1 + 2j, "c16"),
    (2.5, "c8"),
    ("né", "U3"),
    (b"ab", "S3"),
    (np.datetime64("NaT"), "M8[s]"),
    (np.datetime64("2020-01-02"), "M8[s]"),
    ((1, 2.5), "u1,f8"),
]


@everywhere
async def test_a_scalar_changes_one_element_and_comes_back_as_numpys_scalar():
    for value, dtype in SCALARS:
        model = np.zeros(3, dtype)
        pointers = await arrays_on_each(model)
        model[1] = value
        for p in pointers:
            assert await rput(value, p + 1) is None
            assert (await contents(p)).tobytes() == model.tobytes(), (value, dtype)
            got = await rget(p[1])
            assert (type(got), repr(got)) == (type(model[1]), repr(model[1]))


@everywhere
async def test_an_array_of_any_size_and_alignment_changes_its_own_bytes_alone():
    for p in await arrays_on_each(np.zeros(70_100, "u1")):
        for size, offset in itertools.product([1, 2, 3, 4, 8, 9, 16, 4097, 70_000], [8, 11]):
            source, model = (np.arange(size) % 250 + 1).astype("u1"), np.zeros(p.count, "u1")
            model[offset : offset + size] = source
            await rput(source, p + offset)
            assert np.array_equal(await contents(p), model)
            out = np.zeros(size + 2, "u1")
            await rget(p + offset, out=out[1:-1])
            assert np.array_equal(out, model[offset - 1 : offset + size + 1])
            await rput(0, p[:])


@everywhere
async def test_anything_that_numpy_can_view_is_stored_in_c_order():
    class Foreign:
        def __array__(self, dtype=None, copy=None):
            return np.arange(6.0)

    matrix = np.arange(6.0).reshape(2, 3)
    for source in [
        matrix,
        matrix.T,
        matrix[:, 1],
        matrix[::-1, ::-1],
        np.asfortranarray(matrix),
        matrix.astype(">f8"),
        matrix.astype("i4"),
        matrix > 2,
        matrix.view(np.recarray),
        np.broadcast_to(matrix[1], (2, 3)),
        np.frombuffer(matrix.tobytes()),
        np.array(4.0),
        matrix.tolist(),
        (1, 2.5),
        range(6),
        array.array("d", [1, 2]),
        memoryview(matrix),
        bytearray(b"abc"),
        Foreign(),
    ]:
        flat = np.asarray(source).ravel().tolist()
        for p in await arrays_on_each(np.full(7, -1.0)):
            await rput(source, p + 1)
            assert await listed(p) == [-1, *flat, *[-1] * (6 - len(flat))], source


@everywhere
async def test_a_get_fills_any_writable_out_and_gives_that_very_object():
    for p in await arrays_on_each(np.arange(7, dtype="i4")):
        matrix = np.zeros((6, 3), "i4")
        for out in [
            np.zeros(6, "i4"),
            np.zeros((2, 3), "i4", order="F"),
            np.zeros(6, "i4")[::-1],
            np.zeros(6, ">i4"),
            np.zeros(6, "f8"),
            np.zeros((), "i4"),
            np.zeros(6, "i4").view(np.recarray),
            array.array("i", [0, 0]),
            pgas.new_array(6, "i4").local(),
            matrix[:, 1],
        ]:
            assert await rget(p + 1, out) is out
            flat = np.asarray(out).ravel().tolist()
            assert flat == list(range(1, len(flat) + 1))
        assert not matrix[:, ::2].any()


@everywhere
async def test_bytes_go_to_and_from_byte_memory():
    for p in await arrays_on_each(np.zeros(4, "u1")):
        await rput(b"abcd", p)
        assert await rget(p, out=bytearray(4)) == b"abcd"


@everywhere
async def test_the_local_side_of_runs_is_a_list_of_values_or_of_any_kinds_of_array():
    for p in await arrays_on_each(np.zeros(6, "u1")):
        for source in [
            [1, 2, 3, 4],
            [b"\1", b"\2\3\4"],
            (array.array("B", [1, 2, 3]), range(4, 5)),
            [np.array([[1], [2]], "u1"), [], 3, np.array(4, "u1")],
        ]:
            await rput(0, p[:])
            await pgas.rput_regular(source, [p + 4, p], 2)
            assert await listed(p) == [3, 4, 0, 0, 1, 2]
        out = (bytearray(1), np.zeros((1, 3)))
        assert await pgas.rget_irregular([p[::-5], p[[4, 1]]], out=out) is out
        assert (out[0], out[1].tolist()) == (b"\2", [[3, 1, 4]])


@everywhere
async def test_what_a_get_gives_is_a_writable_copy():
    for p in await arrays_on_each(np.array([(1, 2)] * 2, "i4,i4")):
        element, whole = await rget(p), await rget(p[:])
        await rput((3, 4), p[:])
        assert (element.item(), whole.tolist()) == ((1, 2), [(1, 2)] * 2)
        whole["f0"] = 0
        assert await listed(p) == [(3, 4)] * 2


@everywhere
async def test_a_put_to_a_view_broadcasts_and_the_last_repeated_index_wins():
    for p in await arrays_on_each(np.zeros(6, int)):
        await rput([1, 2, 3], p.reshape(2, 3))
        assert await listed(p) == [1, 2, 3, 1, 2, 3]
        await rput(np.array([[7], [8]]), p.reshape(2, 3)[:, 1:])
        assert await listed(p) == [1, 7, 7, 1, 8, 8]
        await rput(np.array([4, 5, 6])[::-1], p[[0, -1, 0]])
        await rput(np.array([9]), p[1:3])
        assert await listed(p) == [4, 9, 9, 1, 8, 5]


@everywhere
async def test_a_pointer_cast_to_an_odd_address_moves_the_same_bytes():
    for p in await arrays_on_each(np.zeros(20, "u1")):
        odd = (p + 1).cast("f8")
        await rput(1.5, odd)
        await rput(np.array([2.5]), odd + 1)
        assert (await contents(p))[1:17].tobytes() == np.array([1.5, 2.5]).tobytes()
        assert await rget(odd + 1) == 2.5


OVERLAPS = [np.s_[0:5], np.s_[1:6], np.s_[0:10:2], np.s_[6:1:-1], [4, 0, 3, 1, 2]]


@everywhere
async def test_overlapping_transfers_act_as_if_the_source_were_read_first():
    for here, there in itertools.product(OVERLAPS, repeat=2):
        model = np.arange(10)
        model[there] = model[here].copy()
        for p in await arrays_on_each(np.arange(10)):
            moves = [lambda p=p, a=here, b=there: copy(p[a], p[b])]
            if p.is_local():
                moves.append(lambda p=p, a=here, b=there: rput(p.local()[a], p[b]))
            if p.is_local() and isinstance(there, slice):
                moves.append(lambda p=p, a=here, b=there: rget(p[a], p.local()[b]))
            for move in moves:
                await rput(np.arange(10), p)
                await move()
                assert await listed(p) == model.tolist(), (here, there)


@everywhere
async def test_a_large_overlapping_shift_is_exact():
    count = 200_000
    p = await array_on(right(), np.arange(count))
    await copy(p, p + 1, count - 1)
    assert np.array_equal((await contents(p))[1:], np.arange(count - 1))
    if p.is_local():
        await rput(p.local()[:-1], p + 1)
        await rget(p + 2, p.local()[:-2])
        assert np.array_equal(p.local()[:-2], np.arange(count - 2))


@pytest.mark.spmd(ranks=3, transports=["shm", "tcp", "mixed"])
async def test_copy_works_between_any_two_ranks():
    sources = await arrays_on_each(np.arange(1, 7, dtype=">i4"))
    for src, dest in itertools.product(sources, await arrays_on_each(np.zeros(6))):
        await rput(0, dest[:])
        for arguments, expected in [
            ((src + 1, dest, 2), [2, 3, 0, 0, 0, 0]),
            ((src[::-2], dest + 3), [2, 3, 0, 6, 4, 2]),
            ((src, dest.reshape(2, 3).T), [1, 3, 5, 2, 4, 6]),
            ((src[[5, 0]], dest[::5], 2), [6, 3, 5, 2, 4, 1]),
            ((src[:3], dest.reshape(2, 3)), [1, 2, 3, 1, 2, 3]),
        ]:
            assert await copy(*arguments) is None
            assert await listed(dest) == expected


@pytest.mark.spmd(ranks=2, transports=["shm", "tcp"])
async def test_a_put_of_one_word_is_seen_whole():
    flag = await pgas.broadcast(pgas.new_array(1, "u8"))
    words = [0x0101010101010101 * byte for byte in range(200)]
    if pgas.rank_me() == 1:
        for i, word in enumerate(words):
            await rput(word if i % 2 else np.array([word], "u8"), flag)
    else:
        seen, cell = set(), flag.local()
        await pgas.until(lambda: seen.add(int(cell[0])) or words[-1] in seen)
        assert seen <= set(words)


@pytest.mark.spmd(ranks=2, transports=["shm", "tcp"])
async def test_bytes_that_are_not_text_fail_only_their_own_get():
    mine = pgas.new_array(2, "S2")
    mine.local()[:] = b"ok", b"\xff"
    theirs = (await pgas.all_gather(mine))[1 - pgas.rank_me()]
    future = pgas.rget(theirs, np.empty(2, "U2"))
    with pytest.raises(UnicodeDecodeError):
        await future
    assert await pgas.rget(theirs, np.empty(1, "U2")) == ["ok"]


@pytest.mark.spmd(ranks=2, transports=["shm", "tcp"])
async def test_bytes_that_are_not_text_fail_only_their_own_copy():
    mine = pgas.new_array(2, "S2")
    mine.local()[:] = b"ok", b"\xff"
    text = (await pgas.all_gather(pgas.new_array(2, "U2")))[1 - pgas.rank_me()]
    future = pgas.copy(mine, text, 2)
    with pytest.raises(UnicodeDecodeError):
        await future
    await pgas.copy(mine, text, 1)
    assert (await pgas.rget(text[:])).tolist() == ["ok", ""]
