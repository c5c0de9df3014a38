"""Turns what was measured into Markdown tables and a plot."""

import os
import platform
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path

from launching import Mpi, Probe
from rows import Row, size_text
from sampling import Figures

Cells = dict[str, str]


class Results(defaultdict[Probe, list[Figures]]):
    """Each probe's figures, from every round in which it ran."""

    def __init__(self) -> None:
        super().__init__(list)

    def median(self, probe: Probe, figure: str = "value") -> float:
        return statistics.median(figures[figure] for figures in self[probe])

    def best(self, probes: Iterable[Probe]) -> Probe | None:
        return min((probe for probe in probes if self[probe]), key=self.median, default=None)


def on_mpich(row: Row) -> list[Probe]:
    """The row's rival under MPICH, which is measured on shared memory only."""
    return [
        rival._replace(job=rival.job._replace(library="MPICH"))
        for rival in row.rivals
        if rival.job[:2] == ("Open MPI", "shm")
    ]


def _number(value: float) -> str:
    if value < 0.01:
        return f"{value:.1g}"
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def _time(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{_number(seconds * scale)} {unit}"


def _verdict(row: Row, value: float) -> str:
    if row.goal is not None and value <= row.goal:
        return "goal"
    return "" if row.must is None else "met" if value <= row.must else "**missed**"


def _comparison(row: Row, results: Results) -> Cells:
    ours, rival = results.median(row.probe), results.best(row.rivals)
    cells = {"time of": row.title, "pgas": _time(ours)}
    if rival is None:
        return cells
    ratio = ours / results.median(rival)
    cells |= {
        "against": row.against.format(flags=" ".join(rival.job.flags)),
        "its time": _time(results.median(rival)),
        "ratio": _number(ratio),
        "must reach": "" if row.must is None else f"{round(row.must, 2):g}",
        "goal": "" if row.goal is None else f"{row.goal:g}",
        "result": _verdict(row, ratio),
    }
    if mpich := results.best(on_mpich(row)):
        cells["MPICH"] = _time(results.median(mpich))
        cells["ratio to MPICH"] = _number(ours / results.median(mpich))
    if row.group == "windows":
        cells["messages"] = f"{results.median(row.probe, 'messages'):.1f}"
        cells["messages without"] = f"{results.median(rival, 'messages'):.1f}"
    return cells


def _amount(row: Row, results: Results) -> Cells:
    value = results.median(row.probe)
    return {
        "use by": row.title,
        "pgas": f"{round(value, 2):g}{row.unit}",
        "at most": "" if row.must is None else f"{row.must:g}",
        "result": _verdict(row, value),
    }


def _scale(row: Row, results: Results) -> Cells:
    (figures,) = results[row.probe]
    return {
        "layout": row.title,
        "ranks": str(row.probe.job.ranks),
        "start-up": _time(figures["ready"] - figures["launched"]),
        "memory (PSS)": size_text(int(figures["memory"])),
        "descriptors": f"{figures['descriptors']:.0f}",
        "messages a barrier": f"{figures['messages']:g}",
        "their mean": f"{figures['mean_messages']:.2f}",
    }


_TABLES = (
    ("Against mpi4py and numpy", _comparison, ("latency", "bulk", "views", "programs", "jobs")),
    ("By size", _comparison, ("sizes",)),
    ("Protocols, fences and lanes", _comparison, ("protocols", "ordering")),
    ("One epoch, with and without each assertion and attribute", _comparison, ("windows",)),
    ("Processor, messages and memory", _amount, ("footprint",)),
    ("Scale: the most on any rank", _scale, ("scale",)),
)


def _markdown(lines: Sequence[Cells]) -> Iterator[str]:
    widest_first = sorted(lines, key=len, reverse=True)
    titles = dict.fromkeys(title for cells in widest_first for title in cells)
    columns = [[title, *(cells.get(title, "") for cells in lines)] for title in titles]
    padded = []
    for title, *texts in (column for column in columns if any(column[1:])):
        width = max(map(len, [title, *texts]))
        padded.append([text.ljust(width) for text in (title, "-" * width, *texts)])
    for line in zip(*padded, strict=True):
        yield f"| {' | '.join(line)} |"


def tables(rows: Sequence[Row], results: Results) -> Iterator[str]:
    for heading, cells_of, groups in _TABLES:
        if measured := [row for row in rows if row.group in groups and results[row.probe]]:
            yield f"\n### {heading}\n"
            yield from _markdown([{"row": row.name} | cells_of(row, results) for row in measured])


def setting(mpis: Iterable[Mpi]) -> str:
    """The hardware and the versions."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    software = [
        f"Python {platform.python_version()}",
        *(f"{name} {version(name)}" for name in ("pgas", "numpy", "trio")),
        *(mpi.version for mpi in mpis),
    ]
    return (
        f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"{memory:.0f} GiB, Linux {platform.release().partition('-')[0]}.\n{', '.join(software)}."
    )


def plot(path: Path, rows: Sequence[Row], results: Results) -> None:
    """Time against size, a panel for each operation and transport."""
    from matplotlib.figure import Figure

    panels: dict[str, dict[str, list[tuple[object, float]]]] = {}
    for row in rows:
        if row.group == "sizes":
            curves = panels.setdefault(row.title.partition(",")[0], {})
            for probe in (row.probe, *row.rivals, *on_mpich(row)):
                if results[probe]:
                    label = probe.job.library
                    peer = "" if label == "pgas" else f": {row.against.replace('`', '')}"
                    point = probe.args[0], 1e6 * results.median(probe)
                    curves.setdefault(label + peer, []).append(point)

    figure = Figure(figsize=(8, 6), layout="constrained")
    ticks = [8, 1 << 10, 1 << 15, 1 << 20, 1 << 26]
    for index, (title, curves) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(2, 2, index)
        for name, points in curves.items():
            axes.loglog(*zip(*points, strict=True), marker="o", markersize=3, label=name)
        axes.set(title=title, ylabel="µs")
        axes.set_xticks(ticks, map(size_text, ticks))
        axes.minorticks_off()
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(path)
