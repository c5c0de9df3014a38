# cython: nonecheck=True
"""The calls of a window that open epochs, and those that are made in them."""

from __future__ import annotations

import operator
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, SupportsIndex

from pgas_transports import raw

from ..._async import notifier
from ..._async.future import Future
from ..._comm import engine, initiator
from ..._comm.engine import Engine
from ..._comm.locks import Lock
from ..._comm.transfers import Transfer
from ..._memory import operands
from ..._memory.pointer import GlobalPtr, _Global
from ..._memory.region import Region
from .. import atomic, rma
from ..ordering import fence
from ..rma import Global
from . import epoch as epochs
from . import refusals
from .accumulate import OPS
from .allocation import Part
from .epoch import NO_PROMISES, Epoch
from .mode import Mode

_NOFLUSH = Mode.NOFLUSH.value
_NOFLUSHALL = Mode.NOFLUSHALL.value
_NOREATTACH = Mode.NOREATTACH.value


class Access:
    """The part of a `Window` that is compiled."""

    def _set_up(self, here: Engine, parts: list[Part], me: int, in_order: bool) -> None:
        self._here = here
        self._heap: Region = here.space.own
        self._pointers = [part.data for part in parts]
        self._ranks = [part.data.where() for part in parts]
        self._members = {rank: member for member, rank in enumerate(self._ranks)}
        self._locks = [
            Lock(here, lock.where(), lock._offset, len(parts), me) for _, lock in parts if lock
        ]
        self._in_order = in_order
        self._freeing = self._freed = False
        self._epochs: dict[int, Epoch] = {}
        """By world rank, from asking for a lock until it is released."""
        self._overtakable: set[int] = set()
        """The ranks whose last accumulate was to an attached array, and so went by message."""

    def __getitem__(self, rank: SupportsIndex) -> GlobalPtr:
        """The pointer to that member's part. Plain transfers and atomics on it need no epoch."""
        return self._pointers[self._member("win[rank]", rank)]

    def lock(
        self, rank: SupportsIndex, *, exclusive: bool = True, assume: Mode = NO_PROMISES
    ) -> AbstractAsyncContextManager[None]:
        """For `async with`: an epoch at one member. Locks are granted in the order asked.

        Leaving it completes its operations and releases the lock, on an exception or cancellation
        too. A cancelled wait for the lock withdraws the request.
        """
        member = self._member("win.lock", rank)
        return self._new_epoch("win.lock", member, member + 1, exclusive, assume)

    def lock_all(self, *, assume: Mode = NO_PROMISES) -> AbstractAsyncContextManager[None]:
        """For `async with`: a shared epoch at every member. It is not collective."""
        self._require_live("win.lock_all")
        return self._new_epoch("win.lock_all", 0, len(self._ranks), False, assume)

    def _new_epoch(self, call: str, first: int, stop: int, exclusive: bool, assume: Mode) -> Epoch:
        epoch: Epoch = Epoch.__new__(Epoch)
        epoch._here, epoch._window, epoch._epochs = self._here, self, self._epochs
        epoch._ranks, epoch._locks = self._ranks, self._locks
        epoch._set_up(call, first, stop, exclusive, assume)
        return epoch

    def put(self, src: Any, dest: Global) -> None:
        """As `rput`, in the open epoch. `src` must stay unchanged until a flush or its end."""
        epoch = self._epoch_for("win.put", dest)
        self._start(epoch, rma.checked_put("win.put", src, dest))

    def get(self, src: Global, out: Any) -> None:
        """As `rget`, in the open epoch. `out` is filled by the next flush, or the epoch's end."""
        if out is None:
            raise TypeError("win.get returns nothing, so it needs an array to fill as out")
        epoch = self._epoch_for("win.get", src)
        self._start(epoch, rma.checked_get("win.get", src, out))

    def accumulate(self, src: Any, dest: Global, op: Callable[..., Any] = operator.add) -> None:
        """Combine `src` into `dest`, each element atomically, in the open epoch.

        `op` is `operator.add`, `sub`, `mul`, `and_`, `or_` or `xor`, `min` or `max`, their numpy
        ufunc or `pgas.atomic` function, or `pgas.atomic.store` to replace.
        """
        epoch = self._epoch_for("win.accumulate", dest)
        code = OPS.get(id(op))
        if code is None:
            raise refusals.not_atomic(op)
        if isinstance(dest, GlobalPtr):  # As with a put, it takes all of `src`.
            src = operands.source("win.accumulate", src, dest._dtype)
            count = raw.size(src)
            if count != 1:
                operands.span("win.accumulate", dest, count)
                src, dest = src.ravel(), dest[:count]
        update = atomic.checked_update("win.accumulate", code, False, dest, src, None)
        if self._in_order:
            self._keep_order(update.region)
        update.in_order = self._in_order
        self._start(epoch, update)

    def _keep_order(self, region: Region) -> None:
        """Accumulates by message share a lane, so only a direct one can overtake another."""
        if region.key:
            self._overtakable.add(region.rank)
        elif region.rank in self._overtakable:
            self._overtakable.discard(region.rank)
            fence()

    def flush(self, rank: SupportsIndex) -> Future[None]:
        """A future: this rank's earlier operations at that member are complete."""
        return self._flush_one("win.flush", rank, True)

    def flush_local(self, rank: SupportsIndex) -> Future[None]:
        """A future: earlier gets from that member have arrived, and sources may be changed."""
        return self._flush_one("win.flush_local", rank, False)

    def flush_all(self) -> Future[None]:
        """As `flush`, at every member that this rank has an epoch at."""
        return self._flush_all("win.flush_all", True)

    def flush_local_all(self) -> Future[None]:
        """As `flush_local`, at every member that this rank has an epoch at."""
        return self._flush_all("win.flush_local_all", False)

    def _flush_one(self, call: str, rank: SupportsIndex, remotely: bool) -> Future[None]:
        member = self._member(call, rank)
        owner = self._ranks[member]
        epoch = self._epochs.get(owner)
        if epoch is None or not epoch.open:
            raise refusals.no_epoch(call, member)
        epoch.forbid(call, _NOFLUSH)
        return epochs.flush(call, self._here, [epoch], owner, remotely)

    def _flush_all(self, call: str, remotely: bool) -> Future[None]:
        self._require_live(call)
        opened = self._open_epochs()
        if not opened:
            raise refusals.no_epochs(call)
        for epoch in opened:
            epoch.forbid(call, _NOFLUSH | _NOFLUSHALL)
        return epochs.flush(call, self._here, opened, -1, remotely)

    def _require_live(self, call: str) -> None:
        """Called through the class, it skips the search for an override."""
        if self._freed or not self._heap.live:
            raise refusals.gone(call, self._freeing)

    def _require_unfreed(self, call: str) -> None:
        if self._freeing or not self._heap.live:
            raise refusals.gone(call, self._freeing)

    def _member(self, call: str, rank: SupportsIndex) -> int:
        Access._require_live(self, call)
        return engine.checked_rank(call, rank, len(self._ranks), "window")

    def _open_epochs(self) -> list[Epoch]:
        return [epoch for epoch in dict.fromkeys(list(self._epochs.values())) if epoch.open]

    def _start(self, epoch: Epoch, transfer: Transfer) -> None:
        transfer.bundled = epoch.assume & _NOFLUSH != 0
        initiator.start(self._here, transfer, notifier.checked("", None), epoch)

    def _epoch_for(self, call: str, target: Global) -> Epoch:
        """The open epoch that covers `target`, which must be this window's memory."""
        Access._require_live(self, call)
        operands.check_target(call, target)
        named: _Global = target
        region = named._region
        member = self._members.get(region.rank)
        if member is None:
            raise refusals.foreign(call, target)
        part = self._pointers[member]
        own = part._allocation
        if not region.key and named._allocation != own:
            raise refusals.foreign(call, target)
        epoch = self._epochs.get(region.rank)
        if epoch is None or not epoch.open:
            raise refusals.no_epoch(call, member)
        if region.key and region not in (epoch.validated or ()):
            self._here.counters["epoch.validations"] += 1
            if named._allocation[2] != own[2]:
                raise refusals.foreign(call, target)
            if epoch.assume & _NOREATTACH:
                epoch.validated = epoch.validated or set()
                epoch.validated.add(region)
        return epoch
