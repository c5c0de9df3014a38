"""Distributed objects."""

import pytest

import pgas

pytestmark = pytest.mark.spmd(ranks=3, transports=["shm", "tcp", "mixed"])


async def test_fetch_copies_each_members_value():
    me = pgas.rank_me()
    turned = await pgas.world().split(0, -me)
    plain, other = pgas.DistObject([me]), pgas.DistObject(me, turned)
    assert [await plain.fetch(rank) for rank in range(3)] == [[0], [1], [2]]
    assert [await other.fetch(rank) for rank in range(3)] == [2, 1, 0]
    assert await plain.fetch(me) is not plain.value
    assert (plain.team, other.team) == (pgas.world(), turned)
    assert repr(plain) == f"<pgas.DistObject 0 of the world team, holding [{me}]>"


async def test_it_arrives_as_the_targets_own_however_it_is_nested():
    me = pgas.rank_me()
    count = pgas.DistObject(0)

    def bump(nest):
        assert nest["in"][0] is count
        count.value += 1 + me

    await pgas.rpc((me + 1) % 3, bump, {"in": [count]})
    assert await pgas.all_gather(count) == [count] * 3
    assert count.value == 1 + (me - 1) % 3


async def test_a_call_waits_for_the_construction_and_lets_others_pass():
    go = pgas.DistObject(pgas.Promise())
    if pgas.rank_me() == 2:
        await go.value.get_future()
    late = pgas.DistObject(pgas.rank_me())
    if pgas.rank_me() == 0:
        fetched = late.fetch(2)
        await pgas.rpc(2, int)
        assert not fetched.ready()
        pgas.rpc_ff(2, lambda: go.value.fulfill_anonymous())
        assert await fetched == 2


async def test_sibling_teams_name_their_objects_apart():
    me = pgas.rank_me()
    team = await pgas.world().split(me == 2)
    objects = [pgas.DistObject((me, i), team) for i in range(1 + (me == 2))]
    everyones = pgas.DistObject(me)
    assert await objects[0].fetch(0) == (team[0], 0)
    assert await everyones.fetch(2) == 2


async def test_destroy_is_local_and_immediate():
    shared = pgas.DistObject("here")
    if pgas.rank_me() == 1:
        shared.destroy()
        for use in shared.destroy, lambda: shared.value, lambda: shared.fetch(0):
            with pytest.raises(ValueError, match="has been destroyed"):
                use()
    await pgas.barrier()
    if pgas.rank_me() != 1:
        with pytest.raises(ValueError, match="destroyed on rank 1"):
            await shared.fetch(1)
        assert await shared.fetch(0) == "here"
        with pytest.raises(ValueError, match="no rank 3 in a team of 3"):
            shared.fetch(3)


async def test_a_rank_outside_its_team_refuses_it_instead_of_waiting():
    half = await pgas.world().split(pgas.rank_me() == 2)
    if pgas.rank_me() != 2:
        for private in pgas.DistObject(0, half), await half.dup():
            with pytest.raises(ValueError, match=r"rank 2 was sent .* not one of its members"):
                await pgas.rpc(2, repr, private)
    await pgas.barrier()


async def test_a_call_fails_if_its_target_leaves_without_the_construction(monkeypatch):
    monkeypatch.setattr("pgas._ops.quiescence._LONELY_GRACE", 0.01)
    if pgas.rank_me() == 0:
        with pytest.raises(ValueError, match="rank 1 left the job without constructing"):
            await pgas.DistObject(0).fetch(1)
