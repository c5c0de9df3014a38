"""Passes of progress, and the ways to wait that keep the thread: spinning and blocking."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from os import sched_yield

from .._errors import ProgressError
from .._raw import threads
from . import job, persona
from .persona import Persona, ThreadState
from .wakeup import WakeupFd

SPIN = 50e-6
"""How long to poll before doing anything dearer: a few network round trips."""

LONGEST_SPIN = 500e-6
"""How long steady traffic may prolong that."""

SPIN_BEFORE_SLEEP = 400e-6
"""How long after the last sign of life to go to sleep: a few times the cost of being woken."""

CANCEL_MASK = 63
"""Of the awaits that need not wait, every 64th looks for cancellation."""

_popleft = deque.popleft  # Compiled, this needs no look-up.


class Condition:
    """What a spin waits for."""

    def _holds(self) -> bool:
        raise NotImplementedError


class Predicate(Condition):
    def __init__(self, test: Callable[[], object]) -> None:
        self._test = test

    def _holds(self) -> bool:
        return bool(self._test())


class Once(Predicate):
    """It holds from the first time that its test is true, which that need not stay."""

    held: bool

    def __init__(self, test: Callable[[], object]) -> None:
        self._test, self.held = test, False

    def _holds(self) -> bool:
        if not self.held:
            self.held = bool(self._test())
        return self.held


def user_pass(thread: ThreadState) -> bool:
    """One pass of user-level progress. Returns whether anything happened."""
    moved = job.poll()
    for held in thread.personas:
        held._tick += 1
        if len(held._queue):
            _run_queue(thread, held)
            moved = True
    return moved


def _run_queue(thread: ThreadState, held: Persona) -> None:
    """Run what is queued now. What that queues in turn waits for the next pass."""
    queue = held._queue
    visiting = held is not thread.current
    if visiting:
        thread.stack.append(held)
        thread.current = held
    thread.in_callback = True
    try:
        for _ in range(len(queue)):
            fn, argument = _popleft(queue)
            threads.run_in_copy(held._context, fn, (argument,))
    except BaseException as error:
        # Whatever has someone to report to has caught its own exceptions.
        job.current().fail(error)
        raise
    finally:
        thread.in_callback = False
        if visiting:
            thread.pop(held)


def spin(thread: ThreadState, done: Condition, seconds: float) -> bool:
    """Make passes until `done`, or `seconds` without work. Returns whether any found some."""
    moved = False
    now = threads.now()
    deadline, latest = now + seconds, now + LONGEST_SPIN
    while True:
        found = user_pass(thread)
        moved |= found
        if done._holds() or not thread.next_turn:
            return moved
        now = threads.now()
        if found:
            deadline = max(deadline, min(now + seconds, latest))
        elif job.current().oversubscribed:
            # The time that other ranks then take is not counted. If it were, they would all give
            # up together, and go on doing so, since giving up is what takes long.
            sched_yield()
            deadline = max(deadline, min(deadline + threads.now() - now, latest))
            now = threads.now()
        if now >= deadline:
            return moved


def block(
    done: Callable[[], object], *, user: bool = False, spin_for: float = SPIN_BEFORE_SLEEP
) -> None:
    """Keep the thread until `done()`, making user-level progress or only internal progress.

    Another thread that makes `done()` true must wake this one, as every poll that moves does.
    """
    thread = persona.this_thread()
    sleeper = None
    if job.current().is_interrupted():
        raise ProgressError(
            "a signal handler or finaliser cannot wait for pgas; have it set a flag for main"
        )
    last_moved = threads.now()
    while True:
        moved = user_pass(thread) if user else job.poll()
        if done():
            return
        threads.run_signal_handlers()
        if moved:
            last_moved = threads.now()
        elif threads.now() - last_moved >= spin_for:
            sleeper = sleeper or WakeupFd(job.current())
            with sleeper.armed(thread.sleepers) as longest:
                if user_pass(thread) if user else job.poll():
                    last_moved = threads.now()
                elif not done():
                    sleeper.sleep(longest)
        elif job.current().oversubscribed:
            sched_yield()


def require_outside_callback(thread: ThreadState, what: str) -> None:
    if thread.in_callback:
        raise ProgressError(
            f"cannot {what} inside a callback or a plain RPC handler, because progress is "
            "suspended there; chain with future.then(), return the future, or make the handler "
            "an `async def`"
        )
