"""Chooses how to move each transfer. Selection is pure, and never changes a result.

Each protocol offers a cost line, `overhead + size * per_byte`, for each kind of transfer. The
cheapest line in each range of sizes gives a table of thresholds.
"""

from __future__ import annotations

import math
import sys
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from pgas_transports.interface import Costs, Transport

from .wire import INLINE

Name = Literal["direct", "short", "eager", "rendezvous", "pipeline"]

ANY_SIZE = sys.maxsize

FRAGMENT = 512 * 1024
"""The bytes in one piece of a pipelined transfer: packed, sent and unpacked while in cache."""

_EAGER_LIMIT = 1024 * 1024  # Eager data shares lane 0, where more would delay small messages.
_COPY = 1 / 25e9  # Seconds a byte: to copy dense data that is in cache,
_PACK = 1 / 4e9  # and to gather or scatter data that isn't dense.
_STEP = 2e-6  # Seconds of interpreter for one more buffer, body or fragment,
_PING = 20e-6  # and, at both ends together, for one more request and its answer.


class Key(NamedTuple):
    """What, besides size and endpoint, decides the cost of a transfer."""

    operation: Literal["put", "get"]
    dense: bool
    """Whether both sides are contiguous and of one dtype, so that nothing has to be packed."""
    buffered: bool = False
    """Whether the source must be free when the call returns."""


class Offer(NamedTuple):
    name: Name
    overhead: float
    per_byte: float
    limit: int = ANY_SIZE
    """The largest size that it can carry."""
    advised: int = ANY_SIZE
    """The largest size for which it is chosen unless the user asks for it."""

    def cost(self, size: int) -> float:
        return self.overhead + size * self.per_byte


class Row(NamedTuple):
    """`offer` is used from `start` up to the next row's."""

    start: int
    offer: Offer
    configured: bool


def offers(key: Key, costs: Costs | None) -> list[Offer]:
    """What each protocol would cost over a transport, or, without one, in shared memory."""
    if costs is None:
        return [Offer("direct", 0.1e-6, _COPY if key.dense else _PACK)]
    trip, wire = 2 * costs.latency, 1 / costs.bandwidth
    packing = 0.0 if key.dense else 2 * _PACK
    snapshot = _COPY if key.buffered else 0.0
    # A get's request is its handshake, but moving to a bulk lane was measured to cost it as much.
    handshake = _PING + (trip if key.operation == "put" else 0.0)
    # Two processes share a pipeline's work, so it runs at the pace of the busier one.
    overlapped = wire + (_COPY if key.dense else _PACK) + 4 * _STEP / FRAGMENT
    return [
        Offer("short", trip, wire + max(packing, _COPY) + 3 * _COPY, INLINE),
        Offer("eager", trip + _STEP, wire + max(packing, _COPY), advised=_EAGER_LIMIT),
        Offer("rendezvous", trip + handshake + 2 * _STEP, wire + packing + snapshot),
        Offer(
            "pipeline",
            trip + handshake + 4 * _STEP + FRAGMENT * packing / 2,
            overlapped + snapshot,
        ),
    ]


def choose(candidates: Sequence[Offer], thresholds: Mapping[str, int], size: int) -> Offer:
    """The protocol for `size` bytes.

    A configured protocol is used from its threshold up, and not below it; of several, the one with
    the highest threshold that `size` has reached. Otherwise the cheapest is used.
    """
    able = [offer for offer in candidates if size <= offer.limit]
    reached = [offer for offer in able if thresholds.get(offer.name, ANY_SIZE) <= size]
    if reached:
        return min(reached, key=lambda offer: (-thresholds[offer.name], offer.cost(size)))
    return min(
        able, key=lambda offer: (offer.name in thresholds, size > offer.advised, offer.cost(size))
    )


def build_table(candidates: Sequence[Offer], thresholds: Mapping[str, int]) -> list[Row]:
    """`choose` for every size, found by looking only where its answer can change."""
    edges = {0, *thresholds.values()}
    for offer in candidates:
        edges.update(bound + 1 for bound in (offer.limit, offer.advised))
        for rival in candidates:
            if offer.per_byte > rival.per_byte:
                crossing = (rival.overhead - offer.overhead) / (offer.per_byte - rival.per_byte)
                if 0 <= crossing < ANY_SIZE:
                    edges.update(range(math.floor(crossing), math.floor(crossing) + 3))
    rows: list[Row] = []
    for size in sorted(edge for edge in edges if edge < ANY_SIZE):
        offer = choose(candidates, thresholds, size)
        configured = thresholds.get(offer.name, ANY_SIZE) <= size
        if not rows or rows[-1][1:] != (offer, configured):
            rows.append(Row(size, offer, configured))
    return rows


KEYS = (
    *(Key("put", dense, buffered) for dense in (True, False) for buffered in (False, True)),
    *(Key("get", dense) for dense in (True, False)),
)


class Selector:
    """The tables of one kind of endpoint, behind one comparison and the last table used."""

    __slots__ = ("_costs", "_last", "_tables", "_thresholds", "shares_memory", "short_below")

    def __init__(self, costs: Costs | None, shares_memory: bool, thresholds: Mapping[str, int]):
        self._costs = costs
        self.shares_memory = shares_memory
        self._thresholds = thresholds
        self._tables: dict[tuple[str, bool, bool], tuple[list[int], list[Name]]] = {}
        self._last: tuple[object, list[int], list[Name]] = (None, [], [])
        self.short_below = min(self._short_below(key) for key in KEYS)
        """Under this size every table says `short`."""

    @classmethod
    def of(cls, transport: type[Transport] | None, thresholds: Mapping[str, int]) -> Selector:
        if transport is None:
            return cls(None, True, thresholds)
        return cls(transport.costs, transport.shares_memory, thresholds)

    def table(self, key: Key) -> list[Row]:
        return build_table(offers(key, self._costs), self._thresholds)

    def _short_below(self, key: Key) -> int:
        first, *rest = self.table(key)
        return rest[0].start if first.offer.name == "short" else 0

    def select(
        self, size: int, operation: Literal["put", "get"], dense: bool, buffered: bool = False
    ) -> Name:
        """The protocol for a transfer that has to go by message."""
        if size < self.short_below:
            return "short"
        key = operation, dense, buffered
        last, starts, names = self._last
        if key != last:
            if key not in self._tables:
                rows = self.table(Key(*key))
                self._tables[key] = [row.start for row in rows], [row.offer.name for row in rows]
            starts, names = self._tables[key]
            self._last = key, starts, names
        return names[bisect_right(starts, size) - 1]
