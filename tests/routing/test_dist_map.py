"""`DistMap`, against a dict."""

import operator
import threading
from collections import Counter

import numpy as np
import pytest

import pgas
from pgas import DistMap

pytestmark = pytest.mark.spmd(ranks=3, transports=["shm", "tcp"])


async def contents(m):
    size = await m.size()
    keys, values = m.local()
    assert (m.owner(keys) == m.team.rank_me()).all()
    pairs = await pgas.reduce_all(list(zip(keys.tolist(), values.tolist(), strict=True)))
    assert size == len(pairs) == len(dict(pairs))
    return dict(pairs)


@pytest.mark.spmd(ranks=[1, 3], transports=["shm", "tcp"])
async def test_counts_agree_with_a_counter():
    def keys_of(rank):
        return np.random.default_rng(rank).integers(-9000, 9000, 40_000 * (1 - rank % 2))

    m = DistMap(np.int64, np.int32, operator.add)
    keys = keys_of(pgas.rank_me())
    m.update(keys, 1)
    keys[:] = 0
    expected = Counter(np.concatenate([*map(keys_of, range(pgas.rank_n()))]).tolist())
    assert await contents(m) == expected
    asked = np.arange(-9010, 9010).reshape(2, -1)
    counts = np.vectorize(expected.__getitem__, [np.int32])(asked)
    np.testing.assert_array_equal(await m.get(asked, 0), counts, strict=True)
    np.testing.assert_array_equal(await m.contains(asked), counts > 0, strict=True)


async def test_calls_apply_in_the_order_started():
    m, keys = DistMap(int, float), np.arange(30_000) * 3 + pgas.rank_me()
    m.update(keys, 1)
    first = m.get(keys[:2])
    m.update(keys[[0, 1, 0]], [2, 3, 4])
    second = m.get(keys[:3])
    m.remove(keys[1:])
    m.remove([-5])
    third = m.get(keys[:3], [7, 8, 9])
    assert [(await f).tolist() for f in (first, second, third)] == [[1, 1], [4, 3, 1], [4, 8, 9]]
    assert await contents(m) == {0: 4, 1: 4, 2: 4}


async def test_calls_keep_their_order_while_the_owner_has_yet_to_construct():
    me, flags = pgas.rank_me(), await pgas.all_gather(pgas.new_array(1, np.int64))
    step = flags[me].local()
    if me == 0:
        m = DistMap(int, int)
        for value in 1, 2:
            m.update(range(20), value)
            await pgas.rput(value, flags[1])
            await pgas.until(lambda: step[0] == value)  # noqa: B023
    elif me == 1:
        await pgas.until(lambda: step[0] == 1)
        await pgas.rpc(0, int)  # By now the first update has been tried, and put off.
        pgas.rput(1, flags[0])
        while step[0] != 2:
            pgas.progress("internal")
        pgas.progress("internal")  # The second is queued.
        m = DistMap(int, int)
        pgas.rput(2, flags[0])
    else:
        m = DistMap(int, int)
    assert await contents(m) == dict.fromkeys(range(20), 2)


async def test_size_counts_nothing_that_follows_it():
    m = DistMap(int, int)
    for round in range(20):
        assert await m.size() == 30 * round
        m.update(np.arange(10) + 10 * (3 * round + pgas.rank_me()), 0)
    assert await pgas.when_all(m.size(), m.size()) == (600, 600)


async def test_one_key_gives_one_value():
    m = DistMap("U3", np.float32)
    await m.update("abc", 1.5)
    assert type(await m.get("abc")) is np.float32
    assert (await m.get("x", 2), await m.get("x", None), await m.get("abc", None)) == (2, None, 1.5)
    assert (await m.contains("abc"), await m.contains("ab")) == (True, False)
    assert type(m.owner("abc")) is int
    with pytest.raises(KeyError, match="did not find 2 of 3") as caught:
        await m.get(["abc", "b", "a"])
    assert caught.value.args == ("b",)


async def test_no_keys_is_an_operation_like_any_other():
    m, promise = DistMap(np.uint8, (np.float32, 2)), pgas.Promise()
    m.update([], [1, 2], cx=pgas.operation_cx.as_promise(promise))
    m.remove([], cx=pgas.operation_cx.as_promise(promise))
    assert promise.dependencies == 3
    await promise.finalize()
    values = await m.get([])
    assert (values.shape, values.dtype, (await m.contains([])).dtype) == ((0, 2), np.float32, bool)
    assert await m.size() == len(m.owner([])) == len(m.local()[0]) == 0


async def test_every_key_value_is_allowed():
    for dtype, keys in [
        (np.int64, [0, -1, -(2**63), 2**63 - 1]),
        (np.uint64, [0, 2**64 - 1, 2**63]),
        (">i2", [0, -1, 256]),
        (bool, [False, True]),
        (np.float32, [0.0, np.inf, -np.inf, 2.0**-149]),
        (complex, [0j, 1j, 1 + 0j]),
        ("S3", [b"", b"a", b"a\0b"]),
        ("M8[s]", np.array([0, "NaT"], "M8[s]").tolist()),
        ([("a", "u1"), ("b", "f8")], [(0, 0.0), (0, 1.0), (1, 0.0)]),
        (object, ["", b"", 0, -1, 2**200, (), ("a", (1, b"b")), "\ud800"]),
    ]:
        m = DistMap(dtype, int, np.add)
        m.update(keys, range(len(keys)))
        assert await contents(m) == {key: 3 * index for index, key in enumerate(keys)}, dtype


async def test_equal_keys_are_one_key_whatever_their_bits():
    record = np.dtype([("a", "u1"), ("b", "f8"), ("c", "g")], align=True)
    padded = np.full(2 * record.itemsize, pgas.rank_me() + 1, np.uint8).view(record)
    padded["a"], padded["b"], padded["c"] = 1, [0.0, -0.0], 2
    for dtype, keys in [
        (float, [0.0, -0.0]),
        (complex, [complex(0.0, -0.0), complex(-0.0, 0.0)]),
        (record, padded),
        ((float, 2), [[1, 0.0], [1, -0.0]]),
        (object, [(1, "a"), (np.int8(1), np.str_("a"))]),
        (object, [1, True]),
    ]:
        m = DistMap(dtype, int, operator.add)
        m.update(keys, 1)
        assert await m.size() == 1, dtype
        assert (await m.get(keys)).tolist() == [6, 6]


async def test_ops_combine_rows_and_objects():
    me = pgas.rank_me()
    least, rows = DistMap(int, float, min), DistMap(int, (int, 2), max)
    lists = DistMap(object, object, operator.add)
    least.update([1, 1], [me + 5, me + 4])
    rows.update([1, 1, 2], [[me, 0], [0, -me], [7, 8]])
    given = [me]
    lists.update("one", given)
    lists.update(["one", (2, 3)], [[9], [me]])
    given.clear()
    assert await contents(least) == {1: 4}
    assert await contents(rows) == {1: [2, 0], 2: [7, 8]}
    await lists.size()
    for value in lists.local()[1]:
        value.clear()
    assert sorted(await lists.get("one")) == [0, 1, 2, 9, 9, 9]
    assert sorted(await lists.get((2, 3))) == [0, 1, 2]
    assert (await lists.get(["x", "y"], {})).tolist() == [{}, {}]
    with pytest.raises(TypeError, match="concatenate"):
        await lists.update("one", 1)


async def test_a_hot_key_is_combined_before_it_is_sent():
    keys = np.where(np.arange(100_000) % 1000, 7, np.arange(100_000))
    for op, hot in (operator.add, 3 * (keys == 7).nonzero()[0].sum()), (None, 99_999):
        m, before = DistMap(int, int, op), pgas.stats()["bytes_sent"]
        await m.update(keys, np.arange(100_000))
        assert pgas.stats()["bytes_sent"] - before < 10_000
        assert (await m.size(), await m.get(7)) == (101, hot)


async def test_owners_are_the_same_in_every_run():
    assert DistMap(np.int64, int).owner(range(8)).tolist() == [0, 1, 2, 0, 2, 2, 2, 0]
    assert DistMap(object, int).owner(["a", b"a", 1, ("a", 1), "b", "c"]).tolist() == [
        0,
        2,
        1,
        0,
        1,
        1,
    ]


async def test_bad_keys_and_values_are_refused_with_nothing_applied():
    for dtypes, keys, values, kind, message in [
        ((np.uint8, int), [1, 256], 0, OverflowError, "256 is outside 0 to 255"),
        ((np.uint64, int), np.array([1, -1]), 0, OverflowError, "-1 is outside"),
        ((int, int), [1, 1.5], 0, TypeError, "only integers"),
        ((int, int), [1, 2], [1, 2, 3], ValueError, r"shape \(3,\) to keys of shape \(2,\)"),
        ((int, int), [1, 2], 0.5, TypeError, "only integers"),
        ((float, int), [1, np.nan], 0, ValueError, "cannot be NaN"),
        ((float, int), [1, 2**53 + 1], 0, ValueError, "9007199254740993 is not exactly"),
        ((float, int), np.array([2**53 + 1]), 0, ValueError, "9007199254740993 is not exactly"),
        (("S2", int), [b"a", b"abc"], 0, TypeError, "cut short"),
        ((object, int), ["a", (1.5,)], 0, TypeError, "not the float 1.5"),
        ((int, object), range(9), [*range(8), threading.Lock()], TypeError, "cannot be pickled"),
    ]:
        m = DistMap(*dtypes)
        with pytest.raises(kind, match=message):
            m.update(keys, values)
        assert await m.size() == 0


async def test_a_refused_construction_takes_no_name():
    if pgas.rank_me() == 1:
        for arguments, message in [
            (("U", int), "needs a length"),
            ((int, int, lambda a, b: a), "binary ufunc"),
            ((int, int, operator.truediv), "cannot keep divide's float64"),
            ((int, float, operator.xor), "cannot combine values of float64"),
        ]:
            with pytest.raises(TypeError, match=message):
                DistMap(*arguments)
    m = DistMap(int, int)
    m.update(range(9), 0)
    assert await m.size() == 9


async def test_members_that_construct_it_differently_are_told():
    m = DistMap(float if pgas.rank_me() else int, int)
    with pytest.raises(TypeError, match="members must construct theirs alike"):
        await m.update(range(20), 0)


async def test_it_lives_and_travels_like_a_dist_object():
    me = pgas.rank_me()
    team = await pgas.world().split(me > 0, -me)
    m = DistMap(int, int, np.add, team)
    m.update(range(50), 1)
    assert await m.size() == 50
    assert await pgas.rpc(0, lambda there: there.get(3), m, team=team) == len(team)
    await pgas.quiesce()
    if me != 1:
        m.destroy()
        with pytest.raises(ValueError, match="has been destroyed"):
            m.local()
    await pgas.barrier()
    if me == 1:
        with pytest.raises(ValueError, match="destroyed on rank 2"):
            await m.get(range(50))


@pytest.mark.spmd(ranks=[1, 3], transports=["shm", "tcp"])
async def test_an_op_that_works_in_place_changes_one_key_alone():
    m, shared = DistMap(object, object, operator.ior), {1}
    if pgas.rank_me() == 0:
        m.update(list("abcd"), shared)
        m.update(list("efgh"), [shared] * 4)
        m.update(["a", "e"], {2})
    assert await contents(m) == {key: {1, 2} if key in "ae" else {1} for key in "abcdefgh"}


async def test_record_keys_are_whole_and_exact():
    m = DistMap("i4,f4", int)
    for inexact in [(1, 2**24 + 1)], np.array([(1, 0.1)], "i4,f8"):
        with pytest.raises(ValueError, match="is not exactly a float32"):
            m.update(inexact, 1)
    for plain in np.array([[1, 2], [3, 4]]), [[1, 2]], 1:
        with pytest.raises(TypeError, match="needs records of"):
            m.update(plain, 1)
    m.update([], 1)
    m.update(np.array([(1, 0.5)], "i8,f8"), 1)
    assert await contents(m) == {(1, 0.5): 1}


async def test_times_and_masks_are_not_lost_among_objects():
    m, moments = DistMap(object, object), np.array(["2000-01-01"], "M8[ns]")
    await m.update([1], moments)
    assert repr(await m.get(1)) == repr(moments[0])
    with pytest.raises(TypeError, match="not the datetime64"):
        m.update(moments, 1)
    with pytest.raises(TypeError, match="would lose the mask"):
        m.update([1, 2], np.ma.array([1, 2], mask=[0, 1]))
    with pytest.raises(KeyError, match="2000-01-01"):
        await DistMap("M8[ns]", int).get(moments)
    await pgas.barrier()
