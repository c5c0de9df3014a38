"""Says where a rank is waiting, for deadlocks, `--timeout` and `SIGUSR1`.

It runs in another thread or a signal handler, so it takes no lock and copies what it walks.
"""

from __future__ import annotations

import gc
import linecache
import os
import traceback
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

import trio

from .._async import future, job
from .._async.future import Future
from .._comm import locks
from .._comm.engine import Engine
from .._frames import LIBRARY
from .._ops import collectives

_LIBRARIES = (*LIBRARY, os.path.dirname(trio.__file__) + os.sep)
_MOST_TASKS = 20
_MOST_FAILURES = 3

_AWAITS = {"cr": "cr_await", "gi": "gi_yieldfrom", "ag": "ag_await"}
_WRAPPERS = "coroutine_wrapper", "async_generator_asend", "async_generator_athrow"
"""Only the garbage collector can see what these wrap."""

_WAITS = {
    "leave": "the other ranks, to leave the job",
    "quiesce": "quiesce",
    "_Rounds.run": "the other ranks to finish",
}
"""By the library's function, what it waits for."""


def describe() -> str:
    """What each trio task awaits, by file and line, and what is outstanding, locked or unread."""
    here = job.current()
    if not isinstance(here, Engine) or here.membership.root_task is None:
        return ""
    parked = here.membership.progress_task.parked
    tasks = all_tasks(here.membership.root_task)
    stacks = [stack for task in tasks if (stack := _stack(task, parked.get(task)))]
    lines = stacks[:_MOST_TASKS]
    if len(stacks) > _MOST_TASKS:
        lines.append(f"... and {len(stacks) - _MOST_TASKS} more tasks")
    for thread, awaited in list(future.blocking.items()):
        lines.append(f"thread {thread.name} is in wait(), for {_in_words(awaited)}")
    lines += [*_outstanding(here), *collectives.describe(), *_locks(here), *_unread(here)]
    return "\n".join(lines)


def all_tasks(task: trio.lowlevel.Task) -> Iterator[trio.lowlevel.Task]:
    yield task
    for nursery in task.child_nurseries:
        for child in nursery.child_tasks:
            yield from all_tasks(child)


def await_frames(task: trio.lowlevel.Task) -> Iterator[FrameType]:
    """From the outermost in. trio's own walk ends at a compiled coroutine, as a handler's does."""
    awaited: Any = task.coro
    while awaited is not None:
        kind = next((kind for kind in _AWAITS if hasattr(awaited, f"{kind}_frame")), None)
        if kind is not None:
            if frame := getattr(awaited, f"{kind}_frame"):
                yield frame
            awaited = getattr(awaited, _AWAITS[kind])
        elif type(awaited).__name__ in _WRAPPERS:
            awaited = next(filter(_has_frame, gc.get_referents(awaited)), None)
        else:
            return


def _has_frame(thing: object) -> bool:
    return any(hasattr(thing, f"{kind}_frame") for kind in _AWAITS)


def find_frame(frames: Iterable[FrameType], function: str) -> FrameType | None:
    """The first that runs this function of the library's."""
    for frame in frames:
        if frame.f_code.co_qualname == function and frame.f_code.co_filename.startswith(LIBRARY):
            return frame
    return None


def _stack(task: trio.lowlevel.Task, awaited: Future[Any] | None) -> str:
    lines: list[str] = []
    name = task.name
    frames = list(await_frames(task))
    for frame in frames:
        code, number = frame.f_code, frame.f_lineno
        if code.co_filename.startswith(_LIBRARIES) or code.co_filename.endswith("contextlib.py"):
            continue
        if not lines:
            name = code.co_qualname
        lines.append(f'  File "{code.co_filename}", line {number}, in {code.co_name}')
        if source := linecache.getline(code.co_filename, number).strip():
            lines.append(f"    {source}")
    what = next((_WAITS[function] for function in _WAITS if find_frame(frames, function)), "")
    if awaited is not None:
        what = what or _in_words(awaited)
    if not lines:
        return f"waits for {what}" if what else ""
    return "\n".join([f"task {name} awaits:", *lines, *[f"  waits for {what}"] * bool(what)])


def _in_words(awaited: Future[Any]) -> str:
    words = {"Promise": "a promise", "": "a future"}.get(awaited._call)
    words = words or f"the future of {awaited._call}"
    holder = awaited._persona._thread
    if holder is None:
        return f"{words}, whose persona no thread holds"
    if holder is not job.current().master._thread:
        return f"{words}, which belongs to thread {holder.name}"
    return words


def _locks(here: Engine) -> Iterator[str]:
    """The locks of which this rank is the owner."""
    for name, window in list(here.registry._live.items()):
        if name.kind == "Window" and window._own.lock:
            said = [
                f"{'held' if held else 'wanted'} {'exclusively ' * exclusive}"
                f"by rank {window._team[member]}"
                for member, exclusive, held in locks.requests(window._own.lock.local().tolist())
            ]
            if said:
                where = f"rank {here.rank}'s lock in window number {name.serial}"
                yield f"{where} is {', and '.join(said)}"


def _unread(here: Engine) -> Iterator[str]:
    errors = list(here.unobserved.values())
    for error in errors[:_MOST_FAILURES]:
        yield "a failure is held unread:"
        yield from ("  " + line for line in "".join(traceback.format_exception(error)).splitlines())
    if len(errors) > _MOST_FAILURES:
        yield f"... and {len(errors) - _MOST_FAILURES} more failures"


def _outstanding(here: Engine) -> Iterator[str]:
    for endpoint in list(here.unfinished):
        yield f"{len(endpoint.pending)} one-sided operations to rank {endpoint.rank} are unfinished"
    for endpoint in here.endpoints():
        if endpoint.calls and endpoint.calls.probing and here.rpc_client.stalled:
            yield f"a sender is waiting for rank {endpoint.rank} to run its earlier calls"
    if here.rpc_client.awaited:
        yield f"{len(here.rpc_client.awaited)} RPCs have no reply yet"
    if here.rpc_server.running:
        yield f"{here.rpc_server.running} async handlers are running"
    for name, calls in list(here.registry.waiting.items()):
        yield f"{len(calls)} calls wait for this rank to construct {name.kind} number {name.serial}"
    if here.master._queue:
        yield f"{len(here.master._queue)} calls or completions wait for user-level progress"
    if here.master._thread is None:
        yield "no thread holds the master persona"
