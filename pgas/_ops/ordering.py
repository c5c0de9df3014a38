"""Ordering one-sided operations, and waiting for them in bulk."""

from __future__ import annotations

from functools import partial

from pgas_transports import raw

from .._async import future, persona
from .._async.future import Future
from .._comm import engine


def fence() -> None:
    """At each target, have earlier one-sided operations take effect before later ones and RPCs.

    It returns at once and sends nothing: each peer's share is settled at the next operation to it.
    """
    here = engine.opened("fence")
    here.ordering.fences += 1
    raw.fence()


def flush(rank: int | None = None) -> Future[None]:
    """A future: this rank's earlier one-sided operations to `rank`, or to all, are complete."""
    here = engine.opened("flush")
    if rank is None:
        endpoints = list(here.unfinished)
    else:
        endpoints = [here.endpoint(engine.checked_rank("flush", rank, here.size))]
    flushed = future.pending(persona.this_thread().current, "flush")
    flushed._begin()
    here.commit(partial(here.when_flushed, endpoints, lambda: flushed._done()))
    if here.observer is not None:
        ranks = range(here.size) if rank is None else [endpoints[0].rank]
        watched: Future[None] = here.observer.flushing(flushed, ranks, True)
        return watched
    return flushed
