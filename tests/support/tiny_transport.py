"""A whole transport on one page, written against the public interface alone.

Every pair of ranks has a Unix socket that keeps packets whole. A packet's first byte is its kind.
"""

import hmac
import os
import select
import socket
from collections import deque

from pgas_transports.interface import MAX_HEAD, Costs, Transport, TransportError

PLAIN, OPENING, PIECE, GOODBYE = b"p", b"o", b"b", b"g"


class Link:
    def __init__(self, transport, peer, sock):
        self.transport, self.peer, self.sock = transport, peer, sock
        self.queue = deque()  # Of (kind, data, what to call once it is sent).
        self.rest = self.landed = None  # Of the body that is arriving.
        self.open = True
        sock.setblocking(False)
        transport.epoll.register(sock, select.EPOLLIN)

    def send(self, head):
        self.enqueue(PLAIN, head)

    def send_body(self, head, body, done):
        self.enqueue(OPENING, len(body).to_bytes(8) + head)
        for start in range(0, len(body), MAX_HEAD):
            self.enqueue(PIECE, body[start : start + MAX_HEAD])
        self.enqueue(PIECE, b"", done)

    def enqueue(self, kind, data, done=None):
        if self.open and not self.queue:
            self.transport.epoll.modify(self.sock, select.EPOLLIN | select.EPOLLOUT)
        self.queue.append((kind, data, done))

    def write(self):
        kind, data, done = self.queue[0]
        try:
            if self.open or kind == GOODBYE:  # A peer that has said its own may still be polling.
                self.sock.sendmsg([kind, data], [], socket.MSG_NOSIGNAL)
        except BlockingIOError:
            return False
        except ConnectionError:
            pass  # `read` finds out whether the peer said goodbye.
        self.queue.popleft()
        if self.open and not self.queue:
            self.transport.epoll.modify(self.sock, select.EPOLLIN)
        if done:
            done()
        return True

    def read(self):
        try:
            packet = self.sock.recv(MAX_HEAD + 9)
        except BlockingIOError:
            return False
        except ConnectionResetError:
            return True  # The peer left packets unread. Those that it sent are still to come.
        receiver, kind, data = self.transport.receiver, packet[:1], packet[1:]
        if kind == PLAIN:
            receiver.handlers[data[0]](self.peer, data)
        elif kind == OPENING:
            try:
                place = receiver.place(self.peer, data[8:], int.from_bytes(data[:8]))
            except ValueError as error:
                self.end(f"it sent a malformed message: {error}")
            else:
                self.rest, self.landed = place
        elif kind == PIECE and data:
            self.rest[: len(data)] = data
            self.rest = self.rest[len(data) :]
        elif kind == PIECE:
            landed, self.rest, self.landed = self.landed, None, None
            landed()
        else:
            self.end(None if kind == GOODBYE else "its socket closed")
        return True

    def end(self, complaint):
        self.open = False
        self.transport.epoll.unregister(self.sock)
        if complaint:
            self.transport.receiver.lost(self.peer, complaint)


class TinyTransport(Transport):
    costs = Costs(latency=10e-6, bandwidth=1e9)

    def __init__(self, job, receiver):
        super().__init__(job, receiver)
        self.epoll = select.epoll()
        self.links = {}
        self.listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.listener.bind(b"\0tiny-" + os.urandom(16).hex().encode())
        self.listener.listen(job.size)
        self.listener.settimeout(30)

    @property
    def address(self):
        return self.listener.getsockname()

    def proof(self, caller, address):
        return hmac.digest(self.job.secret, b"%d %b" % (caller, address), "sha256")

    def connect(self, addresses):
        me = self.job.rank
        for peer in (peer for peer in addresses if peer < me):
            sock = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            sock.connect(addresses[peer])
            sock.send(me.to_bytes(4) + self.proof(me, addresses[peer]))
            self.links[peer] = Link(self, peer, sock)
        while len(self.links) < len(addresses):
            sock, _ = self.listener.accept()
            hello = sock.recv(36)
            peer = int.from_bytes(hello[:4])
            if not hmac.compare_digest(hello[4:], self.proof(peer, self.address)):
                sock.close()
                raise TransportError("a caller does not know the job's secret")
            self.links[peer] = Link(self, peer, sock)

    def open(self, peer, lane):
        return self.links[peer]

    def poll(self):
        moved = False
        for link in self.links.values():
            for _ in range(64):
                wrote = bool(link.queue) and link.write()
                if not (link.open and link.read()) and not wrote:
                    break
                moved = True
        return moved

    @property
    def busy(self):
        return any(link.queue for link in self.links.values())

    def fileno(self):
        return self.epoll.fileno()

    def shutdown(self):
        for link in self.links.values():
            link.enqueue(GOODBYE, b"")

    def close(self):
        for resource in (self.epoll, self.listener, *(link.sock for link in self.links.values())):
            resource.close()
