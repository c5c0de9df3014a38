# cython: nonecheck=True
"""Promises: counters that make a future ready."""

from __future__ import annotations

import operator
from typing import Any, NoReturn, TypeVar

from .._generic import Generic
from .._raw import threads
from .._raw.classes import publish
from . import future, persona
from .future import Failure, Future
from .persona import Persona

T = TypeVar("T")

_counting = threads.Lock()  # Taken inside a poll, so nothing is done under it but counting.


class _Countdown:
    """A promise's state."""

    _dependencies: int
    _future: Future[Any]
    _value: Any
    _has_result: bool
    """Also true once an operation has undertaken to supply it."""
    _failure: Failure | None
    _debt: _Debt | None


class _Debt:
    """The dependencies that a promise loses in one pass of one persona. They share a queue entry,
    so that a flood of operations takes no memory.
    """

    promise: Promise[Any]
    owner: Persona
    tick: int
    count: int


def _settle(debt: _Debt) -> None:
    try:
        _counting.acquire()
        if debt.promise._debt is debt:
            debt.promise._debt = None
    finally:
        _counting.release()
    debt.promise._remove("as_promise", debt.count)


class Promise(_Countdown, Generic[T]):
    """Promise(dependencies=1)
--

Counts dependencies, and makes its future ready when none is left.

One promise can follow any number of operations, through `operation_cx.as_promise`.
"""  # fmt: skip

    __module__ = "pgas"

    def __init__(self, dependencies: int = 1) -> None:
        self._dependencies = _count("Promise", dependencies)
        self._future = future.pending(persona.this_thread().current, "Promise")
        self._value = self._failure = self._debt = None
        self._has_result = False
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
        self._add("require_anonymous", _count("require_anonymous", n))

    def fulfill_anonymous(self, n: int = 1) -> None:
        """Remove `n` dependencies."""
        self._remove("fulfill_anonymous", _count("fulfill_anonymous", n))

    def fulfill_result(self, value: T) -> None:
        """Supply the future's value, and remove one dependency."""
        try:
            _counting.acquire()
            self._check_open("fulfill_result")
            self._check_no_result("fulfill_result")
            self._has_result = True
            self._value = value
        finally:
            _counting.release()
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

    def _add(self, call: str, n: int) -> None:
        try:
            _counting.acquire()
            self._check_open(call)
            self._dependencies += n
        finally:
            _counting.release()

    def _remove_later(self, owner: Persona) -> None:
        """Remove one dependency in the next pass of `owner`. Safe from any thread."""
        try:
            _counting.acquire()
            debt = self._debt
            if debt is None or debt.owner is not owner or debt.tick != owner._tick:
                debt = self._debt = _Debt.__new__(_Debt)
                debt.promise, debt.owner, debt.tick, debt.count = self, owner, owner._tick, 0
                owner._post(_settle, debt)
            debt.count += 1
        finally:
            _counting.release()

    def _remove(self, call: str, n: int = 1) -> None:
        try:
            _counting.acquire()
            self._check_open(call)
            left = self._dependencies - n
            if left < 0:
                raise ValueError(
                    f"{call}({n}) would take a promise with {self._dependencies} dependencies "
                    "below zero; add them first with require_anonymous"
                )
            self._dependencies = left
        finally:
            _counting.release()
        if not left:
            future.announce(self._future._set(self._value, self._failure))

    def _check_open(self, call: str) -> None:
        if self._dependencies:
            return
        if self._future is None:
            raise TypeError(f"{type(self).__name__}.__init__ must call super().__init__()")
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


publish(Promise)


def _count(call: str, n: Any) -> int:
    try:
        count = n if type(n) is int else operator.index(n)
    except TypeError:
        raise TypeError(f"{call} needs a whole number of dependencies, not {n!r}") from None
    if count < 0:
        raise ValueError(f"{call} needs a number of dependencies that is 0 or more, not {count}")
    return count
