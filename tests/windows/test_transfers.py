"""Windows: making and freeing them, and the transfers of an epoch."""

import operator

import numpy as np
import pytest
from counting import counted

import pgas
from pgas import Attr, EpochError, Mode, Window

everywhere = pytest.mark.spmd(ranks=3, transports=["shm", "tcp", "mixed"])
LARGE = 1 << 18


def neighbour():
    return (pgas.rank_me() + 1) % pgas.rank_n()


@everywhere
async def test_parts_may_differ_in_size_and_need_no_epoch_for_plain_access():
    win = await Window.allocate(2 * pgas.rank_me(), np.int32)
    assert [(win[r].where(), win[r].count, win[r].dtype) for r in range(3)] == [
        (r, 2 * r, np.int32) for r in range(3)
    ]
    assert not win.local().any()
    assert repr(win) == f"<pgas.Window on 3 ranks, {2 * pgas.rank_me()} int32 here>"
    await pgas.barrier()
    await pgas.atomic.add(win[2], 1)
    async with win.lock(0):
        win.put([], win[0])
        win.accumulate([], win[0])
    await pgas.barrier()
    assert await pgas.rget(win[2]) == 3
    assert await pgas.rpc(neighbour(), lambda: len(win.local())) == 2 * neighbour()
    await win.free()


@everywhere
async def test_ranks_are_those_of_the_team_which_the_window_may_outlive():
    team = await pgas.world().split(pgas.rank_me() == 1, key=-pgas.rank_me())
    win = await Window.allocate(1, team=team)
    me, members = team.rank_me(), [team[r] for r in range(team.rank_n())]
    team.destroy()
    assert [win[r].where() for r in range(len(members))] == members
    async with win.lock(0):
        win.accumulate(me + 1, win[0])
        await win.flush(0)
    async with win.lock_all():
        win.accumulate(10, win[0])
        await win.flush_all()
    await pgas.barrier()
    assert await pgas.rget(win[0]) == (11 if len(members) == 1 else 23)
    assert Attr.WORLD_RANKS not in win.attrs
    await win.free()


@everywhere
async def test_attrs_join_the_teams_with_the_windows_own():
    shared = Attr.SHARED_MEMORY if pgas.local_team().rank_n() == 3 else Attr(0)
    assert (await Window.allocate(1)).attrs == Attr.WORLD_RANKS | shared
    win = await Window.allocate(1, no_locks=True, ordered_accumulates=False)
    assert win.attrs == Attr.WORLD_RANKS | shared | Attr.NO_LOCKS | Attr.UNORDERED_ACCUMULATES
    assert Attr.SHARED_MEMORY in (await Window.allocate(1, team=pgas.local_team())).attrs


@everywhere
async def test_leaving_an_epoch_completes_its_transfers():
    win = await Window.allocate(2 * LARGE)
    there = win[neighbour()]
    for assume in (Mode(0), Mode.NOCHECK, Mode.NOFLUSH, ~Mode(0)):
        for count in (1, 1000, LARGE):
            for place in (there, there[: 2 * count : 2]):
                data, out = np.random.random(count), np.zeros(count)
                async with win.lock(neighbour(), assume=assume):
                    assert win.put(data, place) is None
                assert np.array_equal(await pgas.rget(place, out), data)
                out[:] = 0
                async with win.lock(neighbour(), assume=assume):
                    assert win.get(place, out) is None
                assert np.array_equal(out, data)


@everywhere
async def test_each_flush_does_what_mpi_says():
    win = await Window.allocate(LARGE)
    rank = neighbour()
    flushes = [
        (lambda: win.flush(rank), True),
        (win.flush_all, True),
        (lambda: win.flush_local(rank), False),
        (win.flush_local_all, False),
    ]
    for epoch in (lambda: win.lock(rank), win.lock_all):
        for flush, remotely in flushes:
            for count in (1, 5000, LARGE):
                async with epoch():
                    value = np.random.random()
                    data = np.full(count, value)
                    win.put(data, win[rank])
                    await flush()
                    data[:] = 0
                    if not remotely:
                        await win.flush(rank)
                    assert await pgas.rpc(rank, lambda n: win.local()[n - 1], count) == value
                    win.get(win[rank], data)
                    await flush()
                    assert (data == value).all()


@pytest.mark.spmd(transports="tcp")
async def test_a_local_flush_of_a_small_put_does_not_wait_for_the_target():
    win = await Window.allocate(1)
    await pgas.barrier()
    async with win.lock(neighbour()):
        win.put(1.0, win[neighbour()])
        local = win.flush_local(neighbour())
        assert not local.ready()
        pgas.progress()
        assert local.ready()


@everywhere
async def test_a_loop_of_sync_sees_a_put():
    win = await Window.allocate(1)
    async with win.lock_all():
        await pgas.barrier()
        win.put(1.0, win[neighbour()])
        while not win.local()[0]:
            win.sync()


@everywhere
async def test_accumulate_has_the_operations_and_types_of_the_atomics():
    ops = [operator.add, np.subtract, pgas.atomic.mul, min, np.maximum, pgas.atomic.store]
    models = [np.add, np.subtract, np.multiply, np.minimum, np.maximum, lambda old, x: x]
    bitwise = [operator.and_, operator.or_, np.bitwise_xor]
    for dtype in (np.int32, np.uint32, np.int64, np.uint64, np.float32, np.float64):
        win = await Window.allocate(6, dtype)
        there, extra = win[neighbour()], bitwise * np.issubdtype(dtype, np.integer)
        old, x = np.arange(10, 16, dtype=dtype), np.array([[3, 12, 5], [7, 1, 9]], dtype)
        for op, model in zip(ops + extra, models + extra, strict=True):
            await pgas.rput(old, there)
            async with win.lock(neighbour()):
                win.accumulate(x, there, op)
            assert np.array_equal(await pgas.rget(there[:]), model(old, x.ravel()))
        async with win.lock(neighbour()):
            win.accumulate(0, there[:], pgas.atomic.store)
            win.accumulate(2, there[[1, 1, 4]])
        assert list(await pgas.rget(there[:])) == [0, 4, 0, 0, 2, 0]
        await win.free()


@everywhere
async def test_accumulates_of_all_ranks_add_up_ordered_or_not():
    for ordered in (True, False):
        win = await Window.allocate(LARGE, np.int64, ordered_accumulates=ordered)
        async with win.lock(0, exclusive=False):
            win.accumulate(np.ones(LARGE, np.int64), win[0])
            for _ in range(50):
                win.accumulate(1, win[0])
        await pgas.barrier()
        assert list(await pgas.rget(win[0][[0, 1, -1]])) == [153, 3, 3]


@everywhere
async def test_one_ranks_accumulates_apply_in_order():
    win = await Window.allocate(LARGE, np.int64)
    there, steps = win[neighbour()], [(1, 5), (LARGE, 3), (1, 7), (2000, 2), (1, 9)]
    for assume in (Mode(0), Mode.NOFLUSH):
        expected = await pgas.rget(there)
        async with win.lock(neighbour(), assume=assume):
            for count, x in steps:
                win.accumulate(x, there[:count], operator.mul)
                win.accumulate(1, there)
                expected = expected * x + 1
        assert await pgas.rget(there) == expected


@pytest.mark.spmd(transports="tcp")
async def test_a_large_unordered_accumulate_does_not_hold_up_a_small_one():
    for ordered in (True, False):
        win = await Window.allocate(LARGE, ordered_accumulates=ordered)
        async with win.lock(neighbour()):
            with counted("protocol.") as used:
                win.accumulate(1.0, win[neighbour()][:], pgas.atomic.store)
            win.accumulate(2.0, win[neighbour()], pgas.atomic.store)
        assert used == {"eager" if ordered else "rendezvous": 1}
        assert await pgas.rget(win[neighbour()]) == (2 if ordered else 1)


@everywhere
async def test_an_attached_array_is_reached_like_the_window_itself():
    win = await Window.allocate(1)
    array = np.zeros((2, LARGE))
    pointers = await pgas.all_gather(win.attach(array))
    assert [p.is_local() for p in pointers] == [rank == pgas.rank_me() for rank in range(3)]
    there, out = pointers[neighbour()], np.zeros(3)
    for assume in (Mode(0), ~Mode(0)):
        async with win.lock(neighbour(), assume=assume):
            win.put(np.ones(LARGE), there + LARGE)
            win.accumulate([1, 2], there)
    async with win.lock(neighbour()):
        win.get(there[[0, 1, -1]], out)
    assert list(out) == [2, 4, 1]
    await win.free()
    assert (array[0].sum(), array[1].sum()) == (6, LARGE)
    with pytest.raises(ValueError, match="detached"):
        pointers[pgas.rank_me()].local()


@pytest.mark.spmd(transports="shm")
@pytest.mark.parametrize("ordered_by", ["accumulate", "fence"])
async def test_a_direct_store_does_not_overtake_a_message_to_an_attached_array(ordered_by):
    win = await Window.allocate(1)
    data = np.zeros(1)
    attached = await pgas.broadcast(win.attach(data), root=1)
    await pgas.barrier()
    if pgas.rank_me() == 0 and ordered_by == "fence":
        pgas.rput(1.0, attached)
        pgas.fence()
        await pgas.rput(1.0, win[1])
    elif pgas.rank_me() == 0:
        async with win.lock(1):
            win.accumulate(1, attached)
            win.accumulate(1, win[1])
    else:
        array = win.local()
        for _ in range(100_000):  # Without progress, neither may land.
            assert not array[0] or data[0]
        await pgas.until(lambda: array[0])
        assert data[0] == 1


@everywhere
async def test_a_detached_array_refuses_transfers_and_stays_as_it_is():
    win = await Window.allocate(1)
    array = np.zeros(LARGE)
    own = win.attach(array)
    there = (await pgas.all_gather(own))[neighbour()]
    win.detach(own)
    await pgas.barrier()
    starts = [
        lambda: win.put(1.0, there),
        lambda: win.put(np.ones(LARGE), there),
        lambda: win.get(there, np.zeros(LARGE)),
        lambda: win.accumulate(1, there),
    ]
    for start in starts:
        for assume in (Mode(0), ~Mode(0)):
            with pytest.raises(ValueError, match="detached"):
                async with win.lock(neighbour(), exclusive=False, assume=assume):
                    start()
        async with win.lock_all():
            start()
            with pytest.raises(ValueError, match="detached"):
                await win.flush(neighbour())
            with pytest.raises(ValueError, match="detached"):
                win.put(1.0, own)
    with pytest.raises(ValueError, match="detached"):
        win.detach(own)
    await pgas.barrier()
    assert not array.any()


@pytest.mark.spmd(transports=["shm", "tcp"])
async def test_misuse_is_refused_and_changes_nothing():
    win, other = await Window.allocate(4, np.int64), await Window.allocate(4, np.int64)
    rank, me = neighbour(), pgas.rank_me()
    there, out = win[rank], np.zeros(1, np.int64)
    foreign = (await pgas.all_gather(other.attach(np.zeros(1, np.int64))))[rank]

    def refused(error, words, call, *args, **options):
        with pytest.raises(error, match=words):
            call(*args, **options)

    def refused_without_an_epoch():
        refused(EpochError, rf"win.put needs an open epoch at rank {rank}", win.put, 1, there)
        refused(EpochError, "win.get needs", win.get, there, out)
        refused(EpochError, "win.accumulate needs", win.accumulate, 1, there)
        refused(EpochError, "win.flush needs", win.flush, rank)

    refused_without_an_epoch()
    refused(EpochError, "needs an open epoch", win.flush_all)
    async with win.lock(me, exclusive=False), other.lock(rank):
        refused_without_an_epoch()
    async with win.lock(rank, exclusive=False):
        for second in (win.lock(rank, exclusive=False), win.lock_all()):
            with pytest.raises(EpochError, match="already in"):
                await second.__aenter__()
        refused(EpochError, "during an epoch", win.free)
        refused(ValueError, "not in this window", win.put, 1, other[rank])
        refused(ValueError, "not in this window", win.put, 1, foreign)
        refused(IndexError, "win.put of 5", win.put, [1] * 5, there)
        refused(IndexError, "win.get of 5", win.get, there, np.zeros(5, np.int64))
        refused(IndexError, "win.accumulate of 5", win.accumulate, [1] * 5, there)
        refused(TypeError, "win.put", win.put, np.ones(1), there)
        refused(TypeError, "swapped", win.put, there, out)
        refused(TypeError, "needs an array", win.get, there, None)
        refused(TypeError, "operator.add", win.accumulate, 1, there, operator.truediv)
        refused(TypeError, "int8", win.accumulate, 1, there.cast(np.int8))
        refused(pgas.NullPointerError, "null", win.put, 1, pgas.GlobalPtr.null)
    refused_without_an_epoch()
    refused(ValueError, "no rank 2 in a window of 2", win.lock, 2)
    refused(ValueError, "no rank -1", win.__getitem__, -1)
    refused(TypeError, "pgas.Mode", win.lock, 0, assume=1)
    refused(TypeError, "Window.allocate", Window, 4)
    refused(ValueError, "contiguous", win.attach, np.zeros(4)[::2])
    refused(ValueError, "not attached", win.detach, win[me])
    with pytest.raises(TypeError, match="async with"):
        await win.lock(rank)
    await pgas.barrier()
    assert not np.any([win.local(), other.local()])

    await win.free()
    for call, *args in [
        (win.free,),
        (win.local,),
        (win.sync,),
        (win.lock_all,),
        (win.flush_all,),
        (win.lock, 0),
        (win.__getitem__, 0),
        (win.attach, out),
        (win.put, 1, there),
    ]:
        refused(ValueError, "has been freed", call, *args)


@pytest.mark.spmd(transports=["shm", "tcp"], heap_size="1M")
async def test_a_window_that_cannot_be_made_fails_on_every_rank_and_keeps_no_memory():
    most, me = 100_000, pgas.rank_me()
    with pytest.raises(pgas.SharedHeapError, match="rank 1"):
        await Window.allocate([most, 2 * most][me])
    with pytest.raises(pgas.CollectiveMismatch, match=r"no_locks=True.* on rank 1"):
        await Window.allocate(most, no_locks=me == 1)
    with pytest.raises(ValueError, match="count"):
        await Window.allocate(-1)
    with pytest.raises(TypeError, match="Team"):
        await Window.allocate(1, team=0)
    for _ in range(3):
        win = await Window.allocate(most)
        assert not win.local().any()
        win.local()[:] = 1
        await win.free()


@pytest.mark.trio
async def test_a_window_works_in_a_job_of_one_rank_and_ends_with_it():
    async with pgas.init():
        win = await Window.allocate(1)
        async with win.lock_all():
            win.accumulate(2, win[0])
            await win.flush_all()
        assert win.local()[0] == 2
    with pytest.raises(pgas.ProgressError, match="open job"):
        win.local()
    async with pgas.init():
        with pytest.raises(ValueError, match="job that has ended"):
            win.lock(0)


@everywhere
async def test_an_atomic_on_an_attached_array_is_aligned_by_its_address():
    win = await Window.allocate(0)
    words = np.zeros(3, np.int64)
    pointers = await pgas.all_gather(win.attach(words.view(np.uint8)[1:]))
    promise = pgas.Promise()
    for p in pointers:
        with pytest.raises(ValueError, match="aligned to 8 bytes"):
            pgas.atomic.add(p.cast(np.int64), 1, cx=pgas.operation_cx.as_promise(promise))
        pgas.atomic.add((p + 7).cast(np.int64), 1)
    assert promise.dependencies == 1
    await win.free()
    assert words.tolist() == [0, 3, 0]
