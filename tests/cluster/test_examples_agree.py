"""The examples give the same answers whatever starts them."""

from functools import cache

import pytest
from clusters import EXAMPLES, thorough
from jobs import PGAS_RUN, run_command

RANKS = 4
ARGUMENTS = {
    "completions_tour": "",
    "conjugate_gradient": "--size 40",
    "heat": "--size 32 --steps 20",
    "kmers": "--reads 500",
    "sample_sort": "--keys 200000",
    "work_queue": "--limit 20000",
}


def answer_of(done):
    """Standard error is left out: on a busy machine, the examples report their progress there."""
    assert done.status == 0, done.stderr
    assert "\nok: " in done.stdout
    return done.stdout


@cache
def answer_under_pgas_run(name):
    command = [*PGAS_RUN, "-n", RANKS, EXAMPLES / f"{name}.py", *ARGUMENTS[name].split()]
    return answer_of(run_command(command))


@thorough
@pytest.mark.parametrize("where", ["one-host", "two-hosts"])
@pytest.mark.parametrize("name", ARGUMENTS)
def test_an_example_answers_as_it_does_under_pgas_run(cluster, launch, name, where):
    options = {"hosts": cluster.two_hosts()} if where == "two-hosts" else {}
    done = launch(EXAMPLES / f"{name}.py", RANKS, *ARGUMENTS[name].split(), **options)
    assert answer_of(done) == answer_under_pgas_run(name)
