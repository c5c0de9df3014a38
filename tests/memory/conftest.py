import pickle

import pytest

from pgas._async import job as jobs
from pgas._memory import space
from pgas._memory.heap import new_array
from pgas._memory.sizing import heap_size, private_heap


@pytest.fixture
def open_space():
    """Makes an address space of three ranks current, without a job. Only its own heap is mapped."""

    def open_space(cap=1 << 20, *, job=1, rank=0):
        here = space.AddressSpace(job, rank, 3, {rank: private_heap(heap_size(cap, 1))})
        jobs.current().space = here
        return here

    yield open_space
    jobs.current().space = None


@pytest.fixture
def here(open_space):
    return open_space()


@pytest.fixture
def remote(open_space, here):
    """A pointer to 100 doubles on rank 2, as rank 0 receives it."""
    open_space(rank=2)
    message = pickle.dumps(new_array(100))
    jobs.current().space = here
    return pickle.loads(message)
