"""The schedules, played out for all ranks at once, without processes."""

from collections import defaultdict, deque
from math import ceil, log2

import pytest

from pgas._ops.collectives import schedules
from pgas._ops.collectives.schedules import Topology

SIZES = [*range(1, 14), 31, 65, 1023, 1024]


def topologies(most=1024):
    """Each size as one node, as many, as runs of four, and dealt round three nodes."""
    for n in (n for n in SIZES if n <= most):
        for home in (lambda r: 0, lambda r: r, lambda r: r // 4, lambda r: r % 3):
            yield Topology(map(home, range(n)))


def play(plans, give, take):
    """Run every rank's steps, each a tuple that `give` and `take` make sense of. Returns the
    messages as (sender, receiver), having checked that all are received and nobody is stuck."""
    mail, sent = defaultdict(deque), []

    def run(me, steps):
        for step in steps:
            to, message = give(me, step)
            if to is not None:
                mail[me, to].append(message)
                sent.append((me, to))
                yield True
            source = step.source if hasattr(step, "source") else step[1]
            if source is not None:
                while not mail[source, me]:
                    yield
                take(me, step, mail[source, me].popleft())
            yield True

    running = [run(me, steps) for me, steps in enumerate(plans)]
    while running:
        outcomes = [next(rank, "over") for rank in running]
        assert any(outcomes), "deadlock"
        running = [rank for rank, how in zip(running, outcomes, strict=True) if how != "over"]
    assert not any(mail.values())
    return sent


def fold_runs(plans):
    """Each rank's final run of ranks, where only adjacent runs can be joined, as by an op that
    does not commute."""
    runs = [(me, me + 1) for me in range(len(plans))]

    def take(me, step, theirs):
        left, right = (theirs, runs[me]) if step[1] < me else (runs[me], theirs)
        if step[2:] == (True,):
            runs[me] = theirs
        else:
            assert left[1] == right[0]
            runs[me] = left[0], right[1]

    play(plans, lambda me, step: (step[0], runs[me]), take)
    return runs


def move_parts(plans, held):
    """Follow `Step`s that copy parts. Nobody may give what they lack."""
    n = len(plans)

    def give(me, step):
        parts = [part % n for part in step.give]
        assert step.to is None or held[me].issuperset(parts)
        return step.to, parts

    def take(me, step, parts):
        assert parts == [part % n for part in step.take]
        held[me].update(parts)

    return play(plans, give, take)


def test_doubling_folds_everything_in_rank_order_in_logarithmic_steps():
    for n in SIZES:
        plans = [schedules.doubling(range(n), me) for me in range(n)]
        assert fold_runs(plans) == [(0, n)] * n
        assert max(map(len, plans)) <= int(log2(n)) + 2 * bool(n & n - 1)


def test_prefix_folds_what_precedes_each_rank():
    for n in SIZES:
        plans = [schedules.prefix(n, me) for me in range(n)]
        assert fold_runs(plans) == [(0, me + 1) for me in range(n)]
        assert len(plans[0]) == ceil(log2(n))


def test_halving_counts_each_rank_once_and_sends_the_array_less_one_block():
    for n in SIZES:
        plans = [schedules.halving(range(n), me) for me in range(n)]
        assert all(len(plan) == ceil(log2(n)) for plan in plans)
        assert all(sum(len(step.give) for step in plan) == n - 1 for plan in plans)
        for block in [n // 3] if n > 13 else range(n):
            sums = [1 << me for me in range(n)]

            def give(me, step, block=block, sums=sums, n=n):
                has = block in step.give or block + n in step.give
                return step.to, sums[me] if has else None

            def take(me, step, theirs, block=block, sums=sums, n=n):
                assert (theirs is not None) == (block in step.take or block + n in step.take)
                sums[me] += theirs or 0

            play(plans, give, take)
            assert sums[block] == (1 << n) - 1


@pytest.mark.parametrize("n", [1, 2, 3, 5, 6, 12, 65, 1024])
def test_blocks_reach_whoever_needs_them(n):
    ranks, everything = range(n), set(range(n))
    held = [{me} for me in ranks]
    move_parts([schedules.collecting(ranks, me) for me in ranks], held)
    assert held[0] == everything

    held = [everything] + [set() for _ in ranks[1:]]
    plans = [schedules.spreading(ranks, me) for me in ranks]
    move_parts(plans, held)
    assert held == [everything] * n
    assert max(sum(len(step.give) for step in plan) for plan in plans) <= 2 * (n - 1)


def test_sharing_gives_everyone_everything_and_only_leaders_cross_nodes():
    for topology in [*topologies(100), Topology(rank // 32 for rank in range(1024))]:
        n, node_of = topology.size, topology.node_of
        held = [{me} for me in range(n)]
        plans = [schedules.sharing(topology, me) for me in range(n)]
        sent = move_parts(plans, held)
        assert held == [set(range(n))] * n
        assert all(sum(len(step.take) for step in plan) == n - 1 for plan in plans)
        crossing = {rank for a, b in sent if node_of[a] != node_of[b] for rank in (a, b)}
        assert crossing <= set(topology.leaders)


def test_a_tree_spans_the_team_and_enters_each_node_once():
    for topology in topologies():
        n = topology.size
        for root in {0, n // 2, n - 1} if n < 100 else [n // 3]:
            trees = [schedules.tree(topology, me, root) for me in range(n)]
            edges = {(me, child) for me in range(n) for child in trees[me].children}
            assert edges == {(trees[me].parent, me) for me in range(n) if me != root}
            assert sorted(schedules.subtree(topology, root, root)) == list(range(n))
            crossings = sum(topology.node_of[a] != topology.node_of[b] for a, b in edges)
            assert crossings == len(topology.nodes) - 1
            assert max(len(tree.children) for tree in trees) <= log2(n) + 2


def test_the_tree_from_rank_0_keeps_rank_order_where_nodes_do():
    def walk(topology, me):
        yield me
        for child in schedules.tree(topology, me, 0).children:
            yield from walk(topology, child)

    for topology in topologies():
        assert (list(walk(topology, 0)) == list(range(topology.size))) == topology.in_order


def test_routing_delivers_every_item():
    for n in [*SIZES[:-2], 1024]:
        plans = [schedules.routing(n, me) for me in (range(n) if n <= 100 else [0])]
        travelled = [0] * n
        for steps in plans[0]:
            assert len(steps) < schedules.RADIX
            for step in steps:
                for part in step.give:
                    travelled[part] += step.to
        assert travelled == list(range(n))
        for me, plan in enumerate(plans):  # Every rank's plan is rank 0's, turned.
            turned = [
                [((me + to) % n, give, (me - to) % n, give) for to, give, _, _ in steps]
                for steps in plans[0]
            ]
            assert plan == turned


def test_spans_cut_an_array_without_gap_or_overlap():
    for count in 0, 2, 7, 100:
        for n in range(1, 9):
            for first in range(n):
                spans = schedules.spans(count, n, range(first, first + n))
                assert sorted(i for span in spans for i in range(count)[span]) == [*range(count)]


def test_schedules_are_cheap_to_ask_for_at_16384_ranks():
    topology = Topology(rank // 64 for rank in range(16384))
    assert len(schedules.doubling(topology.leaders, 5)) == 8
    assert len(schedules.tree(topology, 0, 0).children) == 14
    assert len(schedules.sharing(topology, 0)) == 20
    assert sum(map(len, schedules.routing(16384, 0))) == 31
