"""One rank's access to some members of a window, from taking their locks to releasing them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Any, Final

import trio

from pgas_transports import atomics

from ..._async.future import Completion, Future, deferred, pending
from ..._async.persona import this_thread
from ..._comm.endpoint import Endpoint
from ..._comm.engine import Engine
from ..._comm.locks import Lock
from ..._comm.transfers import Get
from ..._errors import EpochError
from ..._memory.space import Region
from .mode import Mode

if TYPE_CHECKING:
    from .window import Window

# As integers, which are many times cheaper to test than flags.
NOCHECK: Final = Mode.NOCHECK.value
NOSTORE: Final = Mode.NOSTORE.value
NOLOAD: Final = Mode.NOLOAD.value
NOSYNC: Final = Mode.NOSYNC.value
NOFLUSH: Final = Mode.NOFLUSH.value
NOFLUSHALL: Final = Mode.NOFLUSHALL.value
NOREATTACH: Final = Mode.NOREATTACH.value


class Receipts(Completion):
    """Hears for all of an epoch's transfers. Flushes show completion, so it keeps only failure."""

    def __init__(self) -> None:
        self.error: BaseException | None = None

    def _begin(self) -> None:
        pass

    def _done(self, value: Any = None, in_call: bool = False) -> None:
        pass

    def _failed(self, error: BaseException) -> None:
        self.error = self.error or error

    def take(self) -> BaseException | None:
        error, self.error = self.error, None
        return error


class Epoch:
    """What `win.lock` and `win.lock_all` return, for `async with`."""

    __slots__ = (
        "_call",
        "_exclusive",
        "_locks",
        "_members",
        "_window",
        "assume",
        "attached",
        "open",
        "ranks",
        "receipts",
        "touched",
        "validated",
    )

    def __init__(
        self, window: Window, call: str, members: Sequence[int], exclusive: bool, assume: Mode
    ) -> None:
        if not isinstance(assume, Mode):
            raise TypeError(
                f"{call}: assume must be pgas.Mode flags, such as Mode.NOCHECK | Mode.NOFLUSH, "
                f"not {assume!r}"
            )
        self._window = window
        self._call = call
        self._members = members
        self._exclusive = exclusive
        self.assume: int = assume._value_
        self.ranks = members if window._identity else [window._ranks[one] for one in members]
        self.open = False
        self.receipts = Receipts()
        self._locks: list[Lock] = []
        """Those that are held or asked for."""
        tracks = (
            len(members) > 1 and not window._shared and not self.assume & (NOFLUSH | NOFLUSHALL)
        )
        self.touched: set[int] | None = set() if tracks else None
        """The world ranks that an `_all` flush must wait for, where noting them can pay."""
        self.attached: set[Region] = set()
        self.validated: set[Region] = set()
        """Under NOREATTACH: the arrays attached during the epoch, and those known to be good."""

    def __repr__(self) -> str:
        target = f"rank {self._members[0]}" if self._call == "win.lock" else "every rank"
        kind = "exclusive" if self._exclusive else "shared"
        return f"<{kind} epoch at {target} of {self._window!r}>"

    def __await__(self) -> Any:
        raise TypeError(f"an epoch is a block: write `async with {self._call}(...):`, not `await`")

    async def __aenter__(self) -> None:
        window = self._window
        window._require_unfreed(self._call)
        self._claim()
        try:
            if self.assume & NOCHECK or not window._locks:
                await deferred(None)
                self._look_for_rivals()
            else:
                # One at a time, in order. Asked for at once, the locks of two `lock_all`s could
                # each queue behind a writer that waits for the other.
                for member in self._members:
                    await self._acquire(window._locks[member])
        except BaseException:
            self._unclaim()
            self._release()
            raise
        self._barrier_unless(NOLOAD | NOSYNC)
        self.open = True

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.open = False
        self._barrier_unless(NOSTORE | NOSYNC)
        try:
            if self._locks:
                # A release may follow ordered operations down their lane, but no others.
                await self._complete([end for end in self._unfinished() if end.holding])
                self._release()
            await self._complete(self._unfinished())
        finally:
            self._unclaim()
            self._release()
        failure = self.receipts.take()
        if failure is not None and error is None:
            raise failure

    def _claim(self) -> None:
        epochs = self._window._epochs
        for member, rank in zip(self._members, self.ranks, strict=True):
            if rank in epochs:
                raise EpochError(
                    f"{self._call}: this rank is already in, or waiting for, an epoch at rank "
                    f"{member} of this window; leave it first (a rank's tasks share its epochs)"
                )
        epochs.update(dict.fromkeys(self.ranks, self))

    def _unclaim(self) -> None:
        for rank in self.ranks:
            del self._window._epochs[rank]
        self.attached.clear()
        self.validated.clear()

    def _acquire(self, lock: Lock) -> Future[None]:
        persona = this_thread().current
        granted: Future[None] = pending(persona, "")
        self._locks.append(lock)
        self._window._here.locks.acquire(
            lock, self._window._me, self._exclusive, lambda: persona._post(granted._succeed, None)
        )
        return granted

    def _release(self) -> None:
        while self._locks:
            self._window._here.locks.release(self._locks.pop(), self._window._me)

    def _look_for_rivals(self) -> None:
        window = self._window
        for member in self._members if window._locks else ():
            rival = window._here.locks.rival(window._locks[member], self._exclusive)
            if rival is not None:
                raise EpochError(
                    f"{self._call} assumed Mode.NOCHECK, but rank {rival} holds a conflicting "
                    f"lock at rank {member}; drop the assertion, or synchronise first"
                )

    def _barrier_unless(self, promises: int) -> None:
        if not self.assume & promises:
            self._window._here.counters["epoch.barriers"] += 1
            atomics.fence()

    def _unfinished(self) -> list[Endpoint]:
        busy = self._window._here.unfinished.copy()
        return [end for end in busy if self._window._epochs.get(end.rank) is self]

    async def _complete(self, endpoints: Sequence[Endpoint]) -> None:
        if endpoints:
            here = self._window._here
            flushed = pending(this_thread().current, self._call)._begin()
            with here.lock:
                here.when_flushed(endpoints, flushed._done)
            with trio.CancelScope(shield=True):
                await flushed

    def forbid(self, call: str, promises: int) -> None:
        """Refuse `call` if the epoch has made any of the promises that it would break."""
        if broken := self.assume & promises:
            raise EpochError(
                f"{call} breaks the promise {Mode(broken)} of the open epoch; "
                f"leave that out of {self._call}'s assume="
            )


def flush(
    call: str, here: Engine, ranks: Iterable[int], epochs: Iterable[Epoch], remotely: bool
) -> Future[None]:
    """A future: earlier operations to `ranks` are complete, or are done with this rank's arrays."""
    atomics.fence()
    if not here.unfinished and not any(epoch.receipts.error for epoch in epochs):
        return deferred(None)
    future: Future[None] = pending(this_thread().current, call)._begin()

    def done() -> None:
        for epoch in epochs:
            if error := epoch.receipts.take():
                future._failed(error)
                return
        future._done()

    waits: Callable[[Endpoint], object] = (lambda end: end.pending) if remotely else _uses_arrays
    with here.lock:
        endpoints = [end for rank in ranks if waits(end := here.endpoint(rank))]
        here.when_flushed(endpoints, done)
    return future


def _uses_arrays(endpoint: Endpoint) -> bool:
    """An ordered put or accumulate that has started has copied its source. No other is sure to."""
    return endpoint.holding or any(isinstance(one, Get) for one in endpoint.pending.values())
