"""The project's own programs and tests run clean under the checker."""

import re
import sys
from pathlib import Path

import pytest
from jobs import PGAS_RUN, run_command

ROOT = Path(__file__).parents[2]

EXAMPLES = "examples/test_examples.py::test_each_example_passes_its_own_checks"

# For each seed: a transport, and pytest's arguments for some tests that are correct programs.
RUNS = {
    1: ("shm", f"--spmd-ranks 3 {EXAMPLES} routing/test_dist_map.py"),
    2: ("mixed", "test_soak.py::test_random_operations_agree_with_a_serial_model"),
    3: ("tcp", f"--spmd-ranks 3 {EXAMPLES} routing/test_route.py"),
    4: ("shm", "arrays/test_halos.py arrays/test_views.py -k not(any_layout)and(not(any_key))"),
}


@pytest.mark.parametrize("seed", RUNS)
def test_correct_tests_pass(seed):
    transport, tests = RUNS[seed]
    options = "--spmd-check", "--spmd-transport", transport
    command = [sys.executable, "-mpytest", "-qx", *options, *tests.split()]
    job = run_command(command, cwd=ROOT / "tests", env={"PGAS_SEED": seed, "SOAK_ROUNDS": 1})
    assert job.status == 0, job.stdout


def test_the_tutorial_prints_what_it_shows(tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text()
    for program, name in re.findall(r"```python\n(# (\w+\.py)\n.*?)```", page, re.DOTALL):
        (tmp_path / name).write_text(program)
    runs = re.findall(r"^\$ pgas-run (.*)\n((?:[^$`].*\n)*)", page, re.MULTILINE)
    assert runs
    for seed, (arguments, shown) in enumerate(runs):
        command = [*PGAS_RUN, "--check", "--seed", seed, *arguments.split()]
        assert run_command(command, cwd=tmp_path).succeeded().lines == sorted(shown.splitlines())
