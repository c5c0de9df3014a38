"""What the launcher and a rank say to each other, over sockets that only the two of them hold.

The link carries tuples of plain values, each starting with its kind:

    to the rank      task TASK | cards ROUND CARDS | refused ROUND REASON | exit
    from the rank    card ROUND CARD | left | abandoned FAILURE | failed FAILURE | result VALUE |
                     typed | mpi4py | watcher THREAD_ID

The probe is a second socket, which a thread of the rank serves whatever its program is doing. It
carries single letters one way and text the other, so that `faulthandler` can write to it too.
"""

from __future__ import annotations

import pickle
import signal
from typing import Any, NamedTuple

Message = tuple[Any, ...]
Round = tuple[int, int]
"""A job's number in its process, and an exchange's number in that job."""

DESCRIBE = b"?"
STOP = b"!"
END_OF_ANSWER = b"\0"
DUMP_SIGNAL = signal.SIGURG
"""Makes `faulthandler` write to the probe. Harmless to a rank that has no handler yet."""
INTERRUPTED = 128 + signal.SIGINT
"""The status of a rank that Ctrl-C has ended."""

_HEADER = 8


class Task(NamedTuple):
    """What a process is to do, and as which rank."""

    rank: int
    size: int
    secret: bytes
    flags: dict[str, str]
    cores: list[int] | None
    module: str
    """Its `perform(payload)` does the work, and returns an error or None, and a plain value."""
    payload: Any
    last: bool
    """Whether the process exits afterwards."""


class Failure(NamedTuple):
    """Why a rank could not go on."""

    rank: int
    status: int
    summary: str
    """Completes a sentence that starts with the rank."""
    detail: str = ""
    echo: bool = False
    """Whether this only follows from the failure of another rank."""
    value: Any = None
    """What the task returned beside its error."""

    def __str__(self) -> str:
        headline = f"rank {self.rank} {self.summary}"
        return f"{headline}:\n{self.detail.rstrip()}" if self.detail else headline


def encode(*message: Any) -> bytes:
    body = pickle.dumps(message)  # marshal stops at 2 GiB.
    return len(body).to_bytes(_HEADER, "little") + body


def take_message(received: bytearray) -> Message | None:
    """Remove and return the first message of `received`, if all of it is there."""
    end = _HEADER + int.from_bytes(received[:_HEADER], "little")
    if len(received) < end:
        return None
    message: Message = pickle.loads(memoryview(received)[_HEADER:end])
    del received[:end]
    return message
