"""Serves other ranks' one-sided operations. No request is trusted to stay within its memory."""

from __future__ import annotations

import marshal
from functools import partial
from typing import Any

import numpy as np

from pgas_transports import raw
from pgas_transports.atomics import TYPES, Op
from pgas_transports.copy_engine import Memory, as_bytes, decode
from pgas_transports.copy_engine.arrays import opaque
from pgas_transports.copy_engine.layout import Layout

from . import wire
from .endpoint import Endpoint
from .engine import Engine
from .poller import Placement
from .wire import Malformed, Payload

_WORD = 8
_MOST_ACK = 4096
_INLINE = wire.INLINE
_ACK = wire.KIND.pack(wire.ACK)
_ID_END = wire.ID.size
_REQUEST_SIZE = wire.REQUEST.size

_unpack_request = wire.REQUEST.unpack_from
_unpack_fetch = wire.FETCH.unpack_from
_unpack_update = wire.UPDATE.unpack_from
_pack_answer = wire.ANSWER.pack


class Target:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._acks: dict[int, bytes] = {}
        """By peer, the ACK that is due."""
        engine.handle(wire.PUT, self._on_put, self._place_put)
        engine.handle(wire.SCATTER, self._on_scatter)
        engine.handle(wire.GET, self._on_get)
        engine.handle(wire.GATHER, self._on_gather)
        engine.handle(wire.ATOMIC, self._on_atomic)
        engine.handle(wire.ATOMIC_RUN, self._on_atomic)
        engine.handle(wire.BUNDLE, self._on_bundle)
        engine.handle(wire.PING, self._on_ping)

    def _acknowledge(self, peer: int, head: bytes) -> None:
        """One message at the end of the poll answers all of a peer's requests."""
        if not self._acks:
            self._engine.soon(self._send_acks)
        ack = self._acks[peer] = self._acks.get(peer, _ACK) + head[1:_ID_END]
        if len(ack) > _MOST_ACK:
            self._engine.endpoint(peer).send(self._acks.pop(peer))

    def _send_acks(self) -> None:
        while self._acks:
            peer, ack = self._acks.popitem()
            self._engine.endpoint(peer).send(ack)

    def _find(self, key: int) -> Memory | None:
        region = self._engine.space.attached.get(key) if key else self._engine.space.own
        memory: Memory | None = None if region is None else region.memory
        return memory

    def _memory(self, peer: int, id: int, key: int) -> Memory | None:
        """The memory that a request names. If there is none, refuses the request."""
        memory = self._find(key)
        if memory is None:
            reason = f"rank {self._engine.rank} has detached the array that this transfer names"
            self._engine.endpoint(peer).send(wire.ID.pack(wire.REFUSED, id) + reason.encode())
        return memory

    def _on_bundle(self, peer: int, head: bytes, body: Payload | None = None) -> None:
        """What came together is answered together."""
        endpoint = self._engine.endpoint(peer)
        for part in marshal.loads(body or head[1:]):
            endpoint.bundling = True
            self._engine.handlers[part[0]](peer, part)
        endpoint.send_bundle()

    def _on_ping(self, peer: int, head: bytes) -> None:
        wire.ID.unpack(head)  # Refuses one that is cut short.
        self._acknowledge(peer, head)

    def _on_put(self, peer: int, head: bytes, body: Payload | None = None) -> None:
        _, id, key, offset = _unpack_request(head)
        memory = self._memory(peer, id, key)
        if memory is not None:
            data, start = (head, _REQUEST_SIZE) if body is None else (body, 0)
            _check_span(peer, memory, offset, len(data) - start)
            raw.write_bytes(memory, offset, data, start)
            self._acknowledge(peer, head)

    def _place_put(self, peer: int, head: bytes, nbytes: int) -> Placement:
        _, _, key, offset = _unpack_request(head)
        memory = self._find(key)
        if memory is None or nbytes <= _WORD:  # A word may arrive in parts, but is stored whole.
            buffer = np.empty(nbytes, np.uint8).data
            return buffer, partial(self._on_put, peer, head, buffer)
        _check_span(peer, memory, offset, nbytes)
        return memory.data[offset : offset + nbytes], partial(self._acknowledge, peer, head)

    def _on_scatter(self, peer: int, head: bytes, body: Payload | None = None) -> None:
        _, id, key, size = _unpack_request(head)
        memory = self._memory(peer, id, key)
        if memory is not None:
            payload = head[_REQUEST_SIZE:] if body is None else body
            layout, start = _layout(peer, memory, payload[:size]), wire.padded(size)
            if len(payload) - start != layout.nbytes:
                raise Malformed(f"rank {peer} sent {len(payload) - start} bytes for {layout}")
            item = opaque(layout.itemsize)
            if body is None:
                layout.write(memory, raw.array_from(payload, start, layout.size, item))
            else:
                layout.write(memory, raw.view(body, start, layout.size, None, item))
            self._acknowledge(peer, head)

    def _on_get(self, peer: int, head: bytes, body: Payload | None = None) -> None:
        _, id, key, position, stream, offset, nbytes = _unpack_fetch(head)
        memory = self._memory(peer, id, key)
        if memory is None:
            return
        _check_span(peer, memory, offset, nbytes)
        endpoint, answer = self._engine.endpoint(peer), _pack_answer(wire.DATA, id, position)
        if not stream and nbytes <= _INLINE:
            endpoint.send(raw.read_bytes(answer, memory, offset, nbytes))
        elif not stream or nbytes <= _WORD:
            _answer(endpoint, answer, raw.read_bytes(b"", memory, offset, nbytes), stream)
        else:
            _answer(endpoint, answer, memory.data[offset : offset + nbytes], stream)

    def _on_gather(self, peer: int, head: bytes, body: Payload | None = None) -> None:
        _, id, key, position, stream, _, _ = _unpack_fetch(head)
        memory = self._memory(peer, id, key)
        if memory is not None:
            layout = _layout(peer, memory, body or head[wire.FETCH.size :])
            items = raw.empty(layout.size, opaque(layout.itemsize))
            layout.read(memory, items)
            answer = _pack_answer(wire.DATA, id, position)
            data = raw.joined(b"", items) if layout.nbytes <= _INLINE else as_bytes(items)
            _answer(self._engine.endpoint(peer), answer, data, stream)

    def _on_atomic(self, peer: int, head: bytes, body: Payload | None = None) -> None:
        kind, id, key, op, code, fetch, count, size = _unpack_update(head)
        memory = self._memory(peer, id, key)
        if memory is None:
            return
        payload = head[wire.UPDATE.size :] if body is None else body
        front = _WORD if kind == wire.ATOMIC_RUN else _WORD * count
        middle = front + size
        operands = None if op == _LOAD else payload[front:middle]
        expected = payload[middle:] if op == _COMPARE_EXCHANGE else None
        try:
            if middle > len(payload) or count > raw.size(memory) + len(payload):
                raise ValueError("it is cut short, or too long")
            old = bytearray(count * raw.itemsize(TYPES[code])) if fetch else None
            if kind == wire.ATOMIC_RUN:
                (offset,) = wire.WORD.unpack_from(payload)
                raw.atomic(memory, offset, count, op, code, operands, expected, old)
            else:
                raw.atomic_each(memory, op, code, payload[:front], operands, expected, old)
        except (ValueError, IndexError, OverflowError) as error:
            raise Malformed(f"an atomic operation from rank {peer} is invalid: {error}") from None
        if old is None:
            self._acknowledge(peer, head)
        else:
            self._engine.endpoint(peer).post(_pack_answer(wire.DATA, id, 0), memoryview(old))


_LOAD, _COMPARE_EXCHANGE = Op.LOAD.value, Op.COMPARE_EXCHANGE.value


def _check_span(peer: int, memory: Memory, offset: Any, nbytes: Any) -> None:
    if offset + nbytes > raw.size(memory):
        raise Malformed(
            f"rank {peer} named bytes {offset} to {offset + nbytes}, outside a memory of "
            f"{memory.size} bytes"
        )


def _layout(peer: int, memory: Memory, encoded: Payload) -> Layout:
    try:
        return decode(encoded, raw.size(memory))
    except ValueError as error:
        raise Malformed(f"from rank {peer}, {error}") from None


def _answer(endpoint: Endpoint, head: bytes, data: Payload, stream: int) -> None:
    if stream > endpoint.lanes:
        raise Malformed(
            f"rank {endpoint.rank} asked for data on lane {stream - 1} of {endpoint.lanes}"
        )
    if stream:
        endpoint.send_body(head, data, stream - 1)
    else:
        endpoint.post(head, data)
