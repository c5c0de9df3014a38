"""Questions about this rank and its job."""

from __future__ import annotations

from .._comm import rank as state
from .._comm.rank import this_rank


def initialized() -> bool:
    """Whether this process is in an open job."""
    return state.current is not None


def rank_me() -> int:
    """This process's rank in the job, from 0."""
    return this_rank("rank_me()").me


def rank_n() -> int:
    """The number of ranks in the job."""
    return this_rank("rank_n()").size


def stats() -> dict[str, int]:
    """This rank's counters since it joined the job.

    `messages_sent` and `bytes_sent`; `protocol.NAME`, the transfers that it started with each
    protocol; and `fence.skipped`, `fence.weak` and `fence.strong`, by how each was settled.
    """
    return this_rank("stats()").engine.stats()
