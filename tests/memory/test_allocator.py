import errno
import mmap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy_cases import seeded

from pgas._memory.allocator import Allocator

SIZE = 1 << 17
SHARING = pytest.mark.parametrize(
    "flags", [mmap.MAP_SHARED, mmap.MAP_PRIVATE], ids=["shared", "private"]
)


def resident(mapping):
    """The bytes of `mapping` that this process has in RAM."""
    with open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
        pagemap.seek(np.frombuffer(mapping, np.uint8).ctypes.data // mmap.PAGESIZE * 8)
        entries = np.frombuffer(pagemap.read(len(mapping) // mmap.PAGESIZE * 8), np.uint64)
    return int((entries >> np.uint64(63)).sum()) * mmap.PAGESIZE


@SHARING
@seeded(40)
@given(
    retained=st.sampled_from([0, 10_000, SIZE]),
    steps=st.lists(
        st.tuples(st.booleans(), st.integers(0, 200) | st.integers(0, SIZE // 3)), min_size=30
    ),
)
def test_blocks_are_zeroed_disjoint_and_refused_only_when_no_gap_fits(flags, retained, steps):
    mapping = mmap.mmap(-1, SIZE, flags)
    memory, allocator = np.frombuffer(mapping, np.uint8), Allocator(mapping, 0, SIZE, 64, retained)
    lines, live = bytearray(SIZE // 64), []

    def mark(allocation, taken):
        start, end, _ = allocation
        count = max(1, -(-(end - start) // 64))
        assert lines[start // 64 :][:count] == bytes([not taken]) * count
        lines[start // 64 : start // 64 + count] = bytes([taken]) * count

    def free(allocation):
        start, end, serial = allocation
        assert (memory[start:end] == serial % 255 + 1).all()
        assert allocator.free(allocation)
        assert not allocator.free(allocation)
        mark(allocation, False)

    for freeing, number in steps:
        if freeing and live:
            free(live.pop(number % len(live)))
        elif (allocation := allocator.allocate(number)) is None:
            assert bytes(max(1, -(-number // 64))) not in lines
        else:
            start, end, serial = allocation
            assert (start % 64, end - start) == (0, number)
            assert not memory[start:end].any()
            assert allocator.find((start + end) // 2) == allocation
            memory[start:end] = serial % 255 + 1
            mark(allocation, True)
            live.append(allocation)
        assert allocator.used == 64 * sum(lines)
    for allocation in live:
        free(allocation)
    assert allocator.allocate(SIZE)[:2] == (0, SIZE)
    assert not memory.any()


@SHARING
@pytest.mark.parametrize("block", [64, SIZE // 8])
def test_pages_are_touched_only_when_used_and_returned_beyond_the_pool(flags, block):
    mapping = mmap.mmap(-1, SIZE, flags)
    allocator = Allocator(mapping, 0, SIZE, 64, retained=SIZE // 4)
    blocks = [allocator.allocate(block) for _ in range(SIZE // block)]
    assert resident(mapping) == 0
    mapping.write(b"x" * SIZE)
    for allocation in blocks[: len(blocks) // 4]:
        allocator.free(allocation)
    assert resident(mapping) == SIZE
    for allocation in blocks[len(blocks) // 4 :]:
        allocator.free(allocation)
    assert resident(mapping) <= SIZE // 4 + mmap.PAGESIZE


def test_blocks_are_zeroed_where_the_system_cannot_punch_holes():
    class NoHoles(mmap.mmap):
        def madvise(self, advice, *where):
            if advice == mmap.MADV_REMOVE:
                raise OSError(errno.EOPNOTSUPP, "not supported")
            super().madvise(advice, *where)

    mapping = NoHoles(-1, SIZE)
    allocator = Allocator(mapping, 0, SIZE, 64, retained=0)
    whole = allocator.allocate(SIZE)
    mapping.write(b"x" * SIZE)
    allocator.free(whole)
    allocator.allocate(SIZE)
    assert mapping[:] == bytes(SIZE)


def test_a_finaliser_may_free_in_the_middle_of_another_free():
    class Interrupting(mmap.mmap):
        def madvise(self, *args):
            while victims:
                assert allocator.free(victims.pop())
            super().madvise(*args)

    allocator = Allocator(Interrupting(-1, SIZE), 0, SIZE, 64, retained=0)
    first, *victims = (allocator.allocate(SIZE // 4) for _ in range(4))
    allocator.free(first)
    assert (allocator.used, allocator.largest_gap()) == (0, SIZE)


def test_threads_never_share_a_block():
    mapping = mmap.mmap(-1, SIZE)
    allocator = Allocator(mapping, 0, SIZE, 64, retained=0)

    def churn(mark):
        for size in range(1, 9000, 45):
            start, end, _ = allocation = allocator.allocate(size)
            assert mapping[start:end] == bytes(size)
            mapping[start:end] = mark * size
            assert allocator.free(allocation)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(churn, [b"a", b"b", b"c", b"d"]))
    assert allocator.largest_gap() == SIZE
