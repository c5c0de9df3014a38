"""Collectives: each contributor's clock goes straight to each member that receives a result."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from .._async import passes
from .._async.completions import OPERATION, Completions
from .._async.future import Completion
from .._comm.loopback import nothing
from .._ops.collectives.collective import Collective
from .._ops.collectives.lifetime import _Agreement
from . import clocks, futures
from .buffers import Buffers, Loan, poison
from .clocks import EMPTY, Clock
from .direct import Direct
from .footprints import Array
from .origin import Origin
from .rank import Rank
from .tracked import SharedArray, plain

_LARGE = 32 * 1024
"""Below this size, a value is copied in the call."""


def _contributors(name: str, root: int | None, size: int, member: int) -> Sequence[int]:
    """The members whose calls are ordered before the operation event of `member`."""
    if root is None:
        return range(member + 1 if "scan" in name else size)
    if name in ("broadcast", "scatter"):
        return [root]
    return range(size if member == root else 0)


class Collectives:
    def __init__(self, rank: Rank, origin: Origin, direct: Direct, buffers: Buffers) -> None:
        self._rank, self._origin, self._direct, self._buffers = rank, origin, direct, buffers
        self._arrived: dict[tuple[int, int], dict[int, Clock]] = {}
        """By team and number, and then by world rank."""
        self._given = threading.local()
        rank.handle(self._on_contribution)

    def given(self, collective: Collective | str, value: Any, out: Any) -> Any:
        """Only remembers them, since the call may yet be refused."""
        given = self._given
        if isinstance(collective, str) or getattr(given, "collective", None) is not collective:
            given.collective, given.values, given.outs = collective, [], []
        is_new = not (given.values and given.values[-1] is value)
        if is_new and type(value) in (np.ndarray, SharedArray) and not value.dtype.hasobject:
            given.values.append(value)
        outs = out if isinstance(out, list | tuple) else [out]
        given.outs += [each for each in outs if type(each) in (np.ndarray, SharedArray)]
        return plain(value) if isinstance(value, SharedArray) else value

    def start(self, c: Collective, cx: Completions, result: Any) -> Any:
        rank, group, name = self._rank, c.group, c.call.name
        engine, knowledge, root = rank.engine, rank.knowledge, c.call.terms.root
        with engine.lock:
            if isinstance(c, _Agreement):  # A round of `quiesce`, or of leaving.
                self._origin.settle()
            if c.call.is_leaving:
                return result
            sources, outs = self._borrow(c)
            clock = knowledge.tell()
            if name == "barrier":
                clock = clocks.join(clock, self._origin.flush(self._origin.among(group.ranks)))
            key = group.id, group.started
            for member, peer in enumerate(group.ranks):
                if group.me in _contributors(name, root, group.size, member):
                    if peer == rank.me:
                        self._on_contribution(peer, key, clock)
                    else:
                        rank.send(peer, "contribution", key, clock)
        needed = [group.ranks[each] for each in _contributors(name, root, group.size, group.me)]
        gate = _Gate(rank, c.completion, partial(self._collect, key, needed), sources)
        gate.outs, gate.forget = [loan.array for loan in outs], partial(self._forget, outs)
        gate.is_told = bool(cx._remote) or futures.calls_back(cx, OPERATION)
        c.completion = gate
        return futures.proxies(engine, cx, result, nothing, nothing, gate.learn)

    def _borrow(self, c: Collective) -> tuple[list[Loan], list[Loan]]:
        """Returns the sources that must not change, and the `out`s that it has poisoned."""
        given, knowledge = vars(self._given), self._rank.knowledge
        values, outs = given.pop("values", []), given.pop("outs", [])
        if given.pop("collective", None) not in (c, c.call.name):
            return [], []
        call = f"{c.call.name} {self._rank.where()}"
        for arrays, writes in (values, False), (outs, True):
            for array in arrays:
                self._buffers.require_free(np.asarray(array), call)
                self._direct.use(array, writes, knowledge.now(), knowledge.clock, call)
        values, outs = [*map(np.asarray, values)], [*map(np.asarray, outs)]
        apart = [out for out in outs if not any(np.may_share_memory(out, v) for v in values)]
        poisoned = [self._buffers.out(out, call) for out in apart]
        sources = [
            self._buffers.source(value, call)
            for value in (values if c.borrows else [])
            if value.nbytes >= _LARGE and not any(np.may_share_memory(o, value) for o in outs)
        ]
        return sources, poisoned

    def _forget(self, outs: list[Loan]) -> None:
        with self._rank.engine.lock:
            self._buffers.forget(outs)

    def _on_contribution(self, peer: int, key: tuple[int, int], clock: Clock) -> None:
        self._arrived.setdefault(key, {})[peer] = clock

    def _collect(self, key: tuple[int, int], needed: list[int], wait: bool) -> Clock:
        """The collective is over, so every contributor has sent its clock."""

        def is_whole() -> bool:
            return all(peer in self._arrived.get(key, ()) for peer in needed)

        if wait and not is_whole():
            passes.block(is_whole)
        clock = EMPTY
        for each in self._arrived.pop(key, {}).values():
            clock = clocks.join(clock, each)
        return clock


class _Gate(Completion):
    """Passes a collective's outcome on, once the contributors' clocks are here."""

    def __init__(self, rank: Rank, inner: Completion, collect: Any, sources: list[Loan]) -> None:
        self._persona, self._call = inner._persona, inner._call
        self._rank, self.inner, self._collect, self._sources = rank, inner, collect, sources
        self._clock = EMPTY
        self.outs: list[Array] = []
        self.forget = nothing
        """Lets other calls have the `outs`."""
        self.is_told = False
        """Whether something hears of its end without waiting for a future."""

    def learn(self) -> None:
        self._rank.knowledge.learn(self._clock)

    def _check_sources(self) -> None:
        while self._sources:
            self._sources.pop().check()

    def _source_done(self, in_call: bool = False) -> None:
        self._check_sources()
        self.inner._source_done(in_call)

    def _done(self, value: Any = None, in_call: bool = False) -> None:
        # Nothing can know that the result has landed before the next user-level progress.
        results = [out.copy() for out in self.outs]
        for out in self.outs:
            poison(out)
        self._persona._post(partial(self._reveal, results), value)

    def _reveal(self, results: list[Array], value: Any) -> None:
        for out, result in zip(self.outs, results, strict=True):
            out[...] = result
        self._succeed(value)

    def _succeed(self, value: Any) -> None:
        self.forget()
        self._check_sources()
        self._clock = self._collect(True)
        if self.is_told:
            with self._rank.engine.lock:
                self.learn()
        self.inner._succeed(value)

    def _failed(self, error: BaseException) -> None:
        self.forget()
        self._clock = self._collect(False)
        self.inner._failed(error)

    def _fail(self, error: BaseException) -> None:
        """An op or a value has failed, once every contribution was in."""
        self.forget()
        self._clock = self._collect(self._rank.is_active())
        self.inner._fail(error)
