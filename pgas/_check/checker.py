"""The checker as the job's observer: it hands each hook to the part that it concerns."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._async import job
from .._async.completions import OPERATION, Completions
from .._async.future import Completion, Future
from .._comm.engine import Engine
from .._comm.loopback import nothing
from .._errors import RaceError
from .._observer import Observer
from . import clocks, futures
from .buffers import Buffers
from .clocks import EMPTY, Clock
from .collectives import Collectives
from .direct import Direct
from .origin import Origin
from .owner import Owner
from .rank import Rank

_TICK = 0.002


class Checker(Observer):
    """It wraps the trace, or an observer that does nothing."""

    checks = True

    def __init__(self, engine: Engine, inner: Observer) -> None:
        self._engine, self._inner = engine, inner
        seed = engine.settings.seed
        self.rank = rank = Rank(engine, engine.space.job % 1_000_000 if seed is None else seed)
        self._knowledge = rank.knowledge
        self._owner = Owner(rank)
        self._direct = Direct(rank, self._owner)
        buffers = Buffers(rank)
        self._origin = Origin(rank, self._direct, buffers)
        self._collectives = Collectives(rank, self._origin, self._direct, buffers)
        self._replies: dict[Completion, list[Clock]] = {}
        """For each RPC whose reply orders nothing until it is waited for, where its clock goes."""
        self._loans = 0
        self._rested = EMPTY
        rank.handle(self._on_reply, self._on_rested)
        self._process = os.getpid()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="pgas check", daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        """Lands operations while the rank computes, as a program on one node may count on."""
        engine = self._engine
        try:
            while not self._stop.wait(_TICK):
                with engine.lock:
                    if not (engine.open and self.rank.is_active()):
                        continue
                    self._origin.release_promised()
                    self._origin.release_overdue()
                while job.poll() and not self._stop.is_set():
                    pass
        except BaseException as error:
            engine.fail(error)  # Usually it is the job's failure already.

    def begin(self, category: str, name: str) -> Any:
        if category == "wait" and self.rank.is_active():
            with self._engine.lock:
                self._origin.release_promised(name == "until")
        return self._inner.begin(category, name)

    def end(self, span: Any) -> None:
        self._inner.end(span)

    def failed(self, error: BaseException) -> None:
        if isinstance(error, Exception) and not isinstance(error, RaceError):
            error.add_note(f"This was under --check --seed {self.rank.seed}.")

    def close(self) -> None:
        self.rank.closed = True
        if os.getpid() == self._process:
            self._stop.set()
            self._thread.join()
        self._inner.close()

    # A pool's calls and tasks.

    def resumed(self) -> None:
        for peer in range(self._engine.size):
            clock = self.rank.ask(peer, "rested")
            with self._engine.lock:
                self._knowledge.learn(clock)

    def rested(self, drained: bool) -> None:
        with self._engine.lock:
            if drained:
                self._origin.settle()
            self._rested = self._knowledge.tell()

    def _on_rested(self, peer: int) -> Clock:
        return self._rested

    # Remote invocation.

    def calling(self, what: str, name: str) -> Any:
        token = getattr(self._origin.preparing, "token", 0)
        return _Note(self, token, self._inner.calling(what, name))

    def note(self, token: int, inner: Any) -> tuple[Any, ...]:
        if token:  # A remote completion has its operation's clock.
            return self.rank.me, token, EMPTY, {}, inner
        with self._engine.lock:
            return self.rank.me, 0, self._knowledge.tell(), self._origin.fenced(), inner

    def serve(self, note: Any, fn: Callable[..., Any], args: Sequence[Any]) -> Any:
        peer, token, clock, fenced, inner = note
        with self._engine.lock:
            if token:
                landings = self._owner.landings
                clock = landings[peer, token].pop()
                if not landings[peer, token]:
                    del landings[peer, token]
            self._knowledge.learn(clocks.join(clock, fenced.get(self.rank.me, EMPTY)))
        return self._inner.serve(inner, fn, args)

    def expects_reply(self, cx: Completions, completion: Completion, result: Any) -> Any:
        if futures.calls_back(cx, OPERATION):
            return result
        room = self._replies[completion] = [EMPTY]
        return futures.proxies(
            self._engine, cx, result, nothing, nothing, lambda: self._knowledge.learn(room[0])
        )

    def replying(self, peer: int, reply: int) -> None:
        self.rank.send(peer, "reply", reply, self._knowledge.tell())

    def _on_reply(self, peer: int, reply: int, clock: Clock) -> None:
        room = self._replies.pop(self._engine.rpc_client.awaited.get(reply), None)
        if room is None:
            self._knowledge.learn(clock)
        else:
            room[0] = clock

    # Memory.

    def allocated(self, pointer: Any) -> None:
        with self._engine.lock:
            self._owner.allocated(pointer._allocation, pointer.dtype.itemsize, self.rank.where())

    def freed(self, pointer: Any) -> None:
        where = self.rank.where()
        self._engine.commit(lambda: self._owner.deleted(pointer._allocation, where))
        self.rank.raise_failure()

    def local(self, target: Any, array: Any) -> Any:
        return self._direct.track(array, target._region, target._allocation)

    # One-sided operations.

    def named(self, target: Any) -> None:
        self._origin.named(target._region, target._allocation)

    def copied(self, copy: Any, sources: Sequence[Any]) -> None:
        self._origin.copied(copy, sources)

    def transfer(self, cx: Completions, completion: Completion, *transfers: Any) -> Any:
        return self._origin.start(cx, completion, transfers)

    def flushing(self, future: Future[None], ranks: Iterable[int], remotely: bool) -> Any:
        with self._engine.lock:
            clock = self._origin.flush(self._origin.among(ranks), remotely)
        return futures.proxy(self._engine, future, nothing, lambda: self._knowledge.learn(clock))

    def locked(self, parts: Sequence[Any], exclusive: bool) -> None:
        for part in parts:
            clock = self.rank.ask(part.where(), "lock", part._allocation, bool(exclusive))
            with self._engine.lock:
                self._knowledge.learn(clock)

    def unlocking(self, parts: Sequence[Any], exclusive: bool, holds_locks: bool) -> None:
        """Completes the epoch's operations now, so that the locks can be given their clock."""
        if not self.rank.is_active():
            return
        with self._engine.lock:
            queues = self._origin.among(part.where() for part in parts)
            counts, clock = {queue: queue.count for queue in queues}, self._origin.flush(queues)
        self._origin.wait_for(counts)
        with self._engine.lock:
            self._knowledge.learn(clock)
            clock = self._knowledge.tell()
        for part in parts if holds_locks else ():
            self.rank.ask(part.where(), "unlock", part._allocation, bool(exclusive), clock)

    def lent(self, call: str, cx: Completions, result: Any, reads: Any, writes: Any) -> Any:
        """Such calls run in the order made, so they are one stream."""
        engine, call = self._engine, f"{call} {self.rank.where()}"
        waited = any(r.is_future and r.event == OPERATION for r in cx._listeners)
        with engine.lock:
            knowledge = self._knowledge
            if waited and not futures.calls_back(cx, OPERATION):
                event = -1 - engine.rank, self._loans
                self._loans += 1
                done = {event[0]: (self._loans, 0)}
                clock = clocks.join(knowledge.tell(), done)
            else:
                event, clock, done = knowledge.now(), knowledge.clock, EMPTY
            for arrays, written in (reads, False), (writes, True):
                for array in arrays:
                    self._direct.use(array, written, event, clock, call)

        def learn() -> None:
            knowledge.learn(done)

        return futures.proxies(engine, cx, result, nothing, learn, learn)

    # Collectives.

    def given(self, collective: Any, value: Any, out: Any) -> Any:
        return self._collectives.given(collective, value, out)

    def collective(self, collective: Any, cx: Completions, result: Any) -> Any:
        return result if self.rank.closed else self._collectives.start(collective, cx, result)


class _Note:
    """Becomes a call's clock as it is pickled, which is after the arguments have been read."""

    def __init__(self, checker: Checker, token: int, inner: Any) -> None:
        self._checker, self._token, self._inner = checker, token, inner

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (self._checker.note(self._token, self._inner),)
