"""Passes of progress, and the ways to wait that keep the thread: spinning and blocking."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from os import sched_yield
from time import monotonic
from typing import TypeVar

from trio.lowlevel import disable_ki_protection, enable_ki_protection

from .._errors import no_job
from .._fastpath import shortcut
from .persona import Persona, ThreadState, local
from .runtime import Sleeper, runtime

T = TypeVar("T")

SPIN = 50e-6
"""How long to poll before doing anything dearer: a few network round trips."""

LONGEST_SPIN = 500e-6
"""How long steady traffic may prolong that."""

PATIENCE = 400e-6
"""How long after the last sign of life to go to sleep: a few times the cost of being woken."""


@enable_ki_protection
def user_pass(thread: ThreadState) -> bool:
    """One pass of user-level progress. Returns whether anything happened."""
    moved = runtime.poll()
    for persona in thread.personas:
        persona._tick += 1
        if persona._queue:
            run_queue(thread, persona)
            moved = True
    return moved


@enable_ki_protection
def protected(fn: Callable[[T], object], argument: T) -> object:
    """Lends a shortcut a frame, by which trio tells that Ctrl-C has to wait."""
    return fn(argument)


@disable_ki_protection
def _exposed(fn: Callable[[T], object], argument: T) -> object:
    return fn(argument)


@shortcut("run_queue", _exposed)
@disable_ki_protection
def run_queue(thread: ThreadState, persona: Persona) -> None:
    """Run what is queued now. What that queues in turn waits for the next pass."""
    queue = persona._queue
    visiting = persona is not thread.current
    if visiting:
        thread.stack.append(persona)
        thread.current = persona
    thread.in_callback = True
    try:
        for _ in range(len(queue)):
            fn, argument = queue.popleft()
            fn(argument)
    except BaseException as error:
        # Whatever has someone to report to has caught its own exceptions.
        runtime.fail(error)
        raise
    finally:
        thread.in_callback = False
        if visiting:
            thread.pop(persona)


@shortcut("spin")
def spin(thread: ThreadState, done: Callable[[], object], seconds: float) -> bool:
    """Make passes until `done()`, or `seconds` without work. Returns whether any found some."""
    moved = False
    now = monotonic()
    deadline, latest = now + seconds, now + LONGEST_SPIN
    while True:
        found = user_pass(thread)
        if not found and runtime.crowded:
            sched_yield()
        moved |= found
        if done() or not thread.next_turn:
            return moved
        now = monotonic()
        if found:
            deadline = max(deadline, min(now + seconds, latest))
        if now >= deadline:
            return moved


def new_sleeper() -> Sleeper:
    if runtime.poller is None:
        raise no_job("waiting")
    return Sleeper(runtime.poller)


@contextmanager
def armed(thread: ThreadState, sleeper: Sleeper) -> Iterator[float]:
    """Announce sleep, giving its longest time. The body must look for work once more first."""
    longest = sleeper.arm()
    thread.sleepers.append(sleeper)
    try:
        yield longest
    finally:
        with suppress(ValueError):  # Being woken removes it.
            thread.sleepers.remove(sleeper)
        sleeper.disarm()


def block(done: Callable[[], object], *, user: bool = False, patience: float = PATIENCE) -> None:
    """Keep the thread until `done()`, making user-level progress or only internal progress.

    Another thread that makes `done()` true must wake this one, as every poll that moves does.
    """
    thread = local.thread
    sleeper = None

    def step() -> bool:
        return user_pass(thread) if user else runtime.poll()

    last_moved = monotonic()
    while True:
        moved = step()
        if done():
            return
        if moved:
            last_moved = monotonic()
            continue
        quiet = monotonic() - last_moved
        if quiet >= patience:
            sleeper = sleeper or new_sleeper()
            with armed(thread, sleeper) as longest:
                if step():
                    last_moved = monotonic()
                elif not done():
                    sleeper.sleep(longest)
        elif runtime.crowded:
            sched_yield()
