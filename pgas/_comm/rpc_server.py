"""The serving side of remote invocation: runs calls on the master persona, in the order sent."""

from __future__ import annotations

import marshal
import operator
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from types import CoroutineType
from typing import Any

from .._async import job
from .._async.future import Future
from .._async.persona import Persona
from .._errors import ProgressError, RankFailed
from .._raw import buffers, threads
from . import outcomes, serialization, wire
from .engine import Engine
from .functions import Function, learn
from .registry import Registry, Unconstructed
from .rpc_client import RpcClient
from .wire import Payload

Task = Callable[[], Coroutine[Any, Any, None]]
Item = tuple[Callable[[Any], None], Any]

_INLINE, _REPLY, _RETURNED = wire.INLINE, wire.REPLY, outcomes.RETURNED
_name_result = outcomes.name_result

in_async_handler: ContextVar[bool] = ContextVar("pgas in async handler", default=False)


class RpcServer:
    def __init__(
        self,
        engine: Engine,
        client: RpcClient,
        registry: Registry,
        master: Persona,
        start_task: Callable[[Task], None],
    ) -> None:
        self._engine = engine
        self._client = client
        self._registry = registry
        self._master = master
        self._start_task = start_task
        self.tables: dict[int, list[Function]] = {}
        """Each peer's functions, by its own numbers."""
        self.queued: dict[int, deque[Item | int]] = {}
        """By peer, what is behind a large call whose arguments (a serial) are on the way."""
        self._arrived: dict[tuple[int, int], Item] = {}
        self._probes: dict[int, object] = {}
        self._unstarted: deque[tuple[int, int, CoroutineType[Any, Any, Any]]] = deque()
        self._promised: dict[int, tuple[Future[Any], int, int]] = {}
        """By `id`: a future that a handler returned, and the peer and reply that await it."""
        self._resumed: deque[tuple[int, int, int, Payload]] = deque()
        """Calls that waited for a construction. They go before any that are queued."""
        self.gate: list[Item] | None = None
        self.finished = 0
        """How many calls without a reply have run to their end."""
        self.running = 0
        """How many `async` handlers have not."""
        self._batch_runner = self._run_batch  # Bound once.
        client.on_stall = self._grant_all
        engine.handle(wire.DEFINE, self._on_define)
        engine.handle(wire.ARGUMENTS, self._on_arguments)
        engine.handlers[wire.CALLS] = self._on_calls
        engine.handlers[wire.LARGE_CALL] = self._on_large_call
        engine.handlers[wire.PROBE] = self._on_probe

    # Arrival, in internal progress.

    def _table(self, peer: int) -> list[Function]:
        if peer not in self.tables:
            self.tables.setdefault(peer, [operator.call, partial(self._observed, peer)])
        return self.tables[peer]

    def _on_define(self, peer: int, head: bytes, body: Payload | None = None) -> None:
        for definition in marshal.loads(body or head[1:]):
            learn(self._table(peer), definition)

    def _on_calls(self, peer: int, head: bytes) -> None:
        # Left packed until they run, when they take a tenth of the memory.
        if peer in self.queued:
            self.queued[peer].append((self._batch_runner, (peer, head)))
        else:
            self._master._post(self._batch_runner, (peer, head))

    def _on_large_call(self, peer: int, head: bytes) -> None:
        self.queued.setdefault(peer, deque()).append(wire.ID.unpack(head)[1])
        self._advance(peer)

    def _on_arguments(self, peer: int, head: bytes, payload: Payload) -> None:
        _, serial, number, reply = wire.CALL.unpack_from(head)
        self._arrived[peer, serial] = self._run_alone, (peer, number, reply, payload)
        self._advance(peer)

    def _advance(self, peer: int) -> None:
        queue = self.queued.get(peer)
        while queue:
            item = self._arrived.pop((peer, queue[0]), None) if type(queue[0]) is int else queue[0]
            if not isinstance(item, tuple):
                return
            queue.popleft()
            self._master._post(item[0], item[1])
        self.queued.pop(peer, None)

    def _on_probe(self, peer: int, head: bytes) -> None:
        probe = self._probes[peer] = object()
        if self._client.stalled or peer == self._engine.rank:
            self._grant_all()
        else:
            self.queued.setdefault(peer, deque()).append((self._grant, (peer, probe)))
            self._advance(peer)

    def _grant(self, which: tuple[int, object]) -> None:
        peer, probe = which
        with self._engine.lock:
            if self._probes.get(peer) is probe:
                del self._probes[peer]
                self._engine.endpoint(peer).send(wire.KIND.pack(wire.GRANT))

    def _grant_all(self) -> None:
        """A rank that waits for room runs no calls, so it must not make others wait for that."""
        for which in list(self._probes.items()):
            self._grant(which)

    # Running, in the master persona's user-level progress.

    @contextmanager
    def closed(self) -> Iterator[None]:
        """Run no calls during the body. Those that arrive run first in the next pass."""
        held: list[Item] = []
        self.gate = held
        try:
            yield
        finally:
            self.gate = None
            if held:
                self._master._queue.extendleft(reversed(held))
                self._master._post(lambda _: None, None)  # Wakes its thread.

    def _run_batch(self, work: tuple[int, bytes]) -> None:
        if self.gate is None:
            self._run_each(work[0], work[1])
        else:
            self.gate.append((self._batch_runner, work))

    def _run_alone(self, work: tuple[int, int, int, Payload]) -> None:
        if self.gate is None:
            self._run_resumed(None)
            peer, number, reply, packed = work
            self._run(peer, self._table(peer), number, reply, packed, 0, len(packed))
        else:
            self.gate.append((self._run_alone, work))

    def _run_each(self, peer: int, calls: bytes) -> None:
        table = self.tables.get(peer) or self._table(peer)
        source = buffers.reader(calls, 1, len(calls))
        while source.position < len(calls):
            try:
                number = source.integer()
                reply = source.integer()
                start = source.skip(source.count())
            except EOFError as cause:
                raise RankFailed(
                    f"rank {self._engine.rank} got a malformed message from rank {peer}: {cause}"
                ) from cause
            if self._resumed:
                self._run_resumed(None)
            self._run(peer, table, number, reply, calls, start, source.position)

    def _run(
        self,
        peer: int,
        table: list[Function],
        number: int,
        reply: int,
        message: Payload,
        start: int,
        end: int,
    ) -> None:
        """Make the call whose arguments are `message[start:end]`, once what they name exists."""
        try:
            try:
                args = serialization.unpack_part(message, start, end)
            except Unconstructed as missing:
                work = peer, number, reply, message[start:end]
                self._registry.defer(missing.name, partial(self._resume, work))
                return
            result = threads.run_in_copy(self._master._context, table[number], args)
        except Exception as error:
            self.conclude(peer, reply, None, error)
            return
        if reply or result is not None:
            self.follow(peer, reply, result)
        else:
            self.finished += 1

    def _resume(self, work: tuple[int, int, int, Payload]) -> None:
        self._resumed.append(work)
        self._master._post(self._run_resumed, None)

    def _run_resumed(self, _: None) -> None:
        if self.gate is not None:
            self.gate.append((self._run_resumed, None))
            return
        while self._resumed:
            peer, number, reply, packed = self._resumed.popleft()
            self._run(peer, self._table(peer), number, reply, packed, 0, len(packed))

    def follow(self, peer: int, reply: int, result: Any) -> None:
        """Conclude a call once `result`, which may be a coroutine or a future, has a value."""
        if type(result) is CoroutineType:
            self.running += 1
            self._unstarted.append((peer, reply, result))
            self._start_task(self._await_handler)
        elif isinstance(result, Future):
            promised = result, peer, reply
            self._promised[id(promised)] = promised
            result._when_ready(partial(self._on_future, promised))
        else:
            self.conclude(peer, reply, result)

    async def _await_handler(self) -> None:
        # trio starts new tasks in any order, so each takes whichever handler has waited longest.
        peer, reply, handler = self._unstarted.popleft()
        in_async_handler.set(True)
        tracer = self._engine.observer
        span = tracer.begin("handler", handler.__qualname__) if tracer else None
        try:
            result = await handler
        except Exception as error:
            self.conclude(peer, reply, None, error)
        except BaseException as stop:
            if job.interceptor is not None and self._engine.failure is None:  # The job goes on.
                self.conclude(peer, reply, None, ProgressError(f"the handler got {stop!r}"))
            raise
        else:
            self.follow(peer, reply, result)
        finally:
            self.running -= 1
            if tracer:
                tracer.end(span)

    def _on_future(self, promised: tuple[Future[Any], int, int], future: Future[Any]) -> None:
        if self._promised.pop(id(promised), None):
            error = None if future._failure is None else future._failure.observe()
            self.conclude(promised[1], promised[2], future._value, error)

    def abandon(self, error: BaseException) -> None:
        """Fail the calls whose handlers returned a future that is still not ready."""
        while self._promised:
            _, peer, reply = self._promised.popitem()[1]
            self.conclude(peer, reply, None, error)

    def conclude(
        self, peer: int, reply: int, value: Any, error: BaseException | None = None
    ) -> None:
        """Send a call's outcome. An exception that nobody awaits ends the job."""
        if reply:
            self._reply(peer, reply, value, error)
        elif error is None:
            self.finished += 1
        else:
            error.add_note(f"This was in a call from rank {peer} that has no future to receive it.")
            self._engine.fail(error)
            if self._engine.failure is not None or not self._engine.open:
                raise error
            self.finished += 1  # A pool has taken the failure, and later calls must still run.

    def _reply(self, peer: int, reply: int, value: Any, error: BaseException | None) -> None:
        outcome = _RETURNED
        if error is None:
            try:
                value = serialization.pack(value, _name_result)
            except Exception as refusal:
                error = refusal
        if error is not None:
            outcome, value = outcomes.of_error(error, self._engine.rank)
        out = buffers.writer()
        out.byte(_REPLY)
        out.integer(reply)
        out.byte(outcome)
        is_short = len(value) <= _INLINE
        if is_short:
            out.extend(value)
        head = out.take()
        endpoint, lock = self._engine.endpoint(peer), self._engine.lock
        observer = self._engine.observer
        try:
            lock.acquire()
            if observer is not None:
                observer.replying(peer, reply)
            if is_short:
                endpoint.send(head)
            elif observer is not None and observer.checks:
                endpoint.send_body(head, value)
            else:
                endpoint.send_body(head, value, endpoint.bulk_lane(reply))
        finally:
            lock.release()

    def _observed(self, peer: int, *sent: Any) -> Any:
        args, (number, note) = sent[:-2], sent[-2:]
        observer, fn = self._engine.observer, self.tables[peer][number]
        return fn(*args) if observer is None else observer.serve(note, fn, args)
