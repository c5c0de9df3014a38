"""An operation starts whole or not at all, whatever cuts into it."""

import signal
import sys
import threading

import numpy as np
import pytest
from jobs import run_job
from owners import alone

import pgas
from pgas._raw.threads import Lock

CAUGHT = """
    import os, random, signal, numpy as np, pgas

    async def main():
        own = pgas.new_array(1000, np.int64)
        p = (await pgas.all_gather(own))[1]
        ones, caught = np.ones(10, np.int64), 0

        async def allocate(): pgas.delete(pgas.new_array(5))
        async def put(): await pgas.rput(ones, p[::100])
        async def add(): await pgas.atomic.fetch_add(p[1], 1)
        async def call(): assert await pgas.rpc(1, list, [caught]) == [caught]
        async def wait(): pgas.rget(p).wait()

        if pgas.rank_me() == 0:
            ctrl_c = signal.getsignal(signal.SIGINT)
            signal.signal(signal.SIGALRM, lambda _, frame: ctrl_c(signal.SIGINT, frame))
            random.seed(1)
            for step in [allocate, put, add, call, wait] * 30:
                try:
                    signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-4, 1e-3))
                    while True:
                        await step()
                except KeyboardInterrupt:
                    caught += 1
            print(caught, (await pgas.rget(p[::100])).sum())
        await pgas.barrier()

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    pgas.run(main)
"""


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_a_program_that_catches_ctrl_c_can_go_on(transport):
    assert run_job(CAUGHT, 2, "--transport", transport).succeeded().lines == ["150 10"]


def test_ctrl_c_ends_a_handler_that_never_returns_while_main_is_parked():
    program = """
        import os, signal, trio, pgas

        def stuck():
            os.kill(os.getpid(), signal.SIGINT)
            while True:
                pass

        async def main():
            async with pgas.background_progress():
                pgas.rpc_ff(0, stuck)
                await trio.sleep_forever()

        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            pgas.run(main)
        except KeyboardInterrupt:
            print(signal.getsignal(signal.SIGINT) is signal.default_int_handler)
    """
    assert run_job(program, 1).lines == ["True"]


@pytest.mark.spmd(ranks=2, transports="tcp")
async def test_a_signal_handler_may_start_transfers():
    p = (await pgas.all_gather(pgas.new_array(2, np.int64)))[1 - pgas.rank_me()]
    ticks = []
    before = signal.signal(signal.SIGVTALRM, lambda *_: ticks.append(pgas.atomic.add(p[1], 1)))
    signal.setitimer(signal.ITIMER_VIRTUAL, 1e-3, 1e-3)
    rounds = 0
    while len(ticks) < 20:
        rounds += 1
        await pgas.atomic.add(p, 1)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, before)
    await pgas.when_all(*ticks)
    assert (await pgas.rget(p[:])).tolist() == [rounds, len(ticks)]


@pytest.mark.spmd(ranks=2, transports=["shm", "tcp"])
async def test_a_cast_that_fails_refuses_the_put_and_leaves_nothing_pending():
    p = (await pgas.all_gather(pgas.new_array(1, [("name", "U4")])))[1]
    with pytest.raises(TypeError, match="bytes beyond ASCII"):
        pgas.rput(np.array([("é".encode(),)], [("name", "S4")]), p)
    await pgas.barrier()


@alone
async def test_objects_made_by_mistake_raise_and_do_not_crash():
    class Tagged(pgas.Promise):
        def __init__(self, tag):
            self.tag = tag

    with pytest.raises((TypeError, AttributeError)):
        pgas.rput(1.0, pgas.new_array(1), cx=pgas.operation_cx.as_promise(Tagged("halo")))
    with pytest.raises(TypeError, match="make_future"):
        pgas.Future(42)
    with pytest.raises(AttributeError):
        pgas.Future.__new__(pgas.Future).ready()


@alone
async def test_a_promise_counts_beyond_a_word():
    promise = pgas.Promise[None](2**70)
    pgas.rput(1.0, pgas.new_array(1), cx=pgas.operation_cx.as_promise(promise))
    assert promise.dependencies == 2**70 + 1


def test_a_python_without_the_gil_cannot_join(monkeypatch):
    monkeypatch.setattr(sys, "_is_gil_enabled", lambda: False, raising=False)
    with pytest.raises(pgas.ProgressError, match="set PYTHON_GIL=1"):
        pgas.run(pgas.barrier)


def test_the_lock_excludes_other_threads_and_starves_none():
    lock, inside, clashes = Lock(), [], []
    pause = threading.Event()

    def work():
        for _ in range(100):
            with lock, lock:
                inside.append(1)
                pause.wait(1e-6)  # Gives up the GIL, as a poll does.
                clashes.append(len(inside) - 1)
                inside.pop()

    threads = [threading.Thread(target=work, daemon=True) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(60)
    assert clashes == [0] * 400
