"""The timeline that `--trace` writes, in Chrome's trace event format.

Each rank appends events, one a line, to a part file of its own, so that a failed job still leaves
a timeline. `merge` joins the parts. The launcher uses this module too, so it stays light.
"""

from __future__ import annotations

import glob
import itertools
import json
import os
import threading
import time
from typing import Any

_FLUSH_EVERY = 0.1  # Seconds. What a rank that is killed outright can lose.

_open: Tracer | None = None
_started: set[str] = set()


class Tracer:
    """Records one rank's events. Safe from any thread."""

    def __init__(self, path: str, rank: int) -> None:
        global _open
        self._rank = rank
        part = f"{path}.{rank}.part"
        # An earlier job of this process belongs on the timeline; a killed run's leavings don't.
        flags = os.O_APPEND if part in _started else os.O_TRUNC
        self._fd = os.open(part, os.O_WRONLY | os.O_CREAT | flags, 0o666)
        _started.add(part)
        self._lines: list[str] = []
        self._serials = itertools.count()
        self._flush_at = 0.0
        self._emit(ph="M", name="process_name", args={"name": f"rank {rank}"})
        self._emit(ph="M", name="process_sort_index", args={"sort_index": rank})
        _open = self

    @staticmethod
    def now() -> float:
        """Microseconds on the wall clock, the only one that hosts share."""
        return time.time_ns() / 1000

    def new_id(self) -> int:
        """A number that no other event of the job has."""
        return self._rank << 32 | next(self._serials)

    def span(self, category: str, name: str, began: float) -> None:
        """Something that ends now, and may overlap others: an operation, or a task's wait."""
        common = {"cat": category, "name": name, "id": self.new_id()}
        self._emit(ph="b", ts=began, **common)
        self._emit(ph="e", ts=self.now(), **common)

    def slice(self, category: str, name: str, began: float) -> None:
        """Something that ends now, and kept this thread to itself."""
        self._emit(ph="X", cat=category, name=name, ts=began, dur=max(self.now() - began, 1.0))

    def arrow(self, end: str, arrow_id: int, when: float) -> None:
        """The start ("s") or finish ("f") of an arrow, on the slice that covers `when`."""
        self._emit(ph=end, cat="rpc", name="rpc", id=arrow_id, ts=when, bp="e")

    def _emit(self, **event: Any) -> None:
        main = threading.current_thread() is threading.main_thread()
        event.update(pid=self._rank, tid=0 if main else threading.get_native_id())
        self._lines.append(json.dumps(event) + "\n")
        if time.monotonic() >= self._flush_at:
            self.flush()

    def flush(self) -> None:
        self._flush_at = time.monotonic() + _FLUSH_EVERY
        lines, self._lines = self._lines, []
        if lines and self._fd >= 0:
            os.write(self._fd, "".join(lines).encode())

    def close(self) -> None:
        global _open
        self.flush()
        descriptor, self._fd, _open = self._fd, -1, None
        os.close(descriptor)


def flush() -> None:
    """Write what this rank has recorded so far, if it is tracing."""
    if _open is not None:
        _open.flush()


def forget() -> None:
    """In a forked child: leave the recording to the parent."""
    global _open
    _open = None


def merge(path: str) -> None:
    """Join the ranks' part files into `path`, and remove them. Does nothing if there are none."""
    parts = sorted(glob.glob(f"{glob.escape(path)}.[0-9]*.part"))
    if not parts:
        return
    with open(path, "w") as merged:
        merged.write('{"displayTimeUnit": "ns", "traceEvents": [')
        separator = "\n"
        for part in parts:
            with open(part) as lines:
                for line in lines:
                    if line.endswith("\n"):  # A rank that was killed may have left half of one.
                        merged.write(separator + line[:-1])
                        separator = ",\n"
        merged.write("\n]}\n")
    for part in parts:
        os.unlink(part)
