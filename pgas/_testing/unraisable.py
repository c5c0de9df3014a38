"""On a rank: exceptions in finalisers, which is where a forgotten `await` warns."""

from __future__ import annotations

import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType, TracebackType

import pytest

from pgas._frames import LIBRARY


@contextmanager
def reported() -> Iterator[None]:
    """After the body, raise a warning that a filter made an error, and warn of any other one."""
    errors: list[BaseException] = []
    texts: list[str] = []

    def note(unraisable: sys.UnraisableHookArgs) -> None:
        error, frame = unraisable.exc_value, sys._getframe(1)
        if isinstance(error, Warning):
            errors.append(_located(error, frame))
        else:
            where = f"{unraisable.err_msg or 'Exception ignored in'}: {unraisable.object!r}"
            texts.append(f"{where}\n\n{''.join(traceback.format_exception(error))}")

    usual, sys.unraisablehook = sys.unraisablehook, note
    try:
        yield
    finally:
        sys.unraisablehook = usual
    for error in errors:
        raise error
    for text in texts:
        warnings.warn(pytest.PytestUnraisableExceptionWarning(text), stacklevel=1)


def _located(error: Warning, interrupted: FrameType) -> Warning:
    """A warning that is raised forgets its file and line, unless it is given them in a note."""
    if hasattr(error, "__notes__") or interrupted.f_code.co_filename.startswith(LIBRARY):
        return error
    place = TracebackType(None, interrupted, interrupted.f_lasti, interrupted.f_lineno)
    return error.with_traceback(place)
