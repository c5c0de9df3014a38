"""In pytest's process: which fixtures run on the ranks, and how a test's values get there."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import pytest

_DEFERRED: pytest.StashKey[list[Deferred]] = pytest.StashKey()

Step = tuple[Any, ...]
"""How a rank makes one value: the name of a function in `values`, and its arguments."""


class Deferred(NamedTuple):
    """Stands for a fixture's value, which only the ranks have."""

    name: str
    function: Any
    arguments: dict[str, Any]


def defer(definition: pytest.FixtureDef[object], request: Any, is_spmd: bool) -> Deferred | None:
    """Set the fixture up as a `Deferred`, if it is one for the ranks."""
    name = definition.argname
    function: Any = definition.func
    is_ours = hasattr(function, "_pgas_autouse")
    if not is_spmd and not function._pgas_autouse:
        raise TypeError(f"{name!r} is a pgas.fixture, so mark the test with pytest.mark.spmd")
    if name == "pgas_job":
        raise TypeError("an spmd test is in a job already; leave out `pgas_job`")
    arguments = {given: request.getfixturevalue(given) for given in definition.argnames}
    needs_trio = (
        inspect.iscoroutinefunction(function)
        or inspect.isasyncgenfunction(function)
        or hasattr(function, "_force_trio_fixture")
    )
    if not (is_ours or needs_trio or Deferred in map(type, arguments.values())):
        return None
    if request.scope != "function":
        raise TypeError(
            f"the async fixture {name!r} has {request.scope} scope, but would run inside one spmd "
            "test's job; give it function scope"
        )
    if "request" in arguments:
        arguments["request"] = SimpleNamespace(
            **{"param": request.param} if hasattr(request, "param") else {}
        )
    deferred = Deferred(name, function, arguments)
    request.node.stash.setdefault(_DEFERRED, []).append(deferred)
    return deferred


class Plan:
    """The steps that make a test's values, each after those that it needs, and each once."""

    def __init__(self, item: pytest.Function, arguments: Mapping[str, object]) -> None:
        self.steps: list[Step] = []
        self._indices: dict[int, int] = {}
        for deferred in item.stash.get(_DEFERRED, []):  # Also those that the test does not name.
            self._add(deferred.name, deferred)
        self.arguments = self._add_all(arguments)
        """For each of the test's arguments, the index of its step."""

    def _add_all(self, values: Mapping[str, object]) -> dict[str, int]:
        return {name: self._add(name, value) for name, value in values.items()}

    def _add(self, name: str, value: object) -> int:
        if id(value) not in self._indices:
            step = self._step(name, value)
            self._indices[id(value)] = len(self.steps)
            self.steps.append(step)
        return self._indices[id(value)]

    def _step(self, name: str, value: Any) -> Step:
        if isinstance(value, Deferred):
            if value.function.__module__.startswith("pytest_trio."):
                return (value.function.__name__,)  # Its `nursery`.
            return "fixture", value.name, _address(value), self._add_all(value.arguments)
        if isinstance(value, pytest.MonkeyPatch):
            return ("monkeypatch",)
        if isinstance(value, pytest.LogCaptureFixture):
            return "caplog", value.handler.level
        if isinstance(value, pytest.CaptureFixture):
            return "capture", value.captureclass.__name__
        if isinstance(value, pytest.WarningsRecorder):
            return ("recwarn",)
        return "copy", pickled(name, value)


def _address(deferred: Deferred) -> tuple[str, str, str] | bytes:
    """Where a rank finds the function, so that it uses the rank's own globals; or else a copy."""
    function = deferred.function
    if "<" in function.__qualname__:
        return pickled(deferred.name, function)
    return function.__module__, inspect.getfile(inspect.unwrap(function)), function.__qualname__


def pickled(name: str, value: object) -> bytes:
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(value))
    except Exception as error:
        raise TypeError(
            f"{name!r} cannot be sent to the ranks ({error}); an spmd test's fixtures are made in "
            "pytest's process and must be picklable, so make this value inside the test, or in a "
            "@pgas.fixture"
        ) from None
