"""What a member called, and where: compared as a number, and put into words only on a mismatch."""

from __future__ import annotations

import os
import warnings
from types import CodeType
from typing import Any, Final, NamedTuple
from zlib import crc32

import numpy as np

Site = tuple[CodeType, int] | None
"""The user's code, and the offset of its instruction."""

_MULTIPLIER: Final = 0x9E3779B97F4A7C15
_warned: dict[str, dict[Any, Any]] = {}
"""For each file, the registry by which `warnings` shows each of its lines once."""


class Terms(NamedTuple):
    """What members must agree on."""

    name: str
    root: int | None = None
    op: str = ""
    dtype: np.dtype[Any] | None = None
    shape: tuple[int, ...] = ()


def sign(terms: Terms) -> int:
    """A 64-bit signature, the same in every process. It is odd, so 0 can stand for none."""
    name, root, op, dtype, shape = terms
    signature = 0
    texts = (crc32(str(text).encode()) for text in (name, op, dtype))
    for word in (*texts, root or 0, len(shape), *shape):
        signature = (signature * _MULTIPLIER + word) % (1 << 63)
    return 2 * signature + 1


LEAVING: Final = "leaving the job"
LEAVING_SIGNATURE: Final = sign(Terms(LEAVING))


def _line(code: CodeType, offset: int) -> int:
    lines = (line for start, stop, line in code.co_lines() if start <= offset < stop)
    return next(lines, None) or code.co_firstlineno


def where(site: Site) -> str:
    return "no line" if site is None else f"{os.path.basename(site[0].co_filename)}:{_line(*site)}"


def in_words(terms: Terms, site: Site, rank: int) -> str:
    name, root, op, dtype, shape = terms
    words = name
    if dtype is not None:
        words += f" of {dtype} with shape {shape}"
    if op:
        words += f" by {op}"
    if root is not None:
        words += f" with root {root}"
    words += f" on rank {rank}"
    if site is not None:
        words += f" ({where(site)})"
    return words


def warn(message: str, site: Site) -> None:
    """At the user's line."""
    file, line = ("pgas", 0) if site is None else (site[0].co_filename, _line(*site))
    registry = _warned.setdefault(file, {})
    try:
        warnings.warn_explicit(message, RuntimeWarning, file, line, registry=registry)
    except RuntimeWarning as error:  # Under `-W error`, and perhaps long after the call.
        error.add_note(f"It was called at {file}:{line}.")
        raise
