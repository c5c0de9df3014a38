"""Puts, gets and atomics, on the rank that starts them: one record from the call to the end.

| protocol   | a put                                        | a get                            |
|------------|----------------------------------------------|----------------------------------|
| direct     | is a copy into the target's memory           | is a copy from it                |
| short      | is one head, data included                   | is answered likewise             |
| eager      | is copied and sent at once, on lane 0        | is answered likewise             |
| rendezvous | pings, then goes uncopied on a bulk lane     | is answered uncopied, on one too |
| pipeline   | pings, then goes in fragments, a few at once | is asked for in fragments        |

The ping keeps a put on a bulk lane behind everything before it on lane 0, which is what makes a
weak fence sound. From `submit` on, methods run under the engine's lock.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgas_transports import raw
from pgas_transports.copy_engine import Memory, Span, as_bytes, flat_read, flat_write
from pgas_transports.copy_engine.layout import Layout

from .._async.future import Completion
from .._memory.region import Region
from . import wire
from .endpoint import Operation
from .engine import Engine
from .protocols import FRAGMENT, Name
from .wire import Payload

Array = NDArray[Any]

_FRAGMENTS_IN_FLIGHT = 4
_MOST_STAGED = _FRAGMENTS_IN_FLIGHT * FRAGMENT
_OPERATION_COST = 1024  # What an operation ties up in memory, beyond its data.
_INLINE = wire.INLINE

_pack_request = wire.REQUEST.pack
_pack_fetch = wire.FETCH.pack
_pack_update = wire.UPDATE.pack
_pack_offset = wire.WORD.pack


class Transfer(Operation):
    """What puts, gets and atomics share: a place in global memory, and answers to count."""

    region: Region
    dtype: np.dtype[Any]
    offset: int
    count: int
    nbytes: int
    layout: Layout | None
    """Where its elements are, unless they are the `count` consecutive ones from `offset`."""

    engine: Engine
    completion: Completion
    remote: tuple[Any, ...]
    """The calls of its remote completions that have yet to be sent."""
    protocol: Name
    bundled: bool
    owns_source: bool
    """Whether it has copied the caller's data, in `plan` or before."""
    _copied: bool
    """Whether its data is copied into one message on lane 0."""
    _unanswered: int

    def aim(self, region: Region, dtype: np.dtype[Any], offset: int, count: int) -> None:
        self.region = region
        self.dtype = dtype
        self.offset = offset
        self.count = count
        self.nbytes = count * raw.itemsize(dtype)
        self.layout = None
        self.bundled = self.owns_source = False

    def aim_at(self, region: Region, dtype: np.dtype[Any], layout: Layout) -> None:
        self.aim(region, dtype, layout.offset, layout.size)
        if not layout.contiguous:
            self.layout = layout

    def apply(self, memory: Memory) -> Any:
        """Do it directly, and return its value."""
        raise NotImplementedError

    def plan(self, buffered: bool) -> None:
        """In the call, for one that cannot be done at once: pick a protocol, and do what may fail.

        `buffered` says that the source may be changed as soon as the call returns.
        """
        raise NotImplementedError

    def _use(self, protocol: Name) -> None:
        self.protocol = protocol
        self._copied = protocol == "short" or protocol == "eager"
        self._unanswered = 0
        # A large one counts for the fragments that it may have staged at either end. Counting it
        # whole would make the next operation wait for it.
        self.load = _OPERATION_COST + (
            self.nbytes if self._copied else min(self.nbytes, _MOST_STAGED)
        )
        # Lane 0 doesn't order a message with a direct copy, nor can it vouch to a remote
        # completion for a request that the target may refuse.
        doubtful = self.region.key and self.remote
        self.ordered = self._copied and not doubtful and not self.endpoint.shares_memory

    def _choose(self, operation: Any, array: Array | None, buffered: bool) -> None:
        if self.region.memory is not None:
            self._use("direct")
        elif self.nbytes < self.endpoint.short_below:
            self._use("short")
        else:
            dense = self.layout is None and (array is None or self._matches(array))
            self._use(self.endpoint.selector.select(self.nbytes, operation, dense, buffered))

    def _matches(self, array: Array) -> bool:
        """Whether the bytes of `array` are the transfer's data as they stand."""
        return raw.is_dense(array) and raw.same_dtype(raw.dtype_of(array), self.dtype)

    def _pieces(self) -> Iterator[Layout]:
        if self.protocol == "pipeline":
            return self._whole().split(max(FRAGMENT // raw.itemsize(self.dtype), 1))
        return iter([self._whole()])

    def _whole(self) -> Layout:
        return self.layout or Span(self.offset, self.count, raw.itemsize(self.dtype))

    def submit(self) -> None:
        if self.protocol == "direct":
            self.engine.direct += 1
        else:
            self.engine.counters[_COUNTERS[self.protocol]] += 1
        self.endpoint.submit(self, self.bundled and self.ordered and self.protocol == "short")

    def start(self) -> None:
        if self.protocol == "direct":
            self._apply_late()
            return
        self._advance()
        if self.ordered and self.remote:
            self.call_remote()  # Right behind the request: no need to wait for its answer.

    def _apply_late(self) -> None:
        memory = self.region.memory
        try:
            if memory is None:  # Detached while this was held.
                raise self.region.refusal("a transfer")
            value = self.apply(memory)
        except (ValueError, OverflowError) as error:
            self.fail(error)
        else:
            self._finish(value)

    def _advance(self) -> None:
        """Send whatever can go now, and finish if nothing is left to wait for."""
        raise NotImplementedError

    def acknowledged(self) -> None:
        self._unanswered -= 1
        self._advance()

    def call_remote(self) -> None:
        remote, self.remote = self.remote, ()
        for call in remote:
            self.engine.rpc_client.send(self.endpoint, call)

    def _finish(self, value: Any) -> None:
        if self.remote:
            self.call_remote()
        self.completion._done(value)
        self.endpoint.complete(self)

    def report_failure(self, error: BaseException) -> None:
        self.completion._failed(error)


_COUNTERS = {name: f"protocol.{name}" for name in ("short", "eager", "rendezvous", "pipeline")}


class Put(Transfer):
    source: Array
    """As many elements as the transfer, of a type that casts to its own and cannot fail to."""
    _unsent: Iterator[Layout] | None
    _sent: int
    _awaited: int
    _error: BaseException | None

    def apply(self, memory: Memory) -> None:
        source = self._converted()
        if self.layout is None:
            raw.store(memory, self.offset, source)
        else:
            self.layout.write(memory, source)
        self.endpoint.bytes_stored += self.nbytes

    def _converted(self) -> Array:
        same = raw.same_dtype(raw.dtype_of(self.source), self.dtype)
        return self.source if same else raw.cast(self.source, self.dtype)

    def plan(self, buffered: bool) -> None:
        self._choose("put", self.source, buffered)
        self._unsent = None
        self._sent = self._awaited = 0
        if buffered and not (self.ordered and self.endpoint.is_clear()):
            self.source = raw.cast(self.source, self.dtype)
            self.owns_source = True
            self.load += self.nbytes
        elif self._copied:
            self.source = self._converted()

    def plan_relayed(self) -> None:
        """As `plan`, for a source that is yet to be filled. Nothing is sent until `resume`."""
        self._choose("put", self.source, False)
        self._unsent = None
        self._sent = 0
        self._awaited = 2  # Both its start and its data.
        self.ordered = False

    def resume(self, error: BaseException | None) -> None:
        """The source is there, or, with `error`, never will be."""
        if error is None:
            try:
                self.source = self._converted()
            except UnicodeDecodeError as refusal:  # numpy calls bytes to str a safe cast.
                error = refusal
        self._error = error
        self.start()

    def start(self) -> None:
        if self._awaited:
            self._awaited -= 1
            if self._awaited:
                return
            if self._error is not None:
                self.fail(self._error)
                return
        Transfer.start(self)

    def _advance(self) -> None:
        if self._unsent is None:
            self._begin()
            return
        while self._unanswered < _FRAGMENTS_IN_FLIGHT and (piece := next(self._unsent, None)):
            self._send_piece(piece)
        if not self._unanswered:
            self._finish(None)

    def _begin(self) -> None:
        self._unanswered = 1
        if not self._copied:
            self._unsent = self._pieces()
            self.endpoint.send(wire.ID.pack(wire.PING, self.id))
            return
        self._unsent = _NO_PIECES
        if self.layout is None:
            head, front = _pack_request(wire.PUT, self.id, self.region.key, self.offset), b""
        else:
            head, front = self._scatter_request(self.layout)
        if self.protocol == "short" and len(front) + self.nbytes <= _INLINE:
            self.endpoint.send(raw.joined(head + front, self.source))
        else:
            self.endpoint.send_body(head, raw.joined(front, self.source))
        self.completion._source_done()

    def _scatter_request(self, layout: Layout) -> tuple[bytes, bytes]:
        """Its head, and what goes before the data."""
        encoded = layout.encode()
        head = _pack_request(wire.SCATTER, self.id, self.region.key, len(encoded))
        return head, encoded.ljust(wire.padded(len(encoded)))

    def _send_piece(self, piece: Layout) -> None:
        self._unanswered += 1
        lane = self.endpoint.bulk_lane(self.id)
        if piece.contiguous:
            head, front = _pack_request(wire.PUT, self.id, self.region.key, piece.offset), b""
        else:
            head, front = self._scatter_request(piece)
        if self.protocol == "rendezvous" and not front and self._matches(self.source):
            self.endpoint.send_body(head, as_bytes(self.source), lane, self._free_source)
            return
        payload = np.empty(len(front) + piece.nbytes, np.uint8).data
        payload[: len(front)] = front
        flat_read(self.source, self._sent, np.ndarray(piece.size, self.dtype, payload, len(front)))
        self.endpoint.send_body(head, payload, lane)
        self._sent += piece.size
        if self._sent == self.count:
            self.completion._source_done()

    def _free_source(self) -> None:
        self.completion._source_done()


class Get(Transfer):
    out: Array | None
    """What it fills, of as many elements; `None` if its value is one element, as a scalar."""
    value: Any
    then: Callable[[], None] | None
    """What to do once `out` is full."""
    _unasked: Iterator[Layout] | None
    _asked: int

    def into(self, out: Array | None, value: Any) -> Get:
        self.out = out
        self.value = value
        self.then = None
        return self

    def apply(self, memory: Memory) -> Any:
        self.endpoint.bytes_loaded += self.nbytes
        out = self.out
        if out is None:
            return raw.element(memory, self.offset, self.dtype)
        same = raw.same_dtype(raw.dtype_of(out), self.dtype)
        items = out if same else raw.empty(raw.shape_of(out), self.dtype)
        if self.layout is None:
            raw.load(memory, self.offset, items)
        else:
            self.layout.read(memory, items)
        if not same:
            out[...] = items
        return self._value()

    def _value(self) -> Any:
        if self.then is not None:
            self.then()
        return self.value

    def plan(self, buffered: bool) -> None:
        self._choose("get", self.out, False)
        self._unasked = None
        self._asked = 0

    def _advance(self) -> None:
        if self._unasked is None:
            whole = self.protocol != "pipeline"
            self._unasked = _NO_PIECES if whole else self._pieces()
            if whole:
                self._ask(self.layout, self.offset, self.count)
                return
        while self._unanswered < _FRAGMENTS_IN_FLIGHT and (piece := next(self._unasked, None)):
            self._ask(None if piece.contiguous else piece, piece.offset, piece.size)
        if self._unanswered:
            return
        try:
            value = self._value()
        except (UnicodeDecodeError, OverflowError) as error:  # Strings and times may not cast.
            self.fail(error)
        else:
            self._finish(value)

    def _ask(self, layout: Layout | None, offset: int, count: int) -> None:
        stream = 0 if self._copied else self.endpoint.bulk_lane(self.id) + 1
        kind = wire.GET if layout is None else wire.GATHER
        nbytes = count * raw.itemsize(self.dtype)
        head = _pack_fetch(kind, self.id, self.region.key, self._asked, stream, offset, nbytes)
        self._asked += count
        self._unanswered += 1
        if layout is None:
            self.endpoint.send(head)
        else:
            self.endpoint.post(head, layout.encode())

    def _arriving(self, position: int, nbytes: int) -> int:
        """How many elements that is, if they were asked for."""
        itemsize = raw.itemsize(self.dtype)
        if nbytes % itemsize or position > self._asked - nbytes // itemsize:
            raise self.unasked()
        return nbytes // itemsize

    def land(self, position: int, data: Payload, start: int) -> None:
        count = self._arriving(position, len(data) - start)
        out = self.out
        if out is None:
            self.value = raw.scalar_from(data, start, self.dtype)
        elif count == self.count and raw.same_dtype(raw.dtype_of(out), self.dtype):
            raw.fill(out, data, start)
        else:
            try:
                flat_write(out, position, np.frombuffer(data, self.dtype, count, start))
            except UnicodeDecodeError as error:
                self.fail(error)
                return
        self.acknowledged()

    def place(self, position: int, nbytes: int) -> memoryview | None:
        self._arriving(position, nbytes)
        if self.out is None or not self._matches(self.out):
            return None
        start = position * raw.itemsize(self.dtype)
        return as_bytes(self.out)[start : start + nbytes]


class Atomic(Transfer):
    """Its arrays are dense, and its own. `operands` and `expected` have one element, or all."""

    op: int
    type_code: int
    operands: Array | None
    expected: Array | None
    old: Array | None
    """What receives the old values, if it fetches them. Its value, or 0-d for a scalar."""
    scalar: bool
    in_order: bool
    """Whether it must share lane 0 with the others. If not, a large one leaves that lane free."""

    def apply(self, memory: Memory) -> Any:
        op, code = self.op, self.type_code
        offsets = None if self.layout is None else self.layout.offsets()
        lock = self.engine.lock  # Without compiled primitives, this is what makes it atomic.
        try:
            lock.acquire()
            if offsets is None:
                raw.atomic(
                    memory,
                    self.offset,
                    self.count,
                    op,
                    code,
                    self.operands,
                    self.expected,
                    self.old,
                )
            else:
                raw.atomic_each(memory, op, code, offsets, self.operands, self.expected, self.old)
        finally:
            lock.release()
        self.endpoint.bytes_stored += self.nbytes
        return self._value()

    def _value(self) -> Any:
        if self.scalar and self.old is not None:
            return raw.scalar_from(self.old, 0, self.dtype)
        return self.old

    def plan(self, buffered: bool) -> None:
        if self.region.memory is not None:
            self._use("direct")
        elif 8 * self.count + 2 * self.nbytes <= _INLINE:
            self._use("short")
        else:
            chosen = self.endpoint.selector.select(self.nbytes, "put", True)
            self._use("eager" if self.in_order or chosen in ("short", "eager") else "rendezvous")
        self.load += 8 * self.count + self.nbytes  # Its offsets, and its own operands.
        self.owns_source = True

    def _advance(self) -> None:
        if self._copied:
            self.endpoint.post(self._head(), self._payload())
        else:
            self._unanswered = 1
            self.endpoint.send(wire.ID.pack(wire.PING, self.id))

    def _head(self) -> bytes:
        size = 0 if self.operands is None else raw.nbytes(self.operands)
        key, fetch = self.region.key, self.old is not None
        kind = wire.ATOMIC_RUN if self.layout is None else wire.ATOMIC
        return _pack_update(kind, self.id, key, self.op, self.type_code, fetch, self.count, size)

    def _payload(self) -> bytes:
        if self.layout is None:
            payload = _pack_offset(self.offset)
        else:
            payload = raw.joined(b"", self.layout.offsets())
        if self.operands is not None:
            payload = raw.joined(payload, self.operands)
        return payload if self.expected is None else raw.joined(payload, self.expected)

    def acknowledged(self) -> None:
        if self._unanswered:  # That was the ping.
            self._unanswered = 0
            self.endpoint.send_body(self._head(), self._payload(), self.endpoint.bulk_lane(self.id))
        else:
            self._finish(None)

    def land(self, position: int, data: Payload, start: int) -> None:
        if self.old is None or len(data) - start != self.nbytes:
            raise self.unasked()
        raw.fill(self.old, data, start)
        self._finish(self._value())


_NO_PIECES: Iterator[Layout] = iter(())
