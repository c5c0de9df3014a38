import numpy as np
import pytest
import trio
from owners import everywhere, in_every_job, ranks, right

import pgas
from pgas import remote_cx, rpc_ff

phase = None


def current_phase():
    return phase


def count(total):
    total.value += 1


def fan_out(total, depth):
    count(total)
    for step in (1, 2) if depth else ():
        rpc_ff((pgas.rank_me() + step) % pgas.rank_n(), fan_out, total, depth - 1)


@in_every_job
async def test_quiesce_waits_for_what_handlers_started():
    total = pgas.DistObject(0)
    for rounds in (1, 2):
        rpc_ff(right(), fan_out, total, 5)
        await pgas.quiesce()
        assert total.value == 63 * rounds


@everywhere
async def test_quiesce_waits_for_async_handlers_transfers_and_callbacks():
    total = pgas.DistObject(0)
    inboxes = await pgas.all_gather(pgas.new_array(300_000))

    async def slowly(total, inboxes):
        await trio.sleep(0.02)
        landed = remote_cx.as_rpc(count, total) | pgas.operation_cx.as_future()
        put = pgas.rput(np.ones(300_000), inboxes[right()], cx=landed)
        put.then(lambda _: pgas.master_persona().lpc_ff(rpc_ff, right(), count, total))

    reply = pgas.rpc(right(), slowly, total, inboxes)
    gets = [pgas.rget(p[:]) for p in inboxes]
    await pgas.quiesce()
    assert all(future.ready() for future in (reply, *gets))
    assert total.value == 2
    assert inboxes[pgas.rank_me()].local().all()


@pytest.mark.spmd(ranks=4, transports=["shm", "tcp", "mixed"])
async def test_an_rpc_sent_after_quiesce_runs_after_it_has_returned_on_the_target():
    global phase
    seen = []
    for number in range(25):
        await pgas.quiesce()
        phase = number
        seen += [pgas.rpc(rank, current_phase) for rank in ranks()]
    assert await pgas.when_all(*seen) == tuple(np.arange(25).repeat(4))


@everywhere
async def test_a_handler_cannot_quiesce():
    with pytest.raises(pgas.ProgressError, match="a handler cannot call it"):
        await pgas.rpc(right(), pgas.quiesce)


@everywhere
async def test_cancelling_quiesce_stops_the_wait_only():
    gate = pgas.DistObject(pgas.Promise())
    held = pgas.rpc(right(), lambda gate: gate.value.get_future(), gate)
    for seconds in (0, 0.002 * pgas.rank_me()):
        with trio.move_on_after(seconds) as scope:
            await pgas.quiesce()
        assert scope.cancelled_caught
        assert await pgas.reduce_all(1) == pgas.rank_n()
    gate.value.finalize()
    await pgas.quiesce()
    assert held.ready()
