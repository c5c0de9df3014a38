"""On a rank: makes a test's arguments by the steps of a `fixtures.Plan`, and takes them down."""

from __future__ import annotations

import inspect
import logging
import pickle
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from types import SimpleNamespace
from typing import Any

import pytest
import trio
from _pytest import capture as capturing
from _pytest.logging import (
    DEFAULT_LOG_FORMAT,
    LogCaptureHandler,
    caplog_handler_key,
    caplog_records_key,
)

from .fixtures import Step
from .modules import module_at


class Values:
    """Construction unpickles the copies, since a clock is needed before trio starts."""

    def __init__(self, steps: Sequence[Step], instance: object) -> None:
        self._steps = steps
        self._instance = instance
        self.made: list[Any] = [
            pickle.loads(step[1]) if step[0] == "copy" else None for step in steps
        ]

    def named(self, indices: dict[str, int]) -> dict[str, Any]:
        return {name: self.made[index] for name, index in indices.items()}

    async def set_up(self, stack: AsyncExitStack) -> None:
        for index, (kind, *arguments) in enumerate(self._steps):
            if kind == "fixture":
                name, address, indices = arguments
                made = self._find(address)(**self.named(indices))
            elif kind != "copy":
                name, made = kind, _BUILT_IN[kind](*arguments)
            else:
                continue
            if isinstance(made, Generator):
                made = _as_async(made)
            if isinstance(made, AsyncGenerator):
                made = await stack.enter_async_context(_around_test(name, made))
            elif inspect.iscoroutine(made):
                made = await made
            self.made[index] = made

    def _find(self, address: tuple[str, str, str] | bytes) -> Any:
        if isinstance(address, bytes):
            return pickle.loads(address)
        module, file, qualname = address
        found: Any = module_at(module, file)
        for name in qualname.split("."):
            found = vars(found)[name]
        function = found.__wrapped__  # pytest's own wrapper refuses to be called.
        return function.__get__(self._instance) if "." in qualname else function


async def _as_async(steps: Generator[Any, None, None]) -> AsyncGenerator[Any, None]:
    for value in steps:
        with suppress(trio.Cancelled):  # It has no cancel scope, and its teardown is still due.
            yield value


@asynccontextmanager
async def _around_test(name: str, steps: AsyncGenerator[Any, None]) -> AsyncIterator[Any]:
    """As in pytest, a fixture does not see the test's exception, nor does its own replace that."""
    if (value := await anext(steps, steps)) is steps:
        raise ValueError(f"the fixture {name!r} did not yield a value")
    try:
        yield value
    except trio.Cancelled as cancelled:  # A nursery of the fixture's may have caused it.
        with suppress(StopAsyncIteration):
            await steps.athrow(cancelled)
        raise
    except BaseException:
        with suppress(Exception):
            await anext(steps)
        raise
    if await anext(steps, steps) is not steps:
        raise ValueError(f"the fixture {name!r} has more than one `yield`")


def _monkeypatch() -> Iterator[pytest.MonkeyPatch]:
    with pytest.MonkeyPatch.context() as patcher:
        yield patcher


def _recwarn() -> Iterator[pytest.WarningsRecorder]:
    with pytest.WarningsRecorder(_ispytest=True) as recorder:
        yield recorder


def _caplog(level: int) -> Iterator[pytest.LogCaptureFixture]:
    handler = LogCaptureHandler()
    handler.setLevel(level)
    handler.setFormatter(logging.Formatter(DEFAULT_LOG_FORMAT))
    item: Any = SimpleNamespace(stash=pytest.Stash())
    item.stash[caplog_handler_key] = handler
    item.stash[caplog_records_key] = {"call": handler.records}
    fixture = pytest.LogCaptureFixture(item, _ispytest=True)
    logging.root.addHandler(handler)
    yield fixture
    fixture._finalize()
    logging.root.removeHandler(handler)


class _Capture(pytest.CaptureFixture[Any]):
    @contextmanager
    def disabled(self) -> Generator[None, None, None]:
        self._suspend()
        try:
            yield
        finally:
            self._resume()


def _capture(kind: str) -> Iterator[_Capture]:
    no_request: Any = None
    fixture = _Capture(getattr(capturing, kind), no_request, _ispytest=True)
    fixture._start()
    yield fixture
    fixture.close()


async def _nursery() -> AsyncIterator[trio.Nursery]:
    async with trio.open_nursery() as nursery:
        yield nursery
        nursery.cancel_scope.cancel()


_BUILT_IN: dict[str, Any] = {
    "monkeypatch": _monkeypatch,
    "recwarn": _recwarn,
    "caplog": _caplog,
    "capture": _capture,
    "nursery": _nursery,
}
