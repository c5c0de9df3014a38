import array
import datetime
from fractions import Fraction

import numpy as np
import pytest
from numpy_cases import DTYPES, PADDED

from pgas import GlobalPtr, NullPointerError, ProgressError, new_array
from pgas._async import job
from pgas._memory.operands import broadcast, check_target, destination, source, span
from pgas._memory.runs import irregular, regular

NESTED = np.dtype([("t", "M8[ns]"), ("pair", [("a", "i1"), ("b", "f4")], (2,))])


def elements(runs, p):
    """Which elements, counted from `p`, the result of `regular` or `irregular` names."""
    region, dtype, layout = runs
    assert (region, dtype) == (p._region, p.dtype)
    return ((layout.offsets() - p._offset) / dtype.itemsize).tolist()


def test_a_target_is_a_live_pointer_or_view(here, remote):
    check_target("rput", remote)
    check_target("rput", remote[:0])
    with pytest.raises(
        TypeError, match=r"rput needs a GlobalPtr .* not ndarray; are its .* swapped"
    ):
        check_target("rput", np.zeros(1))
    with pytest.raises(NullPointerError, match="rput was given a null pointer"):
        check_target("rput", GlobalPtr.null)
    job.current().space = None
    with pytest.raises(ProgressError, match="rput needs an open job"):
        check_target("rput", remote)
    here.close()
    with pytest.raises(ProgressError, match="rput needs an open job"):
        check_target("rput", remote)


def test_a_span_stays_within_its_allocation(remote):
    assert span("rput", remote + 96, 4).extent() == (remote._offset + 768, remote._offset + 800)
    assert span("rput", remote + 100, 0).size == 0
    message = "^rput of 8 elements at element 96 overruns the 100-element allocation on rank 2$"
    with pytest.raises(IndexError, match=message):
        span("rput", remote + 96, 8)
    with pytest.raises(ValueError, match="count of 0 or more"):
        span("copy", remote, -1)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_arrays_pass_exactly_where_the_cast_is_safe(dtype):
    assert source("rput", [], dtype).dtype == dtype
    for other in DTYPES:
        data = np.zeros(4, other)[::-2]
        if np.can_cast(other, dtype, "safe"):
            found = source("rput", data, dtype)
            if other == dtype or (other.kind in "biufc" and dtype.kind in "biufc"):
                assert found is data
            else:
                assert (found.dtype, found.tolist()) == (dtype, data.astype(dtype).tolist())
        else:
            with pytest.raises(TypeError, match=r"rput cannot store .* without loss; convert with"):
                source("rput", data, dtype)
        if np.can_cast(dtype, other, "safe"):
            assert destination("rget", data, dtype) is data
        else:
            with pytest.raises(TypeError, match=r"rget cannot store .* in an out of"):
                destination("rget", data, dtype)


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (127, "i1"),
        (np.int64(200), "u1"),
        ([[1, 2], (3, np.uint64(4))], ">i2"),
        ([2**64 - 1, 1, True], "u8"),
        (range(3), "i4"),
        ([0, 1, True], "?"),
        (0.1, "f2"),
        (np.float64(0.1), "f4"),
        ([float("inf"), 1e-300, 2**70, Fraction(1, 2)], "f4"),
        ([1, 2.5, 3j], "c8"),
        ("abc", "U3"),
        (b"ab", "S3"),
        (["a", "bcd"], "S3"),
        (b"ab", "V2"),
        (["2024-01-02", "NaT"], "M8[s]"),
        (datetime.datetime(2024, 1, 2), "M8[D]"),
        (np.datetime64("NaT", "D"), "M8[ns]"),
        ([datetime.timedelta(seconds=2)], "m8[ms]"),
        (5, "m8[s]"),
        ((1, [2, 3.5], b"ab"), PADDED),
        ([(1, (2, 3), "ab"), (4, 5, "")], PADDED),
        (np.ones(1, PADDED)[0], PADDED),
        (list(np.ones(2, NESTED)), NESTED),
        (("2024", [(1, 2), (3, 4.5)]), NESTED),
    ],
    ids=lambda value: str(value)[:20],
)
def test_values_that_fit_convert_as_in_numpy(data, dtype):
    found, expected = source("rput", data, np.dtype(dtype)), np.array(data, dtype)
    assert (found.dtype, repr(found.tolist())) == (expected.dtype, repr(expected.tolist()))


@pytest.mark.parametrize(
    ("data", "dtype", "error", "message"),
    [
        ([1, 2, 300], "i1", OverflowError, "300 is outside -128 to 127"),
        (np.int64(-1), "u8", OverflowError, "-1 is outside 0 to"),
        (2**63, "i8", OverflowError, "outside"),
        ([2**63, -1], "i8", OverflowError, "outside"),
        (2**80, "u8", OverflowError, "outside"),
        (2, "?", OverflowError, "outside 0 to 1"),
        (1e300, "f4", OverflowError, "1e.300 in float32"),
        (70_000, "f2", OverflowError, "70000 in float16"),
        (10**400, "f8", OverflowError, "too large"),
        (2.0, "i8", TypeError, "2.0 in int64 memory: only integers"),
        ([1, np.float32(2)], "i8", TypeError, "only integers"),
        ("1", "i8", TypeError, "only integers"),
        (1j, "f8", TypeError, "only real numbers"),
        ([1.0, None], "f8", TypeError, "only real numbers"),
        ({1: 2}, "f8", TypeError, "only real numbers"),
        ("1.5", "f8", TypeError, "only real numbers"),
        (["a", "abcd"], "U3", TypeError, "4 characters would be cut short"),
        (b"abcd", "S3", TypeError, "cut short"),
        ("é", "S3", TypeError, "ascii"),
        (12, "U3", TypeError, "only strings"),
        (b"abc", "V2", TypeError, "without loss"),
        ("2024-01-02T03", "M8[D]", TypeError, "cannot hold it exactly"),
        ("9999-01-01", "M8[ns]", (TypeError, OverflowError), "9999"),
        (1.5, "m8[s]", TypeError, "only durations"),
        ([[1], [2, 3]], "i8", ValueError, "rows differ in length"),
        ((1.5, 0, b""), PADDED, TypeError, "only integers"),
        ((256, 0, b""), PADDED, OverflowError, "256 is outside"),
        ((1, 0, b"abcd"), PADDED, TypeError, "cut short"),
        ((1, 2), PADDED, ValueError, "3 fields"),
        (([1, 2], 0, b""), PADDED, ValueError, "for a uint8 field"),
        (np.array([b"\xff"]), "U1", TypeError, "beyond ASCII"),
        (np.array([(b"\xff",)], [("s", "S1")]), [("s", "U1")], TypeError, "beyond ASCII"),
        (np.array(1.0), "f4", TypeError, r"astype\(np.float32\)"),
        (np.array([1], object), "i8", TypeError, "cannot store object"),
        (array.array("d", [1]), "i8", TypeError, "cannot store float64"),
        (GlobalPtr.null, "f8", TypeError, "swapped"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_values_that_would_change_are_refused(data, dtype, error, message):
    with pytest.raises(error, match=f"^rput .*{message}"):
        source("rput", data, np.dtype(dtype))


def test_buffers_are_viewed_without_a_copy():
    for buffer, dtype in [(bytearray(2), "u1"), (array.array("d", [0, 0]), "f8")]:
        viewed = source("rput", buffer, np.dtype(dtype))
        destination("rget", buffer, np.dtype(dtype))[:] = 7
        assert list(buffer) == viewed.tolist() == [7, 7]
    assert source("rput", b"ab", np.dtype("u1")).tolist() == [97, 98]


@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        ([0], TypeError, "not list"),
        (np.uint8(0), TypeError, "not uint8"),
        (GlobalPtr.null, TypeError, "pgas.copy"),
        (np.zeros(1, object), TypeError, "an out of object"),
        (b"a", ValueError, "read-only"),
        (np.broadcast_to(np.uint8(0), 3), ValueError, "read-only"),
    ],
)
def test_an_out_that_cannot_be_filled_is_refused(out, error, message):
    with pytest.raises(error, match=message):
        destination("rget", out, np.dtype("u1"))


def test_broadcasting_is_that_of_assignment():
    shapes = [(), (0,), (1,), (3,), (1, 3), (2, 1), (2, 3), (0, 3), (1, 1, 3), (1, 2, 3)]
    for have in shapes:
        data = np.arange(np.prod(have, dtype=int)).reshape(have)
        for want in shapes:
            expected = np.empty(want, int)
            try:
                expected[...] = data
            except ValueError:
                with pytest.raises(ValueError, match="rput cannot broadcast data of shape"):
                    broadcast("rput", data, want)
            else:
                assert np.array_equal(broadcast("rput", data, want), expected)


@pytest.mark.parametrize("run", [0, 1, 2, 5])
def test_runs_start_at_each_element_of_a_view_or_at_each_pointer(remote, run):
    ids = np.arange(100)
    keys = [np.s_[:90:4], np.s_[80::-7], np.s_[3:9], [95, 0, 0, 2], [], np.s_[5:6]]
    pairs = [(remote[key], ids[key]) for key in keys]
    for key in (np.s_[:3, ::5], np.s_[[4, 1], 2:4], np.s_[0, 0, ...]):
        pairs.append((remote.reshape(10, 10)[key], ids.reshape(10, 10)[key].ravel()))
    for view, firsts in pairs:
        lengths = np.arange(len(firsts)) % (run + 1)
        for starts in (view, [remote + i for i in firsts] or view):
            expected = [i + j for i in firsts for j in range(run)]
            assert elements(regular("rput", starts, run), remote) == expected
            expected = [i + j for i, n in zip(firsts, lengths, strict=True) for j in range(n)]
            assert elements(irregular("rput", starts, lengths), remote) == expected


def test_runs_may_span_allocations_at_any_byte_distance(here):
    p, q = new_array(4, "S3"), new_array(4, "S3")
    p.local()[:], q.local()[:] = list("abcd"), list("efgh")
    for (_, _, layout), expected in [
        (regular("rget", (q + 1, p), 2), b"fgab"),
        (irregular("rget", iter([q, p + 4, p + 1]), [1, 0, 3]), b"ebcd"),
        (irregular("rget", [q[::-2], p[1:3], q[:0], p[[3, 0]], q[:1]], None), b"hfbcdae"),
        (irregular("rget", [q.reshape(2, 2)[::-1], p.reshape(2, 2)[[1, 0]]], None), b"ghefcdab"),
    ]:
        layout.read(here.own.memory, out := np.empty(layout.size, "S3"))
        assert b"".join(out.tolist()) == expected


def test_an_empty_sequence_of_runs_names_no_rank(here):
    for runs in (regular("rput", [], 3), irregular("rput", [], []), irregular("rput", (), None)):
        assert (*runs[:2], runs[2].size) == (None, None, 0)


def test_bad_runs_are_refused(here, remote):
    p, attached = new_array(10), here.attach(np.zeros(4))
    overrun = "3 elements at element 8 overruns the 10-element allocation on rank 0"
    for check, starts, lengths, error, message in [
        (regular, [p, p + 8], 3, IndexError, overrun),
        (regular, p[[8, 0]], 3, IndexError, overrun),
        (regular, p[8::-2], 3, IndexError, overrun),
        (regular, p[:2], 10**30, IndexError, "overruns"),
        (irregular, [p, p + 8], [9, 3], IndexError, overrun),
        (irregular, p[[0, 8]], [9, 3], IndexError, overrun),
        (irregular, [p], [10**30], IndexError, "overruns"),
        (irregular, [p], np.array([2**63], np.uint64), IndexError, "overruns"),
        (regular, [p, GlobalPtr.null], 0, NullPointerError, "null pointer"),
        (regular, [p, remote], 1, ValueError, "runs on ranks 0 and 2"),
        (irregular, [p[:1], remote[:0]], None, ValueError, "runs on ranks 0 and 2"),
        (regular, [p, attached], 1, ValueError, "attached array"),
        (regular, [p, p.cast("i8")], 1, TypeError, "runs of float64 and of int64"),
        (regular, [], -1, ValueError, "run_length of 0 or more, not -1"),
        (regular, [p], 1.0, TypeError, "integer run_length"),
        (regular, p, 1, TypeError, "sequence of pointers.* not GlobalPtr"),
        (regular, [0, 4], 1, TypeError, "found 0 among them"),
        (irregular, [p], None, TypeError, "a sequence of views, or else starts and their lengths"),
        (irregular, p[:2], None, TypeError, "starts and their lengths"),
        (irregular, [p, p], [1, -2], ValueError, "length of 0 or more, not -2"),
        (irregular, [p, p], [1, 1.5], TypeError, "integer length, not 1.5"),
        (irregular, [p], 1, TypeError, "one length for each run"),
        (irregular, [p, p], [1], ValueError, "2 starts but 1 lengths"),
        (irregular, [], [1], ValueError, "0 starts but 1 lengths"),
    ]:
        with pytest.raises(error, match=f"^rput .*{message}"):
            check("rput", starts, lengths)
