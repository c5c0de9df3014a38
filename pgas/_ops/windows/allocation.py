"""The collective part of making a window."""

from __future__ import annotations

from typing import NamedTuple, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from ..._comm import locks
from ..._comm.registry import Name
from ..._errors import CollectiveMismatch, SharedHeapError
from ..._memory.elements import element_count, element_type
from ..._memory.heap import delete, new_array
from ..._memory.pointer import GlobalPtr
from ..collectives import all_gather
from ..teams import Attr, Team, world

_CALL = "Window.allocate"


class Part(NamedTuple):
    """One member's memory. `lock` is null in a window without locks."""

    data: GlobalPtr
    lock: GlobalPtr

    def delete(self) -> None:
        for pointer in filter(None, self):
            delete(pointer)


async def allocate_parts(
    count: SupportsIndex, dtype: DTypeLike, team: Team | None, hints: Attr
) -> tuple[Name, Team, list[Part]]:
    """A name to settle, a duplicate of `team` (which the window may outlive), and every part.

    If any member's heap is full, or members disagree, all of them raise and nothing is kept.
    """
    count, dtype = element_count(_CALL, "count", count), element_type(_CALL, dtype)
    if not isinstance(team, Team | None):
        raise TypeError(f"{_CALL}: team must be a pgas.Team or None, not {team!r}")
    team = world() if team is None else team
    duplicate = team.dup()
    # The registry keeps a count for each scope for good, so a team's windows share one.
    name = team._registry.reserve("Window", tuple(team._name))
    try:
        return name, *await _offer_parts(count, dtype, await duplicate, hints)
    except BaseException:
        team._registry.settle(name, None)
        raise


async def _offer_parts(
    count: int, dtype: DTypeLike, team: Team, hints: Attr
) -> tuple[Team, list[Part]]:
    own, refusal = Part(GlobalPtr.null, GlobalPtr.null), None
    try:
        try:
            own = own._replace(data=new_array(count, dtype))
            if Attr.NO_LOCKS not in hints:
                own = own._replace(lock=new_array(locks.words(team.rank_n()), np.uint64))
        except SharedHeapError as error:
            refusal = f"{_CALL}: {error}"
        offers = await all_gather((own, refusal, (dtype, hints)), team=team)
        parts, refusals, terms = zip(*offers, strict=True)
        for refusal in filter(None, refusals):
            raise SharedHeapError(refusal)
        for rank, theirs in enumerate(terms):
            if theirs != terms[0]:
                raise CollectiveMismatch(
                    f"{_CALL} was given {_spelled(*terms[0])} on rank 0 but {_spelled(*theirs)} "
                    f"on rank {rank}; only the count may differ"
                )
    except Exception:
        own.delete()
        team.destroy()
        raise
    return team, list(parts)


def _spelled(dtype: DTypeLike, hints: Attr) -> str:
    no_locks, ordered = Attr.NO_LOCKS in hints, Attr.UNORDERED_ACCUMULATES not in hints
    return f"({dtype}, no_locks={no_locks}, ordered_accumulates={ordered})"
