"""How large a heap this process can map, and a heap for a rank that shares with nobody."""

import contextlib
import mmap
import platform
import resource
from collections.abc import Iterator
from pathlib import Path

from pgas import _limits
from pgas._errors import SharedHeapError
from pgas._settings import format_size

# The start of every heap is the library's, for flags and scratch. It is not part of the cap.
RESERVED = 16 << 20

# Address space left for the interpreter, thread stacks and buffers when a cap is asked for.
_HEADROOM = 128 << 20
# Half of what x86-64 gives a process.
_ADDRESS_SPACE = 1 << 46
# The mmap module names this flag from Python 3.13 on.
_MAP_NORESERVE = getattr(mmap, "MAP_NORESERVE", 0x40 if "ppc" in platform.machine() else 0x4000)


def heap_size(requested: int | None, mapped: int, on_host: int = 1) -> int:
    """The size of each rank's mapping, `RESERVED` included, if a process maps `mapped` heaps.

    `on_host` ranks share the machine's memory, and all size their heaps before any maps one.
    RAM and the cgroup only set the default cap: a heap is sparse, so a larger one can be had.
    """
    mapped = max(mapped, 1)
    cap = _limits.memory() if requested is None else requested + -requested % mmap.PAGESIZE
    for limit, room in _hard_limits(mapped, on_host, share=requested is None):
        room = (room - RESERVED) // mmap.PAGESIZE * mmap.PAGESIZE
        if room <= 0:
            raise SharedHeapError(
                f"{limit} leaves no room for a shared heap, which needs more than "
                f"{format_size(RESERVED)}; raise that limit"
            )
        if requested is not None and cap > room:
            raise SharedHeapError(
                f"--heap-size asks for {format_size(requested)} per rank, but {limit} leaves room "
                f"for {format_size(room)}; ask for less, or raise that limit"
            )
        cap = min(cap, room)
    return RESERVED + cap - cap % mmap.PAGESIZE


def private_heap(nbytes: int) -> mmap.mmap:
    """A sparse mapping of `nbytes` zeros that only this process sees."""
    try:
        heap = mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
    except (OSError, OverflowError) as error:
        raise SharedHeapError(
            f"the system refused to map a shared heap of {format_size(nbytes)} ({error}); "
            "ask for less with --heap-size"
        ) from None
    with contextlib.suppress(OSError):
        heap.madvise(mmap.MADV_DONTDUMP)
    return heap


def _hard_limits(mapped: int, on_host: int, *, share: bool) -> Iterator[tuple[str, int]]:
    """Each limit on the size of one mapping, with a description.

    With `share`, half of what is free stays for the program's ordinary arrays.
    """

    def usable(free: int) -> int:
        return free - (free // 2 if share else min(_HEADROOM, free // 2))

    heaps = f"with {mapped} heap{'s' * (mapped > 1)} mapped in each process"
    yield f"the address space, {heaps},", _ADDRESS_SPACE // mapped

    pages = Path("/proc/self/statm").read_text().split()
    limits = [("ulimit -v", resource.RLIMIT_AS, pages[0])]
    if mapped == 1:  # a private heap counts as data
        limits.append(("ulimit -d", resource.RLIMIT_DATA, pages[5]))
    for name, kind, used in limits:
        limit = resource.getrlimit(kind)[0]
        if limit != resource.RLIM_INFINITY:
            free = limit - int(used) * mmap.PAGESIZE
            yield f"`{name}` of {format_size(limit)}, {heaps},", usable(free) // mapped

    # Strict overcommit charges a private heap whole, despite MAP_NORESERVE; a memfd only by page.
    if mapped == 1 and (uncommitted := _limits.uncommitted_memory()) is not None:
        strict = f"vm.overcommit_memory=2, with {format_size(uncommitted)} left to commit,"
        yield strict, usable(uncommitted // on_host)

    limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    if limit != resource.RLIM_INFINITY:
        yield f"`ulimit -f` of {format_size(limit)}", limit
