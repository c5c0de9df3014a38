"""Questions about this rank and its job."""

from __future__ import annotations

from .._async import job
from .._comm.engine import opened


def initialized() -> bool:
    """Whether this process is in an open job."""
    return job.current().open


def rank_me() -> int:
    """This process's rank in the job, from 0."""
    return opened("rank_me()").rank


def rank_n() -> int:
    """The number of ranks in the job."""
    return opened("rank_n()").size


def stats() -> dict[str, int]:
    """This rank's counters since it joined the job.

    `messages_sent` and `bytes_sent`; `protocol.NAME`, the transfers that it started with each
    protocol; and `fence.skipped`, `fence.weak` and `fence.strong`, by how each was settled.
    """
    return opened("stats()").stats()
