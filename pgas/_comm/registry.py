"""Objects that exist once on each member of a team, and travel as their name alone."""

from __future__ import annotations

import pickle
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

from .._async.job import current
from .._errors import no_job


class Name(NamedTuple):
    """Members agree on it without talking, because they construct things in the same order."""

    kind: str
    """What users call it, for messages."""
    scope: Hashable
    serial: int
    variant: Hashable = None
    """Tells apart the siblings of one construction, such as the teams of a split."""


class Unconstructed(Exception):
    """A message names something that this rank has yet to construct, so it must wait."""

    def __init__(self, name: Name) -> None:
        super().__init__(f"this rank has not yet constructed that {name.kind}")
        self.name = name


class Destroyed(ValueError):
    """What is being sent no longer exists, which is not a failure to pickle it."""


TYPES: set[type] = set()
"""The classes of what has been registered."""


class Registry:
    """Only the master persona changes it, but a reply to any thread may look things up."""

    def __init__(self, job: int, rank: int) -> None:
        self.job = job
        self.rank = rank
        self._live: dict[Name, object] = {}
        self._next: dict[tuple[str, Hashable], int] = {}
        self._unsettled: set[Name] = set()
        self._abandoned = False
        self._lock = threading.Lock()
        self.waiting: dict[Name, list[Callable[[], None]]] = {}
        """What to retry, by the name it waits for, without its variant."""
        self._tokens: dict[int, tuple[bytes, object]] = {}
        """By `id`, which the entry keeps taken."""
        self._by_token: dict[bytes, object] = {}

    def reserve(self, kind: str, scope: Hashable) -> Name:
        """The next name in `scope`. Messages that use it wait until `settle`."""
        serial = self._next.get((kind, scope), 0)
        name = Name(kind, scope, serial)
        self._unsettled.add(name)
        self._next[kind, scope] = serial + 1
        return name

    def settle(self, name: Name, instance: object | None) -> None:
        """Give a reserved name, with any variant, its instance; `None` if this rank has none."""
        if instance is not None:
            self._live[name] = instance
            TYPES.add(type(instance))
        stem = name._replace(variant=None)
        with self._lock:
            self._unsettled.discard(stem)
            retries = self.waiting.pop(stem, ())
        for retry in retries:
            retry()

    def defer(self, name: Name, retry: Callable[[], None]) -> None:
        """Call `retry` once `name`, which `find` has just reported, is settled."""
        with self._lock:
            if self._is_unsettled(name):
                self.waiting.setdefault(name, []).append(retry)
                return
        retry()

    def _is_unsettled(self, stem: Name) -> bool:
        return stem in self._unsettled or stem.serial >= self._next.get((stem.kind, stem.scope), 0)

    def remove(self, name: Name) -> None:
        del self._live[name]
        # New ones, so that a thread that has just found the instance adds it to the old.
        self._tokens, self._by_token = {}, {}

    def find(self, name: Name) -> Any:
        instance = self._live.get(name)
        if instance is not None:
            return instance
        stem = name._replace(variant=None)
        if self._is_unsettled(stem):
            if self._abandoned:
                raise ValueError(
                    f"rank {self.rank} left the job without constructing this {name.kind}; "
                    "every member of its team must construct it, in the same order"
                )
            raise Unconstructed(stem)
        raise ValueError(
            f"this {name.kind} has been destroyed on rank {self.rank}; "
            "`await pgas.quiesce()` before destroying what others may still use"
        )

    def abandon(self) -> None:
        """Nothing more will be constructed, so fail whatever waits."""
        self._abandoned = True
        while self.waiting:
            for retry in self.waiting.popitem()[1]:
                retry()

    def resume(self, serials: Iterable[Mapping[tuple[str, Hashable], int]]) -> None:
        """Undo `abandon`, and skip every name that any rank has used. Given each one's `_next`."""
        self._abandoned = False
        self._unsettled.clear()
        for theirs in serials:
            for key in self._next.keys() | theirs.keys():
                self._next[key] = max(self._next.get(key, 0), theirs.get(key, 0))

    def reduce(self, name: Name, members: int) -> tuple[Any, ...]:
        """What the `__reduce__` of the object called `name` returns.

        `members` has a bit for each world rank that constructs it. No other may wait for that.
        """
        if getattr(current(), "registry", None) is not self or name not in self._live:
            raise Destroyed(f"this {name.kind} has been destroyed, or its job has ended")
        return load, (self.job, members, *name)


def token_of(instance: Any) -> bytes | None:
    """What stands for a registered object in a message; `None` if it has its own way to travel."""
    here: Registry | None = getattr(current(), "registry", None)
    tokens = {} if here is None else here._tokens
    known = tokens.get(id(instance))
    if known is None:
        try:
            reduced = instance.__reduce__()
        except Destroyed as error:
            raise ValueError(str(error)) from None
        if reduced[0] is not load:
            return None
        known = tokens[id(instance)] = pickle.dumps(reduced[1]), instance
    return known[0]


def from_token(token: bytes) -> Any:
    here: Registry | None = getattr(current(), "registry", None)
    instances = {} if here is None else here._by_token
    instance = instances.get(token)
    if instance is None:
        instance = instances[token] = load(*pickle.loads(token))
    return instance


def load(job: int, members: int, *name: Any) -> Any:
    """This rank's instance of what `reduce` described."""
    here: Registry | None = getattr(current(), "registry", None)
    if here is None or here.job != job:
        raise no_job(f"receiving a {name[0]}")
    if not members >> here.rank & 1:
        raise ValueError(
            f"rank {here.rank} was sent a {name[0]}, but is not one of its members; "
            "send it only within its team, or send what it holds"
        )
    instance = here._live.get(name)  # type: ignore[call-overload]
    return here.find(Name(*name)) if instance is None else instance
