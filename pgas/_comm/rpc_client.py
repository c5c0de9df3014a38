"""The calling side of remote invocation, which RPCs and remote completions share."""

from __future__ import annotations

import marshal
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from .._async import passes, persona
from .._async.future import Completion
from .._raw import buffers
from . import functions, outcomes, serialization, wire
from .endpoint import Endpoint
from .engine import Engine
from .functions import Function, Functions
from .loopback import nothing
from .registry import Registry, Unconstructed
from .wire import Malformed, Payload

Call = tuple[int, Payload]
"""A function's number, and its packed arguments."""

_BATCH_BYTES = 12 * 1024
_BATCH_CALLS = 128  # So that the target runs some while the next are being made.
_MESSAGE_COST = 256  # What a message costs its receiver in memory, beyond its bytes.
_CALL_COST = 32  # Likewise for a call.
_INLINE, _CALLS, _RETURNED, _APPLY = wire.INLINE, wire.CALLS, outcomes.RETURNED, functions.APPLY


class Outbox:
    """This rank's calls to one peer."""

    def __init__(self, window: int) -> None:
        self.batch = buffers.writer()
        self.batched = 0
        self.defined = 0
        """How many of this rank's functions the peer knows."""
        self.window = window
        self.probing = False

    def is_granted(self) -> bool:
        return not self.probing


class RpcClient:
    def __init__(self, engine: Engine, registry: Registry) -> None:
        self._engine = engine
        self._registry = registry
        self._window = max(1 << 20, min(16 << 20, (128 << 20) // engine.size))
        self._last_id = 0
        self._functions = Functions()
        self._postponed: deque[tuple[Endpoint, Call, Completion | None, bool]] = deque()
        self.awaited: dict[int, Completion] = {}
        """By reply id."""
        self.undelivered: dict[int, Payload] = {}
        """The exceptions that wait for their callers' personas, which may never make progress."""
        self.begun = 0
        """How many calls this rank has made,"""
        self.answered = 0
        """and how many replies have come back."""
        self.stalled = 0
        """How many threads are waiting for a target to catch up."""
        self.on_stall: Callable[[], None] = nothing
        self._decode_reply = self._decode  # Bound once.
        serialization.keep_freed_buffers()
        engine.abort_hooks.append(self._abort)
        engine.handle(wire.REPLY, self._on_reply)
        engine.handlers[wire.GRANT] = self._on_grant

    # What may refuse a call.

    def prepare(self, what: str, fn: Function, args: tuple[Any, ...]) -> Call:
        """Copy `fn(*args)`, or raise `TypeError`. Sends nothing."""
        number = self._functions.named.get(id(fn))
        by_code = False
        if number is None:
            persona.require_callable(what, fn)
            number, args = self._functions.identify(fn, args)
            by_code = number != _APPLY
        observer = self._engine.observer
        if observer is not None:
            args = (*args, number, observer.calling(what, functions.describe(fn)))
            number = functions.OBSERVED
        packed = serialization.flatten(args)
        if packed is None:
            if by_code and id(fn) not in self._functions.named:
                args = functions.with_cells(fn, args)
            packed = serialization.pack_by_pickle(args, partial(functions.name_call, what, fn))
        return number, packed

    def charge(self, endpoint: Endpoint, call: Call) -> None:
        """Count `call` against the target's window, waiting if this rank is too far ahead."""
        if endpoint.calls is None:
            outbox = Outbox(self._window)
            endpoint.calls = endpoint.calls or outbox  # Another thread may have made one meanwhile.
        outbox = endpoint.calls
        # What has cut into the engine cannot wait, so the next call does that for it.
        if outbox.window < 0 and not self._engine.lock.held():
            self._wait_for_room(endpoint, outbox)
        outbox.window -= len(call[1]) + _CALL_COST

    def _wait_for_room(self, endpoint: Endpoint, outbox: Outbox) -> None:
        """Open the next window of calls, first waiting until the one before the last has run."""
        if outbox.probing:
            try:
                with self._engine.lock:
                    self.stalled += 1
                    self.on_stall()
                passes.block(outbox.is_granted)
            finally:
                with self._engine.lock:
                    self.stalled -= 1
        self._engine.commit(partial(self._open_window, endpoint, outbox))

    def _open_window(self, endpoint: Endpoint, outbox: Outbox) -> None:
        outbox.window = self._window
        if not outbox.probing:
            outbox.probing = True
            endpoint.admit(partial(self._probe, endpoint))

    def _probe(self, endpoint: Endpoint) -> None:
        self.flush(endpoint)
        endpoint.send(wire.KIND.pack(wire.PROBE))

    # Starting one.

    def call(self, endpoint: Endpoint, call: Call, sink: Completion | None) -> None:
        """`charge` and `commit`."""
        self.charge(endpoint, call)
        self.commit(endpoint, call, sink, False)

    def commit(self, endpoint: Endpoint, call: Call, sink: Completion | None, batch: bool) -> None:
        """Make a charged call, in order, once fences allow. As `Poller.commit`, but for the order:
        calls that were postponed go before any later one.
        """
        persona.this_thread().current._sent = True
        lock = self._engine.lock
        if lock.held():
            self._postponed.append((endpoint, call, sink, batch))
            self._engine.soon(self._start_postponed)
            return
        try:
            lock.acquire()
            if self._postponed:
                self._start_postponed()
            self._start(endpoint, call, sink, batch)
        except BaseException as error:
            self._engine.fail(error)
            raise
        finally:
            lock.release()

    def _start_postponed(self) -> None:
        while self._postponed:
            endpoint, call, sink, batch = self._postponed.popleft()
            self._start(endpoint, call, sink, batch)

    def _start(self, endpoint: Endpoint, call: Call, sink: Completion | None, batch: bool) -> None:
        reply = 0
        if sink is not None:
            self._last_id += 1
            reply = self._last_id
            self.awaited[reply] = sink
        if endpoint.is_fenced():
            endpoint.admit(partial(self._send_held, endpoint, call, reply, batch))
        else:
            self.send(endpoint, call, reply, batch)

    def _send_held(self, endpoint: Endpoint, call: Call, reply: int, batch: bool) -> None:
        # Compiled, `send` loses its optional arguments when it is taken as an object.
        self.send(endpoint, call, reply, batch)

    def send(self, endpoint: Endpoint, call: Call, reply: int = 0, batch: bool = False) -> None:
        """Make `call` now, or with `batch` by the next poll, despite fences. Needs the lock."""
        number, args = call
        size = len(args)
        self.begun += 1
        if size > _INLINE:
            self._send_large(endpoint, number, reply, args)
            return
        outbox: Outbox = endpoint.calls
        out = outbox.batch
        if out.size() + size > _INLINE:
            self.flush(endpoint)
        outbox.batched += 1
        if outbox.batched == 1:
            out.byte(_CALLS)
        out.integer(number)
        out.integer(reply)
        out.blob(args)
        if not batch or out.size() > _BATCH_BYTES or outbox.batched == _BATCH_CALLS:
            self.flush(endpoint)
        elif outbox.batched == 1:
            self._engine.soon(partial(self.flush, endpoint))

    def flush(self, endpoint: Endpoint) -> None:
        """Send the batch as one message. Needs the lock."""
        outbox: Outbox = endpoint.calls
        if outbox.batched:
            outbox.batched = 0
            self._define(endpoint, outbox)
            outbox.window -= _MESSAGE_COST
            endpoint.send(outbox.batch.take())

    def _define(self, endpoint: Endpoint, outbox: Outbox) -> None:
        if outbox.defined < len(self._functions.definitions):
            news = self._functions.definitions[outbox.defined :]
            outbox.defined += len(news)
            endpoint.post(wire.KIND.pack(wire.DEFINE), marshal.dumps(news))

    def _send_large(self, endpoint: Endpoint, number: int, reply: int, args: Payload) -> None:
        self.flush(endpoint)
        self._define(endpoint, endpoint.calls)
        self._last_id += 1
        serial = self._last_id
        endpoint.send(wire.ID.pack(wire.LARGE_CALL, serial))
        head = wire.CALL.pack(wire.ARGUMENTS, serial, number, reply)
        endpoint.send_body(head, args, endpoint.bulk_lane(serial))

    # Answers.

    def _abort(self, error: BaseException) -> None:
        for sink in list(self.awaited.values()) + [call[2] for call in self._postponed]:
            if sink is not None:
                sink._failed(error)

    def _on_grant(self, peer: int, head: bytes) -> None:
        outbox: Outbox | None = self._engine.endpoint(peer).calls
        if outbox is None:
            raise Malformed(f"rank {peer} granted room that nothing asked for")
        outbox.probing = False

    def _on_reply(self, peer: int, head: bytes, body: Payload | None = None) -> None:
        self._accept(peer, head, body)

    def _accept(self, peer: int, head: bytes, body: Payload | None) -> None:
        source = buffers.reader(head, 1, len(head))
        reply = source.integer()
        outcome = source.byte()
        sink = self.awaited.get(reply)
        if sink is None:
            raise Malformed(f"rank {peer} answered call {reply}, which is not awaited")
        if body is None and source.position == len(head):
            raise Malformed(f"rank {peer} answered call {reply} with nothing")
        if body is None and outcome == _RETURNED and serialization.is_plain(head, source.position):
            try:
                value = serialization.unpack_part(head, source.position, len(head))
            except (ValueError, TypeError, IndexError) as error:
                raise Malformed(f"rank {peer} sent a reply that cannot be read: {error}") from None
            sink._done(value)
        else:
            payload = head[source.position :] if body is None else body
            if outcome != _RETURNED:
                self.undelivered[id(sink)] = payload
            sink._persona._post(self._decode_reply, (sink, outcome, payload))
        del self.awaited[reply]
        self.answered += 1

    def _decode(self, reply: tuple[Completion, int, Payload]) -> None:
        sink, outcome, payload = reply
        if outcome != _RETURNED:
            del self.undelivered[id(sink)]
            sink._fail(outcomes.rebuild(payload))
            return
        try:
            value = serialization.unpack(payload)
        except Unconstructed as missing:
            self._registry.defer(missing.name, partial(sink._persona._post, self._decode, reply))
        except Exception as error:
            sink._fail(error)
        else:
            sink._succeed(value)
