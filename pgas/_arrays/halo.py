"""Halo exchange, and its reverse.

In each *round*, a rank sends every neighbour one message, and has finished once it has one from
each. It copies them into place itself, so a neighbour that is ahead never writes its halo. Every
neighbour is sent a message, if only an empty one, so none can be more than one round ahead.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from .._async import job
from .._async.completions import Completions
from .._async.future import Completion
from .._async.progress import until
from .._errors import CollectiveMismatch
from .blocks import Array, Blocks
from .decomposition import Box, Decomposition, Run


def _mirrored(parts: Decomposition, axis: int, block: int) -> list[Run]:
    """Along one axis, where the cells of a padded block come from."""
    start, stop = parts.cuts[axis][block : block + 2]
    width = parts.halo[axis]
    zones = range(start - width, start), range(start, stop), range(stop, stop + width)
    return [run for zone in zones for run in parts.runs(axis, zone, zone.start - start + width)]


def _halo_boxes(parts: Decomposition, rank: int, corners: bool) -> Iterator[tuple[int, Box, Box]]:
    """Each box of a rank's halo: whose cells it mirrors, where it is, and where those are."""
    inside = parts.interior(rank)
    runs = [_mirrored(parts, axis, block) for axis, block in enumerate(parts.place(rank))]
    for owner, halo, edge in parts.boxes(runs):
        outside = sum(not i.start <= h.start < i.stop for h, i in zip(halo, inside, strict=True))
        if outside == 1 or (outside and corners):
            yield owner, halo, edge


def _mirroring(parts: Decomposition, rank: int) -> list[int]:
    """The ranks whose padded blocks hold some of this one's cells."""
    near = [
        [
            Run(block, slice(0), slice(0))
            for block in range(parts.grid[axis])
            if any(run.block == own for run in _mirrored(parts, axis, block))
        ]
        for axis, own in enumerate(parts.place(rank))
    ]
    return [other for other, _, _ in parts.boxes(near)]


class Plan:
    """One kind of round: by neighbour, the cells that are sent to it and that come from it."""

    def __init__(self, blocks: Blocks, name: str, corners: bool, fold: np.ufunc | None) -> None:
        self.name, self.fold = name, fold
        parts, me, padded = blocks.parts, blocks.me, np.asarray(blocks.own_padded.local())
        halos: dict[int, list[Array]] = defaultdict(list)
        edges: dict[int, list[Array]] = defaultdict(list)
        for owner, halo, _ in _halo_boxes(parts, me, corners):
            halos[owner].append(padded[halo])
        for other in _mirroring(parts, me):
            for owner, _, edge in _halo_boxes(parts, other, corners):
                if owner == me:
                    edges[other].append(padded[edge])
        self.sent, self.received = (edges, halos) if fold is None else (halos, edges)
        self.neighbours = sorted({*halos, *edges} - {me})


class Exchanger:
    """The rounds of one array, which run one at a time. All of it is on the master persona."""

    def __init__(self, blocks: Blocks, send: Callable[..., None]) -> None:
        self._blocks, self._send = blocks, send
        self._plans: dict[tuple[bool, np.ufunc | None], Plan] = {}
        self.rounds: deque[tuple[Plan, Completion]] = deque()
        self._inboxes: dict[int, deque[tuple[str, tuple[Array, ...]]]] = defaultdict(deque)

    def plan(self, corners: bool, fold: np.ufunc | None) -> Plan:
        plan = self._plans.get((corners, fold))
        if plan is None:
            name = f"reduce_halo({fold.__name__})" if fold else f"exchange_halo({corners=})"
            plan = self._plans[corners, fold] = Plan(self._blocks, name, corners, fold)
        return plan

    def start(self, plan: Plan, cx: Completions, completion: Completion) -> Any:
        """Returns what the user's call returns."""
        result = completion._begin()
        observer = job.current().observer
        if observer is not None:
            reads, writes = (chain(*cells.values()) for cells in (plan.sent, plan.received))
            result = observer.lent(completion._call, cx, result, reads, writes)
        self.rounds.append((plan, completion))
        if len(self.rounds) == 1:
            self._open(plan)
            self._advance(True)
        return result

    async def finished(self) -> None:
        if self.rounds:
            await until(lambda: not self.rounds)

    def arrive(self, sender: int, name: str, cells: tuple[Array, ...]) -> None:
        self._inboxes[sender].append((name, cells))
        self._advance(False)

    def _open(self, plan: Plan) -> None:
        for neighbour in plan.neighbours:
            self._send(neighbour, plan.name, plan.sent[neighbour])
        job.poll()  # Calls are batched, and these should travel while the caller computes.

    def _advance(self, in_call: bool) -> None:
        while self.rounds:
            plan, completion = self.rounds[0]
            if not all(self._inboxes[neighbour] for neighbour in plan.neighbours):
                return
            self.rounds.popleft()
            try:
                self._land(plan)
            except Exception as error:
                completion._failed(error)
            else:
                completion._done(None, in_call)
            if self.rounds:
                self._open(self.rounds[0][0])

    def _land(self, plan: Plan) -> None:
        me, team = self._blocks.me, self._blocks.team
        came = {neighbour: self._inboxes[neighbour].popleft() for neighbour in plan.neighbours}
        for neighbour, (name, _) in came.items():
            if name != plan.name:
                raise CollectiveMismatch(
                    f"neighbours in a DistArray must make the same calls, but rank {team[me]} "
                    f"called {plan.name} where rank {team[neighbour]} called {name}"
                )
        came[me] = plan.name, tuple(plan.sent[me])
        for sender, (_, cells) in came.items():  # In a fixed order, so that sums are repeatable.
            for room, values in zip(plan.received[sender], cells, strict=True):
                if plan.fold is None:
                    room[...] = values
                else:
                    plan.fold(room, values, out=room)
