"""The memory of a job as one rank sees it: every rank's heap, and attached arrays."""

import itertools
import mmap
import threading
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgas._async import job
from pgas._memory.allocator import Allocator
from pgas._memory.elements import element_type
from pgas._memory.pointer import GlobalPtr, make_pointer
from pgas._memory.region import WORD
from pgas._memory.region import Region as Region
from pgas._memory.sizing import RESERVED
from pgas_transports.copy_engine import as_bytes

_CACHE_LINE = 64


class AddressSpace:
    """The regions of one job. `heaps` has the mappings of this rank and of its node-mates."""

    def __init__(self, job_id: int, rank: int, size: int, heaps: Mapping[int, mmap.mmap]) -> None:
        self.job = job_id
        self.rank = rank
        self.size = size
        self.attached: dict[int, Region] = {}
        self._open = True
        self._heaps = {
            owner: Region(job_id, owner, 0, np.frombuffer(mapping, np.uint8))
            for owner, mapping in heaps.items()
        }
        # Nobody tells this rank of a detach elsewhere, so these last as long as their pointers.
        self._attached_elsewhere: weakref.WeakValueDictionary[tuple[int, int], Region] = (
            weakref.WeakValueDictionary()
        )
        self._lock = threading.RLock()
        self._keys = itertools.count(WORD, WORD)
        self.own = self._heaps[rank]
        self.allocator = Allocator(heaps[rank], RESERVED, len(heaps[rank]), _CACHE_LINE)
        # Processors prefetch cache lines in pairs, so flags that are polled get a pair each.
        self._reserved = Allocator(heaps[rank], 0, RESERVED, 2 * _CACHE_LINE)

    def region(self, rank: int, key: int = 0) -> Region:
        """The heap of `rank`, or the array that it attached as `key`."""
        if not key and (heap := self._heaps.get(rank)) is not None:
            return heap
        if rank == self.rank:
            return self.attached.get(key) or Region(self.job, rank, key, live=False)
        with self._lock:
            region = Region(self.job, rank, key, live=self._open)
            if key:
                return self._attached_elsewhere.setdefault((rank, key), region)
            return self._heaps.setdefault(rank, region)

    def reserve(self, nbytes: int) -> int | None:
        """The offset of zeroed bytes in this rank's heap, outside the cap; `None` if full."""
        allocation = self._reserved.allocate(nbytes)
        return None if allocation is None else allocation[0]

    def release(self, offset: int) -> None:
        """Frees what `reserve` gave."""
        if not self._open:
            return
        allocation = self._reserved.find(offset)
        if allocation is None or allocation[0] != offset:
            raise ValueError(f"offset {offset} is not reserved")
        self._reserved.free(allocation)

    def attach(self, array: NDArray[Any], serial: int = 0) -> GlobalPtr:
        """Makes `array` a region of this rank, and gives the pointer to its first element.

        Pointers into it carry `serial`, as those into the heap do their allocation's.
        """
        if not isinstance(array, np.ndarray):
            raise TypeError(f"attach needs a numpy array, not {type(array).__name__}")
        dtype = element_type("attach", array.dtype)
        if not array.flags.c_contiguous:
            raise ValueError(
                f"attach needs a C-contiguous array, but this one has shape {array.shape} and "
                f"strides {array.strides}; attach np.ascontiguousarray(array) and use that"
            )
        if not array.flags.writeable:
            raise ValueError("attach needs a writable array; attach a copy of this read-only one")
        key = next(self._keys) + array.ctypes.data % WORD
        memory = np.asarray(as_bytes(np.asarray(array)))
        region = self.attached[key] = Region(self.job, self.rank, key, memory)
        return make_pointer(region, 0, dtype, (0, array.nbytes, serial))

    def detach(self, region: Region) -> None:
        """Withdraws an array that this rank has attached."""
        self.attached.pop(region.key).retire()

    def close(self) -> None:
        """Ends every region. A heap is unmapped once the last array in it has gone."""
        with self._lock:
            if not self._open:
                return
            self._open = False
            for regions in (self._heaps, self.attached, self._attached_elsewhere):
                for region in list(regions.values()):
                    region.retire()
            self.attached.clear()
            del self.allocator, self._reserved


def current() -> AddressSpace | None:
    """That of the open job."""
    space: AddressSpace | None = job.current().space
    return space
