"""Holds Ctrl-C back while the library is in the middle of a step, so that it can be caught.

trio's way, a mark on a frame, does not serve: compiled functions have no frames, and trio would
hold the interrupt until a checkpoint, which a loop of puts need never reach.
"""

from __future__ import annotations

import _thread
import signal
import sys
import threading
from collections.abc import Callable
from time import monotonic
from types import FrameType
from typing import Any

from .._frames import LIBRARY
from . import job
from .persona import this_thread

_LONGEST_HOLD = 1.0
_BETWEEN_STEPS = frozenset({"block", "readinto", "sleep"})
"""The library's functions that only wait, and so may be interrupted anywhere."""


class _SignalAgain:
    """Returned by the handler, whose caller drops it. Since no bytecode runs in between, the
    signal arrives again a little further into the code that was interrupted.
    """

    __del__ = staticmethod(_thread.interrupt_main)


class InterruptGuard:
    """The handler of SIGINT from its construction until `remove`, if Python has one to wrap."""

    def __init__(self) -> None:
        self._handler: Any = signal.getsignal(signal.SIGINT)
        self._held_since: float | None = None
        if callable(self._handler) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, self)

    def remove(self) -> None:
        installed: object = signal.getsignal(signal.SIGINT)
        if installed is self:
            signal.signal(signal.SIGINT, self._handler)

    def __call__(self, number: int, frame: FrameType | None) -> object:
        if job.current().is_interrupted() or _is_in_a_step(frame):
            self._held_since = self._held_since or monotonic()
            if monotonic() - self._held_since < _LONGEST_HOLD:
                return _SignalAgain()
        self._held_since = None
        handler: Callable[[int, FrameType | None], object] = self._handler
        if this_thread().in_callback and getattr(handler, "__module__", "").startswith("trio."):
            raise KeyboardInterrupt  # trio would wait for the callback, which may never return.
        return handler(number, frame)


def _is_in_a_step(frame: FrameType | None) -> bool:
    while frame is not None and _works_for_its_caller(frame):
        frame = frame.f_back
    if frame is None:
        return False
    if _package_of(frame) in ("trio", "outcome"):  # Outside a callback, trio looks after itself.
        return this_thread().in_callback
    code = frame.f_code
    return code.co_filename.startswith(LIBRARY) and code.co_name not in _BETWEEN_STEPS


def _works_for_its_caller(frame: FrameType) -> bool:
    package = _package_of(frame)
    # Such as the constructor of a named tuple or a dataclass.
    is_generated = frame.f_code.co_filename == "<string>" and package != "__main__"
    return is_generated or package in sys.stdlib_module_names or package in ("numpy", "cloudpickle")


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
