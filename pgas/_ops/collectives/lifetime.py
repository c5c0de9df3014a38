"""What collectives do for the job as a whole: its quiescence, its leaving, and its reports."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._async import job, notifier
from ..._async.future import Future
from ..._errors import CollectiveMismatch
from ..._raw.collectives import Fold
from . import starting
from .collective import Call, Routine
from .plan import RUN
from .reduce_small import Reduction
from .signatures import LEAVING, Terms, in_words
from .starting import this_engine
from .values import Array

_SUM = Fold(np.add, np.dtype(np.int64))


def agree(name: str, counts: Array, *, aside: bool = False) -> Future[Any]:
    """The sum of `counts` over the world, once this rank's earlier world collectives are over.

    One made `aside` is in a sequence of its own, so the program's collectives may go on meanwhile.
    """
    engine = this_engine(name)
    group = engine.world if aside else starting.enter(name, None)
    if aside:
        twin = group.id + 1
        nowhere = [None] * group.size
        group = engine.groups.get(twin) or engine.new_group(twin, group.name, group.ranks, nowhere)
    c = _Agreement()
    terms = Terms(LEAVING if engine.detector.leaving and not aside else name)
    c.set_up(group, Call(group, terms, (*group.plan.reduce_all(commutes=True), (RUN, 0, None))))
    c.call.fold = _SUM
    with engine.here.lock:
        c.contribute(np.append(counts, engine.surplus()).astype(np.int64), np.add, None, None)
    total: Future[Any] = starting.start("", c, notifier.checked(name, None), notifier.RESULT)
    return total


class _Agreement(Reduction):
    """Its last count is the rank's surplus of posts."""

    def routine(self) -> Routine:
        group, engine = self.group, self.group.engine
        leaving = self.call.terms.name == LEAVING
        engine.detector.in_flight = int(Reduction.result(self)[-1]) if leaving else 0
        while earlier := [number for number in group.active if number < self.number]:
            engine.follow(group.id, earlier[0], self.resume)
            yield

    def result(self) -> Any:
        return Reduction.result(self)[:-1]


def begin_leaving() -> None:
    """This rank's `main` will start no more collectives."""
    this_engine("leaving").detector.leaving = True


def unfinished() -> bool:
    """For a rank that is leaving: whether a collective, or a dispute about one, is still open."""
    engine = this_engine("leaving")
    with engine.here.lock:
        engine.detector.refuse_if_leaving()
        return bool(engine.is_busy() or engine.detector.disputed or engine.detector.in_flight)


def check_left() -> None:
    """Raise any mismatch that this rank has not been told of."""
    for reason in this_engine("leaving").detector.unreported.values():
        raise CollectiveMismatch(reason)


def describe() -> list[str]:
    """Each team's oldest unfinished collective. Takes no lock, so it copies what it walks."""
    lines = []
    engine = getattr(job.current(), "collectives", None)
    for group in list(engine.groups.values()) if engine else ():
        if active := list(group.active.values()):
            c = active[0]
            what = in_words(c.call.terms, c.site, group.ranks[group.me])
            line = f"collective {c.number + 1} of {group.name}, {what}, is unfinished"
            if peers := c.waits_for():
                line += f" and waits for rank {group.ranks[peers[0]]}"
            lines.append(line + (f"; {len(active) - 1} more follow it" if active[1:] else ""))
    return lines
