"""Sending to one peer. Everything here needs the engine's lock."""

from __future__ import annotations

import marshal
from collections.abc import Callable

from pgas_transports.interface import Channel

from . import wire
from .loopback import nothing
from .poller import Poller
from .wire import Payload

_INLINE = wire.INLINE


class Lanes:
    """The channels to one peer, each opened on first use."""

    def __init__(
        self, poller: Poller, rank: int, count: int, open_lane: Callable[[int], Channel]
    ) -> None:
        self._poller = poller
        self.rank = rank
        self.lanes = count
        self._open = open_lane
        self._channels: list[Channel | None] = [None] * count
        self._send: Callable[[bytes], None] | None = None
        self.messages_sent = 0
        self.bytes_sent = 0
        self.bundling = False
        """While set, `send` gathers heads, which leave as one message in `send_bundle`."""
        self._bundle: list[bytes] = []
        self._bundle_bytes = 0

    def channel(self, lane: int) -> Channel:
        channel = self._channels[lane]
        if channel is None:
            channel = self._channels[lane] = self._open(lane)
        return channel

    def bulk_lane(self, serial: int) -> int:
        """The lane for something large: any but lane 0, if there is another."""
        return 1 + serial % (self.lanes - 1) if self.lanes > 1 else 0

    def send(self, head: bytes) -> None:
        """Send a head on lane 0."""
        if self.bundling:
            self._bundle.append(head)
            self._bundle_bytes += len(head)
            if self._bundle_bytes > _INLINE:
                self.send_bundle()
            return
        if self._send is None:
            self._send = self.channel(0).send
        self.messages_sent += 1
        self.bytes_sent += len(head)
        self._send(head)

    def send_bundle(self) -> None:
        """Send what has been gathered, if anything, and stop gathering."""
        self.bundling = False
        if self._bundle:
            heads, self._bundle, self._bundle_bytes = self._bundle, [], 0
            self.post(wire.KIND.pack(wire.BUNDLE), marshal.dumps(heads, wire.MARSHAL))

    def send_body(
        self, head: bytes, body: Payload, lane: int = 0, done: Callable[[], None] | None = None
    ) -> None:
        """Send `body` without copying it. It must not change until `done` is called."""
        self.messages_sent += 1
        self.bytes_sent += len(head) + len(body)
        self.channel(lane).send_body(head, memoryview(body), done or nothing)
        self._poller.wake_sleepers()  # What didn't fit needs polling.

    def post(self, header: bytes, payload: Payload) -> None:
        """Send, on lane 0, a payload that nobody will change."""
        if len(payload) <= _INLINE:
            self.send(header + payload)
        else:
            self.send_body(header, payload)
