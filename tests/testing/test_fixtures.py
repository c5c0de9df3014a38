"""Fixtures that run on the ranks, pytest's own and the user's, and tests under Hypothesis."""

import logging
import os
import warnings

import pytest
import trio
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import pgas

pytestmark = pytest.mark.spmd

EVENTS = []


@pgas.fixture(params=[2, 3])
def array(request):
    EVENTS.append("array")
    pointer = pgas.new_array(request.param)
    yield pointer
    pgas.delete(pointer)
    assert EVENTS == ["array", "pointers", "test", "pointers gone"]
    EVENTS.clear()


@pgas.fixture
async def pointers(array, tmp_path):
    assert tmp_path.is_dir()
    EVENTS.append("pointers")
    yield await pgas.all_gather(array)
    await pgas.barrier()
    EVENTS.append("pointers gone")


@pytest.fixture
def owners(pointers):
    return [pointer.where() for pointer in pointers]


async def test_a_pgas_fixture_runs_once_on_each_rank_inside_the_job(owners, array, pointers):
    assert (EVENTS, owners) == (["array", "pointers"], [0, 1])
    assert pointers[pgas.rank_me()] == array
    EVENTS.append("test")


class TestInAClass:
    @pgas.fixture(autouse=True)
    async def count(self):
        self.total = await pgas.reduce_all(1)

    async def test_an_autouse_fixture_shares_the_tests_self(self):
        assert self.total == 2

    @settings(max_examples=3, database=None)
    @given(st.integers(0, 9))
    async def test_given_works_on_a_method(self, number):
        assert await pgas.reduce_all(number) == self.total * number


@pytest.fixture
async def ticks(nursery):
    send, receive = trio.open_memory_channel(0)
    nursery.start_soon(send.send, os.getpid())
    return receive


@pytest.mark.trio
async def test_pytest_trios_fixtures_run_on_the_ranks(ticks):
    assert await ticks.receive() == os.getpid()


@pytest.mark.trio
async def test_pytest_trios_clock_is_the_ranks_clock(mock_clock):
    mock_clock.jump(3600)
    await pgas.barrier()
    assert trio.current_time() == 3600


async def test_a_clock_can_jump_by_itself(autojump_clock):
    await trio.sleep(3600)
    assert await pgas.reduce_all(1) == 2


async def test_each_rank_captures_its_own(caplog, capsys, recwarn):
    me = str(pgas.rank_me())
    caplog.set_level(logging.INFO)
    logging.getLogger("mine").info("from %s", me)
    print(me)
    warnings.warn(me, stacklevel=1)
    assert caplog.record_tuples == [("mine", logging.INFO, f"from {me}")]
    assert capsys.readouterr().out == f"{me}\n"
    assert [str(warning.message) for warning in recwarn] == [me]


async def test_descriptors_can_be_captured_too(capfdbinary):
    os.write(1, b"raw")
    assert capfdbinary.readouterr().out == b"raw"


@settings(max_examples=10, database=None)
@given(numbers=st.lists(st.integers()))
async def test_every_rank_gets_the_same_example(numbers):
    assume(len(numbers) != 1)
    assert await pgas.all_gather(numbers) == [numbers, numbers]
