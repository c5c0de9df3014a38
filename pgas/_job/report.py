"""The table that `--stats` prints."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from .._comm.rank import Rank
from .._ops.collectives import gather
from .._settings import format_size

_MOST_COLUMNS = 12
_MOST_PAIRS = 24


async def print_stats(here: Rank) -> None:
    """Collective. Rank 0 prints every rank's counters, and the bytes between each pair."""
    sent = {rank: end.bytes_sent for rank, end in list(here.engine.endpoints.items())}
    gathered = await gather((here.engine.stats(), sent))
    if gathered:
        counters, traffic = zip(*gathered, strict=True)
        print(f"{_counters(counters)}\n\n{_traffic(traffic)}", file=sys.stderr, flush=True)


def _counters(ranks: Sequence[dict[str, int]]) -> str:
    narrow = len(ranks) <= _MOST_COLUMNS
    titles = [f"rank {rank}" for rank in range(len(ranks))] if narrow else ["least", "most"]
    rows = [["pgas stats", *titles, "total"]]
    for name in dict.fromkeys(name for counters in ranks for name in counters):
        values = [counters.get(name, 0) for counters in ranks]
        shown = values if narrow else [min(values), max(values)]
        rows.append([name, *(f"{value:,}" for value in (*shown, sum(values)))])
    return _table(rows)


def _traffic(ranks: Sequence[dict[int, int]]) -> str:
    title = "bytes sent in messages (direct copies in shared memory send none)\n"
    everyone = range(len(ranks))
    if len(ranks) <= _MOST_COLUMNS:
        rows = [["", *(f"to {rank}" for rank in everyone)]]
        rows += [
            [f"from {rank}", *(format_size(sent.get(peer, 0)) for peer in everyone)]
            for rank, sent in enumerate(ranks)
        ]
        return title + _table(rows)
    pairs = [(size, rank, peer) for rank in everyone for peer, size in ranks[rank].items() if size]
    pairs.sort(reverse=True)
    rows = [[f"from {rank} to {peer}", format_size(size)] for size, rank, peer in pairs]
    if len(rows) > _MOST_PAIRS:
        rest = sum(size for size, _, _ in pairs[_MOST_PAIRS:])
        rows[_MOST_PAIRS:] = [[f"{len(rows) - _MOST_PAIRS} other pairs", format_size(rest)]]
    return title + _table(rows)


def _table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )
