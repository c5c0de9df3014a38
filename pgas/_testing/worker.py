"""The task of a rank under pytest: run one test in a job of its own."""

from __future__ import annotations

import os
import pickle
import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import trio

import pgas
from pgas._async import job
from pgas._comm.engine import opened
from pgas._job import bootstrap

from . import logs, unraisable, verdict
from .coverage import RankCoverage, Recipe
from .fixtures import Step
from .modules import Finder, Source
from .values import Values

_TIME_TO_FAIL = 3.0
"""Seconds before a test that awaits something other than `pgas` is cancelled for a lost peer."""

_finder = Finder()
_coverage = RankCoverage()


class Order(NamedTuple):
    """A test, and the state of pytest's process that it depends on."""

    environment: dict[str, str]
    folder: str
    path: list[str]
    sources: dict[str, Source]
    coverage: Recipe | None
    logging: logs.Recipe
    warning_filters: list[bytes]
    style: dict[str, Any]
    """How to show a traceback."""
    module: str
    name: str
    instance: bytes
    steps: list[Step]
    arguments: dict[str, int]
    """The index of each one's step."""


class Outcome(NamedTuple):
    """What a rank sends back."""

    evidence: bytes | None
    warnings: list[bytes]
    coverage: bytes | None


def perform(payload: tuple[Any, ...]) -> tuple[BaseException | None, tuple[Any, ...]]:
    order = Order(*payload)
    _coverage.start(order.coverage)
    os.environ.clear()
    os.environ.update(order.environment)
    os.chdir(order.folder)
    sys.path[:] = order.path
    _finder.install(order.sources)
    error = evidence = None
    with warnings.catch_warnings(record=True) as caught, verdict.ErrorRecorder() as recorder:
        try:
            _run(order, caught)
        except BaseException as raised:
            if os.getpid() != recorder.pid:
                raise
            error, evidence = raised, recorder.describe(raised, order.style)
    return error, tuple(Outcome(evidence, list(map(_pack_warning, caught)), _coverage.take()))


def _run(order: Order, caught: list[warnings.WarningMessage]) -> None:
    module = import_module(order.module)
    caught.clear()  # pytest has reported the import's warnings already.
    instance = pickle.loads(order.instance)
    test = getattr(module if instance is None else instance, order.name)
    values = Values(order.steps, instance)
    _apply_filters(order.warning_filters)
    if hasattr(test, "hypothesis"):
        test = partial(test.hypothesis.inner_test, *[instance] * (instance is not None))
        warnings.filterwarnings("ignore", "Using `(assume|reject)` outside")
    clocks = [value for value in values.made if isinstance(value, trio.abc.Clock)]
    assert bootstrap.installed is not None
    with logs.forwarding(order.logging, bootstrap.installed.rank), unraisable.reported():
        run = _TestRun(values, lambda: test(**values.named(order.arguments)))
        trio.run(run.in_a_job, clock=clocks[0] if clocks else None)


class _TestRun:
    """A test between its fixtures, in its job."""

    def __init__(self, values: Values, test: Callable[[], Any]) -> None:
        self._values = values
        self._test = test
        self._scope = trio.CancelScope()
        self._own_error: BaseException | None = None

    async def in_a_job(self) -> None:
        try:
            async with pgas.init():
                # Before the hook that cancels the job's tasks.
                token = trio.lowlevel.current_trio_token()
                job.current().failure_hooks.insert(0, partial(self._on_failure, token))
                with self._scope:
                    async with AsyncExitStack() as stack:
                        await self._set_up_and_test(stack)
        except pgas.RankFailed:
            if self._own_error is None:
                raise
        if self._own_error is not None:  # Out here, so that it does not look like an echo.
            raise self._own_error

    async def _set_up_and_test(self, stack: AsyncExitStack) -> None:
        here = opened("an spmd test")
        try:
            await self._values.set_up(stack)
            await self._test()
        except trio.Cancelled:
            raise
        except BaseException as error:
            if isinstance(here.failure, pgas.RankFailed) and not _was_seen(here.failure):
                self._own_error = error
            # Teardown goes on, but must not wait for ranks that are still in the test.
            self._scope.shield = True
            here.fail(error)
            with here.lock:  # Nor may its collectives meet theirs, as a mismatch.
                for group in here.collectives.groups.values():
                    group.broken = group.broken or (group.started, "the test has failed")
            raise
        finally:
            if hasattr(clock := trio.lowlevel.current_clock(), "rate"):
                clock.rate = 1.0  # Leaving the job takes time.

    def _on_failure(self, token: trio.lowlevel.TrioToken, error: BaseException) -> None:
        """The lost peer may only have skipped, so let the test run on to a failure of its own."""

        def spare() -> None:
            self._scope.shield = True
            self._scope.deadline = trio.current_time() + _TIME_TO_FAIL

        if isinstance(error, pgas.RankFailed):
            token.run_sync_soon(spare)


def _was_seen(error: BaseException) -> bool:
    """Whether it was raised in the test, or in one of its fixtures."""
    modules = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)
    )
    return any(module.partition(".")[0] not in ("pgas", "trio") for module in modules)


def _apply_filters(filters: list[bytes]) -> None:
    loaded = []
    for pickled in filters:
        with suppress(Exception):  # A category that cannot be imported here is never raised here.
            loaded.append(pickle.loads(pickled))
    warnings.resetwarnings()
    warnings.filters.extend(loaded)  # type: ignore[attr-defined]


def _pack_warning(warning: warnings.WarningMessage) -> bytes:
    place = (warning.filename, warning.lineno)
    try:
        return pickle.dumps((str(warning.message), warning.category, *place))
    except (pickle.PicklingError, AttributeError):
        return pickle.dumps((str(warning.message), UserWarning, *place))
