import pickle
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy_cases import DTYPES, PADDED, noise, peak_memory, raw, seeded

from pgas import GlobalPtr, GlobalView, NullPointerError, ProgressError, delete, new_array
from pgas._async import job
from pgas._memory import space


def round_trip(value):
    return pickle.loads(pickle.dumps(value))


def filled(rng, count, dtype):
    p = new_array(count, dtype)
    p.cast(np.uint8).local()[:] = rng.integers(0, 256, count * p.dtype.itemsize)
    return p


def assert_selects_as_numpy(target, key, rng):
    """Checks a get and a put through `target[key]`; false if both refuse the key."""
    local, memory = target.local(), space.current().own.memory
    items = local.view(f"V{local.itemsize}")
    try:
        # Some versions of numpy only warn of a bad index where the selection is empty.
        with warnings.catch_warnings(action="error"):
            expected = items[key]
    except (IndexError, DeprecationWarning):
        with pytest.raises(IndexError):
            target[key]
        return False
    found = round_trip(target[key])
    assert found.dtype == local.dtype
    if not isinstance(expected, np.ndarray):
        assert raw(found.local()[:1]) == expected.tobytes()
        return True
    assert (found.shape, found.size) == (expected.shape, expected.size), key
    found._layout.read(memory, out := np.empty(found.shape, found.dtype))
    assert raw(out) == expected.tobytes(), key
    if found._strides is not None:
        assert raw(found.T.local()) == expected.T.tobytes()

    src, model = noise(rng, found.shape, items.dtype), items.copy()
    places = np.arange(items.size).reshape(items.shape)[key]
    for place, value in zip(places.flat, src.flat, strict=True):
        model.flat[place] = value
    found._layout.write(memory, src)
    assert items.tobytes() == model.tobytes(), key
    return True


def random_term(rng, shape):
    n = int(rng.choice(shape)) if shape else 1
    bounds = [None, None, *range(-n - 1, n + 2)]
    match rng.integers(10):
        case 0:
            return [int, np.int8, np.array][rng.integers(3)](rng.integers(-n, n + 1))
        case 1 | 2 | 3:
            return slice(*rng.choice(bounds, 2), rng.choice([None, None, 2, -1, -2]))
        case 4:
            return [None, ...][rng.integers(2)]
        case 5:
            return [True, False, np.True_, np.array(True), [], ...][rng.integers(6)]
        case 6:
            first = rng.integers(len(shape) + 1) * rng.integers(2)
            return rng.random(shape[first : first + rng.integers(1, 3)]) < 0.6
        case 7:
            return rng.integers(-n, n + 1, 2).tolist()
    indices = rng.integers(0, max(n, 1), [(2,), (1,), (3, 1), (2, 2), (0,)][rng.integers(5)])
    return indices.astype(rng.choice(["i8", "u1", ">i4", "u8"])).T


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_any_mixture_of_indices_selects_or_is_refused_as_in_numpy(here, dtype):
    rng, accepted = np.random.default_rng(DTYPES.index(dtype)), 0
    for _ in range(250):
        shape = rng.choice([0, 1, 2, 3, 3, 3, 4, 4, 4], rng.integers(5)).tolist()
        target = filled(rng, int(np.prod(shape)), dtype)
        if len(shape) != 1 or rng.integers(2):
            target = target.reshape(shape)
            if shape and rng.integers(2):
                target = target[:: rng.choice([-1, 2])].T
        shape = target.local().shape
        key = tuple(random_term(rng, shape) for _ in range(rng.integers(len(shape) + 2)))
        accepted += assert_selects_as_numpy(target, key[0] if len(key) == 1 else key, rng)
    assert accepted > 100


@seeded(100)
@given(hnp.array_shapes(max_dims=4), st.sampled_from(DTYPES), st.data())
def test_any_valid_key_selects_what_numpy_selects(here, shape, dtype, data):
    rng = np.random.default_rng(0)
    p = filled(rng, int(np.prod(shape)), dtype)
    key = data.draw(
        hnp.basic_indices(shape, allow_newaxis=True)
        | hnp.integer_array_indices(shape)
        | hnp.arrays(bool, shape)
    )
    assert assert_selects_as_numpy(p.reshape(shape), key, rng)
    delete(p)


def test_a_field_name_selects_that_field(here):
    p = new_array(4, PADDED)
    p["xy"][1:, 1].local()[:] = [1, 2, 3]
    assert p.local()["xy"].tolist() == [[0, 0], [0, 1], [0, 2], [0, 3]]
    p["tag"][[2, 0]]._layout.write(here.own.memory, np.array([b"abc", b"de"]))
    assert p.local()["tag"].tolist() == [b"de", b"", b"abc", b""]
    with pytest.raises(ValueError, match="no field of name 'z'"):
        p["z"]


def test_indexing_costs_memory_for_the_selection_alone(open_space):
    open_space(1 << 32)
    p = new_array(1 << 32, np.uint8)
    matrix = p.reshape(4, -1)
    assert peak_memory(lambda: (p[[-1, 5]], p[::3], matrix[:, [7, -7]], matrix[[1, 3]])) < 50_000


def test_index_arrays_are_copied(here):
    indices = np.array([1, 0])
    view = new_array(2, np.uint8)[indices]
    indices[:] = 10**9
    assert (view._layout.offsets() - view._allocation[0]).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (6, "index 6 is out of bounds for axis 0, of 6 elements"),
        (10**30, "out of bounds"),
        (np.array([0, -7]), "index -7 is out of bounds"),
        (np.array([2**64 - 1], np.uint64), "index 18446744073709551615 is out of bounds"),
        (1.0, "not 1.0"),
        (np.zeros(2), "not an array of float64"),
        ((0, 0), r"too many indices: 2 for the shape \(6,\)"),
        ((..., ...), "only one ellipsis"),
        ([True, False], r"mask of shape \(2,\) does not match axes of shape \(6,\)"),
        (([0, 1], False), "do not broadcast"),
    ],
)
def test_a_bad_index_is_named(here, key, message):
    with pytest.raises(IndexError, match=message):
        new_array(6)[key]


def test_only_views_made_of_slices_go_further(here):
    p = new_array(6)
    assert p[2:].reshape(2, -1)[1, 0] == p + 4
    for use in (lambda v: v.local(), lambda v: v.T, lambda v: v[0], lambda v: v.reshape(2)):
        with pytest.raises(TypeError, match="needs a view made of slices"):
            use(p[[0, 1]])
    with pytest.raises(ValueError, match=r"size 6 into shape \(4,2\)"):
        p.reshape(4, 2)
    with pytest.raises(ValueError, match="needs consecutive elements"):
        p[::2].reshape(3, 1)


def test_arithmetic_stays_within_the_allocation_or_one_past_it(here):
    p = new_array(10)
    end = p + 10
    assert (end.count, end - p, p - end, end - 10) == (0, 10, -10, p)
    assert np.int64(3) + p == p + np.uint8(3) == p[3] == p[-7] == end - np.uint8(7)
    assert (p + 4)[-1] == p[9]
    with pytest.raises(IndexError, match="by 1 from element 10 leaves the 10-element allocation"):
        end + 1
    with pytest.raises(IndexError, match="by -3 from element 2"):
        p + 2 - 3
    with pytest.raises(ValueError, match="two allocations"):
        p - new_array(10)
    with pytest.raises(ValueError, match="not a whole number of elements"):
        (p.cast("u1") + 1).cast("f8") - p
    for wrong in (lambda: p + 1.0, lambda: p - 1.0, lambda: p + p, lambda: p - p.cast("i8")):
        with pytest.raises(TypeError):
            wrong()


def test_a_cast_keeps_the_address_and_the_bounds(here):
    p = new_array(3, np.int32)
    assert (p.cast(np.int64).count, p.cast(np.int64).cast(np.int32).count) == (1, 3)
    ((p + 1).cast(np.uint8) - 4).local()[:] = 255
    assert p.local().tolist() == [-1] * 3
    with pytest.raises(TypeError, match="cast cannot use dtype object"):
        p.cast(object)


def test_pointers_are_values(here, remote):
    p = new_array(4)
    ordered = [GlobalPtr.null, p, p.cast(np.int64), p + 1, remote, remote + 1]
    assert sorted(ordered[3:] + ordered[:3]) == round_trip(ordered) == ordered
    assert len({*ordered, *round_trip(ordered)}) == len(ordered)
    assert p <= p < remote
    assert repr(p + 1) == "<GlobalPtr to 3 float64 at 0x1000008 on rank 0>"
    assert repr(remote[::2]) == "<GlobalView of (50,) float64 at 0x1000000 on rank 2>"
    with pytest.raises(AttributeError):
        p.count = 9
    for wrong in (lambda: list(p), lambda: list(p[:]), lambda: 0 in p, GlobalPtr, GlobalView):
        with pytest.raises(TypeError):
            wrong()


def test_remote_memory_can_be_named_but_not_loaded(remote):
    for target in (remote + 1, remote.reshape(10, 10)[1:, 0]):
        assert (target.where(), target.is_local()) == (2, False)
        with pytest.raises(ValueError, match=r"on rank 2; check is_local\(\)"):
            target.local()


def test_null_names_nothing(here):
    null = GlobalPtr.null
    assert round_trip(null) is null
    assert (null.is_null(), null.is_local(), bool(null), null.count) == (True, False, False, 0)
    for use in (
        null.where,
        null.local,
        lambda: null + 1,
        lambda: null[:0],
        lambda: null.reshape(0),
    ):
        with pytest.raises(NullPointerError):
            use()


def test_a_pointer_unpickles_outside_its_job_but_is_refused_there(open_space, here):
    p = new_array(4)
    message = pickle.dumps([p, p[1:]])
    job.current().space = None
    pointer, view = pickle.loads(message)
    assert (pointer, pointer.where(), view.shape) == (p, 0, (3,))
    with pytest.raises(ProgressError):
        view.local()
    open_space(job=2)
    assert new_array(4) != p
    with pytest.raises(ValueError, match="of another job"):
        pickle.loads(message)[0].local()
