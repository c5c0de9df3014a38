"""What runs inside a job of either library: how a case is sampled, and the data that it moves."""

import json
import statistics
import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Figures = dict[str, float]
"""What a case found. `value` is what its row shows: seconds, unless the row says otherwise."""


class Sampler:
    """Grows a loop until it lasts long enough to time, then times it several times.

    Every rank records the slowest rank's time, so all come to the same decisions.
    """

    def __init__(self, quick: bool) -> None:
        self.quick = quick
        self.repeats = 0
        self._seconds = 0.001 if quick else 0.015
        self._warm = False
        self._samples: list[float] = []

    def record(self, elapsed: float) -> None:
        if self.repeats == 0:
            self.repeats = 1
        elif self._warm and elapsed > self._seconds / 2:
            self._samples.append(elapsed)
        else:  # Any samples so far were long enough only because something disturbed them.
            self._warm, self._samples = True, []
            self.repeats = int(self.repeats * min(max(self._seconds / elapsed, 1), 10))

    @property
    def done(self) -> bool:
        slow = sum(self._samples) > 8 * self._seconds
        return len(self._samples) >= (1 if self.quick else 3 if slow else 5)

    def figures(self) -> Figures:
        return {"value": statistics.median(self._samples) / self.repeats} if self._samples else {}


def orders(package: str) -> Iterator[tuple[Callable[..., Any], list[Any], bool]]:
    """Each case of `package` that this job is to run, its arguments, and whether to be quick."""
    given = json.loads(sys.argv[1])
    for name, args in given["cases"]:
        module, function = name.split(".")
        yield getattr(import_module(f"{package}.{module}"), function), args, given["quick"]


def hand_in(results: list[Figures]) -> None:
    Path(sys.argv[2]).write_text(json.dumps(results))


def scattered(count: int) -> NDArray[np.intp]:
    """`count` different indices below `4 * count`, in no order."""
    return np.random.default_rng(1).permutation(4 * count)[:count].copy()


def short_runs(count: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The starts and lengths of `count` runs of 1 to 4 elements, apart and below `8 * count`."""
    random = np.random.default_rng(1)
    return 8 * np.arange(count) + random.integers(4, size=count), random.integers(1, 5, count)


def add(a: int, b: int) -> int:
    return a + b


latest = [0]


def note(value: int) -> None:
    latest[0] = value
