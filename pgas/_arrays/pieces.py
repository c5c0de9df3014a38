"""A selection of an array, as one `GlobalView` for each owner, and how local data matches those."""

from __future__ import annotations

import numpy as np

from pgas_transports import raw
from pgas_transports.copy_engine.layout import Indexed

from .._memory.pointer import GlobalView, make_view
from .._raw import locate, partition
from .blocks import Array, Blocks
from .decomposition import Box, Shape, unravel


class Pieces:
    """As it stands, those of a selection that has one owner, or none.

    A *whole* is a local array with the selection's shape. A *part* has that of one of `targets`.
    """

    in_place = True
    """Whether `deal` gives views of the whole, and not copies."""

    def __init__(self, *targets: GlobalView) -> None:
        self.targets = list(targets)

    def deal(self, whole: Array) -> list[Array]:
        """The part for each target."""
        return [whole] * len(self.targets)

    def collect(self, parts: list[Array], whole: Array) -> None:
        """The inverse of `deal`."""
        for room, part in zip(self.deal(whole), parts, strict=True):
            room[...] = part


class Boxes(Pieces):
    """Those of a selection that is made of slices."""

    def __init__(self, blocks: Blocks, first: int, shape: Shape, strides: Shape) -> None:
        """The arguments count elements of the whole array, in C order."""
        parts = blocks.parts
        indices = [range(start, start + 1) for start in unravel(first, parts.shape)]
        for length, stride in zip(shape, strides, strict=True):
            if length > 1:  # Its step is less than its axis is long, so the stride tells which.
                axis = next(k for k, unit in enumerate(blocks.strides) if unit <= abs(stride))
                start, step = indices[axis].start, stride // blocks.strides[axis]
                indices[axis] = range(start, start + length * step, step)
        self._shape = tuple(map(len, indices))
        self._boxes: list[Box] = []
        self.targets = []
        for rank, among, within in parts.boxes(
            [[*parts.runs(*each)] for each in enumerate(indices)]
        ):
            self._boxes.append(among)
            self.targets.append(blocks.padded(rank)[within])

    def deal(self, whole: Array) -> list[Array]:
        whole = whole.reshape(self._shape)  # Only axes of length 1 differ, so this is a view.
        return [whole[box] for box in self._boxes]


class Rows(Pieces):
    """Those of a selection that is made with index arrays or masks. Each keeps its order."""

    in_place = False

    def __init__(self, blocks: Blocks, layout: Indexed) -> None:
        """`layout` counts elements of the whole array, in C order."""
        if layout.run > blocks.longest_run:
            layout = Indexed(0, layout.offsets(), 1, 1, 1, layout.high)
        run, itemsize = layout.run, blocks.dtype.itemsize
        self._row = (run,) if run > 1 else ()
        self._owners, places = locate.locate(
            layout.base, layout.indices, layout.step, blocks.cuts, blocks.parts.halo
        )
        self._counts = partition.count(self._owners, len(blocks.pointers))
        self.targets = []
        for block, own in zip(blocks.pointers, self._dealt(places), strict=True):
            if own is not None:
                rows = Indexed(block._offset, own, itemsize, run, itemsize, block.count - run)
                self.targets.append(
                    make_view(block, rows.offset, (len(own), *self._row), None, rows)
                )

    def _dealt(self, rows: Array) -> list[Array | None]:
        parts = [raw.empty((n, *rows.shape[1:]), rows.dtype) if n else None for n in self._counts]
        partition.deal(self._owners, rows, parts)
        return parts

    def deal(self, whole: Array) -> list[Array]:
        return [part for part in self._dealt(whole.reshape(-1, *self._row)) if part is not None]

    def collect(self, parts: list[Array], whole: Array) -> None:
        fits = whole.flags.c_contiguous and whole.dtype == parts[0].dtype
        room = whole if fits else np.empty(whole.shape, parts[0].dtype)
        given = iter(parts)
        by_owner = [next(given) if count else None for count in self._counts]
        partition.collect(self._owners, by_owner, room.reshape(-1, *self._row))
        if not fits:
            whole[...] = room
