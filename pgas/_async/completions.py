"""Completions: which events of an operation the caller wants to hear of, and how."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from . import persona as personas
from .persona import Persona
from .promise import Promise

# Events, as bits.
SOURCE = 1
OPERATION = 2
REMOTE = 4
EVENT_NAMES = {SOURCE: "source", OPERATION: "operation", REMOTE: "remote"}

_MEANS = "future", "promise", "lpc", "rpc", "blocking", "buffered"
_FUTURE, _PROMISE, _LPC, _RPC, _BLOCKING, _BUFFERED = range(6)


class Request:
    """One way to hear of one event."""

    event: int
    _means: int
    eager: bool
    target: Any
    """A promise; an LPC's persona and function; or an RPC's function and arguments."""
    is_future: bool
    is_promise: bool

    @property
    def means(self) -> str:
        return _MEANS[self._means]

    def __repr__(self) -> str:
        method = f"as_{'eager_' if self.eager else ''}{self.means}"
        return f"{EVENT_NAMES[self.event]}_cx.{method}({'' if self.target is None else '...'})"


class Completions:
    """What an operation's `cx` takes: one completion, or several joined by `|`. Immutable.

    What it asks for is worked out here, once, for every operation that is given it.
    """

    _requests: tuple[Request, ...]
    _listeners: tuple[Request, ...]
    """The requests for a future, a promise or an LPC."""
    _remote: tuple[tuple[Callable[..., object], tuple[Any, ...]], ...]
    """The function and arguments of each remote completion."""
    _events: int
    _eager: bool
    _buffered: bool
    _blocking: bool
    """Whether the source must be free when the call returns. `_buffered` implies it."""

    def __or__(self, other: Completions) -> Completions:
        if not isinstance(other, Completions):
            return NotImplemented
        return _joined(self, other)

    def __repr__(self) -> str:
        return " | ".join(map(repr, self._requests))


def _joined(first: Completions, second: Completions) -> Completions:
    cx: Completions = Completions.__new__(Completions)
    cx._requests = first._requests + second._requests
    cx._listeners = first._listeners + second._listeners
    cx._remote = first._remote + second._remote
    cx._events = first._events | second._events
    cx._eager = first._eager or second._eager
    cx._buffered = first._buffered or second._buffered
    cx._blocking = first._blocking or second._blocking
    return cx


def _one(event: int, means: int, eager: bool, target: Any) -> Completions:
    request: Request = Request.__new__(Request)
    request.event, request._means, request.eager, request.target = event, means, eager, target
    request.is_future, request.is_promise = means == _FUTURE, means == _PROMISE
    cx: Completions = Completions.__new__(Completions)
    cx._requests = (request,)
    cx._buffered = means == _BUFFERED
    cx._blocking = cx._buffered or means == _BLOCKING
    cx._listeners = () if cx._blocking or means == _RPC else cx._requests
    cx._remote = (target,) if means == _RPC else ()
    cx._events = event
    cx._eager = eager
    return cx


class _LocalEvent:
    """The ways to be told of an event on the rank that started the operation."""

    def __init__(self, event: int) -> None:
        self._event = event
        self._future = _one(event, _FUTURE, False, None)
        self._eager_future = _one(event, _FUTURE, True, None)

    def __repr__(self) -> str:
        return f"pgas.{EVENT_NAMES[self._event]}_cx"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._event,)

    def as_future(self) -> Completions:
        """The call returns a future, ready no sooner than the next user-level progress."""
        return self._future

    def as_defer_future(self) -> Completions:
        """UPC++'s name for `as_future`."""
        return self._future

    def as_eager_future(self) -> Completions:
        """As `as_future`, but the future may be ready when the call returns."""
        return self._eager_future

    def as_promise(self, promise: Promise[Any]) -> Completions:
        """`promise` gains a dependency in the call, and loses it at the event."""
        return _one(self._event, _PROMISE, False, _promise(promise))

    def as_defer_promise(self, promise: Promise[Any]) -> Completions:
        """UPC++'s name for `as_promise`."""
        return self.as_promise(promise)

    def as_eager_promise(self, promise: Promise[Any]) -> Completions:
        """As `as_promise`, but the dependency may be gone when the call returns."""
        return _one(self._event, _PROMISE, True, _promise(promise))

    def as_lpc(self, persona: Persona, fn: Callable[[Any], object]) -> Completions:
        """`fn(value)` runs on `persona`. The value of a source event is `None`."""
        if not isinstance(persona, Persona):
            raise TypeError(
                f"as_lpc takes a persona first, such as pgas.current_persona(), not {persona!r}"
            )
        personas.require_plain_function("as_lpc", fn)
        return _one(self._event, _LPC, False, (persona, fn))


class _OperationEvent(_LocalEvent):
    """The operation is complete: the data is visible at the target, or the result has arrived."""


class _SourceEvent(_LocalEvent):
    """The operation has finished with its source, which may now be changed."""

    def as_buffered(self) -> Completions:
        """The source may be changed once the call returns: it is copied, if need be."""
        return _AS_BUFFERED

    def as_blocking(self) -> Completions:
        """The source may be changed once the call returns: the call waits, if need be."""
        return _AS_BLOCKING


class _RemoteEvent:
    """The operation has taken effect at its target."""

    def __repr__(self) -> str:
        return "pgas.remote_cx"

    def as_rpc(self, fn: Callable[..., object], *args: Any) -> Completions:
        """`fn(*args)` runs once on the target's master persona. Each operation copies `args`."""
        personas.require_callable("as_rpc", fn)
        return _one(REMOTE, _RPC, False, (fn, args))


def _promise(promise: Promise[Any]) -> Promise[Any]:
    if not isinstance(promise, Promise):
        raise TypeError(f"as_promise needs a pgas.Promise, not {promise!r}")
    return promise


_AS_BUFFERED = _one(SOURCE, _BUFFERED, False, None)
_AS_BLOCKING = _one(SOURCE, _BLOCKING, False, None)

operation_cx = _OperationEvent(OPERATION)
source_cx = _SourceEvent(SOURCE)
remote_cx = _RemoteEvent()
