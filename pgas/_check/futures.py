"""Futures that tell the checker when the program waits for them. Only that orders anything."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Any

from .._async.completions import OPERATION, Completions
from .._async.future import Callback, Future
from .._comm.engine import Engine

Step = Callable[[], None]


class Proxy(Future):  # type: ignore[type-arg]
    """Stands for another future. It is *used* once it is awaited, asked, read or chained."""

    __module__ = "pgas"
    __qualname__ = "Future"

    _engine: Engine
    _on_use: Step | None
    _on_seen: Step | None
    _unused: Future[Any] | None = None
    """The other, once it is ready. It may warn of being dropped, with this one, unused."""

    def _use(self) -> None:
        if self._on_use is not None:
            with self._engine.lock:
                on_use, self._on_use = self._on_use, None
                if on_use is not None and self._engine.open:
                    on_use()
                if self._unused is not None:
                    self._unused._used = True
                    self._see()

    def _see(self) -> None:
        on_seen, self._on_seen = self._on_seen, None
        if on_seen is not None and self._engine.open:
            on_seen()

    def _follow(self, real: Future[Any]) -> Future[Any]:
        with self._engine.lock:
            if self._on_use is None:
                self._see()
            else:
                self._unused, real._used = real, False
            return self._copy(real)

    def __await__(self) -> Generator[Any, None, Any]:
        self._use()
        return Future.__await__(self)

    def wait(self) -> Any:
        self._use()
        return Future.wait(self)

    def ready(self) -> bool:
        self._use()
        return Future.ready(self)

    def result(self) -> Any:
        self._use()
        return Future.result(self)

    def _watch(self, callback: Callback) -> bool:
        self._use()
        return Future._watch(self, callback)


def proxy(engine: Engine, real: Future[Any], on_use: Step, on_seen: Step) -> Proxy:
    """`on_seen` runs once it is both used and ready. Both steps run under the engine's lock."""
    made: Proxy = Proxy.__new__(Proxy)
    made._set_up(real._persona, real._call)
    made._engine, made._on_use, made._on_seen = engine, on_use, on_seen
    real._when_ready(made._follow)
    return made


def proxies(
    engine: Engine, cx: Completions, result: Any, on_use: Step, on_source: Step, on_done: Step
) -> Any:
    """What a call with this `cx` was to return, with a proxy for each future."""
    if result is None:
        return None
    events = [request.event for request in cx._listeners if request.is_future]
    made = [
        proxy(engine, real, on_use, on_done if event == OPERATION else on_source)
        for event, real in zip(events, result if len(events) > 1 else [result], strict=True)
    ]
    return tuple(made) if len(made) > 1 else made[0]


def calls_back(cx: Completions, event: int) -> bool:
    """Whether a promise or an LPC hears of the event. Being told then counts as waiting."""
    return any(request.event == event and not request.is_future for request in cx._listeners)
