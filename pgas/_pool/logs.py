"""Has the ranks log at the caller's levels, and to the caller's handlers."""

from __future__ import annotations

import logging
import pickle
from collections.abc import Callable
from logging.handlers import QueueHandler

Levels = tuple[int, dict[str, int]]
"""The level of `logging.disable`, and that of each logger that has one."""


class LevelWatch:
    """The caller's side."""

    def __init__(self) -> None:
        self._sent: Levels | None = None
        # A change to any level empties every logger's cache, which spares each task a walk of all.
        self._probe = logging.getLogger(__name__)
        self._mark = object()

    def change(self) -> Levels | None:
        """The levels, if they are not what this last gave."""
        cache: dict[object, bool] = self._probe._cache  # type: ignore[attr-defined]
        if self._mark in cache:
            return None
        cache[self._mark] = False
        manager = logging.root.manager
        loggers = {"": logging.root, **manager.loggerDict}.items()
        levels = {name: level for name, logger in loggers if (level := getattr(logger, "level", 0))}
        last, self._sent = self._sent, (manager.disable, levels)
        return None if last == self._sent else self._sent


def handle(pickled: bytes) -> None:
    """In the caller: log a rank's record."""
    record = logging.makeLogRecord(pickle.loads(pickled))
    logging.getLogger(record.name).handle(record)


class Forwarder(QueueHandler):
    """A rank's side: the root logger's handler. It gives each record a `rank`."""

    def __init__(self, rank: int, send: Callable[[bytes], None]) -> None:
        logging.Handler.__init__(self)
        self._rank = rank
        self._send = send
        self._levels: dict[str, int] = {"": logging.root.level}

    def set_levels(self, levels: Levels) -> None:
        logging.disable(levels[0])
        for name in self._levels.keys() | levels[1].keys():
            logging.getLogger(name).setLevel(levels[1].get(name, logging.NOTSET))
        self._levels = levels[1]

    def enqueue(self, record: logging.LogRecord) -> None:
        fields = {name: _plain(value) for name, value in vars(record).items()}
        self._send(pickle.dumps({"rank": self._rank, **fields}))


def _plain(value: object) -> object:
    """What `extra=` adds need not be picklable, or known to the caller."""
    return value if value is None or type(value) in (bool, int, float, str) else str(value)
