"""Waiting under trio.

An `await` polls for itself at first. If that isn't enough it parks, and its thread's progress
task polls on behalf of every parked task, and sleeps when the network is quiet. With nobody parked,
it makes only internal progress.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from math import inf
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar

import trio
from outcome import Value
from trio.lowlevel import Abort, RunVar, Task, enable_ki_protection

from .._errors import ProgressError, no_job
from . import job
from .passes import SPIN, SPIN_BEFORE_SLEEP, Predicate, require_outside_callback, spin, user_pass
from .persona import ThreadState, this_thread
from .wakeup import WakeupFd

if TYPE_CHECKING:
    from .._tracefile import Span
    from .future import Future

T = TypeVar("T")

TURN = 0.002
"""How long awaits that never have to park may keep other trio tasks waiting."""

_LONGEST_TURN = 0.05
"""How long trio may be kept waiting even with no other task: it may be another loop's guest."""

_NAP = 0.0008
"""How long `until` sleeps, so that it looks every millisecond."""

_TRIO_TASKS = 2
"""How many tasks trio has of its own."""

_task: RunVar[ProgressTask | None] = RunVar("pgas progress", default=None)


class ProgressTask:
    """The trio task that makes progress for one thread while its other tasks wait."""

    def __init__(self) -> None:
        self.thread = this_thread()
        self._job = job.opened("waiting")
        self.parked: dict[Task, Future[Any] | None] = {}
        self._napping: set[Task] = set()
        self._sleeper = WakeupFd(self._job)
        self._scope = trio.CancelScope()
        self._anyone_naps = Predicate(self._napping.__len__)
        self._last_moved = self._nap_ends = 0.0
        self.stand_ins = 0
        """How many tasks are polling for themselves, between turns that they give to trio."""
        self.resting = trio.lowlevel.ParkingLot()
        trio.lowlevel.spawn_system_task(self._run, name="pgas progress")

    @classmethod
    def current(cls) -> ProgressTask:
        """This trio run's progress task for the open job, started on first use."""
        task = _task.get()
        if task is None or not task._job.open:
            task = cls()
            _task.set(task)
        return task

    def stop(self) -> None:
        self._scope.cancel()
        _task.set(None)

    async def _run(self) -> None:
        try:
            with self._scope:
                while self._job.open and self._job.failure is None:
                    try:
                        await self._step()
                    except Exception as error:
                        self._job.fail(error)  # A pool's job may outlive it.
        except trio.Cancelled:
            raise
        except BaseException as error:
            self._job.fail(error)
        finally:
            self.unpark_all()  # Each finds out why in its own next pass.

    async def _step(self) -> None:
        thread = self.thread
        if self.stand_ins and not thread.listeners:
            # Armed, it would be woken by each message that a stand-in takes, only to arm again.
            await self.resting.park()
            return
        if self._work(SPIN if monotonic() - self._last_moved < SPIN_BEFORE_SLEEP else 0.0):
            self._last_moved = monotonic()
        elif not thread.listeners or monotonic() - self._last_moved >= SPIN_BEFORE_SLEEP:
            with self._sleeper.armed(thread.sleepers) as longest:
                if self._work(0.0):
                    self._last_moved = monotonic()
                else:
                    nap = self._nap_ends - monotonic() if self._napping else inf
                    self._sleeper.wake_in(min(longest, nap))
                    await trio.lowlevel.wait_readable(self._sleeper.fileno())
                    thread.last_turn = monotonic()
                    return
        if not (self.parked and is_alone(thread)):
            await trio.lowlevel.checkpoint()
            thread.last_turn = monotonic()

    def _work(self, seconds: float) -> bool:
        thread = self.thread
        if not thread.listeners:
            return job.poll()
        thread.next_turn = monotonic() + TURN
        moved = spin(thread, self._anyone_naps, seconds)  # Nappers look after each pass.
        if self._napping and (moved or monotonic() >= self._nap_ends):
            for task in list(self._napping):
                self.unpark(task, moved)
        return moved

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Keep user-level progress going during the body."""
        self.thread.listeners += 1
        self.thread.wake()
        try:
            yield
        finally:
            self.thread.listeners -= 1

    @enable_ki_protection
    async def park(self, future: Future[Any]) -> None:
        """Sleep until `future` is ready or the job fails."""
        task = trio.lowlevel.current_task()
        wake = partial(self._wake, task)
        if not future._watch(wake):
            return
        self._last_moved = monotonic()
        self.thread.wake()
        try:
            await self._sleep(task, future)
        finally:
            future._unwatch(wake)

    def _wake(self, task: Task, future: Future[Any]) -> None:
        if this_thread() is not self.thread:
            self.thread.home._post(partial(self._wake, task), future)
        elif self.parked.get(task) is future:
            self.unpark(task)

    @enable_ki_protection
    async def nap(self) -> bool:
        """Sleep until a pass finds work, or for a moment. Returns whether it was the former."""
        task = trio.lowlevel.current_task()
        if not self._napping:
            self._nap_ends = monotonic() + _NAP
            self._sleeper.wake_in(_NAP)
        self._napping.add(task)
        return await self._sleep(task, None)

    async def _sleep(self, task: Task, future: Future[Any] | None) -> bool:
        def abort(_: object) -> Abort:
            self._forget(task)
            return Abort.SUCCEEDED

        self.parked[task] = future
        self.thread.listeners += 1
        return bool(await trio.lowlevel.wait_task_rescheduled(abort))

    def _forget(self, task: Task) -> None:
        # At once, not when the task next runs: from here on it is not waiting on pgas, so this
        # task must run no more user code for its sake.
        del self.parked[task]
        self._napping.discard(task)
        self.thread.listeners -= 1
        self.thread.next_turn = 0.0

    def unpark(self, task: Task, moved: bool = True) -> None:
        self._forget(task)
        trio.lowlevel.reschedule(task, Value(moved))

    def unpark_all(self) -> None:
        for task in list(self.parked):
            self.unpark(task)


def require_trio(what: str) -> None:
    if not trio.lowlevel.in_trio_task():
        raise ProgressError(
            f"{what} works only under trio, not asyncio or another event loop; start the program "
            "with pgas.run(main), use pgas.spawn in a notebook, or block with future.wait()"
        )


def is_alone(thread: ThreadState) -> bool:
    """Whether the program has one task, and trio nothing else to do, so that a turn can be spared.

    That matters beyond its own cost: a rank that is in trio is deaf for long enough to make its
    peer park, which makes that one deaf in turn.
    """
    if monotonic() > thread.last_turn + _LONGEST_TURN:
        return False
    trio_has = trio.lowlevel.current_statistics()
    task = _task.get()
    running = task is not None and task._job.open  # An earlier job's has ended.
    return (
        trio_has.tasks_living == _TRIO_TASKS + running + 1
        and not trio_has.run_sync_soon_queue_size
        and trio_has.seconds_to_next_deadline > SPIN_BEFORE_SLEEP
    )


def is_cancelled() -> bool:
    """Whether a checkpoint would raise `Cancelled`, for a tenth of the cost of offering a turn."""
    return trio.lowlevel.in_trio_task() and trio.current_effective_deadline() == -inf


async def offer_turn(thread: ThreadState) -> None:
    """Notice cancellation, and let other trio tasks run if there are any."""
    require_trio("awaiting pgas")
    if is_alone(thread):
        await trio.lowlevel.checkpoint_if_cancelled()
        thread.spin_timed_out = False
        thread.next_turn = monotonic() + TURN
    else:
        await give_turn(thread)


async def give_turn(thread: ThreadState) -> None:
    """Let other trio tasks run, and notice cancellation."""
    require_trio("awaiting pgas")
    thread.spin_timed_out = False
    await trio.lowlevel.checkpoint()
    resume(thread)


def resume(thread: ThreadState) -> None:
    """Note that trio has had its turn."""
    thread.last_turn = monotonic()
    thread.next_turn = thread.last_turn + TURN


async def _ends_up_alone(thread: ThreadState) -> bool:
    """`is_alone`, once any task that is known to be waiting has run. Notices cancellation.

    Most async handlers end in their first step, and a turn costs far less than parking does.
    """
    if thread.next_turn or thread.listeners:
        await trio.lowlevel.checkpoint_if_cancelled()
        return is_alone(thread)
    for _ in range(2):  # trio shuffles each batch, so this task may come back first.
        await give_turn(thread)
        if is_alone(thread):
            return True
    return False


async def _spin_while_alone(thread: ThreadState, future: Future[Any]) -> bool:
    """Poll in the progress task's place. Returns whether `future` became ready."""
    task = ProgressTask.current()
    task.stand_ins += 1
    try:
        while await _ends_up_alone(thread):
            thread.next_turn = monotonic() + TURN
            spin(thread, future, SPIN_BEFORE_SLEEP)
            if future.ready():
                thread.spin_timed_out = False
                return True
            if thread.next_turn:  # It timed out, and was not cut short by a new task.
                break
        return False
    finally:
        task.stand_ins -= 1
        if task.resting:
            task.resting.unpark()


async def finish_waiting(
    thread: ThreadState, future: Future[T], span: Span | None, over: bool
) -> T:
    """The rest of an `await`, unless a brief spin gave it a value. It may be `over`."""
    observer = job.current().observer
    try:
        if not over:
            await _wait_for(thread, future)
    finally:
        if observer is not None:
            observer.end(span)
    return future.result()


async def _wait_for(thread: ThreadState, future: Future[Any]) -> None:
    if future.ready():
        await offer_turn(thread)
        return
    if not job.current().open:
        raise future._persona._job_error or no_job("awaiting a future that is not ready")
    require_outside_callback(thread, "wait for a future that is not ready")
    require_trio("awaiting a pgas future")
    if await _spin_while_alone(thread, future):
        return
    while True:
        await ProgressTask.current().park(future)
        if future.ready():
            break
        user_pass(thread)  # Raises what ended the job.
    thread.spin_timed_out = False
    resume(thread)
