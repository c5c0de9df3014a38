"""`route` and `rpc_many`, against the same selection made in numpy."""

import threading

import numpy as np
import pytest

import pgas
from pgas import operation_cx, remote_cx, source_cx

pytestmark = pytest.mark.spmd(ranks=3, transports=["shm", "tcp"])

RECORD = np.dtype([("id", "i4"), ("place", "f8", 3), ("name", "U2")], align=True)


def rows_of(rank, count, n):
    rng = np.random.default_rng([rank, count])
    records = np.zeros(count, RECORD)
    records["id"], records["place"], records["name"] = range(count), rank, f"r{rank}"
    return rng.integers(n, size=count), records, rng.random((count, 4))[:, ::2]


@pytest.mark.spmd(ranks=[1, 3, 5], transports=["shm", "tcp"])
async def test_rows_arrive_by_source_and_then_in_order():
    me, n = pgas.rank_me(), pgas.rank_n()
    for counts in [0] * 5, [1, 0, 7, 0, 2], [40_000, 3, 9000, 0, 50], [20_000] * 5:
        given = [rows_of(rank, counts[rank], n) for rank in range(n)]
        expected = [np.concatenate([g[i][g[0] == me] for g in given]) for i in (1, 2)]
        ranks, *arrays = rows_of(me, counts[me], n)
        one, both = pgas.route(ranks, arrays[0]), pgas.route(ranks, *arrays)
        ranks[:], arrays[0]["id"], arrays[1][:] = 0, -1, -1  # They were copied.
        assert type(await both) is tuple
        for got, wanted in zip([await one, *await both], [expected[0], *expected], strict=True):
            np.testing.assert_array_equal(got, wanted, strict=True)
            assert got.flags.writeable
            assert got.flags.aligned


async def test_a_rank_with_nothing_need_not_know_the_dtype():
    me = pgas.rank_me()
    given = ([1], np.array([[7, 8]], np.uint8)) if me == 0 else ([], [])
    got = await pgas.route(*given)
    assert (got.dtype, got.shape) == (np.uint8, (me == 1, 2))


async def test_strings_are_widened_and_objects_copied():
    me = pgas.rank_me()
    things = np.fromiter([{"from": me}, [me]], object)
    routed = pgas.route([0, 2], ["a" * (me + 1), "b"], things)
    things[0].clear()
    things[1].clear()
    words, objects = await routed
    assert words.tolist() == [["a", "aa", "aaa"], [], ["b"] * 3][me]
    assert objects.tolist() == [[{"from": r} for r in range(3)], [], [[0], [1], [2]]][me]


async def test_members_that_disagree_all_hear_of_it():
    odd = pgas.rank_me() == 1
    for count in 1, 50_000:
        ranks, zeros = np.zeros(count, int), np.zeros(count)
        with pytest.raises(TypeError, match="float64 on rank 0, but int64 on rank 1"):
            await pgas.route(ranks, ranks if odd else zeros)
        with pytest.raises(ValueError, match=r"\(\) on rank 0, but \(1,\) on rank 1"):
            await pgas.route(ranks, zeros[:, None] if odd else zeros)
        with pytest.raises(ValueError, match=r"route was given . arrays here, but . on rank"):
            await pgas.route(ranks, *[zeros] * (1 + odd))


async def test_ranks_are_those_of_the_team():
    me = pgas.rank_me()
    team = await pgas.world().split(0, -me)
    assert (await pgas.route([0], [me], team=team)).tolist() == ([2, 1, 0] if me == 2 else [])
    where = await pgas.rpc_many([0, 2], lambda x: x + pgas.rank_me(), [0, 0], team=team)
    assert where.tolist() == [2, 0]
    await pgas.quiesce()
    team.destroy()


async def test_bad_rows_are_refused_in_the_call():
    calls = pgas.DistObject([])
    locked = np.fromiter([1, threading.Lock()], object)
    for call in (
        pgas.route,
        lambda ranks, *arrays: pgas.rpc_many(ranks, lambda x: calls.value.append(x), *arrays),
    ):
        for given, kind, message in [
            (([0, 3], [1, 2]), ValueError, r"ranks\[1\] is 3, but the team's ranks are 0 to 2"),
            (([-1], [1]), ValueError, r"ranks\[0\] is -1"),
            (([0, 1], [1, 2], [1]), ValueError, "2 ranks, but array 1 has 1 rows"),
            (([0.0], [1]), TypeError, "integers as ranks, not float64"),
            (([[0]], [1]), ValueError, "one rank for each row"),
            ((0, [1]), TypeError, "not a single int"),
            (([0, 1], [[1], [2, 3]]), ValueError, "differ in length"),
            (([0, 1], locked), TypeError, "cannot be pickled"),
        ]:
            with pytest.raises(kind, match=message):
                call(*given)
    with pytest.raises(TypeError, match="needs an array"):
        pgas.route([0])
    assert (await pgas.route([pgas.rank_me()], [5])).tolist() == [5]
    await pgas.quiesce()
    assert calls.value == []


async def test_completions_are_as_for_other_operations():
    me, seen = pgas.rank_me(), pgas.DistObject([])
    promise = pgas.Promise()
    landed = remote_cx.as_rpc(lambda seen: seen.value.append("landed"), seen)
    free = pgas.route(
        [me], [4], cx=source_cx.as_future() | operation_cx.as_promise(promise) | landed
    )
    await free
    assert (await promise.finalize()).tolist() == [4]

    free, done = pgas.rpc_many([1], abs, [-4], cx=source_cx.as_future() | operation_cx.as_future())
    await free
    assert (await done).tolist() == [4]
    with pytest.raises(TypeError, match="rpc_many has no remote event"):
        pgas.rpc_many([1], abs, [1], cx=landed)

    empty = pgas.rpc_many([], abs, [])
    assert not empty.ready()
    assert await empty is None
    await pgas.quiesce()
    assert seen.value == ["landed"]


async def test_rpc_many_answers_in_the_callers_order():
    async def stamp(records, pairs):
        await pgas.checkpoint()
        return pairs + records["id"][:, None] * pgas.rank_me()

    for count in 1, 5, 30_000:
        ranks, records, pairs = rows_of(pgas.rank_me(), count, 3)
        expected = pairs + (records["id"] * ranks)[:, None]
        answer = pgas.rpc_many(ranks, stamp, records, pairs)
        ranks[:] = 0
        np.testing.assert_array_equal(await answer, expected, strict=True)
    words = await pgas.rpc_many([2, 0, 2], lambda ks: ["x" * k for k in ks], [3, 1, 2])
    assert words.tolist() == ["xxx", "x", "xx"]
    lists = await pgas.rpc_many([2, 0, 2], lambda x: x, np.fromiter([[1], [2], [3]], object))
    assert lists.tolist() == [[1], [2], [3]]


async def test_rpc_many_calls_each_named_rank_once():
    calls = pgas.DistObject([])
    if pgas.rank_me() == 1:
        answer = pgas.rpc_many([2, 1, 2], lambda x: calls.value.append(x.tolist()), [5, 6, 7])
        assert calls.value == []
        assert await answer is None
    await pgas.quiesce()
    assert calls.value == [[], [[6]], [[5, 7]]][pgas.rank_me()]


async def test_rpc_many_fails_with_the_handlers_error_or_its_bad_answer():
    with pytest.raises(ZeroDivisionError):
        await pgas.rpc_many([0, 1], lambda x: x * (1 // pgas.rank_me()), [1, 2])
    with pytest.raises(ValueError, match=r"given 2 rows on rank 0, .* of shape \(1,\)"):
        await pgas.rpc_many([0, 0], lambda x: x[:1], [1, 2])
    with pytest.raises(ValueError, match="on rank 0, and returned NoneType"):
        await pgas.rpc_many([0, 1], lambda x: x if pgas.rank_me() else None, [1, 2])
    with pytest.raises(TypeError, match="returned int;"):
        await pgas.rpc_many([0], len, [1])


async def test_a_mask_is_never_dropped():
    masked = np.ma.masked_array([0, 1], [False, True])
    for ranks, rows in ([0, 1], masked), (masked, [0, 1]):
        with pytest.raises(TypeError, match="route would lose the mask"):
            pgas.route(ranks, rows)
    with pytest.raises(TypeError, match="rpc_many would lose the mask"):
        pgas.rpc_many([0, 1], abs, masked)
    with pytest.raises(TypeError, match="rpc_many would lose the mask"):
        await pgas.rpc_many([0, 1], lambda rows: np.ma.masked_equal(rows, 1), [0, 1])


async def test_a_list_is_never_changed_to_fit_one_dtype():
    for rows in (
        [2**63 + 1, 1],
        [np.uint64(2**63 + 1), 1],
        [2**53 + 1, 0.5],
        ["a", 1],
        [b"a\0", b""],
    ):
        with pytest.raises(ValueError, match="numpy would change their values"):
            pgas.route([0, 0], rows)
        for ranks in [0, 0], [0, 1]:
            got = await pgas.rpc_many(ranks, lambda at, rows=rows: [rows[i] for i in at], [0, 1])
            assert (got.dtype, got.tolist()) == (object, rows)
    got = await pgas.route([pgas.rank_me()] * 3, [1e300, np.nan, 2**60])
    np.testing.assert_array_equal(got, [1e300, np.nan, 2**60])


async def test_lists_that_fn_returns_are_joined_alike_wherever_the_rows_were():
    for ranks in [0, 0], [0, 1]:
        found = await pgas.rpc_many(ranks, lambda keys: [{1: "a"}.get(k) for k in keys], [1, 2])
        ragged = await pgas.rpc_many(ranks, lambda keys: [[7] * k for k in keys], [1, 2])
        assert (found.tolist(), ragged.tolist()) == (["a", None], [[7], [7, 7]])


async def test_a_time_that_the_common_unit_cannot_hold_is_refused():
    far, fine = np.datetime64("3000-01-01"), np.datetime64(0, "ns")
    with pytest.raises(OverflowError, match=r"datetime64\[ns\]"):
        await pgas.route([0, 1, 2], np.array([far if pgas.rank_me() else fine] * 3))
    with pytest.raises(OverflowError):
        pgas.route([0, 0], [far, fine])
