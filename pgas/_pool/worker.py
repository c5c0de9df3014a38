"""The task of a pool's rank: stay in one job, and do as the caller says.

After a `run` the rank is *still*: it runs no RPCs, so none of the next call can overtake that
call's start, or its globals. From SERVE on, it takes tasks and runs their RPCs.
"""

from __future__ import annotations

import logging
import os
import pickle
import select
import socket
import threading
import traceback
from contextlib import suppress
from typing import Any

import trio
from trio.lowlevel import enable_ki_protection

from .._async import job
from .._async.persona import Persona, this_thread
from .._async.progress import background_progress, progress
from .._async.wakeup import WakeupFd
from .._comm.engine import Engine, opened
from .._job.lifecycle import run
from .._job.tracebacks import trim
from .._launch.spawn import settle_in
from .._ops import quiescence
from . import channel, logs
from .channel import DATAGRAM, TICKET, Channel, Message
from .recovery import recover
from .shipping import Receiver
from .stopping import Stopper, call_user


def perform(payload: tuple[Any, list[int], int]) -> tuple[None, None]:
    caller, channels, tasks = payload
    settle_in(caller)
    stopper = Stopper()

    async def main() -> None:
        here = opened("Pool")
        own = socket.socket(fileno=channels.pop(here.rank))
        for other in channels:
            os.close(other)
        with own, socket.socket(fileno=tasks) as shared:
            own.set_inheritable(False)
            shared.set_inheritable(False)
            await Worker(here, Channel(own), shared, stopper).serve()

    run(main)
    return None, None


class Worker:
    def __init__(self, here: Engine, own: Channel, tasks: socket.socket, stopper: Stopper) -> None:
        self._here = here
        self._channel = own
        self._tasks = tasks
        self._stopper = stopper
        self._sending = threading.RLock()
        self._receiver = Receiver()
        self._forwarder = logs.Forwarder(here.rank, self._log)
        self._version = 0
        self._update_error: BaseException | None = None
        self._serving = False
        self._task: bytes | None = None
        """One that has been taken, and is next."""
        self._persona = Persona()
        self._persona._name = "of a pool's task (collectives belong in pool.run)"
        self._sleeper = WakeupFd(here)
        self._wakeups = select.epoll()
        for source in own.socket, tasks, self._sleeper:
            self._wakeups.register(source, select.EPOLLIN)

    @enable_ki_protection
    async def serve(self) -> None:
        logging.root.addHandler(self._forwarder)
        try:
            # What a task leaves unfinished still completes, since its persona stays held.
            installed = self._stopper.installed(self._here, self._is_told_to_stop)
            with installed, self._persona, self._here.master:
                self._send(channel.READY)
                while await self._serve_until_failure():
                    self._send(channel.READY)
        finally:
            logging.root.removeHandler(self._forwarder)

    async def _serve_until_failure(self) -> bool:
        """Returns whether it has recovered from one, and was not told to leave instead."""
        membership, kind = self._here.membership, None
        usual = membership._nursery
        # Async handlers get a nursery that can be cancelled without ending the job.
        async with trio.open_nursery() as membership._nursery:
            while kind not in (channel.RECOVER, channel.LEAVE):
                kind = await self._step()
            if kind == channel.RECOVER:
                membership._nursery.cancel_scope.cancel()
                with trio.CancelScope(shield=True), self._stopper.recovering():
                    await recover(self._here, self._exchange)
                    if self._here.observer is not None:
                        self._here.observer.rested(True)
        membership._nursery = usual
        job.poll()  # The job's failure cancels that nursery too.
        return kind == channel.RECOVER

    async def _step(self) -> int | None:
        """Do a task; or what a message says, and return its kind."""
        with self._here.membership.deadlocks.idle():
            task = await self._next_task() if self._serving else None
        if task:
            await self._do_task(task)
            return None
        with self._here.membership.deadlocks.idle():
            kind, number, parts = await self._receive()
        if kind == channel.RUN:
            self._serving = False
            await self._do_call(parts[0])
        elif kind == channel.UPDATE:
            self._update(number, parts)
        elif kind == channel.SERVE:
            self._serving = True
        return kind

    # The channel.

    @enable_ki_protection
    def _send(self, kind: int, number: int = 0, parts: Any = ()) -> None:
        with self._sending:
            self._channel.post(kind, number, parts)
            while not self._channel.flush():
                self._channel.wait(select.POLLOUT)

    def _log(self, record: bytes) -> None:
        if self._here.open:  # A forked child has no share in the channel.
            self._send(channel.LOGGED, 0, [record])
        elif logging.lastResort:
            logging.lastResort.handle(logging.makeLogRecord(pickle.loads(record)))

    async def _receive(self) -> Message:
        inbox = self._channel.inbox
        while not inbox:
            self._channel.read()
            if not inbox:
                await trio.lowlevel.wait_readable(self._channel.socket)
        return inbox.popleft()

    def _is_told_to_stop(self) -> bool:
        return not self._serving and bool(
            self._channel.inbox or self._channel.wait(select.POLLIN, 0)
        )

    async def _exchange(self, card: object) -> list[Any]:
        self._send(channel.CARD, 0, [pickle.dumps(card)])
        async with background_progress():
            cards = await self._receive()
        job.poll()
        return list(map(pickle.loads, cards.parts))

    def _update(self, version: int, parts: list[Any]) -> None:
        self._version, self._update_error = version, None
        if levels := pickle.loads(parts[0]):
            self._forwarder.set_levels(levels)
        try:
            if parts[1]:
                self._receiver.update(parts[1])
        except Exception as error:
            self._update_error = error
            self._send(channel.REFUSED, version)

    # Calls and tasks.

    async def _do_call(self, call: bytes) -> None:
        kind, parts = await self._attempt(call, is_call=True)
        if not self._stopper.stopped:
            self._send(kind, 0, parts)

    async def _do_task(self, task: bytes) -> None:
        number, version = TICKET.unpack_from(task)
        while self._version < version:
            self._update(*(await self._receive())[1:])
        call = task[TICKET.size :] or await self._fetch(number)
        with self._persona:
            kind, parts = await self._attempt(call, is_call=False)
        self._send(kind, number, parts)

    async def _fetch(self, number: int) -> Any:
        self._send(channel.FETCH, number)
        later = []
        while (message := await self._receive()).kind != channel.BODY:
            later.append(message)
        self._channel.inbox.extendleft(reversed(later))
        return message.parts[0]

    async def _attempt(self, call: bytes, *, is_call: bool) -> tuple[int, list[Any]]:
        """The kind and parts of the answer."""
        stopper, value, error = self._stopper, None, None
        try:
            stopper.begin(is_call=is_call)
            if self._here.observer is not None:
                self._here.observer.resumed()
            if self._update_error:
                raise self._update_error.with_traceback(None)
            value = call_user(*self._receiver.load(call))
            if hasattr(type(value), "__await__"):
                value = await stopper.await_user(value)
            # Code that was cut short has skipped collectives, which settling would mismatch.
            if is_call and not stopper.is_due():
                await stopper.await_user(self._settle())
        except BaseException as raised:
            if not self._here.open or self._here.failure:  # A forked child, or a job that is over.
                raise
            error = raised
        if self._here.observer is not None:
            self._here.observer.rested(False)
        error = stopper.end() or error
        if error is None:
            try:
                return channel.RETURNED, self._receiver.dump(value)
            except Exception as refusal:
                error = TypeError(f"the result cannot be sent back: {refusal}")
        pickled = b""
        with suppress(Exception):
            pickled = self._receiver.dump_error(error)
        detail = trim("".join(traceback.format_exception(error))).rstrip()
        report = f"rank {self._here.rank} failed:\n{detail}"
        return channel.RAISED, [pickled, report.encode(errors="backslashreplace")]

    async def _settle(self) -> None:
        rounds = quiescence._Rounds(self._here, "the end of pool.run", leaving=False)
        await rounds.finish()

    async def _next_task(self) -> bytes | None:
        """Run RPCs until there is a task; `None` if there is a message instead."""
        thread = this_thread()
        while True:
            if self._has_work():
                thread.home._queue.appendleft((self._catch_up, None))
                with suppress(Exception):  # The stopper has it.
                    progress()
                if self._here.rpc_server.running:
                    await trio.lowlevel.checkpoint()
            if not self._take_task():
                self._catch_up()
            if self._task:
                task, self._task = self._task, None
                return task
            if self._channel.inbox:
                return None
            with self._sleeper.armed(thread.sleepers) as longest:
                if not self._has_work():
                    with trio.move_on_after(longest):
                        await trio.lowlevel.wait_readable(self._wakeups.fileno())

    def _has_work(self) -> bool:
        return job.poll() or any(persona._queue for persona in this_thread().personas)

    def _take_task(self) -> bool:
        if not self._task:
            try:
                self._task = self._tasks.recv(DATAGRAM, socket.MSG_DONTWAIT)
            except BlockingIOError:
                return False
        return True

    def _catch_up(self, _: None = None) -> None:
        """Apply the updates that no task of this rank precedes, since an RPC may need them.

        It is queued ahead of the master persona, so it runs between a poll and that poll's calls.
        """
        self._channel.read()
        inbox = self._channel.inbox
        while inbox and inbox[0].kind == channel.UPDATE:
            # Earlier tasks were sent before the update was, so if none is there now, none will be.
            self._take_task()
            if self._task and TICKET.unpack_from(self._task)[1] < inbox[0].number:
                return
            self._update(*inbox.popleft()[1:])
