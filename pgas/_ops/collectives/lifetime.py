"""What collectives do for the job as a whole: its quiescence, its leaving, and its reports."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ..._async import job
from ..._async.future import Future
from ..._errors import CollectiveMismatch
from . import folding
from .calls import LEAVING, in_words, plain
from .collective import Algorithm, Collective
from .operands import Numbers
from .starting import enter, notifier_for, start, this_exchange
from .values import Array


def agree(name: str, counts: Array) -> Future[Any]:
    """The sum of `counts` over the world, once this rank's earlier world collectives are over."""
    group = enter(name, None)
    call = LEAVING if this_exchange(name).referee.leaving else plain(name)
    total: Future[Any] = start(group, call, notifier_for(name, None, "value"), _agree, counts)
    return total


def _agree(c: Collective, counts: Array) -> Algorithm:
    exchange = c.exchange
    if c.call is LEAVING:
        c.site = None  # The user made no call.
    operand = Numbers(np.append(counts, exchange.surplus), np.add)
    make = yield from folding.reduce_all(c, operand, None)
    assert make is not None
    totals = make()
    exchange.referee.in_flight = int(totals[-1]) if c.call is LEAVING else 0
    for number in [number for number in c.group.active if number < c.number]:
        yield from c.called_back(partial(exchange.follow, c.group.id, number))
    return lambda: totals[:-1]


def begin_leaving() -> None:
    """This rank's `main` will start no more collectives."""
    this_exchange("leaving").referee.leaving = True


def unfinished() -> bool:
    """For a rank that is leaving: whether a collective, or a dispute about one, is still open."""
    exchange = this_exchange("leaving")
    with exchange.engine.lock:
        exchange.referee.refuse_if_leaving()
        return bool(exchange.unfinished or exchange.referee.disputed or exchange.referee.in_flight)


def check_left() -> None:
    """Raise any mismatch that this rank has not been told of."""
    for reason in this_exchange("leaving").referee.unreported.values():
        raise CollectiveMismatch(reason)


def describe() -> list[str]:
    """Each team's oldest unfinished collective. Takes no lock, so it copies what it walks."""
    lines = []
    exchange = getattr(job.current(), "collectives", None)
    for group in list(exchange.groups.values()) if exchange else ():
        if active := list(group.active.values()):
            c = active[0]
            what = in_words(c.call, c.site, group.ranks[group.me])
            line = f"collective {c.number + 1} of {group.name}, {what}, is unfinished"
            if peers := c.waits_for():
                line += f" and waits for rank {group.ranks[peers[0]]}"
            lines.append(line + (f"; {len(active) - 1} more follow it" if active[1:] else ""))
    return lines
