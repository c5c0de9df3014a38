"""The calling side of remote invocation, which RPCs and remote completions share."""

from __future__ import annotations

import marshal
from collections.abc import Callable
from functools import partial
from itertools import count
from struct import Struct
from typing import Any, Final

from .._async import job
from .._async.future import Completion
from .._async.passes import block
from .._async.persona import require_callable, this_thread
from . import outcomes, wire
from .endpoint import Endpoint
from .engine import Engine
from .functions import TRACED, Function, Functions, describe
from .outcomes import PLAIN
from .registry import Registry, Unconstructed
from .serialization import pack, plain_size, unpack
from .wire import INLINE, MARSHAL, RESERVED, Malformed, Payload

Call = tuple[int, Any, int]
"""A function's number; its arguments, as a tuple of plain values or packed; and their size."""

BATCH_BYTES: Final = 12 * 1024
MESSAGE_COST: Final = 256  # What a message costs its receiver in memory, beyond its bytes.
_CALLS: Final = wire.KIND.pack(wire.CALLS)
_LIST: Final = Struct("<ci")  # How `marshal` begins one.


class _Peer:
    def __init__(self, window: int) -> None:
        self.batch = bytearray()
        self.batched = 0
        self.defined = RESERVED
        self.window = window
        self.probing = False


class Caller:
    def __init__(self, engine: Engine, registry: Registry) -> None:
        self._engine = engine
        self._registry = registry
        self._window = max(1 << 20, min(16 << 20, (128 << 20) // engine.size))
        self._new_id = count(1).__next__
        engine.abort_hooks.append(self._abort)
        self.functions = Functions()
        self.numbers = self.functions.named
        self.awaited: dict[int, Completion] = {}
        """By reply id."""
        self.begun = 0
        """How many calls this rank has made,"""
        self.answered = 0
        """and how many replies have come back."""
        self.stalled = 0
        """How many threads are waiting for a target to catch up."""
        self.on_stall: Callable[[], None] = lambda: None
        engine.handle(wire.REPLY, self._on_reply)
        engine.handlers[wire.GRANT] = self._on_grant

    def prepare(self, what: str, fn: Function, args: tuple[Any, ...]) -> Call:
        """Copy `fn(*args)`, or raise `TypeError`. Sends nothing."""
        number = self.numbers.get(id(fn))
        if number is None:
            require_callable(what, fn)
            number, args = self.functions.identify(fn, args)
        if tracer := job.current().observer:
            name, arrow, now = (
                describe(fn),
                tracer.new_id(),
                tracer.now(),
            )
            tracer.slice("call", f"{what} {name}", now)
            tracer.arrow("s", arrow, now)
            number, args = TRACED, (name, arrow, number, *args)
        size = plain_size(args)
        if size:
            return number, args, size
        packed = pack(args, f"{what}: the function {describe(fn)} or one of its arguments")
        return number, packed, len(packed) + 32

    def call(
        self, endpoint: Endpoint, call: Call, sink: Completion | None, batch: bool = False
    ) -> None:
        """Make `call`, in order, once fences allow. Must not be called with the lock held."""
        self.charge(endpoint, call)
        this_thread().current._sent = True
        engine = self._engine
        with engine.lock:
            reply = 0
            if sink is not None:
                reply = self._new_id()
                self.awaited[reply] = sink
            if not endpoint.is_fenced():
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
        endpoint.calls.batch += marshal.dumps((number, reply, args), MARSHAL)
        endpoint.calls.batched += 1
        if not batch or len(endpoint.calls.batch) > BATCH_BYTES:
            self.flush(endpoint)
        elif endpoint.calls.batched == 1:
            self._engine.soon(partial(self.flush, endpoint))

    def flush(self, endpoint: Endpoint) -> None:
        """Send the batch as one message. Needs the lock."""
        if endpoint.calls.batch:
            self._define(endpoint)
            calls = _LIST.pack(b"[", endpoint.calls.batched) + endpoint.calls.batch
            endpoint.calls.batch.clear()
            endpoint.calls.batched = 0
            endpoint.calls.window -= MESSAGE_COST
            endpoint.post(_CALLS, calls)

    def _define(self, endpoint: Endpoint) -> None:
        news = self.functions.definitions[endpoint.calls.defined - RESERVED :]
        if news:
            endpoint.calls.defined += len(news)
            endpoint.post(wire.KIND.pack(wire.DEFINE), marshal.dumps(news))

    def _send_large(self, endpoint: Endpoint, number: int, reply: int, args: Payload) -> None:
        self.flush(endpoint)
        self._define(endpoint)
        serial = self._new_id()
        endpoint.send(wire.ID.pack(wire.LARGE_CALL, serial))
        head = wire.CALL.pack(wire.ARGUMENTS, serial, number, reply)
        endpoint.send_body(head, args, endpoint.bulk_lane(serial))

    def charge(self, endpoint: Endpoint, call: Call) -> None:
        """Count `call` against the target's window, waiting if this rank is too far ahead."""
        if endpoint.calls is None:
            endpoint.calls = _Peer(self._window)
        if endpoint.calls.window < 0:
            self._wait_for_room(endpoint)
        endpoint.calls.window -= call[2]

    def _wait_for_room(self, endpoint: Endpoint) -> None:
        """Open the next window of calls, first waiting until the one before the last has run."""
        engine = self._engine
        if endpoint.calls.probing:
            with engine.lock:
                self.stalled += 1
                self.on_stall()
            try:
                block(lambda: not endpoint.calls.probing)
            finally:
                with engine.lock:
                    self.stalled -= 1
        with engine.lock:
            endpoint.calls.window = self._window
            if not endpoint.calls.probing:
                endpoint.calls.probing = True
                endpoint.admit(partial(self._probe, endpoint))

    def _probe(self, endpoint: Endpoint) -> None:
        self.flush(endpoint)
        endpoint.send(wire.KIND.pack(wire.PROBE))

    def _abort(self, error: BaseException) -> None:
        for sink in self.awaited.values():
            sink._failed(error)

    def _on_grant(self, peer: int, head: bytes) -> None:
        self._engine.endpoint(peer).calls.probing = False

    def _on_reply(self, peer: int, head: bytes, payload: Payload | None = None) -> None:
        reply, outcome, value = marshal.loads(head[1:])
        sink = self.awaited.pop(reply, None)
        if sink is None:
            raise Malformed(f"rank {peer} answered call {reply}, which is not awaited")
        self.answered += 1
        if outcome == PLAIN:
            sink._done(value)
        else:
            sink._persona._post(self._decode, (sink, outcome, payload or value))

    def _decode(self, reply: tuple[Completion, int, Payload]) -> None:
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
