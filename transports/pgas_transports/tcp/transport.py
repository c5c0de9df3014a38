"""The transport itself: its address, and the poll that drives everything else."""

from __future__ import annotations

import json
import os
import socket
from collections.abc import Mapping
from ipaddress import ip_interface

from pgas_transports import __version__
from pgas_transports.interface import Channel, Costs, JobInfo, Receiver, Transport, TransportError
from pgas_transports.tcp import network
from pgas_transports.tcp.connections import BACKLOG, Connections, Contact
from pgas_transports.tcp.handshake import listener_key, version_mismatch
from pgas_transports.tcp.link import Links
from pgas_transports.tcp.watcher import Watcher


class TcpTransport(Transport):
    """Non-blocking sockets under one epoll descriptor, connected when first opened."""

    costs = Costs(latency=8e-6, bandwidth=3e9)

    def __init__(self, job: JobInfo, receiver: Receiver) -> None:
        super().__init__(job, receiver)
        if job.spans_hosts:
            self._hosts = network.to_publish(network.interfaces(), job.interface)
        else:
            self._hosts = [ip_interface("127.0.0.1/8")]
        listener = _listen_on(self._hosts)
        self._port: int = listener.getsockname()[1]
        self._token = os.urandom(16)
        self._watcher = Watcher()
        self._links = Links(receiver, self._watcher)
        key = listener_key(job.secret, self._token)
        self._connections = Connections(job, self._links, listener, key)
        if type(self).poll is TcpTransport.poll:
            self.poll = self._links.poll  # type: ignore[method-assign]  # Spares a Python frame.

    @property
    def lanes(self) -> int:
        return self.job.lanes

    @property
    def address(self) -> bytes:
        card = {
            "version": __version__,
            "hosts": [str(host) for host in self._hosts],
            "port": self._port,
            "token": self._token.hex(),
        }
        return json.dumps(card).encode()

    def connect(self, addresses: Mapping[int, bytes]) -> None:
        contacts = {}
        routes: dict[tuple[str, ...], list[str]] = {}  # Worked out once for each host.
        for peer, address in addresses.items():
            card = json.loads(address)
            if card["version"] != __version__:
                mismatch = version_mismatch(card["version"], __version__)
                raise TransportError(f"rank {peer} cannot join: {mismatch}")
            hosts = tuple(card["hosts"])
            if hosts not in routes:
                routes[hosts] = network.to_call([ip_interface(h) for h in hosts], self._hosts)
            key = listener_key(self.job.secret, bytes.fromhex(card["token"]))
            contacts[peer] = Contact(routes[hosts], card["port"], key)
        self._connections.start(contacts)

    def open(self, peer: int, lane: int) -> Channel:
        return self._connections.open(peer, lane)

    def poll(self) -> bool:
        return self._links.poll()

    @property
    def busy(self) -> bool:
        return self._links.after_events is not None or bool(self._links.backlogged)

    def fileno(self) -> int:
        return self._watcher.epoll.fileno()

    def shutdown(self) -> None:
        self._links.after_events = self._leave_if_finished
        self._connections.leave()
        self._leave_if_finished()

    def _leave_if_finished(self) -> None:
        # Until then the listener is needed: a peer's call may win over one of ours.
        if not self._links.unfinished:
            self._links.after_events = None
            self._connections.stop_listening()

    def close(self) -> None:
        self._links.after_events = None
        self._connections.close()
        self._watcher.close()


def _listen_on(hosts: list[network.Address]) -> socket.socket:
    """Listen at a port of the kernel's choosing: on the only address, or else on all."""
    ipv6 = any(host.version == 6 for host in hosts)
    where = str(hosts[0].ip) if len(hosts) == 1 else ""
    try:
        listener = socket.create_server(
            (where, 0),
            family=socket.AF_INET6 if ipv6 else socket.AF_INET,
            backlog=BACKLOG,
            dualstack_ipv6=ipv6 and not where,
        )
    except OSError as error:
        raise TransportError(f"cannot listen on {where or 'this host'}: {error}") from error
    listener.setblocking(False)
    return listener
