"""Collectives.

`api` checks a call, and `starting` hands it to the rank's `engine` as a `Collective`, which runs
the steps that its team's `plan` has made from the pure `schedules`. `reduce_small` and
`gather_scatter` say what the steps carry. Members meet in shared `slots` or by messages; large data
goes as `streams`, which for reductions `reduce_large` directs.
"""

from .api import (
    all_gather,
    all_to_all,
    barrier,
    broadcast,
    gather,
    reduce_all,
    reduce_one,
    reduce_scatter,
    scan,
    scatter,
)
from .lifetime import agree, begin_leaving, check_left, describe, unfinished

__all__ = [
    "agree",
    "all_gather",
    "all_to_all",
    "barrier",
    "begin_leaving",
    "broadcast",
    "check_left",
    "describe",
    "gather",
    "reduce_all",
    "reduce_one",
    "reduce_scatter",
    "scan",
    "scatter",
    "unfinished",
]
