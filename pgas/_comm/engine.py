"""The open job, as a rank that communicates: its endpoints, and the services built on them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from pgas_transports.interface import Channel, Transport

from .._async import job
from .._raw import buffers
from .._settings import PROTOCOLS, Settings
from .endpoint import Endpoint, Ordering
from .loopback import Loopback
from .poller import Poller
from .protocols import Selector


class Engine(Poller):
    """The one object for the open job. `pgas._job` gives it its services, which are built on it."""

    def __init__(self, rank: int, size: int, settings: Settings) -> None:
        Poller.__init__(self, rank)
        self.size = size
        self.settings = settings
        self.nodes: list[int] = []
        """For each world rank, the lowest rank that shares memory with it."""
        self.registry: Any = None
        self.rpc_client: Any = None
        self.rpc_server: Any = None
        self.locks: Any = None
        self.collectives: Any = None
        self.membership: Any = None
        self.abort_hooks: list[Callable[[BaseException], None]] = [self._abort_operations]
        """What fails the futures that are still pending, once a job that has failed is over."""

        self.direct = self.epoch_barriers = 0
        """Two counters that stand apart, because they are hot and counted without the lock."""
        self.counters = {f"protocol.{name}": 0 for name in PROTOCOLS}
        self.counters.update({f"fence.{how}": 0 for how in ("skipped", "weak", "strong")})
        self.counters.update({"epoch.barriers": 0, "epoch.validations": 0})

        self.ordering = Ordering(settings.fence == "strong", self.counters)
        self.unfinished = self.ordering.unfinished
        self._endpoints: list[Endpoint | None] = [None] * size
        self._selectors: dict[Transport | None, Selector] = {}
        self._loopback = Loopback(rank, self, self._loop_back)

    def endpoint(self, rank: int) -> Endpoint:
        """That of a world rank."""
        found = self._endpoints[rank]
        return self._new_endpoint(rank) if found is None else found

    def endpoints(self) -> list[Endpoint]:
        """Those that have been used."""
        return [found for found in self._endpoints if found is not None]

    def _new_endpoint(self, rank: int) -> Endpoint:
        transport = self.routes.get(rank)
        if transport not in self._selectors:
            kind = None if transport is None else type(transport)
            self._selectors[transport] = Selector.of(kind, self.settings.thresholds)
        lanes = 1 if transport is None else transport.lanes
        open_lane = self._open_loopback if transport is None else partial(transport.open, rank)
        made = Endpoint(self, rank, lanes, open_lane, self._selectors[transport], self.ordering)
        with self.lock:  # Another thread may have made one meanwhile.
            found = self._endpoints[rank] = self._endpoints[rank] or made
        return found

    def _open_loopback(self, lane: int) -> Channel:
        return self._loopback

    def _loop_back(self) -> None:
        if len(self._loopback.queue) == 1:
            self.soon(self._loopback.poll)

    def when_flushed(self, endpoints: Iterable[Endpoint], callback: Callable[[], None]) -> None:
        """Call `callback` once what is now pending at `endpoints` is complete. Needs the lock."""
        flushing = list(endpoints)
        if len(flushing) == 1:
            flushing[0].when_flushed(callback)
            return
        left = len(flushing) + 1

        def one_less() -> None:
            nonlocal left
            left -= 1
            if not left:
                callback()

        for endpoint in flushing:
            endpoint.when_flushed(one_less)
        one_less()

    def _abort_operations(self, error: BaseException) -> None:
        for endpoint in self.unfinished:
            for operation in endpoint.pending.values():
                operation.report_failure(error)

    def holds_outgoing(self) -> bool:
        with self.lock:
            holding = [endpoint for endpoint in self.unfinished if endpoint.holding]
            return bool(holding) or Poller.holds_outgoing(self)

    def stats(self) -> dict[str, int]:
        with self.lock:
            endpoints = self.endpoints()
            return {
                "messages_sent": sum([endpoint.messages_sent for endpoint in endpoints]),
                "bytes_sent": sum([endpoint.bytes_sent for endpoint in endpoints]),
                **self.counters,
                "protocol.direct": self.direct,
                "epoch.barriers": self.epoch_barriers,
            }


def opened(call: str) -> Engine:
    """The open job, which `call` needs."""
    engine: Engine = job.opened(call)  # type: ignore[assignment]
    return engine


def checked_rank(call: str, rank: Any, size: int, group: str = "job", role: str = "rank") -> int:
    """`rank` as an `int`, if it is one of `size`."""
    if type(rank) is not int:
        try:
            rank = operator.index(rank)
        except TypeError:
            raise TypeError(f"{call}: the {role} must be an integer, not {rank!r}") from None
    index: int = rank if buffers.fits(rank) else -1
    if not 0 <= index < size:
        raise ValueError(
            f"{call}: there is no {role} {rank} in a {group} of {size}; use 0 to {size - 1}"
        )
    return index
