"""The timeline that `--trace` writes, in Chrome's trace event format.

Each rank appends events, one a line and unbuffered, to a part file of its own, so that even a rank
that is killed leaves its timeline. `merge` joins the parts. The launcher uses this module too, so
it stays light.
"""

from __future__ import annotations

import itertools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from ._observer import Observer

Span = dict[str, Any]
"""What the two ends of an interval have in common."""

_OPENING = '{"displayTimeUnit": "ns", "traceEvents": ['
_LIBRARIES = ("pgas", "trio", "outcome", "contextlib")
_serials = itertools.count()


class Tracer(Observer):
    """Records one rank's events. Safe from any thread."""

    def __init__(self, path: str, rank: int) -> None:
        from json import dumps

        self._encode = dumps
        self._rank = rank
        self._file = open(_part(path, rank), "ab", buffering=0)  # noqa: SIM115
        self._emit(ph="M", name="process_name", args={"name": f"rank {rank}"})
        self._emit(ph="M", name="process_sort_index", args={"sort_index": rank})

    @staticmethod
    def _now() -> float:
        """Microseconds on the wall clock, the only one that hosts share."""
        return time.time_ns() / 1000

    def _new_id(self) -> int:
        """A number that no other event of the timeline has."""
        return self._rank << 32 | next(_serials)

    def begin(self, category: str, name: str) -> Span:
        span = {"cat": category, "name": name, "id": self._new_id()}
        self._emit(ph="b", ts=self._now(), args=_call_site(), **span)
        return span

    def end(self, span: Span | None) -> None:
        if span is not None:
            self._emit(ph="e", ts=self._now(), **span)

    def calling(self, what: str, name: str) -> tuple[str, int]:
        arrow, now = self._new_id(), self._now()
        self._slice("call", f"{what} {name}", now)
        self._arrow("s", arrow, now)
        return name, arrow

    def serve(self, note: tuple[str, int], fn: Callable[..., Any], args: Sequence[Any]) -> Any:
        began = self._now()
        try:
            return fn(*args)
        finally:
            self._slice("handler", note[0], began)
            self._arrow("f", note[1], began)

    def _slice(self, category: str, name: str, began: float) -> None:
        """Something that ends now, and kept this thread to itself."""
        self._emit(ph="X", cat=category, name=name, ts=began, dur=max(self._now() - began, 1.0))

    def _arrow(self, end: str, arrow_id: int, when: float) -> None:
        """The start ("s") or finish ("f") of an arrow, on the slice that covers `when`."""
        self._emit(ph=end, cat="rpc", name="rpc", id=arrow_id, ts=when, bp="e")

    def _emit(self, **event: Any) -> None:
        main = threading.current_thread() is threading.main_thread()
        event.update(pid=self._rank, tid=0 if main else threading.get_native_id())
        try:
            self._file.write(self._encode(event).encode() + b"\n")
        except ValueError:  # Closed: a wait can outlast its job.
            pass
        except OSError as error:
            self.close()
            _say(f"the trace of rank {self._rank} stops here: {error.strerror}")

    def close(self) -> None:
        self._file.close()


def _call_site() -> dict[str, str]:
    """The innermost line of the user's program on this stack."""
    frame: Any = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
    return {"at": f"{frame.f_code.co_filename}:{frame.f_lineno}"} if frame else {}


def _part(path: str, rank: int) -> str:
    return f"{path}.{rank}.part"


def check(path: str) -> None:
    """Raise `ValueError` unless a timeline and its parts can be written at `path`."""
    writable = os.access(path, os.W_OK) or not os.path.exists(path)
    if os.path.isdir(path) or not (writable and os.access(os.path.dirname(path) + os.sep, os.W_OK)):
        raise ValueError(f"cannot write the trace to {path}: name a file in a writable folder")


def discard_parts(path: str, size: int) -> None:
    """Remove the parts of `size` ranks, which a run that was killed may have left."""
    for rank in range(size):
        with suppress(FileNotFoundError):
            os.unlink(_part(path, rank))


def merge(path: str, size: int, *, extend: bool = False) -> None:
    """Move the parts of `size` ranks into `path`; with `extend`, after the events that it has."""
    earlier = list(_events(path)) if extend else []
    parts = (_events(_part(path, rank)) for rank in range(size))
    try:
        with open(path, "w") as merged:
            merged.write(_OPENING)
            for number, event in enumerate(itertools.chain(earlier, *parts)):
                merged.write(f"{',' if number else ''}\n{event}")
            merged.write("\n]}\n")
    except OSError as error:
        with suppress(OSError):
            os.truncate(path, 0)  # Half of it is of no use, and the disk may need the room.
        _say(f"cannot write the trace to {path}: {error.strerror}")
    discard_parts(path, size)


def _say(text: str) -> None:
    """A trace that fails does not fail the job, even if standard error is on the same full disk."""
    with suppress(OSError):
        sys.stderr.write(f"pgas: {text}\n")


def _events(path: str) -> Iterator[str]:
    with suppress(FileNotFoundError), open(path) as lines:
        for line in lines:
            # A full disk may have left half of a line.
            if line.startswith('{"ph"') and line.endswith("\n"):
                yield line.rstrip(",\n")
