"""Members that disagree get `CollectiveMismatch`, and never hang."""

import re

import numpy as np
import pytest
from jobs import run_job

import pgas

everywhere = pytest.mark.spmd(ranks=3, transports=["shm", "tcp", "mixed"])

SMALL, LARGE = np.ones(2), np.ones(20_000)
SITE = r" \(test_mismatch.py:\d+\)"

DISAGREEMENTS = [
    # What rank 0 does; what the others do; and how each is described.
    (lambda t: pgas.barrier(team=t), lambda t: pgas.reduce_all(1, team=t), "barrier", "reduce_all"),
    (lambda t: pgas.barrier(team=t), lambda t: pgas.gather(1, team=t), "barrier", "gather"),
    (lambda t: pgas.scan(1, team=t), lambda t: t.dup(), "scan", "dup"),
    (
        lambda t: pgas.broadcast(1, 0, team=t),
        lambda t: pgas.broadcast(1, 1, team=t),
        "root 0",
        "root 1",
    ),
    (
        lambda t: pgas.broadcast(1, 1, team=t),
        lambda t: pgas.broadcast(1, 0, team=t),
        "root 1",
        "root 0",
    ),
    (
        lambda t: pgas.broadcast(LARGE, team=t),
        lambda t: pgas.gather(LARGE, team=t),
        "broadcast",
        "gather",
    ),
    (
        lambda t: pgas.reduce_all(1, min, team=t),
        lambda t: pgas.reduce_all(1, max, team=t),
        "minimum",
        "maximum",
    ),
    *(
        (
            lambda t, a=a: pgas.reduce_all(a, team=t),
            lambda t, b=b: pgas.reduce_all(b, team=t),
            *words,
        )
        for a, b, *words in [
            (SMALL, SMALL.astype(int), "float64", "int64"),
            (SMALL, SMALL.reshape(2, 1), r"\(2,\)", r"\(2, 1\)"),
            (SMALL, LARGE, r"\(2,\)", r"\(20000,\)"),
            (LARGE[1:], LARGE, r"\(19999,\)", r"\(20000,\)"),
        ]
    ),
]


async def mismatch_of(team, futures):
    """The message that this member gets, from one of `futures` or else from its next barrier."""
    with pytest.raises(pgas.CollectiveMismatch) as caught:  # noqa: PT012
        await pgas.when_all(*futures)
        await pgas.barrier(team=team)
    return str(caught.value)


@everywhere
async def test_every_member_hears_what_each_side_did_and_where():
    teams = [await pgas.world().dup() for _ in DISAGREEMENTS]
    side = min(pgas.rank_me(), 1)
    futures = [case[side](team) for case, team in zip(DISAGREEMENTS, teams, strict=True)]
    for (_, _, first, second), team, future in zip(DISAGREEMENTS, teams, futures, strict=True):
        message = await mismatch_of(team, [future])
        sides = f".*{first}.* on rank 0{SITE} but .*{second}.* on rank [12]{SITE}"
        assert re.fullmatch(rf"collective 1 of the team of ranks \[0, 1, 2\] is {sides}", message)
        with pytest.raises(pgas.CollectiveMismatch):
            await pgas.barrier(team=team)
    assert await pgas.reduce_all(1) == 3


@everywhere
async def test_collectives_before_the_mismatch_still_finish():
    team = await pgas.world().dup()
    before = pgas.reduce_all(LARGE, team=team)
    wrong = pgas.reduce_all(SMALL[: pgas.rank_me()], team=team)
    assert "collective 2 of" in await mismatch_of(team, [wrong])
    assert (await before == 3).all()


@pytest.mark.spmd(ranks=2, transports=["shm", "tcp"])
async def test_a_member_that_has_run_far_ahead_is_found_out():
    team = await pgas.world().dup()
    if pgas.rank_me():
        futures = [pgas.barrier(team=team)]
    else:
        futures = [pgas.broadcast(i, team=team) for i in range(50)]
    assert "but barrier on rank 1" in await mismatch_of(team, futures)


@pytest.mark.spmd(ranks=2, transports=["shm", "tcp"])
async def test_a_member_that_is_merely_late_is_no_mismatch():
    told = pgas.DistObject(pgas.Promise())
    if pgas.rank_me():
        await told.value.get_future()
    future = pgas.broadcast("late", 1)
    if not pgas.rank_me():
        sent = pgas.stats()["messages_sent"]
        await pgas.until(lambda: pgas.stats()["messages_sent"] > sent)  # It has asked.
        pgas.rpc_ff(1, lambda told: told.value.fulfill_anonymous(), told)
    assert await future == "late"


WAITS = "me and await pgas.barrier(team=team)"
LEFT = "leaving the job on rank 0 but "
DUP = "await pgas.world().dup()"


@pytest.mark.parametrize(
    ("transport", "team", "body", "sides"),
    [
        ("shm", "None", WAITS, LEFT + "barrier"),
        ("tcp", "None", WAITS, LEFT + "barrier"),
        ("shm", DUP, WAITS, LEFT + "barrier"),
        ("tcp", DUP, "me and await pgas.gather(1, team=team)", LEFT + "gather with root 0"),
        ("shm", DUP, WAITS + " if me else team.destroy()", "the team on rank 0 but barrier"),
        ("tcp", "None", "await pgas.broadcast(1, me)", "(prog.py:6) but broadcast with root 1"),
    ],
    ids=["left", "left-tcp", "left-team", "never-gathered", "destroyed", "two-roots"],
)
def test_a_mismatch_ends_the_job_at_the_latest_on_leaving(transport, team, body, sides):
    program = f"""
        import pgas

        async def main():
            me, team = pgas.rank_me(), {team}
            {body}

        pgas.run(main)
    """
    job = run_job(program, 2, "--transport", transport, deadline=30)
    assert job.status == 1
    assert job.stderr.count("pgas.CollectiveMismatch: collective 1 of") == 1
    assert f"{sides} on rank 1 (prog.py:6)" in job.stderr
