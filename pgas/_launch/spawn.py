"""`pgas.spawn`: a job started from a script, a REPL or a notebook."""

from __future__ import annotations

import operator
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from types import CoroutineType
from typing import Any, SupportsIndex, TypeVar, TypeVarTuple

import pgas
from pgas import _settings
from pgas._errors import ProgressError, RankFailed, RemoteError
from pgas._job import bootstrap

from . import ship_main
from .link import Failure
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
    size = _check_call(main, n)
    flags = _settings.flags_from_keywords(options)
    settings = _settings.load(flags)
    packed, definitions = ship_main.pack(main, args)
    outlets = [
        Outlet(
            python_stream(name), tagged=settings.tag_output, prompter=settings.stdin, terminal=False
        )
        for name in ("stdout", "stderr")
    ]
    supervisor = Supervisor(outlets, title=["spawn"], stdin=settings.stdin)
    try:
        supervisor.begin(size, flags, __name__, (list(map(str, sys.path)), sys.argv, tuple(packed)))
        states = supervisor.states
        if not supervisor.wait(settings.timeout) and not states.failures:
            raise TimedOut(f"the job timed out after {settings.timeout:g} s\n{supervisor.survey()}")
        cause = states.cause()
    finally:
        supervisor.close()
        for outlet in outlets:
            outlet.end_line()
    if cause:
        raise _exception_for(cause, definitions)
    if silent := set(range(size)) - states.results.keys():
        raise RankFailed(f"rank {min(silent)} exited with status 0 before main had returned")
    return [ship_main.load_reply(states.results[rank], definitions) for rank in range(size)]


def _check_call(main: object, n: SupportsIndex) -> int:
    if isinstance(main, CoroutineType):
        main.close()
        name = main.__name__
        raise TypeError(f"pass the function, not a call of it: pgas.spawn({name}, n, *args)")
    if not callable(main):
        raise TypeError(f"spawn takes an async function first, not {main!r}: pgas.spawn(main, n)")
    if isinstance(n, bool) or not isinstance(n, SupportsIndex):
        raise TypeError(f"spawn needs a whole number of ranks, not {n!r}")
    if (size := operator.index(n)) < 1:
        raise ValueError(f"spawn needs at least 1 rank, not {n}")
    own = bootstrap.installed
    in_job = "pgas._job.lifecycle" in sys.modules and pgas.initialized()
    if in_job or isinstance(own, Launched) or (own and own.size > 1):
        raise ProgressError(
            "spawn cannot be called inside a rank: this process is already part of a job. "
            "Either start the script with plain `python` and call pgas.spawn outside pgas.run, "
            "or keep the launcher and call pgas.run(main) in its place"
        )
    return size


def _exception_for(cause: Failure, definitions: list[Any]) -> Exception:
    if cause.value is None:
        return RankFailed(str(cause))
    with suppress(Exception):
        if isinstance(error := ship_main.load_reply(cause.value, definitions), Exception):
            error.add_note(str(cause))
            return error
    return RemoteError(str(cause))


def perform(
    payload: tuple[list[str], list[str], tuple[Any, ...]],
) -> tuple[Exception | None, bytes]:
    """The task of a spawned rank."""
    sys.path[:], sys.argv[:], packed = payload
    preload("pgas._job.lifecycle")
    fresh_main()
    definitions: list[Any] = []
    try:
        main, args, definitions = ship_main.unpack(ship_main.ShippedMain(*packed))
        result = pgas.run(main, *args)
        try:
            return None, ship_main.dump_reply(result, definitions)
        except Exception as error:
            raise TypeError(f"the result of main cannot be sent back: {error}") from None
    except Exception as error:
        with suppress(Exception):
            return error, ship_main.dump_reply(error, definitions)
        return error, b""
