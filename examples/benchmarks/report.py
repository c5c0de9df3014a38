"""Turns what was measured into Markdown tables."""

import os
import platform
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from launching import Mpi

Cells = dict[str, str]


@dataclass
class Result:
    section: str
    family: str
    name: str
    transport: str
    times: dict[str, float]
    """Seconds for one step, by side."""
    figures: dict[str, float]
    times_with_stats: dict[str, float] = field(default_factory=dict)

    @property
    def peer(self) -> str | None:
        """The quickest."""
        peers = (side for side in self.times if side != "pgas")
        return min(peers, key=self.times.__getitem__, default=None)

    @property
    def ratio(self) -> float:
        """Of pgas's time to its peer's, or 0 if there is none."""
        return self.times["pgas"] / self.times[self.peer] if self.peer else 0

    @property
    def stats_ratio(self) -> float:
        """Of pgas's time with `--stats` to its time without, or 0 if that was not measured."""
        if not self.times_with_stats:
            return 0
        # The two come from different jobs. The peer ran in both, and shows how the machine drifted.
        peer = self.peer or ""
        drift = (
            self.times_with_stats[peer] / self.times[peer] if peer in self.times_with_stats else 1
        )
        return self.times_with_stats["pgas"] / self.times["pgas"] / drift

    def as_json(self) -> dict[str, Any]:
        ratios = {"ratio": self.ratio or None, "stats_ratio": self.stats_ratio or None}
        return asdict(self) | {"peer": self.peer} | ratios


def grouped(results: Iterable[Result], key: Callable[[Result], str]) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(key(result), []).append(result)
    return groups


def _number(value: float) -> str:
    if value < 0.01:
        return f"{value:.1g}"
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def _time(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{_number(seconds * scale)} {unit}"


def _cells(result: Result) -> Cells:
    cells = {result.family: result.name}
    if result.times:
        cells["pgas"] = _time(result.times["pgas"])
    if peer := result.peer:
        cells |= {"peer": _time(result.times[peer]), "ratio": _number(result.ratio), "by": peer}
    if result.stats_ratio:
        cells["--stats"] = _number(result.stats_ratio)
    return cells | {name: f"{round(value, 2):g}" for name, value in result.figures.items()}


def _markdown(lines: Sequence[Cells]) -> Iterator[str]:
    titles = dict.fromkeys(title for cells in lines for title in cells)
    columns = []
    for title in titles:
        texts = [cells.get(title, "") for cells in lines]
        width = max(map(len, [title, *texts]))
        columns.append([text.ljust(width) for text in (title, "-" * width, *texts)])
    yield ""
    for line in zip(*columns, strict=True):
        yield f"| {' | '.join(line)} |"


def tables(results: Sequence[Result]) -> Iterator[str]:
    for heading, section in grouped(results, lambda r: f"{r.transport}: {r.section}").items():
        yield f"\n### {heading}"
        for family in grouped(section, lambda r: r.family).values():
            yield from _markdown([_cells(result) for result in family])


def _means(results: Sequence[Result], ratio: Callable[[Result], float]) -> Iterator[str]:
    lines = []
    for transport, its in grouped(filter(ratio, results), lambda r: r.transport).items():
        families = grouped(its, lambda r: r.family)
        for family, rows in ({"all": its} | (families if len(families) > 1 else {})).items():
            worst = sorted(rows, key=ratio, reverse=True)[: 3 if family == "all" else 2]
            lines.append(
                {
                    "transport": transport,
                    "family": family,
                    "rows": str(len(rows)),
                    "over 1": str(sum(ratio(row) > 1 for row in rows)),
                    "geometric mean": _number(geometric_mean(map(ratio, rows))),
                    "worst rows": "; ".join(f"{_number(ratio(row))} {row.name}" for row in worst),
                }
            )
    return _markdown(lines)


def summary(results: Sequence[Result]) -> Iterator[str]:
    """Of the wide section alone, since the others have peers of many kinds."""
    wide = [result for result in results if result.section == "wide"]
    if any(result.ratio for result in wide):
        yield "\n### Ratios to the peer"
        yield from _means(wide, lambda result: result.ratio)
    if any(result.stats_ratio for result in wide):
        yield "\n### Ratios of `--stats` to the same without"
        yield from _means(wide, lambda result: result.stats_ratio)


def setting(mpi: Mpi | None) -> str:
    """The hardware and the versions."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    software = [
        f"Python {platform.python_version()}",
        *(f"{name} {version(name)}" for name in ("pgas", "numpy", "trio")),
        *([mpi.version] if mpi else []),
    ]
    return (
        f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"{memory:.0f} GiB, Linux {platform.release().partition('-')[0]}.\n{', '.join(software)}."
    )
