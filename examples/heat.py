"""Heat spreads through a plate whose rim stays cool.

The plate is a distributed array, on a 2-D grid of ranks. In every step a rank computes the inside
of its block while its halo is on the way. There is no barrier.

    pgas-run -n 4 examples/heat.py --save plate.npy
    pgas-run -n 3 examples/heat.py --restart plate.npy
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
from pgas import DistArray

Grid = NDArray[np.float64]
Region = tuple[slice, ...]

COOL, HOT = 20.0, 100.0


def initial(size: int, region: Region) -> Grid:
    """Part of a plate with a hot ring and a hot bar."""
    y, x = (np.arange(size)[side] / size + 0.5 / size for side in region)
    y = y[:, None]
    ring = abs(np.hypot(x - 0.4, y - 0.4) - 0.2) < 0.06
    bar = (abs(x + y - 1.4) < 0.07) & (abs(x - y) < 0.35)
    return np.where(ring | bar, HOT, COOL)


def stencils(old: Grid, new: Grid) -> list[list[Grid]]:
    """The arguments of `relax` for a padded block's inside, its edge rows, and its edge columns."""
    height, width = new[1:-1, 1:-1].shape
    inside = np.s_[1:-1, 1:-1]
    rows, columns = np.s_[:: max(height - 1, 1), :], np.s_[1:-1, :: max(width - 1, 1)]
    neighbours = old[:-2, 1:-1], old[2:, 1:-1], old[1:-1, :-2], old[1:-1, 2:]
    cells = new[1:-1, 1:-1], *neighbours, old[1:-1, 1:-1]
    return [[grid[part] for grid in cells] for part in (inside, rows, columns)]


def relax(out: Grid, above: Grid, below: Grid, left: Grid, right: Grid, centre: Grid) -> None:
    """Each cell becomes the mean of itself and its neighbours."""
    np.add(above, below, out=out)
    out += left
    out += right
    out += centre
    out *= 0.2


def counted(steps: int, label: str) -> Iterator[int]:
    """1 to `steps`. On a long run, rank 0 says every few seconds how far it has come."""
    due, speaks = time.monotonic() + 3, pgas.rank_me() == 0
    for step in range(1, steps + 1):
        if speaks and time.monotonic() > due:
            print(f"{label} {step:,} of {steps:,}", file=sys.stderr, flush=True)
            due = time.monotonic() + 3
        yield step


async def new_plate(size: int) -> DistArray:
    plate = await DistArray.allocate((size, size), grid=(-1, -1))
    plate.local()[...] = initial(size, plate.region())
    return plate


async def saved_plate(path: Path) -> DistArray:
    try:
        plate = await DistArray.load(path, grid=(-1, -1))
    except (OSError, ValueError) as error:
        sys.exit(f"cannot restart from {path}: {error}")
    if plate.shape[0] != plate.shape[1] or not plate.size or plate.dtype != np.float64:
        sys.exit(f"cannot restart from {path}: {plate.shape} {plate.dtype} is no square of float64")
    return plate


async def diffuse(plate: DistArray, steps: int) -> None:
    """Advances `plate` by `steps` steps."""
    # Even steps read one of these, and odd steps the other.
    pair = [await DistArray.allocate(plate.shape, grid=plate.grid, halo=1) for _ in range(2)]
    for u in pair:
        u.local(halo=True)[...] = COOL  # No exchange writes the halo beyond the plate: the rim.
    pair[0].local()[...] = plate.local()
    even, odd = (u.local(halo=True) for u in pair)
    work = stencils(even, odd), stencils(odd, even)

    for step in counted(steps, "step"):
        parity = (step - 1) % 2
        inside, edge_rows, edge_columns = work[parity]
        halo = pair[parity].exchange_halo(corners=False)
        relax(*inside)
        await halo
        relax(*edge_rows)
        relax(*edge_columns)

    plate.local()[...] = pair[steps % 2].local()
    for u in pair:
        await u.free()


def diffuse_serially(start: Grid, steps: int) -> Grid:
    u = np.pad(start, 1, constant_values=COOL)
    for _ in counted(steps, "checking step"):
        total = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] + u[1:-1, 1:-1]
        u[1:-1, 1:-1] = total * 0.2
    return u[1:-1, 1:-1]


def draw(path: Path, start: Grid, end: Grid, steps: int, regions: list[Region]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 2.9), layout="constrained")
    before, after = figure.subplots(1, 2)
    for axes, grid, step in ((before, start, 0), (after, end, steps)):
        image = axes.imshow(grid, cmap="inferno", vmin=COOL, vmax=HOT)
        axes.set(title=f"step {step:,}", xticks=[], yticks=[])
        for rank, region in enumerate(regions):
            if grid[region].size:
                top, left = (side.start - 0.5 for side in region)
                axes.axhline(top, color="white", linewidth=0.5, linestyle=":")
                axes.axvline(left, color="white", linewidth=0.5, linestyle=":")
                axes.text(left, top, f" rank {rank}", color="white", fontsize=7, va="top")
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
    parser.add_argument("--save", type=Path, metavar="FILE", help="write a checkpoint at the end")
    parser.add_argument("--restart", type=Path, metavar="FILE", help="go on from a checkpoint")
    args = parser.parse_args()
    if args.size < 1:
        parser.error(f"--size must be at least 1, not {args.size}")
    if args.steps < 0:
        parser.error(f"--steps must be at least 0, not {args.steps}")
    for flag, path in ("--picture", args.picture), ("--save", args.save):
        if path and not path.parent.is_dir():
            parser.error(f"{flag}: there is no folder {path.parent}")
    if args.picture and not importlib.util.find_spec("matplotlib"):
        parser.error("--picture needs matplotlib: pip install matplotlib")
    return args


async def main() -> None:
    args = arguments()
    plate = await (saved_plate(args.restart) if args.restart else new_plate(args.size))
    size, steps, n, first = plate.shape[0], args.steps, pgas.rank_n(), pgas.rank_me() == 0
    if first:
        print(f"heat: {size} x {size} cells, {steps:,} steps, {n} rank{'s' * (n > 1)}")
    seen = plate[:] if first else plate[:0]  # Rank 0 fetches it all, to check the answer.
    await pgas.barrier()
    start = await pgas.rget(seen)
    await diffuse(plate, steps)
    await pgas.barrier()
    end, regions = await pgas.rget(seen), [plate.region(rank) for rank in range(n)]
    if args.save:
        try:
            await plate.save(args.save)
        except OSError as error:
            sys.exit(f"cannot write {args.save}: {error.strerror}")
    await plate.free()
    if not first:
        return
    print(f"hottest {end.max():.4f}, mean {end.mean():.4f}", flush=True)
    if not np.array_equal(end, diffuse_serially(start, steps)):
        sys.exit("FAILED: the plate differs from serial numpy's")
    print("ok: every cell equals serial numpy's")
    if args.picture:
        draw(args.picture, start, end, steps, regions)


if __name__ == "__main__":
    pgas.run(main)
