"""Shortcuts in C for the commonest calls, where only the interpreter's overhead was left.

A shortcut stands in front of a Python function. It either finishes the call, with the effect that
the function would have had, or declines and calls it. So every error, and every case that is not
the plainest, belongs to the Python function, and the library is whole without the extension.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import update_wrapper
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

new_lock: Callable[[], AbstractContextManager[object]]
"""A re-entrant lock that shortcuts can take too."""

try:
    from . import _native
except ImportError:
    BUILT = False
    new_lock = threading.RLock
else:
    BUILT = True
    new_lock = _native.Lock


def shortcut(name: str, *details: object) -> Callable[[F], F]:
    """Put the C function of this name, which is given `details`, in front of a function."""

    def decorate(general: F) -> F:
        if not BUILT:
            return general
        return cast(F, update_wrapper(_native.Shortcut(name, general, details), general))

    return decorate


def enable(**names: object) -> None:
    """Let shortcuts work on the open job. `fastpath.h` lists the objects and classes to name."""
    if BUILT:
        _native.enable(names)


def disable() -> None:
    """Have every shortcut decline."""
    if BUILT:
        _native.disable()
