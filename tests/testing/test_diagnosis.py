"""What pytest says of a user's mistakes in `spmd` tests, and what its options do to them."""

import sys
from xml.etree import ElementTree

import pytest
from jobs import run_command, write_program

PYTEST = [sys.executable, "-P", "-m", "pytest", "-p", "pgas._testing.plugin"]
ENV = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1}

SUITE = """
    import logging, time
    import pytest, trio
    from hypothesis import given, settings, strategies as st
    import pgas

    spmd = pytest.mark.spmd

    @spmd
    async def test_logs():
        logging.getLogger("app").info("said by %d", pgas.rank_me())

    @spmd
    async def test_skip_that_fails_another_rank():
        if pgas.rank_me() == 1:
            pytest.skip("not here")
        try:
            total = await pgas.reduce_all(1)
        except pgas.RankFailed:
            total = 0
        assert total == 2

    @spmd(transports="mixed")
    async def test_mixed():
        pass

    @pgas.fixture
    async def collective():
        yield
        open(f"torn-down-{pgas.rank_me()}", "w").close()
        await pgas.reduce_all(1)

    def test_unmarked(collective):
        pass

    @pytest.fixture(scope="module")
    async def lasting():
        pass

    @spmd
    async def test_lasting(lasting):
        pass

    @spmd
    @given(st.data())
    async def test_data(data):
        pass

    @spmd
    async def test_failure_beside_a_skip():
        await pgas.barrier()
        if pgas.rank_me() == 0:
            pytest.skip("not here")
        await trio.sleep(0.5)
        assert "own" == "failure"

    @spmd
    async def test_teardown(collective):
        assert pgas.rank_me() == 0
        await pgas.barrier()

    @spmd
    async def test_forgotten_barrier():
        pgas.barrier()  # forgotten

    @spmd
    async def test_forgotten_quiesce():
        pgas.quiesce()

    @spmd
    @settings(derandomize=True)
    @given(st.integers(0, 100))
    async def test_shrinks(number):
        assert number < 7 or pgas.rank_me() == 0
        await pgas.barrier()
"""
FORGOTTEN = SUITE[: SUITE.index("# forgotten")].count("\n") + 1


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    write_program(folder, SUITE, "test_it.py")
    return folder


@pytest.fixture(scope="module")
def run(folder):
    logs = ["--log-file=log", "--log-level=INFO", "-o", "log_cli=true"]
    return run_command([*PYTEST, "-W", "error", "--junitxml=r.xml", *logs], cwd=folder, env=ENV)


@pytest.mark.parametrize(
    ("name", "outcome", "words"),
    [
        ("skip_that_fails_another_rank", "skipped", ["not here"]),
        ("mixed", "failure", ["puts 2 ranks on one node", "ranks=3 or more"]),
        ("unmarked", "error", ["'collective' is a pgas.fixture"]),
        ("lasting", "error", ["'lasting' has module scope"]),
        ("data", "failure", ["'data' is st.data()"]),
        ("failure_beside_a_skip", "failure", ["'own' == 'failure'", "on rank 1 of 2"]),
        ("teardown", "failure", ["assert 1 == 0", "on rank 1 of 2"]),
        ("forgotten_barrier", "failure", ["never awaited", f"test_it.py:{FORGOTTEN}."]),
        ("forgotten_quiesce", "failure", ["never awaited", ">       pgas.quiesce()"]),
        ("shrinks", "failure", ["number=7,", "on rank 1 of 2"]),
    ],
)
def test_the_report_names_the_mistake(run, folder, name, outcome, words):
    cases = ElementTree.parse(folder / "r.xml").iter("testcase")
    (case,) = (case for case in cases if case.get("name").partition("[")[0] == f"test_{name}")
    assert [child.tag for child in case] == [outcome], run.stdout
    for word in words:
        assert word in case[0].text


def test_fixtures_are_torn_down_after_a_failure(run, folder):
    assert len(list(folder.glob("torn-down-*"))) == 2


def test_rank_logs_reach_the_terminal_and_the_file(run, folder):
    for text in run.stdout, (folder / "log").read_text():
        assert text.count("[0] said by 0") == text.count("[1] said by 1") == 1


def test_options_override_the_marker_and_pdb_shows_the_ranks_locals(tmp_path):
    test = """
        import pytest, pgas

        @pytest.mark.spmd(ranks=[2, 4], transports=["shm", "mixed"])
        async def test_it():
            shape = pgas.rank_n(), pgas.local_team().rank_n()
            assert not shape
    """
    write_program(tmp_path, test, "test_it.py")
    options = ["--spmd-ranks", 3, "--spmd-transport", "tcp", "--pdb"]
    output = run_command([*PYTEST, *options], cwd=tmp_path, env=ENV, stdin="c\n").stdout
    for words in "test_it[3ranks-tcp]", "1 failed in", "= (3, 1)", "call breakpoint()":
        assert words in output
