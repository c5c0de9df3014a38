"""Promises: counters that make a future ready."""

from __future__ import annotations

import operator
from typing import Any, Generic, NoReturn, TypeVar

from .._fastpath import new_lock
from .future import Failure, Future, announce
from .persona import Persona, local

T = TypeVar("T")

_counting = new_lock()
_owing = new_lock()  # Taken inside a poll, so no other lock is ever taken under it.


class Promise(Generic[T]):
    """Counts dependencies, and makes its future ready when none is left.

    One promise can follow any number of operations, through `operation_cx.as_promise`.
    """

    __module__ = "pgas"
    __slots__ = ("_dependencies", "_failure", "_future", "_has_result", "_owed", "_value")

    def __init__(self, dependencies: int = 1) -> None:
        self._dependencies = _count("Promise", dependencies)
        self._future: Future[T] = Future(local.thread.current)
        self._value: T | None = None
        self._has_result = False  # Also true once an operation has undertaken to supply it.
        self._failure: Failure | None = None
        self._owed: dict[tuple[Persona, int], int] = {}
        if not self._dependencies:
            self._future._set(None)

    def __repr__(self) -> str:
        return f"<pgas.Promise with {self._dependencies} dependencies>"

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a Promise cannot be sent to another rank; keep it in a global or a DistObject "
            "there, and fulfil it from the RPC"
        )

    @property
    def dependencies(self) -> int:
        """How many dependencies are left."""
        return self._dependencies

    def get_future(self) -> Future[T]:
        """The future that is ready when no dependency is left."""
        return self._future

    def require_anonymous(self, n: int = 1) -> None:
        """Add `n` dependencies."""
        n = _count("require_anonymous", n)
        with _counting:
            self._check_open("require_anonymous")
            self._dependencies += n

    def fulfill_anonymous(self, n: int = 1) -> None:
        """Remove `n` dependencies."""
        self._remove("fulfill_anonymous", _count("fulfill_anonymous", n))

    def fulfill_result(self, value: T) -> None:
        """Supply the future's value, and remove one dependency."""
        with _counting:
            self._check_open("fulfill_result")
            self._check_no_result("fulfill_result")
            self._has_result = True
            self._value = value
        self._remove("fulfill_result")

    def fail(self, error: BaseException) -> None:
        """Remove one dependency, and have the future fail. Of several errors, the first stands."""
        if isinstance(error, type) and issubclass(error, BaseException):
            error = error()
        if not isinstance(error, BaseException):
            raise TypeError(f"Promise.fail needs an exception, not {error!r}")
        with _counting:
            self._check_open("fail")
            self._failure = self._failure or Failure(error)
        self._remove("fail")

    def finalize(self) -> Future[T]:
        """Remove one dependency, usually the initial one, and return the future."""
        self._remove("finalize")
        return self._future

    def _require_until_progress(self) -> None:
        """For shortcuts: stand for an operation that has finished in its call."""
        with _counting:
            self._dependencies += 1
        self._remove_later(local.thread.current)

    def _remove_later(self, persona: Persona) -> None:
        """Remove one dependency in the next pass of `persona`. Safe from any thread.

        All that are due in one pass share a queue entry, so a flood of operations takes no memory.
        """
        when = persona, persona._tick
        with _owing:
            owed = self._owed[when] = self._owed.get(when, 0) + 1
        if owed == 1:
            persona._post(self._remove_owed, when)

    def _remove_owed(self, when: tuple[Persona, int]) -> None:
        with _owing:
            owed = self._owed.pop(when)
        self._remove("as_promise", owed)

    def _remove(self, call: str, n: int = 1) -> None:
        with _counting:
            left = self._dependencies - n
            if left < 0 or not self._dependencies:
                self._check_open(call)
                raise ValueError(
                    f"{call}({n}) would take a promise with {self._dependencies} dependencies "
                    "below zero; add them first with require_anonymous"
                )
            self._dependencies = left
        if not left:
            announce(self._future._set(self._value, self._failure))

    def _check_open(self, call: str) -> None:
        if not self._dependencies:
            raise ValueError(
                f"{call} cannot use a promise whose dependencies have reached 0; "
                "a promise serves once, so make a new Promise()"
            )

    def _check_no_result(self, call: str) -> None:
        if self._has_result:
            raise ValueError(
                f"{call} would give a promise its second result, but it holds only one; "
                "use futures and when_all, or receive the data with out="
            )


def _count(call: str, n: Any) -> int:
    try:
        count = operator.index(n)
    except TypeError:
        raise TypeError(f"{call} needs a whole number of dependencies, not {n!r}") from None
    if count < 0:
        raise ValueError(f"{call} needs a number of dependencies that is 0 or more, not {count}")
    return count
