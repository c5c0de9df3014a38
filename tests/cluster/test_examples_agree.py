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

pytestmark = [thorough, pytest.mark.parametrize("name", ARGUMENTS)]


@cache
def answer_under_pgas_run(name):
    command = [*PGAS_RUN, "-n", RANKS, EXAMPLES / f"{name}.py", *ARGUMENTS[name].split()]
    answer = run_command(command).succeeded().stdout
    assert "\nok: " in answer
    return answer


def assert_same_answer(launch, name, **options):
    done = launch(EXAMPLES / f"{name}.py", RANKS, *ARGUMENTS[name].split(), **options)
    assert done.succeeded().stdout == answer_under_pgas_run(name)


def test_on_one_host(launch, name):
    assert_same_answer(launch, name)


def test_on_two_hosts(cluster, name):
    assert_same_answer(cluster.srun, name, hosts=cluster.two_hosts())
