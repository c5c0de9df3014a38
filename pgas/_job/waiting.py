"""Says where a rank is waiting, for `--timeout` and `SIGUSR1`.

It runs in another thread or a signal handler, so it takes no lock and copies what it walks.
"""

from __future__ import annotations

import linecache
import os
from collections.abc import Iterator

import trio

from .._async import job
from .._comm.engine import Engine
from .._frames import LIBRARY
from .._ops import collectives

_LIBRARIES = (*LIBRARY, os.path.dirname(trio.__file__) + os.sep)
_MOST_TASKS = 20


def describe() -> str:
    """What each trio task awaits, by file and line, and which operations are outstanding."""
    here = job.current()
    if not isinstance(here, Engine) or here.membership.root_task is None:
        return ""
    stacks = [stack for task in _tasks(here.membership.root_task) if (stack := _stack(task))]
    lines = stacks[:_MOST_TASKS]
    if len(stacks) > _MOST_TASKS:
        lines.append(f"... and {len(stacks) - _MOST_TASKS} more tasks")
    return "\n".join([*lines, *_outstanding(here), *collectives.describe()])


def _tasks(task: trio.lowlevel.Task) -> Iterator[trio.lowlevel.Task]:
    yield task
    for nursery in task.child_nurseries:
        for child in nursery.child_tasks:
            yield from _tasks(child)


def _stack(task: trio.lowlevel.Task) -> str:
    lines: list[str] = []
    name = task.name
    for frame, number in task.iter_await_frames():
        code = frame.f_code
        if code.co_filename.startswith(_LIBRARIES) or code.co_filename.endswith("contextlib.py"):
            continue
        if not lines:
            name = code.co_qualname
        lines.append(f'  File "{code.co_filename}", line {number}, in {code.co_name}')
        if source := linecache.getline(code.co_filename, number).strip():
            lines.append(f"    {source}")
    return "\n".join([f"task {name} awaits:", *lines]) if lines else ""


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
