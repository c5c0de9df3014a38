"""Markers and helpers for tests in which every rank works on memory of its own at each owner."""

import numpy as np
import pytest

import pgas

alone = pytest.mark.spmd(ranks=1)
everywhere = pytest.mark.spmd(ranks=3, transports="mixed")
"""The smallest job with every kind of target: oneself, the same node, and another node."""


def in_every_job(test):
    """Run `test` on 1 to 5 ranks, on each transport."""
    return pytest.mark.spmd(ranks=[1, 2, 5], transports=["shm", "tcp", "mixed"])(test)


def ranks():
    return range(pgas.rank_n())


def right():
    return (pgas.rank_me() + 1) % pgas.rank_n()


def _allocate(data, dtype):
    p = pgas.new_array(len(data) // dtype.itemsize, dtype)
    p.cast(np.uint8).local()[:] = np.frombuffer(data, np.uint8)
    return p


def array_on(rank, values):
    """A future of a pointer to a copy of `values` on `rank`, made without any transfer."""
    values = np.asarray(values)
    return pgas.rpc(rank, _allocate, values.tobytes(), values.dtype)


async def arrays_on_each(values):
    return await pgas.when_all(*(array_on(rank, values) for rank in ranks()))


def contents(p):
    """A future of what the owner of `p` sees there, read without any transfer."""
    data = pgas.rpc(p.where(), lambda: p.cast(np.uint8).local().tobytes())
    return data.then(lambda data: np.frombuffer(data, p.dtype))


async def listed(p):
    return (await contents(p)).tolist()


def finish_unnoticed(p):
    """Let earlier operations on the owner of `p` finish, by internal progress alone."""
    for _ in range(2):  # The first answer may overtake the acknowledgements of its own poll.
        pgas.fence()
        pgas.rget(p[:0], cx=pgas.source_cx.as_blocking())
