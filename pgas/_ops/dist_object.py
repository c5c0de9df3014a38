"""Distributed objects: one name for a value on each member of a team."""

from __future__ import annotations

import reprlib
from typing import Any, Generic, TypeVar

from .._async.future import Future
from .._comm.registry import Registry
from .collectives.starting import group_of, require_master
from .rpc import rpc
from .teams import Team, world, world_rank

T = TypeVar("T")


class DistObject(Generic[T]):
    """One name for a value on each member of a team.

    Members construct theirs in the same order, without waiting for each other. In an RPC it arrives
    as the target's own instance, and the call waits until the target has constructed that.
    """

    __module__ = "pgas"
    __slots__ = ("__weakref__", "_name", "_registry", "_team", "_value")

    def __init__(self, value: T, team: Team | None = None) -> None:
        self._registry: Registry = require_master("DistObject").here.registry
        self._team = world() if team is None else team
        self._name = self._registry.reserve("DistObject", group_of("DistObject", self._team).id)
        self._value = value
        self._registry.settle(self._name, self)

    def __repr__(self) -> str:
        state = f"holding {reprlib.repr(self._value)}" if hasattr(self, "_value") else "destroyed"
        return f"<pgas.DistObject {self._name.serial} of {self._team._group.name}, {state}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._registry.reduce(self._name, self._team._members)

    @property
    def value(self) -> T:
        """This rank's value. It can be assigned."""
        try:
            return self._value
        except AttributeError:
            raise _destroyed("value") from None

    @value.setter
    def value(self, value: T) -> None:
        self._require_alive("value")
        self._value = value

    @property
    def team(self) -> Team:
        """The team whose members each have an instance."""
        return self._team

    def fetch(self, rank: int) -> Future[T]:
        """A future of a copy of the value on that team rank."""
        self._require_alive("fetch")
        fetched: Future[T] = rpc(world_rank("fetch", self._team, rank), _value_of, self)
        return fetched

    def destroy(self) -> None:
        """Give up this rank's instance, at once. RPCs that name it here fail from then on."""
        self._require_alive("destroy")
        self._registry.remove(self._name)
        del self._value

    def _require_alive(self, call: str) -> None:
        if not hasattr(self, "_value"):
            raise _destroyed(call)


def _value_of(instance: DistObject[Any]) -> Any:
    return instance.value


def _destroyed(call: str) -> ValueError:
    return ValueError(f"{call}: this DistObject has been destroyed")
