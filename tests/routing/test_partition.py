"""The split by owner, in its compiled form if there is one, and in its Python form."""

import numpy as np
import pytest
from python_forms import python_form

from pgas._raw import partition as installed

PLAIN = python_form(installed)
pytestmark = pytest.mark.parametrize("partition", [installed, PLAIN], ids=["installed", "plain"])


def arrays(rng, n):
    for size in (1, 2, 3, 4, 8, 16, 24, 32, 100):
        yield rng.integers(0, 256, (n, size), np.uint8)
    yield np.arange(2 * n)[::-2]
    yield np.broadcast_to(np.float32(3), n)
    yield np.asfortranarray(rng.random((n, 2, 3)))
    yield np.empty((n, 0))


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", ">i4", "u4", "i8", "u8"])
@pytest.mark.parametrize("n", [0, 1, 203])
def test_rows_are_dealt_in_order_and_collected_again(partition, dtype, n):
    rng = np.random.default_rng(n)
    owners = rng.choice([0, 1, 4], 2 * n).astype(dtype)[::2]
    counts = partition.count(owners, 6)
    assert counts == [(owners == owner).sum() for owner in range(6)]
    for rows in arrays(rng, n):
        parts = [np.empty((k, *rows.shape[1:]), rows.dtype) if k else None for k in counts]
        partition.deal(owners, rows, parts)
        for owner, part in enumerate(parts):
            assert part is None or np.array_equal(part, rows[owners == owner])
        out = np.empty(rows.shape, rows.dtype)
        partition.collect(owners, parts, out)
        assert np.array_equal(out, rows)


@pytest.mark.parametrize(("dtype", "bad"), [("i1", -1), ("i8", -1), ("i8", 300), ("u8", 2**63)])
def test_the_first_row_without_an_owner_is_named(partition, dtype, bad):
    with pytest.raises(IndexError) as caught:
        partition.count(np.array([0, 1, bad, bad], dtype), 300)
    assert caught.value.args == (2,)


@pytest.mark.parametrize("sizes", [(1, 2), (2, 2), (2, 0)])
def test_parts_of_the_wrong_size_are_refused(partition, sizes):
    with pytest.raises(ValueError, match="a row for each"):
        partition.deal(np.array([0, 1, 0]), np.zeros(3), [np.empty(k) for k in sizes])
