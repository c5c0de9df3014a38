"""Heat spreads through a plate whose rim stays cool.

Each rank owns a band of rows. In every step it puts its edge rows into its neighbours' halos, and
a remote completion tells them that the rows have landed. There is no barrier.

    pgas-run -n 4 examples/heat.py
"""

import argparse
import importlib.util
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

import pgas
from pgas import remote_cx

Grid = NDArray[np.float64]

COOL, HOT = 20.0, 100.0

# This rank's wait for its halos, in even and in odd steps: a neighbour can be one step ahead.
halos: dict[int, pgas.Promise[None]] = {}


def halo_landed(parity: int) -> None:
    halos[parity].fulfill_anonymous()


def band_of(size: int, rank: int, ranks: int) -> range:
    """One rank's rows. If there are too few, the last ranks get none."""
    each = -(-size // ranks)
    return range(size)[rank * each : (rank + 1) * each]


def borders_of(size: int, rank: int, ranks: int) -> list[tuple[int, int, int]]:
    """For each neighbour: its rank, the row that it needs, and which of its halos that becomes."""
    rows = band_of(size, rank, ranks)
    above = [(rank - 1, 1, -1)] if rows and rows.start > 0 else []
    below = [(rank + 1, len(rows), 0)] if rows.stop < size else []
    return above + below


def initial(size: int, rows: range) -> Grid:
    """Some rows of a plate with a hot ring and a hot bar, framed by halos and the rim."""
    y = np.arange(rows.start - 1, rows.stop + 1)[:, None] / size + 0.5 / size
    x = np.arange(-1, size + 1) / size + 0.5 / size
    ring = abs(np.hypot(x - 0.4, y - 0.4) - 0.2) < 0.06
    bar = (abs(x + y - 1.4) < 0.07) & (abs(x - y) < 0.35)
    return np.where(ring | bar, HOT, COOL)


def relax(old: Grid, new: Grid, first: int, stop: int, step: int = 1) -> None:
    """In the rows `first:stop:step`, each cell becomes the mean of itself and its neighbours."""
    rows, out = old[first:stop:step], new[first:stop:step, 1:-1]
    np.add(old[first - 1 : stop - 1 : step, 1:-1], old[first + 1 : stop + 1 : step, 1:-1], out=out)
    out += rows[:, :-2]
    out += rows[:, 2:]
    out += rows[:, 1:-1]
    out *= 0.2


def counted(steps: int, label: str) -> Iterator[int]:
    """1 to `steps`. On a long run, rank 0 says every few seconds how far it has come."""
    due, speaks = time.monotonic() + 3, pgas.rank_me() == 0
    for step in range(1, steps + 1):
        if speaks and time.monotonic() > due:
            print(f"{label} {step:,} of {steps:,}", file=sys.stderr, flush=True)
            due = time.monotonic() + 3
        yield step


async def diffuse(size: int, steps: int) -> Grid:
    """This rank's band of the plate after `steps` steps."""
    me, n = pgas.rank_me(), pgas.rank_n()
    rows, borders = band_of(size, me, n), borders_of(size, me, n)
    height = len(rows)
    memory = pgas.new_array(2 * (height + 2) * (size + 2))
    plates = memory.reshape(2, height + 2, size + 2)  # Even steps write one, odd steps the other.
    plates.local()[:] = initial(size, rows)
    grids = list(plates.local())

    halos.update({parity: pgas.Promise(1 + len(borders)) for parity in (0, 1)})
    everyone = await pgas.all_gather(plates)
    puts = [
        [(grids[parity][edge], everyone[rank][parity, halo, 0]) for rank, edge, halo in borders]
        for parity in (0, 1)
    ]
    announce = [remote_cx.as_rpc(halo_landed, parity) for parity in (0, 1)]

    for step in counted(steps, "step"):
        parity = step % 2
        old, new = grids[1 - parity], grids[parity]
        relax(old, new, 1, height + 1, max(height - 1, 1))  # The edges go first,
        for row, halo_start in puts[parity]:
            # No local completion is needed: the neighbour's next row proves that this one landed.
            pgas.rput(row, halo_start, cx=announce[parity])
        relax(old, new, 2, height)  # and travel while the interior is computed.
        await halos[parity].finalize()
        halos[parity] = pgas.Promise(1 + len(borders))

    band: Grid = grids[steps % 2][1:-1, 1:-1].copy()
    await pgas.barrier()  # The last puts have been read from this memory.
    pgas.delete(memory)
    return band


def diffuse_serially(size: int, steps: int) -> Grid:
    u = initial(size, range(size))
    for _ in counted(steps, "checking step"):
        total = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] + u[1:-1, 1:-1]
        u[1:-1, 1:-1] = total * 0.2
    return u[1:-1, 1:-1]


def draw(path: Path, bands: list[Grid], steps: int) -> None:
    from matplotlib.figure import Figure

    plate = np.vstack(bands)
    figure = Figure(figsize=(6.4, 2.9), layout="constrained")
    before, after = figure.subplots(1, 2)
    start = initial(len(plate), range(len(plate)))[1:-1, 1:-1]
    for axes, grid, step in ((before, start, 0), (after, plate, steps)):
        image = axes.imshow(grid, cmap="inferno", vmin=COOL, vmax=HOT)
        axes.set(title=f"step {step:,}", xticks=[], yticks=[])
        for rank, band in enumerate(bands):
            if len(band):
                top = band_of(len(plate), rank, len(bands)).start - 0.5
                axes.axhline(top, color="white", linewidth=0.5, linestyle=":")
                axes.text(0, top, f" rank {rank}", color="white", fontsize=7, va="top")
    figure.colorbar(image, label="°C")
    try:
        figure.savefig(path)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot write {path}: {error}")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        sys.exit(f"{self.prog}: {message}")  # The launcher shows this once, not for every rank.


def arguments() -> argparse.Namespace:
    parser = Parser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", type=int, default=256, help="cells on a side (default: 256)")
    parser.add_argument("--steps", type=int, default=500, help="time steps (default: 500)")
    parser.add_argument("--picture", type=Path, metavar="FILE", help="draw the plate (matplotlib)")
    args = parser.parse_args()
    if args.size < 1:
        parser.error(f"--size must be at least 1, not {args.size}")
    if args.steps < 0:
        parser.error(f"--steps must be at least 0, not {args.steps}")
    if args.picture and not args.picture.parent.is_dir():
        parser.error(f"--picture: there is no folder {args.picture.parent}")
    if args.picture and not importlib.util.find_spec("matplotlib"):
        parser.error("--picture needs matplotlib: pip install matplotlib")
    return args


async def main() -> None:
    args = arguments()
    size, steps, n = args.size, args.steps, pgas.rank_n()
    if pgas.rank_me() == 0:
        print(f"heat: {size} x {size} cells, {steps:,} steps, {n} rank{'s' * (n > 1)}")
    bands = await pgas.gather(await diffuse(size, steps))
    if bands is None:
        return
    plate = np.vstack(bands)
    print(f"hottest {plate.max():.4f}, mean {plate.mean():.4f}", flush=True)
    if not np.array_equal(plate, diffuse_serially(size, steps)):
        sys.exit("FAILED: the plate differs from serial numpy's")
    print("ok: every cell equals serial numpy's")
    if args.picture:
        draw(args.picture, bands, steps)


if __name__ == "__main__":
    pgas.run(main)
