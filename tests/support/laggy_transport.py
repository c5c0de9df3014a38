"""TCP with two lanes, one of them slow, so that later messages reliably overtake earlier ones.

LAGGY_LANE chooses the slow lane (default 1), and LAGGY_SEED its delays. Each channel stays in
order, so whatever goes wrong over this transport is a fault of the layer above.
"""

import dataclasses
import os
import random
import time
from collections import deque
from functools import partial

from pgas_transports.tcp import TcpTransport

DELAYS = (0.005, 0.015)


class SlowChannel:
    def __init__(self, channel, seed):
        self.held = deque()
        self._channel = channel
        self._random = random.Random(seed)

    def send(self, head):
        self._hold(partial(self._channel.send, head))

    def send_body(self, head, body, done):
        self._hold(partial(self._channel.send_body, head, body, done))

    def _hold(self, send):
        self.held.append((time.monotonic() + self._random.uniform(*DELAYS), send))

    def release(self, now):
        moved = False
        while self.held and self.held[0][0] <= now:
            self.held.popleft()[1]()
            moved = True
        return moved


class LaggyTransport(TcpTransport):
    max_sleep = 0.001

    def __init__(self, job, receiver):
        super().__init__(dataclasses.replace(job, lanes=2), receiver)
        self._slow_lane = int(os.environ.get("LAGGY_LANE", "1"))
        self._seed = os.environ.get("LAGGY_SEED", "0")
        self._slow_channels = []
        self._shutdown_is_held = False

    def open(self, peer, lane):
        channel = super().open(peer, lane)
        if lane == self._slow_lane:
            channel = SlowChannel(channel, f"{self._seed} {self.job.rank} {peer}")
            self._slow_channels.append(channel)
        return channel

    def poll(self):
        now = time.monotonic()
        moved = False
        for channel in self._slow_channels:
            moved |= channel.release(now)
        if self._shutdown_is_held and not self._holds_messages():
            self._shutdown_is_held = False
            super().shutdown()
        return super().poll() or moved

    def _holds_messages(self):
        return any(channel.held for channel in self._slow_channels)

    @property
    def busy(self):
        return self._shutdown_is_held or self._holds_messages() or super().busy

    def shutdown(self):
        self._shutdown_is_held = True
