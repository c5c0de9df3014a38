"""Remote procedure calls."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, overload

from .._async import notifier
from .._async.completions import OPERATION, REMOTE, Completions
from .._async.future import Future
from .._comm.endpoint import Endpoint
from .._comm.engine import Engine, checked_rank, opened
from .teams import Team, world_rank

T = TypeVar("T")


@overload
def rpc(
    rank: int, fn: Callable[..., Awaitable[T]], *args: Any, team: Team | None = ..., cx: None = ...
) -> Future[T]: ...
@overload
def rpc(
    rank: int, fn: Callable[..., T], *args: Any, team: Team | None = ..., cx: None = ...
) -> Future[T]: ...
@overload
def rpc(
    rank: int, fn: Callable[..., Any], *args: Any, team: Team | None = ..., cx: Completions
) -> Any: ...
def rpc(
    rank: int,
    fn: Callable[..., Any],
    *args: Any,
    team: Team | None = None,
    cx: Completions | None = None,
) -> Any:
    """Run `fn(*args)` on `rank`'s master persona. The value is its result.

    The arguments are copied during the call. An `async def` runs as a trio task there, and a future
    that `fn` returns is awaited there first. `fn` uses the globals of its module on `rank`.
    """
    here = opened("rpc")
    endpoint = _endpoint(here, "rpc", rank, team)
    asked = notifier.checked("rpc", cx, REMOTE)
    completion = notifier.completion_for("rpc", asked, notifier.RESULT_UNLESS_NONE)
    call = here.rpc_client.prepare("rpc", fn, args)
    result = completion._begin()
    completion._source_done(True)
    here.rpc_client.call(endpoint, call, completion)
    return result


@overload
def rpc_ff(
    rank: int, fn: Callable[..., object], *args: Any, team: Team | None = ..., cx: None = ...
) -> None: ...
@overload
def rpc_ff(
    rank: int, fn: Callable[..., object], *args: Any, team: Team | None = ..., cx: Completions
) -> Any: ...
def rpc_ff(
    rank: int,
    fn: Callable[..., object],
    *args: Any,
    team: Team | None = None,
    cx: Completions | None = None,
) -> Any:
    """As `rpc`, with no reply: fire and forget. An exception from `fn` ends the job.

    Calls are sent in batches, at the latest in the next progress of either level.
    """
    here = opened("rpc_ff")
    endpoint = _endpoint(here, "rpc_ff", rank, team)
    completion = None
    if cx is not None:
        asked = notifier.checked("rpc_ff", cx, OPERATION | REMOTE)
        completion = notifier.completion_for("rpc_ff", asked, notifier.NO_RESULT)
    here.rpc_client.call(endpoint, here.rpc_client.prepare("rpc_ff", fn, args), None, batch=True)
    if completion is None:
        return None
    result = completion._begin()
    completion._source_done(True)
    return result


def _endpoint(here: Engine, call: str, rank: int, team: Team | None) -> Endpoint:
    if team is not None:
        rank = world_rank(call, team, rank)
    elif type(rank) is not int or not 0 <= rank < here.size:
        rank = checked_rank(call, rank, here.size)
    return here.endpoint(rank)
