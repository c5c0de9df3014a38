"""The local side of a transfer: numpy arrays of any shape and strides, seen as items in C order."""

import functools
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Memory: TypeAlias = NDArray[np.uint8]
Array: TypeAlias = NDArray[Any]


@functools.lru_cache(maxsize=256)
def opaque(itemsize: int) -> np.dtype[Any]:
    """The fastest dtype that numpy copies bit for bit."""
    return np.dtype(f"u{itemsize}" if itemsize in (1, 2, 4, 8) else f"V{itemsize}")


def as_bytes(array: Array) -> memoryview:
    """The bytes of a C-contiguous array of any dtype, flat and without a copy."""
    try:
        return array.data.cast("B")
    except (TypeError, ValueError):  # it is empty, or has a dtype that exports no buffer
        if not array.flags.c_contiguous:
            raise ValueError(f"an array with strides {array.strides} is not C-contiguous") from None
        return array.reshape(-1).view(np.uint8).data


def flat_read(array: Array, start: int, out: Array) -> None:
    """Fills the 1-D `out` with the elements of `array` from `start` on, in C order."""
    done = 0
    for block in _blocks(array, start, start + out.size):
        out[done : done + block.size].reshape(block.shape)[...] = block
        done += block.size


def flat_write(array: Array, start: int, src: Array) -> None:
    """Stores the 1-D `src` in the elements of `array` from `start` on, in C order."""
    done = 0
    for block in _blocks(array, start, start + src.size):
        block[...] = src[done : done + block.size].reshape(block.shape)
        done += block.size


def _blocks(array: Array, start: int, stop: int) -> Iterator[Array]:
    """Views, at most two per axis, that together hold elements `start` to `stop`."""
    if not 0 <= start <= stop <= array.size:
        raise IndexError(f"elements {start} to {stop} are outside an array of {array.size}")
    if start == stop:
        return
    if array.ndim == 1 or array.flags.c_contiguous:
        yield array.reshape(-1)[start:stop]
        return
    row = array.size // len(array)
    first, head = divmod(start, row)
    last, tail = divmod(stop, row)
    if first == last:
        yield from _blocks(array[first], head, tail)
        return
    if head:
        yield from _blocks(array[first], head, row)
        first += 1
    if first < last:
        yield array[first:last]
    if tail:
        yield from _blocks(array[last], 0, tail)
