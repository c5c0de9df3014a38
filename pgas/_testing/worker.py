"""The task of a rank under pytest: run one test in a job of its own."""

from __future__ import annotations

import os
import pickle
import sys
import warnings
from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple

import pytest

import pgas

from . import verdict
from .coverage import RankCoverage, Recipe
from .modules import Finder, Source

_finder = Finder()
_coverage = RankCoverage()


class Order(NamedTuple):
    """A test, and the state of pytest's process that it depends on."""

    environment: dict[str, str]
    folder: str
    path: list[str]
    sources: dict[str, Source]
    coverage: Recipe | None
    warning_filters: list[bytes]
    style: dict[str, Any]
    """How to show a traceback."""
    module: str
    name: str
    instance: bytes
    arguments: dict[str, bytes]
    patchers: list[str]
    """The arguments that are a `MonkeyPatch`. Each rank has its own, undone after the test."""


class Outcome(NamedTuple):
    """What a rank sends back."""

    evidence: bytes | None
    warnings: list[bytes]
    coverage: bytes | None


def perform(payload: tuple[Any, ...]) -> tuple[BaseException | None, tuple[Any, ...]]:
    order = Order(*payload)
    _coverage.start(order.coverage)
    os.environ.clear()
    os.environ.update(order.environment)
    os.chdir(order.folder)
    sys.path[:] = order.path
    _finder.install(order.sources)
    error = evidence = None
    with warnings.catch_warnings(record=True) as caught, verdict.ErrorRecorder() as recorder:
        try:
            _run(order, caught)
        except BaseException as raised:
            if os.getpid() != recorder.pid:
                raise
            error, evidence = raised, recorder.describe(raised, order.style)
    return error, tuple(Outcome(evidence, list(map(_pack_warning, caught)), _coverage.take()))


def _run(order: Order, caught: list[warnings.WarningMessage]) -> None:
    module = import_module(order.module)
    caught.clear()  # pytest has reported the import's warnings already.
    instance = pickle.loads(order.instance)
    test = getattr(module if instance is None else instance, order.name)
    arguments = {name: pickle.loads(value) for name, value in order.arguments.items()}
    _apply_filters(order.warning_filters)
    with pytest.MonkeyPatch.context() as patcher:
        arguments.update(dict.fromkeys(order.patchers, patcher))

        async def main() -> None:
            await test(**arguments)

        pgas.run(main)


def _apply_filters(filters: list[bytes]) -> None:
    loaded = []
    for pickled in filters:
        with suppress(Exception):  # A category that cannot be imported here is never raised here.
            loaded.append(pickle.loads(pickled))
    warnings.resetwarnings()
    warnings.filters.extend(loaded)  # type: ignore[attr-defined]


def _pack_warning(warning: warnings.WarningMessage) -> bytes:
    place = (warning.filename, warning.lineno)
    try:
        return pickle.dumps((str(warning.message), warning.category, *place))
    except (pickle.PicklingError, AttributeError):
        return pickle.dumps((str(warning.message), UserWarning, *place))
