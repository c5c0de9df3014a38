"""A newcomer's first mistakes each get a message that names the fix."""

import asyncio

import pytest
import trio

import pgas


async def main():
    await pgas.barrier()


def plain_main():
    pass


async def truth_of_a_future():
    future = pgas.rpc(0, bool)
    if future:
        pass


async def await_under_asyncio():
    future = pgas.Promise().get_future()

    async def wait():
        await future

    await trio.to_thread.run_sync(asyncio.run, wait())


async def enter():
    async with pgas.init():
        pass


async def enter_with_plain_with():
    with pgas.init():
        pass


async def await_init():
    await pgas.init()


async def run_again():
    pgas.run(main)


async def spawn_in_a_rank():
    pgas.spawn(main, 2)


MISTAKES = {
    "no job": (pgas.rank_me, pgas.ProgressError, r"pgas\.run\(main\)"),
    "trio.run": (lambda: trio.run(main), pgas.ProgressError, r"async with pgas\.init\(\)"),
    "run(main())": (lambda: pgas.run(main()), TypeError, r"pgas\.run\(main, \*args\)"),
    "run(None)": (lambda: pgas.run(plain_main()), TypeError, r"async function, not None"),
    "def main": (lambda: pgas.run(plain_main), TypeError, "write `async def plain_main`"),
    "asyncio.run": (lambda: asyncio.run(main()), pgas.ProgressError, r"not asyncio.*pgas\.run"),
    "asyncio init": (lambda: asyncio.run(enter()), pgas.ProgressError, r"not asyncio.*pgas\.run"),
    "asyncio await": (lambda: pgas.run(await_under_asyncio), pgas.ProgressError, r"\.wait\(\)"),
    "if future": (lambda: pgas.run(truth_of_a_future), TypeError, r"await future.*ready\(\)"),
    "with init": (lambda: trio.run(enter_with_plain_with), TypeError, r"async with pgas\.init"),
    "await init": (lambda: trio.run(await_init), TypeError, r"async with pgas\.init"),
    "init twice": (lambda: pgas.run(enter), pgas.ProgressError, "in a job already"),
    "run in trio": (lambda: trio.run(run_again), pgas.ProgressError, r"async with pgas\.init"),
    "run in run": (lambda: pgas.run(run_again), pgas.ProgressError, r"`await main\(\)`"),
    "spawn in run": (lambda: pgas.run(spawn_in_a_rank), pgas.ProgressError, "outside pgas.run"),
}


@pytest.mark.parametrize(("mistake", "kind", "advice"), MISTAKES.values(), ids=MISTAKES)
def test_the_error_names_the_fix_and_leaves_the_process_usable(mistake, kind, advice, recwarn):
    with pytest.raises(kind, match=advice):
        mistake()
    pgas.run(main)
    assert [str(warning.message) for warning in recwarn] == []


def test_a_collective_that_is_not_awaited_warns_at_its_line():
    async def forgetful():
        pgas.barrier()

    with pytest.warns(RuntimeWarning, match="await") as caught:
        pgas.run(forgetful)
    line = forgetful.__code__.co_firstlineno + 1
    assert [(warning.filename, warning.lineno) for warning in caught] == [(__file__, line)]


def test_a_plain_function_that_returns_an_awaitable_is_no_mistake():
    assert pgas.run(lambda: pgas.rpc(0, abs, -2)) == 2
