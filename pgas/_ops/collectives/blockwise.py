"""Reductions of large arrays, cut into blocks so that each member folds only its share.

Each element is folded on one rank and copied from there, so every rank gets the same bits.
"""

from __future__ import annotations

import marshal
from collections.abc import Sequence
from typing import Any, Final

import numpy as np

from pgas_transports import atomics
from pgas_transports.copy_engine import as_bytes

from . import schedules
from .board import CAPACITY, Board
from .collective import Algorithm, Collective, Steps
from .group import Group
from .movement import move_blocks, pass_down
from .operands import Numbers
from .values import Array, store

_LARGE: Final = 64 * 1024
"""The size from which an array is cut up, in a team that spans nodes."""
_PIECE: Final = 512 * 1024
"""How much a member folds at once: enough to hide the cost of a step, and little enough to stay in
cache."""
_MOST_SCRATCH: Final = 1 << 20


def suits(group: Group, nbytes: int, *, everyone: bool) -> bool:
    """Whether to cut up a reduction. Members agree, whether or not their nodes have boards."""
    return nbytes > CAPACITY if everyone and not group.plan.spans_nodes else nbytes >= _LARGE


def suits_scan(group: Group, nbytes: int) -> bool:
    return nbytes >= group.size * _PIECE // 2


@np.errstate(all="ignore")
def _fold(ufunc: np.ufunc, parts: Sequence[Array], out: Array) -> None:
    total = parts[0]
    for part in parts[1:]:
        total = ufunc(total, part, out=out)


def _copy(source: Array, dest: Array) -> None:
    atomics.copy(as_bytes(dest), as_bytes(source))


def _flat(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1)


def reduce(c: Collective, operand: Numbers, root: int | None, out: Any) -> Algorithm:
    """`reduce_one`, or with no root `reduce_all`."""
    group, array, ufunc = c.group, operand.array, operand.ufunc
    plan, me = group.plan, group.me
    tree = schedules.node_tree(plan.topology, me, root or 0)
    leads = tree.parent is None
    direct = type(out) is np.ndarray and out.dtype == array.dtype and out.flags.c_contiguous
    shaped = out if direct else np.empty(array.shape, array.dtype)
    source, result = _flat(array), shaped.reshape(-1)
    if direct and np.may_share_memory(source, result):
        if source.ctypes.data != result.ctypes.data:
            result[...] = source
        source = result

    if len(plan.mates) > 1:
        wanted = leads or (root is None and not plan.spans_nodes)
        if not (yield from _in_shared_memory(c, ufunc, source, result if wanted else None)):
            yield from _by_messages(c, plan.mates, ufunc, source, result, everyone=True)
        source = result
    if plan.spans_nodes:
        if leads:
            leaders = plan.topology.leaders_from(root or 0)
            yield from _by_messages(c, leaders, ufunc, source, result, everyone=root is None)
        if root is None:
            yield from pass_down(c, tree, as_bytes(result))
    elif source is not result:
        result[...] = source

    if root not in (None, me):
        return None
    return lambda: out if direct else store(c.call[0], shaped, out)


def _by_messages(
    c: Collective,
    ranks: Sequence[int],
    ufunc: np.ufunc,
    source: Array,
    result: Array,
    everyone: bool,
) -> Steps[None]:
    """A reduce-scatter among `ranks`; then an all-gather, or a gather to the first of them."""
    n, index = len(ranks), ranks.index(c.group.me)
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
            c.streams.receive(sender, as_bytes(arrival))
        for span in schedules.spans(result.size, n, give):
            c.streams.send(to, as_bytes(source[span]))
        yield from c.streams.finish()
        for span, arrival in zip(spans, arrivals, strict=True):
            _fold(ufunc, (source[span], arrival), result[span])
        source = result
    steps = schedules.backwards(steps) if everyone else schedules.collecting(ranks, index)
    yield from move_blocks(c, steps, n, result)


def _in_shared_memory(
    c: Collective, ufunc: np.ufunc, source: Array, result: Array | None
) -> Steps[bool]:
    """Reduce within the node, if there is room. Members without a `result` only contribute.

    A member's scratch has three parts, used in rotation, each with a cell for every other member.
    In each turn it gives out one chunk, folds its piece of the last, and collects the one before
    that. A piece is folded over the first cell given to it, whose cache lines have to come anyway.
    """
    board = c.group.board
    if board is None:
        return False
    board.queue.append(c)
    scratch = yield from _scratch(c, board)
    if not scratch:
        c.leave(board)
        return False
    n, me = len(scratch), board.index
    third = len(scratch[0]) // 3
    width = third // ((n - 1) * source.itemsize)
    strides = third, width * source.itemsize, source.itemsize
    cells = [np.ndarray((3, n - 1, width), source.dtype, room, 0, strides) for room in scratch]
    chunks = -(-source.size // (n * width))
    piece = -(-source.size // (n * chunks))

    def part(array: Array, chunk: int, member: int) -> Array:
        start = (chunk * n + member) * piece
        return array[start : start + piece]

    def cell(giver: int, folder: int, age: int, size: int) -> Array:
        return cells[giver][(board.turn - age) % 3, folder - (folder > giver), :size]

    others = [member for member in range(n) if member != me]
    for step in range(chunks + 2):
        if step >= 2 and result is not None:
            for member in others:
                place = part(result, step - 2, member)
                _copy(cell(0 if member else 1, member, 2, place.size), place)
        if step < chunks:
            for member in others:
                given = part(source, step, member)
                _copy(given, cell(me, member, 0, given.size))
        if 1 <= step <= chunks:
            own = part(source, step - 1, me)
            given_me = [own if m == me else cell(m, me, 1, own.size) for m in range(n)]
            folded = given_me[0 if me else 1]
            _fold(ufunc, given_me, folded)
            if result is not None:
                _copy(folded, part(result, step - 1, me))
        if step <= chunks:
            yield from c.meet(board)
    c.leave(board)
    return True


def _scratch(c: Collective, board: Board) -> Steps[list[memoryview]]:
    """Wait for the board. The first time, set up the members' scratch."""
    while board.queue[0] is not c:
        yield
    if board.scratch is None:
        size = 3 * min((len(board.heaps) - 1) * _PIECE, _MOST_SCRATCH)
        own = c.exchange.here.space.reserve(size)
        if own is not None:
            board.reserved.append(own)
        offsets = list(map(marshal.loads, (yield from c.meet(board, marshal.dumps(own)))))
        rooms = zip(board.heaps, offsets, strict=True)
        board.scratch = [] if None in offsets else [heap[at : at + size] for heap, at in rooms]
    return board.scratch


def scan(c: Collective, operand: Numbers, exclusive: bool) -> Algorithm:
    """A pipeline along the ranks, so that each receives and sends the array once."""
    me, last = c.group.me, c.group.size - 1
    source = _flat(operand.array)
    result = np.empty_like(source)
    length = _PIECE // source.itemsize
    for start in range(0, source.size, length):
        onward, here = source[start : start + length], result[start : start + length]
        if me:
            c.streams.receive(me - 1, as_bytes(here))
            yield from c.streams.finish()
            own, onward = onward, np.empty_like(here) if exclusive else here
            _fold(operand.ufunc, (here, own), onward)
        elif not exclusive:
            here[...] = onward
        if me < last:
            c.streams.send(me + 1, as_bytes(onward))
    yield from c.streams.finish()
    return None if exclusive and not me else lambda: result.reshape(operand.array.shape)
