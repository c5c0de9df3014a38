"""A rank's table against a dict, on the compiled primitives and on their Python form."""

import tracemalloc

import numpy as np
import pytest
from python_forms import python_form

from pgas._raw import hashing
from pgas._routing import table

PLAIN = python_form(hashing)


@pytest.fixture(params=[hashing, PLAIN], ids=["installed", "plain"])
def form(request, monkeypatch):
    monkeypatch.setattr(table, "hashing", request.param)
    return request.param


@pytest.mark.parametrize("dtype", ["u1", "i4", "i8", "S5", "U7", "O"])
@pytest.mark.parametrize("op", [None, np.subtract])
def test_a_table_agrees_with_a_dict(form, monkeypatch, dtype, op):
    monkeypatch.setattr(table, "_BATCH", 100)
    rng = np.random.default_rng(1)
    ours, model = table.Table(np.dtype(dtype), np.dtype(int), op), {}
    for step in range(120):
        keys = rng.integers(-700, 700, rng.choice([0, 1, 10, 300])).astype(dtype)
        if step % 3 == 2:
            ours.remove(keys)
            for key in keys.tolist():
                model.pop(key, None)
        else:
            values = rng.integers(100, size=len(keys) if step % 3 else 1)
            ours.update(keys, values)
            for key, value in zip(keys.tolist(), np.resize(values, len(keys)), strict=True):
                model[key] = model[key] - value if op and key in model else value
        asked = rng.integers(-700, 700, 50).astype(dtype)
        assert ours.contains(asked).tolist() == [key in model for key in asked.tolist()]
        assert ours.get(asked)[0].tolist() == [model.get(key, 0) for key in asked.tolist()]
        assert len(ours) == len(model)
    assert dict(zip(*(column.tolist() for column in ours.items()), strict=True)) == model


@pytest.mark.parametrize("size", [1, 2, 3, 4, 8, 12, 16, 21])
def test_both_forms_agree_on_owners(size):
    keys = np.random.default_rng(size).integers(256, size=500 * size, dtype="u1").view(f"V{size}")
    assert np.array_equal(hashing.owners(keys, 1000), PLAIN.owners(keys, 1000))


@pytest.mark.parametrize("shift", [0, 16, 32, 50])
def test_keys_that_differ_in_few_bits_are_spread_over_owners_and_slots(form, shift):
    keys = np.arange(1 << 14, dtype=np.uint64) << np.uint64(shift)
    owners = form.owners(keys, 4)
    assert np.bincount(owners).max() < 1.1 * len(keys) / 4
    mine, slots = keys[owners == 0], np.zeros(1 << 13, np.uint32)
    form.rebuild(slots, mine, len(mine))
    assert np.diff(np.flatnonzero(slots == 0)).max() < 100


def test_a_table_takes_under_three_times_what_it_holds():
    keys = np.arange(400_000, dtype=np.int32)
    tracemalloc.start()
    try:
        ours = table.Table(keys.dtype, keys.dtype, None)
        for part in np.split(keys, 40):
            ours.update(part, part)
            assert tracemalloc.get_traced_memory()[0] < 3 * 8 * len(ours) + 200_000
    finally:
        tracemalloc.stop()
