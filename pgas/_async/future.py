"""Futures, and the ways to combine them."""

from __future__ import annotations

import sys
import threading
from collections import deque
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any, Generic, NoReturn, TypeVar, overload

from .._errors import ProgressError
from .._fastpath import shortcut
from .passes import block
from .persona import Persona, local, require_callable
from .runtime import runtime
from .waiting import finish_waiting, require_outside_callback, try_briefly

T = TypeVar("T", covariant=True)
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")

NEVER = sys.maxsize

Callback = Callable[["Future[Any]"], "Future[Any] | None"]
"""Gets a ready future. If it makes another one ready, it returns that one unannounced, so that a
long chain of futures needs no deep stack."""

_watching = threading.Lock()


class Failure:
    """An exception on its way to a future's user. If it never arrives, it ends the job."""

    __slots__ = ("_origin", "_unobserved", "error")

    def __init__(self, error: BaseException) -> None:
        self.error = error
        self._origin = error.__traceback__
        self._unobserved = runtime.unobserved
        self._unobserved[id(self)] = error

    def observe(self) -> BaseException:
        self._unobserved.pop(id(self), None)
        return self.error.with_traceback(self._origin)

    def __del__(self) -> None:
        unseen = self._unobserved.pop(id(self), None) is not None
        if unseen and self._unobserved is runtime.unobserved:
            runtime.fail(unobserved(self.error))


def unobserved(error: BaseException) -> BaseException:
    error.add_note("This failed a future that nothing awaited, read or chained, so the job ends.")
    return error


class Future(Generic[T]):
    """A value, or a failure, that will be ready later. `await` it to get it.

    Futures come from operations, promises and `make_future`; they are not constructed directly.
    """

    __module__ = "pgas"
    __slots__ = ("_callbacks", "_due", "_failure", "_persona", "_value")

    def __init__(self, persona: Persona, due: int = NEVER, value: Any = None) -> None:
        # It is ready once its persona has begun `due` passes. So an operation that finished in
        # its call defers its notification by naming the next pass, and needs no queue entry.
        self._persona = persona
        self._due = due
        self._value = value
        self._failure: Failure | None = None
        self._callbacks: deque[Callback] | None = None

    def __repr__(self) -> str:
        if not self.ready():
            return "<pgas.Future pending>"
        if self._failure is not None:
            return f"<pgas.Future failed with {self._failure.error!r}>"
        return f"<pgas.Future ready with {self._value!r}>"

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a Future is neither true nor false; use `await future` for its value, "
            "or future.ready() to ask whether it has one"
        )

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Future cannot be sent to another rank; `await` it and send its value")

    def ready(self) -> bool:
        """Whether the value or failure has arrived. Makes no progress."""
        return self._persona._tick >= self._due

    def result(self) -> T:
        """The value of a ready future, or its failure, raised. Makes no progress."""
        if self._persona._tick < self._due:
            raise ProgressError(
                "result() of a future that is not ready; use `await future` or future.wait(), "
                "which make the progress that it needs"
            )
        if self._failure is not None:
            raise self._failure.observe()
        value: T = self._value
        return value

    @shortcut("await")
    def __await__(self) -> Generator[Any, None, T]:
        thread = local.thread
        tracer = runtime.tracer
        span = tracer.begin("wait", "await") if tracer else None
        try:
            if not try_briefly(thread, self):
                yield from finish_waiting(thread, self).__await__()
        finally:
            if tracer:
                tracer.end(span)
        return self.result()

    def wait(self) -> T:
        """As `await`, but blocks this thread, and with it the thread's trio tasks."""
        thread = local.thread
        if self.ready() and (thread.in_callback or runtime.poller is None):
            return self.result()
        require_outside_callback(thread, "wait for a future that is not ready")
        tracer = runtime.tracer
        span = tracer.begin("wait", "wait") if tracer else None

        def wake(_: object) -> None:
            thread.wake()

        self._watch(wake)
        try:
            block(self.ready, user=True)
        except ProgressError:
            # The job's own thread may close a failed job before this one has noticed.
            if runtime.poller is None and self._persona._bereft is not None:
                raise self._persona._bereft from None
            raise
        finally:
            self._unwatch(wake)
            if tracer:
                tracer.end(span)
        return self.result()

    @overload
    def then(self, fn: Callable[[T], Future[A]]) -> Future[A]: ...
    @overload
    def then(self, fn: Callable[[T], A]) -> Future[A]: ...
    def then(self, fn: Callable[[T], Any]) -> Future[Any]:
        """A future of `fn(value)`, flattened if that is a future. A failure skips `fn`."""
        require_callable("then", fn)
        chained: Future[Any] = Future(self._persona)

        def step(_: Future[Any]) -> Future[Any]:
            if self._failure is not None:
                return chained._copy(self)
            return call_into(chained, fn, self._value)

        self._when_ready(step)
        return chained

    def _watch(self, callback: Callback) -> bool:
        """Arrange for `callback(self)` once ready. Returns false, instead, if it is ready now."""
        due = self._due
        if self._persona._tick >= due:
            return False
        if due != NEVER:
            self._persona._post(lambda _: announce(callback(self)), None)
            return True
        with _watching:
            if self._callbacks is None:
                self._callbacks = deque()
            self._callbacks.append(callback)
        # Another thread may have settled it, and found no callback, since we looked.
        if self._due != NEVER and self._unwatch(callback):
            return self._watch(callback)
        return True

    def _unwatch(self, callback: Callback) -> bool:
        if self._callbacks:
            with suppress(ValueError, IndexError):
                self._callbacks.remove(callback)
                return True
        return False

    def _when_ready(self, callback: Callback) -> None:
        if not self._watch(callback):
            announce(callback(self))

    def _set(self, value: Any, failure: Failure | None = None) -> Future[T]:
        """Become ready, leaving the callbacks to `announce`."""
        self._value = value
        self._failure = failure
        self._due = 0
        return self

    def _copy(self, other: Future[Any]) -> Future[T]:
        """As `_set`, from a ready future. Its failure becomes this one's to report."""
        if other._failure is None:
            return self._set(other._value)
        return self._set(None, Failure(other._failure.observe()))

    def _succeed(self, value: Any) -> None:
        self._value = value
        self._due = 0
        if self._callbacks:
            announce(self)

    def _succeed_later(self, value: Any) -> None:
        """Become ready in the persona's next pass. Safe from any thread.

        Without callbacks that takes no queue entry, so a future that was dropped is freed at once.
        """
        persona = self._persona
        if not self._callbacks:
            self._value = value
            self._due = persona._tick + 1
            if not self._callbacks:  # Still none: see `_watch`.
                persona._ask_for_pass()
                return
        persona._post(self._succeed, value)

    def _fail(self, error: BaseException) -> None:
        announce(self._set(None, Failure(error)))

    def _follow(self, other: Future[Any]) -> None:
        announce(self._copy(other))


def announce(future: Future[Any] | None) -> None:
    """Run the callbacks of `future` if it is ready, and of those that they make ready."""
    stack = [] if future is None else [future]
    while stack:
        future = stack[-1]
        if future._due != 0 or not future._callbacks:
            stack.pop()
            continue
        try:
            callback = future._callbacks.popleft()
        except IndexError:  # Withdrawn by another thread.
            continue
        following = callback(future)
        if following is not None:
            stack.append(following)


def call_into(future: Future[Any], fn: Callable[..., Any], *args: Any) -> Future[Any]:
    """Run the user's callback, and make its outcome that of `future`, which is not announced."""
    thread = local.thread
    was_in_callback, thread.in_callback = thread.in_callback, True
    try:
        value = fn(*args)
    except Exception as error:
        return future._set(None, Failure(error))
    finally:
        thread.in_callback = was_in_callback
    if not isinstance(value, Future):
        return future._set(value)
    return future if value._watch(future._copy) else future._copy(value)


def deferred(value: A) -> Future[A]:
    """A future that the current persona's next user-level progress makes ready."""
    persona = local.thread.current
    persona._ask_for_pass()
    return Future(persona, persona._tick + 1, value)


@overload
def make_future() -> Future[None]: ...
@overload
def make_future(value: A) -> Future[A]: ...
def make_future(value: Any = None) -> Future[Any]:
    """A future that is ready with `value`."""
    return Future(local.thread.current, 0, value)


@overload
def when_all(a: Future[A], b: Future[B], /) -> Future[tuple[A, B]]: ...
@overload
def when_all(a: Future[A], b: Future[B], c: Future[C], /) -> Future[tuple[A, B, C]]: ...
@overload
def when_all(*futures: Future[A]) -> Future[tuple[A, ...]]: ...
def when_all(*futures: Future[Any]) -> Future[tuple[Any, ...]]:
    """A future of the tuple of values. It waits for all, and fails with the first to fail."""
    for index, future in enumerate(futures):
        if not isinstance(future, Future):
            hint = "; unpack it: when_all(*futures)" if hasattr(future, "__iter__") else ""
            raise TypeError(
                f"when_all takes futures, but argument {index} is a {type(future).__name__}{hint}"
            )
    if not futures:
        return make_future(())
    joined: Future[tuple[Any, ...]] = Future(local.thread.current)
    countdown = iter(range(len(futures) - 1, -1, -1))  # `next` is atomic, where -= may not be.
    failures: list[Failure] = []

    def arrive(future: Future[Any]) -> Future[Any] | None:
        if future._failure is not None:
            error = future._failure.observe()
            if not failures:
                failures.append(Failure(error))
        if next(countdown):
            return None
        if failures:
            return joined._set(None, failures[0])
        return joined._set(tuple([future._value for future in futures]))

    for future in futures:
        future._when_ready(arrive)
    return joined
