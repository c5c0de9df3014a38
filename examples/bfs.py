"""Search a graph breadth first. Its edges come from the R-MAT model, so a few vertices have most.

Vertices are dealt to the ranks in turn. At each level, a rank routes the neighbours of its frontier
to their owners, who keep those that they have not seen.

    pgas-run -n 4 examples/bfs.py --scale 18
"""

from typing import NamedTuple

import numpy as np
from common import Parser, check, heading, say
from numpy.typing import NDArray

import pgas

Vertices = NDArray[np.int32]


class Graph(NamedTuple):
    """This rank's vertices. The neighbours of its `i`th are `ends[starts[i] : starts[i + 1]]`."""

    starts: NDArray[np.intp]
    ends: Vertices


def rmat(scale: int, edges: int, seed: int) -> tuple[Vertices, Vertices]:
    """Edges, each in both directions, with Graph500's odds for the matrix's quadrants."""
    random = np.random.default_rng(seed)
    tails, heads = np.zeros((2, edges), np.int32)
    for _ in range(scale):
        draw = random.integers(100, size=edges, dtype=np.uint8)
        tails += tails + (draw >= 76)
        heads += heads + ((draw >= 57) & (draw < 76) | (draw >= 95))
    names = np.random.default_rng(0).permutation(1 << scale).astype(np.int32)
    names ^= names[0]  # The busiest vertex keeps its name, to be the root.
    return names[np.r_[tails, heads]], names[np.r_[heads, tails]]


async def build(tails: Vertices, heads: Vertices, vertices: int) -> Graph:
    me, n = pgas.rank_me(), pgas.rank_n()
    rows, ends = await pgas.route(tails % n, tails // n, heads)
    degrees = np.bincount(rows, minlength=len(range(me, vertices, n)))
    return Graph(np.r_[0, degrees.cumsum()], ends[rows.argsort()])


def neighbours(graph: Graph, frontier: NDArray[np.intp]) -> Vertices:
    firsts = graph.starts[frontier]
    degrees = graph.starts[frontier + 1] - firsts
    places = np.repeat(firsts - degrees.cumsum() + degrees, degrees)
    found: Vertices = graph.ends[places + np.arange(len(places))]
    return found


def visit(depths: Vertices, reached: Vertices, depth: int) -> NDArray[np.intp]:
    """Gives `depth` to those of this rank's vertices that are new, and returns them."""
    marked = np.zeros(len(depths), bool)
    marked[reached] = True
    frontier = np.flatnonzero(marked & (depths < 0))
    depths[frontier] = depth
    return frontier


async def search(graph: Graph) -> Vertices:
    """How far each of this rank's vertices is from vertex 0, or -1."""
    n, depth = pgas.rank_n(), 0
    depths = np.full(len(graph.starts) - 1, -1, np.int32)
    frontier = visit(depths, np.zeros(int(pgas.rank_me() == 0), np.int32), depth)
    while await pgas.reduce_all(len(frontier)):
        found, depth = neighbours(graph, frontier), depth + 1
        rows = found // n
        frontier = visit(depths, await pgas.route(found - rows * n, rows), depth)
    return depths


def search_serially(tails: Vertices, heads: Vertices, vertices: int) -> Vertices:
    """The same by another method, which sweeps all edges at each level."""
    depths, depth = np.full(vertices, -1, np.int32), 0
    depths[0] = 0
    while len(new := heads[(depths[tails] == depth) & (depths[heads] < 0)]):
        depths[new] = depth = depth + 1
    return depths


async def main() -> None:
    parser = Parser(__doc__)
    parser.add_number("--scale", 16, "the graph has 2**N vertices", most=30)
    parser.add_number("--degree", 16, "edges for each vertex")
    args = parser.parse_args()
    me, n, vertices = pgas.rank_me(), pgas.rank_n(), 1 << args.scale

    heading(f"breadth-first search: {vertices:,} vertices")
    tails, heads = rmat(args.scale, args.degree * vertices, seed=1)
    depths = await search(await build(tails[me::n], heads[me::n], vertices))
    reached = await pgas.reduce_all(int((depths >= 0).sum()))
    levels = await pgas.reduce_all(int(depths.max(initial=0)), max)
    say(f"reached {reached:,} vertices, the furthest in {levels} steps")
    agrees = np.array_equal(depths, search_serially(tails, heads, vertices)[me::n])
    check(await pgas.reduce_all(agrees, min), "every depth is that of a serial search")


if __name__ == "__main__":
    pgas.run(main)
