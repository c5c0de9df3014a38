"""Transports that each break one promise, to show that the conformance suite notices."""

import os

from tiny_transport import TinyTransport


class Reverses(TinyTransport):
    def open(self, peer, lane):
        link = super().open(peer, lane)
        link.send = lambda head: (link.enqueue(b"p", head), link.queue.rotate())
        return link


class ReleasesBodiesEarly(TinyTransport):
    def open(self, peer, lane):
        link = super().open(peer, lane)
        send_body = link.send_body
        link.send_body = lambda head, body, done: (send_body(head, body, None), done())
        return link


class SaysNoGoodbye(TinyTransport):
    def shutdown(self):
        pass


class Leaks(TinyTransport):
    def close(self):
        self.listener.detach()
        super().close()


class Crashes(TinyTransport):
    def poll(self):
        os._exit(7)
