"""`route`: an all-to-all of rows, each of which names its rank."""

from __future__ import annotations

from functools import partial
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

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
    c.then = partial(_join, group.me if len(rows.owners) else None, own)
    return starting.start("route", c, asked, notifier.RESULT)


def _concatenate(parts: list[Array], dtype: np.dtype[Any]) -> Array:
    if dtype.names is None or dtype.hasobject or not dtype.itemsize:
        return np.concatenate(parts, dtype=dtype)
    # numpy would copy records one field at a time.
    return np.concatenate([part.view((np.void, dtype.itemsize)) for part in parts]).view(dtype)


def _join(me: int | None, own: list[Array], pieces: list[Piece]) -> Any:
    sources = {}
    for rank, piece in enumerate(pieces):
        columns = own if rank == me else (piece,) if isinstance(piece, np.ndarray) else piece
        given = columns if isinstance(columns, int) else len(columns)
        if given != len(own):
            raise ValueError(f"route was given {len(own)} arrays here, but {given} on rank {rank}")
        if not isinstance(columns, int):
            sources[rank] = columns
    joined = own
    if sources:
        joined = []
        for index in range(len(own)):
            parts = {rank: columns[index] for rank, columns in sources.items()}
            dtype = split.common_dtype(f"route: the rows of array {index}", parts)
            joined.append(_concatenate(list(parts.values()), dtype))
    return joined[0] if len(joined) == 1 else tuple(joined)
