"""One rank's part in one job: builds the open job, and takes it down again."""

from __future__ import annotations

import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import trio

from .. import _settings, _tracefile
from .._async import job
from .._async.future import Future, make_future, unobserved
from .._async.interrupts import InterruptGuard
from .._async.passes import block
from .._async.persona import Persona, every_persona, this_thread
from .._async.progress import until
from .._async.waiting import ProgressTask
from .._comm import outcomes
from .._comm.engine import Engine
from .._comm.initiator import Answers
from .._comm.locks import Locks
from .._comm.pickling import adopt_script
from .._comm.registry import Registry
from .._comm.rpc_client import RpcClient
from .._comm.rpc_server import RpcServer, Task
from .._comm.target import Target
from .._errors import ProgressError
from .._memory.space import AddressSpace
from .._observer import Observer
from .._ops import collectives, quiescence, teams
from . import network, report
from .bootstrap import Bootstrap
from .deadlock import DeadlockDetector

_HANDBACK = 5.0
"""How many seconds leaving waits for another thread to let go of the master persona."""

_SWITCH_INTERVAL = 100e-6
"""How long the progress thread waits for the GIL, after each system call, while the rank computes.
Python's own 5 ms would come to tens of milliseconds for one operation."""

_traces: set[str] = set()
"""The timelines that this process has begun. A later job of its own adds to them."""
_merging = threading.Lock()


class Membership:
    """Construction joins the job, and blocks until every rank has. `close` must follow."""

    def __init__(self, bootstrap: Bootstrap, nursery: trio.Nursery) -> None:
        self._bootstrap = bootstrap
        self._settings = settings = _settings.load()
        self._nursery = nursery
        self._thread = this_thread()
        self._token = trio.lowlevel.current_trio_token()
        self.root_task = trio.lowlevel.current_root_task()

        if settings.trace and not bootstrap.supervised:
            _tracefile.check(settings.trace)
            if bootstrap.rank == 0:  # Before it joins, and so before any rank writes.
                _tracefile.discard_parts(settings.trace, bootstrap.size)
        self.engine = engine = Engine(bootstrap.rank, bootstrap.size, settings)
        self._network = found = network.join(bootstrap, settings, engine)
        engine.membership = self
        engine.nodes = found.nodes
        engine.oversubscribed = found.oversubscribed
        engine.master = master = Persona()
        master._name = "master"
        master._context = trio.lowlevel.current_task().context
        engine.space = AddressSpace(found.job, bootstrap.rank, bootstrap.size, found.heaps)
        found.heaps.clear()  # From here on only arrays keep a heap mapped.
        engine.registry = Registry(found.job, engine.rank)
        engine.rpc_client = RpcClient(engine, engine.registry)
        engine.rpc_server = RpcServer(
            engine, engine.rpc_client, engine.registry, master, self.start_task
        )
        engine.locks = Locks(engine)
        Target(engine)
        Answers(engine)
        if settings.trace:
            engine.observer = _tracefile.Tracer(settings.trace, bootstrap.rank)
        if settings.check:
            from .._check import Checker

            engine.observer = Checker(engine, engine.observer or Observer())
        engine.failure_hooks.append(self._on_failure)

        job.install(engine)
        self.progress_task = ProgressTask.current()
        self._guard = InterruptGuard()
        self._closing = False
        self._main_module = adopt_script()
        self.quiescing: Future[None] = make_future()
        """Ready once every `quiesce` that this rank has called is over."""
        self._helper: threading.Thread | None = None
        self._thread.push(master)
        self._thread.next_turn = 0.0
        teams.open_world(engine)
        self.deadlocks = DeadlockDetector(engine)
        if settings.progress_thread:
            self._helper = threading.Thread(target=self._serve, name="pgas progress", daemon=True)
            self._helper.start()

    def _serve(self) -> None:
        usual = sys.getswitchinterval()
        sys.setswitchinterval(min(usual, _SWITCH_INTERVAL))
        try:
            block(lambda: self._closing, spin_for=0.0)
        except BaseException as error:
            self.engine.fail(error)  # Usually it is the job's failure already.
        finally:
            sys.setswitchinterval(usual)

    def start_task(self, task: Task) -> None:
        if this_thread() is self._thread:
            self._nursery.start_soon(self._run_task, task, name="pgas async handler")
            self._thread.next_turn = 0.0
        else:
            self._token.run_sync_soon(self.start_task, task)

    async def _run_task(self, task: Task) -> None:
        try:
            await task()
        except trio.Cancelled:
            raise
        except BaseException as error:
            self.engine.fail(error)

    def _on_failure(self, error: BaseException) -> None:
        with self.engine.lock:
            self.engine.wake_sleepers()
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(self._interrupt)

    def _interrupt(self) -> None:
        # In this order, tasks that wait on pgas raise the failure, and the others are cancelled.
        self.progress_task.unpark_all()
        self._nursery.cancel_scope.cancel()

    async def leave(self) -> None:
        """Serve the other ranks until all work is done everywhere, then part from them."""
        await self._reclaim_master()
        observer = self.engine.observer
        span = observer.begin("wait", "leaving the job") if observer else None
        await quiescence.leave(self.engine)
        for error in self.engine.unobserved.values():
            raise unobserved(error)
        for raised in self.engine.rpc_client.undelivered.values():
            raise unobserved(outcomes.rebuild(raised))
        if observer:
            observer.end(span)
            observer.close()
        if self._settings.stats:
            await report.print_stats(self.engine)
        if self._settings.trace and not self._bootstrap.supervised:
            await collectives.barrier()  # So that rank 0 finds every part whole.
        transports = self._network.transports
        with self.engine.lock:
            for transport in transports:
                transport.shutdown()
        await until(lambda: not self.engine.holds_outgoing())

    async def _reclaim_master(self) -> None:
        master = self.engine.master
        if master._thread not in (None, self._thread):
            with trio.move_on_after(_HANDBACK):
                await until(lambda: master._thread is None)
        if master._thread not in (None, self._thread):
            raise ProgressError(
                f"leaving the job needs {master!r}; end that thread's "
                "`with pgas.master_persona():` block before main returns"
            )
        self._thread.push(master)

    def close(self, error: BaseException | None) -> None:
        """Release everything. With `error`, the job has failed and the others must hear of it."""
        self._closing = True
        self.progress_task.stop()
        self.engine.disconnect()
        if self._helper:
            self._helper.join()
        observer = self.engine.observer
        if error is not None:
            self.engine.fail(error)  # From here on, no thread begins a pass.
            self._fail_pending(error)
        for persona in every_persona():
            if persona is not self._thread.home:  # This thread has the error in hand.
                persona._job_error = error
        self._uninstall()
        for transport in self._network.transports:
            transport.close()
        if observer:
            observer.close()
            self.merge_trace()

    def _fail_pending(self, error: BaseException) -> None:
        """Fail the pending operations of every thread, and leave nothing for the next job."""
        _take_queued()
        with self.engine.lock:
            for abort in self.engine.abort_hooks:
                abort(error)
        for fail, argument in _take_queued():
            with suppress(BaseException):  # Nobody is left to report to.
                fail(argument)
        _take_queued()

    def merge_trace(self) -> None:
        """Write the timeline so far, if that falls to this rank. Safe from any thread."""
        path = self._settings.trace
        if path and not self._bootstrap.supervised and self.engine.rank == 0:
            with _merging:
                _tracefile.merge(path, self.engine.size, extend=path in _traces)
                _traces.add(path)

    def _uninstall(self) -> None:
        self._guard.remove()
        if self._main_module is not None:
            sys.modules["__main__"] = self._main_module
        self.engine.collectives.close()
        while self.engine.master in self._thread.stack:
            self._thread.pop(self.engine.master)
        job.install(None)
        self.engine.space.close()

    def forget(self) -> None:
        """In a forked child, which is not a rank."""
        if self.engine.observer:
            self.engine.observer.close()
        self._uninstall()
        self._thread.sleepers.clear()
        for transport in self._network.transports:
            transport.forget()


def _take_queued() -> list[tuple[Callable[[Any], object], Any]]:
    """Give every persona a new queue. A thread that is in a pass goes on with the old one."""
    queued: list[tuple[Callable[[Any], object], Any]] = []
    for persona in every_persona():
        old, persona._queue = persona._queue, deque()
        queued += old
    return queued


def _forget_job() -> None:
    here = job.current()
    if isinstance(here, Engine):
        here.membership.forget()


os.register_at_fork(after_in_child=_forget_job)
