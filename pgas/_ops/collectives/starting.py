"""What every collective's call does: find its team, arrange its completions, and start it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Final

from ..._async import job
from ..._async import notifier as notifiers
from ..._async.completions import Completions
from ..._async.future import Completion, Future, pending
from ..._async.persona import this_thread
from ..._comm.engine import opened
from ..._errors import ProgressError
from .calls import Call, WatchedFuture, call_site
from .collective import Algorithm, Collective
from .exchange import Exchange
from .folding import signal
from .group import Group

if TYPE_CHECKING:
    from ..teams import Team

_LEAD: Final = 1024
"""How many collectives a member that only sends may be ahead of those who receive."""


def this_exchange(call: str) -> Exchange:
    exchange: Exchange = opened(call).collectives
    return exchange


def group_of(call: str, team: Team) -> Group:
    """The group of a team that may still be used."""
    group = getattr(team, "_group", None)
    if not isinstance(group, Group):
        hint = "; is an `await` missing?" if isinstance(team, Future) else ""
        raise TypeError(f"{call}: team must be a pgas.Team or None, not {team!r}{hint}")
    if group.ended:
        this_exchange(call)
        raise ValueError(f"{call} was given a team that has been destroyed, or whose job has ended")
    return group


def require_master(call: str) -> Exchange:
    exchange = this_exchange(call)
    if this_thread().current is not job.current().master:
        raise ProgressError(
            f"{call} is for the master persona, but the current one is {this_thread().current!r}; "
            "call it from main, or inside `with pgas.master_persona():`"
        )
    return exchange


def enter(call: str, team: Team | None) -> Group:
    """The group on which `call` may start a collective now."""
    exchange = require_master(call)
    if this_thread().in_callback:
        raise ProgressError(
            f"cannot start {call} inside a callback or a plain RPC handler, where members could "
            "not keep their collectives in one order; start it from main"
        )
    return exchange.world if team is None else group_of(call, team)


Notifier = tuple[Completions, Completion]
_YIELDS = {"nothing": 0, "value": 1, "maybe": 2}


def notifier_for(name: str, cx: Completions | None, yields: str) -> Notifier:
    asked = notifiers.checked(name, cx)
    if cx is None:
        watched = WatchedFuture.__new__(WatchedFuture)
        watched._set_up(this_thread().current, name)
        return asked, watched
    return asked, notifiers.completion_for(name, asked, _YIELDS[yields])


def may_borrow(notifier: Notifier) -> bool:
    """Whether the input may be used after the call. Waiting for peers instead could deadlock."""
    return not notifier[0]._blocking


def start(
    group: Group,
    call: Call,
    notifier: Notifier,
    algorithm: Callable[..., Algorithm],
    *args: Any,
    targets: Iterable[int] | None = None,
    borrows: bool = False,
) -> Any:
    """Run `algorithm(collective, *args)`, and return what the user's call returns.

    `targets` are the members that run the remote completions, if that is not just this one, and
    `borrows` says that the input is read after this call.
    """
    exchange = this_exchange(call[0])
    here, site, number = exchange.here, call_site(), group.started
    asked, sink = notifier
    remote = [
        here.rpc_client.prepare("as_rpc", _when_landed, (group.id, number, fn, *arguments))
        for fn, arguments in asked._remote
    ]
    with exchange.engine.lock:
        result = sink._begin()
        if type(result) is WatchedFuture:
            result._site = site
        c = Collective(exchange, group, call, site, sink)
        c.algorithm = algorithm(c, *args)
        if number % _LEAD == _LEAD - 1 and (call[1] is not None or "scan" in call[0]):
            c.algorithm = _then_wait_for_all(c, c.algorithm)
        exchange.start(c)
    if not borrows:
        sink._source_done(True)
    for invocation in remote:
        for target in (group.me,) if targets is None else targets:
            here.rpc_client.call(exchange.engine.endpoint(group.ranks[target]), invocation, None)
    return result


def _then_wait_for_all(c: Collective, algorithm: Algorithm) -> Algorithm:
    make = yield from algorithm
    yield from signal(c, c.group.signals(met=False))
    return make


def _when_landed(id: int, number: int, fn: Callable[..., object], *args: Any) -> Future[None]:
    """The RPC that carries a remote completion, and waits at its target for the collective."""
    exchange = this_exchange("as_rpc")
    here = exchange.here
    landed: Future[None] = pending(here.master, "")

    def run(_: None) -> None:
        if not (id in exchange.groups and exchange.groups[id].fails(number)):
            invocation = here.rpc_client.prepare("as_rpc", fn, args)
            here.rpc_client.call(exchange.engine.endpoint(here.rank), invocation, None)

    exchange.follow(id, number, lambda: here.master._post(landed._succeed, None))
    return landed.then(run)
