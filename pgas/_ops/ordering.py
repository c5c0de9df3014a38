"""Ordering one-sided operations, and waiting for them in bulk."""

from __future__ import annotations

from pgas_transports import atomics

from .._async.future import Future
from .._async.notifier import Notifier
from .._comm.rank import checked_rank, this_rank


def fence() -> None:
    """At each target, have earlier one-sided operations take effect before later ones and RPCs.

    It returns at once and sends nothing: each peer's share is settled at the next operation to it.
    """
    this_rank("fence").engine.fences += 1
    atomics.fence()


def flush(rank: int | None = None) -> Future[None]:
    """A future: this rank's earlier one-sided operations to `rank`, or to all, are complete."""
    here = this_rank("flush")
    if rank is None:
        endpoints = list(here.engine.unfinished)
    else:
        endpoints = [here.engine.endpoints[checked_rank("flush", rank, here.size)]]
    notifier = Notifier("flush", None)
    future: Future[None] = notifier.begin()
    here.initiator.flush(endpoints, notifier.done)
    return future
