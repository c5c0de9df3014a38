"""A hash table over a team. Each call splits its keys by owner, and is an RPC to each."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import DTypeLike

from .._async import notifier
from .._async.combinators import when_all
from .._async.completions import Completions
from .._async.future import Completion, Future
from .._async.promise import Promise
from .._comm.registry import Registry
from .._memory import times
from .._ops.collectives import barrier
from .._ops.collectives.starting import enter, group_of, require_master
from .._ops.rpc import rpc
from .._ops.teams import Team, world
from . import columns
from .calls import Replies, call_owners, completion_for
from .columns import Shape
from .split import Array, Split, detached
from .table import Table

_NO_DEFAULT: Any = object()
_BOOL = np.dtype(bool)
_WORTH_COMBINING = 4096
_SELECTIONS = {None, np.minimum, np.maximum, np.fmin, np.fmax}
_INTEGER_FOLDS = {np.add, np.multiply, np.bitwise_and, np.bitwise_or, np.bitwise_xor}


class DistMap:
    """A hash table over a team, which takes whole arrays of keys and grows by itself.

    A dtype is any fixed-size one, or `object`. With `op`, a value for a key that is present is
    combined with the one there; without, the last wins. Members construct theirs in the same order,
    without waiting for each other. In an RPC it arrives as the target's own instance.
    """

    __module__ = "pgas"

    def __init__(
        self,
        key_dtype: DTypeLike,
        value_dtype: DTypeLike,
        op: Callable[[Any, Any], Any] | None = None,
        team: Team | None = None,
    ) -> None:
        self._registry: Registry = require_master("DistMap").here.registry
        self._team = world() if team is None else team
        group = group_of("DistMap", self._team)
        self._key_dtype = columns.checked_dtype(key_dtype)
        self._value_dtype = columns.checked_dtype(value_dtype)
        self._op = columns.checked_op(op, self._value_dtype)
        combining = "" if self._op is None else f" by {self._op.__name__}"
        self._terms = f"{self._key_dtype} to {self._value_dtype}{combining}"
        """What members must agree on. Each call carries it."""
        self._lock = threading.RLock()  # Any thread may call `local`.
        self._table: Table | None = self._new_table()
        self._written: set[int] = set()
        """The members to which this one has sent changes."""
        self._sizes = 0
        """How often `size` has been called."""
        self._countings: dict[int, tuple[Promise[None], Future[int]]] = {}
        self._name = self._registry.reserve("DistMap", group.id)
        self._registry.settle(self._name, self)

    def __repr__(self) -> str:
        state = "destroyed" if self._table is None else f"with {len(self._table):,} keys here"
        return f"<pgas.DistMap of {self._terms}, {state}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._registry.reduce(self._name, self._team._members)

    @property
    def team(self) -> Team:
        """The team whose members each hold a part."""
        return self._team

    @overload
    def update(self, keys: Any, values: Any, *, cx: None = None) -> Future[None]: ...
    @overload
    def update(self, keys: Any, values: Any, *, cx: Completions) -> Any: ...
    def update(self, keys: Any, values: Any, *, cx: Completions | None = None) -> Any:
        """Store each of `values`, which are broadcast to `keys`."""
        call = "DistMap.update"
        flat, shape, split = self._split(call, keys)
        rows = columns.values_from(call, values, self._value_dtype, shape)
        completion = completion_for(call, cx, notifier.NO_RESULT)
        if self._should_combine(split):
            combined = self._new_table()
            combined.update(flat, rows)
            flat, rows = combined.items()
            split = self._owners(flat)
        dealt = split.deal(rows) if len(rows) == len(flat) else [rows] * len(split.counts)
        return self._change(completion, "update", split, split.deal(flat), dealt)

    @overload
    def get(self, keys: Any, default: Any = ..., *, cx: None = None) -> Future[Any]: ...
    @overload
    def get(self, keys: Any, default: Any = ..., *, cx: Completions) -> Any: ...
    def get(self, keys: Any, default: Any = _NO_DEFAULT, *, cx: Completions | None = None) -> Any:
        """The values, in the order asked. Without a `default`, a missing key is a `KeyError`."""
        call = "DistMap.get"
        flat, shape, split = self._split(call, keys)
        dtype, asked = self._value_dtype, split.deal(flat)
        if default is not _NO_DEFAULT and (shape or default is not None):
            default = columns.values_from(call, default, dtype, shape)
            default = detached(call, default.copy())
        completion = completion_for(call, cx, notifier.RESULT)

        def finish(replies: Replies) -> Any:
            parts = [values for values, _ in replies.values()]
            values = split.collect(parts, dtype.base) if parts else np.empty(0, dtype)
            if any(found is not None for _, found in replies.values()):
                masks = [
                    np.ones(len(part), bool) if found is None else found
                    for part, found in replies.values()
                ]
                missing = ~split.collect(masks, _BOOL)
                if default is _NO_DEFAULT:
                    raise self._key_error(
                        split.collect([asked[r] for r in replies], flat.dtype), missing
                    )
                if default is None:
                    return None
                values[missing] = default if len(default) == 1 else default[missing]
            return values.reshape(shape + dtype.shape)[()]

        return self._ask(completion, "get", split, [asked], finish)

    @overload
    def contains(self, keys: Any, *, cx: None = None) -> Future[Any]: ...
    @overload
    def contains(self, keys: Any, *, cx: Completions) -> Any: ...
    def contains(self, keys: Any, *, cx: Completions | None = None) -> Any:
        """Whether each key is present, as a boolean array."""
        flat, shape, split = self._split("DistMap.contains", keys)
        completion = completion_for("DistMap.contains", cx, notifier.RESULT)

        def finish(replies: Replies) -> Any:
            found = split.collect([*replies.values()], _BOOL) if replies else np.empty(0, bool)
            return found.reshape(shape)[()]

        return self._ask(completion, "contains", split, [split.deal(flat)], finish)

    @overload
    def remove(self, keys: Any, *, cx: None = None) -> Future[None]: ...
    @overload
    def remove(self, keys: Any, *, cx: Completions) -> Any: ...
    def remove(self, keys: Any, *, cx: Completions | None = None) -> Any:
        """Remove those of `keys` that are present."""
        flat, _, split = self._split("DistMap.remove", keys)
        completion = completion_for("DistMap.remove", cx, notifier.NO_RESULT)
        return self._change(completion, "remove", split, split.deal(flat))

    def owner(self, keys: Any) -> Any:
        """The team rank that holds each key. It is the same in every run with this many ranks."""
        _, shape, split = self._split("DistMap.owner", keys)
        return split.owners.astype(np.intp).reshape(shape) if shape else int(split.owners[0])

    def local(self) -> tuple[Array, Array]:
        """Copies of the keys that this rank holds, in no promised order, and of their values."""
        with self._lock:
            keys, values = self._live("DistMap.local").items()
            values = detached("DistMap.local", values)
        return columns.keys_to_user(keys, self._key_dtype), values

    def size(self) -> Future[int]:
        """Collective. The number of keys, once the changes that members started before it apply."""
        self._live("DistMap.size")
        enter("DistMap.size", self._team)
        team, number, written = self._team, self._sizes, list(self._written)
        met = barrier(team=team)
        self._sizes += 1
        # Calls run in order, so a reply to this one means that those before it have run.
        applied = met.then(
            lambda _: when_all(*[rpc(r, _size_here, self, team=team) for r in written])
        )
        return applied.then(lambda _: rpc(0, _count_together, self, number, team=team))

    def destroy(self) -> None:
        """Give up this rank's part, at once. Calls that reach it fail from then on."""
        self._live("DistMap.destroy")
        self._registry.remove(self._name)
        self._table = None

    def _new_table(self) -> Table:
        return Table(columns.stored_dtype(self._key_dtype), self._value_dtype, self._op)

    def _live(self, call: str) -> Table:
        if self._table is None:
            raise ValueError(f"{call}: this DistMap has been destroyed")
        return self._table

    def _owners(self, keys: Array) -> Split:
        n = self._team.rank_n()
        return Split(columns.owners_of(keys, n), n)

    def _split(self, call: str, keys: Any) -> tuple[Array, Shape, Split]:
        self._live(call)
        group_of(call, self._team)
        flat, shape = columns.keys_from(call, keys, self._key_dtype)
        return flat, shape, self._owners(flat)

    def _should_combine(self, split: Split) -> bool:
        """Whether a hot key would swamp its owner, and may be combined here to the same result."""
        most, mean = max(split.counts), len(split.owners) / len(split.counts)
        if most < _WORTH_COMBINING or most < 1.25 * mean or self._value_dtype.hasobject:
            return False
        exact = self._value_dtype.base.kind in "biu" and self._op in _INTEGER_FOLDS
        return exact or self._op in _SELECTIONS

    def _ask(
        self,
        completion: Completion,
        method: str,
        split: Split,
        dealt: Sequence[list[Array]],
        finish: Callable[[Replies], Any],
    ) -> Any:
        calls = [
            (rank, [self, self._terms, method, *[parts[rank] for parts in dealt]])
            for rank, count in enumerate(split.counts)
            if count
        ]
        return call_owners(completion, self._team, _serve, calls, finish)

    def _change(
        self, completion: Completion, method: str, split: Split, *dealt: list[Array]
    ) -> Any:
        self._written.update([rank for rank, count in enumerate(split.counts) if count])
        return self._ask(completion, method, split, dealt, lambda _: None)

    def _key_error(self, keys: Array, missing: Array) -> KeyError:
        absent = columns.keys_to_user(keys[missing], self._key_dtype)
        error = KeyError(absent[0] if times.occur_in(absent.dtype) else absent[:1].tolist()[0])
        error.add_note(
            f"DistMap.get did not find {len(absent):,} of {len(keys):,} keys, this one first; "
            "give it a default, or ask `contains`"
        )
        return error


def _serve(here: DistMap, terms: str, method: str, *arrays: Array) -> Any:
    if terms != here._terms:
        raise TypeError(
            f"this DistMap is of {terms} on the caller, but of {here._terms} on rank "
            f"{here._team.rank_me()}; members must construct theirs alike, in the same order"
        )
    with here._lock:
        return getattr(here._table, method)(*arrays)


def _size_here(here: DistMap) -> int:
    return len(here._live("DistMap.size"))


def _count_together(first: DistMap, number: int) -> Future[int]:
    """On rank 0, for each member once its changes are applied. When all are, it asks the owners.

    None is answered until all have been asked, so a change made after `size` is never counted.
    """
    team = first._team
    if number not in first._countings:
        arrivals: Promise[None] = Promise(len(team))
        sizes = arrivals.get_future().then(
            lambda _: when_all(*[rpc(r, _size_here, first, team=team) for r in range(len(team))])
        )
        first._countings[number] = arrivals, sizes.then(sum)
    arrivals, total = first._countings[number]
    arrivals.fulfill_anonymous()
    if not arrivals.dependencies:
        del first._countings[number]
    return total
