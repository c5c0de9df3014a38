"""Starts one-sided operations whose arguments have been checked.

Each method returns what the user's call returns. None may be called with the engine's lock held.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Final

from .._async.future import Future
from .._async.notifier import Notifier
from .._async.passes import block
from .._async.persona import local
from .._settings import PROTOCOLS
from .caller import Call, Caller
from .endpoint import Endpoint, Report
from .engine import Engine
from .protocols import Name
from .transfers import Array, Atomic, Get, Place, Put, SentPut, Transfer, Update
from .wire import INLINE

MOST_LOAD: Final = 32 << 20
"""How much memory the unfinished operations to one peer may tie up before the next one waits."""

_COUNTERS: Final = {name: f"protocol.{name}" for name in PROTOCOLS}


class Initiator:
    def __init__(self, engine: Engine, caller: Caller, *, bundles: bool = False) -> None:
        """One that `bundles` lets its short operations wait for a flush, to travel together."""
        self._bundles = bundles
        self._engine = engine
        self._caller = caller

    def put(self, notifier: Notifier, source: Array, target: Place) -> Any:
        """Store `source`, which has as many elements as `target`."""
        endpoint, remote = self._prepare(notifier, target)
        result = notifier.begin()
        if target.region.memory is not None and endpoint.is_clear():
            target.write(source)
            self._finish_directly(notifier, endpoint, remote)
            return result
        protocol = self._choose_put(endpoint, target, source, notifier.buffered)
        put = Put(endpoint, target, protocol, notifier, self._caller, remote)
        if notifier.buffered and not (put.ordered and endpoint.is_clear()):
            source = source.copy()
            put.load += source.nbytes
            notifier.source_done(in_call=True)
        self._issue(put.of(source))
        notifier.free_source()
        return result

    def track_put(self, endpoint: Endpoint, id: int, nbytes: int) -> Future[None]:
        """The future of a short put that a shortcut has sent. This alone needs the lock."""
        persona = local.thread.current
        persona._sent = True
        put = SentPut(id, endpoint, nbytes, Future(persona))
        endpoint.adopt(put)
        self._engine.counters["protocol.short"] += 1
        return put.future

    def get(self, notifier: Notifier, target: Place, out: Array, value: Callable[[], Any]) -> Any:
        """Fill `out`, which has as many elements as `target`. Its value is `value()`."""
        endpoint, remote = self._prepare(notifier, target, reads=True)
        result = notifier.begin()
        if target.region.memory is not None and endpoint.is_clear():
            try:
                target.read(out)
            except UnicodeDecodeError as error:  # numpy calls bytes to str a safe cast.
                notifier.failed(error)
            else:
                self._finish_directly(notifier, endpoint, remote, value())
            return result
        self._issue(self._new_get(endpoint, target, out, notifier, remote).into(out, value))
        notifier.free_source()
        return result

    def update(
        self,
        notifier: Notifier,
        target: Place,
        update: Update,
        value: Callable[[], Any],
        in_order: bool = True,
    ) -> Any:
        """Apply an atomic operation to each element of `target`.

        Those sent `in_order` share lane 0. Any other leaves it free if it is large.
        """
        endpoint, remote = self._prepare(notifier, target)
        result = notifier.begin()
        direct = target.region.memory is not None
        if direct and endpoint.is_clear():
            with self._engine.lock:  # Without the C extension, this is what makes it atomic.
                target.update(update)
            self._finish_directly(notifier, endpoint, remote, value())
            return result
        small = 8 * target.layout.size + 2 * target.layout.nbytes <= INLINE
        protocol: Name = "direct" if direct else "short" if small else "eager"
        if protocol == "eager" and not in_order:
            chosen = endpoint.selector.select(target.layout.nbytes, "put", True)
            protocol = "eager" if chosen in ("short", "eager") else "rendezvous"
        notifier.source_done(in_call=True)
        atomic = Atomic(endpoint, target, protocol, notifier, self._caller, remote)
        self._issue(atomic.of(update, value))
        return result

    def copy(
        self, notifier: Notifier, origin: Place, target: Place, staged: Array, source: Array
    ) -> Any:
        """Read `origin` into `staged`, then store `source`, a view of that, at `target`.

        Both halves are issued now, so that fences and flushes at either rank count this copy.
        """
        endpoint, remote = self._prepare(notifier, target)
        result = notifier.begin()
        protocol = self._choose_put(endpoint, target, source, False)
        put = Put(endpoint, target, protocol, notifier, self._caller, remote)
        put.of(source, filled=False)
        first = self._engine.endpoints[origin.region.rank]
        self._count(origin, reads=True)
        get = self._new_get(first, origin, staged, _Relay(put, notifier), ())
        get.load += staged.nbytes
        self._issue(get.into(staged, lambda: None), put)
        notifier.free_source()
        return result

    def flush(self, endpoints: Sequence[Endpoint], done: Callable[[], None]) -> None:
        """Call `done`, under the lock, once what is now pending at `endpoints` has completed."""
        left = len(endpoints) + 1

        def one_less() -> None:
            nonlocal left
            left -= 1
            if not left:
                done()

        with self._engine.lock:
            for endpoint in endpoints:
                endpoint.when_flushed(one_less)
            one_less()

    def _count(self, place: Place, reads: bool) -> None:
        engine, owner = self._engine, place.region.rank
        if engine.copied is not None and place.region.memory is not None:
            pair = (owner, engine.rank) if reads else (engine.rank, owner)
            with engine.lock:
                engine.copied[pair] += place.layout.nbytes

    def _prepare(
        self, notifier: Notifier, target: Place, reads: bool = False
    ) -> tuple[Endpoint, Sequence[Call]]:
        """The last step that can refuse the operation."""
        endpoint = self._engine.endpoints[target.region.rank]
        remote = notifier.remote and [self._caller.prepare("as_rpc", *c) for c in notifier.remote]
        self._count(target, reads)
        return endpoint, remote or ()

    def _finish_directly(
        self, notifier: Notifier, endpoint: Endpoint, remote: Sequence[Call], value: Any = None
    ) -> None:
        self._engine.direct += 1
        for call in remote:
            self._caller.call(endpoint, call, None)
        notifier.done(value, in_call=True)

    def _choose_put(self, endpoint: Endpoint, target: Place, source: Array, buffered: bool) -> Name:
        if target.region.memory is not None:
            return "direct"
        nbytes, selector = target.layout.nbytes, endpoint.selector
        if nbytes < selector.short_below:
            return "short"
        dense = target.layout.contiguous and target.matches(source)
        return selector.select(nbytes, "put", dense, buffered)

    def _new_get(
        self, endpoint: Endpoint, target: Place, out: Array, report: Report, remote: Sequence[Call]
    ) -> Get:
        protocol: Name = "direct"
        if target.region.memory is None:
            dense = target.layout.contiguous and target.matches(out)
            protocol = endpoint.selector.select(target.layout.nbytes, "get", dense)
        return Get(endpoint, target, protocol, report, self._caller, remote)

    def _issue(self, *transfers: Transfer) -> None:
        engine = self._engine
        for transfer in transfers:
            endpoint = transfer.endpoint
            if endpoint.load > MOST_LOAD:
                block(lambda: endpoint.load <= MOST_LOAD // 2)  # noqa: B023
            for call in transfer.remote:
                self._caller.charge(endpoint, call)
        local.thread.current._sent = True
        with engine.lock:
            for transfer in transfers:
                transfer.id = engine.new_id()
                if transfer.protocol == "direct":
                    engine.direct += 1
                else:
                    engine.counters[_COUNTERS[transfer.protocol]] += 1
                bundled = self._bundles and transfer.ordered and transfer.protocol == "short"
                transfer.endpoint.submit(transfer, bundled)


class _Relay:
    """The report of a copy's first half, which sets off the second."""

    def __init__(self, put: Put, notifier: Notifier) -> None:
        self._put = put
        self._notifier = notifier

    def source_done(self) -> None:
        self._notifier.source_done()

    def done(self, value: Any = None) -> None:
        self.source_done()
        self._put.resume()

    def failed(self, error: BaseException) -> None:
        self._put.resume(error)
