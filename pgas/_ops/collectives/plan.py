"""One member's steps in each kind of collective, worked out once for a team.

A step is an action, a peer and an argument. A collective holds `parts`, which are labels. In a
reduction they are in rank order, and their fold is what the member knows so far; they are folded
only when they must be, so the last fold is the one that makes the user's value. In a collective
that only moves values, each item has its index, and arguments are tuples of those.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, Final

from . import schedules
from .schedules import Topology, Tree

Step = tuple[int, int, Any]
Schedule = tuple[Step, ...]

FLUSH: Final = 0
"""Wait for this rank's one-sided operations to members."""
MEET: Final = 1
"""Post part `peer`, if not -1, in the slots. If all fitted, hold them and skip `argument` steps."""
SIGNAL: Final = 2
AWAIT_SIGNAL: Final = 3
SEND: Final = 4
"""Fold the parts into one, and send it."""
APPEND: Final = 5
PREPEND: Final = 6
REPLACE: Final = 7
GIVE: Final = 8
"""Send labels."""
TAKE: Final = 9
ARRANGE: Final = 10
"""Reorder the labels."""
RUN: Final = 11
"""Run the collective's own routine to its end."""
SEND_BODIES: Final = 12
"""Those of this member's own items. From here on, actions concern large items only."""
RELAY_BODIES: Final = 13
"""Its own, or those that it has received."""
RECEIVE_BODIES: Final = 14
KEEP_BODIES: Final = 15
"""Copy this member's own, for its result."""
AWAIT_BODIES: Final = 16

_AWAIT: Final[Step] = AWAIT_BODIES, 0, ()


def _each(action: int, peers: Iterable[int | None], argument: Any = None) -> list[Step]:
    return [(action, peer, argument) for peer in peers if peer is not None]


def _climb(tree: Tree) -> list[Step]:
    return _each(APPEND, tree.children) + _each(SEND, [tree.parent])


class Plan:
    def __init__(self, topology: Topology, me: int, has_slots: bool) -> None:
        self.topology = topology
        self._me = me
        self._has_slots = has_slots
        self.mates = topology.mates(me)
        self.spans_nodes = len(topology.nodes) > 1
        leads = me == self.mates[0]
        self._doubling = schedules.doubling(topology.leaders, topology.node_of[me]) if leads else []
        self._node_trees: dict[int, Tree] = {}

    def node_tree(self, root: int) -> Tree:
        if root not in self._node_trees:
            self._node_trees[root] = schedules.node_tree(self.topology, self._me, root)
        return self._node_trees[root]

    def tree(self, root: int) -> Tree:
        return schedules.tree(self.topology, self._me, root)

    @cached_property
    def _ordered(self) -> Plan:
        """For an op that may not commute: if need be, as if each rank were a node."""
        if self.topology.in_order:
            return self
        return Plan(Topology(range(self.topology.size)), self._me, has_slots=False)

    def steps(self, name: str, root: Any, commutes: bool = False) -> Schedule:
        match name:
            case "barrier":
                meet = [(MEET, -1, 0)] if self._has_slots else []
                return (FLUSH, 0, None), *meet, *self.signals(met=self._has_slots)
            case "reduce_all":
                return self.reduce_all(commutes)
            case "reduce_one":
                return self._reduce_one(root, commutes)
            case "scan" | "exclusive scan":
                return self._scan(exclusive=name != "scan")
            case "broadcast":
                return self._broadcast(root)
            case "gather":
                return self._gather(root)
            case "scatter":
                return self._scatter(root)
            case "all_to_all" | "reduce_scatter":
                return self._all_to_all()
            case _:
                return self._all_gather()

    def signals(self, *, met: bool) -> Schedule:
        """A barrier of messages. With `met`, each node's members are known to have arrived."""
        if met and not self.spans_nodes:
            return ()
        parent, children = self.node_tree(0)
        steps = [] if met else _each(AWAIT_SIGNAL, children) + _each(SIGNAL, [parent])
        steps += _each(AWAIT_SIGNAL, [parent])
        for to, source, _ in self._doubling:
            steps += _each(SIGNAL, [to]) + _each(AWAIT_SIGNAL, [source])
        return *steps, *_each(SIGNAL, children)

    def reduce_all(self, commutes: bool) -> Schedule:
        if not commutes and self._ordered is not self:
            return self._ordered.reduce_all(commutes)
        parent, children = tree = self.node_tree(0)
        up, rest = _climb(tree), _each(REPLACE, [parent])
        for to, source, replaces in self._doubling:
            rest += _each(SEND, [to])
            if source is not None:
                action = REPLACE if replaces else PREPEND if source < self._me else APPEND
                rest += _each(action, [source])
        rest += _each(SEND, reversed(children))
        if not self._has_slots:
            return *up, *rest
        return (MEET, 0, len(up if self.spans_nodes else up + rest)), *up, *rest

    def _reduce_one(self, root: int, commutes: bool) -> Schedule:
        # Only the tree from rank 0 folds in rank order.
        plan, top = (self, root) if commutes else (self._ordered, 0)
        steps = _climb(plan.tree(top))
        if root != top and self._me in (root, top):
            steps += _each(SEND, [root]) if self._me == top else _each(REPLACE, [top])
        return tuple(steps)

    def _scan(self, exclusive: bool) -> Schedule:
        # An exclusive scan is an inclusive one of all but the last, handed on to the next rank.
        me, scanned = self._me, self.topology.size - exclusive
        steps = []
        for to, source in schedules.prefix(scanned, me) if me < scanned else ():
            steps += _each(SEND, [to]) + _each(PREPEND, [source])
        if exclusive:
            steps += _each(SEND, [me + 1] if me < scanned else [])
            steps += _each(REPLACE, [me - 1] if me else [])
        return tuple(steps)

    def _broadcast(self, root: int) -> Schedule:
        parent, children = self.tree(root)
        below = children[::-1]
        labels = _each(TAKE, [parent], (0,)) + _each(GIVE, below, (0,))
        if len(self.topology.nodes) > 2:
            return *labels, (RUN, 0, None)
        if parent is None:
            return *labels, *_each(SEND_BODIES, below, (0,)), (KEEP_BODIES, 0, (0,)), _AWAIT
        onward = _each(RELAY_BODIES, below, (0,))
        return *labels, (RECEIVE_BODIES, parent, (0,)), _AWAIT, *onward, _AWAIT

    def _subtree(self, top: int, root: int) -> tuple[int, ...]:
        return tuple(schedules.subtree(self.topology, top, root))

    def _direct(self, action: int, direction: int) -> list[Step]:
        """With each other member, for its item. Each starts with another, so none is crowded."""
        n = self.topology.size
        peers = ((self._me + direction * distance) % n for distance in range(1, n))
        return [(action, peer, (peer,)) for peer in peers]

    def _gather(self, root: int) -> Schedule:
        me, (parent, children) = self._me, self.tree(root)
        labels = [(TAKE, child, self._subtree(child, root)) for child in children]
        if parent is None:
            return *labels, *self._direct(RECEIVE_BODIES, -1), (KEEP_BODIES, 0, (me,)), _AWAIT
        return *labels, (GIVE, parent, self._subtree(me, root)), (SEND_BODIES, root, (me,)), _AWAIT

    def _scatter(self, root: int) -> Schedule:
        me, (parent, children) = self._me, self.tree(root)
        labels = [(GIVE, child, self._subtree(child, root)) for child in reversed(children)]
        if parent is None:
            return *labels, *self._direct(SEND_BODIES, 1), (KEEP_BODIES, 0, (me,)), _AWAIT
        own = TAKE, parent, self._subtree(me, root)
        return own, *labels, (RECEIVE_BODIES, root, (me,)), _AWAIT

    def _all_gather(self) -> Schedule:
        me = self._me
        labels: list[Step] = []
        bodies: list[Step] = []
        for to, give, source, take in schedules.sharing(self.topology, me):
            labels += _each(GIVE, [to], tuple(give)) + _each(TAKE, [source], tuple(take))
            bodies += _each(RECEIVE_BODIES, [source], tuple(take))
            bodies += [*_each(RELAY_BODIES, [to], tuple(give)), _AWAIT]
        bodies.insert(bodies.index(_AWAIT) if bodies else 0, (KEEP_BODIES, 0, (me,)))
        meet = [(MEET, me, len(labels))] if self._has_slots and not self.spans_nodes else []
        return *meet, *labels, *bodies

    def _all_to_all(self) -> Schedule:
        me, n = self._me, self.topology.size

        def indices(distances: Sequence[int]) -> tuple[int, ...]:
            return tuple((me + distance) % n for distance in distances)

        labels: list[Step] = []
        for hops in schedules.routing(n, me):
            labels += [step for hop in hops for step in _each(GIVE, [hop.to], indices(hop.give))]
            labels += [s for hop in hops for s in _each(TAKE, [hop.source], indices(hop.take))]
        by_source = ARRANGE, 0, indices([me - source for source in range(n)])
        bodies = self._direct(RECEIVE_BODIES, -1) + self._direct(SEND_BODIES, 1)
        return *labels, by_source, *bodies, (KEEP_BODIES, 0, (me,)), _AWAIT
