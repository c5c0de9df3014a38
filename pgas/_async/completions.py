"""Completions: which events of an operation the caller wants to hear of, and how."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from .persona import Persona, require_callable, require_plain_function
from .promise import Promise

Event = Literal["source", "operation", "remote"]
Means = Literal["future", "promise", "lpc", "buffered", "blocking", "rpc"]


class Request(NamedTuple):
    event: Event
    means: Means
    eager: bool = False
    target: Any = None
    """A promise; an LPC's persona and function; or an RPC's function and arguments."""

    def __repr__(self) -> str:
        arguments = "" if self.target is None else "..."
        return f"{self.event}_cx.as_{'eager_' if self.eager else ''}{self.means}({arguments})"


class Completions:
    """What an operation's `cx` takes: one completion, or several joined by `|`. Immutable."""

    __slots__ = ("_requests",)

    def __init__(self, *requests: Request) -> None:
        self._requests = requests

    def __or__(self, other: Completions) -> Completions:
        if not isinstance(other, Completions):
            return NotImplemented
        return Completions(*self._requests, *other._requests)

    def __repr__(self) -> str:
        return " | ".join(map(repr, self._requests))


class _LocalEvent:
    """The ways to be told of an event on the rank that started the operation."""

    _event: Event

    def __repr__(self) -> str:
        return f"pgas.{self._event}_cx"

    def as_future(self) -> Completions:
        """The call returns a future, ready no sooner than the next user-level progress."""
        return Completions(Request(self._event, "future"))

    def as_eager_future(self) -> Completions:
        """As `as_future`, but the future may be ready when the call returns."""
        return Completions(Request(self._event, "future", eager=True))

    def as_promise(self, promise: Promise[Any]) -> Completions:
        """`promise` gains a dependency in the call, and loses it at the event."""
        return Completions(Request(self._event, "promise", False, _promise(promise)))

    def as_eager_promise(self, promise: Promise[Any]) -> Completions:
        """As `as_promise`, but the dependency may be gone when the call returns."""
        return Completions(Request(self._event, "promise", True, _promise(promise)))

    def as_lpc(self, persona: Persona, fn: Callable[[Any], object]) -> Completions:
        """`fn(value)` runs on `persona`. The value of a source event is `None`."""
        if not isinstance(persona, Persona):
            raise TypeError(
                f"as_lpc takes a persona first, such as pgas.current_persona(), not {persona!r}"
            )
        require_plain_function("as_lpc", fn)
        return Completions(Request(self._event, "lpc", False, (persona, fn)))


class _OperationEvent(_LocalEvent):
    """The operation is complete: the data is visible at the target, or the result has arrived."""

    _event = "operation"


class _SourceEvent(_LocalEvent):
    """The operation has finished with its source, which may now be changed."""

    _event = "source"

    def as_buffered(self) -> Completions:
        """The source may be changed once the call returns: it is copied, if need be."""
        return Completions(Request("source", "buffered"))

    def as_blocking(self) -> Completions:
        """The source may be changed once the call returns: the call waits, if need be."""
        return Completions(Request("source", "blocking"))


class _RemoteEvent:
    """The operation has taken effect at its target."""

    def __repr__(self) -> str:
        return "pgas.remote_cx"

    def as_rpc(self, fn: Callable[..., object], *args: Any) -> Completions:
        """`fn(*args)` runs once on the target's master persona. Each operation copies `args`."""
        require_callable("as_rpc", fn)
        return Completions(Request("remote", "rpc", False, (fn, args)))


def _promise(promise: Promise[Any]) -> Promise[Any]:
    if not isinstance(promise, Promise):
        raise TypeError(f"as_promise needs a pgas.Promise, not {promise!r}")
    return promise


operation_cx = _OperationEvent()
source_cx = _SourceEvent()
remote_cx = _RemoteEvent()
