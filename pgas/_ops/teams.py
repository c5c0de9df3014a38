"""Teams: ordered sets of ranks, each with its own sequence of collectives."""

from __future__ import annotations

import enum
import numbers
from collections.abc import Hashable, Iterator
from hashlib import blake2b
from typing import Any, SupportsIndex

from .._async import notifier
from .._async.future import Future
from .._comm.engine import Engine, checked_rank, opened
from .._comm.registry import Name, Registry
from .collectives import colors, gather_scatter, starting, values
from .collectives.collective import Group
from .collectives.engine import CollectiveEngine
from .collectives.starting import enter, group_of, require_master

_LISTED = 8


class Attr(enum.Flag):
    """What was worked out about a team or window when it was made, so that no call has to."""

    __module__ = "pgas"

    WORLD_RANKS = enum.auto()
    """It is the world, or a duplicate of it: its ranks need no translation."""
    SHARED_MEMORY = enum.auto()
    """Every member is local."""
    NO_LOCKS = enum.auto()
    """The window was allocated with `no_locks=True`."""
    UNORDERED_ACCUMULATES = enum.auto()
    """The window was allocated with `ordered_accumulates=False`."""


class Team:
    """An ordered set of ranks. Teams come from `world()`, `local_team()`, `split` and `dup`.

    In an RPC, a team arrives as the target's own instance.
    """

    __module__ = "pgas"
    __slots__ = ("__weakref__", "_attrs", "_group", "_index", "_members", "_name", "_registry")

    _attrs: Attr
    _group: Group
    _index: dict[int, int] | None
    """Team ranks by world rank; `None` where they are the same."""
    _members: int
    """A bit for each world rank that is one."""
    _name: Name
    _registry: Registry

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("a Team is not constructed directly; use `await pgas.world().split(color)`")

    @classmethod
    def _make(cls, registry: Registry, name: Name, group: Group, *, worldly: bool) -> Team:
        team = cls.__new__(cls)
        team._registry, team._name, team._group = registry, name, group
        team._index = None if worldly else {rank: index for index, rank in enumerate(group.ranks)}
        team._members = -1 if worldly else sum(1 << rank for rank in group.ranks)
        team._attrs = Attr.WORLD_RANKS if worldly else Attr(0)
        if not group.plan.spans_nodes:
            team._attrs |= Attr.SHARED_MEMORY
        registry.settle(name, team)
        return team

    def __repr__(self) -> str:
        group = self._group
        state = "ended" if group.ended else f"member {group.me} of {group.size}"
        return f"<pgas.Team: {group.name}, {state}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._registry.reduce(self._name, self._members)

    @property
    def attrs(self) -> Attr:
        """`WORLD_RANKS` and `SHARED_MEMORY`, where they hold."""
        return self._attrs

    def rank_me(self) -> int:
        """This process's rank in the team."""
        return self._group.me

    def rank_n(self) -> int:
        """The number of members."""
        return self._group.size

    def __len__(self) -> int:
        return self._group.size

    def __iter__(self) -> Iterator[int]:
        """The members' world ranks."""
        return iter(self._group.ranks)

    def __getitem__(self, rank: SupportsIndex) -> int:
        """The world rank of member `rank`."""
        return self._group.ranks[checked_rank("team[rank]", rank, self._group.size, "team")]

    def from_world(self, rank: SupportsIndex) -> int | None:
        """The team rank of a world rank; `None` if that is not a member."""
        size = world()._group.size
        index = checked_rank("from_world", rank, size)
        return index if self._index is None else self._index.get(index)

    def split(self, color: Hashable, key: float = 0) -> Future[Any]:
        """Collective. A future of the team of those that gave an equal `color`.

        They are ordered by `key`, then by their rank here. A `color` of `None` gives `None`.
        """
        if not isinstance(key, numbers.Real):
            raise TypeError(f"split needs a number as its key, not {key!r}")
        colors.require_color(color)
        return self._derive("split", color, key)

    def dup(self) -> Future[Team]:
        """Collective. A future of a team of the same ranks, whose collectives are independent."""
        return self._derive("dup", 0, 0)

    def _derive(self, call: str, color: Hashable, key: float) -> Future[Any]:
        parent = enter(call, self)
        engine, registry = require_master(call), self._registry
        values.encode(call, (color, key))  # Refuses what cannot travel, before reserving anything.
        offset = None if color is None else engine.reserve_slots()
        name = registry.reserve("Team", parent.id)

        def build(cards: list[tuple[Hashable, float, int | None]]) -> Team | None:
            if color is None:
                registry.settle(name, None)
                return None
            members = [
                i
                for i, card in enumerate(cards)
                if i == parent.me or colors.are_equal(color, card[0])
            ]
            members.sort(key=lambda member: cards[member][1])
            ranks = [parent.ranks[member] for member in members]
            # Siblings share no member, so their first ones tell them apart.
            own_name = name._replace(variant=ranks[0])
            offsets = [cards[member][2] for member in members]
            group = engine.new_group(_id_of(own_name), _title(ranks), ranks, offsets)
            worldly = call == "dup" and Attr.WORLD_RANKS in self._attrs
            return Team._make(registry, own_name, group, worldly=worldly)

        asked = notifier.checked(call, None)
        c = gather_scatter.movement(parent, call, None, parent.size, -1)
        c.give(parent.me, (color, key, offset), asked)
        c.then = build
        made: Future[Any] = starting.start(call, c, asked, notifier.RESULT_UNLESS_NONE)
        return made

    def destroy(self) -> None:
        """Give up this rank's instance. Local: collectives that it has started still finish."""
        group = group_of("destroy", self)
        engine = require_master("destroy")
        if self in engine.founding:
            raise ValueError(f"{group.name} lasts as long as the job, and cannot be destroyed")
        self._registry.remove(self._name)
        engine.end_group(group)


def _id_of(name: Name) -> int:
    return int.from_bytes(blake2b(repr(tuple(name)).encode(), digest_size=8).digest())


def _title(ranks: list[int]) -> str:
    listed = ", ".join(map(str, ranks[:_LISTED]))
    return f"the team of ranks [{listed}{', ...' if ranks[_LISTED:] else ''}]"


def world() -> Team:
    """The team of all ranks."""
    team: Team = opened("world()").collectives.founding[0]
    return team


def local_team() -> Team:
    """The team of the ranks that share memory with this one."""
    team: Team = opened("local_team()").collectives.founding[1]
    return team


def world_rank(call: str, team: Team, rank: int) -> int:
    """The world rank of a member of a team that may still be used."""
    group = group_of(call, team)
    if type(rank) is not int or not 0 <= rank < group.size:
        rank = checked_rank(call, rank, group.size, "team")
    return rank if team._index is None else group.ranks[rank]


def open_world(here: Engine) -> None:
    engine = here.collectives = CollectiveEngine(here)
    registry = here.registry
    whole = Team._make(registry, registry.reserve("Team", None), engine.world, worldly=True)
    node = here.nodes[here.rank]
    name = registry.reserve("Team", None)._replace(variant=node)
    mates = [rank for rank in range(here.size) if here.nodes[rank] == node]
    group = engine.founding_group(_id_of(name), "the local team", mates)
    engine.founding = whole, Team._make(registry, name, group, worldly=False)
