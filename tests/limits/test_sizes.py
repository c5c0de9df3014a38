"""Sizes and offsets that do not fit in 32 bits."""

import zlib

import numpy as np
import pytest
from gauges import FULL, MIB

import pgas

HUGE = (2**31 if FULL else 2**23) + 17
_PERIOD = np.random.default_rng(0).integers(0, 256, 1_000_003, np.uint8)

pytestmark = pytest.mark.spmd(ranks=2, transports=["shm", "tcp"], heap_size="9G", timeout=600)


def pieces():
    """A pattern of `HUGE` bytes. Its period is prime, so no misplaced block goes unseen."""
    for start in range(0, HUGE, _PERIOD.size):
        yield slice(start, start + _PERIOD.size), _PERIOD[: HUGE - start]


def filled(array):
    for where, piece in pieces():
        array[where] = piece
    return array


def pattern():
    return filled(np.empty(HUGE, np.uint8))


def intact(array):
    return len(array) == HUGE and all(np.array_equal(array[at], piece) for at, piece in pieces())


async def test_a_huge_put_arrives_intact():
    p = await pgas.broadcast(pgas.new_array(HUGE + 1, np.uint8), root=1)
    if pgas.rank_me() == 0:
        await pgas.rput(pattern(), p)
    await pgas.barrier()
    if pgas.rank_me() == 1:
        assert intact(p.local()[:-1])
        assert p.local()[-1] == 0


async def test_a_huge_get_arrives_intact():
    p = pgas.new_array(HUGE, np.uint8)
    if pgas.rank_me() == 1:
        filled(p.local())
    p = await pgas.broadcast(p, root=1)
    if pgas.rank_me() == 0:
        assert intact(await pgas.rget(p[:]))
        assert intact((await pgas.rget(p[::-1]))[::-1])


async def test_a_huge_broadcast_arrives_intact():
    assert intact(await pgas.broadcast(pattern() if pgas.rank_me() == 0 else None))


async def test_a_huge_argument_arrives_intact():
    if pgas.rank_me() == 0:
        assert await pgas.rpc(1, intact, pattern())


async def test_a_huge_argument_that_is_pickled_arrives_intact():
    if pgas.rank_me() == 0:
        data = pattern().tobytes()
        assert await pgas.rpc(1, zlib.crc32, data) == zlib.crc32(data)


async def test_a_huge_result_arrives_intact():
    if pgas.rank_me() == 0:
        assert intact(await pgas.rpc(1, pattern))


async def test_every_operation_reaches_offsets_above_32_bits():
    own = pgas.new_array(2**30 + 2**20, np.int64)  # Sparse: only what is touched takes memory.
    p = (await pgas.all_gather(own))[1 - pgas.rank_me()]
    far = 2**30 + 3  # Twice 2**32 bytes, so that an offset cut short lands at the start.
    keys = [
        *(slice(far, far + count) for count in (1, 100, 10_000, MIB // 2)),
        slice(2**29 - 50, 2**29 + 50),
        slice(far, far + MIB // 2, 3),
        slice(2**29 + 1, None, 2**29),
        np.array([far + 7, 2**29 + 7, far]),
    ]
    for number, key in enumerate(keys):
        values = np.arange(p[key].size) + number + 1
        await pgas.rput(values, p[key])
        assert np.array_equal(await pgas.rget(p[key]), values)
        assert np.array_equal(await pgas.atomic.fetch_add(p[key], 5), values)
        await pgas.barrier()
        assert np.array_equal(own.local()[key], values + 5)
        await pgas.barrier()

    await pgas.rput(41, p + far)
    assert await pgas.atomic.fetch_add(p + far, 1) == 41
    await pgas.rput_regular([7, 8], [p + far + 1, p + 2**29], 1)
    await pgas.copy(p + far, p + far + 2, 2)
    assert await pgas.rget(p + far + 3) == 7
    seen = await pgas.rpc(p.where(), lambda q: q.local()[:4].tolist(), p + far)
    assert seen == [42, 7, 42, 7]
    await pgas.barrier()
    assert not own.local()[: 2**20].any()
