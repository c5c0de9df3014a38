"""What one member keeps for the collectives of one team."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Final

from ..._comm.engine import Engine
from . import schedules
from .board import Board
from .calls import Call, Site
from .schedules import Step, Topology, Tree

if TYPE_CHECKING:
    from .collective import Collective

WORLD: Final = 0
"""The id of the world's group."""

_REMEMBERED: Final = 16

Script = tuple[tuple[bool, int, int], ...]
"""A member's part in a barrier: whether it sends, and the peer's team and world rank."""


class Plan:
    """This member's schedules for one topology, each worked out once."""

    def __init__(self, topology: Topology, me: int) -> None:
        self.topology = topology
        self._me = me
        self.mates = topology.mates(me)
        self.node_tree = schedules.node_tree(topology, me, 0)
        self._trees: dict[int, Tree] = {}
        self.spans_nodes = len(topology.nodes) > 1
        leads = me == self.mates[0]
        self.doubling = schedules.doubling(topology.leaders, topology.node_of[me]) if leads else []

    def tree(self, root: int) -> Tree:
        if root not in self._trees:
            self._trees[root] = schedules.tree(self.topology, self._me, root)
        return self._trees[root]

    @cached_property
    def flat(self) -> Plan:
        """As if each rank were a node."""
        return Plan(Topology(range(self.topology.size)), self._me)

    @cached_property
    def ordered(self) -> Plan:
        """For an op that may not commute."""
        return self if self.topology.in_order else self.flat

    @cached_property
    def sharing(self) -> list[Step]:
        return schedules.sharing(self.topology, self._me)

    @cached_property
    def routing(self) -> list[list[Step]]:
        return schedules.routing(self.topology.size, self._me)


class Group:
    """Changed only under the engine's lock. Ranks are team ranks, except in `ranks`."""

    __slots__ = (
        "active",
        "board",
        "broken",
        "ended",
        "finished",
        "id",
        "me",
        "name",
        "plan",
        "ranks",
        "script",
        "size",
        "started",
    )

    def __init__(
        self, here: Engine, id: int, name: str, ranks: Sequence[int], offsets: Sequence[int | None]
    ) -> None:
        """`offsets` says where each member has reserved its part of a board, if it could."""
        self.id = id
        self.name = name
        self.ranks = ranks
        """The members' world ranks."""
        self.size = len(ranks)
        self.me = ranks.index(here.rank)
        self.plan = Plan(Topology(here.nodes[rank] for rank in ranks), self.me)
        self.started = 0
        """How many collectives this member has started: the number of the next."""
        self.active: dict[int, Collective] = {}
        self.finished: deque[tuple[int, Call, Site]] = deque(maxlen=_REMEMBERED)
        """The latest collectives, for naming them in a mismatch. Any may be missing."""
        self.ended = False
        """Whether the team has been destroyed, or its job left."""
        self.broken: tuple[int, str] | None = None
        """The number of the first collective that members disagreed on, and how."""

        mates = self.plan.mates
        found = [offset for mate in mates if (offset := offsets[mate]) is not None]
        self.board: Board | None = None
        if len(found) == len(mates) > 1:
            self.board = Board(here, [ranks[mate] for mate in mates], found)
        elif (unused := offsets[self.me]) is not None:
            here.space.release(unused)
        self.script = self.signals(met=self.board is not None)

    def signals(self, *, met: bool) -> Script:
        """With `met`, each node's members are known to have arrived."""
        if met and not self.plan.spans_nodes:
            return ()
        parent, children = self.plan.node_tree
        steps = [] if met else [*((False, child) for child in children), (True, parent)]
        steps.append((False, parent))
        for to, source, _ in self.plan.doubling:
            steps += (True, to), (False, source)
        steps += [(True, child) for child in children]
        return tuple((sends, peer, self.ranks[peer]) for sends, peer in steps if peer is not None)

    def fails(self, number: int) -> bool:
        """Whether that collective comes at or after a known mismatch."""
        return self.broken is not None and self.broken[0] <= number
