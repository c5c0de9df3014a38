"""Every row of the benchmark runs and passes its check. No time is asserted."""

import importlib.util
import json
import shutil
import sys
from pathlib import Path

import pytest
from jobs import run_command

FOLDER = Path(__file__).parents[2] / "examples/benchmarks"
BENCHMARKS = [sys.executable, FOLDER]

NEW_FAMILY = """
from forms import Job, form
from timing import on_all

import pgas


@form("sum, by {answer}", Job(mpi=False), answer=[2, 3, 2.0])
async def total(bench, answer):
    bench.expected = 2
    yield on_all("pgas", lambda: pgas.reduce_all(1))
    yield on_all("a guess", lambda: answer if bench.me else 2)
"""


def quick_run(tmp_path, *options, command=BENCHMARKS):
    saved = tmp_path / "results.json"
    finished = run_command([*command, "--quick", "--json", saved, *options], deadline=180)
    rows = json.loads(saved.read_text())["rows"]
    return finished, {(row["transport"], f"{row['family']}: {row['name']}"): row for row in rows}


def test_a_quick_run_measures_every_row(tmp_path):
    listed = run_command([*BENCHMARKS, "--quick", "--section", "all", "--list"]).succeeded().stdout
    finished, rows = quick_run(tmp_path, "--section", "all", "--no-mpi")
    assert finished.status == 0, finished.stderr

    assert {name for _, name in rows} == {line.split(None, 1)[1] for line in listed.splitlines()}
    assert all(row["figures"] or row["times"]["pgas"] > 0 for row in rows.values())
    assert rows["shm", "transfers: rput, 8 B"]["ratio"] is None


@pytest.mark.skipif(not importlib.util.find_spec("mpi4py"), reason="needs mpi4py")
def test_every_wide_row_has_a_peer_that_gives_the_same_result(tmp_path):
    finished, rows = quick_run(tmp_path, "--transport", "shm")
    if "Timing pgas alone" in finished.stderr:
        pytest.skip("needs an MPI library")
    assert finished.status == 0, finished.stderr
    assert all(row["ratio"] > 0 for row in rows.values())
    assert "geometric mean" in finished.stdout


def test_a_new_family_is_found_and_its_wrong_result_fails_that_row_alone(tmp_path):
    shutil.copytree(FOLDER.parent, tmp_path / "examples")
    (tmp_path / "examples/benchmarks/families/new.py").write_text(NEW_FAMILY)
    command = [sys.executable, tmp_path / "examples/benchmarks"]
    options = "--only", "^new:", "--transport", "shm", "--stats"
    finished, rows = quick_run(tmp_path, *options, command=command)

    assert finished.status == 1
    assert "FAILED on shm, new: sum, by 3" in finished.stderr
    assert "a guess gave a wrong result on rank 1" in finished.stderr
    assert [name for _, name in rows] == ["new: sum, by 2", "new: sum, by 2.0"]
    assert all(row["peer"] == "a guess" and row["stats_ratio"] > 0 for row in rows.values())


@pytest.mark.parametrize(
    ("only", "complaint"),
    [("rputt", "no row of wide on shm or tcp matches 'rputt'"), ("(", "not a regular expression")],
)
def test_a_bad_filter_is_refused(only, complaint):
    finished = run_command([*BENCHMARKS, "--only", only])
    assert finished.status == 2
    assert complaint in finished.stderr
