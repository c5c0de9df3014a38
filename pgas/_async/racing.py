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
    return _InOrderOfArrival(given)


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
    """What the futures' callbacks hold, so that they do not keep the iterator alive."""

    def __init__(self) -> None:
        self.ready: deque[Future[Any]] = deque()
        self.signal = future.make_future()

    def arrive(self, given: Future[Any]) -> Future[Any]:
        self.ready.append(given)
        return self.signal._set(None)


class _InOrderOfArrival:
    def __init__(self, futures: tuple[Future[Any], ...]) -> None:
        self._left = len(futures)
        self._unseen = set(futures)
        self._arrivals = _Arrivals()
        for given in futures:
            given._when_ready(self._arrivals.arrive)

    def __del__(self) -> None:
        for given in self._unseen:
            given._unwatch(self._arrivals.arrive)

    def __aiter__(self) -> _InOrderOfArrival:
        return self

    async def __anext__(self) -> Future[Any]:
        arrivals = self._arrivals
        while self._left:
            if not arrivals.ready and arrivals.signal.ready():
                arrivals.signal = future.pending(persona.this_thread().current, "as_completed")
                continue  # One may have come meanwhile, on another thread.
            await arrivals.signal
            if arrivals.ready:
                self._left -= 1
                self._unseen.discard(given := arrivals.ready.popleft())
                return given
        raise StopAsyncIteration
