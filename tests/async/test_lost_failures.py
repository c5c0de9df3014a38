"""A failure with nobody to receive it ends the job."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

import pgas
from pgas import Promise, operation_cx, remote_cx


class Lost(Exception):
    pass


def lose(*_):
    raise Lost


async def lose_later():
    await trio.lowlevel.checkpoint()
    raise Lost


def failed_future():
    promise = Promise()
    promise.fail(Lost())
    return promise.get_future()


def put(cx):
    return pgas.rput(1, pgas.new_array(1), cx=cx)


LOSSES = {
    "rpc": lambda: pgas.rpc(0, lose),
    "rpc_ff": lambda: pgas.rpc_ff(0, lose),
    "async rpc_ff": lambda: pgas.rpc_ff(0, lose_later),
    "rpc_ff's future": lambda: pgas.rpc_ff(0, failed_future),
    "rpc with only an lpc": lambda: pgas.rpc(
        0, lose, cx=operation_cx.as_lpc(pgas.master_persona(), print)
    ),
    "remote_cx": lambda: put(remote_cx.as_rpc(lose)),
    "as_lpc": lambda: put(operation_cx.as_lpc(pgas.master_persona(), lose)),
    "lpc": lambda: pgas.master_persona().lpc(lose),
    "lpc_ff": lambda: pgas.master_persona().lpc_ff(lose),
    "then": lambda: put(None).then(lose),
    "end of a chain": lambda: failed_future().then(print),
    "when_all": lambda: pgas.when_all(failed_future(), pgas.make_future()),
    "promise": failed_future,
}


@pytest.mark.parametrize("kept", [False, True], ids=["dropped", "kept"])
@pytest.mark.parametrize("loss", LOSSES)
def test_the_job_ends_with_the_exception_at_the_latest_on_leaving(loss, kept):
    futures = []

    async def main():
        futures.append(LOSSES[loss]())
        if not kept:
            futures.clear()

    async def with_deadline():
        with trio.fail_after(30):
            async with pgas.init():
                await main()

    with pytest.raises(Lost):
        trio.run(with_deadline)
    assert not pgas.initialized()


def test_a_lost_failure_interrupts_a_wait_that_would_never_end():
    async def main(wait):
        pgas.rpc_ff(0, lose)
        with trio.fail_after(30):
            await wait()

    for wait in (Promise().get_future, lambda: pgas.until(bool)):
        with pytest.raises(Lost):
            pgas.run(main, wait)


def call():
    return pgas.rpc(0, trio.sleep_forever)


def fail_after_starting(start, thread):
    """The future that `start` made on `thread`, in a job that then failed."""
    futures = []

    async def main():
        futures.append(thread.submit(start).result())
        raise Lost

    with pytest.raises(Lost):
        pgas.run(main)
    return futures.pop()


@pytest.mark.parametrize("start", [call, lambda: Promise().get_future()], ids=["rpc", "promise"])
def test_a_thread_that_waits_after_its_job_has_failed_gets_that_failure(start):
    with ThreadPoolExecutor(1) as thread, pytest.raises(Lost):
        thread.submit(fail_after_starting(start, thread).wait).result(30)


def test_a_failed_job_leaves_no_thread_anything_that_would_end_the_next():
    async def main():
        thread.submit(pgas.progress).result()
        return await pgas.rpc(0, abs, -1)

    with ThreadPoolExecutor(1) as thread:
        fail_after_starting(call, thread)
        assert pgas.run(main) == 1
