"""What a member called, and where: compared as a number, and put into words only on a mismatch."""

from __future__ import annotations

import os
import sys
import warnings
from functools import lru_cache
from types import CodeType
from typing import Any, Final, TypeVar
from zlib import crc32

import numpy as np

from ..._async.future import Future
from ..._frames import LIBRARY

T = TypeVar("T")

Site = tuple[CodeType, int] | None
"""The user's code, and the offset of its instruction."""

Call = tuple[str, int | None, str, np.dtype[Any] | None, tuple[int, ...]]
"""What members must agree on: a name, a root, an op's name, and an array's dtype and shape."""

_MULTIPLIER: Final = 0x9E3779B97F4A7C15


def plain(name: str, root: int | None = None) -> Call:
    return name, root, "", None, ()


@lru_cache(maxsize=1024)
def sign(call: Call) -> int:
    """A 64-bit signature, the same in every process. It is odd, so 0 can stand for none."""
    name, root, op, dtype, shape = call
    return 2 * _mix(sign_but_shape(name, root, op, dtype), len(shape), *shape) + 1


def sign_but_shape(name: str, root: int | None, op: str, dtype: np.dtype[Any] | None) -> int:
    return _mix(crc32(name.encode()), root or 0, crc32(op.encode()), crc32(str(dtype).encode()))


def _mix(signature: int, *words: int) -> int:
    for word in words:
        signature = (signature * _MULTIPLIER + word) % (1 << 63)
    return signature


LEAVING: Final = plain("leaving the job")
LEAVING_SIGNATURE: Final = sign(LEAVING)


def call_site() -> Site:
    """For `start`: the nearest caller outside the library."""
    frame = sys._getframe(3)  # Past the library's nearest, since each frame touched costs time.
    while frame.f_code.co_filename.startswith(LIBRARY):
        if frame.f_back is None:
            return None
        frame = frame.f_back
    return frame.f_code, frame.f_lasti


def _line(code: CodeType, offset: int) -> int:
    lines = (line for start, stop, line in code.co_lines() if start <= offset < stop)
    return next(lines, None) or code.co_firstlineno


def in_words(call: Call, site: Site, rank: int) -> str:
    name, root, op, dtype, shape = call
    words = name
    if dtype is not None:
        words += f" of {dtype} with shape {shape}"
    if op:
        words += f" by {op}"
    if root is not None:
        words += f" with root {root}"
    words += f" on rank {rank}"
    if site is not None:
        words += f" ({os.path.basename(site[0].co_filename)}:{_line(*site)})"
    return words


class WatchedFuture(Future[T]):
    """A collective's future, which warns if it is dropped unused."""

    __module__ = "pgas"
    __qualname__ = "Future"
    __slots__ = ("_site",)

    _site: Site

    def __del__(self) -> None:
        site = getattr(self, "_site", None)
        if site is None or self._used or self._due == sys.maxsize or self._failure:
            return
        name, (code, offset) = self._call, site
        warnings.warn_explicit(
            f"the future of this {name} was never awaited, so nothing waited for it; "
            "is an `await` missing?",
            RuntimeWarning,
            code.co_filename,
            _line(code, offset),
        )
