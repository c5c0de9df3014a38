"""One picture of every row's ratio."""

from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

from matplotlib.figure import Figure
from report import Result, grouped

QUICKER, SLOWER = "#2166ac", "#d6402b"
ROWS_IN_A_COLUMN = 72


def plot(path: Path, results: Sequence[Result]) -> None:
    """A bar from 1 for each row and transport, on one logarithmic scale."""
    transports = grouped(results, lambda r: r.transport)
    lines: list[tuple[str, str]] = []  # A family's heading has no name.
    for family, rows in grouped(results, lambda r: r.family).items():
        lines += [(family, name) for name in dict.fromkeys(["", *(row.name for row in rows)])]
    columns = -(-len(lines) // ROWS_IN_A_COLUMN)
    height = -(-len(lines) // columns)
    reach = 1.2 * max(2, *(max(r.ratio, 1 / r.ratio) for r in results))
    base = 2 if reach < 8 else 4
    ticks = [base**power for power in range(-2, 3) if base ** abs(power) < reach]

    size = max(columns * (2.4 + 1.5 * len(transports)), 8), 1.3 + 0.14 * height
    figure = Figure(figsize=size, dpi=110, layout="constrained")
    panels = iter(figure.subplots(1, columns * len(transports), squeeze=False)[0])
    for first in range(0, len(lines), height):
        shown = lines[first : first + height]
        for index, (transport, rows) in enumerate(transports.items()):
            axes, ratios = next(panels), {(row.family, row.name): row.ratio for row in rows}
            axes.set(xscale="log", xlim=(1 / reach, reach), ylim=(height - 0.5, -0.5), yticks=[])
            for y, line in enumerate(shown):
                if ratio := ratios.get(line):
                    axes.barh(y, ratio - 1, left=1, color=SLOWER if ratio > 1 else QUICKER)
                    x, side = (0.93, "right") if ratio > 1 else (1.07, "left")
                    axes.text(x, y, f"{ratio:.2f}", size=6, ha=side, va="center")
                elif not line[1]:
                    axes.axhspan(y - 0.5, y + 0.5, color="0.9")
            if index == 0:
                axes.set_yticks(range(len(shown)), [name or family for family, name in shown])
                for label, (_, name) in zip(axes.get_yticklabels(), shown, strict=True):
                    label.set_fontweight("normal" if name else "bold")
            axes.set_xticks(ticks, [f"{t:g}" if t >= 1 else f"1/{1 / t:g}" for t in ticks])
            axes.set_title(transport, size=9)
            axes.tick_params(labelsize=7, left=False)
            axes.minorticks_off()
            axes.grid(axis="x", alpha=0.3)
            axes.axvline(1, color="black", linewidth=0.6)

    means = [
        f"{transport} {geometric_mean(wide):.2f} (worst {max(wide):.2f})"
        for transport, rows in transports.items()
        if (wide := [row.ratio for row in rows if row.section == "wide"])
    ]
    title = "Time in pgas over time in its peer: blue is quicker, red is slower"
    figure.suptitle(title + (f"\nGeometric means: {', '.join(means)}" if means else ""), size=11)
    figure.savefig(path)
