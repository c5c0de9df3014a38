"""Distributed arrays with known contents, and drawing their layouts."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy_cases import seeded

import pgas


@st.composite
def layouts(draw, ranks):
    """Arguments of `allocate`. Often ranks outnumber rows, or halos are wider than blocks."""
    ndim = draw(st.integers(1, 3))

    def each(values):
        return draw(st.tuples(*[values] * ndim))

    grid = [1] * ndim
    for factor in (2, 2) if ranks == 4 else (ranks,):
        grid[draw(st.integers(0, ndim - 1))] *= factor
    return {
        "shape": each(st.sampled_from([5, 7, 4, 3, 2, 1, 0])),
        "grid": tuple(grid),
        "halo": each(st.sampled_from([1, 0, 2, 4])),
        "periodic": each(st.booleans()),
    }


async def drawn(strategy, examples, team=None):
    """The same examples on every member, for collective calls, in which hypothesis can't shrink."""
    found = []
    if (team or pgas.world()).rank_me() == 0:
        seeded(examples)(given(strategy)(lambda example: found.append(example)))()
    return await pgas.broadcast(found, team=team)


def numbered(shape, dtype=np.int64):
    return np.arange(1, np.prod(shape, dtype=int) + 1).reshape(shape).astype(dtype)


async def holding(whole, team=None, **layout):
    """An array with the elements of `whole`, which every member may use at once."""
    layout.pop("shape", None)
    a = await pgas.DistArray.allocate(whole.shape, whole.dtype, team=team, **layout)
    a.local()[...] = whole[a.region()]
    await pgas.barrier(team=team)
    return a


def assert_same(found, expected, note=""):
    if isinstance(found, np.ndarray):
        found = np.asarray(found)  # Under the checker, `local()` gives a subclass.
    assert type(found) is type(expected), note
    np.testing.assert_array_equal(found, expected, str(note), strict=True)


everywhere = {"transports": ["shm", "tcp"]}
