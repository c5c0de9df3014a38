"""Remote procedure calls."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, overload

from .._async import completions, notifier
from .._async.completions import Completions
from .._async.future import Future
from .._comm import engine
from .._comm.endpoint import Endpoint
from .._comm.engine import Engine
from .._comm.rpc_client import RpcClient
from .teams import Team, world_rank

T = TypeVar("T")

_OPERATION, _REMOTE = completions.OPERATION, completions.REMOTE
_RESULT, _NO_RESULT = notifier.RESULT_UNLESS_NONE, notifier.NO_RESULT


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
    return _start("rpc", rank, fn, args, team, cx, True)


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
    return _start("rpc_ff", rank, fn, args, team, cx, False)


def _start(
    what: str, rank: int, fn: Any, args: tuple[Any, ...], team: Team | None, cx: Any, replies: bool
) -> Any:
    here = engine.opened(what)
    endpoint = _endpoint(here, what, rank, team)
    completion = result = None
    if replies or cx is not None:
        asked = notifier.checked(what, cx, _REMOTE if replies else _REMOTE | _OPERATION)
        completion = notifier.completion_for(what, asked, _RESULT if replies else _NO_RESULT)
    client: RpcClient = here.rpc_client
    call = client.prepare(what, fn, args)
    client.charge(endpoint, call)
    if completion is not None:
        result = completion._begin()
        completion._source_done(True)
        if here.observer is not None and replies:
            result = here.observer.expects_reply(asked, completion, result)
    client.commit(endpoint, call, completion if replies else None, not replies)
    return result


def _endpoint(here: Engine, call: str, rank: int, team: Team | None) -> Endpoint:
    if team is not None:
        rank = world_rank(call, team, rank)
    elif type(rank) is not int or not 0 <= rank < here.size:
        rank = engine.checked_rank(call, rank, here.size)
    return here.endpoint(rank)
