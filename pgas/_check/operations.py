"""One put, get or atomic, carried out as late as the rules allow.

It is submitted to its endpoint like any other, so fences, flushes and barriers count it. But it is
*held* until something needs it, and then lands in one step at its owner, which checks it.

It has three events, each of which the program may come to know of without the others: its source
has been read; it has taken effect; its result has arrived. Everything here needs the engine's lock.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from pgas_transports import raw
from pgas_transports.atomics import Op
from pgas_transports.copy_engine import Span, flat_write

from .._async.future import Completion
from .._comm.endpoint import Operation
from .._comm.transfers import Atomic, Get, Put, Transfer
from .._memory.allocator import Allocation
from . import clocks, footprints
from .buffers import Loan
from .clocks import EMPTY, Clock, Event
from .footprints import Array
from .history import Access, Kind
from .owner import Record, record_of

if TYPE_CHECKING:
    from .origin import Queue

_COST = 1024  # What an operation ties up in memory, beyond its data.


class Delayed(Operation):
    def __init__(
        self,
        queue: Queue,
        transfer: Transfer,
        allocation: Allocation | None,
        completion: Completion | None,
        call: str,
    ) -> None:
        """A copy's get has no `completion`. `call` is such as "rput on rank 0 (halo.py:14)"."""
        self.queue, self.transfer, self.completion, self.call = queue, transfer, completion, call
        self.load, self.ordered = _COST + transfer.nbytes, False
        self.is_get = isinstance(transfer, Get)
        self._rank = queue.rank
        self._allocation = allocation
        self.sources: list[Array] = []
        self.outs: list[Array] = []
        self.buffered = False
        """Whether its sources were copied in the call."""
        self.hides_result = False
        """Whether `out` may stay poisoned after the data has come, until the program waits."""
        self.remote: tuple[Any, ...] = ()
        self.token = 0
        """What its remote completions find their clock by."""
        self.knows_source = self.knows_result = False
        """Whether the program is told of that event, without having to wait for it."""
        self.get: Delayed | None = None
        self.put: Delayed | None = None
        """The other half of a copy."""
        self.wanted = self.finished = False
        self.acquired = EMPTY
        self._started = self._sent = False
        self._error: BaseException | None = None
        self._record: Record | None = None
        self._source_loans: list[Loan] = []
        """Checked when it is sent,"""
        self._when_free: list[Loan] = []
        """and some again when the program knows that they are free."""
        self._out_loans: list[Loan] = []
        self._deliver: Callable[[], None] | None = None

    # In the call.

    def number_as(self, number: int, clock: Clock) -> None:
        """`clock` is what is ordered before it."""
        queue = self.queue
        self.number, self.fenced = number, queue.fenced
        self.source_event: Event = queue.effects, 2 * number
        self.effect: Event = queue.effects, 2 * number + 1
        self.result_event: Event = queue.results, number
        self._before = clock
        self.clock = clocks.including(clock, self.source_event, self.effect)

    def announce(self) -> None:
        """Tell the owner of the access now, so that a race is found before its wrong answer is.

        Flags and atomics are recorded as they land, since that decides what they are ordered after.
        """
        transfer, region, rank = self.transfer, self.transfer.region, self._rank
        self._layout = transfer.layout or Span(
            transfer.offset, transfer.count, transfer.dtype.itemsize
        )
        if not transfer.count:
            return
        footprint = footprints.of_layout(self._layout)
        word = footprint.is_word(region.skew)
        if isinstance(transfer, Atomic):
            kind = Kind(transfer.op != Op.LOAD.value, transfer.dtype.str, word)
            acquires, verb = transfer.old is not None, "updated" if kind.writes else "read"
        else:
            kind = Kind(isinstance(transfer, Put), "", word)
            acquires, verb = word and not kind.writes, "written" if kind.writes else "read"
        events = (self.effect,) if self.put is None else (self.effect, self.put.source_event)
        access = Access(events, self.clock, kind, f"{verb} by {self.call}")
        named = self._allocation
        allocation = (
            named if named and named[0] <= footprint.low <= footprint.high <= named[1] else None
        )
        record = record_of(access, region.key, allocation, footprint, acquires)
        if not (word or kind.atomic):
            self.queue.direct.announce(region.rank, record)
            return
        self._record = record
        if word and kind.writes and not self.wanted:
            misses = rank.random.randint(2, 4)
            rank.send(region.rank, "flag", self.number, region.key, footprint.low, misses)

    def borrow(self) -> None:
        buffers, direct, knowledge = self.queue.buffers, self.queue.direct, self._rank.knowledge
        for array in (*self.sources, *self.outs):
            buffers.require_free(array, self.call)
        for array in self.sources:
            if self.buffered:
                direct.use(array, False, knowledge.now(), knowledge.clock, self.call)
                continue
            loan = buffers.source(array, self.call)
            self._source_loans.append(loan)
            clock = clocks.including(self._before, self.source_event)
            # Another rank may write shared memory once it is free, before this one knows.
            if not direct.use(array, False, self.source_event, clock, self.call):
                self._when_free.append(loan)
        if self._when_free:
            knowledge.when_known(self.source_event, self._check_sources)
        for array in self.outs:
            clock = clocks.including(self.clock, self.result_event)
            if direct.use(array, True, self.result_event, clock, self.call):
                self.hides_result = False
            if not self._reads_from(array):
                self._out_loans.append(buffers.out(array, self.call))
        if isinstance(self.transfer, Get) or getattr(self.transfer, "old", None) is not None:
            knowledge.when_known(self.result_event, self._on_result_known)

    def _reads_from(self, array: Array) -> bool:
        memory = self.transfer.region.memory
        low, high = self._layout.extent()
        return memory is not None and np.may_share_memory(array, memory[low:high])

    # What the program comes to know.

    def source_clock(self) -> Clock:
        get = self.get
        clock = self._before if get is None else clocks.including(get.clock, get.result_event)
        return clocks.including(clock, self.source_event)

    def result_clock(self) -> Clock:
        events = (
            [self.result_event] if self.get is None else [self.result_event, self.get.result_event]
        )
        return clocks.including(self.clock, *events)

    def _check_sources(self) -> None:
        while self._when_free:
            self._when_free.pop().check()

    def _on_result_known(self) -> None:
        self.knows_result = True
        if self.finished:
            self._reveal()
            self._rank.knowledge.learn(self.acquired)

    def _reveal(self) -> None:
        loans, self._out_loans = self._out_loans, []
        self.queue.buffers.give_back(loans)
        deliver, self._deliver = self._deliver, None
        if deliver is not None:
            deliver()

    # On its way.

    def want(self) -> None:
        """Stop holding it, and all that it has to wait for."""
        if not self.wanted:
            self.wanted = True
            self.queue.held.pop(self.number, None)
            self.queue.release(self.fenced)
            if self.get is not None:
                self.get.want()
            self._send_if_due()

    def start(self) -> None:
        self._started = True
        self._send_if_due()

    def _send_if_due(self) -> None:
        if (
            self._sent
            or not (self._started and self.wanted)
            or (self.get and not self.get.finished)
        ):
            return
        self._sent = True
        while self._source_loans:
            self._source_loans.pop().check()
        try:
            if self._error is not None:
                raise self._error
            action = self._action()
        except (ValueError, OverflowError) as error:  # Strings and times may not cast.
            self.fail(error)
            return
        remote = (self.token, len(self.remote), self.clock) if self.remote else None
        region = self.transfer.region
        self.queue.sent[self.number] = self
        layout = self._layout.encode()
        self._rank.send(
            region.rank, "land", self.number, region.key, layout, action, self._record, remote
        )
        if self.get is None:
            self._free_source()

    def _action(self) -> tuple[Any, ...]:
        transfer = self.transfer
        if isinstance(transfer, Put):
            return "put", raw.joined(b"", raw.cast(transfer.source, transfer.dtype))
        if isinstance(transfer, Atomic):
            given = [
                a if a is None else a.tobytes() for a in (transfer.operands, transfer.expected)
            ]
            return "atomic", transfer.op, transfer.type_code, *given, transfer.old is not None
        return ("get",)

    def _free_source(self) -> None:
        if self.knows_source:
            self._rank.knowledge.learn(self.source_clock())
        if self.completion is not None:
            self.completion._source_done()

    def landed(self, data: bytes, acquired: Clock) -> None:
        self.acquired = acquired
        try:
            value = self._take(np.frombuffer(data, self.transfer.dtype))
        except (ValueError, OverflowError) as error:
            self.fail(error)
            return
        for call in self.remote:
            self._rank.engine.rpc_client.send(self.endpoint, call)
        self._end(None)
        if self.completion is not None:
            self.completion._done(value)
        self.endpoint.complete(self)

    def _take(self, items: Array) -> Any:
        """Returns the operation's value."""
        transfer = self.transfer
        if isinstance(transfer, Atomic) and transfer.old is not None:
            flat_write(transfer.old, 0, items)
            return items[0] if transfer.scalar else transfer.old
        if not isinstance(transfer, Get):
            return None
        out, then = transfer.out, transfer.then
        if out is None:
            return items.copy()[0]
        items = items.astype(out.dtype, copy=False)

        def deliver() -> None:
            flat_write(out, 0, items)
            if then is not None:
                then()

        self._deliver = deliver
        if then is not None or not self.hides_result:
            self._reveal()
        return transfer.value

    def report_failure(self, error: BaseException) -> None:
        if self._rank.is_active():
            self._reveal()
            self._end(error)
        if self.completion is not None:
            self.completion._failed(error)

    def _end(self, error: BaseException | None) -> None:
        self.finished = True
        if self.knows_result:
            self._on_result_known()
            self._rank.knowledge.learn(self.result_clock())
        if self.put is not None:
            self.put._error = error
            self.put._free_source()
            self.put._send_if_due()
        self.sources, self.outs, self.remote, self.put, self._record = [], [], (), None, None
        del self.transfer
