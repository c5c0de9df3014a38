"""The memory of a distributed array: a block in each member's heap."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgas_transports import raw

from .._memory.pointer import GlobalPtr, GlobalView
from .._ops.teams import Team
from .decomposition import Decomposition, Shape

Array = NDArray[Any]


class Blocks:
    """What an array and its views share."""

    def __init__(self, team: Team, parts: Decomposition, pointers: Sequence[GlobalPtr]) -> None:
        self.team = team
        self.parts = parts
        self.pointers = pointers
        self.me = team.rank_me()
        self.dtype = pointers[self.me].dtype
        self.freed = False
        self._padded: dict[int, GlobalView] = {}
        self.own_padded = self.padded(self.me)
        self.own: GlobalView = self.own_padded[parts.interior(self.me)]

    def padded(self, rank: int) -> GlobalView:
        """A member's block, with its halo."""
        view = self._padded.get(rank)
        if view is None:
            view = self._padded[rank] = self.pointers[rank].reshape(self.parts.padded_shape(rank))
        return view

    def require_alive(self, call: str) -> None:
        if self.freed:
            raise ValueError(f"{call}: this DistArray has been freed")

    def overlap(self, array: Array) -> bool:
        """Whether a local array may lie in one of the blocks."""
        return any(raw.overlap(array, memory) for memory in self._mapped)

    @cached_property
    def _mapped(self) -> list[Array]:
        return [
            raw.view(p._region.memory, p._offset, p.count, None, p.dtype)
            for p in self.pointers
            if p.is_local()
        ]

    @cached_property
    def strides(self) -> Shape:
        """Those of the whole array in C order, in elements."""
        shape = self.parts.shape
        return tuple(math.prod(n or 1 for n in shape[axis + 1 :]) for axis in range(len(shape)))

    @cached_property
    def longest_run(self) -> int:
        """How many elements at the end of the shape are always consecutive in some block."""
        parts, run = self.parts, 1
        for axis in reversed(range(len(parts.shape))):
            if parts.grid[axis] > 1:
                break
            run *= parts.shape[axis]
            if parts.halo[axis]:
                break
        return run

    @cached_property
    def cuts(self) -> list[NDArray[np.int64]]:
        return [np.array(cuts, np.int64) for cuts in self.parts.cuts]
