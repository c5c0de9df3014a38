"""Collectives.

`api` checks arguments and picks an algorithm from `folding`, `blockwise` or `movement`, which
follow the pure `schedules`. Each runs as a `Collective` of a team's `Group`, and reaches the other
members through the rank's `Exchange`, or through the `Board` that it shares with those on its node.
"""

from .api import (
    all_gather,
    all_to_all,
    barrier,
    broadcast,
    gather,
    reduce_all,
    reduce_one,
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
    "scan",
    "scatter",
    "unfinished",
]
