"""`pgas.Pool`."""

from __future__ import annotations

import atexit
import os
import pickle
import threading
import weakref
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor, Future, wait
from types import CoroutineType
from typing import Any, ParamSpec, SupportsIndex, TypeVar, overload

from .. import _settings
from .._errors import ProgressError
from .._launch.ship_main import warn_of_generator
from .._launch.spawn import checked_size
from .._launch.supervisor import check
from .dispatcher import Dispatcher, Update, Work
from .logs import LevelWatch
from .shipping import Shipper

T = TypeVar("T")
P = ParamSpec("P")

_pools: list[weakref.ref[Pool]] = []
"""Those that have not been shut down, oldest first."""
_newest: Pool | None = None
"""Kept for `%%pgas`. Any other is shut down once nothing refers to it."""
_dispatchers: weakref.WeakSet[Dispatcher] = weakref.WeakSet()


class Pool(Executor):
    """`n` ranks in one job, which stay from call to call. `options` are those of `spawn`.

    Its ranks end with `shutdown`, the `with` block or this process.
    """

    __module__ = "pgas"

    def __init__(self, n: SupportsIndex, **options: object) -> None:
        global _newest
        self._max_workers = checked_size("Pool", n)  # The name by which Dask and tqdm ask.
        flags = _settings.flags_from_keywords(options)
        check(self._max_workers, _settings.load(flags))
        self._pid = os.getpid()
        self._packing = threading.RLock()
        self._shipper = Shipper()
        self._levels = LevelWatch()
        self._closed = self._has_tasks = False
        self._dispatcher = dispatcher = Dispatcher(self._max_workers, flags, self._shipper)
        _dispatchers.add(dispatcher)
        dispatcher.thread.start()
        try:
            _wait_for(dispatcher.started).result()
        except BaseException:
            self._abort()
            raise
        weakref.finalize(self, dispatcher.finish).atexit = False
        _pools.append(weakref.ref(self))
        _newest = self

    def __repr__(self) -> str:
        state = ", shut down" if self._closed else ", failed" if self._dispatcher.failure else ""
        return f"<pgas.Pool of {self._max_workers} ranks{state}>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a Pool belongs to the process that made it")

    @overload
    def run(
        self, fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> list[T]: ...
    @overload
    def run(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> list[T]: ...
    def run(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> list[Any]:
        """Run a plain or `async` function on every rank, and return the results in rank order.

        It first waits for the tasks that were submitted. If a rank raises, or this call is
        interrupted, the other ranks are cancelled and the exception is raised here. The pool goes
        on, with its data.
        """
        if threading.current_thread() is self._dispatcher.thread:
            raise ProgressError("a future's callback cannot wait for its pool; use pool.submit")
        future = self._put("pool.run", fn, args, kwargs, everywhere=True)
        try:
            _wait_for(future)
        except BaseException as interruption:
            self._stop(future, interruption)
            raise
        if error := future.exception():
            raise error.with_traceback(None)  # Its note has the frames that matter.
        results: list[Any] = future.result()
        return results

    @overload
    def submit(
        self, fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Future[T]: ...
    @overload
    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]: ...
    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        """A future of `fn(*args, **kwargs)`, run on whichever rank is free first.

        The task may use one-sided operations and RPCs, but not collectives.
        """
        return self._put("pool.submit", fn, args, kwargs, everywhere=False)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """End the ranks once the tasks that were submitted are done, or have been cancelled.

        Interrupting the wait ends them at once.
        """
        global _newest
        dispatcher = self._dispatcher
        if os.getpid() != self._pid:
            return
        with self._packing:
            closed, self._closed = self._closed, True
            last: Future[Any] | None = None
            if self._has_tasks and not closed and not dispatcher.failure:
                # Their RPCs may have failed, with no call since to say so.
                last = Future()
                dispatcher.put(Work(pickle.dumps((int, (), {})), last, True))
        _pools[:] = [pool for pool in _pools if pool() not in (None, self)]
        if _newest is self:
            _newest = None
        if cancel_futures:
            for item in dispatcher.queue.copy():
                if isinstance(item, Work) and not item.everywhere:
                    item.future.cancel()
        dispatcher.finish()
        if wait and threading.current_thread() is not dispatcher.thread:
            try:
                _wait_for(dispatcher.ended)
            except BaseException:
                self._abort()
                raise
            dispatcher.thread.join()
            if last and (error := last.exception()) and error is not dispatcher.failure:
                raise error

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind and issubclass(kind, KeyboardInterrupt) and self._dispatcher.is_busy():
            self._abort()
        self.shutdown()

    def _put(
        self, call: str, fn: Callable[..., Any], args: Any, kwargs: Any, *, everywhere: bool
    ) -> Future[Any]:
        if not callable(fn):
            if isinstance(fn, CoroutineType):
                fn.close()
            raise TypeError(f"{call} needs a function, not {fn!r}; pass it without calling it")
        if os.getpid() != self._pid:
            raise ProgressError(f"{call}: a Pool belongs to the process that made it")
        future: Future[Any] = Future()
        with self._packing:
            if self._closed:
                raise RuntimeError(f"{call}: the pool has been shut down; make a new one")
            try:
                shipment = self._shipper.pack(call, fn, args, kwargs)
            except TypeError as refusal:  # As in the standard library, a task fails alone.
                future.set_exception(refusal)
                return future
            levels, work = self._levels.change(), Work(shipment.call, future, everywhere)
            if shipment.update or levels:
                parts = [pickle.dumps(levels), shipment.update or b""]
                self._dispatcher.put(Update(parts, self._shipper.latest), work)
            else:
                self._dispatcher.put(work)
            self._has_tasks = not everywhere
        in_call, in_globals = shipment.generators
        if (in_globals or (in_call and everywhere)) and self._max_workers > 1:
            warn_of_generator(call, self._max_workers, 3)
        return future

    def _stop(self, future: Future[Any], interruption: BaseException) -> None:
        """Stop a call whose caller was interrupted. A second interruption ends the pool."""
        try:
            if not future.cancel():
                self._dispatcher.stop_call(future, KeyboardInterrupt())
                _wait_for(future)
        except BaseException:
            self._abort()
            raise
        if failure := self._dispatcher.failure:
            interruption.add_note(f"The pool has ended: {failure}")

    def _abort(self) -> None:
        self._dispatcher.abort("the pool's ranks were ended when their caller was interrupted")
        self._dispatcher.thread.join()


def _wait_for(future: Future[T]) -> Future[T]:
    # A signal that another thread receives does not end a wait, but is handled after it.
    while not future.done():
        wait([future], 0.1)
    return future


def newest() -> Pool | None:
    """Of those that have not been shut down."""
    return next(filter(None, [pool() for pool in reversed(_pools)]), None)


@atexit.register
def _end_all() -> None:
    """Pools that were shut down finish their tasks, as the standard library's do."""
    for pool in filter(None, [reference() for reference in _pools]):
        if pool._dispatcher.is_busy():
            pool._dispatcher.abort("the pool's caller has exited")
    for dispatcher in list(_dispatchers):
        dispatcher.finish()
        dispatcher.thread.join()


os.register_at_fork(after_in_child=_pools.clear)
os.register_at_fork(after_in_child=_dispatchers.clear)
