"""One-sided operations on `a[key]` do what numpy does with `whole[key]`."""

import numpy as np
import pytest
from dist_arrays import assert_same, drawn, everywhere, holding, layouts, numbered
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy_cases import ARRANGEMENTS, DTYPES, noise, same_values, seeded

import pgas
from pgas import atomic, operation_cx, remote_cx, source_cx


@st.composite
def mixed_keys(draw, shape):
    """Index arrays and masks among slices, integers and new axes."""
    key, count = [], draw(st.integers(0, 4))
    for length in shape[: draw(st.integers(1, len(shape)))]:
        index = st.integers(-length, length - 1)
        terms = [st.slices(length), st.just(slice(None))]
        if length:
            terms += [st.lists(index, min_size=count, max_size=count), index]
        key += [draw(st.one_of(terms))] + [None] * draw(st.integers(0, 1))
    return tuple(key)


def keys(shape):
    kinds = [mixed_keys(shape), hnp.basic_indices(shape, allow_newaxis=True)]
    kinds += [hnp.arrays(bool, shape), hnp.arrays(bool, shape[:1])]
    if 0 not in shape:
        results = hnp.array_shapes(max_dims=2, min_side=0, max_side=4)
        kinds.append(hnp.integer_array_indices(shape, result_shape=results))
    return st.one_of(kinds)


@settings(seeded(70), phases=[Phase.generate])
@given(st.data(), st.integers(0, 99).map(np.random.default_rng), st.sampled_from(ARRANGEMENTS))
def check_keys(pairs, data, rng, arrangement):
    a, b = pairs[data.draw(st.integers(0, len(pairs) - 1))]
    key = data.draw(keys(a.shape))
    start = rng.integers(0, 99, a.shape)
    pgas.when_all(pgas.rput(start, a), pgas.rput(-1, b)).wait()
    view, places = a[key], (numbered(a.shape) - 1)[key]
    assert (view.shape, view.size, view.dtype) == (places.shape, places.size, a.dtype)
    assert_same(pgas.rget(view).wait(), start[key])
    out = noise(rng, view.shape, np.int64, arrangement)
    assert pgas.rget(view, out).wait() is out
    assert_same(out, np.asarray(start[key]))

    pgas.copy(view, b[key]).wait()
    assert_same(pgas.rget(b).wait(), np.where(np.isin(numbered(a.shape) - 1, places), start, -1))

    values = noise(rng, view.shape[data.draw(st.integers(0, len(view.shape))) :], "i4", arrangement)
    model, olds = start.copy(), []
    steps = list(zip(places.flat, np.broadcast_to(values, view.shape).flat, strict=True))
    for place, value in steps:
        olds.append(model.flat[place])
        model.flat[place] += value
    old = atomic.fetch_add(view, values).wait()
    assert_same(
        old, np.array(olds, np.int64).reshape(view.shape)[() if np.isscalar(places) else ...]
    )
    assert_same(pgas.rget(a).wait(), model)

    for place, value in steps:
        model.flat[place] = value
    pgas.rput(values, view).wait()
    assert_same(pgas.rget(a).wait(), model)


@pytest.mark.spmd(ranks=[4], **everywhere)
async def test_any_key_selects_what_numpy_selects_and_never_a_halo():
    pairs = []
    for layout in await drawn(layouts(4), 20):
        a = await pgas.DistArray.allocate(dtype=np.int64, **layout)
        a.local(halo=True)[...] = -7
        pairs.append((a, await a.redistribute()))
    if pgas.rank_me() == 0:
        check_keys(pairs)
    await pgas.barrier()
    for a, b in pairs:
        a.local()[...] = -7
        assert (a.local(halo=True) == -7).all()
        await a.free()
        await b.free()


@pytest.mark.spmd(ranks=3, **everywhere)
async def test_every_dtype_moves_and_a_view_can_be_indexed_again_or_sent():
    for dtype in DTYPES:
        whole = noise(np.random.default_rng(1), (7, 5), dtype)
        a = await holding(whole, grid=(1, 3), halo=1)
        assert same_values(await pgas.rget(a[::-2][1:, None, 1::2]), whole[::-2][1:, None, 1::2])
        for view, expected in (a[1:][[4, 0]], whole[1:][[4, 0]]), (a[2, ::2], whole[2, ::2]):
            assert same_values(await pgas.rpc(0, pgas.rget, view), expected)
        await a.free()


@pytest.mark.spmd(ranks=3, **everywhere)
async def test_a_large_selection_from_every_rank_at_once():
    whole = numbered((200_000,))
    a, counts = await holding(whole), await pgas.DistArray.allocate(whole.shape, np.int64)
    indices = np.random.default_rng(1).integers(-len(whole), len(whole), 300_000)
    assert_same(await pgas.rget(a[indices]), whole[indices])
    atomic.add(counts[indices], 1)
    await pgas.barrier()
    expected = 3 * np.bincount(indices % len(whole), minlength=len(whole))
    assert_same(counts.local(), expected[counts.region()])
    await a.free()
    await counts.free()


@pytest.mark.spmd(ranks=3, **everywhere)
async def test_overlapping_ends_behave_as_if_the_source_were_read_first():
    whole = numbered((9,))
    a = await holding(whole)
    if pgas.rank_me() == 0:
        await pgas.copy(a[:-1], a[1:])
        assert (await pgas.rget(a)).tolist() == [1, 1, 2, 3, 4, 5, 6, 7, 8]
        await pgas.rput(whole, a)
        await pgas.rput(a.local(), a[1:4])
        assert (await pgas.rget(a[:5])).tolist() == [1, 1, 2, 3, 5]
        await pgas.rget(a[3:0:-1], a.local())
        assert a.local().tolist() == [3, 2, 1]
    await a.free()


@pytest.mark.spmd(ranks=3, **everywhere)
async def test_copy_takes_pointers_and_views_and_a_barrier_completes_it():
    whole = numbered((6, 2))
    a, b = await holding(whole), await pgas.DistArray.allocate((6, 2), grid=(1, 3))
    p = await pgas.broadcast(pgas.new_array(12, np.int64), root=2)
    if pgas.rank_me() == 0:
        await pgas.copy(a[::-1], p)
        assert_same(await pgas.rget(p.reshape(6, 2)), whole[::-1])
        await pgas.copy(p[:2], b)
        assert (await pgas.rget(b) == whole[-1]).all()
        await pgas.copy(p + 2, b[0], 2)
        assert (await pgas.rget(b[0]) == whole[-2]).all()
        pgas.copy(a[[5, 4, 3, 2, 1, 0]], b[np.arange(6)])
    await pgas.barrier()
    assert_same(b.local(), whole[::-1][b.region()].astype(float))


@pytest.mark.spmd(ranks=3, **everywhere)
async def test_the_other_atomics():
    a = await holding(numbered((6,)))
    if pgas.rank_me() == 1:
        assert (await atomic.compare_exchange(a[[5, 0, 2]], [6, 0, 3], 9)).tolist() == [6, 1, 3]
        assert_same(await atomic.exchange(a[3], 0), np.int64(4))
        await atomic.max(a, 2)
        assert (await atomic.load(a)).tolist() == [2, 2, 9, 2, 5, 9]
    await a.free()


def note(log, a, key):
    log.value.append(int(a.local()[key]))


@pytest.mark.spmd(ranks=3, **everywhere)
async def test_a_remote_completion_runs_once_on_each_owner_touched():
    a, log = await pgas.DistArray.allocate(6, np.int64), pgas.DistObject([])
    if pgas.rank_me() == 0:
        cx = remote_cx.as_rpc(note, log, a, 0) | operation_cx.as_future()
        await pgas.rput(7, a[[4, 0, 5, 1]], cx=cx)
        await pgas.rput(8, a[2:2], cx=cx)
        await pgas.copy(a[3:5], a[2:4], cx=cx)
    await pgas.quiesce()
    assert log.value == [[7], [0], [7]][pgas.rank_me()]


@pytest.mark.spmd(ranks=2, **everywhere)
async def test_completions_are_those_of_one_operation():
    a = await pgas.DistArray.allocate((2, 300_000))
    row, source = a[pgas.rank_me()], np.ones((2, 150_000))
    mine = a[:, pgas.rank_me() :: 2]
    done = pgas.rput(source, mine, cx=source_cx.as_buffered() | operation_cx.as_future())
    source[...] = 2
    assert not done.ready()
    await done
    await pgas.barrier()
    assert (await pgas.rget(row) == 1).all()
    await pgas.barrier()

    promise = pgas.Promise()
    freed = pgas.rput(source, mine, cx=source_cx.as_future() | operation_cx.as_promise(promise))
    pgas.rget(a[:0], np.empty((0, 300_000)), cx=operation_cx.as_promise(promise))
    assert promise.dependencies == 3
    await promise.finalize()
    assert freed.ready()
    assert (await pgas.rget(mine) == 2).all()
    await a.free()


@pytest.mark.spmd(ranks=2, **everywhere)
async def test_a_refused_call_has_no_effect():
    a, promise = await pgas.DistArray.allocate((4, 2), np.int16), pgas.Promise()
    cx = operation_cx.as_promise(promise)
    unsendable = remote_cx.as_rpc(print, promise) | cx
    for error, words, call in [
        (IndexError, "index 4 is out of bounds for axis 0", lambda: a[[0, 4]]),
        (IndexError, "too many indices", lambda: a[0, 0, 0]),
        (IndexError, "index -3 is out of bounds for axis 1", lambda: a.owner(0, [-3])),
        (IndexError, "for each of 2 axes", lambda: a.owner(0)),
        (ValueError, "cannot broadcast", lambda: pgas.rput([1, 2, 3], a, cx=cx)),
        (TypeError, "without loss", lambda: pgas.rput(np.ones(2), a, cx=cx)),
        (OverflowError, "70000", lambda: pgas.rput([[1], [70000]], a[::2], cx=cx)),
        (TypeError, "Promise", lambda: pgas.rput(1, a, cx=unsendable)),
        (ValueError, r"out of shape \(8,\)", lambda: pgas.rget(a, np.empty(8), cx=cx)),
        (TypeError, "cannot work on int16", lambda: atomic.add(a, 1, cx=cx)),
        (TypeError, "cannot work on int16", lambda: atomic.add(a[:0], 1, cx=cx)),
        (IndexError, "overruns", lambda: pgas.copy(pgas.new_array(7, "i2"), a, cx=cx)),
        (ValueError, "count of 3", lambda: pgas.copy(a, a, 3, cx=cx)),
        (TypeError, "pgas.rget", lambda: np.asarray(a)),
        (TypeError, "pgas.rget", lambda: list(a[1:])),
        (TypeError, "pgas.rput", lambda: a.__setitem__(0, 1)),
        (TypeError, "pgas.copy", lambda: pgas.rput(a[0], a[1])),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert promise.dependencies == 1
    assert await a.reduce(max) == 0
    await a.free()
