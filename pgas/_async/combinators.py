# cython: nonecheck=True
"""Waiting for all of several futures."""

from __future__ import annotations

from itertools import count
from typing import Any, TypeVar, overload

from . import future, persona
from .future import Failure, Future

A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")


@overload
def when_all(a: Future[A], b: Future[B], /) -> Future[tuple[A, B]]: ...
@overload
def when_all(a: Future[A], b: Future[B], c: Future[C], /) -> Future[tuple[A, B, C]]: ...
@overload
def when_all(*futures: Future[A]) -> Future[tuple[A, ...]]: ...
@overload
def when_all(*futures: Future[Any], return_exceptions: bool) -> Future[tuple[Any, ...]]: ...
def when_all(*futures: Future[Any], return_exceptions: bool = False) -> Future[tuple[Any, ...]]:
    """A future of the tuple of values. It waits for all, and fails with the first to fail.

    With `return_exceptions`, it gives each failure as a value instead.
    """
    require_futures("when_all", futures)
    return _Join(futures, return_exceptions).start()


def require_futures(call: str, futures: tuple[Any, ...]) -> None:
    for index, given in enumerate(futures):
        if not isinstance(given, Future):
            unpacks = hasattr(given, "__iter__") and call != "as_completed"
            hint = f"; unpack it: {call}(*futures)" if unpacks else ""
            raise TypeError(
                f"{call} takes futures, but argument {index} is a {type(given).__name__}{hint}"
            )


class _Join:
    def __init__(self, parts: tuple[Future[Any], ...], return_exceptions: bool) -> None:
        self._parts = parts
        self._return_exceptions = return_exceptions
        self._joined = future.pending(persona.this_thread().current, "when_all")
        self._arrivals = count(1)  # `next` is atomic, where += may not be.
        self._failure: Failure | None = None

    def start(self) -> Future[Any]:
        if not self._parts:
            return self._joined._set(())
        arrive = self.arrive
        for part in self._parts:
            part._when_ready(arrive)
        return self._joined

    def arrive(self, part: Future[Any]) -> Future[Any] | None:
        if part._failure is not None:
            error = part._failure.observe()
            if not self._return_exceptions:
                self._failure = self._failure or Failure(error)
        if next(self._arrivals) < len(self._parts):
            return None
        if self._failure is not None:
            return self._joined._set(None, self._failure)
        return self._joined._set(tuple([_outcome(part) for part in self._parts]))


def _outcome(part: Future[Any]) -> Any:
    return part._value if part._failure is None else part._failure.error
