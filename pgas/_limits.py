"""How much memory and processor time the kernel allows this process.

The launcher uses this module too, so it stays light.
"""

from __future__ import annotations

import os
from collections.abc import Iterator

ROOT = "/"
"""Where `proc` and `sys` are."""

_STRICT_OVERCOMMIT = ["2"]


def memory() -> int:
    """The machine's RAM, or the least limit of this process's cgroup and its ancestors."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for group in _cgroups("memory"):
        words = _words(f"{group}/memory.max") or _words(f"{group}/memory.limit_in_bytes")
        limits += map(int, filter(str.isdecimal, words))
    return min(limits)


def uncommitted_memory() -> int | None:
    """The bytes that the kernel will still promise, if it refuses to promise more than it has."""
    if _words(f"{ROOT}proc/sys/vm/overcommit_memory") != _STRICT_OVERCOMMIT:
        return None
    words = _words(f"{ROOT}proc/meminfo")
    limit, used = (int(words[words.index(name) + 1]) for name in ("CommitLimit:", "Committed_AS:"))
    return (limit - used) << 10


def cpu_quotas() -> dict[str, float]:
    """The cores' worth of time that each cgroup above this process allows to all within it.

    The keys are the same for every process of this kernel, whatever its namespaces.
    """
    quotas = {}
    for group in _cgroups("cpu"):
        words = _words(f"{group}/cpu.max") or (
            _words(f"{group}/cpu.cfs_quota_us") + _words(f"{group}/cpu.cfs_period_us")
        )
        if len(words) == 2 and words[0].isdecimal():  # No quota is "max", or -1.
            quotas[str(os.stat(group).st_ino)] = int(words[0]) / int(words[1])
    return quotas


def cores() -> float:
    """How many cores this process and its children can keep busy."""
    return min([len(os.sched_getaffinity(0)), *cpu_quotas().values()])


def _cgroups(controller: str) -> Iterator[str]:
    """The folders of this process's cgroup and its ancestors, in versions 1 and 2.

    In a container some do not exist: the mount's root is then the container's own group.
    """
    for line in _text(f"{ROOT}proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = f"{ROOT}sys/fs/cgroup/{controller if controllers else ''}"
            names = list(filter(None, path.split("/")))
            for depth in range(len(names) + 1):
                yield os.path.join(mount, *names[:depth])


def _words(path: str) -> list[str]:
    return _text(path).split()


def _text(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""
