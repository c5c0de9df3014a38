"""The table that `--stats` prints."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Sequence

from .._comm.engine import Engine
from .._ops.collectives import gather
from .._settings import format_size

Pairs = Counter[tuple[int, int]]
"""Bytes by source and destination."""

_MOST_COLUMNS = 12
_MOST_PAIRS = 24


async def print_stats(here: Engine) -> None:
    """Collective. Rank 0 prints every rank's counters, and the bytes between each pair."""
    moved: Pairs = Counter()
    for endpoint in here.endpoints():
        moved[here.rank, endpoint.rank] += endpoint.bytes_sent + endpoint.bytes_stored
        moved[endpoint.rank, here.rank] += endpoint.bytes_loaded
    if gathered := await gather((here.stats(), moved)):
        pairs: Pairs = Counter()
        for _, theirs in gathered:
            pairs.update(theirs)
        tables = _counters([counters for counters, _ in gathered]), _traffic(pairs, here.size)
        print(*tables, sep="\n\n", file=sys.stderr, flush=True)


def _counters(ranks: Sequence[dict[str, int]]) -> str:
    narrow = len(ranks) <= _MOST_COLUMNS
    titles = [f"rank {rank}" for rank in range(len(ranks))] if narrow else ["least", "most"]
    rows = [["pgas stats", *titles, "total"]]
    for name in dict.fromkeys(name for counters in ranks for name in counters):
        values = [counters.get(name, 0) for counters in ranks]
        shown = values if narrow else [min(values), max(values)]
        rows.append([name, *(f"{value:,}" for value in (*shown, sum(values)))])
    return _table(rows)


def _traffic(pairs: Pairs, size: int) -> str:
    if size <= _MOST_COLUMNS:
        rows = [["bytes moved", *(f"to {rank}" for rank in range(size))]]
        for rank in range(size):
            rows.append([f"from {rank}", *(format_size(pairs[rank, to]) for to in range(size))])
        return _table(rows)
    ranked = (+pairs).most_common()
    rows = [["bytes moved", "total"]]
    rows += [[f"from {a} to {b}", format_size(count)] for (a, b), count in ranked[:_MOST_PAIRS]]
    if rest := [count for _, count in ranked[_MOST_PAIRS:]]:
        rows.append([f"{len(rest)} other pairs", format_size(sum(rest))])
    return _table(rows)


def _table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )
