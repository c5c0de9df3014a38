"""Small programs for three ranks, each racy or not, in the four kinds of RMARaceBench.

They are this project's own, and not that suite's. Each gets a `World`, and ends in a `quiesce`.
`p[r]` is 16 zeroed int64 on rank `r`, `flag[r]` is one more, and `win` is a window of 16.
"""

import operator
import threading
from typing import Any, NamedTuple

import numpy as np
import trio

import pgas
from pgas import Mode, atomic, barrier, operation_cx, remote_cx, rget, rpc, rput, source_cx

CASES = []


class Case(NamedTuple):
    kind: str
    name: str
    racy: bool
    program: Any


class World:
    @classmethod
    async def make(cls):
        w = cls()
        w.me = pgas.rank_me()
        w.p = await pgas.all_gather(pgas.new_array(16, np.int64))
        w.flag = await pgas.all_gather(pgas.new_array(1, np.int64))
        w.win = await pgas.Window.allocate(16, np.int64)
        w.mine = w.p[w.me].local()
        w.ones, w.out = np.ones(4, np.int64), np.zeros(4, np.int64)
        return w

    async def flagged(self):
        await pgas.until(lambda: self.flag[self.me].local()[0])


def racy(kind):
    return lambda program: CASES.append(Case(kind, program.__name__, True, program))


def clean(kind):
    return lambda program: CASES.append(Case(kind, program.__name__, False, program))


def both(kind):
    """A program that is racy unless it is told to take its one step of synchronisation."""

    def add(program):
        CASES.append(Case(kind, f"{program.__name__}, left out", True, lambda w: program(w, False)))
        CASES.append(Case(kind, program.__name__, False, lambda w: program(w, True)))

    return add


# Two accesses to rank 1's memory, with nothing between them. Rank 0 makes the first.

REMOTE = {
    "put": lambda w: rput(w.ones, w.p[1]),
    "get": lambda w: rget(w.p[1][:4]),
    "add": lambda w: atomic.add(w.p[1][:4], 1),
    "fetch_add": lambda w: atomic.fetch_add(w.p[1][:4], 1),
    "atomic load": lambda w: atomic.load(w.p[1][:4]),
}
DIRECT = {"load": lambda w: w.mine[2:6].sum(), "store": lambda w: w.mine.__setitem__(3, 7)}
READS = {"get", "atomic load", "load"}
ATOMICS = {"add", "fetch_add", "atomic load"}


def _pair(first, second):
    async def program(w):
        if w.me == 0:
            await REMOTE[first](w)
        elif w.me == 1 and second in DIRECT:
            DIRECT[second](w)
        elif w.me == 2 and second in REMOTE:
            await REMOTE[second](w)

    names = {first, second}
    kind = "atomic" if names & ATOMICS else "conflict"
    CASES.append(
        Case(kind, f"{first} and {second}", not (names <= READS or names <= ATOMICS), program)
    )


for _index, _first in enumerate(REMOTE):
    for _second in [*list(REMOTE)[_index:], *DIRECT]:
        _pair(_first, _second)


# Conflicts.


@clean("conflict")
async def interleaved_strides(w):
    if w.me == 0:
        await rput(1, w.p[1][::2])
    elif w.me == 1:
        w.mine[1::2] += 1


@racy("conflict")
async def strides_that_meet_once(w):
    if w.me == 0:
        await rput(1, w.p[1][::5])
    elif w.me == 1:
        w.mine[1::3] += 1


@clean("conflict")
async def column_and_the_other_columns(w):
    if w.me == 0:
        await rput(1, w.p[1].reshape(4, 4)[:, 0])
    elif w.me == 1:
        w.mine.reshape(4, 4).T[1:].fill(3)


@both("conflict")
async def disjoint_indices(w, ok):
    if w.me == 0:
        await rput(1, w.p[1][[0, 9, 4]])
    elif w.me == 1:
        w.mine[[1, 8, 15 if ok else 9]] = 2


@both("conflict")
async def disjoint_bytes(w, ok):
    if w.me != 1:
        await rput(1, w.p[1].cast(np.uint8)[(0 if w.me else 3 if ok else 2) :][:3])


@both("conflict")
async def disjoint_runs(w, ok):
    if w.me == 0:
        await pgas.rput_irregular(w.ones, [w.p[1], w.p[1] + 8], [1, 3])
    elif w.me == 2:
        await pgas.rget_regular(w.p[1][[1, 11 if ok else 10]], 2)


@clean("conflict")
async def making_views(w):
    if w.me == 0:
        await rput(1, w.p[1][:])
    elif w.me == 1:
        list(np.split(w.mine[::-1].reshape(4, 4).T, 2)[0])
        np.zeros_like(w.mine.view(np.uint64).ravel())


@both("conflict")
async def source_kept_until_it_is_free(w, ok):
    if w.me == 0:
        free, done = rput(w.ones, w.p[1], cx=source_cx.as_future() | operation_cx.as_future())
        if ok:
            await free
        w.ones[1] = 0
        await done


@both("conflict")
async def source_buffered(w, ok):
    if w.me == 0:
        cx = operation_cx.as_future()
        done = rput(w.ones, w.p[1], cx=cx | source_cx.as_buffered() if ok else cx)
        w.ones[:] = 0
        await done
        assert not ok or (await rget(w.p[1][:4])).all()


@both("conflict")
async def out_left_alone(w, ok):
    if w.me == 0:
        done = rget(w.p[1], w.out)
        if ok:
            await done
        w.out[0] = 5
        await done


@both("conflict")
async def out_read_when_full(w, ok):
    if w.me == 0:
        done = rget(w.p[1], w.out)
        if ok:
            await done
        assert not w.out.any()


@both("conflict")
async def out_given_to_a_second_get(w, ok):
    if w.me == 0:
        first = rget(w.p[1], w.out)
        if ok:
            await first
        await pgas.when_all(first, rget(w.p[2], w.out[2:]))


@both("conflict")
async def out_given_to_a_put(w, ok):
    if w.me == 0:
        first = rget(w.p[1], w.out)
        if ok:
            await first
        await pgas.when_all(first, rput(w.out, w.p[2]))


@clean("conflict")
async def one_source_for_two_puts(w):
    if w.me == 0:
        await pgas.when_all(rput(w.ones, w.p[1]), rput(w.ones, w.p[2]))
        assert w.ones.all()


@clean("conflict")
async def out_that_overlaps_its_source(w):
    w.mine[:] = np.arange(16)
    await rget(w.p[w.me][:8], w.mine[4:12])
    assert w.mine[4:12].tolist() == list(range(8))


@both("conflict")
async def shared_source_written_by_another_rank(w, ok):
    if w.me == 0:
        await rput(w.mine[:4], w.p[1])
    if ok:
        await barrier()
    if w.me == 2:
        await rput(0, w.p[0][:4])


@both("conflict")
async def shared_out_read_by_another_rank(w, ok):
    if w.me == 0:
        await rget(w.p[1], w.mine[:4])
    if ok:
        await barrier()
    if w.me == 2:
        await rget(w.p[0][:4])


@both("conflict")
async def source_of_a_copy(w, ok):
    if w.me == 0:
        free = pgas.copy(w.p[1], w.p[2], 4, cx=source_cx.as_future())
        if ok:
            await free
        await rput(w.ones, w.p[1])


@both("conflict")
async def deleted_after_its_last_use(w, ok):
    p = await pgas.broadcast(pgas.new_array(4, np.int64) if w.me == 1 else None, 1)
    if w.me == 0:
        await rget(p[:])
    if ok:
        await barrier()
    if w.me == 1:
        pgas.delete(p)


@both("conflict")
async def pointer_renewed_with_its_address(w, ok):
    old = pgas.new_array(4, np.int64)
    pgas.delete(old)
    new = pgas.new_array(4, np.int64)
    assert new == old
    p = await pgas.broadcast(new if ok else old, 1)
    if w.me == 0:
        await rput(w.ones, p)


@racy("conflict")
async def array_kept_after_delete(w):
    p = pgas.new_array(4)
    array = p.local()
    pgas.delete(p)
    array.sum()


@both("conflict")
async def large_value_of_a_collective(w, ok):
    value = np.ones(100_000)
    done = pgas.reduce_all(value)
    if ok:
        await done
    value[:] = 2
    await done


@both("conflict")
async def out_of_a_collective(w, ok):
    done = pgas.broadcast(np.zeros(4, np.int64), out=w.out)
    if ok:
        await done
    seen = w.out.copy()
    await done
    assert not seen.any()


@clean("conflict")
async def small_values_and_arguments_are_copied(w):
    done = pgas.when_all(pgas.reduce_all(w.ones), rpc(1, np.sum, w.ones))
    w.ones[:] = 0
    total, summed = await done
    assert (total.tolist(), summed) == ([3] * 4, 4)


# Synchronisation.


def total(p):
    return int(p.local()[:4].sum())


def clear(p):
    p.local()[:4] = 0


@both("sync")
async def barrier_completes_puts(w, ok):
    if w.me == 0:
        rput(w.ones, w.p[1])
    if ok:
        await barrier()
    if w.me == 1:
        w.mine.max()


@both("sync")
async def barrier_awaited(w, ok):
    if w.me == 0:
        await rput(w.ones, w.p[1])
    done = barrier()
    if ok:
        await done
    if w.me == 1:
        w.mine.max()
    await done


@both("sync")
async def barrier_of_the_right_team(w, ok):
    team = await pgas.world().split(w.me == (2 if ok else 1))
    if w.me == 0:
        await rput(w.ones, w.p[1])
    await barrier(team=team)
    if w.me == 1:
        np.sort(w.mine)


@both("sync")
async def put_awaited_before_another_collective(w, ok):
    if w.me == 0:
        done = rput(w.ones, w.p[1])
        if ok:
            await done
    await pgas.reduce_all(1)
    if w.me == 1:
        w.mine.tolist()


@both("sync")
async def broadcast_from_the_writer(w, ok):
    if w.me == 0:
        await rput(w.ones, w.p[1])
    await pgas.broadcast(None, 0 if ok else 1)
    if w.me == 1:
        w.mine.copy()


@both("sync")
async def gather_to_the_reader(w, ok):
    if w.me == 0:
        await rput(w.ones, w.p[1])
    await pgas.gather(None, 1 if ok else 2)
    if w.me == 1:
        w.mine.astype(float)


@both("sync")
async def scan_upwards(w, ok):
    if w.me == (0 if ok else 2):
        await rput(w.ones, w.p[1])
    await pgas.scan(1)
    if w.me == 1:
        w.mine @ w.mine


@both("sync")
async def put_awaited_before_an_rpc(w, ok):
    if w.me == 0:
        done = rput(w.ones, w.p[1])
        if ok:
            await done
        await rpc(1, total, w.p[1])


@both("sync")
async def fence_before_an_rpc(w, ok):
    if w.me == 0:
        rput(w.ones, w.p[1])
        if ok:
            pgas.fence()
        assert await rpc(1, total, w.p[1]) == 4


@both("sync")
async def fence_between_puts(w, ok):
    if w.me == 0:
        rput(1, w.p[1][:4])
        if ok:
            pgas.fence()
        await rput(2, w.p[1][:4])


@both("sync")
async def flush_and_not_fence_between_ranks(w, ok):
    if w.me == 0:
        rput(w.ones, w.p[1])
        await pgas.flush() if ok else pgas.fence()
        await rput(1, w.flag[2])
    elif w.me == 2:
        await w.flagged()
        await rget(w.p[1][:4])


@both("sync")
async def flush_of_the_right_rank(w, ok):
    if w.me == 0:
        rput(w.ones, w.p[1])
        await pgas.flush(1 if ok else 2)
        await rget(w.p[1][:4])


@both("sync")
async def the_right_future_awaited(w, ok):
    if w.me == 0:
        first, second = rput(w.ones, w.p[1]), rput(w.ones, w.p[1] + 4)
        await (first if ok else second)
        await rget(w.p[1][:4])


@both("sync")
async def operation_event_and_not_source_event(w, ok):
    if w.me == 0:
        await rput(w.ones, w.p[1], cx=(operation_cx if ok else source_cx).as_future())
        await rpc(1, total, w.p[1])


@both("sync")
async def promise_awaited(w, ok):
    if w.me == 0:
        promise = pgas.Promise()
        for k in range(2):
            rput(w.ones[:2], w.p[1] + 2 * k, cx=operation_cx.as_promise(promise))
        done = promise.finalize()
        if ok:
            await done
        await rpc(1, total, w.p[1])


@both("sync")
async def reply_awaited(w, ok):
    if w.me == 0:
        done = rpc(1, clear, w.p[1])
        if ok:
            await done
        await rget(w.p[1][:4])


@both("sync")
async def quiesce_and_not_barrier_after_rpcs(w, ok):
    if w.me == 0:
        pgas.rpc_ff(1, clear, w.p[1])
    await (pgas.quiesce() if ok else pgas.broadcast(None, 2))
    if w.me == 2:
        await rget(w.p[1][:4])


@both("sync")
async def remote_completion_of_the_right_put(w, ok):
    if w.me == 0:
        rput(w.ones, w.p[1] + 4)
        rput(w.ones, w.p[1], cx=remote_cx.as_rpc(total, w.p[1] if ok else w.p[1] + 4))


@both("sync")
async def source_free_once_its_landing_is_heard_of(w, ok):
    def answer(flag):
        rput(1, flag)

    if w.me == 0:
        rput(w.ones, w.p[1], cx=remote_cx.as_rpc(answer, w.flag[0]))
        if ok:
            await w.flagged()
        w.ones[:] = 0


@both("sync")
async def fence_before_a_flag(w, ok):
    if w.me == 0:
        rput(w.ones, w.p[1])
        if ok:
            pgas.fence()
        rput(1, w.flag[1])
    elif w.me == 1:
        await w.flagged()
        assert w.mine[:4].all()


@both("sync")
async def flag_fetched_from_its_writer(w, ok):
    if w.me == 0:
        w.mine[:4] = 1
        await rput(1, w.flag[0]) if ok else w.flag[0].local().fill(1)
    elif w.me == 1:
        while not await rget(w.flag[0]):
            pass
        await rget(w.p[0][:4])


@racy("sync")
async def several_elements_are_no_flag(w):
    if w.me == 0:
        await rput(w.ones[:2], w.p[1])
    elif w.me == 1:
        await pgas.until(lambda: w.mine[1])


@racy("sync")
async def two_writers_of_a_flag(w):
    if w.me != 1:
        await rput(1, w.flag[1])


@both("sync")
async def one_lock_exclusive(w, ok):
    if w.me != 1:
        async with w.win.lock(1, exclusive=ok and w.me == 0):
            w.win.put(w.ones, w.win[1]) if w.me == 0 else w.win.get(w.win[1], w.out)


@both("sync")
async def owner_locks_too(w, ok):
    if w.me == 0:
        async with w.win.lock(1):
            w.win.put(w.ones, w.win[1])
    elif w.me == 1:
        async with w.win.lock(1 if ok else 2):
            w.win.local()[0] += 1


@both("sync")
async def lock_really_taken(w, ok):
    if w.me != 1:
        async with w.win.lock(1, assume=Mode(0) if ok else Mode.NOCHECK):
            w.win.put(w.ones, w.win[1])


@both("sync")
async def flush_and_not_flush_local(w, ok):
    if w.me == 0:
        async with w.win.lock_all():
            w.win.put(w.ones, w.win[1])
            await (w.win.flush(1) if ok else w.win.flush_local(1))
            w.win.get(w.win[1], w.out)


@both("sync")
async def flush_local_ends_a_get(w, ok):
    if w.me == 0:
        async with w.win.lock(1):
            w.win.get(w.win[1], w.out)
            if ok:
                await w.win.flush_local(1)
            w.win.put(w.ones, w.win[1])


@both("conflict")
async def out_of_a_collective_given_again(w, ok):
    first = pgas.reduce_all(w.ones, out=w.out)
    if ok:
        await first
    await pgas.when_all(first, pgas.reduce_all(w.ones, out=w.out))


@both("sync")
async def flush_local_frees_buffers(w, ok):
    if w.me == 0:
        async with w.win.lock_all():
            w.win.put(w.ones, w.win[1])
            w.win.get(w.win[2], w.out)
            if ok:
                await w.win.flush_local_all()
            w.ones[:] = w.out


@both("sync")
async def halo_read_after_the_exchange(w, ok):
    a = await pgas.DistArray.allocate((12, 3), halo=(1, 0), periodic=True)
    done = a.exchange_halo()
    a.local()[1:-1] = a.local().sum()
    if ok:
        await done
    a.local(halo=True).sum()
    await done


@both("sync")
async def edge_written_after_the_exchange(w, ok):
    a = await pgas.DistArray.allocate(12, halo=1, periodic=True)
    done = a.exchange_halo()
    if ok:
        await done
    a.local()[0] = 1
    await done


@both("sync")
async def distributed_put_before_its_owners_read(w, ok):
    a = await pgas.DistArray.allocate(12, halo=1)
    if w.me == 0:
        rput(np.ones(8), a[2:10])
    await (barrier() if ok else a.exchange_halo())
    a.local().sum()


# Atomics.


@both("atomic")
async def atomics_of_one_dtype(w, ok):
    if w.me != 1:
        await atomic.add(w.p[1].cast(np.int64 if ok or w.me else np.float64), 1)


@racy("atomic")
async def atomics_of_two_widths(w):
    if w.me != 1:
        await atomic.add(w.p[1].cast(np.int64 if w.me else np.int32), 1)


@clean("atomic")
async def atomic_and_a_read_of_one_element(w):
    if w.me == 0:
        await atomic.add(w.p[1], 1)
    else:
        int(w.mine[0]) if w.me == 1 else await rget(w.p[1])


@racy("atomic")
async def atomic_and_a_put_of_one_element(w):
    if w.me != 1:
        await (atomic.add(w.p[1], 1) if w.me else rput(1, w.p[1]))


@both("atomic")
async def operand_kept(w, ok):
    if w.me == 0:
        done = atomic.add(w.p[1][:4], w.ones)
        if ok:
            await done
        w.ones[:] = 2
        await done


@both("atomic")
async def counter_of_finished_puts(w, ok):
    if w.me == 1:
        await pgas.until(lambda: w.flag[1].local()[0] == 2)
        w.mine.sum()
    else:
        done = rput(w.ones, w.p[1] + 2 * w.me)
        if ok or w.me:
            await done
        atomic.add(w.flag[1], 1)


@both("atomic")
async def spin_lock_released_after_the_put(w, ok):
    while await atomic.compare_exchange(w.flag[0], 0, 1):
        pass
    done = rput(await rget(w.p[1][:4]) + 1, w.p[1])
    if ok:
        await done
    await atomic.store(w.flag[0], 0)


@both("atomic")
async def last_to_arrive_fetches(w, ok):
    await rput(w.ones, w.p[1] + 4 * w.me)
    if ok and await atomic.fetch_add(w.flag[0], 1) == 2:
        await rget(w.p[1][:])
    if not ok:
        await atomic.add(w.flag[0], 1)
        await rget(w.p[1][:])


@both("atomic")
async def accumulates_in_shared_epochs(w, ok):
    async with w.win.lock_all():
        if ok or w.me:
            w.win.accumulate(w.ones, w.win[1], operator.add if w.me else max)
        else:
            w.win.put(w.ones, w.win[1])


@clean("atomic")
async def accumulates_apply_in_order(w):
    if w.me == 0:
        async with w.win.lock_all():
            w.win.accumulate(w.ones * 5, w.win[1], atomic.store)
            w.win.accumulate(w.ones, w.win[1])
            w.win.accumulate(1, w.win[1] + 8)
    elif w.me == 1:
        await pgas.until(lambda: w.win.local()[8])
        assert w.win.local()[:4].tolist() == [6] * 4


# Tasks, threads and handlers.


async def in_thread(fn):
    async with pgas.background_progress():
        await trio.to_thread.run_sync(fn)


@both("hybrid")
async def thread_waits_for_its_put(w, ok):
    def work():
        done = rput(w.ones, w.p[1])
        if ok:
            done.wait()

    if w.me == 0:
        await in_thread(work)
        await rpc(1, total, w.p[1])


@both("hybrid")
async def thread_joined_before_the_barrier(w, ok):
    go = threading.Event()
    thread = threading.Thread(target=lambda: go.wait() and w.mine.fill(w.me))
    thread.start()
    if not ok:
        await barrier()
    go.set()
    thread.join()
    if ok:
        await barrier()
    await rget(w.p[w.me - 1][:])


@both("hybrid")
async def thread_reads_after_the_barrier(w, ok):
    if w.me == 0:
        await rput(w.ones, w.p[1])
    if ok:
        await barrier()
    await in_thread(w.mine.sum)


@both("hybrid")
async def tasks_take_turns(w, ok):
    turn = trio.Lock()

    async def put():
        async with turn:
            done = rput(w.ones, w.p[1])
            if ok:
                await done

    if w.me == 0:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(put)
            nursery.start_soon(put)


@clean("hybrid")
async def one_task_waits_for_another(w):
    async def wait(done):
        await done

    if w.me == 0:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(wait, rput(w.ones, w.p[1]))
        assert await rpc(1, total, w.p[1]) == 4


@clean("hybrid")
async def handlers_and_main_are_one_sequence(w):
    done = rpc((w.me + 1) % 3, clear, w.p[(w.me + 1) % 3])
    w.mine[:] = 1
    await done


@both("hybrid")
async def handler_waits_for_its_put(w, ok):
    async def forward(p):
        done = rput(1, p[:4])
        if ok:
            await done

    if w.me == 0:
        await rpc(2, forward, w.p[1])
        await rget(w.p[1][:4])


@both("hybrid")
async def callback_of_the_right_put(w, ok):
    if w.me == 0:
        first, second = rput(w.ones, w.p[1]), rput(w.ones, w.p[2])
        await (first if ok else second).then(lambda _: rget(w.p[1][:4]))


@clean("hybrid")
async def lpc_tells_of_a_get(w):
    told = []
    rget(w.p[1], w.out, cx=operation_cx.as_lpc(pgas.current_persona(), told.append))
    await pgas.until(lambda: told)
    assert not w.out.any()


@both("hybrid")
async def array_in_a_reply_is_read(w, ok):
    if w.me == 0:
        await rpc(1, pgas.GlobalPtr.local, w.p[1])
    if ok:
        await barrier()
    if w.me == 2:
        await rput(w.ones, w.p[1])


@clean("hybrid")
async def array_in_a_call_is_read_before_it(w):
    async def overwrite(values, p):
        await rput(values + 1, p)

    if w.me == 0:
        await rpc(1, overwrite, w.mine, w.p[0])
        assert w.mine.all()
