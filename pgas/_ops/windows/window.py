"""A window: an array on each member of a team, with a lock for each."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Final, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pgas_transports import atomics

from ..._async import notifier
from ..._async.future import Future
from ..._async.progress import progress
from ..._comm import initiator
from ..._comm.engine import Engine, checked_rank, opened
from ..._comm.locks import Lock
from ..._comm.transfers import Transfer
from ..._errors import EpochError
from ..._memory import operands, space
from ..._memory.pointer import GlobalPtr
from ..collectives import barrier
from ..ordering import fence
from ..rma import Global, checked_get, checked_put
from ..teams import Attr, Team
from .accumulate import checked_accumulate
from .allocation import Part, allocate_parts
from .epoch import NOFLUSH, NOFLUSHALL, NOLOAD, NOREATTACH, NOSTORE, NOSYNC, Epoch, flush
from .mode import Mode

_NO_PROMISES: Final = Mode(0)


class Window:
    """An array on each member of a team, for passive-target access as in MPI.

    Make one with `await Window.allocate(count)`. Ranks are ranks of its team. In an RPC it arrives
    as the target's own instance.
    """

    __module__ = "pgas"
    __slots__ = (
        "_allocations",
        "_attached",
        "_attrs",
        "_epochs",
        "_freed",
        "_freeing",
        "_here",
        "_identity",
        "_in_order",
        "_locks",
        "_me",
        "_members",
        "_name",
        "_overtakable",
        "_parts",
        "_ranks",
        "_shared",
        "_team",
    )

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("a Window is not made directly; use `await pgas.Window.allocate(count)`")

    @classmethod
    async def allocate(
        cls,
        count: SupportsIndex,
        dtype: DTypeLike = np.float64,
        *,
        team: Team | None = None,
        no_locks: bool = False,
        ordered_accumulates: bool = True,
    ) -> Window:
        """Collective: give each member `count` zeroed elements. `count` may differ by rank.

        `no_locks` makes every epoch `Mode.NOCHECK`. Without `ordered_accumulates`, one rank's
        accumulates may overtake each other.
        """
        here = opened("Window.allocate")
        hints = Attr.NO_LOCKS if no_locks else Attr(0)
        if not ordered_accumulates:
            hints |= Attr.UNORDERED_ACCUMULATES
        window = object.__new__(cls)
        window._set_up(here, hints, *await allocate_parts(count, dtype, team, hints))
        return window

    def _set_up(self, here: Engine, hints: Attr, team: Team, parts: Sequence[Part]) -> None:
        self._here = here
        self._team = team
        self._me = team.rank_me()
        self._parts = parts
        self._ranks = [part.data.where() for part in parts]
        self._members = {rank: member for member, rank in enumerate(self._ranks)}
        self._allocations = {part.data._region: part.data._allocation for part in parts}
        self._attached: set[space.Region] = set()
        self._freeing = self._freed = False
        self._epochs: dict[int, Epoch] = {}
        """By world rank, from asking for a lock until it is released."""
        self._overtakable: set[int] = set()
        """The ranks whose last accumulate was to an attached array, and so went by message."""

        self._attrs = team.attrs | hints
        self._identity = Attr.WORLD_RANKS in self._attrs
        self._shared = Attr.SHARED_MEMORY in self._attrs
        self._in_order = Attr.UNORDERED_ACCUMULATES not in self._attrs
        self._locks = [
            Lock(part.lock.where(), part.lock._offset, len(parts)) for part in parts if part.lock
        ]

        first = parts[0].data
        self._name = here.registry.reserve("Window", (first.where(), first._allocation))
        here.registry.settle(self._name, self)

    def __repr__(self) -> str:
        own = self._parts[self._me].data
        state = ", freed" * self._freed
        return f"<pgas.Window on {len(self._parts)} ranks, {own.count} {own.dtype} here{state}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._team._registry.reduce(self._name, self._team._members)

    __iter__ = None

    def __getitem__(self, rank: SupportsIndex) -> GlobalPtr:
        """The pointer to that member's part. Plain transfers and atomics on it need no epoch."""
        return self._parts[self._member("win[rank]", rank)].data

    @property
    def attrs(self) -> Attr:
        """What was worked out about the window when it was made."""
        return self._attrs

    def local(self) -> NDArray[Any]:
        """This rank's part, without a copy. Under `Mode.NOSTORE` it is read-only."""
        self._require_live("win.local")
        promises = 0
        for epoch in self._open_epochs():
            promises |= epoch.assume
        if promises & NOSTORE and promises & NOLOAD:
            raise EpochError(
                "win.local breaks the promises Mode.NOSTORE and Mode.NOLOAD, which leave no use "
                "for the array; leave one out of assume=, or use win.put and win.get"
            )
        array = self._parts[self._me].data.local()
        array.flags.writeable = not promises & NOSTORE
        return array

    def free(self) -> Future[None]:
        """Collective: release the window's memory, and detach what is attached to it."""
        self._require_unfreed("win.free")
        if self._epochs:
            raise EpochError("win.free was called during an epoch; leave its `async with` first")
        everyone_is_done = barrier(team=self._team)
        self._freeing = True  # Until they are, handlers of their RPCs may still use the memory.
        return everyone_is_done.then(self._release)

    def _release(self, _: None) -> None:
        self._freed = True
        while self._attached:
            self._here.space.detach(self._attached.pop())
        self._parts[self._me].delete()
        self._here.registry.remove(self._name)
        self._team.destroy()

    def lock(
        self, rank: SupportsIndex, *, exclusive: bool = True, assume: Mode = _NO_PROMISES
    ) -> AbstractAsyncContextManager[None]:
        """For `async with`: an epoch at one member. Locks are granted in the order asked.

        Leaving it completes its operations and releases the lock, on an exception or cancellation
        too. A cancelled wait for the lock withdraws the request.
        """
        return Epoch(self, "win.lock", [self._member("win.lock", rank)], bool(exclusive), assume)

    def lock_all(self, *, assume: Mode = _NO_PROMISES) -> AbstractAsyncContextManager[None]:
        """For `async with`: a shared epoch at every member. It is not collective."""
        self._require_live("win.lock_all")
        return Epoch(self, "win.lock_all", range(len(self._parts)), False, assume)

    def put(self, src: Any, dest: Global) -> None:
        """As `rput`, in the open epoch. `src` must stay unchanged until a flush or its end."""
        epoch = self._epoch_for("win.put", dest)
        self._start(epoch, checked_put("win.put", src, dest))

    def get(self, src: Global, out: Any) -> None:
        """As `rget`, in the open epoch. `out` is filled by the next flush, or the epoch's end."""
        if out is None:
            raise TypeError("win.get returns nothing, so it needs an array to fill as out")
        epoch = self._epoch_for("win.get", src)
        self._start(epoch, checked_get("win.get", src, out))

    def accumulate(self, src: Any, dest: Global, op: Callable[..., Any] = operator.add) -> None:
        """Combine `src` into `dest`, each element atomically, in the open epoch.

        `op` is `operator.add`, `sub`, `mul`, `and_`, `or_` or `xor`, `min` or `max`, their numpy
        ufunc or `pgas.atomic` function, or `pgas.atomic.store` to replace.
        """
        epoch = self._epoch_for("win.accumulate", dest)
        update = checked_accumulate(src, dest, op)
        if self._in_order:
            self._keep_order(update.region)
        update.in_order = self._in_order
        self._start(epoch, update)

    def _keep_order(self, region: space.Region) -> None:
        """Accumulates by message share a lane, so only a direct one can overtake another."""
        if region.key:
            self._overtakable.add(region.rank)
        elif region.rank in self._overtakable:
            self._overtakable.discard(region.rank)
            fence()

    def flush(self, rank: SupportsIndex) -> Future[None]:
        """A future: this rank's earlier operations at that member are complete."""
        return self._flush_one("win.flush", rank, remotely=True)

    def flush_local(self, rank: SupportsIndex) -> Future[None]:
        """A future: earlier gets from that member have arrived, and sources may be changed."""
        return self._flush_one("win.flush_local", rank, remotely=False)

    def flush_all(self) -> Future[None]:
        """As `flush`, at every member that this rank has an epoch at."""
        return self._flush_all("win.flush_all", remotely=True)

    def flush_local_all(self) -> Future[None]:
        """As `flush_local`, at every member that this rank has an epoch at."""
        return self._flush_all("win.flush_local_all", remotely=False)

    def _flush_one(self, call: str, rank: SupportsIndex, remotely: bool) -> Future[None]:
        member = self._member(call, rank)
        owner = member if self._identity else self._ranks[member]
        epoch = self._epochs.get(owner)
        if epoch is None or not epoch.open:
            raise _no_epoch(call, member)
        epoch.forbid(call, NOFLUSH)
        return flush(call, self._here, (owner,), (epoch,), remotely)

    def _flush_all(self, call: str, remotely: bool) -> Future[None]:
        self._require_live(call)
        epochs = self._open_epochs()
        if not epochs:
            raise EpochError(f"{call} needs an open epoch; call it in `async with win.lock_all():`")
        owners: list[int] = []
        for epoch in epochs:
            epoch.forbid(call, NOFLUSH | NOFLUSHALL)
            owners += epoch.ranks if epoch.touched is None else epoch.touched
        return flush(call, self._here, owners, epochs, remotely)

    def sync(self) -> None:
        """A memory barrier, between direct use of `local()` and other ranks' transfers."""
        self._require_live("win.sync")
        for epoch in self._open_epochs():
            epoch.forbid("win.sync", NOSYNC)
        # As in MPI, a loop of `sync` and a load must see a put in the end, on any transport.
        progress("internal")
        atomics.fence()

    def attach(self, array: NDArray[Any]) -> GlobalPtr:
        """Expose an ordinary contiguous array. Its pointer is local only on this rank."""
        self._require_live("win.attach")
        pointer: GlobalPtr = self._here.space.attach(
            array, self._parts[self._me].data._allocation[2]
        )
        self._attached.add(pointer._region)
        for epoch in self._open_epochs():
            epoch.attached.add(pointer._region)
        return pointer

    def detach(self, p: GlobalPtr) -> None:
        """Withdraw an attached array. Later transfers to it fail with `ValueError`."""
        self._require_live("win.detach")
        operands.check_target("win.detach", p)
        region = p._region
        if region not in self._attached:
            raise ValueError(
                f"win.detach was given {p!r}, which this rank has not attached to this window"
            )
        for epoch in self._open_epochs():
            if region in epoch.attached:
                epoch.forbid("win.detach of an array attached in this epoch", NOREATTACH)
        self._attached.remove(region)
        self._here.space.detach(region)

    def _require_live(self, call: str) -> None:
        if self._freed or not self._here.space.own.live:
            raise self._gone(call)

    def _require_unfreed(self, call: str) -> None:
        if self._freeing or not self._here.space.own.live:
            raise self._gone(call)

    def _gone(self, call: str) -> ValueError:
        opened(call)
        why = "has been freed" if self._freeing else "belongs to a job that has ended"
        return ValueError(f"{call}: this window {why}; make another with Window.allocate")

    def _member(self, call: str, rank: SupportsIndex) -> int:
        self._require_live(call)
        return checked_rank(call, rank, len(self._parts), "window")

    def _open_epochs(self) -> set[Epoch]:
        return {epoch for epoch in list(self._epochs.values()) if epoch.open}

    def _start(self, epoch: Epoch, transfer: Transfer) -> None:
        transfer.bundled = bool(epoch.assume & NOFLUSH)
        initiator.start(self._here, transfer, notifier.checked("", None), epoch.receipts)

    def _epoch_for(self, call: str, target: Global) -> Epoch:
        """The open epoch that covers `target`, which must be this window's memory."""
        self._require_live(call)
        operands.check_target(call, target)
        region = target._region
        member = region.rank if self._identity else self._members.get(region.rank)
        if member is None:
            raise _foreign(call, target)
        own = self._parts[member].data._allocation
        if not region.key and target._allocation != own:
            raise _foreign(call, target)
        epoch = self._epochs.get(region.rank)
        if epoch is None or not epoch.open:
            raise _no_epoch(call, member)
        if region.key and region not in epoch.validated:
            self._here.counters["epoch.validations"] += 1
            if target._allocation[2] != own[2]:
                raise _foreign(call, target)
            if epoch.assume & NOREATTACH:
                epoch.validated.add(region)
        if epoch.touched is not None:
            epoch.touched.add(region.rank)
        return epoch


def _no_epoch(call: str, member: int) -> EpochError:
    return EpochError(
        f"{call} needs an open epoch at rank {member}; call it in `async with win.lock({member}):` "
        "or `win.lock_all()` (pgas.rput, rget and atomic need none)"
    )


def _foreign(call: str, target: Global) -> ValueError:
    return ValueError(
        f"{call} was given {target!r}, which is not in this window; "
        "use win[rank], or a pointer from this window's attach"
    )
