"""Where the elements of an array are, once it has been cut into a grid of padded blocks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.int64]


def locate(
    base: int, indices: Numbers, step: int, cuts: Sequence[Numbers], halo: Sequence[int]
) -> tuple[NDArray[Any], Numbers]:
    """For each element `base + indices[i] * step` in C order: its block, and its place in that.

    `cuts` has, for each axis, where each block starts and then where the last ends. Blocks count
    in C order, as do the elements of one, which has `halo[axis]` more on each side. `indices` is
    1-D and dense, and names only elements of the array.
    """
    rest = base + indices * step
    owners, places = np.zeros((2, len(indices)), np.int64)
    blocks, stride = 1, np.ones(len(indices), np.int64)
    for starts, width in zip(reversed(cuts), reversed(halo), strict=True):
        rest, index = np.divmod(rest, starts[-1])
        block = starts.searchsorted(index, "right") - 1
        owners += block * blocks
        places += (index - starts[block] + width) * stride
        blocks *= len(starts) - 1
        stride *= np.diff(starts)[block] + 2 * width
    return owners, places
