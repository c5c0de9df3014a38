"""The user's ways to make progress."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from time import monotonic
from typing import Literal

from pgas_transports import raw

from . import job
from .future import wait_briefly
from .passes import (
    SPIN,
    SPIN_BEFORE_SLEEP,
    Once,
    block,
    require_outside_callback,
    spin,
    user_pass,
)
from .persona import ThreadState, require_plain_function, this_thread
from .waiting import ProgressTask, give_turn, offer_turn, require_trio, resume


def progress(level: Literal["user", "internal"] = "user") -> None:
    """Make one bounded pass of progress, without blocking.

    At `level="internal"` it only moves data. Inside a callback it does nothing.
    """
    if level not in ("user", "internal"):
        raise ValueError(f"progress level must be 'user' or 'internal', not {level!r}")
    thread = this_thread()
    if thread.in_callback:
        return
    if level == "user":
        user_pass(thread)
    else:
        job.poll()


async def checkpoint() -> None:
    """Make one pass of progress, and give other trio tasks a turn. For long compute loops."""
    progress()
    await give_turn(this_thread())


async def until(predicate: Callable[[], object]) -> None:
    """Make progress until `predicate()` is true, looking at least every millisecond."""
    require_plain_function("until", predicate)
    thread = this_thread()
    require_outside_callback(thread, "wait")
    observer = job.opened("until").observer
    span = observer.begin("wait", "until") if observer else None
    condition = Once(predicate)
    try:
        if not wait_briefly(thread, condition):
            await _until(thread, condition)
    finally:
        if observer:
            observer.end(span)
    raw.fence()  # What was stored before the flag that it saw is read after it.


async def _until(thread: ThreadState, condition: Once) -> None:
    last_moved = monotonic()
    await offer_turn(thread)
    while not condition.held:
        patient = monotonic() - last_moved < SPIN_BEFORE_SLEEP
        if spin(thread, condition, SPIN if patient else 0.0):
            last_moved = monotonic()
        elif not condition.held and not patient:
            require_trio("until")
            if await ProgressTask.current().nap():
                last_moved = monotonic()
            resume(thread)
            continue
        await offer_turn(thread)


@asynccontextmanager
async def background_progress() -> AsyncIterator[None]:
    """Keep user-level progress going while the body awaits things other than `pgas`."""
    job.opened("background_progress")
    require_trio("background_progress")
    with ProgressTask.current().listening():
        yield


def progress_required() -> bool:
    """Whether the current persona has started anything that won't leave without more progress."""
    here = job.opened("progress_required")
    persona = this_thread().current
    if persona._sent and not here.holds_outgoing():
        persona._sent = False
    return persona._sent


def discharge() -> None:
    """Make internal progress until `progress_required()` is false."""
    if progress_required():
        block(lambda: not progress_required())
