"""Transfers that numpy alone would get wrong in silence: copies, masks, times and fields."""

import array
import datetime
import pickle
import tempfile
import warnings

import numpy as np
import pytest
from owners import alone, array_on, arrays_on_each, contents, listed, right

import pgas
from pgas import copy, rget, rput

on_each_transport = pytest.mark.spmd(ranks=2, transports=["shm", "tcp"])


class Wrapper:
    def __init__(self, data):
        self.data = data

    def __array__(self, dtype=None, copy=None):
        return self.data


class Copier(Wrapper):
    def __array__(self, dtype=None, copy=None):
        return self.data.copy()


class OldCopier(Wrapper):
    def __array__(self):
        return self.data.copy()


class Dataset(Wrapper):
    """Its array is a cache of what is stored elsewhere, and it says so when asked."""

    def __array__(self, dtype=None, copy=None):
        if copy is False:
            raise ValueError("a copy cannot be avoided")
        return self.data


class Interface:
    def __init__(self, data):
        self.data, self.__array_interface__ = data, data.__array_interface__


@on_each_transport
async def test_an_out_is_filled_in_place_or_refused():
    p = await array_on(right(), np.arange(1, 5, dtype="u1"))
    for kind in (Copier, OldCopier, Dataset):
        for get in (rget, lambda p, out: pgas.rget_regular([p], 4, out=out)):
            with pytest.raises(TypeError, match=rf"{kind.__name__} in place.*out\[...\] = array"):
                get(p, kind(np.zeros(4, "u1")))
        await rput(kind(np.arange(1, 5, dtype="u1")), p)
    with tempfile.TemporaryFile() as file:
        for out in (
            np.memmap(file, "u1", "w+", shape=4),
            bytearray(4),
            array.array("B", bytes(4)),
            np.zeros(4, "u1").view(np.recarray),
            np.ma.zeros(4, "u1"),
            Wrapper(np.zeros(8, "u1")[::2]),
            Interface(np.zeros(4, "u1")),
        ):
            assert await rget(p, out) is out
            assert np.asarray(out).tolist() == [1, 2, 3, 4]


@on_each_transport
async def test_a_mask_is_never_dropped():
    p = await array_on(right(), [5.0, 6.0])
    masked = np.ma.masked_values([1.0, -999.0], -999.0)
    for call in (
        lambda: rput(masked, p),
        lambda: rput([masked], p),
        lambda: rput(Wrapper(masked), p),
        lambda: rput(np.ma.masked, p),
        lambda: rput(list(masked), p),
        lambda: rget(p, masked),
        lambda: pgas.rput_regular([masked], [p], 2),
        lambda: pgas.atomic.add(p[:], masked),
    ):
        with pytest.raises(TypeError, match=r"lose the mask.*filled"):
            call()
    assert (await listed(p), masked.tolist()) == ([5, 6], [1, None])
    await rput(np.ma.array([1.0, 2.0], mask=False), p)
    assert await listed(p) == [1, 2]


FAR = np.array(["2000-01-01", "NaT", "9999-12-31"], "M8[D]")
TOO_FAR = [
    (FAR, "M8[ns]"),
    (FAR.astype(">M8[Y]"), "M8[ns]"),
    (np.array([1, -(10**6)], "m8[D]"), "m8[ns]"),
    (np.array([0, -(2**62)], "m8[2s]"), "m8[s]"),  # It would become NaT.
    (
        np.array([(1, (FAR,))], [("n", "i4"), ("r", [("t", "M8[D]", 3)])]),
        [("n", "i8"), ("r", [("t", "M8[ns]", 3)])],
    ),
]


@on_each_transport
async def test_times_that_overflow_a_finer_unit_change_nothing():
    for far, fine in [*TOO_FAR, (np.tile(FAR, 100_000), "M8[ns]")]:
        zeros = np.zeros(far.size, fine)
        sources, dests = await arrays_on_each(far), await arrays_on_each(zeros)
        for source, dest in zip(sources, dests, strict=True):
            with pytest.raises(OverflowError, match="rput cannot store"):
                rput(far, dest)
            out = zeros.copy()
            for future in (
                rget(source, out),
                pgas.rget_regular([source], far.size, out=[out[:1], out[1:]]),
                *(copy(source[:], each) for each in dests),
            ):
                with pytest.raises(OverflowError):
                    await future
            assert out.tobytes() == (await contents(dest)).tobytes() == zeros.tobytes()


@alone
async def test_times_that_overflow_are_refused_in_scalars_and_lists():
    tick = np.datetime64(1, "ns")
    for value, dtype in [
        (FAR[2], "M8[ns]"),
        ([FAR[2], tick], "M8[ns]"),
        ([FAR[2:], np.array([tick])], "M8[ns]"),
        ("9999-12-31", "M8[ns]"),
        ("9999-12-31T00:00:00.000000001", "M8[ns]"),
        (["9999-12-31", "2000-01-01T00:00:00.000000001"], "M8[ns]"),
        (datetime.date.max, "M8[ns]"),
        (datetime.timedelta.max, "m8[us]"),
        ([(1, FAR[2])], "i4,M8[ns]"),
        (np.array((1, FAR[2]), "i4,M8[D]")[()], "i4,M8[ns]"),
    ]:
        p = pgas.new_array(2, dtype)
        with pytest.raises(OverflowError):
            rput(value, p)
        assert not p.cast("u1").local().any()


@on_each_transport
async def test_times_that_fit_convert_up_to_the_ends_of_the_range():
    names = ["1677-09-22", "NaT", "2262-04-11"]
    days, expected = np.array(names, "M8[D]"), np.array(names, "M8[ns]").tolist()
    source = await array_on(right(), days)
    assert (await rget(source, np.zeros(3, "M8[ns]"))).tolist() == expected
    for store in (lambda p: rput(days, p), lambda p: rput(names, p), lambda p: copy(source, p, 3)):
        p = await array_on(right(), np.zeros(3, "M8[ns]"))
        await store(p)
        assert await listed(p) == expected


@alone
async def test_nat_is_stored_without_a_warning():
    for dtype in ("M8[s]", "m8[s]"):
        for value in ("NaT", ["NaT", "nat"], [None]):
            p = pgas.new_array(np.size(value), dtype)
            with warnings.catch_warnings(action="error"):
                await rput(value, p)
            assert np.isnat(p.local()).all()


RECORD = np.dtype([("id", "i4"), ("tag", "u2"), ("x", "f8"), ("v", "f4", 2)], align=True)


def records(count, first=0):
    numbers = np.arange(first, first + count)
    made = np.zeros(count, RECORD)
    made["id"], made["tag"], made["x"], made["v"] = numbers, numbers + 1, -numbers, numbers[:, None]
    return made


@alone
async def test_a_field_of_an_indexed_pointer_warns_that_it_runs_on():
    p = pgas.new_array(4, RECORD)
    for select in (lambda: p[1]["x"], lambda: p.reshape(2, 2)[0, 1]["x"], lambda: p[1][["x"]]):
        with pytest.warns(UserWarning, match=r"all 3 records.*write p\[.*'x'.*\]\[i\]") as caught:
            assert select().shape == (3,)
        assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        assert (p + 1)["x"].shape == (p[0] + 1)["x"].shape == p[1:]["x"].shape == (3,)
        await rput(7, p["x"][1])
    assert p.local()["x"].tolist() == [0, 7, 0, 0]


@on_each_transport
async def test_transfers_of_several_fields_touch_no_others():
    for count, key in [
        (6, ...),
        (6, 2),
        (6, slice(0, 0)),
        (6, slice(4, 0, -2)),
        (6, [4, 1]),
        (99_000, ...),
    ]:
        for names in (["id", "x"], ["v", "tag"], ["x"]):
            model, new = records(count), records(count, 50)
            p, q = await array_on(right(), model), await array_on(right(), model)
            there = pickle.loads(pickle.dumps(p[names][key]))
            assert there.dtype == model[names].dtype

            model[names][key] = new[names][key]
            await rput(new[names][key], there)
            await copy(there, q[names][key], 1 if key == 2 else None)
            assert np.array_equal(await contents(p), model)
            assert np.array_equal(await contents(q), model)

            got = await rget(there)
            assert np.array_equal(got, model[names][key])
            assert got.dtype.metadata is None
            out, expected = records(count, 9), records(count, 9)
            expected[names] = model[names]
            await rget(p[:][names], out[names])
            assert np.array_equal(out, expected)


@on_each_transport
async def test_runs_of_several_fields_touch_no_others():
    model, out, names = records(6), records(3, 20), ["id", "x"]
    p = await array_on(right(), model)
    await pgas.rput_irregular([(7, 0.5)] * 3, p[names][0], [2, 1], starts=[0, 5])
    model[names][[0, 1, 5]] = (7, 0.5)
    assert np.array_equal(await contents(p), model)
    await pgas.rget_regular(p[names][[0, 1, 5]], 1, out=[out[names][:1], out[names][1:]])
    assert (out[names].tolist(), out["tag"].tolist()) == ([(7, 0.5)] * 3, [21, 22, 23])
    with pytest.raises(KeyError, match="y"):
        p[["id", "y"]]


@on_each_transport
async def test_an_out_of_several_fields_keeps_its_others():
    out, names = records(3, 20), ["id", "x"]
    await rget(await array_on(right(), records(3)[names]), out[names])
    assert (out["id"].tolist(), out["tag"].tolist()) == ([0, 1, 2], [21, 22, 23])
