# cython: nonecheck=True
"""Personas, the queues from which callbacks run, and the threads that hold them."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextvars import Context
from inspect import CO_COROUTINE, iscoroutinefunction
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

from .._errors import ProgressError
from .._raw.classes import publish
from .._raw.threads import PerThread
from . import job

if TYPE_CHECKING:
    from .future import Future
    from .wakeup import WakeupFd

T = TypeVar("T")

_append = deque.append  # Compiled, this needs no look-up.
_handover = threading.Lock()
_everyone: set[weakref.ref[Persona]] = set()
"""This process's personas. Unlike a `WeakSet`, it can be copied while other threads add to it."""


class Persona:
    """An identity that owns completions and LPCs, and is held by at most one thread at a time.

    Each thread has a default persona. `with persona:` makes another one current; the thread's
    user-level progress then serves both.
    """

    __module__ = "pgas"

    def __init__(self) -> None:
        self._name = f"at {id(self):#x}"
        self._queue: deque[tuple[Callable[[Any], object], Any]] = deque()
        self._thread: ThreadState | None = None
        self._tick = 0  # How many passes of user-level progress have begun.
        self._sent = False  # Whether it has sent anything since the network was last found idle.
        self._job_error: BaseException | None = None  # The last job's failure, if it had one.
        self._context: Context | None = None  # Each entry of its queue runs in a copy of this.
        _everyone.add(weakref.ref(self, _everyone.discard))

    def __repr__(self) -> str:
        holder = "free" if self._thread is None else f"held by thread {self._thread.name!r}"
        return f"<pgas.Persona {self._name}, {holder}>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a Persona belongs to its process, and cannot be sent to another rank")

    def __enter__(self) -> Self:
        this_thread().push(self)
        return self

    def __exit__(self, *exc_info: object) -> None:
        this_thread().pop(self)

    @overload
    def lpc(self, fn: Callable[..., Future[T]], *args: Any) -> Future[T]: ...
    @overload
    def lpc(self, fn: Callable[..., T], *args: Any) -> Future[T]: ...
    def lpc(self, fn: Callable[..., Any], *args: Any) -> Future[Any]:
        """Run `fn(*args)` in this persona's next user-level progress; a future of its result.

        The future belongs to the caller's persona. Any thread may call this.
        """
        from .future import run_on  # Futures are built on personas.

        require_plain_function("lpc", fn)
        return run_on(self, fn, args)

    def lpc_ff(self, fn: Callable[..., object], *args: Any) -> None:
        """As `lpc`, with no result. An exception from `fn` ends the job."""
        require_plain_function("lpc_ff", fn)
        self._post(lambda _: fn(*args), None)

    def _post(self, fn: Callable[[Any], object], argument: Any) -> None:
        """Have `fn(argument)` run in this persona's next pass. Safe from any thread."""
        _append(self._queue, (fn, argument))
        # A thread lists its sleeper and then looks at the queue, so one of us sees the other.
        thread = self._thread
        if thread is not None and thread.sleepers:
            thread.wake()

    def _ask_for_pass(self) -> None:
        """If tasks of this persona's thread are waiting, its progress task owes them one."""
        thread = self._thread
        if thread is not None and thread.listeners:
            thread.wake()


publish(Persona)


class ThreadState:
    """One thread's personas, and the state of its waiting."""

    def __init__(self) -> None:
        self.name = threading.current_thread().name
        self.home = Persona()
        self.home._name = "default"
        self.stack: list[Persona] = []
        self.current = self.home
        self.personas: tuple[Persona, ...] = ()
        """The stack without repeats."""
        self.in_callback = False
        self.sleepers: list[WakeupFd] = []
        """Those that are armed and have not been woken."""
        self.listeners = 0
        """How many of its trio tasks rely on the progress task for user-level progress."""
        self.last_turn = 0.0
        """When trio last had the thread."""
        self.next_turn = 0.0
        """When an await must next let trio run other tasks; 0 if one is known to be waiting."""
        self.spin_timed_out = False
        """Whether the last spin timed out, with no await satisfied since."""
        self.awaits = 0
        """How many have ended without trio."""
        self.push(self.home)

    def push(self, persona: Persona) -> None:
        with _handover:
            if persona._thread not in (None, self):
                fix = (
                    "call pgas.liberate_master_persona() there first"
                    if persona is job.current().master
                    else "let that thread leave its `with` block first, or use persona.lpc"
                )
                raise ProgressError(f"thread {self.name!r} cannot take {persona!r}; {fix}")
            persona._thread = self
        self.stack.append(persona)
        self._restack()
        self.wake()  # The newcomer may have work queued.

    def pop(self, persona: Persona) -> None:
        """Remove the latest entry of `persona`: trio tasks may leave their blocks in any order."""
        for index in reversed(range(1, len(self.stack))):
            if self.stack[index] is persona:
                del self.stack[index]
                self._restack()
                if persona not in self.stack:
                    persona._thread = None
                return

    def _restack(self) -> None:
        self.current = self.stack[-1]
        self.personas = tuple(dict.fromkeys(self.stack))

    def wake(self) -> None:
        """End this thread's sleep. Safe from any thread."""
        while self.sleepers:
            try:
                self.sleepers.pop().wake()
            except IndexError:  # Another thread got there first.
                return


_threads = PerThread(ThreadState)


def this_thread() -> ThreadState:
    return _threads.get()


def every_persona() -> list[Persona]:
    return [persona for reference in list(_everyone) if (persona := reference())]


def require_callable(call: str, fn: object) -> None:
    if not callable(fn):
        if hasattr(fn, "cr_code") and hasattr(fn, "close"):
            fn.close()  # Spares the user a second, less helpful, "never awaited" warning.
        raise TypeError(
            f"{call} needs a function, but got {fn!r}; pass the function itself, without calling it"
        )


def require_plain_function(call: str, fn: object) -> None:
    require_callable(call, fn)
    if is_async(fn):
        raise TypeError(
            f"{call} needs a plain function, since nothing would await the async function {fn!r}"
        )


def is_async(fn: Any) -> bool:
    """As `inspect` says, which takes longer than a put."""
    if type(fn) is _Method:
        fn = fn.__func__
    if type(fn) is _Function or type(fn) is _OwnFunction:
        return bool(fn.__code__.co_flags & _COROUTINE)
    return type(fn) is not BuiltinFunctionType and iscoroutinefunction(fn)


# Compiled, these need no look-up, and the library's own functions have a type of their own.
_Method, _Function, _OwnFunction = MethodType, FunctionType, type(every_persona)
_COROUTINE = CO_COROUTINE


def master_persona() -> Persona:
    """The persona that receives RPCs and starts collectives."""
    master: Persona = job.opened("master_persona()").master
    return master


def current_persona() -> Persona:
    """The persona to which operations that this thread starts now will report."""
    return this_thread().current


def liberate_master_persona() -> None:
    """Release the master persona, so that another thread can take it with `with`."""
    master, thread = master_persona(), this_thread()
    if master._thread is not thread:
        raise ProgressError(f"thread {thread.name!r} cannot liberate {master!r}: it isn't its own")
    if thread.in_callback:
        raise ProgressError("the master persona cannot be liberated from inside a callback")
    while master._thread is thread:
        thread.pop(master)


def in_progress() -> bool:
    """Whether the caller is inside a callback or a plain RPC handler, where it must not wait."""
    return this_thread().in_callback
