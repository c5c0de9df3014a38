"""Remote procedure calls."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, overload

from .._async.completions import Completions
from .._async.future import Future
from .._async.notifier import Notifier
from .._async.persona import local
from .._async.runtime import runtime
from .._comm.endpoint import Endpoint
from .._comm.rank import Rank, checked_rank, this_rank
from .._fastpath import shortcut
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
@shortcut("rpc")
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
    here = this_rank("rpc")
    endpoint = _endpoint(here, "rpc", rank, team)
    if cx is None and not runtime.tracer:
        future: Future[Any] = Future(local.thread.current)
        here.caller.call(endpoint, here.caller.prepare("rpc", fn, args), future)
        return future
    notifier = Notifier("rpc", cx, "maybe", lacks=("remote",))
    call = here.caller.prepare("rpc", fn, args)
    result = notifier.begin()
    notifier.source_done(in_call=True)
    here.caller.call(endpoint, call, notifier)
    return result


@overload
def rpc_ff(
    rank: int, fn: Callable[..., object], *args: Any, team: Team | None = ..., cx: None = ...
) -> None: ...
@overload
def rpc_ff(
    rank: int, fn: Callable[..., object], *args: Any, team: Team | None = ..., cx: Completions
) -> Any: ...
@shortcut("rpc_ff")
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
    here = this_rank("rpc_ff")
    endpoint = _endpoint(here, "rpc_ff", rank, team)
    notifier = None if cx is None else Notifier("rpc_ff", cx, lacks=("operation", "remote"))
    here.caller.call(endpoint, here.caller.prepare("rpc_ff", fn, args), None, batch=True)
    if notifier is None:
        return None
    result = notifier.begin()
    notifier.source_done(in_call=True)
    return result


def _endpoint(here: Rank, call: str, rank: int, team: Team | None) -> Endpoint:
    if team is not None:
        rank = world_rank(call, team, rank)
    elif type(rank) is not int or not 0 <= rank < here.size:
        rank = checked_rank(call, rank, here.size)
    return here.engine.endpoints[rank]
