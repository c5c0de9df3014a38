"""Merges the ranks' output into one stream, in whole lines."""

from __future__ import annotations

import codecs
import sys
from collections.abc import Callable

PROMPT_DELAY = 0.05
"""Seconds that an unfinished line of the rank with standard input waits for its end."""
LINE_TIMEOUT = 1.0
"""Seconds that other ranks' lines wait for the end of an unfinished one that is showing."""
_LONGEST_HELD = 1 << 24


class Outlet:
    """One destination of output. It does no I/O but through `write`, and reads no clock."""

    def __init__(
        self, write: Callable[[bytes], object], *, tagged: bool, prompter: int, terminal: bool
    ) -> None:
        self._write = write
        self._tagged = tagged
        self._prompter = prompter
        self._terminal = terminal
        self._held: dict[int, bytearray] = {}
        self._held_since: dict[int, float] = {}
        self._unfinished: int | None = None
        """The rank whose line the destination is in the middle of."""

    def feed(self, rank: int, data: bytes, now: float) -> None:
        """Take output of `rank`."""
        self._held.setdefault(rank, bytearray()).extend(data)
        self._held_since.setdefault(rank, now)
        if b"\n" in data or rank == self._unfinished:
            self._release(rank, now)

    def tick(self, now: float) -> bool:
        """Show what has waited long enough. Return whether time alone may release more."""
        for rank in list(self._held):
            self._release(rank, now)
        return self._prompter in self._held or bool(self._held and self._unfinished is not None)

    def typed(self, rank: int) -> None:
        """`rank` has read a line from the terminal, whose echo ended its prompt's line."""
        if self._terminal and self._unfinished == rank:
            self._unfinished = None

    def flush(self) -> None:
        """Show everything, finished or not."""
        for rank in sorted(self._held, key=lambda rank: (rank != self._unfinished, rank)):
            self._show(rank, len(self._held[rank]), 0.0)

    def say(self, text: str) -> None:
        """Show the launcher's own `text`, on lines of its own."""
        self.end_line()
        self._write(text.encode(errors="backslashreplace") + b"\n")

    def end_line(self) -> None:
        """Make what comes next start on a new line."""
        if self._unfinished is not None:
            self._unfinished = None
            self._write(b"\n")

    def _release(self, rank: int, now: float) -> None:
        held = self._held[rank]
        age = now - self._held_since[rank]
        overfull = len(held) > _LONGEST_HELD
        if self._unfinished not in (None, rank) and age < LINE_TIMEOUT and not overfull:
            return
        if lines := held.rfind(b"\n") + 1:
            self._show(rank, lines, now)
        elif overfull or rank == self._unfinished or self._may_prompt(rank, age):
            self._show(rank, len(held), now)

    def _may_prompt(self, rank: int, age: float) -> bool:
        return rank == self._prompter and age >= PROMPT_DELAY

    def _show(self, rank: int, count: int, now: float) -> None:
        held = self._held[rank]
        data = bytes(held[:count])
        del held[:count]
        self._held_since[rank] = now
        if not held:
            del self._held[rank], self._held_since[rank]
        tag = b"[%d] " % rank if self._tagged else b""
        start = b""
        if self._unfinished != rank:
            self.end_line()
            start = tag
        self._unfinished = None if data.endswith(b"\n") else rank
        self._write(start + data[:-1].replace(b"\n", b"\n" + tag) + data[-1:])


def python_stream(name: str) -> Callable[[bytes], None]:
    """A writer to whatever `sys.stdout` or `sys.stderr` is: a notebook's cell, pytest's capture."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def write(data: bytes) -> None:
        if (stream := getattr(sys, name)) is None:
            return
        if hasattr(stream, "buffer"):
            stream.flush()
            stream.buffer.write(data)
        else:
            stream.write(decoder.decode(data))
        stream.flush()

    return write
