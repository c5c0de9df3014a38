"""The examples give the same answers whatever starts them."""

from functools import cache

import pytest
from clusters import EXAMPLES, thorough
from jobs import PGAS_RUN, run_command

RANKS = 4
ARGUMENTS = {
    "completions_tour": "",
    "conjugate_gradient": "--size 5000",
    "heat": "--size 64 --steps 100",
    "kmers": "--reads 2000",
    "sample_sort": "--keys 200000",
    "work_queue": "--limit 100000",
}


@cache
def answer_under_pgas_run(name):
    command = [*PGAS_RUN, "-n", RANKS, EXAMPLES / f"{name}.py", *ARGUMENTS[name].split()]
    answer = run_command(command).succeeded().stdout
    assert "\nok: " in answer
    return answer


@thorough
@pytest.mark.parametrize("where", ["one-host", "two-hosts"])
@pytest.mark.parametrize("name", ARGUMENTS)
def test_an_example_answers_as_it_does_under_pgas_run(cluster, launch, name, where):
    options = {"hosts": cluster.two_hosts()} if where == "two-hosts" else {}
    done = launch(EXAMPLES / f"{name}.py", RANKS, *ARGUMENTS[name].split(), **options)
    assert done.succeeded().stdout == answer_under_pgas_run(name)
