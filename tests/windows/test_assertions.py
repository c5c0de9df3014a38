"""Each `Mode` saves the work that the manual says, and is enforced where it can be."""

import numpy as np
import pytest
from counting import counted

import pgas
from pgas import EpochError, Mode, Window

both = pytest.mark.spmd(transports=["shm", "tcp"])
PUTS = 100


async def cost_of_an_epoch(win, assume, body):
    """What each of the two ranks counts while rank 0 has an epoch at rank 1."""
    done = await pgas.broadcast(pgas.new_array(1), root=1)
    await pgas.barrier()
    with counted() as cost:
        if pgas.rank_me() == 0:
            async with win.lock(1, assume=assume):
                body()
        else:
            await pgas.until(lambda: done.local()[0])
    if pgas.rank_me() == 0:
        await pgas.rput(1.0, done)
    return await pgas.all_gather(cost)


def put_each(win, target=None):
    for index in range(PUTS):
        win.put(index, (target or win[1]) + index)


@pytest.mark.spmd(transports="tcp")
async def test_nocheck_and_no_locks_save_the_lock_traffic():
    win, lockless = await Window.allocate(1), await Window.allocate(1, no_locks=True)
    for window, assume, messages in [
        (win, Mode(0), 2),
        (win, Mode.NOCHECK, 0),
        (lockless, Mode(0), 0),
    ]:
        origin, _ = await cost_of_an_epoch(window, assume, lambda: None)
        assert origin["messages_sent"] == messages


@pytest.mark.spmd(transports="shm")
async def test_an_uncontended_epoch_in_shared_memory_sends_nothing():
    win = await Window.allocate(PUTS)
    origin, _ = await cost_of_an_epoch(win, Mode(0), lambda: put_each(win))
    assert (origin["messages_sent"], origin["protocol.direct"]) == (0, PUTS)


@pytest.mark.spmd(transports="tcp")
async def test_noflush_sends_an_epochs_transfers_as_one_message_with_one_answer():
    win = await Window.allocate(PUTS, no_locks=True)
    out = np.zeros((PUTS, 1))

    def get_each():
        for index in range(PUTS):
            win.get(win[1] + index, out[index])

    def accumulate_each():
        for index in range(PUTS):
            win.accumulate(1, win[1] + index)

    for body in (lambda: put_each(win), accumulate_each, get_each):
        origin, target = await cost_of_an_epoch(win, Mode.NOFLUSH, body)
        assert origin["messages_sent"] == 1
        assert target["messages_sent"] <= 2  # It also answers the put that ends its count.
    assert pgas.rank_me() == 1 or list(out[:, 0]) == list(range(1, PUTS + 1))
    origin, _ = await cost_of_an_epoch(win, Mode(0), lambda: put_each(win))
    assert origin["messages_sent"] == PUTS


@pytest.mark.spmd(ranks=2, transports="tcp")
async def test_a_plain_put_sends_what_a_noflush_epoch_holds():
    win = await Window.allocate(2, np.int64)
    other = 1 - pgas.rank_me()
    async with win.lock(other, assume=Mode.NOFLUSH):
        before = pgas.stats()["messages_sent"]
        win.put(1, win[other])
        pgas.rput(2, win[other] + 1)
        assert pgas.stats()["messages_sent"] - before == 2
    await win.free()


@pytest.mark.spmd(transports="tcp")
async def test_a_long_noflush_epoch_holds_a_bounded_amount():
    count = 10_000
    win = await Window.allocate(count, np.int32)
    if pgas.rank_me() == 0:
        async with win.lock(1, assume=Mode.NOFLUSH):
            with counted() as cost:
                for index in range(count):
                    win.put(index, win[1] + index)
            assert 10 < cost["messages_sent"] < count // 100
        assert np.array_equal(await pgas.rget(win[1][:]), np.arange(count))


@both
async def test_what_noflush_holds_still_counts_for_fence_flush_barrier_and_quiesce():
    win = await Window.allocate(1)
    rank = 1 - pgas.rank_me()

    async def fence():
        pgas.fence()

    async with win.lock(rank, assume=Mode.NOFLUSH):
        for value, order in enumerate([fence, pgas.flush, pgas.barrier, pgas.quiesce], 1):
            win.put(value, win[rank])
            await order()
            assert await pgas.rpc(rank, lambda: win.local()[0]) == value


@both
async def test_nostore_noload_and_nosync_save_memory_barriers():
    win = await Window.allocate(1)
    for assume, barriers in [
        (Mode(0), 2),
        (Mode.NOSTORE, 1),
        (Mode.NOLOAD, 1),
        (Mode.NOSTORE | Mode.NOLOAD, 0),
        (Mode.NOSYNC, 0),
    ]:
        origin, _ = await cost_of_an_epoch(win, assume, lambda: None)
        assert origin["epoch.barriers"] == barriers


@both
async def test_noreattach_validates_an_array_once():
    win = await Window.allocate(0)
    attached = await pgas.broadcast(win.attach(np.zeros(PUTS)), root=1)
    for assume, validations in [(Mode(0), PUTS), (Mode.NOREATTACH, 1)]:
        origin, _ = await cost_of_an_epoch(win, assume, lambda: put_each(win, attached))
        assert origin["epoch.validations"] == validations


@pytest.mark.spmd(transports="tcp")
async def test_lock_all_completes_its_transfers_with_or_without_noflushall():
    win = await Window.allocate(2)
    me = pgas.rank_me()
    for value, assume in enumerate([Mode(0), Mode.NOFLUSHALL], 1):
        out, epoch = np.zeros(1), win.lock_all(assume=assume)
        async with epoch:
            win.put(value, win[1 - me])
            await win.flush(1 - me)
            win.get(win[1 - me], out)
        assert out[0] == value


@both
async def test_a_broken_promise_raises_and_the_epoch_goes_on():
    win = await Window.allocate(1)
    rank = 1 - pgas.rank_me()
    breaches = [
        (Mode.NOSYNC, win.sync),
        (Mode.NOFLUSH, lambda: win.flush(rank)),
        (Mode.NOFLUSH, lambda: win.flush_local(rank)),
        (Mode.NOFLUSH, win.flush_all),
        (Mode.NOFLUSH, win.flush_local_all),
        (Mode.NOFLUSHALL, win.flush_all),
        (Mode.NOFLUSHALL, win.flush_local_all),
        (Mode.NOSTORE | Mode.NOLOAD, win.local),
        (Mode.NOREATTACH, lambda: win.detach(win.attach(np.zeros(1)))),
    ]
    for assume, breach in breaches:
        async with win.lock(rank, assume=assume):
            with pytest.raises(EpochError, match=next(iter(assume)).name):
                breach()
            win.accumulate(1, win[rank])
        async with win.lock(rank, assume=Mode.NOCHECK):
            breach()
    assert await pgas.rget(win[rank]) == len(breaches)


@both
async def test_promises_forbid_no_more_than_they_say():
    win = await Window.allocate(1)
    earlier = win.attach(np.zeros(1))
    async with win.lock_all(assume=Mode.NOSTORE | Mode.NOREATTACH):
        assert win.local()[0] == 0
        with pytest.raises(ValueError, match="read-only"):
            win.local()[0] = 1
        win.detach(earlier)
        later = win.attach(np.zeros(1))
    win.detach(later)
    async with win.lock_all(assume=Mode.NOLOAD):
        win.local()[0] = 1
    win.local()[0] = 2


@pytest.mark.spmd(ranks=3, transports="mixed")
async def test_nocheck_raises_where_a_conflicting_holder_is_in_sight():
    win = await Window.allocate(1)
    for held in (True, False):
        async with win.lock(0 if pgas.rank_me() == 2 else 1 + pgas.rank_me(), exclusive=held):
            await pgas.barrier()
            for wanted in (True, False) if pgas.rank_me() < 2 else ():
                epoch = win.lock(0, exclusive=wanted, assume=Mode.NOCHECK)
                if held or wanted:
                    with pytest.raises(EpochError, match="NOCHECK, but rank 2 holds"):
                        await epoch.__aenter__()
                else:
                    async with epoch:
                        win.accumulate(1, win[0])
            await pgas.barrier()
    await pgas.barrier()
    assert await pgas.rget(win[0]) == 2
