"""Detects that all work of the job has finished, for `quiesce` and for leaving the job.

Ranks sum how many calls have begun and ended, and whether they are busy. One balanced sum proves
nothing, since a call may have begun after its sender was counted and ended before its target was.
Two equal ones in a row do: counters only grow, so nothing happened anywhere between them.
"""

from __future__ import annotations

from functools import partial
from time import monotonic
from typing import Any

import numpy as np
import trio
from numpy.typing import NDArray

from .._async.future import Future, pending
from .._async.persona import this_thread
from .._async.progress import background_progress, until
from .._async.wakeup import WakeupFd
from .._comm.engine import Engine, opened
from .._comm.rpc_server import in_async_handler
from .._errors import ProgressError
from . import collectives

_LONGEST_PAUSE = 0.05
_GRACE = 2.0
"""How long a leaving job may stand still before calls stop waiting for a construction."""
_LONELY_GRACE = 3.0
"""The same for a rank that is leaving before the others, and so knows only its own calls."""


async def quiesce() -> None:
    """Return once every operation and RPC of the job has finished. Every rank calls it.

    That includes `async` handlers, and what handlers started. It separates phases: an RPC sent
    after it runs only after it has returned on the target. Cancelling it stops only the wait.
    """
    here = opened("quiesce")
    if this_thread().in_callback or in_async_handler.get():
        raise ProgressError(
            "quiesce waits for every handler to finish, so a handler cannot call it; "
            "call it from main, on every rank"
        )
    rounds = _Rounds(here, "quiesce", leaving=False)
    try:
        await rounds.run()
    except (trio.Cancelled, KeyboardInterrupt):
        here.membership.start_task(rounds.finish)  # The other ranks count on this one.
        raise
    except BaseException:
        rounds.end()
        raise
    rounds.end()


async def leave(here: Engine) -> None:
    await here.membership.quiescing
    collectives.begin_leaving()
    await _Rounds(here, "leaving the job", leaving=True).run()
    collectives.check_left()


def calls(here: Engine) -> tuple[int, int]:
    """How many calls have begun here, and how many have ended here.

    A call ends when its reply arrives or, without one, when its handler does. So the sums over all
    ranks are equal exactly when no call is on its way, running or being answered.
    """
    return here.rpc_client.begun, here.rpc_client.answered + here.rpc_server.finished


def _watch_for_construction(here: Engine, agreed: Future[Any]) -> None:
    """While this rank waits to leave, another may await a call that it never will construct for.

    The engine's timer keeps the time: a trio deadline would pass for one that can end a wait.
    """
    waiting, before = set(here.registry.waiting), calls(here)

    def look(_: None) -> None:
        idle = before == calls(here) and not here.rpc_server.running
        if idle and not waiting.isdisjoint(here.registry.waiting):
            here.registry.abandon()
        _watch_for_construction(here, agreed)

    def look_if_still_waiting() -> None:
        if not agreed.ready():
            here.master._post(look, None)

    with here.lock:
        here.after(_LONELY_GRACE, look_if_still_waiting)


class _Rounds:
    """One rank's part. Its first round takes its place among the world's collectives at once."""

    def __init__(self, here: Engine, name: str, *, leaving: bool) -> None:
        self._here = here
        self._name = name
        self._leaving = leaving
        with here.lock:
            here.when_flushed(here.unfinished, lambda: None)  # Sends what an epoch holds.
        self._agreed: Future[Any] | None = collectives.agree(name, self._counts())
        self._last: list[int] = []
        self._changed = monotonic()
        self._earlier: Future[None] = here.membership.quiescing
        self._over = here.membership.quiescing = pending(here.master, name)

    def end(self) -> None:
        self._over._succeed(None)

    async def finish(self) -> None:
        try:
            await self.run()
        finally:
            self.end()

    def _is_busy(self) -> bool:
        queued = any(persona._queue for persona in this_thread().personas)
        return bool(queued or self._here.unfinished or (self._leaving and collectives.unfinished()))

    def _counts(self) -> NDArray[np.int64]:
        here = self._here
        return np.array([*calls(here), self._is_busy(), here.rpc_server.running], np.int64)

    async def _sum(self) -> list[int]:
        if self._agreed is None:
            await self._earlier
            self._agreed = collectives.agree(self._name, self._counts(), aside=not self._leaving)
        if self._leaving:
            _watch_for_construction(self._here, self._agreed)
        totals: list[int] = (await self._agreed).tolist()
        self._agreed = None
        return totals

    async def run(self) -> None:
        """If it is cancelled, another call goes on from there."""
        deadlocks = self._here.membership.deadlocks
        while True:
            if _is_balanced(self._last):
                # This may be the last round, and a rank that is through it may start the next
                # phase.
                if self._leaving:
                    await deadlocks.hush()
                with self._here.rpc_server.closed():
                    totals = await self._sum()
                if totals == self._last:
                    return
                deadlocks.resume()
                self._last = []
            else:
                totals = await self._sum()
                standing, self._last = totals == self._last, totals
                if not _is_balanced(totals):
                    await self._pause(standing)
            if not _is_balanced(self._last):
                # Not for ever: a rank that is stuck must still take part, for that to be noticed.
                await until(partial(self._is_ready, monotonic() + _LONGEST_PAUSE))

    def _is_ready(self, latest: float) -> bool:
        return not self._is_busy() or monotonic() >= latest

    async def _pause(self, standing: bool) -> None:
        here, (_, _, active, handlers) = self._here, self._last
        if not standing:
            self._changed = monotonic()
            return
        unchanged = monotonic() - self._changed
        still = 0.0 if handlers or active else unchanged
        if self._leaving and still > _GRACE:
            here.registry.abandon()
        await here.membership.deadlocks.between_rounds()
        timer = WakeupFd(here)  # Not trio's clock, which a test may have stopped.
        timer.wake_in(min(unchanged / 4, _LONGEST_PAUSE))
        async with background_progress():
            await trio.lowlevel.wait_readable(timer.fileno())


def _is_balanced(totals: list[int]) -> bool:
    return bool(totals) and totals[0] == totals[1] and not totals[2]
