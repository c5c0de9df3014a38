"""Splitting rows by their owners, and putting them back in order.

`owners` is a 1-D array of integers, one for each row. A row is what an array has at one index of
its first axis, and holds no objects. `parts` has a C-ordered array for each owner, with as many
rows as `count` gives it, or None if that is none.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def count(owners: NDArray[Any], n: int) -> list[int]:
    """How many rows each of `n` owners has. `IndexError(row)` names the first that has none."""
    outside = (owners < 0) | (owners >= n)
    if outside.any():
        raise IndexError(int(outside.argmax()))
    counts: list[int] = np.bincount(owners.astype(np.intp), minlength=n).tolist()
    return counts


def deal(owners: NDArray[Any], rows: NDArray[Any], parts: Sequence[NDArray[Any] | None]) -> None:
    """Copies each row to its owner's part, keeping their order."""
    for part, places in _places(owners, rows, parts):
        part[...] = rows[places]


def collect(owners: NDArray[Any], parts: Sequence[NDArray[Any] | None], out: NDArray[Any]) -> None:
    """The inverse of `deal`: fills each row of the C-ordered `out` from its owner's part."""
    for part, places in _places(owners, out, parts):
        out[places] = part


def _places(
    owners: NDArray[Any], whole: NDArray[Any], parts: Sequence[NDArray[Any] | None]
) -> list[tuple[NDArray[Any], NDArray[np.intp]]]:
    counts = count(owners, len(parts))
    if len(whole) != len(owners) or counts != [0 if p is None else len(p) for p in parts]:
        raise ValueError("the parts do not have a row for each row that they own")
    places = np.split(np.argsort(owners, kind="stable"), np.cumsum(counts)[:-1])
    return [(part, at) for part, at in zip(parts, places, strict=True) if part is not None]
