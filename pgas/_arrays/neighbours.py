"""Which cells each halo mirrors, and so which ranks exchange with which."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from .decomposition import Box, Decomposition, Run


class Border(NamedTuple):
    """Boxes of a rank's padded block that concern one neighbour, which lists them likewise."""

    halo: list[Box]
    """Those that mirror its cells."""
    edge: list[Box]
    """Those that its halo mirrors."""


def borders(parts: Decomposition, rank: int, corners: bool) -> dict[int, Border]:
    """By neighbour, in rank order. On a periodic axis, a rank may be its own."""
    found: dict[int, Border] = defaultdict(lambda: Border([], []))
    for owner, halo, _ in _boxes(parts, rank, corners):
        found[owner].halo.append(halo)
    for other in _mirroring(parts, rank):
        for owner, _, edge in _boxes(parts, other, corners):
            if owner == rank:
                found[other].edge.append(edge)
    return dict(sorted(found.items()))


def _mirrored(parts: Decomposition, axis: int, block: int) -> list[Run]:
    """Along one axis, where the cells of a padded block come from."""
    start, stop = parts.cuts[axis][block : block + 2]
    width = parts.halo[axis]
    zones = range(start - width, start), range(start, stop), range(stop, stop + width)
    return [run for zone in zones for run in parts.runs(axis, zone, zone.start - start + width)]


def _boxes(parts: Decomposition, rank: int, corners: bool) -> Iterator[tuple[int, Box, Box]]:
    """Each box of a rank's halo: whose cells it mirrors, where it is, and where those are."""
    inside = parts.interior(rank)
    runs = [_mirrored(parts, axis, block) for axis, block in enumerate(parts.place(rank))]
    for owner, halo, edge in parts.boxes(runs):
        outside = sum(not i.start <= h.start < i.stop for h, i in zip(halo, inside, strict=True))
        if outside == 1 or (outside and corners):
            yield owner, halo, edge


def _mirroring(parts: Decomposition, rank: int) -> list[int]:
    """The ranks whose padded blocks hold some of this one's cells."""
    near = [
        [
            Run(block, slice(0), slice(0))
            for block in range(parts.grid[axis])
            if any(run.block == own for run in _mirrored(parts, axis, block))
        ]
        for axis, own in enumerate(parts.place(rank))
    ]
    return [other for other, _, _ in parts.boxes(near)]
