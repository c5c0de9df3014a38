"""Tells the initiator of one operation about its events, as its completions asked."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from .completions import Completions, Event, Request, operation_cx
from .future import Future
from .passes import block
from .persona import local
from .promise import Promise
from .runtime import runtime

Yields = Literal["nothing", "value", "maybe"]
"""What an operation's value is to a promise: no result (`None`, or the caller's own `out`), a
result, or a result unless it turns out to be `None`."""

_DEFAULT = operation_cx.as_future()._requests


class Notifier:
    """Made in two steps, so that a refused call has no effect: construct it, check everything
    else, then `begin`. After that, call `done` or `failed` once, from any thread.
    """

    __slots__ = (
        "_blocking",
        "_call",
        "_listeners",
        "_persona",
        "_requests",
        "_source_free",
        "_span",
        "_yields",
        "buffered",
        "remote",
    )

    def __init__(
        self,
        call: str,
        cx: Completions | None,
        yields: Yields = "nothing",
        lacks: tuple[Event, ...] = (),
    ) -> None:
        self._call = call
        self._yields = yields
        self._persona = local.thread.current
        self._source_free = self.buffered = self._blocking = False
        self._listeners: list[tuple[Request, Any]] = []
        self._span: dict[str, Any] | None = None
        self.remote: tuple[tuple[Callable[..., object], tuple[Any, ...]], ...] = ()
        """The function and arguments of each remote completion."""
        if cx is None:
            self._requests = _DEFAULT
        else:
            self._check(cx, lacks)
            self._requests = cx._requests

    def _check(self, cx: Completions, lacks: tuple[Event, ...]) -> None:
        if not isinstance(cx, Completions):
            hint = "; call it, with ()" if callable(cx) else ""
            raise TypeError(
                f"{self._call}: cx must be a completion such as operation_cx.as_future(), "
                f"or several joined by |, not {cx!r}{hint}"
            )
        claimed: list[Promise[Any]] = []
        for request in cx._requests:
            event, means, _, target = request
            if event in lacks:
                raise TypeError(f"{self._call} has no {event} event, so it cannot take {request!r}")
            if means == "promise":
                target._check_open(self._call)
                if event == "operation" and self._yields == "value":
                    target._check_no_result(self._call)
                    if target in claimed:
                        raise ValueError(f"{self._call} would give one promise its result twice")
                    claimed.append(target)
            elif means == "rpc":
                self.remote += (target,)
            elif means == "buffered":
                self.buffered = self._blocking = True
            elif means == "blocking":
                self._blocking = True

    def begin(self, future_type: type[Future[Any]] = Future) -> Any:
        """Take the promises' dependencies, and return what the operation's call returns."""
        futures = []
        for request in self._requests:
            event, means, _, target = request
            if means == "future":
                target = future_type(self._persona)
                futures.append(target)
            elif means == "promise":
                target.require_anonymous()
                if event == "operation" and self._yields == "value":
                    target._has_result = True
            elif means != "lpc":
                continue
            self._listeners.append((request, target))
        if runtime.tracer:
            self._span = runtime.tracer.begin("operation", self._call)
        if len(futures) == 1:
            return futures[0]
        return tuple(futures) or None

    def source_done(self, *, in_call: bool = False) -> None:
        """The source may be changed. `in_call`: we are in the operation's own call, and hold no
        lock, so eager notifications can be made now.
        """
        if not self._source_free:
            self._source_free = True
            if self._requests is not _DEFAULT and self._wants("source"):
                if in_call:
                    self._notify_eager("source", None)
                self._persona._post(self._notify_source, None)

    def free_source(self) -> None:
        """Before the call returns: wait for the source event, if the completions promised it."""
        if self._blocking and not self._source_free:
            block(lambda: self._source_free)

    def _wants(self, event: Event) -> bool:
        return any(request.event == event for request, _ in self._listeners)

    def done(self, value: Any = None, *, in_call: bool = False) -> None:
        """The operation is complete, which implies its source event."""
        self._source_free = True
        if in_call and self._requests is not _DEFAULT:
            self._notify_eager("source", None)
            # No source event may follow the operation's, so a deferred one defers that too.
            if not self._wants("source"):
                self._notify_eager("operation", value)
        listeners = self._listeners
        if len(listeners) == 1 and not runtime.tracer:
            (event, means, _, _), target = listeners[0]
            if event == "operation" and means == "future":
                target._succeed_later(value)
                return
            if event == "operation" and means == "promise" and self._yields == "nothing":
                target._remove_later(self._persona)
                return
        if listeners or runtime.tracer:
            self._persona._post(self._succeed, value)

    def failed(self, error: BaseException) -> None:
        self._source_free = True
        self._persona._post(self._fail, error)

    def _take(self, event: Event, eager_only: bool = False) -> list[tuple[Request, Any]]:
        taken: list[tuple[Request, Any]] = []
        left: list[tuple[Request, Any]] = []
        for listener in self._listeners:
            request = listener[0]
            wanted = request.event == event and (request.eager or not eager_only)
            (taken if wanted else left).append(listener)
        self._listeners = left
        return taken

    def _notify_eager(self, event: Event, value: Any) -> None:
        for request, target in self._take(event, eager_only=True):
            self._notify(request, target, value)

    def _notify_source(self, _: None = None) -> None:
        for request, target in self._take("source"):
            self._notify(request, target, None)

    def _succeed_later(self, value: Any) -> None:
        self._persona._post(self._succeed, value)

    def _succeed(self, value: Any) -> None:
        """Notify everything that is left, now. Only for the persona's own user-level progress."""
        if runtime.tracer:
            runtime.tracer.end(self._span)
        listeners = self._listeners
        if len(listeners) != 1 or listeners[0][0].event == "source":
            self._notify_source()
        for request, target in self._listeners:
            self._notify(request, target, value)

    def _fail(self, error: BaseException) -> None:
        """As `_succeed`. With no future or promise to receive `error`, it ends the job."""
        if runtime.tracer:
            runtime.tracer.end(self._span)
        self._notify_source()
        receivers = [target for request, target in self._listeners if request.means != "lpc"]
        self._listeners = []
        if not receivers:
            raise error
        for target in receivers:
            if isinstance(target, Promise):
                target.fail(error)
            else:
                target._fail(error)

    def _notify(self, request: Request, target: Any, value: Any) -> None:
        if request.means == "future":
            target._succeed(value)
        elif request.means == "lpc":
            persona, fn = target
            if persona is local.thread.current:
                fn(value)
            else:
                persona._post(fn, value)
        elif value is None or self._yields == "nothing":
            target._remove(self._call)
        else:
            if self._yields == "maybe":
                try:
                    target._check_no_result(self._call)
                except ValueError as error:
                    target.fail(error)
                    return
            target._has_result = True
            target._value = value
            target._remove(self._call)
