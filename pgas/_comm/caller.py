"""The calling side of remote invocation, which RPCs and remote completions share."""

from __future__ import annotations

import marshal
from collections.abc import Callable
from functools import partial
from struct import Struct
from typing import Any, Final, Protocol

from .._async.passes import block
from .._async.persona import Persona, local, require_callable
from .._async.runtime import runtime
from .._fastpath import shortcut
from . import outcomes, wire
from .endpoint import Endpoint, Payload
from .engine import Engine, Malformed
from .functions import TRACED, Function, Functions, describe
from .outcomes import PLAIN
from .registry import Registry, Unconstructed
from .serialization import pack, plain_size, unpack
from .wire import INLINE, MARSHAL, RESERVED

Call = tuple[int, Any, int]
"""A function's number; its arguments, as a tuple of plain values or packed; and their size."""

BATCH_BYTES: Final = 12 * 1024
MESSAGE_COST: Final = 256  # What a message costs its receiver in memory, beyond its bytes.
_CALLS: Final = wire.KIND.pack(wire.CALLS)
_LIST: Final = Struct("<ci")  # How `marshal` begins one.


class Sink(Protocol):
    """Where a reply goes: a future, or a notifier."""

    _persona: Persona

    def _succeed(self, value: Any) -> None: ...
    def _succeed_later(self, value: Any) -> None: ...
    def _fail(self, error: BaseException) -> None: ...


class Caller:
    __slots__ = (
        "_engine",
        "_registry",
        "answered",
        "awaited",
        "begun",
        "functions",
        "numbers",
        "on_stall",
        "stalled",
    )

    def __init__(self, engine: Engine, registry: Registry) -> None:
        self._engine = engine
        self._registry = registry
        self.functions = Functions()
        self.numbers = self.functions.named
        self.awaited: dict[int, Sink] = {}
        """By reply id."""
        self.begun = 0
        """How many calls this rank has made,"""
        self.answered = 0
        """and how many replies have come back."""
        self.stalled = 0
        """How many threads are waiting for a target to catch up."""
        self.on_stall: Callable[[], None] = lambda: None
        engine.handle(wire.REPLY, None, self._on_reply)
        engine.handlers[wire.GRANT] = self._on_grant

    def prepare(self, what: str, fn: Function, args: tuple[Any, ...]) -> Call:
        """Copy `fn(*args)`, or raise `TypeError`. Sends nothing."""
        number = self.numbers.get(id(fn))
        if number is None:
            require_callable(what, fn)
            number, args = self.functions.identify(fn, args)
        if runtime.tracer:
            name, arrow, now = describe(fn), runtime.tracer.new_id(), runtime.tracer.now()
            runtime.tracer.slice("call", f"{what} {name}", now)
            runtime.tracer.arrow("s", arrow, now)
            number, args = TRACED, (name, arrow, number, *args)
        size = plain_size(args)
        if size:
            return number, args, size
        packed = pack(args, f"{what}: the function {describe(fn)} or one of its arguments")
        return number, packed, len(packed) + 32

    def call(self, endpoint: Endpoint, call: Call, sink: Sink | None, batch: bool = False) -> None:
        """Make `call`, in order, once fences allow. Must not be called with the lock held."""
        self.charge(endpoint, call)
        local.thread.current._sent = True
        engine = self._engine
        with engine.lock:
            reply = 0
            if sink is not None:
                reply = engine.new_id()
                self.awaited[reply] = sink
            if endpoint.clear_at == engine.fences:
                self.send(endpoint, call, reply, batch)
            else:
                endpoint.admit(partial(self.send, endpoint, call, reply, batch))

    def send(self, endpoint: Endpoint, call: Call, reply: int = 0, batch: bool = False) -> None:
        """Make `call` now, or with `batch` by the next poll, despite fences. Needs the lock."""
        number, args, size = call
        self.begun += 1
        if size > INLINE and type(args) is not tuple:
            self._send_large(endpoint, number, reply, args)
            return
        endpoint.batch += marshal.dumps((number, reply, args), MARSHAL)
        endpoint.batched += 1
        if not batch or len(endpoint.batch) > BATCH_BYTES:
            self.flush(endpoint)
        elif endpoint.batched == 1:
            self._engine.soon(partial(self.flush, endpoint))

    def flush(self, endpoint: Endpoint) -> None:
        """Send the batch as one message. Needs the lock."""
        if endpoint.batch:
            self._define(endpoint)
            calls = _LIST.pack(b"[", endpoint.batched) + endpoint.batch
            endpoint.batch.clear()
            endpoint.batched = 0
            endpoint.window -= MESSAGE_COST
            endpoint.post(_CALLS, calls)

    def _define(self, endpoint: Endpoint) -> None:
        news = self.functions.definitions[endpoint.defined - RESERVED :]
        if news:
            endpoint.defined += len(news)
            endpoint.post(wire.KIND.pack(wire.DEFINE), marshal.dumps(news))

    def _send_large(self, endpoint: Endpoint, number: int, reply: int, args: Payload) -> None:
        self.flush(endpoint)
        self._define(endpoint)
        serial = self._engine.new_id()
        endpoint.send(wire.ID.pack(wire.LARGE_CALL, serial))
        head = wire.CALL.pack(wire.ARGUMENTS, serial, number, reply)
        endpoint.send_body(head, args, endpoint.bulk_lane(serial))

    def charge(self, endpoint: Endpoint, call: Call) -> None:
        """Count `call` against the target's window, waiting if this rank is too far ahead."""
        if endpoint.window < 0:
            self._wait_for_room(endpoint)
        endpoint.window -= call[2]

    def _wait_for_room(self, endpoint: Endpoint) -> None:
        """Open the next window of calls, first waiting until the one before the last has run."""
        engine = self._engine
        if endpoint.probing:
            with engine.lock:
                self.stalled += 1
                self.on_stall()
            try:
                block(lambda: not endpoint.probing)
            finally:
                with engine.lock:
                    self.stalled -= 1
        with engine.lock:
            endpoint.window = engine.call_window
            if not endpoint.probing:
                endpoint.probing = True
                endpoint.admit(partial(self._probe, endpoint))

    def _probe(self, endpoint: Endpoint) -> None:
        self.flush(endpoint)
        endpoint.send(wire.KIND.pack(wire.PROBE))

    def _on_grant(self, peer: int, head: bytes) -> None:
        self._engine.endpoints[peer].probing = False

    @shortcut("on_reply")
    def _on_reply(self, peer: int, head: bytes, payload: Payload | None = None) -> None:
        reply, outcome, value = marshal.loads(head[1:])
        sink = self.awaited.pop(reply, None)
        if sink is None:
            raise Malformed(f"rank {peer} answered call {reply}, which is not awaited")
        self.answered += 1
        if outcome == PLAIN:
            sink._succeed_later(value)
        else:
            sink._persona._post(self._decode, (sink, outcome, payload or value))

    def _decode(self, reply: tuple[Sink, int, Payload]) -> None:
        sink, outcome, payload = reply
        if outcome == outcomes.RAISED:
            sink._fail(outcomes.rebuild(payload))
            return
        try:
            value = unpack(payload)
        except Unconstructed as missing:
            self._registry.defer(missing.name, partial(sink._persona._post, self._decode, reply))
        except Exception as error:
            sink._fail(error)
        else:
            sink._succeed(value)
