"""A rank as the origin of one-sided operations: what it holds back, and when it lets go."""

from __future__ import annotations

import itertools
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Sequence
from functools import partial
from time import monotonic
from typing import Any

import numpy as np

from pgas_transports import raw

from .._async import notifier, passes, persona
from .._async.completions import OPERATION, SOURCE, Completions
from .._async.future import Completion, Future
from .._comm.transfers import Atomic, Get, Put, Transfer
from .._memory.allocator import Allocation
from .._memory.region import Region
from . import clocks, futures
from .buffers import Buffers
from .clocks import EMPTY, Clock
from .direct import Direct
from .footprints import Array
from .operations import Delayed
from .rank import Rank

_LONGEST_HOLD = 0.4
_SHORTEST_HOLD = 0.005
"""Each hold that runs out halves the next, since someone may be waiting for it in a way unseen."""
_MOST_LOAD = 32 << 20
_MOST_UNKNOWN = 4096
_MOST_UNKNOWN_LOAD = 64 << 20
"""Beyond these, the oldest operations to a target count as waited for, so memory stays bounded."""
_RECENT = 256


class Queue:
    """The operations to one target. Needs the engine's lock."""

    def __init__(self, rank: Rank, direct: Direct, buffers: Buffers, target: int) -> None:
        self.rank, self.direct, self.buffers = rank, direct, buffers
        size = rank.engine.size
        self.endpoint = rank.engine.endpoint(target)
        self.effects = size + 2 * (rank.me * size + target)
        self.results = self.effects + 1
        """Two streams, for a fence orders the first alone."""
        self.count = 0
        self.fenced = 0
        """How many were started before the last fence."""
        self.accumulated = EMPTY
        """The ordered accumulates so far."""
        self.held: dict[int, tuple[Delayed, float]] = {}
        self.sent: dict[int, Delayed] = {}
        self._unknown: deque[Delayed] = deque()
        self._unknown_load = 0

    def submit(self, operation: Delayed) -> None:
        if not operation.wanted:
            self.held[operation.number] = operation, monotonic()
        self.endpoint.submit(operation)
        knowledge, unknown = self.rank.knowledge, self._unknown
        while unknown and unknown[0].finished:
            if len(unknown) > _MOST_UNKNOWN or self._unknown_load > _MOST_UNKNOWN_LOAD:
                knowledge.learn(unknown[0].result_clock())
            elif not clocks.knows(knowledge.clock, unknown[0].result_event):
                break
            self._unknown_load -= unknown.popleft().load
        unknown.append(operation)
        self._unknown_load += operation.load

    def release(self, below: int) -> None:
        """Let go of those numbered `below` that, in any order."""
        if self.held:
            due = [self.held.pop(n)[0] for n in [*itertools.takewhile(below.__gt__, self.held)]]
            self.rank.random.shuffle(due)
            for operation in due:
                operation.want()

    def clock(self, count: int) -> Clock:
        """That of the first `count` being complete."""
        return {self.effects: (2 * count, 0), self.results: (count, 0)}

    def buffers_clock(self) -> Clock:
        """That of all so far being done with this rank's arrays. A get is then over altogether."""
        base = self.rank.knowledge.clock.get(self.effects, (0, 0))[0] // 2
        sources = ((1 << 2 * (self.count - base)) - 1) // 3  # Every other bit.
        clock = {self.effects: (2 * base, sources), self.results: (self.count, 0)}
        gets = [each.effect for each in self._unknown if each.is_get]
        return clocks.including(clock, *gets)

    def complete(self) -> int:
        """How many are complete, with all before them."""
        return next((each.number for each in self._unknown if not each.finished), self.count)


class Origin:
    def __init__(self, rank: Rank, direct: Direct, buffers: Buffers) -> None:
        self._rank, self._direct, self._buffers = rank, direct, buffers
        self._engine = rank.engine
        self.queues: dict[int, Queue] = {}
        self._fences = 0
        self._hold = _LONGEST_HOLD
        self._promised: dict[Future[Any], list[Delayed]] = {}
        self._calls: weakref.WeakKeyDictionary[Any, list[Delayed]] = weakref.WeakKeyDictionary()
        self._names: deque[tuple[Region, Allocation]] = deque(maxlen=_RECENT)
        self._copies: dict[int, tuple[Array, Sequence[Array]]] = {}
        self._tokens = itertools.count(1)
        self.preparing = threading.local()
        """Its `token` is that of the operation whose remote completions are being packed."""
        rank.handle(self._on_landed, self._on_refused, self._on_polled)

    # What a call's checks have seen, which its transfer does not say.

    def named(self, region: Region, allocation: Allocation) -> None:
        self._names.appendleft((region, allocation))

    def copied(self, copy: Array, sources: Sequence[Array]) -> None:
        with self._engine.lock:
            self._copies[id(copy)] = copy, sources
            if len(self._copies) > _RECENT:  # Those of calls that were refused.
                del self._copies[next(iter(self._copies))]

    def _allocation(self, transfer: Transfer) -> Allocation | None:
        for region, allocation in self._names.copy():
            if region is transfer.region and allocation[0] <= transfer.offset < allocation[1]:
                return allocation
        return None

    def _sources(self, transfer: Transfer) -> list[Array]:
        if isinstance(transfer, Put):
            return list(self._copies.pop(id(transfer.source), (None, [transfer.source]))[1])
        given = (transfer.operands, transfer.expected) if isinstance(transfer, Atomic) else ()
        return [array for copy in given for array in self._copies.pop(id(copy), (None, ()))[1]]

    # Starting.

    def start(self, cx: Completions, completion: Completion, transfers: Sequence[Transfer]) -> Any:
        """In place of `initiator.start` and `start_copy`."""
        engine, name = self._engine, completion._call
        in_epoch = name.startswith("win.")
        if in_epoch:
            name = f"win.{_WINDOW_CALLS[type(transfers[0])]}"
        call = f"{name} {self._rank.where()}"
        halves = [
            Delayed(self.queue(each.region.rank), each, self._allocation(each), None, call)
            for each in transfers
        ]
        operation, transfer = halves[-1], transfers[-1]
        operation.completion = completion
        self._prepare_remote(operation, cx)
        for half in halves:
            self._wait_for_room(half.queue)
        # The transfers of one call on a distributed array share its futures, through a joint.
        joint = getattr(completion, "_joint", None)
        members = [] if joint is None else self._calls.setdefault(joint, [])
        members.append(operation)
        if len(halves) > 1:
            operation.get, halves[0].put = halves[0], operation
        else:
            self._lend(operation, transfer, cx)
            operation.hides_result = joint is None
        in_order = in_epoch and isinstance(transfer, Atomic) and transfer.in_order

        def want() -> None:
            for each in members:
                each.want()

        def learn(clock_of: Any) -> None:
            for each in members:
                self._rank.knowledge.learn(clock_of(each))

        result = completion._begin()
        if len(members) == 1:  # The others are handed the first's proxies.
            on_source = partial(learn, Delayed.source_clock)
            on_done = partial(learn, Delayed.result_clock)
            result = futures.proxies(engine, cx, result, want, on_source, on_done)
        # The library waits for a transfer of its own in ways that no future shows.
        is_own = result is None and not in_epoch and any(r.is_future for r in cx._listeners)
        operation.knows_source = cx._blocking or futures.calls_back(cx, SOURCE)
        operation.knows_result = is_own or futures.calls_back(cx, OPERATION)
        if operation.buffered:
            completion._source_done(True)
        at_once = is_own or in_order or (cx._blocking and not operation.buffered)
        engine.commit(lambda: self._submit(halves, cx, in_order, at_once))
        persona.this_thread().current._sent = True
        notifier.wait_for_source(cx, completion)
        self._rank.raise_failure()
        return result

    def queue(self, target: int) -> Queue:
        with self._engine.lock:
            if target not in self.queues:
                self.queues[target] = Queue(self._rank, self._direct, self._buffers, target)
            return self.queues[target]

    def _prepare_remote(self, operation: Delayed, cx: Completions) -> None:
        if cx._remote:
            client = self._engine.rpc_client
            operation.token = self.preparing.token = next(self._tokens)
            try:
                operation.remote = tuple([client.prepare("as_rpc", *each) for each in cx._remote])
            finally:
                self.preparing.token = 0
            for call in operation.remote:
                client.charge(operation.queue.endpoint, call)

    def _wait_for_room(self, queue: Queue) -> None:
        full = queue.endpoint.load > _MOST_LOAD or len(queue.endpoint.pending) > _MOST_UNKNOWN // 2
        if full and not self._engine.is_interrupted():
            with self._engine.lock:
                count = queue.count
                queue.release(count)
            self.wait_for({queue: count})

    def _lend(self, operation: Delayed, transfer: Transfer, cx: Completions) -> None:
        operation.sources = self._sources(transfer)
        operation.buffered = cx._blocking and not isinstance(transfer, Get)
        if operation.buffered and isinstance(transfer, Put):
            transfer.source = raw.cast(transfer.source, transfer.source.dtype)
        if isinstance(transfer, Get) and transfer.out is not None:
            parts = transfer.value if isinstance(transfer.value, list | tuple) else [transfer.out]
            operation.outs = [np.asarray(part) for part in parts]

    def _submit(
        self, halves: list[Delayed], cx: Completions, in_order: bool, at_once: bool
    ) -> None:
        self._note_fences()
        before = self._rank.knowledge.tell()
        for half in halves:
            queue = half.queue
            before = clocks.join(before, {queue.effects: (2 * queue.fenced, 0)})
            half.number_as(
                queue.count, clocks.join(before, queue.accumulated) if in_order else before
            )
            queue.count += 1
            before = half.clock
            if in_order:
                queue.accumulated = half.clock
        operation = halves[-1]
        for half in halves:
            half.announce()
            half.borrow()
            half.queue.submit(half)
        if operation.buffered:
            self._rank.knowledge.learn(operation.source_clock())
        if at_once:
            operation.want()
        elif cx._remote or any(request.means == "lpc" for request in cx._listeners):
            self._engine.soon(operation.want)
        for request in cx._listeners:
            if request.is_promise:
                self._promised.setdefault(request.target.get_future(), []).append(operation)

    def _note_fences(self) -> None:
        if self._fences != self._engine.ordering.fences:
            self._fences = self._engine.ordering.fences
            for queue in self.queues.values():
                queue.fenced = queue.count

    def wait_for(self, counts: dict[Queue, int]) -> None:
        """Until that many operations of each queue are complete. Not under the lock."""

        def done() -> bool:
            with self._engine.lock:
                return all(queue.complete() >= count for queue, count in counts.items())

        if not done():
            passes.block(done)

    # Letting go. All of this needs the lock.

    def among(self, ranks: Iterable[int]) -> list[Queue]:
        return [self.queues[target] for target in ranks if target in self.queues]

    def flush(self, queues: Iterable[Queue], remotely: bool = True) -> Clock:
        """Let go of all operations to those targets. Returns the clock of their completion."""
        clock: Clock = {}
        for queue in queues:
            queue.release(queue.count)
            clock |= queue.clock(queue.count) if remotely else queue.buffers_clock()
        self._hold = min(2 * self._hold, _LONGEST_HOLD)
        return clock

    def settle(self) -> None:
        """Let go of all, and count those that are complete as waited for."""
        for queue in list(self.queues.values()):
            queue.release(queue.count)
            self._rank.knowledge.learn(queue.clock(queue.complete()))

    def fenced(self) -> dict[int, Clock]:
        """By target, what a fence has ordered before a call that is made now."""
        self._note_fences()
        for queue in list(self.queues.values()):
            queue.release(queue.fenced)
        queues = self.queues.items()
        return {target: {q.effects: (2 * q.fenced, 0)} for target, q in queues if q.fenced}

    def release_promised(self, all_of_them: bool = False) -> None:
        """Let go of those whose promise the program waits for."""
        for future, operations in list(self._promised.items()):
            if all_of_them or future._used or operations[0].wanted:
                del self._promised[future]
                self._rank.random.shuffle(operations)
                for operation in operations:
                    operation.want()

    def release_overdue(self) -> None:
        for queue in list(self.queues.values()):
            if queue.held and monotonic() - next(iter(queue.held.values()))[1] > self._hold:
                self._hold = max(self._hold / 2, _SHORTEST_HOLD)
                queue.release(queue.count)

    def _on_polled(self, peer: int, number: int) -> None:
        if held := self.queues[peer].held.get(number):
            held[0].want()

    def _on_landed(self, peer: int, number: int, data: bytes, acquired: Clock) -> None:
        self.queues[peer].sent.pop(number).landed(data, acquired)

    def _on_refused(self, peer: int, number: int, reason: str) -> None:
        self.queues[peer].sent.pop(number).fail(ValueError(reason))


_WINDOW_CALLS: dict[type, str] = {Put: "put", Get: "get", Atomic: "accumulate"}
