"""Tells the initiator of one operation about its events, as its `cx` asked.

Every operation does the same: `checked`, then `completion_for`, then its own last checks, then the
completion's `_begin`, and finally its `_done` or `_failed`.
"""

from __future__ import annotations

from typing import Any

from . import completions, future, passes, persona
from .completions import Completions, Request
from .future import Completion, Future
from .promise import Promise

# What an operation's value is to a promise.
NO_RESULT = 0
"""It is `None`, or the caller's own `out`."""
RESULT = 1
RESULT_UNLESS_NONE = 2

_NO_RESULT, _RESULT, _RESULT_UNLESS_NONE = NO_RESULT, RESULT, RESULT_UNLESS_NONE  # As C integers.
_SOURCE = completions.SOURCE
_OPERATION = completions.OPERATION
_DEFAULT = completions.operation_cx.as_future()


def checked(call: str, cx: Any, lacks: int = 0) -> Completions:
    """What the user's `cx` stands for, if it asks for none of the events that `call` lacks."""
    if cx is None:
        return _DEFAULT
    if not isinstance(cx, Completions):
        hint = "; call it, with ()" if callable(cx) else ""
        raise TypeError(
            f"{call}: cx must be a completion such as operation_cx.as_future(), "
            f"or several joined by |, not {cx!r}{hint}"
        )
    asked: Completions = cx
    if asked._events & lacks:
        for request in asked._requests:
            if request.event & lacks:
                event = completions.EVENT_NAMES[request.event]
                raise TypeError(f"{call} has no {event} event, so it cannot take {request!r}")
    return asked


def completion_for(call: str, cx: Completions, yields: int) -> Completion:
    """What will hear of an operation that the current persona is about to start."""
    owner = persona.this_thread().current
    if cx is _DEFAULT:
        return future.pending(owner, call)
    notifier: Notifier = Notifier.__new__(Notifier)
    notifier._persona = owner
    notifier._call = call
    notifier._listeners = cx._listeners
    notifier._eager = cx._eager
    notifier._yields = yields
    notifier._source_free = False
    notifier._check_promises()
    return notifier


def wait_for_source(cx: Completions, completion: Completion) -> None:
    """Before a call returns: wait for its source event, if `cx` promised that."""
    if cx._blocking and isinstance(completion, Notifier) and not completion._is_source_free():
        passes.block(completion._is_source_free)


class Notifier(Completion):
    """The completion of an operation whose `cx` asks for more than its future."""

    _listeners: tuple[Request, ...]
    _targets: list[Any]
    """Each listener's future, promise or LPC; `None` once it has been told."""
    _eager: bool
    _yields: int
    _source_free: bool

    def _check_promises(self) -> None:
        claimed: tuple[Promise[Any], ...] = ()
        for request in self._listeners:
            if request.is_promise:
                promise: Promise[Any] = request.target
                promise._check_open(self._call)
                if request.event == _OPERATION and self._yields == _RESULT:
                    promise._check_no_result(self._call)
                    if promise in claimed:
                        raise ValueError(f"{self._call} would give one promise its result twice")
                    claimed += (promise,)

    def _begin(self) -> Any:
        self._targets = []
        futures: tuple[Future[Any], ...] = ()
        for request in self._listeners:
            target = request.target
            if request.is_future:
                target = future.pending(self._persona, self._call)
                futures += (target,)
            elif request.is_promise:
                promise: Promise[Any] = target
                promise._add(self._call, 1)
                if request.event == _OPERATION and self._yields == _RESULT:
                    promise._has_result = True
            self._targets.append(target)
        self._show_start()
        return futures[0] if len(futures) == 1 else futures or None

    def _is_source_free(self) -> bool:
        return self._source_free

    def _source_done(self, in_call: bool = False) -> None:
        if not self._source_free:
            self._source_free = True
            if in_call and self._eager:
                self._notify(_SOURCE, None, True)
            if self._is_owed(_SOURCE):
                self._persona._post(self._notify_source, None)

    def _done(self, value: Any = None, in_call: bool = False) -> None:
        self._source_free = True
        self._show_end()
        if in_call and self._eager:
            self._notify(_SOURCE, None, True)
            # No source event may follow the operation's, so a deferred one defers that too.
            if not self._is_owed(_SOURCE):
                self._notify(_OPERATION, value, True)
        if self._is_owed(_SOURCE | _OPERATION) and not self._defer_without_queue(value):
            self._persona._post(self._succeed, value)

    def _defer_without_queue(self, value: Any) -> bool:
        """A lone future or promise keeps no queue entry, so a flood of them takes no memory."""
        request = self._listeners[0]
        if len(self._listeners) > 1 or request.event != _OPERATION:
            return False
        if request.is_future:
            waiter: Future[Any] = self._targets[0]
            waiter._done(value)
        elif request.is_promise and self._yields == _NO_RESULT:
            promise: Promise[Any] = self._targets[0]
            promise._remove_later(self._persona)
        else:
            return False
        return True

    def _failed(self, error: BaseException) -> None:
        self._source_free = True
        Completion._failed(self, error)

    def _succeed(self, value: Any) -> None:
        self._show_end()
        self._notify(_SOURCE, None, False)
        self._notify(_OPERATION, value, False)

    def _fail(self, error: BaseException) -> None:
        """With no future or promise to receive `error`, it ends the job."""
        self._show_end()
        self._notify(_SOURCE, None, False)
        receivers = [target for target in self._targets if isinstance(target, Future | Promise)]
        self._targets = [None] * len(self._targets)
        if not receivers:
            raise error
        for receiver in receivers:
            if isinstance(receiver, Promise):
                receiver.fail(error)
            else:
                receiver._fail(error)

    def _is_owed(self, events: int) -> bool:
        for index in range(len(self._listeners)):
            request = self._listeners[index]
            if request.event & events and self._targets[index] is not None:
                return True
        return False

    def _notify_source(self, _: None) -> None:
        self._notify(_SOURCE, None, False)

    def _notify(self, event: int, value: Any, eager_only: bool) -> None:
        for index in range(len(self._listeners)):
            request, target = self._listeners[index], self._targets[index]
            if request.event != event or target is None or (eager_only and not request.eager):
                continue
            self._targets[index] = None
            if request.is_future:
                waiter: Future[Any] = target
                waiter._succeed(value)
            elif request.is_promise:
                self._fulfil(target, value)
            elif target[0] is persona.this_thread().current:
                target[1](value)
            else:
                target[0]._post(target[1], value)

    def _fulfil(self, promise: Promise[Any], value: Any) -> None:
        if value is not None and self._yields != _NO_RESULT:
            if self._yields == _RESULT_UNLESS_NONE:
                try:
                    promise._check_no_result(self._call)
                except ValueError as error:
                    promise.fail(error)
                    return
            promise._has_result = True
            promise._value = value
        promise._remove(self._call)
