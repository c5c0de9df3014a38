"""Brings a job back into step after a call that stopped at a different place on each rank.

Every rank's own code has been cancelled by now. The ranks cannot use their collectives, so they
agree through `exchange`, which gives each the cards of all and makes progress while it waits.
"""

from __future__ import annotations

import gc
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple

import trio

from .._arrays.array import DistArray
from .._async.persona import this_thread
from .._async.progress import progress
from .._comm.engine import Engine
from .._comm.registry import Name
from .._errors import ProgressError
from .._ops.collectives.collective import Group
from .._ops.teams import Team, _id_of
from .._ops.windows import Window
from .._routing.dist_map import DistMap

Exchange = Callable[[Any], Awaitable[list[Any]]]

_PAUSE = 0.001


class _Holdings(NamedTuple):
    """What one rank has made."""

    live: set[Name]
    serials: dict[Any, int]


async def recover(here: Engine, exchange: Exchange) -> None:
    """Every rank calls it."""
    abandoned = ProgressError("this was abandoned when a call of the pool failed")
    await _release_locks(here, abandoned)
    await exchange(None)  # From here on, only handlers start anything.
    await _drain(here, exchange, abandoned)
    everyone = await exchange(_Holdings(set(here.registry._live), here.registry._next))
    _destroy_incomplete(here, everyone)
    await _drain(here, exchange, abandoned)
    here.registry.resume([holdings.serials for holdings in everyone])
    await _renew_teams(here, exchange)
    gc.collect()  # Futures that only the traceback kept must not fail a later call.
    here.unobserved.clear()


async def _release_locks(here: Engine, error: Exception) -> None:
    """Unwinding has released those that were taken by `async with`."""
    for window in _live(here, Window):
        for epoch in window._open_epochs():
            await epoch.__aexit__(type(error), error, None)


def _live(here: Engine, kind: type[Any]) -> list[Any]:
    return [made for made in here.registry._live.values() if isinstance(made, kind)]


async def _drain(here: Engine, exchange: Exchange, error: Exception) -> None:
    """Fail whatever waits for the cancelled code, and let the rest finish. See `quiescence`."""
    last = None
    while True:
        _abandon(here, error)
        with suppress(Exception):  # A failure that nothing receives. `exchange` raises a fatal one.
            progress()
        busy = (
            any(persona._queue for persona in this_thread().personas)
            or bool(here.unfinished or here.rpc_server.running)
            or here.holds_outgoing()
        )
        calls = here.rpc_client.begun - here.rpc_client.answered - here.rpc_server.finished
        cards = await exchange((busy, calls, here.rpc_client.begun, here.stats()["messages_sent"]))
        if any(card[0] for card in cards) or sum(card[1] for card in cards):
            await trio.sleep(_PAUSE)
        elif cards == last:
            return
        last = cards


def _abandon(here: Engine, error: Exception) -> None:
    collectives = here.collectives
    with here.lock:
        here.when_flushed(here.unfinished, lambda: None)  # Sends what an epoch held.
        for group in list(collectives.groups.values()):
            group.broken = 0, str(error)  # So that it ignores messages, and refuses to start more.
            collectives.window.forget(group.id, 0)
            for collective in list(group.active.values()):
                collective.fail(error)
        while collectives.followers:
            for follower in collectives.followers.popitem()[1]:
                here.soon(follower)
    for array in _live(here, DistArray):
        while array._exchanger.rounds:
            array._exchanger.rounds.pop(0)[1]._failed(error)
        array._exchanger._inboxes.clear()
    for table in _live(here, DistMap):
        table._sizes = 0
        table._countings.clear()
    here.registry.abandon()
    here.rpc_server.abandon(error)


def _destroy_incomplete(here: Engine, everyone: list[_Holdings]) -> None:
    registry = here.registry

    def is_incomplete(name: Name, made: Any) -> bool:
        team = made if isinstance(made, Team) else getattr(made, "team", None) or made._team
        lacking = [everyone[rank] for rank in team if name not in everyone[rank].live]
        if not isinstance(made, Team | Window | DistArray):  # A member may give up its own alone.
            return any(name.serial >= h.serials.get((name.kind, name.scope), 0) for h in lacking)
        return bool(lacking)

    # Latest first, since an object may take with it those that it was made from.
    for name, made in reversed(list(registry._live.items())):
        if name not in registry._live:
            continue
        if isinstance(made, Window):
            made._freeing = False
        if not is_incomplete(name, made):
            continue
        if isinstance(made, Window):
            made._release(None)
        elif isinstance(made, DistArray):
            made._release()
        else:
            made.destroy()


async def _renew_teams(here: Engine, exchange: Exchange) -> None:
    """Give each team a new id and new slots, so that nothing of its old sequence can reach it."""
    collectives = here.collectives
    groups: list[Group] = [team._group for team in _live(here, Team)]
    with here.lock:
        for group in groups:
            for offset in group.slots.reserved if group.slots else ():
                here.space.release(offset)
    offsets = await exchange({group.id: collectives.reserve_slots() for group in groups})
    with here.lock:
        for group in groups:
            old, posts = group.id, group.posts
            if group is collectives.world and old + 1 in collectives.groups:  # That of `quiesce`.
                posts += collectives.groups.pop(old + 1).posts
            own = [offsets[rank][old] for rank in group.ranks]
            # In place, since teams and what was made from them hold the group.
            Group.__init__(
                group, collectives, _id_of(Name("", old, 0)), group.name, group.ranks, own
            )
            group.posts = posts
            collectives.groups[group.id] = collectives.groups.pop(old)
            collectives.early.pop(old, None)
        collectives.detector.disputed.clear()
        collectives.detector.unreported.clear()
