import gc
import mmap
import pickle
import resource
import weakref
from pathlib import Path

import numpy as np
import pytest
from numpy_cases import DTYPES, raw

from pgas import (
    GlobalPtr,
    NullPointerError,
    ProgressError,
    SharedHeapError,
    delete,
    new_array,
    to_global_ptr,
)
from pgas._async import job
from pgas._memory import space
from pgas._memory.sizing import RESERVED, heap_size, private_heap

MIB, GIB = 1 << 20, 1 << 30


def statm(field):
    return int(Path("/proc/self/statm").read_text().split()[field]) * mmap.PAGESIZE


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_new_array_is_zeroed_and_aligned_even_where_memory_is_reused(here, dtype):
    old = new_array(1000, np.uint8)
    old.local()[:] = 255
    delete(old)
    array = new_array(np.int32(5), dtype).local()
    assert (array.shape, array.dtype, array.ctypes.data % 64) == ((5,), dtype, 0)
    assert not any(raw(array))


def test_empty_allocations_are_distinct_and_not_null(here):
    p, q = new_array(0), new_array(0)
    assert p != q
    assert (p.is_null(), p.count, p.local().shape) == (False, 0, (0,))
    assert to_global_ptr(p.local()) == p
    delete(p)


def test_a_huge_array_is_sparse(open_space):
    open_space(9 * GIB)
    before = statm(1)
    p = new_array(8 * GIB, np.uint8)
    p[-1].local()[0] = 7
    assert p[[0, 2**33 - 1]]._layout.offsets().tolist() == [RESERVED, RESERVED + 2**33 - 1]
    delete(p)
    assert new_array(8 * GIB, np.uint8).local()[-1] == 0
    assert statm(1) - before < 32 * MIB


def test_the_whole_cap_is_the_users_whatever_the_library_reserves(here):
    assert here.reserve(RESERVED) == 0
    assert here.reserve(1) is None
    assert new_array(MIB, np.uint8).count == MIB


def test_reserved_memory_is_zeroed_and_aligned(here):
    first, second = here.reserve(8), here.reserve(8)
    assert (first, second) == (0, 128)
    here.own.memory[second] = 1
    here.release(second)
    with pytest.raises(ValueError, match="offset 128 is not reserved"):
        here.release(second)
    assert here.own.memory[here.reserve(8)] == 0


def test_a_full_heap_gives_the_request_the_use_the_cap_and_the_flag(here):
    blocks = [new_array(MIB // 4, np.uint8) for _ in range(3)]
    with pytest.raises(SharedHeapError, match=r"\(512 KiB\).* 768 KiB of its 1 MiB .*--heap-size"):
        new_array(MIB // 16)
    delete(blocks[0])
    with pytest.raises(SharedHeapError, match="largest free block has 256 KiB"):
        new_array(MIB // 16)
    with pytest.raises(SharedHeapError):
        new_array(10**400)
    delete(blocks[1])
    assert new_array(MIB // 16).count == MIB // 16


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        ((-1,), ValueError, "count of 0 or more, not -1"),
        ((2.0,), TypeError, "integer count, not 2.0"),
        (([2, 3],), TypeError, r"a tuple as a shape, not the list \[2, 3\]"),
        (((-2, -3),), ValueError, "length of 0 or more, not -2"),
        ((1, object), TypeError, "dtype object"),
        ((1, [("a", object)]), TypeError, "one process's objects"),
        ((1, str), TypeError, "needs a length"),
        ((1, ("f8", (3,))), TypeError, "sub-array dtype"),
    ],
)
def test_a_refused_new_array_takes_nothing(here, args, error, message):
    with pytest.raises(error, match=message):
        new_array(*args)
    assert here.allocator.used == 0


def test_a_double_delete_is_seen_even_if_the_address_is_in_use_again(here):
    stale = new_array(4)
    delete(stale)
    fresh = new_array(4)
    assert fresh == stale
    with pytest.raises(ValueError, match="already deleted"):
        delete(stale)
    delete(pickle.loads(pickle.dumps(fresh)).cast(np.uint8))


def test_delete_takes_only_what_new_array_gave_this_rank(here, remote):
    p = new_array(8)
    for wrong, error, message in [
        (GlobalPtr.null, NullPointerError, "delete was given a null pointer"),
        (remote, ValueError, "rank 0 cannot delete an allocation of rank 2"),
        (p + 8, ValueError, "64 bytes into its allocation"),
        (p[1:], TypeError, "not its whole allocation"),
        (p.local(), TypeError, "not ndarray"),
        (here.attach(np.zeros(2)), ValueError, "attached array"),
    ]:
        with pytest.raises(error, match=message):
            delete(wrong)
    assert here.allocator.used == 64


def test_to_global_ptr_finds_the_allocation(here):
    new_array(3)
    p = new_array(12)
    q = to_global_ptr(p.local().reshape(3, 4)[1:, 2])
    assert (q, q.count, q - p) == (p + 6, 6, 6)
    assert to_global_ptr(p.local().view(np.int32)) == p.cast(np.int32)
    with pytest.raises(ValueError, match="outside the shared heap of rank 0"):
        to_global_ptr(p.local().copy())
    with pytest.raises(TypeError, match="not list"):
        to_global_ptr([1.0])
    delete(to_global_ptr(p.local()))
    with pytest.raises(ValueError, match="is deleted"):
        to_global_ptr(p.local())


def test_an_array_outlives_its_job_and_then_the_heap_is_unmapped(here):
    p = new_array(4)
    array, mapping = p.local(), weakref.ref(here.own.memory.base.obj)
    here.close()
    job.current().space = None
    array += 1
    assert array.tolist() == [1] * 4
    assert not p.is_local()
    for call in (p.local, lambda: delete(p), lambda: new_array(1), lambda: to_global_ptr(p)):
        with pytest.raises(ProgressError, match="needs an open job"):
            call()
    del array
    gc.collect(0)
    assert mapping() is None


def test_a_node_mate_stores_through_its_own_mapping(monkeypatch):
    heaps = {rank: mmap.mmap(-1, heap_size(MIB, 2)) for rank in range(2)}
    monkeypatch.setattr(job.current(), "space", space.AddressSpace(1, 0, 2, heaps))
    p = new_array(2)
    job.current().space = space.AddressSpace(1, 1, 2, heaps)
    pickle.loads(pickle.dumps(p)).local()[:] = 5
    assert p.local().tolist() == [5, 5]
    assert new_array(7)._offset == p._offset


@pytest.mark.parametrize("shape", [(2, 3), (), (0,)])
def test_an_attached_array_is_local_on_its_owner_until_detached(open_space, here, shape):
    array = np.zeros(shape, "M8[s]")
    p = here.attach(array)
    p.local()[:] = 5
    assert p.count == array.size
    assert (array.view(np.int64) == 5).all()
    message = pickle.dumps(p)
    open_space(rank=1)
    assert not pickle.loads(message).is_local()
    job.current().space = here
    here.detach(p._region)
    assert here.attach(array) != p
    for call in (p.local, pickle.loads(message).local):
        with pytest.raises(ValueError, match="array that rank 0 has detached"):
            call()


def test_attach_refuses_what_it_cannot_use(here):
    for wrong, error, message in [
        (np.zeros(4)[::2], ValueError, "C-contiguous"),
        (np.frombuffer(bytes(8)), ValueError, "writable"),
        (np.zeros(1, object), TypeError, "dtype object"),
        ([1], TypeError, "not list"),
    ]:
        with pytest.raises(error, match=message):
            here.attach(wrong)
    assert not here.attached


@pytest.fixture
def limits(monkeypatch):
    limits = {}
    monkeypatch.setattr(
        resource, "getrlimit", lambda kind: (limits.get(kind, resource.RLIM_INFINITY),) * 2
    )
    return limits


def test_a_requested_cap_is_rounded_up_to_a_page(limits):
    assert heap_size(MIB + 1, 4) == RESERVED + MIB + mmap.PAGESIZE


def test_all_heaps_fit_under_ulimit_v(limits):
    limits[resource.RLIMIT_AS] = statm(0) + GIB
    assert 100 * MIB < heap_size(None, 4) < 150 * MIB
    assert heap_size(200 * MIB, 4) == RESERVED + 200 * MIB
    with pytest.raises(SharedHeapError, match=r"asks for 256 MiB.*`ulimit -v`.* 4 heaps"):
        heap_size(256 * MIB, 4)
    with pytest.raises(SharedHeapError, match=r"`ulimit -v`.* leaves no room"):
        heap_size(None, 64)


def test_a_heap_fits_under_ulimit_f(limits):
    limits[resource.RLIMIT_FSIZE] = 64 * MIB + 5
    assert heap_size(None, 2) == 64 * MIB
    with pytest.raises(SharedHeapError, match=r"`ulimit -f` of 64 MiB leaves room for 48 MiB"):
        heap_size(64 * MIB, 2)


def test_an_impossible_heap_is_a_shared_heap_error(limits):
    with pytest.raises(SharedHeapError, match="the address space"):
        heap_size(2**50, 1)
    with pytest.raises(SharedHeapError, match=r"refused to map.*--heap-size"):
        private_heap(2**62)
