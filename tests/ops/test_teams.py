"""Teams: their members, attributes, travels and ends."""

import numpy as np
import pytest

import pgas
from pgas import Attr

everywhere = pytest.mark.spmd(ranks=5, transports=["shm", "tcp", "mixed"])


@everywhere
async def test_the_world_and_the_local_team_know_their_members():
    me, world, local = pgas.rank_me(), pgas.world(), pgas.local_team()
    pointers = await pgas.all_gather(pgas.new_array(1))
    assert (world.rank_me(), world.rank_n(), list(world)) == (me, 5, [0, 1, 2, 3, 4])
    assert list(local) == [pointer.where() for pointer in pointers if pointer.is_local()]
    assert await pgas.all_gather(me, team=local) == list(local)
    assert await pgas.reduce_all(1, team=local) == local.rank_n()
    assert local[local.rank_me()] == world.from_world(me) == me


@everywhere
async def test_split_groups_by_color_and_orders_by_key():
    me = pgas.rank_me()
    team = await pgas.world().split(None if me == 2 else ("even", "odd")[me % 2], key=-me)
    if me == 2:
        assert team is None
    else:
        members = [[4, 0], [3, 1]][me % 2]
        assert [team[0], team[1]] == await pgas.all_gather(me, team=team) == members
        assert [team.from_world(rank) for rank in (*members, 2)] == [0, 1, None]
        assert await pgas.broadcast(me, 1, team=team) == members[1]
        assert await pgas.rpc(0, pgas.rank_me, team=team) == members[0]
        assert list(await team.split(0)) == members
        assert list(await team.split(me)) == [me]
    assert await pgas.reduce_all(1, team=await pgas.world().dup()) == 5


@everywhere
async def test_attrs_say_whether_ranks_are_the_worlds_and_memory_is_shared():
    world, local = pgas.world(), pgas.local_team()
    shared = Attr.SHARED_MEMORY if local.rank_n() == 5 else Attr(0)
    turned = await world.split(0, -pgas.rank_me())
    assert world.attrs == (await (await world.dup()).dup()).attrs == Attr.WORLD_RANKS | shared
    assert turned.attrs == (await turned.dup()).attrs == shared
    assert local.attrs == (await world.split(pgas.rank_me())).attrs == Attr.SHARED_MEMORY


@everywhere
async def test_a_team_arrives_as_the_targets_own_and_only_at_its_members():
    me = pgas.rank_me()
    team = await pgas.world().split(me % 2)
    assert await pgas.rpc(0, lambda: team.rank_me(), team=team) == 0
    assert await pgas.rpc(1, lambda same: same, team, team=team) is team
    assert await pgas.broadcast(pgas.world()) is pgas.world()
    with pytest.raises(ValueError, match="not one of its members"):
        await pgas.rpc(1 - me % 2, id, team)


@pytest.mark.spmd(ranks=2, transports=["shm", "tcp"])
async def test_destroying_a_team_finishes_its_collectives_and_frees_its_memory():
    from pgas._memory import space

    await pgas.quiesce()
    used = space.current()._reserved.used
    for _ in range(20):
        team = await pgas.world().dup()
        total = pgas.reduce_all(np.ones(1000), team=team)
        team.destroy()
        assert (await total == 2).all()
    await pgas.quiesce()
    await pgas.until(lambda: space.current()._reserved.used == used)
    for use in team.destroy, team.dup, lambda: pgas.barrier(team=team):
        with pytest.raises(ValueError, match="destroyed"):
            use()
    with pytest.raises(ValueError, match="destroyed"):
        pgas.rpc(0, id, team)


@pytest.mark.spmd(ranks=2)
async def test_mistakes_with_teams_are_refused():
    world = pgas.world()
    for error, words, call in [
        (ValueError, "no rank 2 in a team of 2", lambda: world[2]),
        (ValueError, "no rank -1", lambda: world.from_world(-1)),
        (ValueError, "no rank 2 in a team of 2", lambda: pgas.rpc(2, int, team=world)),
        (ValueError, "lasts as long as the job", world.destroy),
        (ValueError, "lasts as long as the job", pgas.local_team().destroy),
        (TypeError, "hashable color", lambda: world.split([])),
        (TypeError, "number as its key", lambda: world.split(0, "a")),
        (TypeError, "not constructed directly", pgas.Team),
        (TypeError, "`await` missing", lambda: pgas.barrier(team=pgas.make_future())),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert repr(world) == f"<pgas.Team: the world team, member {pgas.rank_me()} of 2>"
    assert list(await world.dup()) == [0, 1]


def test_a_team_does_not_outlive_its_job():
    async def keep():
        return pgas.world()

    async def reuse(old):
        with pytest.raises(ValueError, match="whose job has ended"):
            pgas.barrier(team=old)

    pgas.run(reuse, pgas.run(keep))
    with pytest.raises(pgas.ProgressError, match="needs an open job"):
        pgas.world()
