"""A window: an array on each member of a team, with a lock for each."""

from __future__ import annotations

from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pgas_transports import atomics

from ..._async.future import Future
from ..._async.progress import progress
from ..._comm.engine import opened
from ..._comm.registry import Name
from ..._errors import EpochError
from ..._memory import operands, space
from ..._memory.pointer import GlobalPtr
from ..collectives import barrier
from ..teams import Attr, Team
from .access import Access
from .allocation import Part, allocate_parts
from .mode import Mode

_NOSTORE, _NOLOAD = Mode.NOSTORE.value, Mode.NOLOAD.value


class Window(Access):
    """An array on each member of a team, for passive-target access as in MPI.

    Make one with `await Window.allocate(count)`. Ranks are ranks of its team. In an RPC it arrives
    as the target's own instance.
    """

    __module__ = "pgas"
    __slots__ = ("_attached", "_attrs", "_name", "_own", "_size", "_team")

    _attached: set[space.Region]
    _attrs: Attr
    _name: Name
    _own: Part
    _size: int
    _team: Team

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
        name, team, parts = await allocate_parts(count, dtype, team, hints)
        window = cls.__new__(cls)
        window._set_up(here, parts, team.rank_me(), bool(ordered_accumulates))
        window._name, window._team, window._attrs = name, team, team.attrs | hints
        window._own, window._size, window._attached = parts[team.rank_me()], len(parts), set()
        here.registry.settle(name, window)
        return window

    def __repr__(self) -> str:
        own = self._own.data
        state = ", freed" * self._freed
        return f"<pgas.Window on {self._size} ranks, {own.count} {own.dtype} here{state}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._team._registry.reduce(self._name, self._team._members)

    __iter__ = None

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
        if promises & _NOSTORE and promises & _NOLOAD:
            raise EpochError(
                "win.local breaks the promises Mode.NOSTORE and Mode.NOLOAD, which leave no use "
                "for the array; leave one out of assume=, or use win.put and win.get"
            )
        array = self._own.data.local()
        array.flags.writeable = not promises & _NOSTORE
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
        self._own.delete()
        self._here.registry.remove(self._name)
        self._team.destroy()

    def sync(self) -> None:
        """A memory barrier, between direct use of `local()` and other ranks' transfers."""
        self._require_live("win.sync")
        for epoch in self._open_epochs():
            epoch.forbid("win.sync", Mode.NOSYNC.value)
        # As in MPI, a loop of `sync` and a load must see a put in the end, on any transport.
        progress("internal")
        atomics.fence()

    def attach(self, array: NDArray[Any]) -> GlobalPtr:
        """Expose an ordinary contiguous array. Its pointer is local only on this rank."""
        self._require_live("win.attach")
        pointer: GlobalPtr = self._here.space.attach(array, self._own.data._allocation[2])
        self._attached.add(pointer._region)
        for epoch in self._open_epochs():
            epoch.attached += (pointer._region,)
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
                epoch.forbid("win.detach of an array attached in this epoch", Mode.NOREATTACH.value)
        self._attached.remove(region)
        self._here.space.detach(region)
