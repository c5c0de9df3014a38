"""Telling a host that has gone from a rank that is merely busy.

The peer's kernel acknowledges packets whatever its process is doing, so the test is whether that
kernel has fallen silent. Keep-alive covers an idle connection. It pauses while data is waiting, and
the kernel then retries for a quarter of an hour, so `is_silent` covers that. TCP_USER_TIMEOUT would
not do: it also ends a connection whose receiver is alive but has left its window full.
"""

from __future__ import annotations

import socket
from struct import Struct

SILENCE_TIMEOUT = 30
"""Seconds of silence after which a host is taken to be gone."""

_TCP_INFO = Struct("B x B B 52x I")  # tcpi_state, _retransmits, _probes, _last_ack_recv
_SYN_SENT, _CLOSED = 2, 7
_SYN_RETRIES = 4  # 1 + 2 + 4 + 8 + 16 seconds.


def check_interval() -> int:
    """Seconds between probes of an idle connection, and between calls of `is_silent`."""
    return max(1, SILENCE_TIMEOUT // 6)


def keep_alive(sock: socket.socket) -> None:
    """Make `sock` fail if its other end falls silent while it connects or idles."""
    interval = check_interval()
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, interval)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, interval)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, SILENCE_TIMEOUT // interval - 1)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_SYNCNT, _SYN_RETRIES)


def is_silent(sock: socket.socket) -> bool:
    """Whether the other end has been asked repeatedly, with no answer for `SILENCE_TIMEOUT`."""
    info = sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
    state, retransmits, probes, quiet_ms = _TCP_INFO.unpack(info)
    if state in (_SYN_SENT, _CLOSED):  # The socket will report its own failure.
        return False
    # Probes of a full window come up to two minutes apart, so quiet alone proves nothing, and a
    # single probe may still be on its way.
    return bool(quiet_ms >= SILENCE_TIMEOUT * 1000 and max(retransmits, probes) >= 2)
