"""A collective's large data, which goes straight to the place that its receiver has for it.

The receiver says READY for each body. A medium one need not wait for that, so long as its sender
has few such outstanding; if it comes before its place is known, it is buffered.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Final

import numpy as np

from pgas_transports import raw
from pgas_transports.copy_engine import as_bytes

from ..._comm.poller import Placement
from ..._comm.wire import WORD, Malformed
from . import schedules
from .messages import BODY, READY
from .schedules import Step, Tree

if TYPE_CHECKING:
    from .collective import Collective
    from .plan import Plan

_MEDIUM: Final = 256 * 1024
_MOST_UNASKED: Final = 16
_WORTH_CUTTING: Final = 512 * 1024
"""The size from which a broadcast among three or more nodes is a scatter and an all-gather."""

Key = tuple[int, int, int, int]
"""A team's id, a collective's number and signature, and the receiver."""


class EagerWindow:
    """The bodies that this rank has sent, and that their receivers have yet to ask for."""

    def __init__(self) -> None:
        self._unasked: list[Key] = []

    def admit(self, key: Key) -> bool:
        if len(self._unasked) == _MOST_UNASKED:
            return False
        self._unasked.append(key)
        return True

    def repay(self, key: Key) -> bool:
        """Whether this READY is for such a body."""
        if key not in self._unasked:
            return False
        self._unasked.remove(key)
        return True

    def forget(self, id: int, first: int) -> None:
        """A team's collectives have failed, from number `first` on."""
        self._unasked = [key for key in self._unasked if key[0] != id or key[1] < first]


class _Link:
    """With one peer. Each side numbers the bodies, since they may finish in any order."""

    def __init__(self) -> None:
        self.unsent: list[memoryview] = []
        self.sent = self.asked = self.credit = 0
        self.places: dict[int, memoryview] = {}
        self.buffered: dict[int, memoryview] = {}

    def is_busy(self) -> bool:
        return bool(self.unsent or self.places)


class Streams:
    def __init__(self, collective: Collective) -> None:
        self._collective = collective
        self._links: dict[int, _Link] = {}
        self.unfinished = self.unsent = 0

    def _link(self, peer: int) -> _Link:
        return self._links.get(peer) or self._links.setdefault(peer, _Link())

    def waits_for(self) -> list[int]:
        return [peer for peer in self._links if self._link(peer).is_busy()]

    def finish(self) -> Iterator[None]:
        while self.unfinished:
            yield

    def send(self, peer: int, body: memoryview) -> None:
        self.unfinished += 1
        self.unsent += 1
        link = self._link(peer)
        link.unsent.append(body)
        self._send_what_may_go(peer, link)

    def ready(self, peer: int) -> None:
        link = self._link(peer)
        link.credit += 1
        waited = self.unsent
        self._send_what_may_go(peer, link)
        if waited and not self.unsent and self.unfinished:
            self._collective.resume()

    def _send_what_may_go(self, peer: int, link: _Link) -> None:
        c = self._collective
        group = c.group
        while link.unsent:
            if link.credit:
                link.credit -= 1
            elif len(link.unsent[0]) > _MEDIUM or not group.engine.window.admit(
                (group.id, c.number, c.call.signature, peer)
            ):
                return
            head = c.header(BODY) + WORD.pack(link.sent)
            link.sent += 1
            self.unsent -= 1
            endpoint = group.endpoint(peer)
            body = link.unsent.pop(0)
            # A medium one follows its label on lane 0, so that it finds its place made.
            lane = endpoint.bulk_lane(c.number) if len(body) > _MEDIUM else 0
            endpoint.send_body(head, body, lane, self._one_less)

    def early(self, peer: int) -> memoryview | None:
        """The next body from `peer`, if it has come already. It can serve as its own place."""
        link = self._link(peer)
        return link.buffered.get(link.asked)

    def receive(self, peer: int, place: memoryview) -> None:
        link = self._link(peer)
        early = link.buffered.pop(link.asked, None)
        if early is None:
            self.unfinished += 1
            link.places[link.asked] = place
        elif early is not place:
            raw.copy(place, early)
        link.asked += 1
        c = self._collective
        c.group.endpoint(peer).send(c.header(READY))

    def place(self, peer: int, serial: int, nbytes: int) -> Placement | None:
        place = self._link(peer).places.pop(serial, None)
        if place is None:
            return None
        if len(place) != nbytes:
            raise Malformed(f"member {peer} sent a collective {nbytes} bytes that have no place")
        return place, self._one_less

    def arrived(self, peer: int, serial: int, buffer: memoryview) -> None:
        """A body that had no place when it began to arrive."""
        placement = self.place(peer, serial, len(buffer))
        if placement is None:
            self._link(peer).buffered[serial] = buffer
        else:
            raw.copy(placement[0], buffer)
            self.unfinished -= 1

    def _one_less(self) -> None:
        self.unfinished -= 1
        if not self.unfinished:
            self._collective.resume()


def move_blocks(streams: Streams, steps: Sequence[Step], n: int, flat: Any) -> Iterator[None]:
    """Follow `steps`, whose parts are the `n` blocks of the array `flat`."""
    for to, give, source, take in steps:
        if source is not None:
            for span in schedules.spans(flat.size, n, take):
                streams.receive(source, as_bytes(flat[span]))
        if to is not None:
            for span in schedules.spans(flat.size, n, give):
                streams.send(to, as_bytes(flat[span]))
        yield from streams.finish()


def pass_down(streams: Streams, tree: Tree, body: memoryview) -> Iterator[None]:
    if tree.parent is not None:
        streams.receive(tree.parent, body)
        yield from streams.finish()
    for child in reversed(tree.children):
        streams.send(child, body)
    yield from streams.finish()


def spread(streams: Streams, plan: Plan, me: int, root: int, body: memoryview) -> Iterator[None]:
    """Broadcast `body` among three or more nodes."""
    tree = plan.tree(root)
    if len(body) >= _WORTH_CUTTING:
        tree = plan.node_tree(root)
        if tree.parent is None:
            leaders = plan.topology.leaders_from(root)
            steps = schedules.spreading(leaders, leaders.index(me))
            yield from move_blocks(streams, steps, len(leaders), np.asarray(body))
    yield from pass_down(streams, tree, body)
