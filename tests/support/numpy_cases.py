"""Awkward dtypes and array layouts, for tests that compare with numpy."""

import math
import tracemalloc

import numpy as np
from hypothesis import HealthCheck, settings

PADDED = np.dtype([("flag", "u1"), ("xy", "f8", (2,)), ("tag", "S3")], align=True)
DTYPES = [
    *map(np.dtype, ["f8", ">f8", "?", "f2", "i4", "c16", "S3", "U5", "M8[ns]", "u1"]),
    PADDED,
]
ARRANGEMENTS = ["c", "fortran", "reversed", "gaps", "misaligned"]


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def raw(array):
    """The bytes of the elements in C order, padding included."""
    return array.view(f"V{array.itemsize}").tobytes()


def same_values(first, second):
    """Whether two arrays have the same dtype, shape and bits, a record's padding aside."""
    if (first.dtype, first.shape) != (second.dtype, second.shape):
        return False
    if first.dtype.names:
        return all(same_values(first[name], second[name]) for name in first.dtype.names)
    if first.dtype == bool:  # numpy itself turns any byte but 0 into 1.
        first, second = (np.asarray(array.view("u1") != 0) for array in (first, second))
    return raw(first) == raw(second)


def noise(rng, shape, dtype, arrangement="c"):
    """A writable array of random bytes, laid out in one of the `ARRANGEMENTS`."""
    shape, dtype = tuple(shape), np.dtype(dtype)
    if arrangement == "fortran":
        return noise(rng, shape[::-1], dtype).T
    if arrangement == "reversed":
        return noise(rng, shape, dtype)[(*[slice(None, None, -1)] * len(shape), ...)]
    if arrangement == "gaps":
        wide = noise(rng, [2 * n + 1 for n in shape], dtype)
        return wide[(*[slice(1, None, 2)] * len(shape), ...)]
    memory = rng.integers(0, 256, math.prod(shape) * dtype.itemsize + 1, np.uint8)
    return np.ndarray(shape, dtype, memory, int(arrangement == "misaligned"))


def peak_memory(function):
    """The most bytes that `function()` holds at once."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
