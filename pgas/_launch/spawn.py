"""`pgas.spawn`: a job started from a script, a REPL or a notebook."""

from __future__ import annotations

import inspect
import operator
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from types import CoroutineType
from typing import Any, SupportsIndex, TypeVar, TypeVarTuple

from pgas import _settings
from pgas._errors import ProgressError, RankFailed
from pgas._job import bootstrap

from . import ship_main
from .output import Outlet, python_stream
from .program import fresh_main, preload
from .rank import Launched
from .supervisor import Supervisor

T = TypeVar("T")
Args = TypeVarTuple("Args")


class TimedOut(RankFailed, TimeoutError):
    """The job ran past its `timeout`, and its ranks were ended."""


def spawn(
    main: Callable[[*Args], Awaitable[T]], n: SupportsIndex, *args: *Args, **options: object
) -> list[T]:
    """Run `main(*args)` on `n` new ranks, and return their results in rank order.

    `options` are the flags of `pgas-run` as keywords, such as `transport="tcp"`. The caller's
    script is not run again: the globals that `main` can reach are copied into each rank's
    `__main__`. The ranks' output goes to `sys.stdout` and `sys.stderr`.

    A rank's exception is raised here, with the rank and its traceback as a note. A rank that dies
    raises `RankFailed`, as does a `timeout` (that one is a `TimeoutError` too). However the call
    ends, no rank is left running.
    """
    _check_main(main)
    size = checked_size("spawn", n)
    flags = _settings.flags_from_keywords(options)
    settings = _settings.load(flags)
    (pickles, around), definitions = ship_main.pack(main, args, size)
    outlets = python_outlets(settings)
    supervisor = Supervisor(outlets, title=["spawn"], stdin=settings.stdin)
    try:
        supervisor.begin(size, flags, __name__, (caller_state(), pickles, tuple(around)))
        states = supervisor.states
        if not supervisor.wait(settings.timeout) and not states.failures:
            raise TimedOut(f"the job timed out after {settings.timeout:g} s\n{supervisor.survey()}")
        cause = states.cause()
    except KeyboardInterrupt as interrupt:
        supervisor.interrupt()
        for note in supervisor.wind_down(settings.grace):
            interrupt.add_note(note)
        raise
    finally:
        supervisor.close()
        for outlet in outlets:
            outlet.end_line()
    if cause and cause.value is None:
        raise RankFailed(str(cause))
    if cause:
        raise ship_main.rebuild_error(cause.value, definitions.__getitem__, str(cause))
    if silent := set(range(size)) - states.results.keys():
        raise RankFailed(f"rank {min(silent)} exited with status 0 before main had returned")
    if None in states.results.values():
        name = getattr(main, "__name__", "main")
        raise TypeError(
            f"spawn needs an async function, but {name} returned nothing to await; "
            "define it with `async def`"
        )
    return [ship_main.load(states.results[rank], definitions.__getitem__) for rank in range(size)]


def _check_main(main: object) -> None:
    if isinstance(main, CoroutineType):
        main.close()
        name = main.__name__
        raise TypeError(f"pass the function, not a call of it: pgas.spawn({name}, n, *args)")
    if not callable(main):
        raise TypeError(f"spawn takes an async function first, not {main!r}: pgas.spawn(main, n)")


def checked_size(call: str, n: SupportsIndex) -> int:
    """`n`, if this process may start a job of so many ranks."""
    if isinstance(n, bool) or not isinstance(n, SupportsIndex):
        raise TypeError(f"{call} needs a whole number of ranks, not {n!r}")
    if (size := operator.index(n)) < 1:
        raise ValueError(f"{call} needs at least 1 rank, not {n}")
    own = bootstrap.installed
    job = sys.modules.get("pgas._async.job")  # A caller need not have loaded the core.
    in_job = job is not None and job.current().open
    if in_job or isinstance(own, Launched) or (own and own.size > 1):
        raise ProgressError(
            f"{call} cannot be called inside a rank: this process is already part of a job. "
            f"Either start the script with plain `python` and call pgas.{call} outside pgas.run, "
            "or keep the launcher and call pgas.run(main) in its place"
        )
    return size


def python_outlets(settings: _settings.Settings) -> list[Outlet]:
    """To `sys.stdout` and `sys.stderr`."""
    return [
        Outlet(
            python_stream(name), tagged=settings.tag_output, prompter=settings.stdin, terminal=False
        )
        for name in ("stdout", "stderr")
    ]


def caller_state() -> tuple[list[str], list[str]]:
    """The caller's `sys.path` and `sys.argv`, for `settle_in`."""
    return list(map(str, sys.path)), list(sys.argv)


def settle_in(caller: tuple[list[str], list[str]]) -> None:
    """On a rank: get ready for the caller's code."""
    sys.path[:], sys.argv[:] = caller
    preload("pgas._job.lifecycle")
    fresh_main()


def perform(
    payload: tuple[tuple[list[str], list[str]], bytes, tuple[Any, ...]],
) -> tuple[Exception | None, bytes | None]:
    """The task of a spawned rank. It has no result if `main` is not async."""
    caller, pickles, around = payload
    settle_in(caller)
    from .._job.lifecycle import run  # Only ranks need trio.

    numbers: dict[int, int] = {}
    is_async = False

    async def start() -> object:
        nonlocal is_async
        started = main(*args)
        is_async = inspect.isawaitable(started)
        return await started if is_async else None

    try:
        shipped = ship_main.ShippedMain(pickles, ship_main.Surroundings(*around))
        main, args, definitions = ship_main.unpack(shipped)
        numbers = {id(definition): number for number, definition in enumerate(definitions)}
        result = run(start)
        try:
            return None, ship_main.dump_reply(result, numbers) if is_async else None
        except Exception as error:
            raise TypeError(f"the result of main cannot be sent back: {error}") from None
    except Exception as error:
        with suppress(Exception):
            return error, ship_main.dump_reply(error, numbers)
        return error, b""
