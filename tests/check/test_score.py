"""The checker finds each race of `race_cases`, and raises no alarm in the other programs."""

import pytest
from race_cases import CASES, World

import pgas
from pgas._async import job


async def verdict(case):
    """The races that any rank found. They are collected, since the first would end the job."""
    races = []
    job.current().observer.rank.on_race = races.append
    world = await World.make()
    try:
        await case.program(world)
    except AssertionError as wrong:
        races.append(f"a wrong answer: {wrong}")
    except pgas.EpochError as refusal:  # On one node, NOCHECK can see that it is broken.
        races.append(refusal)
    await pgas.quiesce()
    await world.win.free()
    return [race for found in await pgas.all_gather(list(map(str, races))) for race in found]


@pytest.mark.parametrize("kind", ["conflict", "sync", "atomic", "hybrid"])
@pytest.mark.spmd(ranks=3, transports=["shm", "tcp", "mixed"], check=True, seed=1)
async def test_every_race_is_found_and_nothing_else(kind):
    verdicts = {case: await verdict(case) for case in CASES if case.kind == kind}
    assert {case.name: races for case, races in verdicts.items() if races and not case.racy} == {}
    assert [case.name for case, races in verdicts.items() if case.racy and not races] == []
