"""Waiting for whichever of several futures is ready first."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterator, Iterable
from itertools import count
from typing import Any, TypeVar

from . import future, persona
from .combinators import require_futures
from .future import Future

A = TypeVar("A")


def when_any(*futures: Future[A]) -> Future[tuple[int, A]]:
    """A future of the first of them to be ready, as `(index, value)`, or of its failure.

    The others go on, and their failures count as read.
    """
    require_futures("when_any", futures)
    if not futures:
        raise ValueError("when_any needs at least one future, or it would never be ready")
    return _Race(futures).start()


def as_completed(futures: Iterable[Future[A]]) -> AsyncIterator[Future[A]]:
    """For `async for`: each future, as it becomes ready."""
    if isinstance(futures, Future):
        raise TypeError("as_completed takes a list of futures, not one future")
    given = tuple(futures)
    require_futures("as_completed", given)
    return _Arrivals(given)


class _Race:
    def __init__(self, entrants: tuple[Future[Any], ...]) -> None:
        self._entrants = entrants
        self._first = future.pending(persona.this_thread().current, "when_any")
        self._arrivals = count()

    def start(self) -> Future[Any]:
        for entrant in self._entrants:
            entrant._when_ready(self._arrive)
        if self._first.ready():
            self._withdraw()
        return self._first

    def _arrive(self, entrant: Future[Any]) -> Future[Any] | None:
        if next(self._arrivals):
            _read(entrant)
            return None
        self._withdraw()
        if entrant._failure is not None:
            return self._first._copy(entrant)
        return self._first._set((self._entrants.index(entrant), entrant._value))

    def _withdraw(self) -> None:
        """A future that loses race after race, such as a signal to stop, keeps one callback."""
        for entrant in self._entrants:
            if entrant._unwatch(self._arrive):
                entrant._unwatch(_read)
                entrant._when_ready(_read)


def _read(loser: Future[Any]) -> None:
    if loser._failure is not None:
        loser._failure.observe()


class _Arrivals:
    def __init__(self, futures: tuple[Future[Any], ...]) -> None:
        self._left = len(futures)
        self._ready: deque[Future[Any]] = deque()
        self._signal = future.make_future()
        for given in futures:
            given._when_ready(self._arrive)

    def _arrive(self, given: Future[Any]) -> Future[Any]:
        self._ready.append(given)
        return self._signal._set(None)

    def __aiter__(self) -> _Arrivals:
        return self

    async def __anext__(self) -> Future[Any]:
        while self._left:
            if not self._ready and self._signal.ready():
                self._signal = future.pending(persona.this_thread().current, "as_completed")
                continue  # One may have come meanwhile, on another thread.
            await self._signal
            if self._ready:
                self._left -= 1
                return self._ready.popleft()
        raise StopAsyncIteration
