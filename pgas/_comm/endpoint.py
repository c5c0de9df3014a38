"""This rank's unfinished one-sided operations to one peer, and the fences and flushes among them.

Except where it says otherwise, everything here needs the engine's lock.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from pgas_transports.interface import Channel

from .lanes import Lanes
from .loopback import nothing
from .poller import Poller
from .protocols import Selector
from .wire import Malformed, Payload


class Ordering:
    """What a rank's endpoints share."""

    def __init__(self, always_strong: bool, counters: dict[str, int]) -> None:
        self.fences = 0
        """How many times `fence` has been called."""
        self.always_strong = always_strong
        self.counters = counters
        self.unfinished: set[Endpoint] = set()
        """The endpoints with operations pending."""


class Flush:
    """The operations submitted between one flush and the next."""

    def __init__(self) -> None:
        self.unfinished = 0
        self.callback: Callable[[], None] = nothing


class Operation:
    """A one-sided operation, as its endpoint tracks it."""

    endpoint: Endpoint
    id: int
    load: int
    """Roughly the memory that it ties up, here or at the target, until it completes."""
    ordered: bool
    """Whether the target is done with its memory before handling the next message of lane 0."""
    _flush: Flush

    def start(self) -> None:
        raise NotImplementedError

    def acknowledged(self) -> None:
        self.endpoint.complete(self)

    def land(self, position: int, data: Payload, start: int) -> None:
        """`data[start:]` has come, for the result's elements from `position` on."""
        raise self.unasked()

    def place(self, position: int, nbytes: int) -> memoryview | None:
        """Where data can go without `land`, to be followed by `acknowledged`."""
        return None

    def report_failure(self, error: BaseException) -> None:
        """Tell whoever started it that it will not complete."""

    def fail(self, error: BaseException) -> None:
        self.report_failure(error)
        self.endpoint.complete(self)

    def unasked(self) -> Malformed:
        return Malformed(f"rank {self.endpoint.rank} sent data that nothing asked for")


class Endpoint(Lanes):
    """All that this rank keeps for one peer. Made on first use."""

    def __init__(
        self,
        poller: Poller,
        rank: int,
        lanes: int,
        open_lane: Callable[[int], Channel],
        selector: Selector,
        ordering: Ordering,
    ) -> None:
        Lanes.__init__(self, poller, rank, lanes, open_lane)
        self.selector = selector
        self.short_below = selector.short_below
        self.shares_memory = selector.shares_memory
        self.bytes_stored = self.bytes_loaded = 0
        """What this rank has copied directly, to and from the peer's memory."""
        self.calls: Any = None
        """Remote invocation's share, kept here to spare it a second look-up for each call."""

        self.pending: dict[int, Operation] = {}
        """Unfinished operations by id, held ones included."""
        self.load = 0
        self._last_id = 0
        self._running = 0
        self._unordered = 0
        self._flushes: deque[Flush] = deque()
        self._next_flush = Flush()

        self._ordering = ordering
        self._fences_seen = 0
        self._held: deque[Callable[[], None] | None] = deque()
        """What waits behind a strong fence. `None` is a later fence, not yet settled."""
        self._clear_at = 0
        """Equals `ordering.fences` exactly when an operation may start without `admit`."""

    def submit(self, operation: Operation, bundled: bool = False) -> None:
        """Track `operation` until `complete`, and start it as soon as fences allow.

        A `bundled` one waits for company: until a flush, a fence, or one that is not bundled.
        """
        self._last_id += 1
        operation.endpoint, operation.id = self, self._last_id
        operation._flush = self._next_flush
        operation._flush.unfinished += 1
        if not self.pending:
            self._ordering.unfinished.add(self)
        self.pending[operation.id] = operation
        self.load += operation.load
        if self.is_fenced():
            self.admit(partial(self._start, operation))
        elif bundled:
            self.bundling = True
            self._start(operation)
            self.bundling = False
        else:
            self.send_bundle()
            self._start(operation)

    def _start(self, operation: Operation) -> None:
        self._running += 1
        if not operation.ordered:
            self._unordered += 1
        operation.start()

    def complete(self, operation: Operation) -> None:
        del self.pending[operation.id]
        self.load -= operation.load
        self._running -= 1
        if not operation.ordered:
            self._unordered -= 1
        if not self.pending:
            self._ordering.unfinished.discard(self)
        operation._flush.unfinished -= 1
        while self._flushes:
            oldest = self._flushes[0]
            if oldest.unfinished:
                break
            self._flushes.popleft()
            oldest.callback()
        if self._held and not self._running:
            self._poller.soon(self._release)

    def when_flushed(self, callback: Callable[[], None]) -> None:
        """Call `callback` once the operations that are pending now have completed."""
        self.send_bundle()
        if self.pending:
            self._next_flush.callback = callback
            self._flushes.append(self._next_flush)
            self._next_flush = Flush()
        else:
            callback()

    @property
    def holding(self) -> bool:
        """Whether anything still waits on this rank for its turn, or for the rest to be sent."""
        return bool(self._held or self._unordered)

    def is_fenced(self) -> bool:
        """Whether the next operation or call has to go through `admit`."""
        return self._clear_at != self._ordering.fences

    def admit(self, start: Callable[[], None]) -> None:
        """Call `start`, now or later, once every fence before it is satisfied."""
        self.send_bundle()
        fenced = self._fences_seen != self._ordering.fences
        self._fences_seen = self._ordering.fences
        if self._held:
            self._held.extend((None, start) if fenced else (start,))
        elif fenced and self._must_wait():
            self._clear_at = -1
            self._held.append(start)
        else:
            self._clear_at = self._fences_seen
            start()

    def is_clear(self) -> bool:
        """Settle any new fence, and say whether an operation may start now. Takes the lock."""
        if self.is_fenced():
            self._poller.commit(self._settle)
        return not self.is_fenced()

    def _settle(self) -> None:
        if not self._held:
            self.admit(nothing)

    def _must_wait(self) -> bool:
        """Settle one fence, as cheaply as what is in flight allows."""
        counters = self._ordering.counters
        if self._ordering.always_strong or self._unordered:
            counters["fence.strong"] += 1
            return self._running > 0
        # Every operation and call begins with a message on lane 0, so that lane's order puts all
        # later ones after the ordered ones in flight.
        counters["fence.weak" if self._running else "fence.skipped"] += 1
        return False

    def _release(self) -> None:
        if self._running:  # Asked for twice, and the first release met another strong fence.
            return
        while self._held:
            start = self._held.popleft()
            if start is not None:
                start()
            elif self._must_wait():
                return
        self._clear_at = self._fences_seen
