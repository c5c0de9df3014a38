"""The benchmark's pgas side works. MPI stays out of it, and no time is asserted."""

import sys
from pathlib import Path

from jobs import run_command

BENCHMARKS = [sys.executable, Path(__file__).parents[2] / "examples/benchmarks", "--no-mpi"]


def cells_by_row(markdown):
    rows = {}
    for line in markdown.splitlines():
        name, *cells = (cell.strip() for cell in line.strip("|").split("|"))
        if name == "row":
            titles = cells
        elif cells and not name.startswith("-"):
            rows[name] = dict(zip(titles, cells, strict=True))
    return rows


def test_a_quick_run_measures_every_row():
    listed = run_command([*BENCHMARKS, "--quick", "--list"]).succeeded().stdout
    finished = run_command([*BENCHMARKS, "--quick", "*"], deadline=180)
    assert finished.status == 0, finished.stderr

    rows = cells_by_row(finished.stdout)
    assert set(rows) == {line.split()[1] for line in listed.splitlines()}
    assert all(cells.get("pgas") or cells["start-up"] for cells in rows.values())
    assert rows["shm-put"]["ratio"] == ""
    assert float(rows["shm-scatter"]["ratio"]) > 0
    assert rows["idle-fence"]["pgas"] == "0 messages"


def test_an_unknown_row_is_refused_with_the_choices():
    finished = run_command([*BENCHMARKS, "shm-putt"])
    assert finished.status == 2
    assert "no row matches 'shm-putt'; see --list, or name a group: latency," in finished.stderr
