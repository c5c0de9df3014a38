"""Stops the user's code on a pool's rank, and keeps failures from ending its job."""

from __future__ import annotations

import signal
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import trio
from trio.lowlevel import disable_ki_protection

from .._async import job
from .._async.persona import this_thread
from .._comm.engine import Engine
from .._comm.rpc_server import in_async_handler
from .._errors import RankFailed


class _HandlerInterrupted(KeyboardInterrupt, Exception):
    """An `Exception` too, so that the handler's caller is answered, and later calls still run."""


@disable_ki_protection
def call_user(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return fn(*args, **kwargs)


class Stopper:
    """Make it before joining the job, whose guard then holds SIGINT back during each step.

    The caller says to stop on the channel, and then signals until the rank has. So a signal that
    comes too soon, or in code that must not be cut short, can be ignored, as can a late one.
    """

    def __init__(self) -> None:
        self.stopped = False
        """Whether the caller has stopped the latest attempt."""
        self._is_told: Callable[[], bool] = bool
        self._attempting = self._interrupted = self._recovering = False
        self._scope: trio.CancelScope | None = None
        self._failure: BaseException | None = None
        self._earlier: BaseException | None = None
        """One that came when there was nothing for it to fail."""
        signal.signal(signal.SIGINT, self._on_signal)

    @contextmanager
    def installed(self, here: Engine, is_told: Callable[[], bool]) -> Iterator[None]:
        self._here, self._is_told = here, is_told
        self._token = trio.lowlevel.current_trio_token()
        job.interceptor = self._intercept
        try:
            yield
        finally:
            job.interceptor = None

    def begin(self, *, is_call: bool) -> None:
        """A call or task starts. A call answers for any failure since the last one."""
        self.stopped = self._interrupted = False
        self._attempting = True
        if is_call and self._earlier:
            self._failure, self._earlier = self._earlier, None

    def end(self) -> BaseException | None:
        """It is over. Returns what would have ended the job meanwhile."""
        self._attempting = False
        failure, self._failure = self._failure, None
        return failure

    async def await_user(self, awaitable: Awaitable[Any]) -> Any:
        with trio.CancelScope() as self._scope:
            self._cancel_if_due()
            return await _await_user(awaitable)

    @contextmanager
    def recovering(self) -> Iterator[None]:
        """In the body, failures are only echoes, and signals are for handlers that compute."""
        self._recovering = True
        try:
            yield
        finally:
            self._recovering, self._earlier = False, None

    def is_due(self) -> bool:
        """Whether the attempt has been stopped, or has failed."""
        return self.stopped or self._failure is not None

    def _cancel_if_due(self) -> None:
        if self._scope and self._attempting and self.is_due():
            self._scope.cancel()

    def _intercept(self, error: BaseException) -> bool:
        """Whether the job can go on. Called on any thread, perhaps under the engine's lock."""
        cut_short = self._here.lock.held() and sys.exception() is error
        if cut_short or isinstance(error, RankFailed) or not isinstance(error, Exception):
            return False
        if self._attempting:
            self._failure = self._failure or error
            self._token.run_sync_soon(self._cancel_if_due)
        else:
            self._earlier = self._earlier or error
        return True

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        stopping = self._attempting and self._is_told()
        if stopping:
            self.stopped = True
            self._token.run_sync_soon(self._cancel_if_due)
        if not (stopping or self._recovering):
            return
        if this_thread().in_callback:
            raise _HandlerInterrupted
        if trio.lowlevel.currently_ki_protected():
            return
        if in_async_handler.get():
            raise _HandlerInterrupted
        if stopping and not self._interrupted:  # Only once, so that it can clean up.
            self._interrupted = True
            raise KeyboardInterrupt


@disable_ki_protection
async def _await_user(awaitable: Awaitable[Any]) -> Any:
    return await awaitable
