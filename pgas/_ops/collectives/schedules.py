"""Who talks to whom in each collective. Pure functions of sizes and ranks, with no I/O."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

RADIX = 8
"""Up to this many members exchange directly in `routing`, and more in several rounds."""


class Topology:
    """How a team's ranks fall into nodes. The same on every member."""

    __slots__ = ("in_order", "leaders", "node_of", "nodes", "position", "size")

    def __init__(self, homes: Iterable[Hashable]) -> None:
        """`homes` has, for each team rank, something equal among those that share memory."""
        numbers: dict[Hashable, int] = {}
        self.node_of = [numbers.setdefault(home, len(numbers)) for home in homes]
        self.nodes: list[list[int]] = [[] for _ in numbers]
        self.position: list[int] = []
        """Each rank's index in its node."""
        for rank, node in enumerate(self.node_of):
            self.position.append(len(self.nodes[node]))
            self.nodes[node].append(rank)
        self.size = len(self.node_of)
        self.leaders = [mates[0] for mates in self.nodes]
        self.in_order = all(a <= b for a, b in pairwise(self.node_of))
        """Whether each node is a run of ranks, so that folding by node keeps rank order."""

    def mates(self, rank: int) -> list[int]:
        return self.nodes[self.node_of[rank]]

    def leaders_from(self, root: int) -> list[int]:
        """One rank of each node, `root` first."""
        node = self.node_of[root]
        return [root, *self.leaders[node + 1 :], *self.leaders[:node]]


class Tree(NamedTuple):
    parent: int | None
    children: list[int]
    """Nearest first, which for root 0 is rank order."""


class Step(NamedTuple):
    """Send the parts `give` to `to`, while receiving the parts `take` from `source`."""

    to: int | None
    give: Sequence[int]
    source: int | None
    take: Sequence[int]


def binomial(ranks: Sequence[int], index: int, top: int = 0) -> Tree:
    """The place of `ranks[index]` in a binomial tree whose root is `ranks[top]`."""
    n = len(ranks)
    distance = (index - top) % n
    lowest = distance & -distance
    reach = min(lowest or n, n - distance)
    children = [ranks[(index + (1 << k)) % n] for k in range((reach - 1).bit_length())]
    return Tree(ranks[(index - lowest) % n] if distance else None, children)


def node_tree(topology: Topology, me: int, root: int) -> Tree:
    """A tree over one node, from `root` if it is there and else from the node's leader."""
    top = topology.position[root] if topology.node_of[root] == topology.node_of[me] else 0
    return binomial(topology.mates(me), topology.position[me], top)


def tree(topology: Topology, me: int, root: int) -> Tree:
    """A tree over the team, in which one edge leads into each node."""
    near = node_tree(topology, me, root)
    if near.parent is not None:
        return near
    top = topology.node_of[root]
    parent, children = binomial(topology.leaders, topology.node_of[me], top)
    return Tree(root if parent == topology.leaders[top] else parent, near.children + children)


def subtree(topology: Topology, me: int, root: int) -> list[int]:
    """`me`, and all below it in `tree`."""
    ranks = [me]
    for rank in ranks:
        ranks += tree(topology, rank, root).children
    return ranks


def doubling(ranks: Sequence[int], index: int) -> list[tuple[int | None, int | None, bool]]:
    """Recursive doubling, after which everyone holds the same fold of all values, in order.

    Each step is whom to send the fold so far, whom to receive from, and whether what is received
    replaces it. Beyond a power of two, neighbours pair up, and one of each pair stands for both.
    """
    power = 1 << len(ranks).bit_length() - 1
    pairs = len(ranks) - power
    paired = index < 2 * pairs
    if paired and index % 2:
        return [(ranks[index - 1], ranks[index - 1], True)]
    place = index // 2 if paired else index - pairs
    others = (place ^ 1 << k for k in range(power.bit_length() - 1))
    partners = (ranks[other + min(other, pairs)] for other in others)
    steps: list[tuple[int | None, int | None, bool]] = [(peer, peer, False) for peer in partners]
    if paired:
        return [(None, ranks[index + 1], False), *steps, (ranks[index + 1], None, False)]
    return steps


def prefix(n: int, me: int) -> list[tuple[int | None, int | None]]:
    """A scan: whom to send the fold so far, and from whom to receive what precedes it."""
    distances = (1 << k for k in range((n - 1).bit_length()))
    return [(me + d if me + d < n else None, me - d if me >= d else None) for d in distances]


def halving(ranks: Sequence[int], index: int) -> list[Step]:
    """A reduce-scatter that leaves block `i` of an array with `ranks[i]`.

    For any `n` it has ceil(log2(n)) steps, in which each rank sends `n - 1` blocks in all. Block
    numbers wrap around at `n`.
    """
    n = held = len(ranks)
    steps = []
    while held > 1:
        kept = (held + 1) // 2
        give, take = range(index + kept, index + held), range(index, index + held - kept)
        steps.append(Step(ranks[(index + kept) % n], give, ranks[(index - kept) % n], take))
        held = kept
    return steps


def collecting(ranks: Sequence[int], index: int) -> list[Step]:
    """Brings block `i` from `ranks[i]` to `ranks[0]`, up a binomial tree."""
    n = len(ranks)

    def below(top: int) -> range:
        return range(top, min(n, top + (top & -top)))

    parent, children = binomial(range(n), index)
    steps = [Step(None, (), ranks[child], below(child)) for child in children]
    return steps if parent is None else [*steps, Step(ranks[parent], below(index), None, ())]


def backwards(steps: Sequence[Step]) -> list[Step]:
    """The opposite flow: an all-gather from `halving`, a scatter from `collecting`."""
    return [Step(source, take, to, give) for to, give, source, take in reversed(steps)]


def spreading(ranks: Sequence[int], index: int) -> list[Step]:
    """Gives everyone the blocks of `ranks[0]`: a scatter, then an all-gather."""
    steps = backwards(halving(ranks, index) + collecting(ranks, index))
    return [
        Step(None if to == ranks[0] else to, give, source if index else None, take)
        for to, give, source, take in steps
    ]


def sharing(topology: Topology, me: int) -> list[Step]:
    """An all-gather, whose parts are ranks: up to each leader, among the leaders, and down."""
    if len(topology.nodes) == 1:
        topology = Topology(range(topology.size))
    nodes, mates = topology.nodes, topology.mates(me)
    steps = collecting(mates, topology.position[me])
    up = [
        Step(s.to, [mates[i] for i in s.give], s.source, [mates[i] for i in s.take]) for s in steps
    ]

    def members(blocks: Sequence[int]) -> list[int]:
        return [rank for block in blocks for rank in nodes[block % len(nodes)]]

    def others(ranks: Sequence[int]) -> list[int]:
        return sorted(set(range(topology.size)).difference(ranks)) if ranks else []

    across = backwards(halving(topology.leaders, topology.node_of[me])) if me == mates[0] else []
    return [
        *up,
        *(Step(s.to, members(s.give), s.source, members(s.take)) for s in across),
        *(Step(s.to, others(s.give), s.source, others(s.take)) for s in backwards(up)),
    ]


def routing(n: int, me: int) -> list[list[Step]]:
    """Bruck's all-to-all. Part `d` starts as that for `me + d`, and ends from `me - d`."""
    rounds = []
    unit = 1
    while unit < n:
        steps = []
        for hop in range(unit, min(n, RADIX * unit), unit):
            starts = range(hop, n, RADIX * unit)
            parts = [part for start in starts for part in range(start, min(n, start + unit))]
            steps.append(Step((me + hop) % n, parts, (me - hop) % n, parts))
        rounds.append(steps)
        unit *= RADIX
    return rounds


def spans(count: int, n: int, blocks: Sequence[int]) -> list[slice]:
    """The elements in consecutive `blocks`, of `count` cut into `n`: two slices if they wrap."""
    if not blocks:
        return []
    first = blocks[0] % n
    last = first + len(blocks)
    edges = [(first, last)] if last <= n else [(first, n), (0, last - n)]
    slices = [slice(count * start // n, count * stop // n) for start, stop in edges]
    return [piece for piece in slices if piece.start < piece.stop]
