"""The collectives that only move values.

Labels go first, by routes with few messages, and small values inside them. That tells everyone
which values are large. Those follow as streams, straight into the arrays that the user will get.
"""

from __future__ import annotations

import marshal
from collections.abc import Callable, Sequence
from typing import Any, Final

import numpy as np

from pgas_transports.copy_engine import as_bytes

from . import schedules
from .collective import Algorithm, Collective, Steps
from .schedules import Step, Tree
from .values import ARRAY, NO_BODY, Array, Label, copy_of, kind_of, new_body, store, unwrap

Wrapped = tuple[Label, memoryview]

_WORTH_CUTTING: Final = 512 * 1024
"""The size from which a broadcast among three or more nodes is a scatter and an all-gather."""


def move_blocks(c: Collective, steps: Sequence[Step], n: int, flat: Array) -> Steps[None]:
    """Follow `steps`, whose parts are the `n` blocks of `flat`."""
    for to, give, source, take in steps:
        if source is not None:
            for span in schedules.spans(flat.size, n, take):
                c.streams.receive(source, as_bytes(flat[span]))
        if to is not None:
            for span in schedules.spans(flat.size, n, give):
                c.streams.send(to, as_bytes(flat[span]))
        yield from c.streams.finish()


def pass_down(c: Collective, tree: Tree, body: memoryview) -> Steps[None]:
    if tree.parent is not None:
        c.streams.receive(tree.parent, body)
        yield from c.streams.finish()
    for child in reversed(tree.children):
        c.streams.send(child, body)
    yield from c.streams.finish()


def broadcast(
    c: Collective, root: int, own: Wrapped | None, out: Any, into: Array | None
) -> Algorithm:
    """`into` is `out` as an array. At the root, it is `None` if it is the value itself."""
    topology, me = c.group.plan.topology, c.group.me
    tree = c.group.plan.tree(root)
    if own is not None:
        label, body = own
        payload: Any = marshal.dumps(label)
    else:
        assert tree.parent is not None
        payload = yield from c.take(tree.parent)
        label, body = marshal.loads(payload), NO_BODY
    for child in reversed(tree.children):
        c.post(child, payload)
    landed = out is not None and into is None
    if size := label[2]:
        if own is None:
            if into is not None and into.flags.c_contiguous and label[:2] == (ARRAY, kind_of(into)):
                body, landed = as_bytes(into), True
            else:
                body = new_body(size)
        if size >= _WORTH_CUTTING and len(topology.nodes) > 2:
            tree = schedules.node_tree(topology, me, root)
            if tree.parent is None:
                leaders = topology.leaders_from(root)
                steps = schedules.spreading(leaders, leaders.index(me))
                yield from move_blocks(c, steps, len(leaders), np.asarray(body))
        yield from pass_down(c, tree, body)
    if landed:
        return lambda: out
    if own is not None and out is None:
        body = copy_of(body)
    return lambda: store("broadcast", unwrap(label, body), out)


def gather(c: Collective, root: int, own: Wrapped) -> Algorithm:
    group = c.group
    parent, children = group.plan.tree(root)
    labels = {group.me: own[0]}
    for child in children:
        labels.update(marshal.loads((yield from c.take(child))))
    if parent is None:
        return (yield from _receive_all(c, [labels[rank] for rank in range(group.size)], own[1]))
    c.post(parent, marshal.dumps(labels))
    if own[1]:
        c.streams.send(root, own[1])
        yield from c.streams.finish()
    return None


def scatter(c: Collective, root: int, items: Sequence[Wrapped]) -> Algorithm:
    topology, me = c.group.plan.topology, c.group.me
    parent, children = c.group.plan.tree(root)
    if parent is None:
        labels = {rank: label for rank, (label, _) in enumerate(items)}
    else:
        labels = marshal.loads((yield from c.take(parent)))
    for child in reversed(children):
        below = schedules.subtree(topology, child, root)
        c.post(child, marshal.dumps({rank: labels[rank] for rank in below}))
    label = labels[me]
    if parent is None:
        _send_bodies(c, items)
        body = copy_of(items[me][1])
    elif body := new_body(label[2]):
        c.streams.receive(root, body)
    yield from c.streams.finish()
    return lambda: unwrap(label, body)


def all_gather(c: Collective, own: Wrapped, then: Callable[[list[Any]], Any] = list) -> Algorithm:
    group = c.group
    labels = [own[0]] * group.size
    for step in group.plan.sharing:
        yield from _move_labels(c, [step], labels)
    bodies = [
        copy_of(own[1]) if rank == group.me else new_body(label[2])
        for rank, label in enumerate(labels)
    ]
    if any(bodies):
        for to, give, source, take in group.plan.sharing:
            for rank in take:
                if source is not None and bodies[rank]:
                    c.streams.receive(source, bodies[rank])
            for rank in give:
                if to is not None and bodies[rank]:
                    c.streams.send(to, bodies[rank])
            yield from c.streams.finish()
    return lambda: then(list(map(unwrap, labels, bodies)))


def all_to_all(c: Collective, items: Sequence[Wrapped]) -> Algorithm:
    me, n = c.group.me, c.group.size
    labels = [items[(me + distance) % n][0] for distance in range(n)]
    for steps in c.group.plan.routing:
        yield from _move_labels(c, steps, labels)
    _send_bodies(c, items)
    by_source = [labels[(me - source) % n] for source in range(n)]
    return (yield from _receive_all(c, by_source, items[me][1]))


def _move_labels(c: Collective, steps: Sequence[Step], labels: list[Label]) -> Steps[None]:
    for to, give, _, _ in steps:
        if to is not None:
            c.post(to, marshal.dumps([labels[part] for part in give]))
    for _, _, source, take in steps:
        if source is not None:
            for part, label in zip(take, marshal.loads((yield from c.take(source))), strict=True):
                labels[part] = label


def _send_bodies(c: Collective, items: Sequence[Wrapped]) -> None:
    for rank, (_, body) in enumerate(items):
        if body and rank != c.group.me:
            c.streams.send(rank, body)


def _receive_all(c: Collective, labels: Sequence[Label], own: memoryview) -> Algorithm:
    """Each large value comes straight from the member whose it is."""
    me, n = c.group.me, c.group.size
    bodies = [NO_BODY] * n
    for distance in range(1, n):  # Each starts with another sender, so that none is crowded.
        source = (me - distance) % n
        if size := labels[source][2]:
            bodies[source] = new_body(size)
            c.streams.receive(source, bodies[source])
    bodies[me] = copy_of(own)
    yield from c.streams.finish()
    return lambda: list(map(unwrap, labels, bodies))
