"""The pytest plugin: the `spmd` marker, its options and fixtures, and the `pgas_job` fixture.

pytest imports this module in every project that has pgas installed, so it imports the rest only
once a test needs it.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import AsyncIterator, Generator
from typing import TYPE_CHECKING, Any

import pytest

import pgas

if TYPE_CHECKING:
    from .pool import Pool
    from .verdict import Verdict

_CASE = "_spmd_case"
_POOL: pytest.StashKey[Pool] = pytest.StashKey()
_VERDICT: pytest.StashKey[Verdict] = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("pgas")
    group.addoption("--spmd-ranks", type=int, metavar="N", help="run every spmd test on N ranks")
    group.addoption(
        "--spmd-transport", metavar="NAME", help="run every spmd test on that transport"
    )
    group.addoption(
        "--spmd-check",
        action="store_const",
        const=True,
        help="run every spmd test under the race checker",
    )


def pytest_configure(config: pytest.Config) -> None:
    if (ranks := config.option.spmd_ranks) is not None and ranks < 1:
        raise pytest.UsageError(f"invalid --spmd-ranks {ranks}: expected at least 1")
    config.addinivalue_line(
        "markers",
        "spmd(ranks=2, transports='auto', timeout=60, **options): run this async test on every "
        "rank of a pgas job, once for each number of ranks and each transport; options are "
        "pgas-run's flags as keywords",
    )


@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if marker := metafunc.definition.get_closest_marker("spmd"):
        from .marker import cases_of

        option = metafunc.config.option
        given = {
            "ranks": option.spmd_ranks,
            "transports": option.spmd_transport,
            "check": option.spmd_check,
            "seed": os.environ.get("PGAS_SEED") or None if option.spmd_check else None,
        }
        overrides = {name: value for name, value in given.items() if value is not None}
        metafunc.fixturenames.append(_CASE)
        metafunc.parametrize(_CASE, cases_of(marker, metafunc.function, overrides))


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(fixturedef: pytest.FixtureDef[object], request: Any) -> object:
    __tracebackhide__ = True
    is_spmd = request._pyfuncitem.get_closest_marker("spmd") is not None
    if not is_spmd and not hasattr(fixturedef.func, "_pgas_autouse"):
        return None
    from .fixtures import defer

    key = fixturedef.cache_key(request)
    try:
        deferred = defer(fixturedef, request, is_spmd)
    except TypeError as refusal:
        failure = pytest.fail.Exception(str(refusal), pytrace=False)
        fixturedef.cached_result = None, key, (failure, None)
        raise failure from None
    if deferred is not None:
        fixturedef.cached_result = deferred, key, None
    return deferred


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    __tracebackhide__ = True
    # Not in `funcargs`: pytest drops a parameter that the function does not take.
    parameters = pyfuncitem.callspec.params if hasattr(pyfuncitem, "callspec") else {}
    if _CASE not in parameters:
        return None
    from .marker import Case
    from .pool import Pool

    case = parameters[_CASE]
    if not isinstance(case, Case):
        pytest.fail(str(case), pytrace=False)
    if case.warning:
        file, line, _ = pyfuncitem.reportinfo()
        warnings.warn_explicit(case.warning, pytest.PytestWarning, str(file), (line or 0) + 1)
    config = pyfuncitem.config
    if _POOL not in config.stash:
        config.stash[_POOL] = Pool(config)
        config.add_cleanup(config.stash[_POOL].close)
    if verdict := config.stash[_POOL].run(pyfuncitem, case):
        pyfuncitem.stash[_VERDICT] = verdict
        raise verdict.error
    return True


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    verdict = item.stash.get(_VERDICT, None)
    if verdict and verdict.longrepr and call.when == "call":
        report.longrepr = verdict.longrepr
    return report


# Innermost, so that the ranks' data is in before pytest-cov's wrapper writes its report.
@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtestloop(session: pytest.Session) -> Generator[None, object, object]:
    try:
        return (yield)
    finally:
        if pool := session.config.stash.get(_POOL, None):
            pool.hand_in_coverage()


@pytest.fixture
async def pgas_job() -> AsyncIterator[None]:
    """An open pgas job of one rank, in this process, for a pytest-trio test."""
    async with pgas.init():
        yield
