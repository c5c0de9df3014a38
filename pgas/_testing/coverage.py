"""Coverage on the ranks, whenever pytest's own process is being measured.

The ranks' data joins that process's, so it needs no configuration and no `coverage combine`.
"""

from __future__ import annotations

import os
import sys
from contextlib import chdir
from typing import Any

_SHARED_OPTIONS = ("branch", "source", "source_pkgs", "include", "omit", "relative_files")

Recipe = tuple[str, str | None, dict[str, Any]]
"""The folder that measuring started in, the configuration file, and the options in force."""


def _current() -> Any:
    coverage = sys.modules.get("coverage")
    return coverage.Coverage.current() if hasattr(coverage, "Coverage") and coverage else None


class CoverageMerger:
    """In pytest's process: what the ranks have measured."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._data: Any = None

    def recipe(self) -> Recipe | None:
        """How the ranks are to measure, if at all."""
        if (measuring := _current()) is None:
            return None
        options = {name: measuring.get_option(f"run:{name}") for name in _SHARED_OPTIONS}
        return self._folder, measuring.config.config_file, options

    def add(self, dumped: bytes) -> None:
        data = sys.modules["coverage"].CoverageData(no_disk=True)
        data.loads(dumped)
        if self._data is None:
            self._data = data
        else:
            self._data.update(data)
            _close(data)

    def hand_in(self) -> None:
        if self._data is not None and (measuring := _current()) is not None:
            # Fetching the data makes coverage complain of what this process alone has not run.
            quiet = measuring.get_option("run:disable_warnings")
            measuring.set_option("run:disable_warnings", [*quiet, *_PREMATURE])
            measuring.get_data().update(self._data)
            _close(self._data)
            self._data = None


def _close(data: Any) -> None:
    """Python warns of a database that is left open. Older versions of coverage close their own."""
    if hasattr(data, "close"):
        data.close(force=True)


_PREMATURE = ["no-data-collected", "module-not-imported", "module-not-measured"]


class RankCoverage:
    """On a rank: measures from the first test on."""

    def __init__(self) -> None:
        self._coverage: Any = None

    def start(self, recipe: Recipe | None) -> None:
        if recipe is None or self._coverage is not None:
            return
        folder, config_file, options = recipe
        coverage = __import__("coverage")
        with chdir(folder if os.path.isdir(folder) else os.curdir):
            self._coverage = coverage.Coverage(data_file=None, config_file=config_file or False)
            for name, value in options.items():
                self._coverage.set_option(f"run:{name}", value)
            self._coverage.set_option("run:disable_warnings", _PREMATURE)
            self._coverage.start()

    def take(self) -> bytes | None:
        """What has been measured since the last call."""
        if self._coverage is None:
            return None
        data = self._coverage.get_data()
        dumped: bytes = data.dumps()
        data.erase()
        _close(data)
        return dumped
