"""`rpc_many`, and what it shares with `DistMap`: one operation made of an RPC to each owner."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from .._async import completions, notifier, persona
from .._async.combinators import when_all
from .._async.completions import Completions
from .._async.future import Completion, Future
from .._comm import engine, serialization
from .._memory.elements import is_masked, mask_refusal
from .._ops.collectives.starting import group_of
from .._ops.rpc import rpc
from .._ops.teams import Team, world
from . import split
from .split import Array, Split

Replies = dict[int, Any]
"""By team rank, in order."""


def completion_for(call: str, cx: Completions | None, yields: int) -> Completion:
    """As for an RPC, which has no remote event."""
    return notifier.completion_for(call, notifier.checked(call, cx, completions.REMOTE), yields)


def call_owners(
    completion: Completion,
    team: Team,
    fn: Callable[..., Any],
    calls: Iterable[tuple[int, Sequence[Any]]],
    finish: Callable[[Replies], Any],
) -> Any:
    """Run `fn` on each rank, with its arguments. The operation's value is `finish(replies)`."""
    # Objects are pickled first, so that one that cannot be leaves no rank called.
    copied = [(rank, [_sendable(completion._call, a) for a in args]) for rank, args in calls]
    futures = {rank: rpc(rank, fn, *args, team=team) for rank, args in copied}
    result = completion._begin()
    completion._source_done(True)
    outcome = when_all(*futures.values()).then(
        lambda replies: completion._done(finish(dict(zip(futures, replies, strict=True))))
    )
    outcome._when_ready(partial(_report_failure, completion))
    return result


def _report_failure(completion: Completion, outcome: Future[Any]) -> None:
    try:
        outcome.result()
    except BaseException as error:
        completion._failed(error)


class _Packed:
    """Arrives as a copy of what it was made from."""

    def __init__(self, call: str, value: Any) -> None:
        self._packed = bytes(serialization.pack(value, f"{call}: one of the objects"))

    def __reduce__(self) -> tuple[Any, ...]:
        return serialization.unpack, (self._packed,)


def _sendable(call: str, value: Any) -> Any:
    return _Packed(call, value) if type(value) is np.ndarray and value.dtype.hasobject else value


@overload
def rpc_many(
    ranks: ArrayLike,
    fn: Callable[..., Any],
    *arrays: ArrayLike,
    team: Team | None = None,
    cx: None = None,
) -> Future[Any]: ...
@overload
def rpc_many(
    ranks: ArrayLike,
    fn: Callable[..., Any],
    *arrays: ArrayLike,
    team: Team | None = None,
    cx: Completions,
) -> Any: ...
def rpc_many(
    ranks: ArrayLike,
    fn: Callable[..., Any],
    *arrays: ArrayLike,
    team: Team | None = None,
    cx: Completions | None = None,
) -> Any:
    """Run `fn(*its_rows)` once on each rank that `ranks` names. Row `i` is for `ranks[i]`.

    If `fn` returns an array with a row for each one given, the value is all those rows, in the
    caller's order. If it returns `None`, or `ranks` is empty, the value is `None`.
    """
    engine.opened("rpc_many")
    team = world() if team is None else team
    n = group_of("rpc_many", team).size
    persona.require_callable("rpc_many", fn)
    completion = completion_for("rpc_many", cx, notifier.RESULT_UNLESS_NONE)
    rows, columns = split.checked("rpc_many", ranks, arrays, n)
    dealt = [rows.deal(column) for column in columns]
    rows.owners = rows.owners.astype(np.min_scalar_type(n))  # The caller may change its own.
    calls = [(rank, [parts[rank] for parts in dealt]) for rank in range(n) if rows.counts[rank]]
    return call_owners(completion, team, fn, calls, partial(_in_order, rows))


def _in_order(rows: Split, replies: Replies) -> Array | None:
    if all(reply is None for reply in replies.values()):
        return None
    if any(map(is_masked, replies.values())):
        raise mask_refusal("rpc_many")
    parts = replies | _joined({r: reply for r, reply in replies.items() if isinstance(reply, list)})
    for rank, part in parts.items():
        is_array = isinstance(part, np.ndarray)
        if not is_array or part.shape[:1] != (rows.counts[rank],):
            got = f"an array of shape {part.shape}" if is_array else type(part).__name__
            raise (ValueError if is_array or part is None else TypeError)(
                f"rpc_many: fn was given {rows.counts[rank]} rows on rank {rank}, and returned "
                f"{got}; it must return an array with a row for each, or None on every rank"
            )
    dtype = split.common_dtype("rpc_many: the rows that fn returned", parts)
    return rows.collect(list(parts.values()), dtype)


def _joined(lists: Replies) -> Replies:
    """As parts of one array, whose dtype then does not depend on where each row was."""
    items = [item for reply in lists.values() for item in reply]
    whole = split.as_array("rpc_many", items)
    if whole is None:
        whole = np.fromiter(items, object, len(items))
    return dict(zip(lists, split.cut(whole, [len(reply) for reply in lists.values()]), strict=True))
