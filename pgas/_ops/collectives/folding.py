"""Barriers, and reductions whose values travel whole, in a logarithmic number of steps.

A member holds `parts`: payloads, in rank order, whose fold is what it knows so far. They are folded
only when they have to be sent, so the last fold is the one that makes the user's value.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from ..._comm.wire import Payload
from . import schedules
from .collective import Algorithm, Collective, Steps
from .group import Script
from .operands import Operand


def barrier(c: Collective) -> Algorithm:
    group, here = c.group, c.exchange.here
    board = group.board
    if board:
        board.queue.append(c)
    if here.unfinished:
        members = [end for end in here.unfinished if end.rank in group.ranks]
        yield from c.called_back(partial(here.when_flushed, members))
    if board:
        yield from c.meet(board)
        c.leave(board)
    yield from signal(c, group.script)
    return None


def signal(c: Collective, script: Script) -> Steps[None]:
    """A barrier of messages."""
    for sends, peer, _ in script:
        if not sends:
            yield from c.take(peer)
        else:
            c.post(peer, b"")


def _send(c: Collective, operand: Operand, parts: list[Payload], to: int) -> Steps[None]:
    if len(parts) > 1:
        parts[:] = [(yield from operand.fold(c, parts))]
    c.post(to, parts[0])


def _climb(
    c: Collective, operand: Operand, parts: list[Payload], tree: schedules.Tree
) -> Steps[None]:
    for child in tree.children:
        if len(parts) > 1:
            parts[:] = [(yield from operand.fold(c, parts))]
        parts.append((yield from c.take(child)))
    if tree.parent is not None:
        yield from _send(c, operand, parts, tree.parent)


def reduce_all(c: Collective, operand: Operand, out: Any) -> Algorithm:
    group = c.group
    plan = group.plan if operand.commutes else group.plan.ordered
    own = operand.payload()
    parts: list[Payload] = []
    if group.board and plan is group.plan:
        board = group.board
        board.queue.append(c)
        parts = yield from c.meet(board, own)
        c.leave(board)
        if parts and not plan.spans_nodes:
            return partial(operand.result, c.call[0], parts, out)
    parent, children = tree = plan.node_tree
    if not parts:
        parts = [own]
        yield from _climb(c, operand, parts, tree)
    if parent is not None:
        parts = [(yield from c.take(parent))]
    for to, source, replaces in plan.doubling:
        if to is not None:
            yield from _send(c, operand, parts, to)
        if source is not None:
            theirs = yield from c.take(source)
            if replaces:
                parts = [theirs]
            else:
                parts.insert(0 if source < group.me else len(parts), theirs)
    for child in reversed(children):
        yield from _send(c, operand, parts, child)
    return partial(operand.result, c.call[0], parts, out)


def reduce_one(c: Collective, operand: Operand, root: int, out: Any) -> Algorithm:
    group = c.group
    # Only the tree from rank 0 folds in rank order.
    plan, top = (group.plan, root) if operand.commutes else (group.plan.ordered, 0)
    parts = [operand.payload()]
    yield from _climb(c, operand, parts, plan.tree(top))
    if group.me != root:
        if group.me == top:
            yield from _send(c, operand, parts, root)
        return None
    if root != top:
        parts = [(yield from c.take(top))]
    return partial(operand.result, c.call[0], parts, out)


def scan(c: Collective, operand: Operand, exclusive: bool) -> Algorithm:
    me, n = c.group.me, c.group.size
    parts = [operand.payload()]
    # An exclusive scan is an inclusive one of all but the last, handed on to the next rank.
    scanned = n - exclusive
    for to, source in schedules.prefix(scanned, me) if me < scanned else ():
        if to is not None:
            yield from _send(c, operand, parts, to)
        if source is not None:
            parts.insert(0, (yield from c.take(source)))
    if exclusive:
        if me < scanned:
            yield from _send(c, operand, parts, me + 1)
        if not me:
            return None
        parts = [(yield from c.take(me - 1))]
    return partial(operand.result, c.call[0], parts, None)
