"""Both forms of the primitives, against numpy."""

import numpy as np
import pytest
from python_forms import python_form

import pgas_transports.raw

PADDED = np.dtype([("a", "u1"), ("b", "f8")], align=True)
DTYPES = [np.dtype(d) for d in ("u1", "i2", "f4", "f8", ">i4", "c16", "S3", "M8[s]", PADDED)]
NUMBERS = [np.dtype(char) for char in "?bBhHiIlLqQefdgFDG"] + [np.dtype(">f8")]
KEYS = [np.s_[...], np.s_[::-1], np.s_[:, 1], np.s_[1:, ::2, 1:], np.s_[:0], np.s_[1, 2, 3, ...]]


@pytest.fixture(
    params=[pgas_transports.raw, python_form(pgas_transports.raw)], ids=["built", "python"]
)
def raw(request):
    return request.param


def noise(nbytes):
    return np.random.default_rng(nbytes).integers(0, 256, nbytes, np.uint8)


def bits(a):
    return a.view(f"V{a.itemsize}").tobytes()


def arrays():
    for dtype in DTYPES:
        for key in KEYS:
            part = noise(60 * dtype.itemsize).view(dtype).reshape(3, 4, 5)[key]
            yield from (part, part.T)


def test_arrays_are_described_as_numpy_does(raw):
    for a in arrays():
        told = raw.size(a), raw.nbytes(a), raw.ndim(a), raw.shape_of(a), raw.is_dense(a)
        assert told == (a.size, a.nbytes, a.ndim, a.shape, a.flags.c_contiguous)
        assert raw.has_shape(a, a.shape)
        assert not raw.has_shape(a, (*a.shape, 1))
        assert raw.overlap(a, a) == bool(a.size)
        assert not raw.overlap(a, a.copy())
    for first in DTYPES + NUMBERS:
        assert raw.is_number(first) == (first.kind in "biufc")
        for second in DTYPES + NUMBERS:
            assert raw.same_dtype(first, second) == (first == second)
            assert raw.casts_safely(first, second) == np.can_cast(first, second)


def test_items_move_bit_for_bit_in_c_order(raw):
    for a in arrays():
        memory, wanted = np.zeros(a.nbytes + 4, np.uint8), bits(a)
        raw.store(memory, 3, a)
        assert memory.tobytes() == bytes(3) + wanted + bytes(1)
        assert raw.joined(b"h", a) == raw.read_bytes(b"h", memory, 3, a.nbytes) == b"h" + wanted
        assert bits(raw.cast(a, a.dtype)) == wanted
        assert bits(raw.array_from(b"h" + wanted, 1, a.shape, a.dtype)) == wanted
        raw.write_bytes(memory, 3, b"hh" + wanted[::-1], 2)
        raw.load(memory, 3, a)
        assert bits(a) == wanted[::-1]
        raw.fill(a, memoryview(b"h" + wanted), 1)
        assert bits(a) == wanted


def test_an_element_is_a_copy(raw):
    for dtype in DTYPES:
        memory = noise(40) // 4
        wanted = np.ndarray((), dtype, memory.copy(), 1)[()]
        found = raw.element(memory, 1, dtype)
        memory[:] = 0
        assert (type(found), found) == (type(wanted), wanted)


def test_an_overlapping_source_is_read_first(raw):
    memory = np.arange(16, dtype=np.uint8)
    raw.store(memory, 2, memory[7::-1])
    assert memory[2:10].tolist() == list(range(7, -1, -1))


@pytest.mark.parametrize("offset", [-1, 9, 2**63 - 1])
def test_bytes_outside_the_memory_are_refused(raw, offset):
    memory, a = np.zeros(16, np.uint8), np.ones(1)
    for call in (
        lambda: raw.store(memory, offset, a),
        lambda: raw.load(memory, offset, a),
        lambda: raw.store_strided(memory, offset, (1,), (8,), a),
        lambda: raw.element(memory, offset, a.dtype),
        lambda: raw.read_bytes(b"", memory, offset, 8),
        lambda: raw.write_bytes(memory, offset, b"12345678", 0),
        lambda: raw.load(memory, 0, np.empty(1, object)),
    ):
        with pytest.raises(ValueError):  # noqa: PT011
            call()
    assert not memory.any()


def test_a_number_that_plainly_fits_keeps_its_value(raw):
    edges = [
        sign * 2**n + d for n in (0, 7, 8, 31, 32, 63, 64) for sign in (1, -1) for d in (-1, 0)
    ]
    others = [True, 0.5, 1e300, np.inf, 2j, np.float32(1.5), np.int8(-3), np.uint64(2**63), "1"]
    for dtype in NUMBERS:
        for value in [*edges, *others, np.timedelta64(1, "s"), None]:
            for found in raw.exact(value, dtype), raw.exact_list([value], dtype):
                if found is not None:
                    assert found.dtype == dtype
                    rounded = dtype.kind in "fc"
                    assert found.item() == (pytest.approx(value + 0) if rounded else value)
                    assert rounded or not isinstance(value, float)
    assert raw.exact(3, np.dtype("f4")).shape == ()
    assert raw.exact_list([1, 2], np.dtype("i8")).tolist() == [1, 2]
