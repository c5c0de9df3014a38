"""Primitives for threads that wait: locks, per-thread values, clocks and awaits."""

from __future__ import annotations

import _thread
import threading
import time
from collections.abc import Callable, Generator
from contextvars import Context
from typing import Any, Generic, TypeVar

T = TypeVar("T")

now = time.monotonic

coarse_now = time.monotonic
"""A cheaper clock, which may lag by some milliseconds."""


class Lock(_thread.RLock):  # type: ignore[misc]
    """Re-entrant. Where `with` is too slow, call `acquire` as the first statement *inside* the
    `try`, since a signal handler may raise right after it.
    """

    __slots__ = ()

    def held(self) -> bool:
        """Whether this thread holds it."""
        owned: bool = self._is_owned()  # type: ignore[attr-defined]
        return owned


class PerThread(threading.local, Generic[T]):
    """A value for each thread, made by `factory` on first use."""

    def __init__(self, factory: Callable[[], T]) -> None:
        self._value = factory()

    def get(self) -> T:
        return self._value


def run_signal_handlers() -> None:
    """For a compiled loop that may last. The interpreter does this by itself."""


def run_in_copy(context: Context | None, fn: Callable[..., T], args: tuple[Any, ...]) -> T:
    """Call `fn(*args)` in a copy of `context`, if there is one."""
    return fn(*args) if context is None else context.copy().run(fn, *args)


def returning(value: T) -> Generator[Any, None, T]:
    """The iterator of an `await` that is over before it begins."""
    return value
    yield
