"""The ranks' log records, on their way to pytest's handlers.

They go through a file, a line each, so that they show while the test runs and survive a crash.
"""

from __future__ import annotations

import json
import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

Recipe = tuple[str, dict[str, int], int]
"""The file, each logger's level, and the level that is disabled."""


class LogReader:
    """In pytest's process."""

    def __init__(self) -> None:
        self._file = tempfile.NamedTemporaryFile(prefix="pgas-log-", buffering=0)  # noqa: SIM115
        self._partial = b""

    def begin(self) -> Recipe:
        self._file.seek(0)
        self._file.truncate()
        self._partial = b""
        loggers = [logging.root, *logging.root.manager.loggerDict.values()]
        levels = {
            logger.name: logger.level
            for logger in loggers
            if isinstance(logger, logging.Logger) and (logger.level or logger is logging.root)
        }
        return self._file.name, levels, logging.root.manager.disable

    def pass_on(self) -> None:
        *lines, self._partial = (self._partial + self._file.read()).split(b"\n")
        for line in lines:
            # Not its own logger: that one's handlers have had it on the rank.
            logging.root.handle(logging.makeLogRecord(json.loads(line)))

    def close(self) -> None:
        self._file.close()


class _Writer(logging.Handler):
    def __init__(self, path: str, rank: int) -> None:
        super().__init__()
        self._path = path
        self._rank = rank

    def emit(self, record: logging.LogRecord) -> None:
        try:
            text = f"[{self._rank}] {self.format(record)}"
            told = dict.fromkeys(("args", "exc_info", "exc_text", "stack_info"))
            line = json.dumps({**vars(record), **told, "msg": text}, default=str) + "\n"
            with open(self._path, "ab", buffering=0) as file:  # One write, so that lines don't mix.
                file.write(line.encode())
        except Exception:
            self.handleError(record)


@contextmanager
def forwarding(recipe: Recipe, rank: int) -> Iterator[None]:
    """On a rank: log at the levels of pytest's process, and to its handlers."""
    path, levels, disabled = recipe
    before = {name: logging.getLogger(name).level for name in levels}
    for name, level in levels.items():
        logging.getLogger(name).setLevel(level)
    logging.disable(disabled)
    writer = _Writer(path, rank)
    logging.root.addHandler(writer)
    try:
        yield
    finally:
        logging.root.removeHandler(writer)
        for name, level in before.items():
            logging.getLogger(name).setLevel(level)
