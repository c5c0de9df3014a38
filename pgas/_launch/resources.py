"""Sharing out the machine: cores for the ranks, descriptors for the launcher."""

from __future__ import annotations

import errno
import os
import resource

from pgas import _limits

from .process import DESCRIPTORS

_SPARE_DESCRIPTORS = 16


def _numbers_in(path: str) -> list[int]:
    try:
        with open(path) as file:
            return [int(word) for word in file.read().split()]
    except (OSError, ValueError):
        return []


def threads_per_rank(ranks: int) -> int:
    """Each rank's share of the cores that this process, and its container, may use."""
    return max(1, int(_limits.cores() / ranks))


def core_sets(ranks: int) -> list[list[int]]:
    """Neighbouring cores for each rank. Ranks share one only where they outnumber the cores."""

    def place(cpu: int) -> list[list[int]]:
        folder = f"/sys/devices/system/cpu/cpu{cpu}/topology"
        return [_numbers_in(f"{folder}/physical_package_id"), _numbers_in(f"{folder}/core_id")]

    cpus = sorted(sorted(os.sched_getaffinity(0)), key=place)
    starts = [rank * len(cpus) // ranks for rank in range(ranks + 1)]
    return [cpus[starts[rank] : max(starts[rank + 1], starts[rank] + 1)] for rank in range(ranks)]


def open_descriptors() -> list[int]:
    """This process's descriptors."""
    listed = os.listdir("/proc/self/fd")
    return [int(name) for name in listed if os.path.lexists(f"/proc/self/fd/{name}")]


def reserve_descriptors(ranks: int, lanes: int) -> None:
    """Raise the soft limit far enough to start `ranks` more processes."""
    needed = len(open_descriptors()) + DESCRIPTORS * ranks + _SPARE_DESCRIPTORS
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if needed > hard:
        # Enough for a rank too, which holds up to 6 for a node-mate or 2 for a lane to another.
        enough = max(needed, max(6, 2 * lanes) * ranks + 4 * _SPARE_DESCRIPTORS)
        raise OSError(
            errno.EMFILE,
            f"a job of {ranks} ranks needs up to {enough} file descriptors, but the hard limit is "
            f"{hard}; raise it with `ulimit -n {enough}`, or use fewer ranks",
        )
    if needed > soft:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
