"""Detects that all work of the job has finished, for `quiesce` and for leaving the job.

Ranks sum how many calls have begun and ended, and whether they are busy. One balanced sum proves
nothing, since a call may have begun after its sender was counted and ended before its target was.
Two equal ones in a row do: counters only grow, so nothing happened anywhere between them.
"""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import trio

from .._async.future import Future
from .._async.persona import this_thread
from .._async.progress import background_progress, until
from .._comm.engine import Engine, opened
from .._comm.rpc_server import in_async_handler
from .._errors import ProgressError
from . import collectives

_LONGEST_PAUSE = 0.05
_GRACE = 2.0
"""How long a leaving job may stand still before calls stop waiting for a construction."""
_LONELY_GRACE = 3.0
"""The same for a rank that is leaving before the others, and so knows only its own calls."""
_SUSPICIOUS = 30.0
"""How long it may stand still before it says so."""


async def quiesce() -> None:
    """Return once every operation and RPC of the job has finished. Every rank calls it.

    That includes `async` handlers, and what handlers started. It separates phases: an RPC sent
    after it runs only after it has returned on the target.
    """
    here = opened("quiesce")
    if this_thread().in_callback or in_async_handler.get():
        raise ProgressError(
            "quiesce waits for every handler to finish, so a handler cannot call it; "
            "call it from main, on every rank"
        )
    await _settle(here, "quiesce", leaving=False)


async def leave(here: Engine) -> None:
    collectives.begin_leaving()
    await _settle(here, "leaving the job", leaving=True)
    collectives.check_left()


def _calls(here: Engine) -> tuple[int, int]:
    """How many calls have begun here, and how many have ended here.

    A call ends when its reply arrives or, without one, when its handler does. So the sums over all
    ranks are equal exactly when no call is on its way, running or being answered.
    """
    return here.rpc_client.begun, here.rpc_client.answered + here.rpc_server.finished


async def _wait_for_the_others(here: Engine, agreed: Future[Any]) -> None:
    """One of them may be awaiting a call that waits for this rank to construct something."""
    while not agreed.ready():
        waiting, calls = set(here.registry.waiting), _calls(here)
        with trio.move_on_after(_LONELY_GRACE):
            await agreed
            return
        idle = calls == _calls(here) and not here.rpc_server.running
        if idle and not waiting.isdisjoint(here.registry.waiting):
            here.registry.abandon()


async def _settle(here: Engine, name: str, *, leaving: bool) -> None:
    def busy() -> bool:
        queued = any(persona._queue for persona in this_thread().personas)
        return bool(queued or here.unfinished or (leaving and collectives.unfinished()))

    async def count() -> list[int]:
        counts = np.array([*_calls(here), busy(), here.rpc_server.running], np.int64)
        agreed = collectives.agree(name, counts)
        if leaving:
            await _wait_for_the_others(here, agreed)
        totals: list[int] = (await agreed).tolist()
        return totals

    with here.lock:
        here.when_flushed(here.unfinished, lambda: None)  # Sends what an epoch holds.
    last: list[int] = []
    changed = trio.current_time()
    warned = False
    while True:
        # Not for ever: a rank that is stuck must still take part, for that to be noticed.
        with trio.move_on_after(_LONGEST_PAUSE):
            await until(lambda: not busy())
        totals = await count()
        begun, ended, active, handlers = totals
        if begun == ended and not active:
            # This may be the last round, and a rank that is through it may start the next phase.
            with here.rpc_server.closed():
                if await count() == totals:
                    return
            continue
        if totals != last:
            changed = trio.current_time()
        unchanged = trio.current_time() - changed
        still = 0.0 if handlers or active else unchanged
        if leaving and still > _GRACE:
            here.registry.abandon()
        if still > _SUSPICIOUS and here.rank == 0 and not warned:
            warned = True
            warnings.warn(
                f"{name} has waited {still:.0f} s for {begun - ended} RPCs whose handlers returned "
                "a future that is not ready, or that name something not yet constructed",
                RuntimeWarning,
                stacklevel=1,
            )
        if totals == last:
            async with background_progress():
                await trio.sleep(min(unchanged / 4, _LONGEST_PAUSE))
        last = totals
