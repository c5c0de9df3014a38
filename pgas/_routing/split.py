"""Rows and the ranks that they are for: checked, dealt out, and put back in order."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._comm import serialization
from .._memory.elements import by_value, cast, is_masked, mask_refusal
from .._raw import partition

Array = NDArray[Any]


class Split:
    """Which of `n` members each row is for."""

    def __init__(self, owners: Array, n: int) -> None:
        self.owners = owners
        self.counts = partition.count(owners, n)

    def deal(self, rows: Array) -> list[Array]:
        """A copy of each member's rows, in their order."""
        if rows.dtype.hasobject:
            return [rows[places] for places in self.deal(np.arange(len(rows)))]
        parts = [np.empty((count, *rows.shape[1:]), rows.dtype) for count in self.counts]
        partition.deal(self.owners, rows, parts)
        return parts

    def collect(self, parts: Sequence[Array], dtype: np.dtype[Any]) -> Array:
        """The inverse of `deal`, from a part for each member that has rows."""
        whole = np.empty((len(self.owners), *parts[0].shape[1:]), dtype)
        if dtype.hasobject:
            whole[np.concatenate(self.deal(np.arange(len(whole))))] = np.concatenate(parts)
        else:
            dense = (np.ascontiguousarray(part, dtype) for part in parts)
            partition.collect(self.owners, [next(dense) if k else None for k in self.counts], whole)
        return whole


def checked(call: str, ranks: Any, arrays: Sequence[Any], n: int) -> tuple[Split, list[Array]]:
    """The user's `ranks` and `arrays`, if each row has a rank in a team of `n`."""
    owners = _rows(call, "ranks", ranks)
    if not owners.size:
        owners = owners.astype(np.intp)
    if owners.dtype.kind not in "iu":
        raise TypeError(f"{call} needs integers as ranks, not {owners.dtype}; use .astype(int)")
    if owners.ndim != 1:
        raise ValueError(f"{call} needs one rank for each row, not ranks of shape {owners.shape}")
    columns = [_rows(call, f"array {index}", given) for index, given in enumerate(arrays)]
    for index, rows in enumerate(columns):
        if len(rows) != len(owners):
            raise ValueError(
                f"{call} was given {len(owners)} ranks, but array {index} has {len(rows)} rows"
            )
    try:
        return Split(owners, n), columns
    except IndexError as error:
        (row,) = error.args
        raise ValueError(
            f"{call}: ranks[{row}] is {owners[row]}, but the team's ranks are 0 to {n - 1}"
        ) from None


def _rows(call: str, name: str, given: Any) -> Array:
    if is_masked(given):
        raise mask_refusal(call)
    rows = as_array(call, given)
    if rows is None:
        raise ValueError(
            f"{call}: the rows of {name} differ in length, or numpy would change their values to "
            "give them one type; put them in an array of a dtype that fits, such as object"
        )
    if not rows.ndim:
        hint = "; is an `await` missing?" if hasattr(given, "__await__") else ""
        raise TypeError(
            f"{call}: {name} must be an array or a list, with an item for each row, "
            f"not a single {type(given).__name__}{hint}"
        )
    return rows


def as_array(call: str, given: Any) -> Array | None:
    """`given` as numpy takes it, unless its rows differ in length or a value would change."""
    try:
        rows = np.asarray(given)
    except ValueError:
        return None
    kind = rows.dtype.kind if isinstance(given, list | tuple) else "O"
    if kind in "Mm":
        return by_value(call, given, rows.dtype)
    if kind in "SU" or (kind in "fc" and (abs(rows) >= np.float64(2**53)).any()):
        for item, kept in zip(np.array(given, object).flat, rows.ravel().tolist(), strict=True):
            if (item.item() if isinstance(item, np.generic) else item) != kept and item == item:
                return None
    return rows


def cut(whole: Array, lengths: list[int]) -> list[Array]:
    return [whole[end - n : end] for n, end in zip(lengths, accumulate(lengths), strict=True)]


def common_dtype(what: str, parts: dict[int, Array]) -> np.dtype[Any]:
    """The dtype in which the rows of these ranks can be joined. `what` they are is for errors."""
    (first_rank, first), *others = parts.items()
    dtype = first.dtype
    for rank, part in others:
        if part.shape[1:] != first.shape[1:]:
            raise ValueError(
                f"{what} have shape {first.shape[1:]} on rank {first_rank}, "
                f"but {part.shape[1:]} on rank {rank}"
            )
        if part.dtype == dtype:
            continue
        # numpy would join int64 with uint64 as floats, and numbers with strings as strings.
        if part.dtype.kind != dtype.kind or dtype.kind == "V":
            raise TypeError(
                f"{what} are {first.dtype} on rank {first_rank}, but {part.dtype} on rank {rank}; "
                "give them one dtype"
            )
        dtype = np.promote_types(dtype, part.dtype)
    for part in parts.values():
        if dtype.kind in "Mm" and part.dtype != dtype:
            cast(f"{what} differ in unit, and pgas", part, dtype)  # Refuses what would wrap.
    return dtype


def detached(call: str, rows: Array) -> Array:
    """`rows`, with copies of any objects in them, made as if they had come from another rank."""
    if rows.dtype.hasobject:
        rows = serialization.unpack(serialization.pack(rows, f"{call}: one of the objects"))
    return rows
