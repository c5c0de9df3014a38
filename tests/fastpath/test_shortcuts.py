"""Each shortcut gives what the function behind it gives: the value, the memory, or the error."""

import inspect
import itertools
import operator
import pickle
import sys
import threading
import weakref
from functools import partial

import numpy as np
import numpy_cases
import pytest

import pgas
from pgas import _fastpath, atomic, operation_cx, remote_cx, source_cx

pytestmark = pytest.mark.skipif(not _fastpath.BUILT, reason="the C extension is not built")

TYPES = ["i4", "u4", "i8", "u8", "f4", "f8", "i1", "f2", "c16", "?", ">f8", "S3", "i2,f8"]
SCALARS = [
    *(0, 1, -1, True, 2**24 + 1, 2**31, -(2**31) - 1, 2**32, 2**53 + 1, 2**63, 2**64, -(2**63)),
    *(0.1, -0.0, 1e39, 1e-50, float("inf"), float("nan"), 1j, "a", None),
    *(np.int32(7), np.int64(-7), np.uint64(2**63), np.float32(0.1), np.float64(0.1)),
]

calls = []


def noise(shape, dtype):
    """The same random bytes each time."""
    return numpy_cases.noise(np.random.default_rng(0), shape, dtype)


def note(*args):
    calls.append(args)
    return args[0] if args else None


def exactly(value):
    if isinstance(value, np.ndarray) and value.dtype.names:  # A record's padding is arbitrary.
        return [exactly(value[name]) for name in value.dtype.names]
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, value.tobytes()
    return type(value), repr(value)


async def outcome(function, p, arguments):
    """All that a call does, from one initial state of the memory at `p`."""
    await pgas.rput.__wrapped__(noise((p.count,), p.dtype), p)
    args = arguments()
    before = pgas.stats()
    try:
        future = function(*args)
    except Exception as error:
        result = type(error), str(error)
    else:
        assert not future.ready()
        result = exactly(await future)
    counts = {name: count - before[name] for name, count in pgas.stats().items()}
    arrays = [exactly(arg) for arg in args if isinstance(arg, np.ndarray)]
    return result, counts, arrays, exactly(await pgas.rget.__wrapped__(p[:]))


async def assert_same(function, p, arguments):
    general = await outcome(function.__wrapped__, p, arguments)
    assert await outcome(function, p, arguments) == general, (function, arguments())


async def targets(dtypes):
    """On rank 0, memory of the last rank. Other ranks get none, and so only serve."""
    last = pgas.rank_n() - 1
    pointers = await pgas.broadcast([pgas.new_array(24, dtype) for dtype in dtypes], last)
    return pointers if pgas.rank_me() == 0 else []


def frames_of(call):
    """The Python functions that `call()` runs."""
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        result = call()
    finally:
        sys.setprofile(None)
    return result, names


@pytest.mark.spmd(ranks=2, transports="shm")
async def test_the_plainest_calls_run_no_python():
    for p in await targets(["i8"]):
        x, column = np.ones(4, np.int64), p.reshape(4, 6)[:, 1]
        await pgas.rpc(1, note, 1)  # Makes the endpoint, and defines the function.
        for call in (
            partial(pgas.rput, x, p),
            partial(pgas.rput, x, column),
            partial(pgas.rget, p),
            partial(pgas.rget, p, out=x),
            partial(atomic.fetch_add, p, 1),
            partial(pgas.rpc, 1, note, 1, "a"),
        ):
            future, frames = frames_of(call)
            await future
            assert frames == []


@pytest.mark.spmd(ranks=2, transports=["shm", "tcp"])
async def test_scalar_puts_and_gets():
    for p in await targets(TYPES):
        for at in (p, p + 23, p + 24, p.cast("u1")[1].cast(p.dtype)):
            await assert_same(pgas.rget, p, lambda at=at: (at,))
            for value in SCALARS if at is p else [1]:
                await assert_same(pgas.rput, p, lambda value=value, at=at: (value, at))


def frozen(array):
    array.flags.writeable = False
    return array


@pytest.mark.spmd(ranks=2, transports=["shm", "tcp"])
async def test_array_puts_and_gets():
    shapes = [(), (0,), (1,), (4,), (24,), (25,), (4, 6), (6, 4), (0, 3)]
    forms = [np.asarray, np.transpose, np.flip, frozen]
    for p in await targets(["f8", "i1", "i2,f8"]):
        grid = p.reshape(4, 6)
        places = [
            p,
            p + 24,
            p[:1],
            p[::-1],
            grid,
            grid.T,
            grid[:, 2],
            grid[:0, :3],
            p[[3, 1, 3, 0]],
        ]
        for at, shape, form in itertools.product(places, shapes, forms):

            def local(shape=shape, form=form, dtype=p.dtype):
                return form(noise((*shape, 2), dtype)[..., 1].copy())

            await assert_same(pgas.rput, p, lambda at=at: (local(), at))
            await assert_same(pgas.rget, p, lambda at=at: (at, local()))
        for at in places:
            await assert_same(pgas.rget, p, lambda at=at: (at,))


@pytest.mark.spmd(ranks=1)
async def test_indexing_and_arithmetic():
    def selected(method, base, key):
        try:
            found = method(base, key)
        except Exception as error:
            return type(error), str(error)
        if found is NotImplemented or not found or key is True:  # That is a mask.
            return repr(found)
        return repr(found), exactly(found.local()), found.local().strides

    p = pgas.new_array(24, np.int16)
    p.local()[:] = range(24)
    bounds = [None, -25, -3, 0, 1, 4, 2**70]
    terms = [*range(-5, 5), 23, 24, 25, 2**70, True, 1.0, None, ...]
    terms += [slice(*parts) for parts in itertools.product(bounds, bounds, [None, 0, 2, -1, 2**70])]
    pairs = [(), *itertools.product(terms[::9], repeat=2), (0, 0, 0), (0, 0, 0, 0)]
    grid = p.reshape(4, 6)
    bases = [
        p,
        p + 20,
        p + 24,
        p.cast("S5"),
        p.null,
        grid,
        grid.T[::-1],
        p.reshape(2, 3, 4),
        grid[:0],
    ]
    for base, key in itertools.product(bases, terms + pairs):
        for name in {"__getitem__", "__add__"} & set(vars(type(base))):
            method = getattr(type(base), name)
            assert selected(method, base, key) == selected(method.__wrapped__, base, key), key


@pytest.mark.spmd(ranks=1)
async def test_transfers_that_overlap():
    (p,) = await targets(["i8"])
    keys = [np.s_[1:6], np.s_[0:10:2], np.s_[6:1:-1], np.s_[3:8]]
    for here, there in itertools.product(keys, keys):
        for at in p[there], p + there.start:
            await assert_same(pgas.rput, p, lambda here=here, at=at: (p.local()[here], at))
            await assert_same(pgas.rget, p, lambda here=here, at=at: (at, p.local()[here]))


@pytest.mark.spmd(ranks=2, transports="shm")
async def test_atomics():
    for p in await targets(TYPES[:8]):
        for name in atomic.__all__:
            function = getattr(atomic, name)
            count = len(inspect.signature(function).parameters) - 2
            for value in SCALARS if name in ("fetch_add", "compare_exchange") else [3, 0.5]:
                await assert_same(function, p, lambda p=p, x=(value,) * count: (p, *x))
            for at in (p + 24, p.cast("u1")[1].cast(p.dtype)):
                await assert_same(function, p, lambda at=at, x=(1,) * count: (at, *x))
        old = noise((24,), p.dtype)[0]
        await assert_same(atomic.compare_exchange, p, lambda p=p, old=old: (p, old, 5))


@pytest.mark.spmd(ranks=2, transports=["shm", "tcp"])
async def test_rpc_arguments_and_results():
    values = [*SCALARS, b"b", "\U0001f600" * 1024, "a" * 1025, 10**20000 // 10**19000, [1]]
    for p in await targets(["i8"]):
        await pgas.rpc(1, note)
        for rank, value in itertools.product([0, 1, 2, -1, True], values):
            general, quick = [
                (await outcome(function, p, lambda: (rank, note, value, value)))[0]  # noqa: B023
                for function in (pgas.rpc.__wrapped__, pgas.rpc)
            ]
            assert quick == general


@pytest.mark.spmd(ranks=2, transports=["shm", "tcp"])
async def test_calls_keep_their_order_whichever_path_each_takes():
    calls.clear()
    await pgas.quiesce()
    ways = [pgas.rpc_ff, pgas.rpc_ff.__wrapped__, pgas.rpc, pgas.rpc.__wrapped__]
    for index, way in enumerate(np.random.default_rng(1).choice(4, 3000, p=[0.97, *[0.01] * 3])):
        ways[way](1 - pgas.rank_me(), note, index)
    await pgas.quiesce()
    assert calls == [(index,) for index in range(3000)]


@pytest.mark.spmd(ranks=1)
async def test_completions():
    async def events(rput, chosen):
        calls.clear()
        promise = pgas.Promise()
        every = [
            operation_cx.as_future(),
            operation_cx.as_promise(promise),
            operation_cx.as_eager_promise(promise),
            source_cx.as_promise(promise),
            remote_cx.as_rpc(lambda x: note(p.local()[0], x), [1]),
        ]
        p.local()[0] = 0
        result = rput(5, p, cx=every[chosen[0]] | every[chosen[1]] | every[chosen[2]])
        at_once = repr(result), promise.dependencies, len(calls)
        await pgas.quiesce()
        return at_once, repr(result), promise.dependencies, list(calls)

    p = pgas.new_array(1, np.int64)
    for chosen in itertools.product(range(5), repeat=3):
        assert await events(pgas.rput, chosen) == await events(pgas.rput.__wrapped__, chosen)


@pytest.mark.spmd(ranks=1)
async def test_a_remote_completion_is_copied_once_and_its_operation_done_once():
    class Counted:
        def __reduce__(self):
            copies.append(p.local()[0])
            return int, ()

    p = pgas.new_array(4, np.int64)
    cx = operation_cx.as_future() | remote_cx.as_rpc(note, Counted())
    ones = np.ones(2, np.int64)
    for operation, *args in [
        *((pgas.rput, value, p) for value in (1, ones, [1])),
        *((pgas.rput, value, p[::2]) for value in (ones, 1)),
        *((atomic.add, p, value) for value in (1, np.int8(1))),
    ]:
        copies, p.local()[0] = [], 0
        await operation(*args, cx=cx)
        assert (copies, p.local()[0]) == ([0], 1), args


@pytest.mark.spmd(ranks=1)
async def test_numbers_beyond_a_word_are_no_error():
    p, promise = pgas.new_array(1), pgas.Promise(2**70)
    pgas.rput(1.0, p, cx=operation_cx.as_promise(promise))
    assert promise.dependencies == 2**70 + 1
    assert p[:0].reshape(0, 2**62)[:, :3].shape == (0, 3)


@pytest.mark.spmd(ranks=1)
async def test_a_future_that_was_constructed_by_mistake_does_not_crash():
    with pytest.raises(AttributeError):
        await pgas.Future(42)


@pytest.mark.spmd(ranks=2, transports="tcp")
async def test_a_short_put_sends_what_a_window_has_bundled():
    win = await pgas.Window.allocate(2, np.int64)
    other, sent = 1 - pgas.rank_me(), []
    for rput in pgas.rput.__wrapped__, pgas.rput:
        async with win.lock(other, assume=pgas.Mode.NOFLUSH):
            before = pgas.stats()["messages_sent"]
            win.put(1, win[other])
            rput(2, win[other] + 1)
            sent.append(pgas.stats()["messages_sent"] - before)
    await win.free()
    assert sent == [2, 2]


@pytest.mark.spmd(ranks=[2, 3], transports="shm")
async def test_members_may_take_different_paths_through_one_collective():
    me, team = pgas.rank_me(), await pgas.world().dup()
    specials = np.array([0.0, -0.0, np.nan, -np.nan, np.inf, 1e308])
    values = [
        noise((*shape, 3), dtype)[..., me].copy() for dtype in TYPES[:6] for shape in [(), (2, 3)]
    ]
    values += [np.empty((0, 3)), np.full(4108, me / 3), np.full(4109, me / 3)]
    values += [np.roll(specials, me)[index : index + 1] for index in range(6)]
    bitwise = [operator.and_, operator.or_, operator.xor]
    ops = [operator.add, np.multiply, min, np.maximum, *bitwise]
    for value, op in itertools.product(values, ops):
        if op in bitwise and value.dtype.kind == "f":
            continue
        expected = exactly(await pgas.reduce_all.__wrapped__(value, op))
        for slow in range(-1, 2):
            barrier, reduce_all = (
                function.__wrapped__ if me == slow else function
                for function in (pgas.barrier, pgas.reduce_all)
            )
            await barrier(team=team)
            assert exactly(await reduce_all(value, op)) == expected
            out = value.copy()
            assert await reduce_all(out, op, out=out, team=team) is out
            assert exactly(out) == expected


@pytest.mark.spmd(ranks=[2, 5], transports=["tcp", "mixed"])
async def test_a_barrier_across_nodes_can_be_handed_to_python_at_any_step():
    me, n = pgas.rank_me(), pgas.rank_n()
    counter = await pgas.broadcast(pgas.new_array(1, np.int64))
    rng = np.random.default_rng(me)
    for turn in range(1, 200):
        await atomic.add(counter, 1)
        sum(range(rng.integers(10_000)))  # Members come at different times.
        await (pgas.barrier if rng.random() < 0.8 else pgas.barrier.__wrapped__)()
        assert turn * n <= await atomic.load(counter) < (turn + 1) * n


@pytest.mark.spmd(ranks=2, transports=["shm", "tcp"])
async def test_plain_values_cross_between_c_and_marshal():
    values = [sign * (2**bits + more) for sign in (1, -1) for bits in range(66) for more in (-1, 0)]
    values += [None, True, False, -0.0, 1e308, "", "a\0", "é\ud800", b"", b"\xff" * 1024]
    other = 1 - pgas.rank_me()
    for rpc, value in itertools.product([pgas.rpc, pgas.rpc.__wrapped__], values):
        assert exactly(await rpc(other, note, value)) == exactly(value)
        assert await rpc(other, repr, value) == repr(value)
    await pgas.quiesce()
    calls.clear()
    await pgas.quiesce()
    for value in [*values, 1j, [2], 3]:  # One batch, that changes hands on the way.
        pgas.rpc_ff(other, note, value, *range(15 + (value == -1)))
    await pgas.quiesce()
    assert [repr(call[0]) for call in calls] == list(map(repr, [*values, 1j, [2], 3]))


@pytest.mark.spmd(ranks=2, transports="shm")
async def test_a_collective_that_finished_in_its_call_is_deferred_and_warns_if_dropped():
    for _ in range(20):
        future = pgas.barrier()
        assert not future.ready()
        await future
    with pytest.warns(RuntimeWarning, match="this barrier was never awaited") as caught:  # noqa: PT031
        for _ in range(20):
            await pgas.barrier()
            pgas.barrier()
        await pgas.quiesce()
    assert [warning.filename for warning in caught] == [__file__] * 20


@pytest.mark.spmd(ranks=2, transports=["shm", "tcp"])
async def test_shortcuts_keep_no_references():
    for p in await targets(["f8"]):
        x, text, view = np.ones(2), "unique" * 2, p[:4:2]
        cx = operation_cx.as_future() | remote_cx.as_rpc(len, text)
        watched = x, text, view, p, p.dtype, cx, pgas.current_persona(), len
        counts = []
        for _ in range(3):
            for _ in range(200):
                await pgas.rput(x, p)
                await pgas.rput(x, view, cx=cx)
                await pgas.rget(view, x)
                await pgas.rget(view)
                await atomic.fetch_add(p, 1.5)
                pgas.rpc_ff(1, len, text)
                pgas.rpc_ff(1, len, text)
                pgas.progress()
                await pgas.rpc(1, len, text)
            counts.append([sys.getrefcount(each) for each in watched])
        assert np.abs(np.subtract(counts[2], counts[1])).max() < 20


def test_a_shortcut_passes_for_its_function():
    assert pickle.loads(pickle.dumps(pgas.rput)) is pgas.rput
    assert list(inspect.signature(pgas.rput).parameters) == ["src", "dest", "cx"]
    assert inspect.isroutine(pgas.rput)
    assert weakref.ref(pgas.rput)() is pgas.rput
    assert pgas.rput.__doc__ == pgas.rput.__wrapped__.__doc__


def test_the_lock_excludes_other_threads_and_starves_none():
    lock, inside, clashes = _fastpath.new_lock(), [], []
    pause = threading.Event()

    def work():
        for _ in range(100):
            with lock, lock:
                inside.append(1)
                pause.wait(1e-6)  # Gives up the GIL, as a poll does.
                clashes.append(len(inside) - 1)
                inside.pop()

    threads = [threading.Thread(target=work, daemon=True) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(60)
    assert clashes == [0] * 400
