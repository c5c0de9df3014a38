"""The arguments of the `spmd` marker."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from typing import Any, NamedTuple

import pytest

from pgas import _settings


class Case(NamedTuple):
    """One job that a marked test runs in."""

    ranks: int
    flags: dict[str, str]
    timeout: float
    warning: str
    """How the job falls short of what the marker seems to ask for."""


def cases_of(marker: pytest.Mark, function: Any, overrides: dict[str, object]) -> list[Any]:
    """A pytest parameter for each case. A bad marker gives its complaint, to fail just its test."""
    if hasattr(function, "hypothesis"):
        function = function.hypothesis.inner_test
    try:
        if not inspect.iscoroutinefunction(function):
            raise TypeError("the test must be an `async def`")
        if marker.args:
            raise TypeError("it takes keywords only, as in spmd(ranks=2, transports='tcp')")
        return _cases(**{**marker.kwargs, **overrides})
    except (TypeError, ValueError) as error:
        return [pytest.param(f"bad spmd marker: {error}", id="spmd")]


def _cases(
    ranks: object = 2, transports: object = "auto", timeout: object = 60, **options: object
) -> list[Any]:
    if "transport" in options:
        raise TypeError("write transports=, which takes one name or a list")
    seconds = _settings.OPTIONS["timeout"].parse(str(timeout), "timeout")
    assert isinstance(seconds, float)
    cases = []
    for size in _listed("ranks", ranks):
        if not isinstance(size, int) or size < 1:
            raise ValueError(f"invalid ranks {size!r}: expected a whole number of at least 1")
        for name in _listed("transports", transports):
            chosen = (
                {"transport": "auto", "ranks_per_node": 2}
                if name == "mixed"
                else {"transport": name}
            )
            flags = _settings.flags_from_keywords(chosen | options)
            warning = ""
            if name == "mixed" and size <= (per_node := int(flags.get("ranks_per_node", size))):
                warning = (
                    f'transports="mixed" puts {size} ranks on one node, so nothing goes between '
                    f"nodes; use ranks={per_node + 1} or more"
                )
            case = Case(size, flags, seconds, warning)
            cases.append(pytest.param(case, id=f"{size}ranks-{name}"))
    return cases


def _listed(name: str, values: object) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        return [values]
    if listed := list(values):
        return listed
    raise ValueError(f"{name} is empty, so the test would never run")
