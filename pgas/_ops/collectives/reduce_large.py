"""Reductions of large arrays, cut into blocks so that each member folds only its share.

Each element is folded on one rank and copied from there, so every rank gets the same bits.
"""

from __future__ import annotations

import marshal
from collections.abc import Sequence
from typing import Any, Final

import numpy as np

from pgas_transports import raw
from pgas_transports.copy_engine import as_bytes

from ..._raw.collectives import Fold
from . import schedules
from .collective import Collective, Group, Routine
from .schedules import Tree
from .slots import CAPACITY, SharedSlots
from .streams import Streams, move_blocks, pass_down
from .values import Array, is_like, store

_LARGE: Final = 64 * 1024
"""The size from which an array is cut up, in a team that spans nodes."""
_PIECE: Final = 512 * 1024
"""How much a member folds at once: enough to hide the cost of a step, and little enough to stay in
cache."""
_MOST_SCRATCH: Final = 1 << 20
_FEW_NODES: Final = 4
"""Up to here, the root of a tree receives no more than it would of blocks, and in fewer steps."""


def suits(group: Group, name: str, nbytes: int) -> bool:
    """Whether to cut up a reduction. Members agree, whether or not their nodes have slots."""
    if "scan" in name:
        return nbytes >= group.size * _PIECE // 2
    if name == "reduce_all" and not group.plan.spans_nodes:
        return nbytes > CAPACITY
    return nbytes >= _LARGE


class LargeReduction(Collective):
    def __init__(self, array: Array, fold: Fold, out: Any, into: Any) -> None:
        """`into` is `out` as an array."""
        self._source, self._fold, self._out, self._into = array.ravel(), fold, out, into
        self._total = into if is_like(into, array) else np.empty(array.shape, array.dtype)

    def routine(self) -> Routine:
        name, root = self.call.terms[:2]
        source, result = self._source, self._total.ravel()
        if "scan" in name:
            return _scan(self, self._fold, source, result, exclusive=name != "scan")
        if raw.overlap(source, result):
            if source.ctypes.data != result.ctypes.data:
                result[...] = source
            source = result
        return _reduce(self, self._fold, source, result, root)

    def result(self) -> Any:
        if self._out is None:
            return self._total
        if self._total is not self._into:
            store(self.call.name, self._total, self._into)
        return self._out


def _reduce(c: Collective, fold: Fold, source: Array, result: Array, root: int | None) -> Routine:
    """`reduce_one`, or with no root `reduce_all`."""
    plan, slots = c.group.plan, c.group.slots
    tree = plan.node_tree(root or 0)
    leads = tree.parent is None
    if len(plan.mates) > 1:
        if slots is not None and not slots.scratch:
            yield from _reserve_scratch(c, slots)
        if slots is not None and slots.scratch:
            wanted = leads or (root is None and not plan.spans_nodes)
            yield from _in_scratch(c, slots, fold, source, result if wanted else None)
            c.leave_slots()
        else:
            c.leave_slots()
            yield from _by_messages(c, plan.mates, fold, source, result, everyone=True)
        source = result
    if plan.spans_nodes:
        if leads:
            leaders = plan.topology.leaders_from(root or 0)
            if root is not None and len(leaders) <= _FEW_NODES:
                among = schedules.binomial(leaders, leaders.index(c.group.me))
                yield from _by_tree(c.streams(), among, fold, source, result)
            else:
                yield from _by_messages(c, leaders, fold, source, result, everyone=root is None)
        if root is None and len(plan.mates) > 1:
            yield from pass_down(c.streams(), tree, as_bytes(result))
    elif source is not result:
        result[...] = source


def _by_tree(streams: Streams, tree: Tree, fold: Fold, source: Array, result: Array) -> Routine:
    """Whole arrays go up `tree`, whose root ends with the result."""
    for child in tree.children:
        arrival = np.empty_like(result) if source is result else result
        streams.receive(child, as_bytes(arrival))
        yield from streams.finish()
        fold.into(result, (source, arrival))
        source = result
    if tree.parent is not None:
        streams.send(tree.parent, as_bytes(source))
        yield from streams.finish()


def _by_messages(
    c: Collective,
    ranks: Sequence[int],
    fold: Fold,
    source: Array,
    result: Array,
    everyone: bool,
) -> Routine:
    """A reduce-scatter among `ranks`; then an all-gather, or a gather to the first of them."""
    n, index = len(ranks), ranks.index(c.group.me)
    streams = c.streams()
    steps = schedules.halving(ranks, index)
    if source is not result and n % 2:  # The one block that the first step leaves alone.
        for span in schedules.spans(result.size, n, [index + n // 2]):
            result[span] = source[span]
    for to, give, sender, take in steps:
        assert to is not None
        assert sender is not None
        spans = schedules.spans(result.size, n, take)
        arrivals = [np.empty_like(result[s]) if source is result else result[s] for s in spans]
        for arrival in arrivals:
            streams.receive(sender, as_bytes(arrival))
        for span in schedules.spans(result.size, n, give):
            streams.send(to, as_bytes(source[span]))
        yield from streams.finish()
        for span, arrival in zip(spans, arrivals, strict=True):
            fold.into(result[span], (source[span], arrival))
        source = result
    steps = schedules.backwards(steps) if everyone else schedules.collecting(ranks, index)
    yield from move_blocks(streams, steps, n, result)


def _in_scratch(
    c: Collective, slots: SharedSlots, fold: Fold, source: Array, result: Array | None
) -> Routine:
    """Reduce within the node. Members without a `result` only contribute.

    A member's scratch has three parts, used in rotation, each with a cell for every other member.
    In each turn it gives out one chunk, folds its piece of the last, and collects the one before
    that. A piece is folded over the first cell given to it, whose cache lines have to come anyway.
    """
    while slots.holder is not c:
        yield
    scratch = slots.scratch
    assert scratch is not None
    n, me, itemsize = len(scratch), slots.index, source.itemsize
    third = len(scratch[0]) // 3
    width = third // ((n - 1) * itemsize) * itemsize
    chunks = -(-source.nbytes // (n * width))
    piece = -(-source.size // (n * chunks)) * itemsize

    def part(array: Array, chunk: int, member: int) -> Array:
        start = (chunk * n + member) * piece // itemsize
        return array[start : start + piece // itemsize]

    def cell(giver: int, folder: int, age: int, size: int) -> Array:
        start = (slots.turn - age) % 3 * third + (folder - (folder > giver)) * width
        room: Array = scratch[giver][start : start + size]
        return room

    others = [member for member in range(n) if member != me]
    for step in range(chunks + 2):
        if step >= 2 and result is not None:
            for member in others:
                place = part(result, step - 2, member)
                raw.copy(place, cell(0 if member else 1, member, 2, place.nbytes))
        if step < chunks:
            for member in others:
                given = part(source, step, member)
                raw.copy(cell(me, member, 0, given.nbytes), given)
        if 1 <= step <= chunks:
            own = part(source, step - 1, me)
            given_me = [own if m == me else cell(m, me, 1, own.nbytes) for m in range(n)]
            folded = given_me[0 if me else 1]
            fold.into(folded, given_me)
            if result is not None:
                raw.copy(part(result, step - 1, me), folded)
        while step <= chunks and not c.meet(b""):
            yield


def _reserve_scratch(c: Collective, slots: SharedSlots) -> Routine:
    """Set up the members' scratch, unless an earlier collective turns out to have tried."""
    while slots.holder is not c:
        yield
    if slots.scratch is None:
        size = 3 * min((len(slots.heaps) - 1) * _PIECE, _MOST_SCRATCH)
        own = c.group.here.space.reserve(size)
        if own is not None:
            slots.reserved.append(own)
        while not c.meet(marshal.dumps(own)):
            yield
        offsets = list(map(marshal.loads, slots.read(marshal.dumps(own)) or ()))
        rooms = zip(slots.heaps, offsets, strict=True)
        slots.scratch = [] if None in offsets else [heap[at : at + size] for heap, at in rooms]


def _scan(c: Collective, fold: Fold, source: Array, result: Array, exclusive: bool) -> Routine:
    """A pipeline along the ranks, so that each receives and sends the array once."""
    me, last, streams = c.group.me, c.group.size - 1, c.streams()
    length = _PIECE // source.itemsize
    for start in range(0, source.size, length):
        onward, here = source[start : start + length], result[start : start + length]
        if me:
            streams.receive(me - 1, as_bytes(here))
            yield from streams.finish()
            own, onward = onward, np.empty_like(here) if exclusive else here
            fold.into(onward, (here, own))
        if me < last:
            streams.send(me + 1, as_bytes(onward))
        if not (me or exclusive):
            here[...] = onward
    yield from streams.finish()
