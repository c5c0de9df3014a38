"""One-sided operations in flight, on the rank that started them.

| protocol   | a put                                        | a get                            |
|------------|----------------------------------------------|----------------------------------|
| short      | is one head, data included                   | is answered likewise             |
| eager      | is copied and sent at once, on lane 0        | is answered likewise             |
| rendezvous | pings, then goes uncopied on a bulk lane     | is answered uncopied, on one too |
| pipeline   | pings, then goes in fragments, a few at once | is asked for in fragments        |

The ping keeps a put on a bulk lane behind everything before it on lane 0, which is what makes a
weak fence sound. Methods run under the engine's lock.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Final, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from pgas_transports import atomics
from pgas_transports.copy_engine import Layout, Span, as_bytes, flat_write

from .._async.future import Future
from .._memory.space import Region
from . import wire
from .caller import Call, Caller
from .endpoint import Endpoint, Payload, Report
from .engine import Malformed
from .protocols import FRAGMENT, Name
from .requests import pack_atomic, pack_put

Array = NDArray[Any]

_FRAGMENTS_IN_FLIGHT: Final = 4
_MOST_STAGED: Final = _FRAGMENTS_IN_FLIGHT * FRAGMENT
_OPERATION_COST: Final = 1024  # What an operation ties up in memory, beyond its data.


class Place(NamedTuple):
    """The global side of a transfer."""

    region: Region
    layout: Layout
    dtype: np.dtype[Any]

    def write(self, source: Array) -> None:
        """Store `source` directly."""
        memory = self._memory()
        self.layout.write(
            memory, source if source.dtype == self.dtype else source.astype(self.dtype)
        )
        atomics.fence()

    def read(self, out: Array) -> None:
        """Load into `out` directly."""
        if out.dtype == self.dtype:
            self.layout.read(self._memory(), out)
        else:
            items = np.empty(out.shape, self.dtype)
            self.layout.read(self._memory(), items)
            out[...] = items

    def update(self, update: Update) -> None:
        """Apply atomics directly."""
        op, code, operands, expected, old = update
        atomics.apply(self._memory(), op, code, self.layout.offsets(), operands, expected, old)

    def _memory(self) -> NDArray[np.uint8]:
        if self.region.memory is None:
            raise self.region.refusal("a transfer")
        return self.region.memory

    def matches(self, array: Array) -> bool:
        """Whether the bytes of `array` are the transfer's data as they stand."""
        return array.dtype == self.dtype and array.flags.c_contiguous

    def fragments(self) -> Iterator[Layout]:
        return self.layout.split(max(FRAGMENT // self.layout.itemsize, 1))


class Update(NamedTuple):
    """An atomic operation's arguments. The arrays are flat, contiguous and the operation's own."""

    op: atomics.Op
    type_code: int
    operands: Array | None
    expected: Array | None
    old: Array | None


class Transfer:
    """What puts, gets and atomics share: they count answers, and finish at the last."""

    __slots__ = (
        "_caller",
        "_unanswered",
        "endpoint",
        "id",
        "load",
        "ordered",
        "protocol",
        "remote",
        "report",
        "target",
    )

    def __init__(
        self,
        endpoint: Endpoint,
        target: Place,
        protocol: Name,
        report: Report,
        caller: Caller,
        remote: Sequence[Call],
    ) -> None:
        self.id = 0
        self.endpoint = endpoint
        self.target = target
        self.protocol = protocol
        self.report = report
        self._caller = caller
        self.remote = remote
        self._unanswered = 0
        copied = protocol == "short" or protocol == "eager"
        # A large one counts for the fragments that it may have staged at either end. Counting it
        # whole would make the next operation wait for it.
        nbytes = target.layout.nbytes
        self.load = _OPERATION_COST + (nbytes if copied else min(nbytes, _MOST_STAGED))
        # Lane 0 doesn't order a message with a direct copy, nor can it vouch to a remote
        # completion for a request that the target may refuse.
        doubtful = target.region.key and remote
        self.ordered = copied and not doubtful and not endpoint.selector.shares_memory

    def start(self) -> None:
        self._advance()
        if self.ordered and self.remote:
            self._call_remote()  # Right behind the request: no need to wait for its answer.

    def _advance(self) -> None:
        """Send whatever can go now, and finish if nothing is left to wait for."""
        raise NotImplementedError

    def _call_remote(self) -> None:
        remote, self.remote = self.remote, ()
        for call in remote:
            self._caller.send(self.endpoint, call)

    def _finish(self, value: Any = None) -> None:
        if self.remote:
            self._call_remote()
        self.report.done(value)
        self.endpoint.complete(self)

    def _directly(self, action: Callable[[], Any]) -> None:
        try:
            value = action()
        except ValueError as error:  # Detached while this was held.
            self.fail(error)
        else:
            self._finish(value)

    def report_failure(self, error: BaseException) -> None:
        self.report.failed(error)

    def fail(self, error: BaseException) -> None:
        self.report_failure(error)
        self.endpoint.complete(self)

    def acknowledged(self) -> None:
        self._unanswered -= 1
        self._advance()

    def land(self, position: int, data: Payload) -> None:
        self._unexpected_data()

    def place(self, position: int, nbytes: int) -> memoryview | None:
        return None

    def _unexpected_data(self) -> NoReturn:
        raise Malformed(
            f"rank {self.endpoint.rank} sent data that operation {self.id} didn't ask for"
        )


class Put(Transfer):
    __slots__ = ("_pieces", "_sent", "_source", "_waiting")

    def of(self, source: Array, *, filled: bool = True) -> Put:
        """Set the data. If it is not yet `filled`, nothing is sent until `resume`."""
        self._source = source
        self._pieces: Iterator[Layout] | None = None
        self._sent = 0
        self._waiting = 0 if filled else 2  # For both its start and its data.
        if not filled:
            self.ordered = False
        return self

    def resume(self, error: BaseException | None = None) -> None:
        """The data is there, or, with `error`, never will be."""
        if error is None:
            try:
                self._source = self._source.astype(self.target.dtype, copy=False)
            except UnicodeDecodeError as refusal:  # numpy calls bytes to str a safe cast.
                error = refusal
        if error is not None:
            self.report.failed(error)
            self.report, self.remote = _Silent(), ()
            self.target = self.target._replace(layout=_NOTHING)
            self._source = np.empty(0, self.target.dtype)
        self._advance()

    def _advance(self) -> None:
        if self._waiting:
            self._waiting -= 1
            if self._waiting:
                return
        if self._pieces is None:
            self._begin()
            return
        while self._unanswered < _FRAGMENTS_IN_FLIGHT and (piece := next(self._pieces, None)):
            self._send_piece(piece)
        if not self._unanswered:
            self._finish()

    def _begin(self) -> None:
        protocol, target = self.protocol, self.target
        if protocol == "direct":
            self._directly(lambda: target.write(self._source))
            return
        self._unanswered = 1
        if protocol == "short" or protocol == "eager":
            self._pieces = _NO_PIECES
            head, payload = pack_put(self.id, target, target.layout, self._source)
            if protocol == "short":
                self.endpoint.post(head, payload)
            else:
                self.endpoint.send_body(head, payload)
            self.report.source_done()
        else:
            self._pieces = target.fragments() if protocol == "pipeline" else iter([target.layout])
            self.endpoint.send(wire.ID.pack(wire.PING, self.id))

    def _send_piece(self, piece: Layout) -> None:
        self._unanswered += 1
        endpoint, target, source = self.endpoint, self.target, self._source
        lane = endpoint.bulk_lane(self.id)
        if self.protocol == "rendezvous" and piece.contiguous and target.matches(source):
            head = wire.REQUEST.pack(wire.PUT, self.id, target.region.key, piece.offset)
            endpoint.send_body(head, as_bytes(source), lane, self.report.source_done)
            return
        endpoint.send_body(*pack_put(self.id, target, piece, source, self._sent), lane)
        self._sent += piece.size
        if self._sent == target.layout.size:
            self.report.source_done()


class SentPut(Transfer):
    """A short put to a heap that has been sent, and whose only completion is its future."""

    __slots__ = ("future",)

    def __init__(self, id: int, endpoint: Endpoint, nbytes: int, future: Future[None]) -> None:
        self.id = id
        self.endpoint = endpoint
        self.future = future
        self.load = _OPERATION_COST + nbytes
        self.ordered = True

    def acknowledged(self) -> None:
        self.future._succeed_later(None)
        self.endpoint.complete(self)

    def report_failure(self, error: BaseException) -> None:
        self.future._persona._post(self.future._fail, error)


class Get(Transfer):
    __slots__ = ("_asked", "_out", "_pieces", "_value")

    def into(self, out: Array, value: Callable[[], Any]) -> Get:
        """Set where the data goes, and how to make the operation's value once it is there."""
        self._out = out
        self._value = value
        self._asked = 0
        whole = self.protocol != "pipeline"
        self._pieces = iter([self.target.layout]) if whole else self.target.fragments()
        return self

    def _advance(self) -> None:
        endpoint, target = self.endpoint, self.target
        if self.protocol == "direct":
            self._directly(self._read)
            return
        copied = self.protocol == "short" or self.protocol == "eager"
        stream = 0 if copied else endpoint.bulk_lane(self.id) + 1
        while self._unanswered < _FRAGMENTS_IN_FLIGHT and (piece := next(self._pieces, None)):
            head = wire.FETCH.pack(wire.GET, self.id, target.region.key, self._asked, stream)
            endpoint.post(head, piece.encode())
            self._asked += piece.size
            self._unanswered += 1
        if not self._unanswered:
            self._finish(self._value())

    def _read(self) -> Any:
        self.target.read(self._out)
        return self._value()

    def _check(self, position: int, nbytes: int) -> None:
        count, rest = divmod(nbytes, self.target.dtype.itemsize)
        if rest or position + count > self._asked:
            self._unexpected_data()

    def land(self, position: int, data: Payload) -> None:
        self._check(position, len(data))
        try:
            flat_write(self._out, position, np.frombuffer(data, self.target.dtype))
        except UnicodeDecodeError as error:  # numpy calls bytes to str a safe cast.
            self.fail(error)
        else:
            self.acknowledged()

    def place(self, position: int, nbytes: int) -> memoryview | None:
        self._check(position, nbytes)
        if not self.target.matches(self._out):
            return None
        start = position * self.target.dtype.itemsize
        return as_bytes(self._out)[start : start + nbytes]


class Atomic(Transfer):
    __slots__ = ("_update", "_value")

    def of(self, update: Update, value: Callable[[], Any]) -> Atomic:
        self._update = update
        layout = self.target.layout
        self.load += 8 * layout.size + layout.nbytes  # Its offsets, and its own operands.
        self._value = value
        return self

    def _advance(self) -> None:
        if self.protocol == "direct":
            self._directly(self._apply)
            return
        if self.protocol == "rendezvous":
            self._unanswered = 1
            self.endpoint.send(wire.ID.pack(wire.PING, self.id))
        else:
            self.endpoint.post(*pack_atomic(self.id, self.target, self._update))
        self.report.source_done()

    def _apply(self) -> Any:
        self.target.update(self._update)
        return self._value()

    def acknowledged(self) -> None:
        if not self._unanswered:
            self._finish()
            return
        self._unanswered = 0  # That was the ping.
        lane = self.endpoint.bulk_lane(self.id)
        self.endpoint.send_body(*pack_atomic(self.id, self.target, self._update), lane)

    def land(self, position: int, data: Payload) -> None:
        old = self._update.old
        if old is None or len(data) != old.nbytes:
            self._unexpected_data()
        as_bytes(old)[:] = data
        self._finish(self._value())


class _Silent:
    """The report of an operation that nobody needs to hear of."""

    def source_done(self) -> None: ...
    def done(self, value: Any = None) -> None: ...
    def failed(self, error: BaseException) -> None: ...


_NO_PIECES: Final[Iterator[Layout]] = iter(())
_NOTHING: Final = Span(0, 0, 1)
