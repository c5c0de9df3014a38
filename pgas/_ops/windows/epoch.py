"""One rank's access to some members of a window, from taking their locks to releasing them."""

from __future__ import annotations

from functools import partial
from typing import Any

import trio

from pgas_transports import raw

from ..._async import future, persona
from ..._async.future import Completion, Future
from ..._comm.endpoint import Endpoint
from ..._comm.engine import Engine
from ..._comm.locks import Lock
from ..._comm.transfers import Get
from . import refusals
from .mode import Mode

NO_PROMISES = Mode(0)
# As integers, which are many times cheaper to test than flags.
_NOCHECK = Mode.NOCHECK.value
_NO_BARRIER_BEFORE = (Mode.NOLOAD | Mode.NOSYNC).value
_NO_BARRIER_AFTER = (Mode.NOSTORE | Mode.NOSYNC).value


class _Finished:
    """An awaitable that costs less than a coroutine with nothing to wait for."""

    def __await__(self) -> Any:
        return _NO_STEPS


_NO_STEPS: Any = iter(())
_FINISHED = _Finished()


class Epoch(Completion):
    """What `win.lock` and `win.lock_all` return, for `async with`.

    It is also the completion of all its transfers. Flushes show that they are done, so it keeps
    only failure.
    """

    _here: Engine
    _window: Any
    _epochs: dict[int, Epoch]
    """The window's."""
    _ranks: list[int]
    _locks: list[Lock]
    """The window's, by member, of which the epoch covers those from `_first` up to `_stop`."""
    _first: int
    _stop: int
    _exclusive: bool
    _may_release: bool
    _drained: bool

    def _set_up(self, call: str, first: int, stop: int, exclusive: bool, assume: Mode) -> None:
        if assume is not NO_PROMISES and type(assume) is not Mode:
            raise refusals.not_modes(call, assume)
        self._call = call
        self._first = self._unasked = first
        self._stop = stop
        self._exclusive = exclusive
        self.assume: int = 0 if assume is NO_PROMISES else assume._value_
        self.open = False
        self.error: BaseException | None = None
        self.attached: tuple[object, ...] = ()
        self.validated: set[object] | None = None
        """Under NOREATTACH: the arrays attached during the epoch, and those known to be good."""

    def __repr__(self) -> str:
        target = f"rank {self._first}" if self._call == "win.lock" else "every rank"
        kind = "exclusive" if self._exclusive else "shared"
        return f"<{kind} epoch at {target} of {self._window!r}>"

    def __await__(self) -> Any:
        raise TypeError(f"an epoch is a block: write `async with {self._call}(...):`, not `await`")

    def __aenter__(self) -> Any:
        self._claim()
        try:
            granted = self._ask()
        except BaseException:
            self._unclaim()
            raise
        return _FINISHED if granted is None else self._wait(granted)

    async def _wait(self, granted: Future[None] | None) -> None:
        try:
            while granted is not None:
                await granted
                granted = None if self._open_if_held() else self._ask()
        except BaseException:
            self._unclaim()
            raise

    def _ask(self) -> Future[None] | None:
        """Take locks until the epoch is open, or one needs more than a brief wait."""
        thread = persona.this_thread()
        # One at a time, in order. Asked for at once, the locks of two `lock_all`s could each queue
        # behind a writer that waits for the other.
        while True:
            granted = future.pending(thread.current, self._call)
            if self._takes_locks():
                lock = self._locks[self._unasked]
                self._unasked += 1
                lock.acquire(self._exclusive, granted)
            else:
                granted._done(None)
            if not future.wait_briefly(thread, granted):
                return granted
            if self._open_if_held():
                return None

    def _parts(self) -> list[Any]:
        return [self._window[member] for member in range(self._first, self._stop)]

    def _takes_locks(self) -> bool:
        return bool(self._locks) and not self.assume & _NOCHECK

    def _open_if_held(self) -> bool:
        if not self._takes_locks():
            self._look_for_rivals()
        elif self._unasked < self._stop:
            return False
        elif self._here.observer is not None:
            self._here.observer.locked(self._parts(), self._exclusive)
        self._barrier_unless(_NO_BARRIER_BEFORE)
        self.open = True
        return True

    def __aexit__(self, kind: object, error: object, traceback: object) -> Any:
        self.open = self._may_release = self._drained = False
        self._barrier_unless(_NO_BARRIER_AFTER)
        try:
            if self._here.observer is not None:
                self._here.observer.unlocking(self._parts(), self._exclusive, self._takes_locks())
            flushed = self._drain() if self._here.unfinished else None
        except BaseException:
            self._unclaim()
            raise
        if flushed is not None:
            return self._complete(flushed, error)
        self._close(error)
        return _FINISHED

    async def _complete(self, flushed: Future[None] | None, error: object) -> None:
        try:
            while flushed is not None:
                with trio.CancelScope(shield=True):
                    await flushed
                flushed = self._drain()
        except BaseException:
            self._unclaim()
            raise
        self._close(error)

    def _drain(self) -> Future[None] | None:
        """Complete its operations and release its locks, as far as brief waits can."""
        while not self._drained:
            # A release may follow ordered operations down their lane, but no others.
            ahead = self._unasked > self._first and not self._may_release
            self._may_release = True
            if ahead:
                endpoints = [end for end in self._unfinished() if end.holding]
            else:
                self._release()
                endpoints, self._drained = self._unfinished(), True
            if endpoints:
                flushed = _when_flushed(self._call, self._here, endpoints, [])
                if not future.wait_briefly(persona.this_thread(), flushed):
                    return flushed
        return None

    def _close(self, error: object) -> None:
        self._unclaim()
        failure, self.error = self.error, None
        if failure is not None and error is None:
            raise failure

    def _claim(self) -> None:
        self._window._require_unfreed(self._call)
        for member in range(self._first, self._stop):
            if self._ranks[member] in self._epochs:
                raise refusals.second_epoch(self._call, member)
        for member in range(self._first, self._stop):
            self._epochs[self._ranks[member]] = self

    def _unclaim(self) -> None:
        self._release()
        for member in range(self._first, self._stop):
            del self._epochs[self._ranks[member]]
        self.attached, self.validated = (), None

    def _release(self) -> None:
        while self._unasked > self._first:
            self._unasked -= 1
            lock = self._locks[self._unasked]
            lock.release()

    def _look_for_rivals(self) -> None:
        for member in range(self._first, self._stop if self._locks else 0):
            lock = self._locks[member]
            holder = lock.rival(self._exclusive)
            if holder >= 0:
                raise refusals.rival(self._call, holder, member)

    def _barrier_unless(self, promises: int) -> None:
        if not self.assume & promises:
            self._here.epoch_barriers += 1
            raw.fence()

    def _unfinished(self) -> list[Endpoint]:
        return [end for end in list(self._here.unfinished) if self._epochs.get(end.rank) is self]

    def forbid(self, call: str, promises: int) -> None:
        """Refuse `call` if the epoch has made any of the promises that it would break."""
        if self.assume & promises:
            raise refusals.broken_promise(call, self.assume & promises, self._call)

    def _begin(self) -> None:
        pass

    def _done(self, value: Any = None, in_call: bool = False) -> None:
        pass

    def _failed(self, error: BaseException) -> None:
        self.error = self.error or error


def flush(call: str, here: Engine, epochs: list[Epoch], rank: int, remotely: bool) -> Future[None]:
    """A future: earlier operations are complete, or are done with this rank's arrays.

    They are those to one world rank or, if that is -1, to all that `epochs` cover.
    """
    raw.fence()
    endpoints = []
    failed = False
    for epoch in epochs:
        if here.unfinished:
            for end in epoch._unfinished():
                if rank in (-1, end.rank) and (remotely or _uses_arrays(end)):
                    endpoints.append(end)
        failed |= epoch.error is not None
    if endpoints or failed:
        flushed = _when_flushed(call, here, endpoints, epochs)
    else:
        flushed = future.deferred(None)
    if here.observer is not None:
        ranks = [part.where() for epoch in epochs for part in epoch._parts()]
        flushed = here.observer.flushing(flushed, ranks if rank < 0 else [rank], remotely)
    return flushed


def _when_flushed(
    call: str, here: Engine, endpoints: list[Endpoint], epochs: list[Epoch]
) -> Future[None]:
    flushed = future.pending(persona.this_thread().current, call)
    flushed._begin()
    here.commit(partial(here.when_flushed, endpoints, partial(_report, flushed, epochs)))
    return flushed


def _report(flushed: Future[None], epochs: list[Epoch]) -> None:
    for epoch in epochs:
        if epoch.error is not None:
            flushed._failed(epoch.error)
            epoch.error = None
            return
    flushed._done(None)


def _uses_arrays(endpoint: Endpoint) -> bool:
    """An ordered put or accumulate that has started has copied its source. No other is sure to."""
    return endpoint.holding or Get in map(type, list(endpoint.pending.values()))
