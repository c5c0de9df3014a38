"""Several TCP transports in one process, so that a test decides exactly who polls when."""

import json
import socket
import time

from pgas_transports.interface import JobInfo
from pgas_transports.tcp import TcpTransport


class Recorder:
    """A receiver that keeps what it is given."""

    def __init__(self):
        self.got = []
        self.losses = []
        self.handlers = [lambda peer, head: self.got.append(head)] * 256

    def place(self, peer, head, nbytes):
        if nbytes > 1 << 30:
            raise ValueError(f"a body of {nbytes} bytes")
        body = bytearray(nbytes)
        return memoryview(body), lambda: self.got.append((head, body))

    def lost(self, peer, reason):
        self.losses.append((peer, reason))


class Rank(Recorder):
    def __init__(self, rank, size, secret=b"secret", **job):
        super().__init__()
        self.transport = TcpTransport(JobInfo(rank, size, secret, lanes=2, **job), self)
        self.card = json.loads(self.transport.address)
        self.open = self.transport.open

    def call(self):
        """A plain connection to this rank's listener."""
        return socket.create_connection(("127.0.0.1", self.card["port"]), timeout=20)


def introduce(ranks):
    addresses = [rank.transport.address for rank in ranks]
    for me, rank in enumerate(ranks):
        rank.transport.connect({peer: a for peer, a in enumerate(addresses) if peer != me})
    return ranks


def poll_until(condition, *ranks, deadline=30):
    end = time.monotonic() + deadline
    while not condition():
        assert time.monotonic() < end, [(rank.got[:5], rank.losses) for rank in ranks]
        if not any([rank.transport.poll() for rank in ranks]):  # noqa: C419
            time.sleep(0.0005)


def settle(*ranks):
    """Poll until nothing moves. Loopback delivers within the send, so nothing is on its way."""
    while any([rank.transport.poll() for rank in ranks]):  # noqa: C419
        pass
