"""Solve a sparse system A x = b by the conjugate gradient method.

Each rank owns a block of rows, and that block of each vector. Its rows mention scattered runs of
other ranks' elements, and one irregular get for each owner fetches just those.

    pgas-run -n 4 examples/conjugate_gradient.py
"""

import numpy as np
from common import Parser, check, heading, say, share, with_progress
from numpy.typing import NDArray

import pgas

Vector = NDArray[np.float64]
Indices = NDArray[np.int64]

SHIFT = 0.05  # Added to the diagonal of a graph's Laplacian, to make it positive definite.


def links(size: int, rows: range) -> tuple[Indices, Indices]:
    """The edges (row, column) from `rows` in a ring with shortcuts, each 1 to 4 nodes wide."""
    random = np.random.default_rng(1)
    ends = random.integers(size, size=(2, size // 20))
    wider = [(ends[:, random.random(size // 20) < 0.5] + step) % size for step in (1, 2, 3)]
    ring = np.array([np.arange(size), np.roll(np.arange(size), 1)])
    edges = np.hstack([ring, ends, *wider])
    row, column = np.hstack([edges, edges[::-1]])
    mine = (rows.start <= row) & (row < rows.stop)
    return row[mine], column[mine]


class Matrix:
    """This rank's rows of A, and what it must fetch to multiply them by a distributed vector."""

    def __init__(self, size: int, blocks: list[pgas.GlobalPtr]) -> None:
        me, n = pgas.rank_me(), pgas.rank_n()
        rows = share(size, me, n)
        row, column = links(size, rows)
        needed, self._columns = np.unique(column, return_inverse=True)
        self._rows = row - rows.start
        self._diagonal = np.bincount(self._rows, minlength=len(rows)) + SHIFT
        self._block = blocks[me].local()
        self._fetched = np.empty(len(needed))
        self._gets = []
        for rank, block in enumerate(blocks):
            theirs = share(size, rank, n)
            first, stop = needed.searchsorted([theirs.start, theirs.stop])
            wanted = needed[first:stop] - theirs.start
            runs = np.flatnonzero(np.diff(wanted, prepend=-2) > 1)
            lengths = np.diff(runs, append=len(wanted))
            self._gets.append((block[wanted[runs]], lengths, self._fetched[first:stop]))

    async def times(self, vector: Vector) -> Vector:
        """This rank's block of the product. Every rank calls it, with its block of the vector."""
        self._block[:] = vector
        await pgas.barrier()
        gets = [
            pgas.rget_irregular(starts, lengths, out=out) for starts, lengths, out in self._gets
        ]
        product: Vector = self._diagonal * vector
        await pgas.when_all(*gets)
        everyone_has_read = pgas.barrier()
        product -= np.bincount(self._rows, self._fetched[self._columns], len(vector))
        await everyone_has_read
        return product


async def dot(u: Vector, v: Vector) -> float:
    return float(await pgas.reduce_all(u @ v))


async def solve(matrix: Matrix, b: Vector, most: int) -> tuple[Vector, int]:
    """This rank's block of x, and the number of iterations that it took."""
    x, residual, direction = np.zeros_like(b), b.copy(), b.copy()
    square = await dot(b, b)
    small = 1e-20 * square
    for iteration in with_progress(range(most), "iteration"):
        if square <= small:
            return x, iteration
        product = await matrix.times(direction)
        step = square / await dot(direction, product)
        x += step * direction
        residual -= step * product
        square, previous = await dot(residual, residual), square
        direction = residual + square / previous * direction
    return x, most


async def main() -> None:
    parser = Parser(__doc__)
    parser.add_number("--size", 50_000, "unknowns", least=1)
    parser.add_number("--iterations", 1000, "the most iterations to try", least=1)
    args = parser.parse_args()
    me, n = pgas.rank_me(), pgas.rank_n()

    heading(f"conjugate gradient: {args.size:,} unknowns")
    rows = share(args.size, me, n)
    matrix = Matrix(args.size, await pgas.all_gather(pgas.new_array(len(rows))))
    # b comes from a known x, and without the gets, so that a wrong get cannot cancel itself out.
    row, column = links(args.size, rows)
    exact = np.cos(rows)
    b = SHIFT * exact + np.bincount(row - rows.start, np.cos(row) - np.cos(column), len(rows))

    x, iterations = await solve(matrix, b, args.iterations)
    say(f"{iterations} iterations, |x| = {await dot(x, x) ** 0.5:.4f}")
    error = await pgas.reduce_all(abs(x - exact).max(initial=0), np.maximum)
    check(error < 1e-6, "x is within 1e-6 of the known solution")


if __name__ == "__main__":
    pgas.run(main)
