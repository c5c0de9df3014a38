"""Every layout against the plainest model: a list of byte offsets, copied one item at a time."""

import itertools
import mmap
import pickle
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy_cases import ARRANGEMENTS, DTYPES, noise, peak_memory, raw, seeded

from pgas_transports.copy_engine import (
    Indexed,
    Runs,
    Span,
    Strided,
    as_bytes,
    decode,
    flat_read,
    flat_write,
)

LIMIT = 1 << 14
KINDS = ["span", "strided", "indexed", "runs"]


def ints(values):
    return np.array(values, np.int64)


def random_layout(rng, kind, itemsize):
    """A layout within LIMIT, and the offsets that it should name."""
    base = int(rng.choice([0, 3, 64]))
    if kind == "span":
        size = int(rng.choice([0, 1, 2, 12]))
        return Span(base, size, itemsize), [base + i * itemsize for i in range(size)]
    if kind == "strided":
        shape = rng.integers(1, 6, rng.integers(4))
        whole = base + np.arange(shape.prod()).reshape(shape) * itemsize
        key = [slice(rng.choice([None, 1]), None, rng.choice([1, 1, 2, -1])) for _ in shape]
        part = np.asarray(whole)[(*key, ...)].transpose(rng.permutation(len(shape)))
        offsets = part.ravel().tolist()
        strides = [stride // 8 * itemsize for stride in part.strides]
        return Strided(offsets[0] if offsets else base, part.shape, strides, itemsize), offsets
    step = int(rng.choice([1, itemsize, 2 * itemsize]))
    indices = rng.integers(0, rng.choice([3, 30]), rng.integers(7))
    if kind == "indexed":
        run = int(rng.choice([0, 1, 1, 2, 5]))
        layout, lengths = Indexed(base, indices, step, run, itemsize), [run] * len(indices)
    else:
        lengths = rng.integers(0, rng.choice([4, 200]), len(indices))
        layout = Runs(base + indices * step, lengths, itemsize)
    runs = zip(indices.tolist(), lengths, strict=True)
    return layout, [base + index * step + i * itemsize for index, n in runs for i in range(n)]


def random_array(rng, size, dtype, memory):
    """`size` elements in any shape and arrangement, at times within `memory` itself."""
    rows = int(rng.choice([n for n in range(1, 7) if size % n == 0]))
    shape = (rows, size // rows) if rng.integers(2) else () if size == 1 else (size,)
    if rng.integers(3) or 2 * size * dtype.itemsize > LIMIT // 2:
        return noise(rng, shape, dtype, rng.choice(ARRANGEMENTS))
    inside = np.ndarray(2 * size, dtype, memory, int(rng.choice([0, 3, 64, 64 + dtype.itemsize])))
    return [inside[:size], inside[::2], inside[:size][::-1]][rng.integers(3)].reshape(shape)


def stored(memory, offsets, src):
    expected, data, n = bytearray(memory), raw(src), src.itemsize
    for i, offset in enumerate(offsets):
        expected[offset : offset + n] = data[i * n : (i + 1) * n]
    return bytes(expected)


def cases(kind, count):
    rng = np.random.default_rng(KINDS.index(kind))
    for dtype in itertools.islice(itertools.cycle(DTYPES), count):
        yield rng, dtype, noise(rng, [LIMIT], "u1"), *random_layout(rng, kind, dtype.itemsize)


@pytest.mark.parametrize("kind", KINDS)
def test_write_stores_exact_bytes_in_order_as_if_the_source_were_read_first(kind):
    for rng, dtype, memory, layout, offsets in cases(kind, 400):
        src = random_array(rng, len(offsets), dtype, memory)
        if src.size and not rng.integers(5):
            src = np.broadcast_to(src[(0,) * src.ndim + (...,)], src.shape)
        expected = stored(memory, offsets, src)
        layout.write(memory, src)
        assert memory.tobytes() == expected, (layout, offsets, src.shape, src.strides)


@pytest.mark.parametrize("kind", KINDS)
def test_read_fills_any_array_with_exact_bytes_even_where_they_overlap(kind):
    for rng, dtype, memory, layout, offsets in cases(kind, 400):
        out = random_array(rng, len(offsets), dtype, memory)
        before = memory.tobytes()
        layout.read(memory, out)
        assert raw(out) == b"".join(before[at : at + dtype.itemsize] for at in offsets)


@pytest.mark.parametrize("kind", KINDS)
def test_a_layout_describes_itself_truly_and_survives_the_wire(kind):
    for _, dtype, _, original, offsets in cases(kind, 150):
        n = dtype.itemsize
        copies = decode(original.encode(), LIMIT), pickle.loads(pickle.dumps(original))
        for layout in (original, *copies):
            assert layout.offsets().tolist() == offsets
            assert (layout.size, layout.nbytes) == (len(offsets), len(offsets) * n)
            assert layout.contiguous == all(b - a == n for a, b in itertools.pairwise(offsets))
            if offsets:
                lo, hi = layout.extent()
                assert lo <= min(offsets) <= max(offsets) + n <= hi
                assert not layout.contiguous or layout.offset == offsets[0]
        if offsets:
            with pytest.raises(ValueError, match="outside a memory of"):
                decode(original.encode(), max(offsets) + n - 1)


@pytest.mark.parametrize("kind", KINDS)
def test_split_gives_bounded_pieces_in_order(kind):
    for rng, _, _, layout, offsets in cases(kind, 100):
        most = int(rng.choice([1, 2, 7, 100])) + len(offsets) // 20
        pieces = list(layout.split(most))
        assert all(0 < piece.size <= most for piece in pieces)
        assert [at for piece in pieces for at in piece.offsets().tolist()] == offsets


@pytest.mark.parametrize("kind", KINDS)
def test_a_damaged_encoding_is_refused_or_stays_within_the_limit(kind):
    extremes = [0, 1, 2, 4, LIMIT, 2**31, 2**59, 2**63 - 1, 2**63, 2**64 - 8, 2**64 - 1]
    refused = 0
    for rng, _, memory, layout, _ in cases(kind, 400):
        wire = bytearray(layout.encode())
        for _ in range(rng.integers(1, 3)):
            word = 8 * int(rng.integers(len(wire) // 8))
            struct.pack_into("<Q", wire, word, extremes[rng.integers(len(extremes))])
        try:
            damaged = decode(memoryview(wire)[: rng.choice([None, None, -1, -8])], LIMIT)
        except ValueError:
            refused += 1
            continue
        assert all(0 <= at <= LIMIT - damaged.itemsize for at in damaged.offsets().tolist())
        damaged.read(memory, np.empty(damaged.size, f"V{damaged.itemsize}"))
    assert refused > 100


@seeded(60)
@given(st.integers(0, 5), st.binary(max_size=80))
def test_junk_is_refused(tag, junk):
    with pytest.raises(ValueError, match="layout"):
        decode(struct.pack("<IIQ", tag, 8, LIMIT + 1) + junk, LIMIT)


def test_a_few_bytes_cannot_ask_for_an_endless_copy():
    with pytest.raises(ValueError, match="overlap"):
        decode(Strided(0, (2**40,), (0,), 8).encode(), LIMIT)


@pytest.mark.parametrize("dtype", ["u1", "f8", "S3"])
def test_the_last_of_many_long_and_short_overlapping_runs_wins(dtype):
    rng, n = np.random.default_rng(0), np.dtype(dtype).itemsize
    lengths = rng.integers(0, 6, 20_000)
    lengths[::4000], lengths[7000:7300] = 40_000, 300
    starts = rng.integers(0, 200_000, len(lengths))
    memory, src = np.zeros(600_000, np.uint8), noise(rng, [lengths.sum()], dtype)
    expected, data, done = bytearray(memory), raw(src), 0
    runs = list(zip(starts.tolist(), (lengths * n).tolist(), strict=True))
    for start, nbytes in runs:
        expected[start : start + nbytes] = data[done : done + nbytes]
        done += nbytes
    Runs(starts, lengths, n).write(memory, src)
    assert memory.tobytes() == expected
    Runs(starts, lengths, n).read(memory, src)
    assert raw(src) == b"".join(expected[start : start + nbytes] for start, nbytes in runs)


def test_regular_runs_of_megabytes_overlap_in_order():
    run = 1 << 18
    layout, memory = Indexed(0, ints([run // 2, 0]), 8, run, 8), np.zeros(12 * run, np.uint8)
    layout.write(memory, np.arange(2 * run))
    layout.read(memory, out := np.empty(2 * run, np.int64))
    half = run // 2
    assert np.array_equal(out, np.r_[run + half : 2 * run, half:run, run : 2 * run])


@pytest.mark.parametrize(
    "layout",
    [
        Span(2**32 + 8, 3, 8),
        Strided(2**32 + 8, (3,), (-(2**31),), 8),
        Indexed(8, ints([2**29, 0, 5]), 8, 1, 8),
        Runs(ints([2**32 + 3, 0]), ints([2, 1]), 8),
    ],
    ids=KINDS,
)
def test_offsets_above_four_gibibytes_work(layout):
    memory = np.frombuffer(mmap.mmap(-1, 2**32 + 4096), np.uint8)
    layout = decode(layout.encode(), len(memory))
    layout.write(memory, ints([7, 8, 9]))
    layout.read(memory, out := np.empty(3, np.int64))
    assert out.tolist() == [7, 8, 9]
    assert memory[layout.offsets()].tolist() == [7, 8, 9]
    assert layout.offsets()[0] > 2**32


def test_dense_and_strided_copies_make_no_temporary():
    memory, local = np.zeros(1 << 21, np.uint8), np.zeros((512, 512))[::2, ::2]
    for layout in (Span(0, local.size, 8), Strided(0, local.shape, (8, 4096), 8)):
        assert peak_memory(lambda at=layout: at.write(memory, local)) < local.nbytes // 10
        assert peak_memory(lambda at=layout: at.read(memory, local)) < local.nbytes // 10


def test_a_sparse_gather_does_not_copy_the_memory():
    memory, out = np.zeros(1 << 22, np.uint8), np.empty(2)
    for base, step in ((0, 16), (1, 8)):
        layout = Indexed(base, ints([200_000, 0]), step, 1, 8)
        assert peak_memory(lambda at=layout: at.read(memory, out)) < 10_000


def test_runs_of_bytes_need_no_index_for_every_byte():
    layout = Runs(np.arange(100_000) * 30, np.full(100_000, 20), 1)
    memory, src = np.zeros(3_000_000, np.uint8), np.ones(layout.size, np.uint8)
    assert peak_memory(lambda: layout.write(memory, src)) < src.nbytes
    assert memory.sum() == layout.size


@seeded(80)
@given(
    hnp.array_shapes(min_dims=0, max_dims=4, min_side=0), st.sampled_from(ARRANGEMENTS), st.data()
)
def test_flat_read_and_write_agree_with_flat(shape, arrangement, data):
    array = noise(np.random.default_rng(0), shape, "i4", arrangement)
    start = data.draw(st.integers(0, array.size))
    stop = data.draw(st.integers(start, array.size))
    expected = array.ravel().tolist()
    flat_read(array, start, out := np.empty(2 * (stop - start), np.float64)[::2])
    assert out.tolist() == expected[start:stop]
    flat_write(array, start, np.arange(stop - start, dtype=">i2"))
    expected[start:stop] = range(stop - start)
    assert array.ravel().tolist() == expected


def test_flat_read_refuses_to_pass_the_end():
    with pytest.raises(IndexError, match="elements 2 to 5 are outside an array of 4"):
        flat_read(np.zeros(4), 2, np.empty(3))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_as_bytes_views_any_contiguous_array(dtype):
    for shape in [(), (0, 3), (2, 3)]:
        array = noise(np.random.default_rng(0), shape, dtype)
        view = as_bytes(array)
        assert (view.format, view.ndim, view.tobytes()) == ("B", 1, raw(array))
        view[:] = bytes(array.nbytes)
        assert not any(raw(array))
    with pytest.raises(ValueError, match="not C-contiguous"):
        as_bytes(array.T)
