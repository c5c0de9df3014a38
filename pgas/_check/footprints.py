"""Exactly which bytes of a region an access touches."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgas_transports.copy_engine.layout import Layout, Strided

Array = NDArray[Any]

_WORD = 8


class Footprint(NamedTuple):
    """Some items, at least one, from byte `low` up to `high`. Order and repeats mean nothing."""

    low: int
    high: int
    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """Positive, and from the item at `low`."""
    scattered: bytes
    """In place of those, if not empty: each item's offset, as an `int64`."""

    def is_word(self, skew: int) -> bool:
        """Whether it is one aligned element that is stored and loaded whole."""
        size = self.itemsize
        return self.high - self.low == size <= _WORD - (self.low + skew) % _WORD

    def offsets(self) -> Array:
        if self.scattered:
            return np.frombuffer(self.scattered, np.int64)
        return grid(self.low, self.shape, self.strides).ravel()

    def unit(self, start: int) -> int:
        """The largest size of cell, counted from byte `start`, that no item cuts in two."""
        if self.scattered:
            return math.gcd(self.itemsize, int(np.gcd.reduce(self.offsets() - start)))
        return math.gcd(self.itemsize, self.low - start, *self.strides)


def grid(first: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
    """The offset of each element of an array."""
    offsets: Array = np.array(first, np.int64)
    for length, stride in zip(shape, strides, strict=True):
        offsets = np.add.outer(offsets, np.arange(length) * stride)
    return offsets


def strided(
    first: int, shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int
) -> Footprint:
    low, extent = first, 0
    lengths: tuple[int, ...] = ()
    steps: tuple[int, ...] = ()
    for length, stride in zip(shape, strides, strict=True):
        if length > 1 and stride:
            low += min(stride, 0) * (length - 1)
            extent += abs(stride) * (length - 1)
            lengths += (length,)
            steps += (abs(stride),)
    return Footprint(low, low + extent + itemsize, itemsize, lengths, steps, b"")


def scattered(offsets: Array, itemsize: int) -> Footprint:
    low, high = int(offsets.min()), int(offsets.max()) + itemsize
    return Footprint(low, high, itemsize, (), (), offsets.astype(np.int64).tobytes())


def of_layout(layout: Layout) -> Footprint:
    if layout.contiguous:
        return strided(layout.offset, (layout.size,), (layout.itemsize,), layout.itemsize)
    if isinstance(layout, Strided):
        return strided(layout.offset, layout.shape, layout.strides, layout.itemsize)
    return scattered(layout.offsets(), layout.itemsize)


def address(array: Array) -> int:
    found: int = array.__array_interface__["data"][0]
    return found


def of_array(array: Array, base: int, key: Any = ...) -> list[Footprint]:
    """Of `array[key]`, in the region at address `base`. Records with gaps have one for a field."""
    dtype = array.dtype
    if dtype.names and sum(dtype[name].itemsize for name in dtype.names) < dtype.itemsize:
        parts = [(dtype[name].itemsize, dtype.fields[name][1]) for name in dtype.names]  # type: ignore[index]
    else:
        parts = [(dtype.itemsize, 0)]
    first = address(array) - base
    if key is ...:
        if not array.size:
            return []
        return [strided(first + at, array.shape, array.strides, size) for size, at in parts]
    # One axis at a time, so that the work is that of the selection and not of the array.
    offsets: Any = first
    for axis, stride in enumerate(array.strides):
        steps = np.arange(array.shape[axis]).reshape(-1, *[1] * (array.ndim - axis - 1))
        offsets = offsets + np.broadcast_to(steps, array.shape)[key] * stride
    if not array.ndim:
        offsets = np.array(first)[key]
    offsets = np.ravel(offsets)
    return [scattered(offsets + at, size) for size, at in parts if offsets.size]


def in_words(indices: Array) -> str:
    """Such as "elements 0 to 7", given some indices in order."""
    first, last, count = int(indices[0]), int(indices[-1]), len(indices)
    if count == 1:
        return f"element {first}"
    if last - first + 1 == count:
        return f"elements {first} to {last}"
    if count <= 6:
        return f"elements {', '.join(map(str, indices[:-1].tolist()))} and {last}"
    return f"{count} elements ({', '.join(map(str, indices[:3].tolist()))}, ..., {last})"
