# cython: nonecheck=True
"""Futures, and the one interface by which an operation reports how it went."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Generator
from types import CoroutineType
from typing import Any, NoReturn, TypeVar, overload

from .._errors import ProgressError
from .._generic import Generic
from .._raw import threads
from .._raw.classes import publish
from . import job, passes, persona, waiting
from .passes import Condition
from .persona import Persona, ThreadState

T = TypeVar("T", covariant=True)
A = TypeVar("A")

Callback = Callable[["Future[Any]"], "Future[Any] | None"]
"""Gets a ready future. If it makes another one ready, it returns that one unannounced, so that a
long chain of futures needs no deep stack."""

_NEVER = sys.maxsize
_SPIN = passes.SPIN
_CANCEL_MASK = passes.CANCEL_MASK

_watching = threads.Lock()

blocking: dict[ThreadState, Future[Any]] = {}
"""What each thread waits for in `Future.wait`, which may have no frame to tell from."""


class Failure:
    """An exception on its way to a future's user. If it never arrives, it ends the job."""

    __slots__ = ("_job", "_origin", "error")

    def __init__(self, error: BaseException) -> None:
        self.error = error
        self._origin = error.__traceback__
        self._job = job.current()
        self._job.unobserved[id(self)] = error

    def observe(self) -> BaseException:
        self._job.unobserved.pop(id(self), None)
        return self.error.with_traceback(self._origin)

    def __del__(self) -> None:
        lost = self._job.unobserved.pop(id(self), None) is not None
        if lost and self._job.open and self._job.failure is None:
            self._job.fail(unobserved(self.error))


def unobserved(error: BaseException) -> BaseException:
    error.add_note("This failed a future that nothing awaited, read or chained, so the job ends.")
    return error


class Completion(Condition):
    """Hears how one operation goes: its future or, if it was given a `cx`, its `Notifier`.

    Making one has no effect, so the call can still be refused. `_begin` is the first step that
    has one. After it, the operation ends with one of `_done`, `_failed`, `_succeed` and `_fail`.
    """

    _persona: Persona
    _call: str
    """The operation, as users know it; empty for one of the library's own."""
    _span: Any
    """What the job's observer gave for it, until it ends."""

    def _begin(self) -> Any:
        """Returns what the operation's call returns."""
        raise NotImplementedError

    def _source_done(self, in_call: bool = False) -> None:
        """The source may be changed. Safe from any thread.

        `in_call`: this is the operation's own call, and holds no lock, so it may notify eagerly.
        """

    def _done(self, value: Any = None, in_call: bool = False) -> None:
        """The operation is complete, and its source free. Safe from any thread."""
        raise NotImplementedError

    def _failed(self, error: BaseException) -> None:
        """Safe from any thread. If its persona makes no more progress, this ends the job."""
        self._persona._post(_fail_with, (self, Failure(error)))

    def _succeed(self, value: Any) -> None:
        """As `_done`, but notifies at once. Only for its persona's user-level progress."""
        raise NotImplementedError

    def _fail(self, error: BaseException) -> None:
        """Likewise, for `_failed`."""
        raise NotImplementedError

    def _show_start(self) -> None:
        observer = job.current().observer
        self._span = None
        if observer is not None and self._call:
            self._span = observer.begin("operation", self._call)

    def _show_end(self) -> None:
        if self._span is not None:
            span, self._span = self._span, None
            observer = job.current().observer
            if observer is not None:
                observer.end(span)


class Future(Completion, Generic[T]):
    """A value, or a failure, that will be ready later. `await` it to get it.

    Futures come from operations, promises and `make_future`; they are not constructed directly.
    """

    __module__ = "pgas"

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("a Future is not made directly; use pgas.make_future(value) or a Promise")

    def _set_up(self, owner: Persona, call: str) -> None:
        self._persona = owner
        self._call = call
        self._span = None
        # It is ready once its persona has begun this many passes. So an operation that finished
        # in its call defers its notification by naming the next pass, and needs no queue entry.
        self._due = _NEVER
        self._value: Any = None
        self._failure: Failure | None = None
        self._callbacks: deque[Callback] | None = None
        self._used = False

    def __repr__(self) -> str:
        if not self._holds():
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

    def _holds(self) -> bool:
        return self._persona._tick >= self._due

    def ready(self) -> bool:
        """Whether the value or failure has arrived. Makes no progress."""
        self._used = True
        return self._holds()

    def result(self) -> T:
        """The value of a ready future, or its failure, raised. Makes no progress."""
        self._used = True
        if not self._holds():
            raise ProgressError(
                "result() of a future that is not ready; use `await future` or future.wait(), "
                "which make the progress that it needs"
            )
        return self._outcome()

    def _outcome(self) -> T:
        if self._failure is not None:
            raise self._failure.observe()
        value: T = self._value
        return value

    def __await__(self) -> Generator[Any, None, T]:
        self._used = True
        thread = persona.this_thread()
        observer = job.current().observer
        span = None if observer is None else observer.begin("wait", "await")
        over = wait_briefly(thread, self)
        if not over or self._failure is not None:
            return waiting.finish_waiting(thread, self, span, over).__await__()
        if observer is not None:
            observer.end(span)
        return threads.returning(self._value)

    def wait(self) -> T:
        """As `await`, but blocks this thread, and with it the thread's trio tasks."""
        self._used = True
        thread = persona.this_thread()
        if self._holds() and (thread.in_callback or not job.current().open):
            return self._outcome()
        if thread.in_callback:
            passes.require_outside_callback(thread, "wait for a future that is not ready")
        observer = job.current().observer
        span = None if observer is None else observer.begin("wait", "wait")
        try:
            passes.user_pass(thread)
            if not self._holds():
                self._block(thread)
        except ProgressError:
            # The job's own thread may close a failed job before this one has noticed.
            if not job.current().open and self._persona._job_error is not None:
                raise self._persona._job_error from None
            raise
        finally:
            if observer is not None:
                observer.end(span)
        return self._outcome()

    def _block(self, thread: ThreadState) -> None:
        def wake(_: object) -> None:
            thread.wake()

        self._watch(wake)
        try:
            blocking[thread] = self
            passes.block(self.ready, user=True)
        finally:
            blocking.pop(thread, None)
            self._unwatch(wake)

    @overload
    def then(self, fn: Callable[[T], Future[A]]) -> Future[A]: ...
    @overload
    def then(self, fn: Callable[[T], A]) -> Future[A]: ...
    def then(self, fn: Callable[[T], Any]) -> Future[Any]:
        """A future of `fn(value)`, flattened if that is a future. A failure skips `fn`."""
        return _chain(self, "then", fn, False)

    @overload
    def catch(self, fn: Callable[[BaseException], Future[A]]) -> Future[T | A]: ...
    @overload
    def catch(self, fn: Callable[[BaseException], A]) -> Future[T | A]: ...
    def catch(self, fn: Callable[[BaseException], Any]) -> Future[Any]:
        """A future of this one's value, or of `fn(error)` if it fails, flattened as in `then`."""
        return _chain(self, "catch", fn, True)

    # Callbacks.

    def _watch(self, callback: Callback) -> bool:
        """Arrange for `callback(self)` once ready. Returns false, instead, if it is ready now."""
        self._used = True
        due = self._due
        if self._persona._tick >= due:
            return False
        if due != _NEVER:
            self._persona._post(_call_back, (self, callback))
            return True
        try:
            _watching.acquire()
            if self._callbacks is None:
                self._callbacks = deque()
            self._callbacks.append(callback)
        finally:
            _watching.release()
        # Another thread may have settled it, and found no callback, since we looked.
        if self._due != _NEVER and self._unwatch(callback):
            return self._watch(callback)
        return True

    def _unwatch(self, callback: Callback) -> bool:
        if not self._callbacks:
            return False
        try:
            self._callbacks.remove(callback)
        except (ValueError, IndexError):
            return False
        return True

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

    # As an operation's completion.

    def _begin(self) -> Any:
        self._show_start()
        return self

    def _done(self, value: Any = None, in_call: bool = False) -> None:
        # Without callbacks this takes no queue entry, so a future that was dropped is freed now.
        self._show_end()
        if self._callbacks is None:
            self._value = value
            self._due = self._persona._tick + 1
            if self._callbacks is None:  # Still none: see `_watch`.
                self._persona._ask_for_pass()
                return
        self._persona._post(self._succeed, value)

    def _succeed(self, value: Any) -> None:
        self._show_end()
        announce(self._set(value))

    def _fail(self, error: BaseException) -> None:
        self._show_end()
        announce(self._set(None, Failure(error)))


publish(Future)


def wait_briefly(thread: ThreadState, awaited: Condition) -> bool:
    """The part of an `await` that needs no trio. Returns whether the await is over."""
    if thread.in_callback or not job.current().open:
        return awaited._holds()
    passes.user_pass(thread)
    if not awaited._holds():
        # When the last spin timed out, tasks are probably parking one after another.
        if thread.spin_timed_out:
            return False
        passes.spin(thread, awaited, _SPIN)
        if not awaited._holds():
            thread.spin_timed_out = True
            return False
    thread.awaits += 1
    if not thread.awaits & _CANCEL_MASK and waiting.is_cancelled():
        return False
    return threads.coarse_now() < thread.next_turn


def pending(owner: Persona, call: str) -> Future[Any]:
    """A new future, of which `owner`'s progress tells."""
    future: Future[Any] = Future.__new__(Future)
    future._set_up(owner, call)
    return future


def deferred(value: A) -> Future[A]:
    """A future that the current persona's next user-level progress makes ready."""
    future = pending(persona.this_thread().current, "")
    future._done(value)
    return future


@overload
def make_future() -> Future[None]: ...
@overload
def make_future(value: A) -> Future[A]: ...
def make_future(value: Any = None) -> Future[Any]:
    """A future that is ready with `value`."""
    return pending(persona.this_thread().current, "make_future")._set(value)


def announce(future: Future[Any] | None) -> None:
    """Run the callbacks of `future` if it is ready, and of those that they make ready."""
    if future is None or future._callbacks is None:
        return
    stack = [future]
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


def _fail_with(due: tuple[Completion, Failure]) -> None:
    due[0]._fail(due[1].observe())


def _call_back(due: tuple[Future[Any], Callback]) -> None:
    announce(due[1](due[0]))


def _chain(source: Future[Any], call: str, fn: Callable[[Any], Any], catches: bool) -> Future[Any]:
    persona.require_plain_function(call, fn)
    step: _Step = _Step.__new__(_Step)
    step.chained, step.fn, step.catches = pending(source._persona, call), fn, catches
    source._when_ready(step)
    return step.chained


class _Step:
    """The callback of `then` or `catch`."""

    chained: Future[Any]
    fn: Callable[[Any], Any]
    catches: bool

    def __call__(self, source: Future[Any]) -> Future[Any]:
        return self._apply(source)

    def _apply(self, source: Future[Any]) -> Future[Any]:
        failure = source._failure
        if self.catches == (failure is None):
            return self.chained._copy(source)
        argument = source._value if failure is None else failure.observe()
        return call_into(self.chained, self.fn, (argument,))


def call_into(future: Future[Any], fn: Callable[..., Any], args: tuple[Any, ...]) -> Future[Any]:
    """Run the user's callback, and make its outcome that of `future`, which is not announced."""
    thread = persona.this_thread()
    was_in_callback, thread.in_callback = thread.in_callback, True
    try:
        value = fn(*args)
        if type(value) is CoroutineType:
            value.close()
            raise TypeError(
                f"the callback of {future._call} returned the coroutine {value.__qualname__}(), "
                "which nothing would await; await the future in a trio task, and call it there"
            )
    except Exception as error:
        return future._set(None, Failure(error))
    finally:
        thread.in_callback = was_in_callback
    if not isinstance(value, Future):
        return future._set(value)
    inner = value
    return future if inner._watch(future._copy) else future._copy(inner)


def run_on(server: Persona, fn: Callable[..., Any], args: tuple[Any, ...]) -> Future[Any]:
    """`server.lpc(fn, *args)`."""
    caller = persona.this_thread().current
    result, outcome = pending(caller, "lpc"), pending(server, "lpc")
    outcome._watch(lambda _: caller._post(_call_back, (outcome, result._copy)))
    server._post(lambda _: announce(call_into(outcome, fn, args)), None)
    return result
