"""The rank processes that a pytest session's `spmd` tests share."""

from __future__ import annotations

import os
import pickle
import sys
import warnings
from contextlib import suppress
from typing import Any

import cloudpickle
import pytest

from pgas._launch.output import Outlet, python_stream
from pgas._launch.supervisor import Supervisor, rank_environment

from .coverage import CoverageMerger
from .marker import Case
from .modules import list_sources
from .verdict import Verdict, judge, plain_failure
from .worker import Order, Outcome

_START_UP = 60.0
"""Seconds for processes to start and import the test, which its timeout does not count."""


class Pool:
    """Grows to the most ranks that a test has asked for. A test that fails takes it down."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._coverage = CoverageMerger(str(config.invocation_params.dir))
        self._outlets = [
            Outlet(python_stream(name), tagged=True, prompter=0, terminal=False)
            for name in ("stdout", "stderr")
        ]
        stdin = 0 if config.getoption("capture", None) == "no" else None
        self._supervisor = Supervisor(self._outlets, title=["pytest"], stdin=stdin)

    def run(self, item: pytest.Function, case: Case) -> Verdict | None:
        """Run the test on its ranks. None means that it passed."""
        if not self._supervisor.intact:
            self.close()
        try:
            order = self._order(item, case)
            self._supervisor.begin(
                case.ranks, case.flags, Order.__module__, tuple(order), last=False
            )
        except (TypeError, ValueError, OSError) as error:
            return plain_failure(str(error))
        reusable = False
        try:
            verdict = self._see_through(case)
            excused = (pytest.skip.Exception, pytest.xfail.Exception)
            reusable = self._supervisor.intact and (
                not verdict or isinstance(verdict.error, excused)
            )
            return verdict
        finally:
            if reusable:
                self._supervisor.flush()
            else:
                self.close()
            for outlet in self._outlets:
                outlet.end_line()

    def hand_in_coverage(self) -> None:
        self._coverage.hand_in()

    def close(self) -> None:
        self._supervisor.close()

    def _see_through(self, case: Case) -> Verdict | None:
        supervisor, states = self._supervisor, self._supervisor.states
        supervisor.wait(_START_UP, lambda: states.started)
        if not supervisor.wait(case.timeout if states.started else 0) and not states.failures:
            return plain_failure(f"timed out after {case.timeout:g} s\n{supervisor.survey()}")
        values = states.results | {rank: f.value for rank, f in states.failures.items() if f.value}
        outcomes = {rank: Outcome(*value) for rank, value in values.items()}
        for outcome in outcomes.values():
            if outcome.coverage:
                self._coverage.add(outcome.coverage)
        for warning in dict.fromkeys(w for outcome in outcomes.values() for w in outcome.warnings):
            warnings.warn_explicit(*pickle.loads(warning))
        if (cause := states.cause()) is None:
            gone = states.exited - outcomes.keys()
            return plain_failure(f"rank {min(gone)} exited with status 0") if gone else None
        failures = [failure for failure in states.failures.values() if not failure.echo] or [cause]
        evidence = {
            failure.rank: proof
            for failure in failures
            if failure.value and (proof := Outcome(*failure.value).evidence)
        }
        return judge(failures, evidence, case.ranks)

    def _order(self, item: pytest.Function, case: Case) -> Order:
        values = {name: item.funcargs[name] for name in item._fixtureinfo.argnames}
        patchers = [name for name in values if isinstance(values[name], pytest.MonkeyPatch)]
        return Order(
            environment=rank_environment(case.ranks),
            folder=os.getcwd(),
            path=list(map(str, sys.path)),
            sources=list_sources(item.module),
            coverage=self._coverage.recipe(),
            warning_filters=_warning_filters(),
            style=self._style(),
            module=item.module.__name__,
            name=item.originalname,
            instance=_pickle("self", item.instance),
            arguments={
                name: _pickle(name, values[name]) for name in values if name not in patchers
            },
            patchers=patchers,
        )

    def _style(self) -> dict[str, Any]:
        option = self._config.getoption
        style = option("tbstyle", "auto")
        return {
            "style": style if style in ("short", "native") else "long",
            "showlocals": bool(option("showlocals", False)),
            "whole": bool(option("fulltrace", False)),
        }


def _pickle(name: str, value: object) -> bytes:
    try:
        return bytes(cloudpickle.dumps(value))
    except Exception as error:
        raise TypeError(
            f"{name!r} cannot be sent to the ranks ({error}); an spmd test's fixtures are made in "
            "pytest's process and must be picklable, so make this value inside the test"
        ) from None


def _warning_filters() -> list[bytes]:
    pickled = []
    for entry in warnings.filters:
        with suppress(pickle.PicklingError, AttributeError):
            pickled.append(pickle.dumps(entry))
    return pickled
