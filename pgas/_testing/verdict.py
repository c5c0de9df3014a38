"""A rank's exception, from where it is raised to pytest's report."""

from __future__ import annotations

import os
import pickle
import sys
import traceback
from contextlib import suppress
from types import FrameType
from typing import Any, NamedTuple

import pytest
from _pytest.assertion import util

from pgas._job.tracebacks import folders_of
from pgas._launch.link import Failure

_LARGEST_OPERANDS = 1 << 24


class Verdict(NamedTuple):
    """How a test that did not pass is to be reported."""

    error: BaseException
    """To raise in pytest's process, where it decides between failed, skipped and xfailed."""
    longrepr: Any = None
    """To show in place of that exception's own traceback."""


class _Evidence(NamedTuple):
    skipped: tuple[str, int, str] | None = None
    """The file, the line and the reason."""
    xfailed: str | None = None
    error: bytes | None = None
    longrepr: Any = None
    comparison: bytes | None = None


def _pickled(value: object) -> bytes | None:
    try:
        return pickle.dumps(value)
    except Exception:
        return None


class ErrorRecorder:
    """On a rank: watches a test, and describes its exception.

    The lines that explain a failed comparison come from hooks and options that only pytest's own
    process has, so the operands travel there.
    """

    def __enter__(self) -> ErrorRecorder:
        self.pid = os.getpid()
        self._place: tuple[FrameType, int] | None = None
        self._comparison: bytes | None = None
        util._reprcompare = self._note_comparison
        return self

    def __exit__(self, *_: object) -> None:
        util._reprcompare = self._place = None

    def _note_comparison(self, operator: str, left: object, right: object) -> None:
        asserting = sys._getframe(2)
        self._place = (asserting, asserting.f_lineno)
        self._comparison = _pickled((operator, left, right))

    def describe(self, error: BaseException, style: dict[str, Any]) -> bytes:
        if isinstance(error, pytest.skip.Exception):
            info = pytest.ExceptionInfo.from_exception(error)
            call = info.traceback.filter(info)[-1]
            return pickle.dumps(_Evidence((str(call.path), call.lineno + 1, error.msg or "")))
        if isinstance(error, pytest.xfail.Exception):
            return pickle.dumps(_Evidence(xfailed=error.msg or ""))
        *_, place = traceback.walk_tb(error.__traceback__)
        small = len(self._comparison or b"") <= _LARGEST_OPERANDS
        comparison = self._comparison if place == self._place and small else None
        longrepr = _longrepr(error, **style)
        return pickle.dumps(_Evidence(None, None, _pickled(error), longrepr, comparison))


def _longrepr(error: BaseException, *, style: Any, showlocals: bool, whole: bool) -> Any:
    ours, trio = folders_of("pgas"), folders_of("trio", "outcome")

    def relevant(info: pytest.ExceptionInfo[BaseException]) -> Any:
        entries = info.traceback
        if whole:
            return entries
        # From the test's own frame on. Frames of pgas below it show what it had called.
        outside = (*ours, *trio, os.path.dirname(os.__file__) + "/contextlib.py")
        starts = (at for at, entry in enumerate(entries) if not str(entry.path).startswith(outside))
        # A failure on leaving the job has no frame of the test's.
        entries = entries[next(starts, -1) :].filter(info)
        return entries.filter(lambda entry: not str(entry.path).startswith(trio)) or info.traceback

    info = pytest.ExceptionInfo.from_exception(error)
    return info.getrepr(showlocals, style, abspath=True, tbfilter=relevant, funcargs=True)


def is_excuse(evidence: bytes | None) -> bool:
    """Whether it is that of a skip or an xfail."""
    return evidence is not None and pickle.loads(evidence).longrepr is None


def judge(failures: list[Failure], evidence: dict[int, bytes], size: int, hint: str) -> Verdict:
    """In pytest's process: the verdict on `failures`, none of which is a mere echo of another."""
    found = {rank: pickle.loads(pickled) for rank, pickled in evidence.items()}
    failed = [f for f in failures if not is_excuse(evidence.get(f.rank))]
    if not failed:
        first = found[failures[0].rank]
        if first.xfailed is not None:
            return Verdict(pytest.xfail.Exception(first.xfailed))
        file, line, reason = first.skipped
        return Verdict(pytest.skip.Exception(reason), (file, line, f"Skipped: {reason}"))
    failure, *others = sorted(failed, key=lambda failure: (failure.rank in found, failure.rank))
    if failure.rank not in found:
        return plain_failure(str(failure))
    error: BaseException = pytest.fail.Exception(str(failure), pytrace=False)
    with suppress(Exception):
        if isinstance(rebuilt := pickle.loads(found[failure.rank].error), Exception):
            error = rebuilt
    longrepr = found[failure.rank].longrepr
    place = f"on rank {failure.rank} of {size}"
    if others:
        place += f" (also failed: {', '.join(f'rank {other.rank}' for other in others)})"
    annotate(longrepr, [*_explain(found[failure.rank].comparison), place, *hint.splitlines()])
    if longrepr.reprcrash:
        longrepr.reprcrash.message = f"rank {failure.rank}: {longrepr.reprcrash.message}"
    return Verdict(error, longrepr)


def plain_failure(message: str) -> Verdict:
    """A failure that has no traceback to show."""
    return Verdict(pytest.fail.Exception(message, pytrace=False))


def _explain(comparison: bytes | None) -> list[str]:
    with suppress(Exception):  # The operands may have no meaning outside their job.
        if comparison and util._reprcompare:
            explanation = util._reprcompare(*pickle.loads(comparison)) or ""
            return ["  " + line for line in explanation.replace("%%", "%").split("\n~")[1:]]
    return []


def annotate(longrepr: Any, lines: list[str]) -> None:
    """Add `lines` to the exception's message, as the last entry of the traceback shows it."""
    entry = longrepr.reprtraceback.reprentries[-1]
    if entry.style == "native":
        entry.lines = [*entry.lines, *(line + "\n" for line in lines)]
    else:
        first = next((line for line in entry.lines if line.startswith("E ")), "E   ")
        margin = first[: len(first) - len(first[1:].lstrip())]
        entry.lines = [*entry.lines, *(margin + line for line in lines)]
