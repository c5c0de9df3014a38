"""A pointer as one element of a fixed-size dtype."""

import reprlib
import struct
import zlib
from typing import Any

import numpy as np

from .allocator import Allocation

# Job, rank, key, offset, and the allocation. A checksum follows.
_ADDRESS = struct.Struct("=QIQQQQQ")
_CHECKSUM = struct.Struct("=I")
_MAX_BYTES = 2**60

PACKED: np.dtype[np.void] = np.dtype((np.void, _ADDRESS.size + _CHECKSUM.size))
_NULL = bytes(PACKED.itemsize)


def pack(job: int, rank: int, key: int, offset: int, allocation: Allocation) -> np.void:
    if rank < 0:
        return np.void(_NULL)
    address = _ADDRESS.pack(job, rank, key, offset, *allocation)
    return np.void(address + _CHECKSUM.pack(zlib.crc32(address)))


def unpack(packed: Any) -> tuple[int, int, int, int, Allocation]:
    """The arguments that `pack` was given."""
    if isinstance(packed, (np.void, np.ndarray)) and packed.dtype == PACKED and packed.size == 1:
        packed = packed.tobytes()
    if not isinstance(packed, bytes) or len(packed) != PACKED.itemsize:
        hint = "; is an `await` missing?" * hasattr(packed, "__await__")
        raise TypeError(
            f"unpack needs one element of dtype GlobalPtr.PACKED, not {reprlib.repr(packed)}{hint}"
        )
    if packed == _NULL:
        return 0, -1, 0, 0, (0, 0, 0)
    job, rank, key, offset, start, end, serial = _ADDRESS.unpack_from(packed)
    intact = packed.endswith(_CHECKSUM.pack(zlib.crc32(packed[: _ADDRESS.size])))
    if not intact or not start <= offset <= end < _MAX_BYTES:
        raise ValueError(
            "unpack was given bytes that pack() did not make; "
            "were they overwritten, or read while a put was storing them?"
        )
    return job, rank, key, offset, (start, end, serial)
