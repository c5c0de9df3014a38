"""Entering and leaving a job."""

from __future__ import annotations

import inspect
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, NoReturn, TypeVar, TypeVarTuple

import trio

from .._async import job
from .._async.waiting import require_trio
from .._errors import ProgressError
from . import bootstrap, cluster, forks
from . import waiting as waiting  # Loaded now, because the launcher asks it from a signal handler.
from .membership import Membership

T = TypeVar("T")
Args = TypeVarTuple("Args")


def run(main: Callable[[*Args], Awaitable[T]], *args: *Args) -> T:
    """Start trio, join the job, await `main(*args)`, leave the job, and return the result.

    Leaving is collective: it serves RPCs until every operation of every rank has finished. An
    exception from `main` ends the job without that wait, and comes out as itself.
    """
    if inspect.iscoroutine(main):
        main.close()
        name = main.__name__
        raise TypeError(f"pgas.run needs the function, not its call: pgas.run({name}, *args)")
    if not callable(main):
        raise TypeError(f"pgas.run needs an async function, not {main!r}: pgas.run(main)")
    if job.current().open:
        name = getattr(main, "__name__", "main")
        raise ProgressError(f"pgas.run was called inside a job; here, write `await {name}()`")
    if not trio.lowlevel.in_trio_run():
        return trio.run(_run, main, args)
    if not forks.inside_trio:
        raise ProgressError(
            "pgas.run starts trio, which is running already; use `async with pgas.init():` here"
        )
    from concurrent.futures import ThreadPoolExecutor

    # This thread is still inside the parent's `trio.run`, and trio cannot be entered twice.
    with ThreadPoolExecutor(1) as fresh:
        return fresh.submit(lambda: trio.run(_run, main, args)).result()


async def _run(main: Callable[[*Args], Awaitable[T]], args: tuple[*Args]) -> T:
    async with _in_job():
        started = main(*args)
        if not inspect.isawaitable(started):
            name = getattr(main, "__name__", "main")
            raise TypeError(f"pgas.run needs an async function; write `async def {name}`")
        return await started


def init() -> AbstractAsyncContextManager[None, None]:
    """Be in the job for the body of an `async with`, in a trio program that is already running.

    It joins and leaves as `run` does. A process may enter it again after leaving it.
    """
    return _Init()


class _Init:
    """`_in_job`, with advice for whoever uses it in any way but `async with`."""

    async def __aenter__(self) -> None:
        self._manager = _in_job()
        await self._manager.__aenter__()

    async def __aexit__(self, *raised: Any) -> None:
        await self._manager.__aexit__(*raised)

    def _misused(self, *_: object) -> NoReturn:
        raise TypeError("write `async with pgas.init():`, or start the program with pgas.run(main)")

    __enter__ = __exit__ = __await__ = _misused


@asynccontextmanager
async def _in_job() -> AsyncIterator[None]:
    require_trio("pgas.init()")
    if job.current().open:
        raise ProgressError("this process is in a job already; leave it before entering another")
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        raise ProgressError(
            "pgas relies on the GIL to guard what its threads share, and this Python runs without "
            "one; set PYTHON_GIL=1"
        )
    link = bootstrap.installed = bootstrap.installed or cluster.detect()
    joined: Membership | None = None
    error: BaseException | None = None
    try:
        # The nursery holds async handlers. No exception crosses it, so none is put in a group.
        async with trio.open_nursery() as nursery:
            try:
                joined = Membership(link, nursery)
                yield
                await joined.leave()
            except BaseException as raised:
                error = raised
            error = _cause(error)
            if error is not None and joined and joined.engine.observer:
                joined.engine.observer.failed(error)
            nursery.cancel_scope.cancel()
    except BaseException as raised:  # An outer scope has cancelled the handlers too.
        error = error or raised
    if joined and not joined.engine.open:  # A forked child, on its way out.
        joined = None
    try:
        # Before the transports close, so that the launcher hears the cause before its echoes.
        link.leave() if error is None else link.abandon(error)
    finally:
        if joined:
            joined.close(error)
    if error is not None:
        raise error


def _cause(error: BaseException | None) -> BaseException | None:
    """What ended the job, given what came out of its body. Ends the waits of other tasks."""
    if job.current().failure is not None and not isinstance(error, SystemExit | KeyboardInterrupt):
        return job.current().failure
    if error is not None:
        job.current().fail(ProgressError(f"the job has ended, with {error!r}"))
    return error
