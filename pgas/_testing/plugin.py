"""The pytest plugin: the `spmd` marker and the `pgas_job` fixture.

pytest imports this module in every project that has pgas installed, so it imports the rest only
once a test needs it.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Generator
from typing import TYPE_CHECKING

import pytest

import pgas

if TYPE_CHECKING:
    from .pool import Pool
    from .verdict import Verdict

_CASE = "_spmd_case"
_POOL: pytest.StashKey[Pool] = pytest.StashKey()
_VERDICT: pytest.StashKey[Verdict] = pytest.StashKey()


def pytest_configure(config: pytest.Config) -> None:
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

        metafunc.fixturenames.append(_CASE)
        metafunc.parametrize(_CASE, cases_of(marker, metafunc.function))


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(
    fixturedef: pytest.FixtureDef[object], request: pytest.FixtureRequest
) -> None:
    if fixturedef.argname == "pgas_job" and request.node.get_closest_marker("spmd"):
        pytest.fail("an spmd test is in a job already; leave out `pgas_job`", pytrace=False)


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
