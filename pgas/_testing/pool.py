"""The rank processes that a pytest session's `spmd` tests share."""

from __future__ import annotations

import os
import pickle
import sys
import warnings
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

import pytest

from pgas._launch.output import Outlet, python_stream
from pgas._launch.supervisor import Supervisor, rank_environment

from .coverage import CoverageMerger
from .examples import try_examples
from .fixtures import Plan, pickled
from .logs import LogReader
from .marker import Case
from .modules import list_sources
from .verdict import Verdict, is_excuse, judge, plain_failure
from .worker import Order, Outcome

_START_UP = 60.0
"""Seconds for processes to start and import the test, which its timeout does not count."""

_INSTEAD_OF_PDB = """\
--pdb cannot enter a rank, so the rank's locals are shown here. To stop in one, call breakpoint()
on rank 0 under `pytest -s`, or use the pgas_job fixture."""


class Pool:
    """Grows to the most ranks that a test has asked for. A test that fails takes it down."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._coverage = CoverageMerger(str(config.invocation_params.dir))
        self._logs = LogReader()
        config.add_cleanup(self._logs.close)
        self._outlets = [
            Outlet(python_stream(name), tagged=True, prompter=0, terminal=False)
            for name in ("stdout", "stderr")
        ]
        stdin = 0 if config.getoption("capture", None) == "no" else None
        self._supervisor = Supervisor(self._outlets, title=["pytest"], stdin=stdin)

    def run(self, item: pytest.Function, case: Case) -> Verdict | None:
        """Run the test on its ranks. None means that it passed."""
        arguments = {name: item.funcargs[name] for name in item._fixtureinfo.argnames}
        run = partial(self._run_job, item, case)
        reusable = False
        try:
            # Examples share processes even if they fail, or shrinking would take minutes.
            is_given = hasattr(item.function, "hypothesis")
            verdict = try_examples(item, arguments, run) if is_given else run(arguments)
            excused = (pytest.skip.Exception, pytest.xfail.Exception)
            reusable = not verdict or isinstance(verdict.error, excused)
            return verdict
        finally:
            if not reusable:
                self.close()

    def _run_job(self, item: pytest.Function, case: Case, values: dict[str, Any]) -> Verdict | None:
        if not self._supervisor.intact:
            self.close()
        try:
            order = self._order(item, case, values)
            self._supervisor.begin(
                case.ranks, case.flags, Order.__module__, tuple(order), last=False
            )
        except (TypeError, ValueError, OSError) as error:
            return plain_failure(str(error))
        try:
            return self._see_through(case)
        finally:
            if self._supervisor.intact:
                self._supervisor.flush()
            else:
                self.close()
            self._logs.pass_on()
            for outlet in self._outlets:
                outlet.end_line()

    def hand_in_coverage(self) -> None:
        self._coverage.hand_in()

    def close(self) -> None:
        self._supervisor.close()

    def _see_through(self, case: Case) -> Verdict | None:
        supervisor, states = self._supervisor, self._supervisor.states
        supervisor.wait(_START_UP, lambda: states.started)
        seconds = case.timeout if states.started else 0
        deadline = monotonic() + seconds
        if not supervisor.wait(seconds, self._logs.pass_on) and not states.failures:
            return plain_failure(f"timed out after {case.timeout:g} s\n{supervisor.survey()}")
        if not supervisor.finished and self._is_only_excused():  # Another may yet fail by itself.
            supervisor._serve(
                deadline - monotonic(), lambda: supervisor.finished or not self._is_only_excused()
            )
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
        hint = _INSTEAD_OF_PDB if self._config.getoption("usepdb", False) else ""
        return judge(failures, evidence, case.ranks, hint)

    def _is_only_excused(self) -> bool:
        own = [failure for failure in self._supervisor.states.failures.values() if not failure.echo]
        return bool(own) and all(f.value and is_excuse(Outcome(*f.value).evidence) for f in own)

    def _order(self, item: pytest.Function, case: Case, values: dict[str, Any]) -> Order:
        plan = Plan(item, values)
        return Order(
            environment=rank_environment(case.ranks),
            folder=os.getcwd(),
            path=list(map(str, sys.path)),
            sources=list_sources(item.module),
            coverage=self._coverage.recipe(),
            logging=self._logs.begin(),
            warning_filters=_warning_filters(),
            style=self._style(),
            module=item.module.__name__,
            name=item.originalname,
            instance=pickled("self", item.instance),
            steps=plan.steps,
            arguments=plan.arguments,
        )

    def _style(self) -> dict[str, Any]:
        option = self._config.getoption
        style = option("tbstyle", "auto")
        return {
            "style": style if style in ("short", "native") else "long",
            "showlocals": bool(option("showlocals", False) or option("usepdb", False)),
            "whole": bool(option("fulltrace", False)),
        }


def _warning_filters() -> list[bytes]:
    filters = []
    for entry in warnings.filters:
        with suppress(pickle.PicklingError, AttributeError):
            filters.append(pickle.dumps(entry))
    return filters
