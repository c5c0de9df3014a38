import resource
import time

import numpy as np
import pytest
import trio
import trio.testing
from jobs import run_job
from owners import alone, array_on, arrays_on_each, everywhere, listed, right

import pgas
from pgas import ProgressError, Promise, operation_cx, remote_cx, source_cx

pairs = pytest.mark.spmd(ranks=2, transports=["shm", "tcp"])
notes = []


def note(what):
    notes.append(what)


async def fresh_notes():
    notes.clear()
    await pgas.quiesce()


@pairs
async def test_only_user_level_progress_runs_handlers_and_callbacks():
    flags = await pgas.all_gather(pgas.new_array(1, int))
    await fresh_notes()
    pgas.rpc_ff(right(), note, "rpc")
    pgas.master_persona().lpc_ff(note, "lpc")
    done = pgas.rput(
        1, flags[right()], cx=remote_cx.as_rpc(note, "remote") | operation_cx.as_future()
    )
    done.then(lambda _: note("then"))
    while not flags[pgas.rank_me()].local()[0]:
        await trio.sleep(0.001)  # The idle trio loop makes internal progress.
    await trio.sleep(0.01)
    pgas.progress("internal")
    pgas.discharge()
    pgas.rput(1, flags[right()], cx=source_cx.as_blocking())
    assert (notes, done.ready()) == ([], False)
    while len(notes) < 4:
        pgas.progress()
    assert sorted(notes) == ["lpc", "remote", "rpc", "then"]


@alone
async def test_a_pass_is_bounded_even_if_callbacks_keep_queueing_more():
    runs = []

    def again():
        runs.append(None)
        if len(runs) < 10:
            pgas.current_persona().lpc_ff(again)

    pgas.current_persona().lpc_ff(again)
    for passes in range(1, 4):
        pgas.progress(level="user")
        assert len(runs) == passes
    with pytest.raises(ValueError, match="'user' or 'internal', not 'both'"):
        pgas.progress("both")


@alone
async def test_inside_a_callback_nothing_waits_and_progress_does_nothing():
    p, ran = pgas.new_array(1), []

    def callback(*_):
        assert pgas.in_progress()
        pgas.current_persona().lpc_ff(ran.append, "nested")
        before, pending = len(ran), pgas.rput(1, p)
        pgas.progress()
        assert (len(ran), pending.ready()) == (before, False)
        for wait in (pending.wait, pgas.barrier):
            with pytest.raises(ProgressError):
                wait()
        return pgas.make_future("checked").wait()

    assert await pgas.rpc(0, callback) == "checked"
    assert await pgas.current_persona().lpc(callback) == "checked"
    assert await pgas.rput(1, p).then(callback) == "checked"
    assert await pgas.make_future().then(callback) == "checked"
    assert not pgas.in_progress()


@everywhere
async def test_cancelling_an_await_stops_the_wait_and_not_the_operation():
    gate = pgas.DistObject(Promise())
    reply = pgas.rpc(right(), lambda gate: gate.value.get_future(), gate)
    for seconds in (0, 0.002):
        with trio.move_on_after(seconds) as scope:
            await reply
        assert (scope.cancelled_caught, reply.ready()) == (True, False)
    await pgas.barrier()
    gate.value.fulfill_result("opened")
    assert await reply == "opened"


@pairs
async def test_a_loop_of_awaits_can_be_cancelled_and_lets_other_tasks_run():
    p = await array_on(right(), [0])
    ready = pgas.make_future()

    async def canceller(scope):
        for _ in range(3):
            await trio.lowlevel.checkpoint()
        scope.cancel()

    for step in [
        lambda: ready,
        lambda: pgas.rput(1, p),
        lambda: pgas.rget(p),
        lambda: pgas.atomic.fetch_add(p, 1),
        lambda: pgas.rpc(right(), abs, -1),
        lambda: pgas.until(lambda: True),
        pgas.checkpoint,
    ]:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(canceller, nursery.cancel_scope)
            while True:
                await step()
        with trio.move_on_after(0.002) as scope:
            while True:
                await step()
        assert (nursery.cancel_scope.cancelled_caught, scope.cancelled_caught) == (True, True)


@pairs
async def test_progress_goes_on_for_the_other_waiters_when_one_is_cancelled():
    async def wait_for_ever(task_status):
        with trio.CancelScope() as scope:
            task_status.started(scope)
            await Promise().get_future()

    async def slow(value):
        await trio.sleep(0.005)
        return value

    async def call(i):
        replies.append(await pgas.rpc(right(), slow, i))

    replies = []
    async with trio.open_nursery() as nursery:
        first = await nursery.start(wait_for_ever)
        for i in range(50):
            nursery.start_soon(call, i)
        await trio.lowlevel.checkpoint()
        first.cancel()
    assert sorted(replies) == list(range(50))


def test_the_progress_task_of_an_earlier_job_does_not_hide_a_second_task():
    program = """
        import threading, pgas, trio, trio.testing
        from pgas._async.persona import this_thread
        from pgas._async.waiting import give_turn, is_alone

        meeting = threading.Barrier(2)

        async def job():
            meeting.wait()
            meeting.wait()

        async def main():
            other = threading.Thread(target=pgas.run, args=(job,))
            other.start()
            meeting.wait()
            with trio.move_on_after(0.002):  # Starts this thread's progress task.
                await pgas.Promise().get_future()
            meeting.wait()
            other.join()
            await trio.testing.wait_all_tasks_blocked()
            async with trio.open_nursery() as nursery:
                nursery.start_soon(trio.sleep_forever)
                await give_turn(this_thread())
                print(is_alone(this_thread()))
                nursery.cancel_scope.cancel()

        trio.run(main)
    """
    assert run_job(program, 1).succeeded().lines == ["False"]


@alone
async def test_user_code_stops_running_once_the_last_wait_is_cancelled():
    ran = []
    with trio.move_on_after(0.002):
        await Promise().get_future()
    pgas.current_persona().lpc_ff(ran.append, 1)
    await trio.sleep(0.005)
    assert not ran


@alone
async def test_user_code_stops_running_once_it_cancels_the_last_wait():
    persona, ran = pgas.current_persona(), []

    def cancel():
        scope.cancel()
        persona.lpc_ff(ran.append, 1)

    async def post_once_it_is_parked():
        await trio.testing.wait_all_tasks_blocked()
        persona.lpc_ff(persona.lpc_ff, cancel)  # The second pass is in the middle of a spin.

    async with trio.open_nursery() as nursery:
        nursery.start_soon(post_once_it_is_parked)
        with trio.CancelScope() as scope:
            await Promise().get_future()
    assert not ran


@alone
async def test_wait_blocks_the_threads_trio_tasks():
    async def task():
        order.append("task")

    order = []
    async with trio.open_nursery() as nursery:
        nursery.start_soon(task)
        order.append(pgas.rpc(0, str, "waited").wait())
    assert order == ["waited", "task"]


@alone
async def test_checkpoint_makes_a_pass_and_gives_other_tasks_a_turn():
    async def task():
        ran.append("task")

    ran = []
    async with trio.open_nursery() as nursery:
        nursery.start_soon(task)
        pgas.current_persona().lpc_ff(ran.append, "lpc")
        await pgas.checkpoint()
        assert ran[0] == "lpc"
        await pgas.checkpoint()  # trio runs each batch of tasks in any order.
        assert ran == ["lpc", "task"]


@everywhere
async def test_until_sees_a_put_or_an_atomic_that_sends_it_no_signal():
    flags = await pgas.all_gather(pgas.new_array(1, int))
    mine = flags[pgas.rank_me()].local()
    for turn, signal in enumerate([pgas.rput, lambda x, p: pgas.atomic.store(p, x)], 1):
        if pgas.rank_me():
            await pgas.until(lambda turn=turn: mine[0] >= turn)
        else:
            await trio.sleep(0.005)  # Long enough for the others to stop spinning.
        await signal(turn, flags[right()])
    await pgas.barrier()
    assert mine[0] == 2


@alone
async def test_until_passes_on_its_predicates_exception_and_needs_a_function():
    with pytest.raises(ZeroDivisionError):
        await pgas.until(lambda: 1 / 0)
    with pytest.raises(TypeError, match="needs a function, but got False"):
        await pgas.until(False)
    with pytest.raises(TypeError, match="needs a plain function"):
        await pgas.until(trio.lowlevel.checkpoint)


@pairs
async def test_background_progress_serves_while_the_body_awaits_trio():
    event = pgas.DistObject(trio.Event())
    pgas.rpc_ff(right(), lambda event: event.value.set(), event)
    async with pgas.background_progress():
        await event.value.wait()
        after_a_sleep = trio.Event()
        await trio.sleep(0.005)
        pgas.rput(1, pgas.new_array(1)).then(lambda _: after_a_sleep.set())
        await after_a_sleep.wait()
        unchained = pgas.rput(1, pgas.new_array(1))
        while not unchained.ready():
            await trio.sleep(0.001)
    late = pgas.rput(1, pgas.new_array(1))
    await trio.sleep(0.005)
    assert not late.ready()


@pairs
async def test_after_discharge_the_target_needs_nothing_more_from_the_sender(tmp_path):
    count = 1 << 20
    p = await pgas.broadcast(pgas.new_array(count), root=1)
    await fresh_notes()
    if pgas.rank_me() == 0:
        pgas.rput(np.ones(count), p, cx=remote_cx.as_rpc(note, "put"))
        pgas.rpc_ff(1, note, "call")
        assert pgas.progress_required()
        pgas.discharge()
        assert not pgas.progress_required()
        while not (tmp_path / "arrived").exists():
            time.sleep(0.001)  # No progress of any level.
    else:
        await pgas.until(lambda: len(notes) == 2)
        assert p.local().all()
        (tmp_path / "arrived").touch()


@everywhere
async def test_ranks_that_flood_each_other_and_themselves_do_not_deadlock():
    block = np.ones(1 << 17)
    for p in await arrays_on_each([0.0]):
        if p.where() in (pgas.rank_me(), right()):
            for _ in range(40):
                pgas.rpc_ff(p.where(), lambda p, block: p.local().__iadd__(block[-1]), p, block)
            assert await listed(p) == [40]


@pairs
async def test_a_waiting_rank_sleeps():
    class Steps(trio.abc.Instrument):
        count = 0

        def before_io_wait(self, timeout):
            self.count += 1

    def switches():
        return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw

    def stall():
        time.sleep(0.15)

    if pgas.rank_me() == 0:
        await pgas.rpc(1, abs, 0)
        trio.lowlevel.add_instrument(steps := Steps())
        await pgas.rpc(1, stall)
        trio.lowlevel.remove_instrument(steps)
        assert steps.count < 100  # A turn a millisecond would be more.
        before = switches()
        pgas.rpc(1, stall).wait()
        assert 1 <= switches() - before < 50
    await pgas.barrier()
