"""One collective in flight, and the means by which its algorithm talks to other members.

An algorithm is a generator that runs under the engine's lock, on whichever thread is polling. It
yields whenever it must wait, and looks again each time it is resumed. It runs no user code itself:
it returns a function, which makes the collective's value on the master persona.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, TypeVar

from pgas_transports import raw

from ..._async.future import Completion, Future, pending
from ..._comm.poller import Placement, Watch
from ..._comm.wire import Malformed, Payload
from .board import Board
from .calls import LEAVING_SIGNATURE, Call, Site, sign
from .group import Group
from .messages import BODY, HEADER, POST, READY

if TYPE_CHECKING:
    from .exchange import Exchange

T = TypeVar("T")
Steps = Generator[None, None, T]
Algorithm = Steps[Callable[[], Any] | None]


class _Flag(Watch):
    def __init__(self, c: Collective, slot: memoryview, turn: int) -> None:
        self._collective = c
        self._slot = slot
        self._turn = turn

    def is_due(self) -> bool:
        return raw.load_acquire(self._slot, 0) >= self._turn

    def run(self) -> None:
        self._collective.exchange.engine.watches.remove(self)
        self._collective.resume()


class Collective:
    __slots__ = (
        "_inbox",
        "_running",
        "_streams",
        "algorithm",
        "awaited",
        "call",
        "exchange",
        "group",
        "number",
        "probed",
        "signature",
        "sink",
        "site",
    )

    algorithm: Algorithm

    def __init__(
        self, exchange: Exchange, group: Group, call: Call, site: Site, sink: Completion
    ) -> None:
        self.exchange = exchange
        self.group = group
        self.number = group.started
        self.call = call
        self.signature = sign(call)
        self.site = site
        self.sink = sink
        self.awaited: int | None = None
        """The member whose post it needs next."""
        self.probed: set[int] | None = None
        """Once it has stalled, the members that have been told."""
        self._inbox: dict[int, list[Payload]] = {}
        self._streams: Streams | None = None
        self._running = False

    def resume(self) -> None:
        if self._running:
            return
        self._running = True
        try:
            next(self.algorithm)
        except StopIteration as stop:
            self.exchange.finish(self, stop.value)
        else:
            self._running = False

    def close(self) -> None:
        """Ignore later events, and leave no cycle that would keep the user's arrays alive."""
        self._running = True
        self._streams = None
        self.algorithm.close()

    def header(self, kind: int) -> bytes:
        group = self.group
        return HEADER.pack(kind, group.id, self.number, self.signature, group.me)

    def waits_for(self) -> list[int]:
        """The members that have yet to do something for it."""
        peers = [] if self.awaited is None else [self.awaited]
        board = self.group.board
        if (
            board
            and board.queue
            and board.queue[0] is self
            and (late := board.absent()) is not None
        ):
            peers.append(self.group.plan.mates[late])
        if self._streams:
            peers += [peer for peer, bodies in self._streams.unsent.items() if bodies]
        return peers

    def post(self, peer: int, payload: Payload) -> None:
        """Send a payload that nobody will change."""
        group = self.group
        header = HEADER.pack(POST, group.id, self.number, self.signature, group.me)
        if self.signature != LEAVING_SIGNATURE:
            self.exchange.surplus += 1
        self.exchange.engine.endpoint(group.ranks[peer]).post(header, payload)

    def deliver(self, kind: int, signature: int, peer: int, payload: Payload) -> None:
        if signature != self.signature:
            self.exchange.referee.judge(self.group, self.number, (kind, signature, peer, payload))
        elif kind == POST:
            self._inbox.setdefault(peer, []).append(payload)
        elif kind == READY:
            self.streams.ready(peer)

    def take(self, peer: int) -> Steps[Payload]:
        """The next payload that `peer` posted."""
        inbox = self._inbox
        self.awaited = peer
        while not inbox.get(peer):
            yield
        self.awaited = None
        return inbox[peer].pop(0)

    @property
    def streams(self) -> Streams:
        if self._streams is None:
            self._streams = Streams(self)
        return self._streams

    def meet(self, board: Board, payload: Payload = b"") -> Steps[list[Payload]]:
        """Take a turn at `board`, in whose queue it is, and give what `Board.read` finds."""
        while board.queue[0] is not self:
            yield
        if not board.post(self.number, self.signature, payload):
            while (late := board.absent()) is not None:
                slot = board.slots[board.turn & 1][late]
                self.exchange.engine.watches.append(_Flag(self, slot, board.turn))
                yield
        found = board.read(self.number, self.signature)
        while isinstance(found, int):  # Until the team breaks.
            self.awaited = self.group.plan.mates[found]
            self.exchange.referee.probe(self)
            yield
        return found

    def leave(self, board: Board) -> None:
        board.queue.popleft()
        if board.queue:
            self.exchange.engine.soon(board.queue[0].resume)

    def called_back(self, register: Callable[[Callable[..., None]], object]) -> Steps[None]:
        """Wait for the callback that `register` is given, which any thread may call."""
        called = False

        def callback(*_: object) -> None:
            nonlocal called
            with self.exchange.engine.lock:
                called = True
                self.resume()

        register(callback)
        while not called:
            yield

    def on_master(self, function: Callable[[], T]) -> Steps[T]:
        """The result of user code, which may raise nothing but `Unconstructed`."""
        master = self.exchange.here.master
        outcome: Future[T] = pending(master, "")
        master._post(self.exchange.conclude, (outcome, function))
        yield from self.called_back(outcome._when_ready)
        return outcome.result()


class Streams:
    """Large data, sent only once its receiver has a place for it, so that nobody buffers it."""

    def __init__(self, collective: Collective) -> None:
        self._collective = collective
        self.unsent: defaultdict[int, deque[memoryview]] = defaultdict(deque)
        self._places: defaultdict[int, deque[memoryview]] = defaultdict(deque)
        self._credit: Counter[int] = Counter()
        self._unfinished = 0

    def send(self, peer: int, body: memoryview) -> None:
        self._unfinished += 1
        self.unsent[peer].append(body)
        self._pay(peer)

    def receive(self, peer: int, place: memoryview) -> None:
        self._unfinished += 1
        self._places[peer].append(place)
        c = self._collective
        c.exchange.engine.endpoint(c.group.ranks[peer]).send(c.header(READY))

    def finish(self) -> Steps[None]:
        while self._unfinished:
            yield

    def ready(self, peer: int) -> None:
        self._credit[peer] += 1
        self._pay(peer)

    def _pay(self, peer: int) -> None:
        if self._credit[peer] and self.unsent[peer]:
            self._credit[peer] -= 1
            c = self._collective
            endpoint = c.exchange.engine.endpoint(c.group.ranks[peer])
            body = self.unsent[peer].popleft()
            endpoint.send_body(c.header(BODY), body, endpoint.bulk_lane(c.number), self._one_less)

    def place(self, peer: int, nbytes: int) -> Placement:
        places = self._places[peer]
        if not places or len(places[0]) != nbytes:
            raise Malformed(f"member {peer} sent a collective {nbytes} bytes that have no place")
        return places.popleft(), self._one_less

    def _one_less(self) -> None:
        self._unfinished -= 1
        if not self._unfinished:
            self._collective.resume()
