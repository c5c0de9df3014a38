"""Serves other ranks' one-sided operations, and routes the answers to this rank's own.

No request is trusted to stay within this rank's memory.
"""

from __future__ import annotations

import marshal
import struct
from functools import partial

import numpy as np

from pgas_transports import atomics
from pgas_transports.copy_engine import Layout, decode
from pgas_transports.copy_engine.arrays import opaque

from .._fastpath import shortcut
from .._memory.space import AddressSpace, Region
from . import wire
from .endpoint import Operation, Payload
from .engine import Engine, Malformed, Placement

_WORD = 8
_ACK = wire.KIND.pack(wire.ACK)
_IDS = struct.Struct("<Q")
_MOST_ACK = 4096
_ID = slice(1, wire.ID.size)


class Target:
    def __init__(self, engine: Engine, space: AddressSpace) -> None:
        self._engine = engine
        self._space = space
        self._acks: dict[int, bytes] = {}
        """By peer, the ACK that is due."""
        engine.handle(wire.PUT, None, self._on_put, self._place_put)
        engine.handle(wire.SCATTER, wire.REQUEST, self._on_scatter)
        engine.handle(wire.GET, wire.FETCH, self._on_get)
        engine.handle(wire.ATOMIC, wire.UPDATE, self._on_atomic)
        engine.handle(wire.DATA, wire.ANSWER, self._on_data, self._place_data)
        engine.handle(wire.REFUSED, wire.ID, self._on_refused)
        engine.handle(wire.BUNDLE, wire.KIND, self._on_bundle)
        engine.handlers[wire.PING] = self._on_ping
        engine.handlers[wire.ACK] = self._on_ack

    # Requests.

    def _acknowledge(self, peer: int, id: bytes) -> None:
        """One message at the end of the poll answers all of a peer's requests."""
        acks = self._acks
        if not acks:
            self._engine.soon(self._send_acks)
        ack = acks[peer] = acks.get(peer, _ACK) + id
        if len(ack) > _MOST_ACK:
            self._engine.endpoints[peer].send(acks.pop(peer))

    def _send_acks(self) -> None:
        while self._acks:
            peer, ack = self._acks.popitem()
            self._engine.endpoints[peer].send(ack)

    def _region(self, peer: int, id: int, key: int) -> Region | None:
        """The memory that a request names. If there is none, refuses the request."""
        region = self._space.attached.get(key) if key else self._space.own
        if region is None:
            reason = f"rank {self._engine.rank} has detached the array that this transfer names"
            self._engine.endpoints[peer].send(wire.ID.pack(wire.REFUSED, id) + reason.encode())
        return region

    def _span(self, peer: int, region: Region, offset: int, nbytes: int) -> memoryview:
        assert region.bytes is not None
        if offset + nbytes > len(region.bytes):
            raise Malformed(
                f"rank {peer} named bytes {offset} to {offset + nbytes}, outside a memory of "
                f"{len(region.bytes)} bytes"
            )
        return region.bytes[offset : offset + nbytes]

    def _layout(self, peer: int, region: Region, encoded: Payload) -> Layout:
        assert region.bytes is not None
        try:
            return decode(encoded, len(region.bytes))
        except ValueError as error:
            raise Malformed(f"from rank {peer}, {error}") from None

    def _on_bundle(self, peer: int, head: bytes, payload: Payload) -> None:
        """What came together is answered together."""
        endpoint, handlers = self._engine.endpoints[peer], self._engine.handlers
        for part in marshal.loads(payload):
            endpoint.bundling = True
            handlers[part[0]](peer, part)
        endpoint.send_bundle()

    def _on_ping(self, peer: int, head: bytes) -> None:
        wire.ID.unpack(head)  # Refuses one that is cut short.
        self._acknowledge(peer, head[_ID])

    @shortcut("on_put")
    def _on_put(self, peer: int, head: bytes, body: Payload | None = None) -> None:
        _, id, key, offset = wire.REQUEST.unpack_from(head)
        data = body or head[wire.REQUEST.size :]
        if region := self._region(peer, id, key):
            self._span(peer, region, offset, len(data))[:] = data
            self._acknowledge(peer, head[_ID])

    def _place_put(self, peer: int, head: bytes, nbytes: int) -> Placement:
        _, _, key, offset = wire.REQUEST.unpack(head)
        region = self._space.attached.get(key) if key else self._space.own
        if region is None or nbytes <= _WORD:  # A word may arrive in parts, but is stored whole.
            buffer = np.empty(nbytes, np.uint8).data
            return buffer, partial(self._on_put, peer, head, buffer)
        return self._span(peer, region, offset, nbytes), partial(self._acknowledge, peer, head[_ID])

    def _on_scatter(self, peer: int, head: bytes, payload: Payload) -> None:
        _, id, key, size = wire.REQUEST.unpack_from(head)
        if region := self._region(peer, id, key):
            layout = self._layout(peer, region, payload[:size])
            data = payload[wire.padded(size) :]
            if len(data) != layout.nbytes:
                raise Malformed(f"rank {peer} sent {len(data)} bytes for {layout}")
            assert region.memory is not None
            layout.write(region.memory, np.frombuffer(data, opaque(layout.itemsize)))
            self._acknowledge(peer, head[_ID])

    def _on_get(self, peer: int, head: bytes, encoded: Payload) -> None:
        _, id, key, position, stream = wire.FETCH.unpack_from(head)
        region = self._region(peer, id, key)
        if region is None:
            return
        layout = self._layout(peer, region, encoded)
        data: Payload
        if layout.contiguous:
            data = self._span(peer, region, layout.offset, layout.nbytes)
            if not stream or layout.nbytes <= _WORD:
                data = bytes(data)
        else:
            assert region.memory is not None
            data = np.empty(layout.nbytes, np.uint8).data
            layout.read(region.memory, np.frombuffer(data, opaque(layout.itemsize)))
        endpoint, answer = self._engine.endpoints[peer], wire.ANSWER.pack(wire.DATA, id, position)
        if stream > endpoint.lanes:
            raise Malformed(f"rank {peer} asked for data on lane {stream - 1} of {endpoint.lanes}")
        if stream:
            endpoint.send_body(answer, data, stream - 1)
        else:
            endpoint.post(answer, data)

    def _on_atomic(self, peer: int, head: bytes, payload: Payload) -> None:
        _, id, key, op, code, fetch, count, size = wire.UPDATE.unpack_from(head)
        region = self._region(peer, id, key)
        if region is None:
            return
        middle = 8 * count + size
        operands = None if op == atomics.Op.LOAD else payload[8 * count : middle]
        expected = payload[middle:] if op == atomics.Op.COMPARE_EXCHANGE else None
        try:
            if middle > len(payload):
                raise ValueError("it is cut short")
            old = bytearray(count * atomics.TYPES[code].itemsize) if fetch else None
            atomics.apply(region.memory, op, code, payload[: 8 * count], operands, expected, old)
        except (ValueError, IndexError) as error:
            raise Malformed(f"an atomic operation from rank {peer} is invalid: {error}") from None
        if old is None:
            self._acknowledge(peer, head[_ID])
        else:
            self._engine.endpoints[peer].post(wire.ANSWER.pack(wire.DATA, id, 0), memoryview(old))

    # Answers. An operation that was refused is gone, though more answers to it may follow.

    def _operation(self, peer: int, id: int) -> Operation | None:
        return self._engine.endpoints[peer].pending.get(id)

    def _on_ack(self, peer: int, head: bytes) -> None:
        pending = self._engine.endpoints[peer].pending
        for (id,) in _IDS.iter_unpack(head[1:]):
            if operation := pending.get(id):
                operation.acknowledged()

    def _on_data(self, peer: int, head: bytes, data: Payload) -> None:
        _, id, position = wire.ANSWER.unpack_from(head)
        if operation := self._operation(peer, id):
            operation.land(position, data)

    def _place_data(self, peer: int, head: bytes, nbytes: int) -> Placement:
        _, id, position = wire.ANSWER.unpack(head)
        if (operation := self._operation(peer, id)) and (own := operation.place(position, nbytes)):
            return own, partial(self._on_ack, peer, wire.ID.pack(wire.ACK, id))
        buffer = np.empty(nbytes, np.uint8).data
        return buffer, partial(self._on_data, peer, head, buffer)

    def _on_refused(self, peer: int, head: bytes, reason: Payload) -> None:
        if operation := self._operation(peer, wire.ID.unpack_from(head)[1]):
            operation.fail(ValueError(bytes(reason).decode()))
