"""Whether this rank can do anything more by itself.

It is asked from the user-level progress of the job's own thread, under the engine's lock. So no
other trio task is running, and no message is being handled.
"""

from __future__ import annotations

import inspect
import signal
import sys
import threading
from collections.abc import Collection, Iterator
from math import inf
from types import FrameType
from typing import Any, NamedTuple
from weakref import WeakSet

import trio
from trio.lowlevel import Task

from .._async import future as futures
from .._async.future import Future
from .._async.interrupts import InterruptGuard
from .._async.persona import this_thread
from .._async.waiting import ProgressTask
from .._comm.engine import Engine
from .._comm.poller import Poller
from .._frames import LIBRARY
from .waiting import all_tasks, await_frames, find_frame

_OWN_TASKS = "pgas progress", "<TrioToken.run_sync_soon task>"
_OWN_THREADS = "pgas progress", "pgas check", "pgas parallel_map", "pytest_timeout "
"""Not that of a pool, which runs the callbacks of the program's futures."""
_OWN_HANDLERS = "pgas._launch", "pgas._pool", "trio._core", "_pytest", "pytest_timeout"
"""How the names of the modules start whose signal handlers only stop the program."""


class Standstill(NamedTuple):
    """A rank that waits inside `pgas`, or is idle."""

    waits: int
    """How many of its tasks wait inside `pgas`. None do on an idle rank."""
    unseen: list[str]
    """What could end a wait without any message."""
    in_rounds: bool
    """Whether a task is between two rounds of `quiesce`, which are not to count as movement."""


class Inspector:
    """Looks at one rank, and remembers which waits it has seen before."""

    def __init__(self, here: Engine, idle: Collection[Task]) -> None:
        self._here = here
        self._idle = idle
        self._waits_seen = 0
        self._untils: WeakSet[object] = WeakSet()

    def activity(self) -> int:
        """Grows when the program does something. The rounds of `quiesce` leave it alone."""
        here = self._here
        calls = here.rpc_client.begun + here.rpc_client.answered + here.rpc_server.finished
        counted = here.direct + here.epoch_barriers + sum(here.counters.values())
        return int(self._waits_seen + calls + counted)

    def traffic(self) -> list[int]:
        """Counts all that this rank does which could wake another: messages, and turns at slots."""
        groups = self._here.collectives.groups.values()
        turns = [group.slots.turn for group in groups if group.slots]
        return [sum(endpoint.messages_sent for endpoint in self._here.endpoints()), *turns]

    def look(self) -> Standstill | None:
        """None if the program is running, or waits only for things other than `pgas`."""
        unseen = [*_threads(), *_signal_handlers()]
        if self._here.collectives.detector.leaving and self._here.registry.waiting:
            unseen.append("calls that may yet be refused")
        blocking = futures.blocking.get(this_thread())
        if blocking is None:
            return self._look_at_tasks(unseen)
        # `wait()` keeps the thread, so neither a task nor a deadline can end it.
        return Standstill(1, unseen, False) if self._is_pending(blocking) else None

    def has_work(self) -> bool:
        """Ask after `look`: a thread that it found ended has left its last work in a queue."""
        return (
            any(persona._queue for persona in this_thread().personas)
            or any(watch.is_due() for watch in self._here.watches)
            or Poller.holds_outgoing(self._here)
        )

    def _is_pending(self, future: Future[Any]) -> bool:
        # A callback marks it as seen. A reference would keep its value, or its failure, alive.
        if not future._unwatch(_seen) and future._call:
            self._waits_seen += 1
        if future._due != sys.maxsize and future._persona in this_thread().personas:
            return False  # The next pass makes it ready.
        return future._watch(_seen)

    def _look_at_tasks(self, unseen: list[str]) -> Standstill | None:
        parked = ProgressTask.current().parked
        running = trio.lowlevel.current_task()
        waits, idle, in_rounds = 0, False, False
        for task in all_tasks(self._here.membership.root_task):
            if task.name in _OWN_TASKS:
                continue
            frames = list(_stack(inspect.currentframe()) if task is running else await_frames(task))
            future = parked.get(task)
            if task in self._idle:
                idle = True
            elif find_frame(frames, "_Rounds.run"):
                waits += 1
                in_rounds |= future is None or not self._is_pending(future)
            elif future is not None:
                if not self._is_pending(future):
                    return None
                waits += 1
            elif until := find_frame(frames, "_until"):
                if until.f_locals["condition"] not in self._untils:
                    self._untils.add(until.f_locals["condition"])
                    self._waits_seen += 1
                waits += 1
                unseen.append("an `until`")
            elif task is running:
                return None
            elif not _only_waits_for_tasks(task, frames):
                unseen.append(f"the trio task {task.name}")
        trio_has = trio.lowlevel.current_statistics()
        if trio_has.run_sync_soon_queue_size or not (waits or (idle and not unseen)):
            return None
        if trio_has.seconds_to_next_deadline < inf and not (in_rounds or unseen):
            unseen.append("a trio deadline")
        if any(frame.f_code.co_name == "guest_tick" for frame in _stack(inspect.currentframe())):
            unseen.append("the event loop whose guest trio is")
        return Standstill(waits, unseen, in_rounds)


def _seen(future: Future[Any]) -> None:
    pass


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    """From the innermost frame out."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _only_waits_for_tasks(task: Task, frames: list[FrameType]) -> bool:
    """Whether it is at the end of a nursery that has children, or is pytest-trio's own."""
    packages = set(map(_package, frames))
    if "pytest_trio" in packages and packages <= {"pytest_trio", "trio", "contextlib"}:
        return True
    return (
        any(frame.f_code.co_name == "_nested_child_finished" for frame in frames)
        and bool(task.child_nurseries)
        and bool(task.child_nurseries[-1].child_tasks)
    )


def _threads() -> Iterator[str]:
    """The program's other threads. Those that `threading` does not know have a stack too."""
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    stacks = sys._current_frames()
    for ident in (names.keys() | stacks.keys()) - {threading.get_ident()}:
        name = names.get(ident, str(ident))
        frames = list(_stack(stacks.get(ident or 0)))
        if name.startswith(_OWN_THREADS) or not (frames or ident is None):
            continue
        if frames and (
            frames[-1].f_code.co_filename.startswith(LIBRARY)
            or _package(frames[-1]) == "execnet"
            or _is_spare_worker(frames[0])
        ):
            continue
        yield f"the thread {name}"


def _is_spare_worker(innermost: FrameType) -> bool:
    """trio keeps a thread for some seconds after its work is done."""
    if (_package(innermost), innermost.f_code.co_name) != ("trio", "_work"):
        return False
    return getattr(innermost.f_locals.get("self"), "_job", True) is None


def _signal_handlers() -> Iterator[str]:
    for number in signal.valid_signals():
        handler: object = signal.getsignal(number)
        if isinstance(handler, InterruptGuard):
            handler = handler._handler
        if not callable(handler) or (number, handler) == (
            signal.SIGINT,
            signal.default_int_handler,
        ):
            continue
        if not str(getattr(handler, "__module__", "")).startswith(_OWN_HANDLERS):
            yield f"the handler of {getattr(number, 'name', number)}"
