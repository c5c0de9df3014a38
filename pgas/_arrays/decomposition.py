"""How an array is cut into a grid of blocks. Pure arithmetic: no memory, and no messages."""

from __future__ import annotations

import itertools
import math
import operator
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

Shape = tuple[int, ...]
Box = tuple[slice, ...]


class Run(NamedTuple):
    """Those of some indices along an axis that fall in one block."""

    block: int
    """Its place along that axis of the grid."""
    among: slice
    """Where they are among the indices."""
    within: slice
    """Where they are in the block, counting its halo."""


@dataclass(frozen=True)
class Decomposition:
    cuts: tuple[Shape, ...]
    """For each axis, where each block starts, and then where the last ends."""
    halo: Shape
    periodic: tuple[bool, ...]

    @cached_property
    def shape(self) -> Shape:
        return tuple(cuts[-1] for cuts in self.cuts)

    @cached_property
    def grid(self) -> Shape:
        return tuple(len(cuts) - 1 for cuts in self.cuts)

    def place(self, rank: int) -> Shape:
        return unravel(rank, self.grid)

    def rank_at(self, place: Sequence[int]) -> int:
        rank = 0
        for block, blocks in zip(place, self.grid, strict=True):
            rank = rank * blocks + block
        return rank

    def region(self, rank: int) -> Box:
        ends = zip(self.cuts, self.place(rank), strict=True)
        return tuple(slice(cuts[block], cuts[block + 1]) for cuts, block in ends)

    def padded_shape(self, rank: int) -> Shape:
        return tuple(n + 2 * h for n, h in zip(extent(self.region(rank)), self.halo, strict=True))

    def interior(self, rank: int) -> Box:
        """A block, within its padded self."""
        lengths = extent(self.region(rank))
        return tuple(slice(h, h + n) for n, h in zip(lengths, self.halo, strict=True))

    def runs(self, axis: int, indices: range, first: int = 0) -> Iterator[Run]:
        """Splits `indices`, which are numbered from `first`, among the blocks along an axis.

        Beyond the ends they wrap round if the axis is periodic, and are otherwise left out.
        """
        cuts, step, done = self.cuts[axis], indices.step, 0
        while done < len(indices) and cuts[-1]:
            lap, index = divmod(indices[done], cuts[-1])
            block = bisect_right(cuts, index) - 1
            end = cuts[block + 1] if step > 0 else cuts[block] - 1
            count = min(len(range(index, end, step)), len(indices) - done)
            start = index - cuts[block] + self.halo[axis]
            stop = start + count * step
            if not lap or self.periodic[axis]:
                among = slice(first + done, first + done + count)
                yield Run(block, among, slice(start, stop if stop >= 0 else None, step))
            done += count

    def boxes(self, runs: Sequence[Sequence[Run]]) -> Iterator[tuple[int, Box, Box]]:
        """For each choice of one run from each axis: the rank, and the `among` and `within`."""
        for chosen in itertools.product(*runs):
            place, among, within = zip(*chosen, strict=True)
            yield self.rank_at(place), among, within


def extent(box: Box) -> Shape:
    return tuple(side.stop - side.start for side in box)


def unravel(index: int, shape: Shape) -> Shape:
    """As `np.unravel_index`, which takes several times as long and gives numpy's integers."""
    place = []
    for length in reversed(shape):
        index, rest = divmod(index, length)
        place.append(rest)
    return tuple(reversed(place))


def chunks(box: Box, most: int) -> Iterator[Box]:
    """Boxes of at most `most` elements, or of one, that cover `box` in C order."""
    if 0 in extent(box):
        return
    side, rest = box[0], box[1:]
    rows = max(most, 1) // math.prod(extent(rest))
    for start in range(side.start, side.stop, rows or 1):
        part = slice(start, min(start + (rows or 1), side.stop))
        for inner in [rest] if rows else chunks(rest, most):
            yield (part, *inner)


def relative(box: Box, outer: Box) -> Box:
    """`box`, counted from the corner of `outer`."""
    return tuple(
        slice(b.start - o.start, b.stop - o.start) for b, o in zip(box, outer, strict=True)
    )


def evenly(call: str, shape: Any, grid: Any, halo: Any, periodic: Any, ranks: int) -> Decomposition:
    """What a user's arguments ask for. Each axis is cut as `np.array_split` cuts it."""
    lengths = _integers(call, "shape", shape)
    if not lengths or min(lengths) < 0:
        raise ValueError(
            f"{call} needs a shape of one or more lengths, none negative, not {lengths}"
        )
    cuts = [
        tuple(k * (length // blocks) + min(k, length % blocks) for k in range(blocks + 1))
        for length, blocks in zip(lengths, _filled(call, grid, lengths, ranks), strict=True)
    ]
    return with_cuts(call, cuts, halo, periodic)


def with_cuts(call: str, cuts: Sequence[Shape], halo: Any, periodic: Any) -> Decomposition:
    widths = _integers(call, "halo", _for_each_axis(call, "halo", halo, len(cuts)))
    if min(widths) < 0:
        raise ValueError(f"{call} needs a halo of 0 or more cells, not {halo}")
    wraps = _for_each_axis(call, "periodic", periodic, len(cuts))
    if not all(wrap in (True, False) for wrap in wraps):
        raise TypeError(
            f"{call}: periodic is True or False, or one for each axis, not {periodic!r}"
        )
    return Decomposition(tuple(cuts), widths, tuple(map(bool, wraps)))


def _for_each_axis(call: str, name: str, given: Any, ndim: int) -> tuple[Any, ...]:
    values = tuple(given) if np.iterable(given) else (given,) * ndim
    if len(values) != ndim:
        raise ValueError(
            f"{call} needs one value of {name}, or one for each of {ndim} axes, not {given!r}"
        )
    return values


def _integers(call: str, name: str, given: Any) -> Shape:
    try:
        return tuple(map(operator.index, given if np.iterable(given) else [given]))
    except TypeError:
        raise TypeError(f"{call} needs integers as its {name}, not {given!r}") from None


def _filled(call: str, given: Any, shape: Shape, ranks: int) -> Shape:
    """The grid, with each -1 chosen so that the largest block has the least surface."""
    if given is None:
        return (ranks, *[1] * (len(shape) - 1))
    grid = _integers(call, "grid", given)
    if len(grid) != len(shape) or any(blocks < 1 and blocks != -1 for blocks in grid):
        raise ValueError(
            f"{call} needs a grid with a number of ranks, or -1, for each axis of the shape "
            f"{shape}, not {given!r}"
        )

    def surface(candidate: Shape) -> int:
        sides = [-(-length // blocks) or 1 for length, blocks in zip(shape, candidate, strict=True)]
        return sum(math.prod(sides) // side for side in sides)

    best = min(_grids(grid, ranks), key=surface, default=None)
    if best is None:
        raise ValueError(
            f"{call}: the grid {grid} does not multiply to the team's {ranks} "
            f"rank{'s' * (ranks > 1)}; change it, or give -1 for the axes that may adapt"
        )
    return best


def _grids(pattern: Shape, ranks: int) -> Iterator[Shape]:
    """Every way to fill it in. Those that split earlier axes come first, and so win ties."""
    if not pattern:
        if ranks == 1:
            yield ()
        return
    for blocks in range(ranks, 0, -1) if pattern[0] == -1 else pattern[:1]:
        if ranks % blocks == 0:
            for rest in _grids(pattern[1:], ranks // blocks):
                yield (blocks, *rest)
