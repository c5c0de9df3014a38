"""What every collective's call does: find its team, arrange its completions, and start it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from ..._async import completions, future, notifier, persona
from ..._async.completions import Completions
from ..._async.future import Completion, Future
from ..._comm import engine
from ..._errors import ProgressError
from ..._frames import LIBRARY
from ..._raw import collectives as primitives
from ..._raw.classes import publish
from . import signatures
from .collective import Collective, Group
from .engine import CollectiveEngine
from .signatures import Site

if TYPE_CHECKING:
    from ..teams import Team

_LEAD = 1024
"""How many collectives a member that only sends may be ahead of those who receive."""

_OPERATION = completions.OPERATION
_NEVER = sys.maxsize
_latest_caller: Any = None


def this_engine(call: str) -> CollectiveEngine:
    collectives: CollectiveEngine = engine.opened(call).collectives
    return collectives


def group_of(call: str, team: Team) -> Group:
    """The group of a team that may still be used."""
    found = getattr(team, "_group", None)
    if not isinstance(found, Group):
        hint = "; is an `await` missing?" if isinstance(team, Future) else ""
        raise TypeError(f"{call}: team must be a pgas.Team or None, not {team!r}{hint}")
    group: Group = found
    if group.ended:
        this_engine(call)
        raise ValueError(f"{call} was given a team that has been destroyed, or whose job has ended")
    return group


def require_master(call: str) -> CollectiveEngine:
    collectives, current = this_engine(call), persona.this_thread().current
    if current is not collectives.here.master:
        raise ProgressError(
            f"{call} is for the master persona, but the current one is {current!r}; "
            "call it from main, or inside `with pgas.master_persona():`"
        )
    return collectives


def enter(call: str, team: Team | None) -> Group:
    """The group on which `call` may start a collective now."""
    collectives, thread = this_engine(call), persona.this_thread()
    if thread.current is not collectives.here.master:
        require_master(call)
    if thread.in_callback:
        raise ProgressError(
            f"cannot start {call} inside a callback or a plain RPC handler, where members could "
            "not keep their collectives in one order; start it from main"
        )
    if collectives.here.lock.held():  # See `is_interrupted`.
        raise ProgressError(
            f"a signal handler or finaliser cannot start {call}; have it set a flag for main"
        )
    group = collectives.world if team is None else group_of(call, team)
    context = primitives.running_context()
    if context is not group.context and not collectives.detector.leaving:
        group.tasks.note(call_site())
        group.context = context
    return group


class WatchedFuture(Future):  # type: ignore[type-arg]
    """A collective's future, which warns if it is dropped unused."""

    __module__ = "pgas"
    __qualname__ = "Future"

    _site: Site

    def __del__(self) -> None:
        if not self._used and self._due != _NEVER and self._failure is None and self._site:
            signatures.warn(
                f"the future of this {self._call} was never awaited, so nothing waited for it; "
                "is an `await` missing?",
                self._site,
            )


publish(WatchedFuture)


def call_site() -> Site:
    """The nearest caller outside the library."""
    global _latest_caller
    site = primitives.running_code()
    if site is None or site[0] is _latest_caller:
        return site
    frame: Any = sys._getframe()
    while frame is not None:
        code = frame.f_code
        if code is _latest_caller or not code.co_filename.startswith(LIBRARY):
            _latest_caller = code
            return code, frame.f_lasti
        frame = frame.f_back
    return None


def _watched(name: str, c: Collective) -> WatchedFuture:
    watched: WatchedFuture = WatchedFuture.__new__(WatchedFuture)
    watched._set_up(c.group.here.master, name)
    watched._site = c.site
    return watched


def _completion(name: str, c: Collective, cx: Completions, yields: int) -> Completion:
    if len(cx._listeners) == 1:
        request = cx._listeners[0]
        if request.is_future and request.event == _OPERATION:
            return _watched(name, c)
    return notifier.completion_for(name, cx, yields)


def _watch_through(name: str, c: Collective, lone: Any) -> Any:
    """Stand in for the one future among several completions."""
    watched = _watched(name, c)
    lone._when_ready(lambda ready: watched._copy(ready))
    return watched


def start(name: str, c: Collective, cx: Completions, yields: int) -> Any:
    """Start `c`, whole or not at all. Returns what the user's call returns."""
    group = c.group
    here, collectives = group.here, group.engine
    c.site = None if c.call.is_leaving else call_site()
    completion = c.completion = _completion(name, c, cx, yields)
    remote = _prepare_remote(group, cx) if cx._remote else None
    if c.call.runs_ahead and group.started % _LEAD == _LEAD - 1:
        c.steps += group.plan.signals(met=False)
    result = completion._begin()
    if type(result) is Future:
        result = _watch_through(name, c, result)
    if here.observer is not None:
        result = here.observer.collective(c, cx, result)
    try:
        here.lock.acquire()
        collectives.start(c)
    except BaseException as error:  # The other members can no longer be served.
        here.fail(error)
        raise
    finally:
        here.lock.release()
    if remote is not None:
        _call_remote(c, remote)
    if not c.borrows:
        completion._source_done(True)
    return result


def _prepare_remote(group: Group, cx: Completions) -> list[Any]:
    prepare = group.here.rpc_client.prepare
    return [
        prepare("as_rpc", _when_landed, (group.id, group.started, fn, *arguments))
        for fn, arguments in cx._remote
    ]


def _call_remote(c: Collective, invocations: list[Any]) -> None:
    group, root = c.group, c.call.terms.root
    targets: Iterable[int] = [group.me if root is None else root]
    if c.call.name in ("broadcast", "scatter"):
        targets = range(group.size if group.me == root else 0)
    for invocation in invocations:
        for target in targets:
            group.here.rpc_client.call(group.endpoint(target), invocation, None)


def _when_landed(id: int, number: int, fn: Callable[..., object], *args: Any) -> Future[None]:
    """The RPC that carries a remote completion, and waits at its target for the collective."""
    collectives = this_engine("as_rpc")
    here = collectives.here
    landed: Future[None] = future.pending(here.master, "")

    def run(_: None) -> None:
        if not (id in collectives.groups and collectives.groups[id].fails(number)):
            invocation = here.rpc_client.prepare("as_rpc", fn, args)
            here.rpc_client.call(here.endpoint(here.rank), invocation, None)

    collectives.follow(id, number, lambda: landed._done(None))
    return landed.then(run)
