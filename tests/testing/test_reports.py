"""What pytest reports of `spmd` tests, seen from a project of a user's."""

import json
import sys
from xml.etree import ElementTree

import pytest
from jobs import run_command, write_program
from running import all_gone

PYTEST = [sys.executable, "-P", "-m", "pytest", "-p", "pgas._testing.plugin"]

SUITE = """
    import os, warnings
    import pytest, trio
    import pgas

    pytestmark = pytest.mark.spmd

    def note_pid(name):
        with open(name, "a") as file:
            print(os.getpid(), file=file)

    async def test_first():
        note_pid("pids")
        warnings.warn("heard from a rank")

    async def test_skip():
        pytest.skip("not today")

    async def test_skip_on_one_rank():
        if pgas.rank_me() == 1:
            pytest.skip("not here")
        await pgas.barrier()

    @pytest.mark.xfail(raises=KeyError, strict=True)
    async def test_xfail():
        {}[0]

    async def test_xfail_call():
        pytest.xfail("known")

    async def test_assertion():
        print("said by", pgas.rank_me())
        await pgas.barrier()
        numbers = [1, 2, 3 + pgas.rank_me()]
        assert numbers == [1, 2, 3]
        await pgas.barrier()

    async def test_did_not_raise():
        with pytest.raises(ValueError):
            pass

    @pytest.mark.spmd(timeout=0.5)
    async def test_hang():
        note_pid("pids")
        await trio.sleep_forever()  # line 45

    async def test_crash():
        if pgas.rank_me() == 1:
            os.kill(os.getpid(), 9)
        await pgas.barrier()

    async def test_unpicklable(request):
        pass

    @pytest.mark.spmd(transports="udp")
    async def test_bad_marker():
        pass

    async def test_mismatch():
        if pgas.rank_me() == 1:
            await pgas.barrier()

    async def test_two_jobs(pgas_job):
        pass

    def test_not_async():
        pass

    async def test_last():
        note_pid("pids")
        assert await pgas.reduce_all(1) == 2
"""


def run_pytest(folder, *words):
    """Only the plugins that a test names are loaded, since the others are slow to import."""
    return run_command([*PYTEST, *words], cwd=folder, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1})


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    write_program(folder, SUITE, "test_suite.py")
    words = ["-p", "pytest_trio.plugin", "-o", "trio_mode=true", "--junitxml=report.xml", "-ra"]
    stdout = run_pytest(folder, *words).stdout
    cases = ElementTree.parse(folder / "report.xml").iter("testcase")
    return folder, stdout, {case.get("name").partition("[")[0]: case for case in cases}


def test_each_test_gets_its_own_outcome(session):
    _, stdout, cases = session
    outcomes = {
        name: [child.get("type", child.tag) for child in case] for name, case in cases.items()
    }
    failed = "assertion did_not_raise hang crash unpicklable bad_marker mismatch not_async"
    assert outcomes == {
        "test_first": [],
        "test_skip": ["pytest.skip"],
        "test_skip_on_one_rank": ["pytest.skip"],
        "test_xfail": ["pytest.xfail"],
        "test_xfail_call": ["pytest.xfail"],
        **{f"test_{name}": ["failure"] for name in failed.split()},
        "test_two_jobs": ["error"],
        "test_last": [],
    }, stdout


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("assertion", ["rank 1", "assert [1, 2, 4] == [1, 2, 3]", "At index 2 diff: 4 != 3"]),
        ("did_not_raise", ["rank 0", "DID NOT RAISE"]),
        ("hang", ["timed out after 0.5 s", "rank 0", "rank 1", "test_suite.py", "45"]),
        ("crash", ["rank 1 was killed by SIGKILL"]),
        ("unpicklable", ["'request' cannot be sent to the ranks"]),
        ("bad_marker", ["'udp'", "shm, tcp"]),
        ("mismatch", ["CollectiveMismatch", "barrier on rank 1"]),
        ("two_jobs", ["leave out `pgas_job`"]),
        ("not_async", ["async def"]),
    ],
)
def test_a_failure_says_what_happened_and_where(session, name, expected):
    text = session[2][f"test_{name}"][0].text
    assert [part for part in expected if part not in text] == [], text
    assert "RankFailed" not in text
    assert "/trio/" not in text
    assert "worker.py" not in text


def test_output_warnings_and_skip_reasons_are_in_the_report(session):
    stdout = session[1]
    captured = stdout.partition("Captured stdout call")[2].splitlines()[1:3]
    assert sorted(captured) == ["[0] said by 0", "[1] said by 1"]
    assert "UserWarning: heard from a rank" in stdout
    assert "test_suite.py:17: not today" in stdout


def test_no_rank_outlives_the_session(session):
    pids = (session[0] / "pids").read_text().split()
    assert len(pids) == 6
    assert all_gone(pids)


TWIN = """
    import os
    import pytest
    import pgas

    class Mine:
        pass

    @pytest.mark.spmd
    @pytest.mark.parametrize("turn", range(25))
    async def test_by_name(checker, turn):
        assert await pgas.rpc(1, isinstance, Mine(), Mine)
        with pytest.raises(AssertionError, match="assert 3 == 0"):
            checker(3)
        with open("pids", "a") as file:
            print(os.getpid(), file=file)
"""
CONFTEST = """
    import pytest

    def check(value):
        assert value == 0

    @pytest.fixture
    def checker():
        return check
"""


@pytest.mark.parametrize(
    ("mode", "packages"), [("prepend", False), ("append", True), ("importlib", False)]
)
def test_fifty_tests_share_two_processes_in_every_import_mode(tmp_path, mode, packages):
    (tmp_path / "checks").mkdir()
    write_program(tmp_path / "checks", CONFTEST, "conftest.py")
    for name in ("a", "b"):
        (folder := tmp_path / "checks" / name).mkdir()
        write_program(folder, TWIN, f"test_{name}.py")
        if packages:
            (folder / "__init__.py").touch()
            (folder.parent / "__init__.py").touch()
    job = run_pytest(tmp_path, f"--import-mode={mode}")
    assert "50 passed" in job.stdout, job.stdout
    assert len(set((tmp_path / "pids").read_text().split())) == 2


def test_coverage_includes_what_ran_on_any_rank(tmp_path):
    pytest.importorskip("pytest_cov")
    solver = """
        def role(rank):
            if rank == 0:
                return "root"
            if rank == 1:
                return "leaf"
            return "unused"
    """
    suite = """
        import pytest, pgas

        @pytest.mark.spmd(ranks=[1, 2])
        async def test_role():
            import solver
            assert solver.role(pgas.rank_me()) != "unused"
    """
    write_program(tmp_path, solver, "solver.py")
    write_program(tmp_path, suite, "test_solver.py")
    words = ["-p", "pytest_cov.plugin", "--cov=solver", "--cov-branch", "--cov-report=json"]
    run_pytest(tmp_path, *words).succeeded()
    measured = json.loads((tmp_path / "coverage.json").read_text())["files"]["solver.py"]
    assert (measured["executed_lines"], measured["missing_lines"]) == ([2, 3, 4, 5, 6], [7])


def test_the_plugin_loads_next_to_nothing_for_a_project_that_does_not_use_it(tmp_path):
    suite = """
        import sys

        def test_modules():
            heavy = ("pgas", "numpy", "trio", "cloudpickle")
            loaded = {name for name in sys.modules if name.startswith(heavy)}
            assert {name.rpartition(".")[2] for name in loaded} == {
                "pgas", "_errors", "_job", "bootstrap", "cluster", "launchers", "_testing", "plugin"
            }
    """
    write_program(tmp_path, suite, "test_plain.py")
    job = run_pytest(tmp_path)
    assert job.status == 0, job.stdout
