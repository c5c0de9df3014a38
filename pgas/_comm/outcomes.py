"""How a handler's result or exception gets back to the caller."""

from __future__ import annotations

import traceback
from contextlib import suppress
from types import TracebackType
from typing import Final

from .._errors import RemoteError
from .._frames import LIBRARY
from .serialization import pack, unpack
from .wire import Payload

RETURNED: Final = 0
RAISED: Final = 1

_NOTE: Final = "Raised on rank "


def name_result(value: object) -> str:
    return f"the RPC's result, a {type(value).__name__},"


def of_error(error: BaseException, rank: int) -> tuple[int, Payload]:
    text = "".join(traceback.format_exception(type(error), error, _users(error.__traceback__)))
    copy = b""
    with suppress(Exception):
        copy = bytes(pack(error, "the exception"))
    return RAISED, pack((rank, text.rstrip(), copy), "the traceback")


def _users(frames: TracebackType | None) -> TracebackType | None:
    """A traceback without the library's frames at its start."""
    while frames and frames.tb_frame.f_code.co_filename.startswith(LIBRARY):
        frames = frames.tb_next
    return frames


def rebuild(payload: Payload) -> BaseException:
    """The exception that `of_error` described."""
    rank, text, copy = unpack(payload)
    try:
        error = unpack(copy)
    except Exception:
        error = None
    if not isinstance(error, BaseException):
        return RemoteError(f"rank {rank} raised an exception that cannot be rebuilt here:\n{text}")
    if hasattr(error, "__notes__"):  # The text has those of earlier hops already.
        error.__notes__ = [note for note in error.__notes__ if not note.startswith(_NOTE)]
    error.add_note(f"{_NOTE}{rank}:\n{text}")
    return error
