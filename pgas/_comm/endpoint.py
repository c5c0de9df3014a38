"""This rank's view of one peer: its lanes, its unfinished operations, and fences.

Except where it says otherwise, everything here needs the engine's lock.
"""

from __future__ import annotations

import marshal
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from pgas_transports.interface import Channel

from .loopback import nothing
from .wire import BUNDLE, INLINE, KIND, MARSHAL, RESERVED

if TYPE_CHECKING:
    from .engine import Engine
    from .protocols import Selector

Payload = bytes | memoryview


class Report(Protocol):
    """Who hears how an operation went: usually its `Notifier`."""

    def source_done(self) -> None: ...
    def done(self, value: Any = None) -> None: ...
    def failed(self, error: BaseException) -> None: ...


class Operation(Protocol):
    """A one-sided operation, as its endpoint tracks it."""

    id: int
    load: int
    """Roughly the memory that it ties up, here or at the target, until it completes."""
    ordered: bool
    """Whether the target is done with its memory before handling the next message of lane 0."""

    def start(self) -> None: ...
    def acknowledged(self) -> None: ...
    def land(self, position: int, data: Payload) -> None: ...
    def report_failure(self, error: BaseException) -> None: ...
    def fail(self, error: BaseException) -> None: ...
    def place(self, position: int, nbytes: int) -> memoryview | None:
        """Where data can go without `land`, to be followed by `acknowledged`."""


class Endpoint:
    """Made on first use, as are its channels."""

    __slots__ = (
        "_bundle",
        "_bundle_bytes",
        "_channels",
        "_engine",
        "_fences_seen",
        "_flushes",
        "_held",
        "_open",
        "_running",
        "_unordered",
        "batch",
        "batched",
        "bundling",
        "bytes_sent",
        "clear_at",
        "defined",
        "load",
        "messages_sent",
        "pending",
        "probing",
        "rank",
        "selector",
        "send0",
        "window",
    )

    def __init__(
        self,
        engine: Engine,
        rank: int,
        lanes: int,
        open_lane: Callable[[int], Channel],
        selector: Selector,
    ) -> None:
        self._engine = engine
        self.rank = rank
        self.selector = selector
        self._open = open_lane
        self._channels: list[Channel | None] = [None] * lanes
        self.send0: Callable[[bytes], None] = self._first_send
        self.messages_sent = 0
        self.bytes_sent = 0
        self.bundling = False
        """While set, `send` gathers heads, which leave as one message in `send_bundle`."""
        self._bundle: list[bytes] = []
        self._bundle_bytes = 0

        self.pending: OrderedDict[int, Operation] = OrderedDict()
        """Unfinished one-sided operations by id, oldest first, held ones included."""
        self.load = 0
        self._running = 0
        self._unordered = 0
        self._flushes: deque[tuple[int, Callable[[], None]]] = deque()

        self._fences_seen = 0
        self._held: deque[Callable[[], None] | None] = deque()
        """What waits behind a strong fence. `None` is a later fence, not yet settled."""
        self.clear_at = 0
        """Equals `engine.fences` exactly when the next operation may start without `admit`."""

        # Remote invocation's share, kept here to spare it a second look-up for each call.
        self.batch = bytearray()
        self.batched = 0
        """How many calls are marshalled in `batch`."""
        self.defined = RESERVED
        """The peer knows the functions whose numbers are below this."""
        self.window = engine.call_window
        self.probing = False

    @property
    def lanes(self) -> int:
        return len(self._channels)

    def channel(self, lane: int) -> Channel:
        channel = self._channels[lane]
        if channel is None:
            channel = self._channels[lane] = self._open(lane)
        return channel

    def bulk_lane(self, serial: int) -> int:
        """The lane for something large: any but lane 0, if there is another."""
        others = len(self._channels) - 1
        return 1 + serial % others if others else 0

    def _first_send(self, head: bytes) -> None:
        self.send0 = self.channel(0).send
        self.send0(head)

    def send(self, head: bytes) -> None:
        """Send a head on lane 0."""
        if self.bundling:
            self._bundle.append(head)
            self._bundle_bytes += len(head)
            if self._bundle_bytes > INLINE:
                self.send_bundle()
            return
        self.messages_sent += 1
        self.bytes_sent += len(head)
        self.send0(head)

    def send_bundle(self) -> None:
        """Send what has been gathered, if anything, and stop gathering."""
        self.bundling = False
        if self._bundle:
            heads, self._bundle, self._bundle_bytes = self._bundle, [], 0
            self.post(KIND.pack(BUNDLE), marshal.dumps(heads, MARSHAL))

    def send_body(
        self, head: bytes, body: Payload, lane: int = 0, done: Callable[[], None] = nothing
    ) -> None:
        """Send `body` without copying it. It must not change until `done` is called."""
        self.messages_sent += 1
        self.bytes_sent += len(head) + len(body)
        self.channel(lane).send_body(head, memoryview(body), done)
        self._engine.wake_sleepers()  # What didn't fit needs polling.

    def post(self, header: bytes, payload: Payload) -> None:
        """Send, on lane 0, a payload that nobody will change."""
        if len(payload) <= INLINE:
            self.send(header + payload)
        else:
            self.send_body(header, payload)

    def submit(self, operation: Operation, bundled: bool = False) -> None:
        """Track `operation` until `complete`, and start it as soon as fences allow.

        A `bundled` one waits for company: until a flush, a fence, or one that is not bundled.
        """
        self._track(operation)
        if self.clear_at != self._engine.fences:
            self.admit(lambda: self._start(operation))
        elif bundled:
            self.bundling = True
            try:
                self._start(operation)
            finally:
                self.bundling = False
        else:
            if self._bundle:
                self.send_bundle()
            self._start(operation)

    def adopt(self, operation: Operation) -> None:
        """Track an ordered operation that has started already."""
        self._track(operation)
        self._running += 1

    def _track(self, operation: Operation) -> None:
        self.pending[operation.id] = operation
        self.load += operation.load
        self._engine.unfinished.add(self)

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
            self._engine.unfinished.discard(self)
        while self._flushes and not (self.pending and self._oldest() <= self._flushes[0][0]):
            self._flushes.popleft()[1]()
        if self._held and not self._running:
            self._engine.soon(self._release)

    def _oldest(self) -> int:
        return next(iter(self.pending))

    def when_flushed(self, callback: Callable[[], None]) -> None:
        """Call `callback` once the operations that are pending now have completed."""
        self.send_bundle()
        if self.pending:
            self._flushes.append((next(reversed(self.pending)), callback))
        else:
            callback()

    @property
    def holding(self) -> bool:
        """Whether anything still waits on this rank for its turn, or for the rest to be sent."""
        return bool(self._held or self._unordered)

    def admit(self, start: Callable[[], None]) -> None:
        """Call `start`, now or later, once every fence before it is satisfied."""
        self.send_bundle()
        fenced = self._fences_seen != self._engine.fences
        self._fences_seen = self._engine.fences
        if self._held:
            self._held.extend((None, start) if fenced else (start,))
        elif fenced and self._must_wait():
            self.clear_at = -1
            self._held.append(start)
        else:
            self.clear_at = self._fences_seen
            start()

    def is_clear(self) -> bool:
        """Settle any new fence, and say whether an operation may start now. Takes the lock."""
        if self.clear_at != self._engine.fences:
            with self._engine.lock:
                if not self._held:
                    self.admit(nothing)
                return not self._held
        return True

    def _must_wait(self) -> bool:
        """Settle one fence, as cheaply as what is in flight allows."""
        engine = self._engine
        if engine.always_strong or self._unordered:
            engine.counters["fence.strong"] += 1
            return self._running > 0
        # Every operation and call begins with a message on lane 0, so that lane's order puts all
        # later ones after the ordered ones in flight.
        engine.counters["fence.weak" if self._running else "fence.skipped"] += 1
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
        self.clear_at = self._fences_seen
