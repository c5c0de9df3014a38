"""A hash that is the same in every process, and an open-addressed index that uses it.

`keys` and `stored` are dense 1-D arrays of one item size, whose items are compared bit for bit.
The index is `slots`: zeroed uint32s, a power of two in number, which must never all be taken. A
slot leads to a position in `stored`, where each distinct key is kept once, in order of arrival.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.intp]

_HALF = np.uint64(32)


def owners(keys: NDArray[Any], n: int) -> NDArray[np.uint32]:
    """Which of `n` owners each key has. They take the hash's high half, and slots its low half."""
    return ((_hashes(keys) >> _HALF) * np.uint64(n) >> _HALF).astype(np.uint32)


def find(slots: NDArray[np.uint32], stored: NDArray[Any], keys: NDArray[Any]) -> Rows:
    """Each key's position, or -1."""
    positions = np.full(len(keys), -1, np.intp)
    rows, at, wanted, held = np.arange(len(keys)), _homes(slots, keys), _bits(keys), _bits(stored)
    while rows.size:
        taken = slots[at] > 0
        rows, at = rows[taken], at[taken]
        candidates = slots[at].astype(np.intp) - 1
        same = held[candidates] == wanted[rows]
        positions[rows[same]] = candidates[same]
        rows, at = rows[~same], (at[~same] + 1) % len(slots)
    return positions


def insert(
    slots: NDArray[np.uint32], stored: NDArray[Any], count: int, keys: NDArray[Any]
) -> tuple[Rows, Rows, Rows]:
    """Adds the keys that are new after the first `count` of `stored`, which has room for them all.

    Returns the rows of `keys` that were added, the other rows, and those others' positions.
    """
    absent = np.flatnonzero(find(slots, stored, keys) < 0)
    added = np.sort(absent[np.unique(_bits(keys)[absent], return_index=True)[1]])
    _bits(stored)[count : count + len(added)] = _bits(keys)[added]
    _place(slots, stored, count, count + len(added))
    others = np.delete(np.arange(len(keys)), added)
    return added, others, find(slots, stored, keys)[others]


def rebuild(slots: NDArray[np.uint32], stored: NDArray[Any], count: int) -> None:
    """Indexes the first `count` of `stored` in empty slots."""
    _place(slots, stored, 0, count)


def _place(slots: NDArray[np.uint32], stored: NDArray[Any], start: int, stop: int) -> None:
    marks, at = np.arange(start + 1, stop + 1, dtype=np.uint32), _homes(slots, stored[start:stop])
    while marks.size:
        free = slots[at] == 0
        slots[at[free]] = marks[free]
        lost = slots[at] != marks
        marks, at = marks[lost], (at[lost] + 1) % len(slots)


def _bits(keys: NDArray[Any]) -> NDArray[Any]:
    return keys.view(f"u{keys.itemsize}" if keys.itemsize in (1, 2, 4, 8) else f"V{keys.itemsize}")


def _homes(slots: NDArray[np.uint32], keys: NDArray[Any]) -> Rows:
    return (_hashes(keys) & np.uint64(len(slots) - 1)).astype(np.intp)


def _hashes(keys: NDArray[Any]) -> NDArray[np.uint64]:
    """Each word goes through SplitMix64's finaliser, in which every bit affects every other."""
    padded = np.zeros((len(keys), -(-keys.itemsize // 8) * 8), np.uint8)
    padded[:, : keys.itemsize] = _bits(keys).view(np.uint8).reshape(-1, keys.itemsize)
    hashes = np.zeros(len(keys), np.uint64)
    for words in padded.view(np.uint64).T:
        hashes ^= words
        for shift, multiplier in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
            hashes ^= hashes >> np.uint64(shift)
            hashes *= np.uint64(multiplier)
        hashes ^= hashes >> np.uint64(31)
    return hashes
