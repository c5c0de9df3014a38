"""`route`: an all-to-all of rows, each of which names its rank."""

from __future__ import annotations

from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from pgas_transports import raw

from .._async import notifier
from .._async.completions import Completions
from .._async.future import Future
from .._ops.collectives import gather_scatter, starting
from .._ops.teams import Team
from . import split
from .split import Array

Piece = Array | tuple[Array, ...] | int
"""A member's rows for another; or, if it has none for anyone, how many arrays it gave."""


@overload
def route(
    ranks: ArrayLike, *arrays: ArrayLike, team: Team | None = None, cx: None = None
) -> Future[Any]: ...
@overload
def route(
    ranks: ArrayLike, *arrays: ArrayLike, team: Team | None = None, cx: Completions
) -> Any: ...
def route(
    ranks: ArrayLike, *arrays: ArrayLike, team: Team | None = None, cx: Completions | None = None
) -> Any:
    """Collective. Sends row `i` of each array to `ranks[i]`. The rows are copied during the call.

    The value is what came here, by source rank and then in the source's order: one array, or a
    tuple if several were given.
    """
    group = starting.enter("route", team)
    asked = notifier.checked("route", cx)
    if not arrays:
        raise TypeError("route needs an array to send, as in route(ranks, rows)")
    rows, columns = split.checked("route", ranks, arrays, group.size)
    dealt = [rows.deal(column) for column in columns]
    pieces: list[Piece] = [*dealt[0]] if len(dealt) == 1 else [*zip(*dealt, strict=True)]
    c = gather_scatter.movement(group, "all_to_all", None, group.size, -1)
    for rank, piece in enumerate(pieces):
        nothing = rank == group.me or not len(rows.owners)
        c.give(rank, len(dealt) if nothing else piece, asked)
    own = [split.detached("route", parts[group.me]) for parts in dealt]
    arrivals = _Arrivals(group.me, own, has_rows=len(rows.owners) > 0)
    c.make_room, c.then = arrivals.make_room, arrivals.join
    return starting.start("route", c, asked, notifier.RESULT)


class _Arrivals:
    """Makes the value of one `route`."""

    def __init__(self, me: int, own: list[Array], has_rows: bool) -> None:
        self._me, self._own, self._has_rows = me, own, has_rows
        self._room: Array | None = None

    def make_room(self, shapes: list[Any]) -> list[Array] | None:
        """Lets large pieces of a lone array arrive in the result, if they are like this rank's."""
        own, *others = self._own
        if others or own.dtype.hasobject:
            return None
        shapes[self._me] = own.shape
        lengths = [shape[0] if shape else 0 for shape in shapes]
        self._room = np.empty((sum(lengths), *own.shape[1:]), own.dtype)
        return split.cut(self._room, lengths)

    def join(self, pieces: list[Piece]) -> Any:
        own, sources = self._own, {}
        for rank, piece in enumerate(pieces):
            columns = (piece,) if isinstance(piece, np.ndarray) else piece
            given = columns if isinstance(columns, int) else len(columns)
            if given != len(own):
                raise ValueError(
                    f"route was given {len(own)} arrays here, but {given} on rank {rank}"
                )
            if rank == self._me and self._has_rows:
                sources[rank] = tuple(own)
            elif not isinstance(columns, int):
                sources[rank] = columns
        joined = own
        if sources:
            joined = [
                self._concatenate(index, {rank: each[index] for rank, each in sources.items()})
                for index in range(len(own))
            ]
        return joined[0] if len(joined) == 1 else tuple(joined)

    def _concatenate(self, index: int, by_rank: dict[int, Array]) -> Array:
        dtype = split.common_dtype(f"route: the rows of array {index}", by_rank)
        parts = list(by_rank.values())
        lengths = [len(part) for part in parts]
        whole, shape = self._room, (sum(lengths), *parts[0].shape[1:])
        if whole is None or (whole.shape, whole.dtype) != (shape, dtype):
            whole = np.empty(shape, dtype)
        for place, part in zip(split.cut(whole, lengths), parts, strict=True):
            if dtype.hasobject or part.dtype != dtype:
                place[...] = part
            elif not raw.overlap(place, part):
                raw.store(place, 0, part)  # numpy would copy records one field at a time.
        return whole
