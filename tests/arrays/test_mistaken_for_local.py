"""Code that takes a distributed array for a numpy one is refused, not given a wrong answer."""

import copy

import numpy as np
import pytest

import pgas

pytestmark = pytest.mark.spmd(ranks=2)


async def test_elements_are_not_compared_or_tested_without_a_get():
    a = await pgas.DistArray.allocate(4)
    for mistake in (
        lambda: a[a == 0],
        lambda: a[0] != np.float64(0),
        lambda: a[0] == a[1],
        lambda: a == np.zeros(4),
        lambda: bool(a[0]),
    ):
        with pytest.raises(TypeError, match=r"not local data; `await pgas\.rget"):
            mistake()


async def test_an_array_is_still_found_in_lists_and_dicts():
    a, b = await pgas.DistArray.allocate(4), await pgas.DistArray.allocate(4)
    assert [None, a, b].index(b) == 2
    assert {a: "a", b: "b"}[b] == "b"


async def test_a_copy_is_never_the_same_array():
    a = await pgas.DistArray.allocate(4)
    for duplicate in copy.copy, copy.deepcopy:
        with pytest.raises(TypeError, match="redistribute"):
            duplicate(a)


async def test_one_members_mask_is_refused_on_all():
    block = np.ma.masked_array([1, 2], [False, pgas.rank_me() == 1])
    with pytest.raises(TypeError, match="from_local would lose the mask"):
        await pgas.DistArray.from_local(block)
