"""The two forms of the primitives agree. test_copy_engine.py holds the built one to a model."""

import numpy as np
import pytest
from numpy_cases import ARRANGEMENTS, DTYPES, noise, raw
from python_forms import python_form

from pgas_transports.copy_engine import scattered

FORMS = scattered, python_form(scattered)


def outcome(form, seed):
    rng = np.random.default_rng(seed)
    dtype, count = DTYPES[seed % len(DTYPES)], int(rng.integers(1, 40))
    memory, step = noise(rng, [1 << 14], "u1"), int(rng.choice([1, dtype.itemsize]))
    indices, lengths = rng.integers(0, 50, count), rng.integers(0, rng.choice([3, 200]), count)
    key = rng.integers(-3 * (seed % 2), 9, count).astype(rng.choice(["i8", "i1", ">i4", "u8"]))
    resolved = np.empty(count, np.int64)
    top = form.resolve(key, 8, resolved)
    told = [
        top >= 0 and (top, resolved.tolist()),
        form.largest(indices - 1),
        form.rises_by(indices[:2], 1),
        form.clip(slice(*rng.integers(-9, 9, 2), rng.choice([1, -2, 2**62])), 6)[1:],
        form.survey(indices, lengths, dtype.itemsize),
        form.grid(5, (2, count, 1, 3), (100, -8, 7, 1)).tolist(),
        form.expand(3, indices, step, 2, dtype.itemsize).tolist(),
        form.expand_runs(indices, lengths, dtype.itemsize).tolist(),
    ]
    rows = noise(rng, [count, 2], dtype, rng.choice(ARRANGEMENTS))
    items = noise(rng, [lengths.sum()], dtype, rng.choice(ARRANGEMENTS))
    form.store_runs(memory, indices * step, lengths, items)
    form.scatter(memory, 3, indices, step, 49, rows)
    form.gather(memory, 0, indices, step, 49, rows)
    form.load_runs(memory, indices, lengths, items)
    return told, memory.tobytes(), raw(rows), raw(items)


def test_both_forms_give_the_same_numbers_and_bytes():
    for seed in range(150):
        assert outcome(FORMS[0], seed) == outcome(FORMS[1], seed)


@pytest.mark.parametrize("form", FORMS, ids=["built", "python"])
def test_places_outside_the_memory_are_refused(form):
    memory, a = np.zeros(16, np.uint8), np.ones(2)
    with pytest.raises(ValueError, match=r"memory|buffer"):
        form.scatter(memory, 0, np.array([0, 2]), 8, 2, a)
    with pytest.raises(ValueError, match="negative or too large"):
        form.survey(np.array([0, 8]), np.array([1, 2**62]), 8)
    assert not memory.any()
