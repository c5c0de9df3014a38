"""Each way to use a `local()` array gives numpy's result, and reports exactly its elements."""

import copy
import pickle

import numpy as np
import pytest

from pgas._check.footprints import address
from pgas._check.tracked import Home, track

ALL = set(range(12))
MASK = np.arange(12).reshape(3, 4) % 5 == 0

# A statement on `a`, which is 3 by 4; the elements that it reads; and those that it writes.
USES = [
    ("r = a[1], a.T, a[::-1, None], a.reshape(-1), a.ravel(), a.view(np.uint64), list(a)", (), ()),
    ("r = np.split(a, 2, 1), np.flip(a), np.diagonal(a), np.broadcast_to(a, (2, 3, 4))", (), ()),
    ("r = np.zeros_like(a), np.shape(a), len(a), a[:0].sum(), a[[]], np.atleast_2d(a)", (), ()),
    ("r = a[1, -1]", {7}, ()),
    ("r = a.T[::-1][0, 1], a.item(2), a.item(2, 1)", {7, 2, 9}, ()),
    ("r = a[[0, 2], 1:3]", {1, 2, 9, 10}, ()),
    ("r = a[MASK]", {0, 5, 10}, ()),
    ("r = list(a[1]), float(a[0, 1, ...]), bool(a[2, :1])", {1, 4, 5, 6, 7, 8}, ()),
    ("r = a[:, 0].copy(), a[0].tolist(), a[0, ::-2].astype(float)", {0, 1, 2, 3, 4, 8}, ()),
    ("r = a.T.ravel()", ALL, ()),
    ("r = repr(a[0]), str(a[0]), 3 in a[0], copy.deepcopy(a[0])", {0, 1, 2, 3}, ()),
    ("r = pickle.loads(pickle.dumps(a[:, 1], 5))", {1, 5, 9}, ()),
    ("r = a[0] + a[2], a[0] @ a[2], divmod(a[0], 2)", {0, 1, 2, 3, 8, 9, 10, 11}, ()),
    ("r = a[:, 1].mean(), np.median(a[:, 1]), np.add.reduce(a[:, 1])", {1, 5, 9}, ()),
    ("r = a.sum(where=MASK), np.compress(MASK.ravel(), a)", {0, 5, 10}, ()),
    ("r = np.concatenate([a[0, :1], a[2, 2:]]), np.linalg.norm(x=a[0, :1])", {0, 10, 11}, ()),
    ("r = a.take([1, 6]), np.take(a, [3], axis=1)", {1, 6, 3, 7, 11}, ()),
    ("r = a.take([99], None, None, 'clip')", {11}, ()),
    ("r = np.add.outer(a[:, 0], a[0], where=MASK, out=np.zeros((3, 4)))", {0, 1, 2, 3, 4, 8}, ()),
    ("r = np.zeros((3, 4)); np.copyto(r, a, where=MASK)", {0, 5, 10}, ()),
    ("import collections; r = np.concatenate(collections.deque([a[:0], a[:0]]))", (), ()),
    ("r = a.trace(), np.diag(a).copy()", {0, 5, 10}, ()),
    ("r = np.lib.stride_tricks.sliding_window_view(a[0], 2, subok=True).max()", {0, 1, 2, 3}, ()),
    ("r = a.copy(); r[:] = 0; r = r.sum()", ALL, ()),
    ("a[1, 2] = 0", (), {6}),
    ("a[::2, ::-3] = a[1, 1:3]", {5, 6}, {0, 3, 8, 11}),
    ("a[MASK] = 0", (), {0, 5, 10}),
    ("a[0][a[0, 1:2]] = 7", {1}, {1}),
    ("b = a[:, 3]; b *= 2; r = b", {3, 7, 11}, {3, 7, 11}),
    ("np.add(a[0], 1, a[1])", {0, 1, 2, 3}, {4, 5, 6, 7}),
    ("np.negative(1, out=a, where=MASK)", (), {0, 5, 10}),
    ("np.add.at(a, ([0, 0], [1, 1]), 1)", (), {1}),
    ("np.cumsum(a[0], out=a[2])", {0, 1, 2, 3}, {8, 9, 10, 11}),
    ("a[:2].sum(0, None, a[2])", set(range(8)), {8, 9, 10, 11}),
    ("np.clip(a[0], 1, 2, out=a[0])", {0, 1, 2, 3}, {0, 1, 2, 3}),
    ("np.take(a[0], [1, 1, 1, 1], out=a[2])", {1}, {8, 9, 10, 11}),
    ("a[0].fill(1); a[:, 3].sort()", (), {0, 1, 2, 3, 7, 11}),
    ("np.copyto(a[0], a[1])", {4, 5, 6, 7}, {0, 1, 2, 3}),
    ("np.copyto(dst=a, src=0, where=MASK); np.putmask(a, MASK, 1)", (), {0, 5, 10}),
    ("np.fill_diagonal(a, 0); a.put([1], 9); np.put(a, [2], v=0)", (), {0, 5, 10, 1, 2}),
]


@pytest.mark.parametrize(("statement", "reads", "writes"), USES, ids=[use[0] for use in USES])
def test_a_use_reports_its_elements(statement, reads, writes):
    memory, seen = np.arange(12), {False: set(), True: set()}

    def touch(home, footprint, written):
        seen[written].update((footprint.offsets() // 8).tolist())

    def run(array):
        names = {"np": np, "copy": copy, "pickle": pickle, "MASK": MASK, "r": None}
        exec(statement, {"a": array.reshape(3, 4)} | names, names)
        return names["r"]

    result = run(track(memory, Home(None, address(memory), (0, memory.nbytes, 1), touch)))
    assert (seen[False] - set(writes), seen[True]) == (set(reads) - set(writes), set(writes))
    ordinary = np.arange(12)
    np.testing.assert_equal(result, run(ordinary))
    assert memory.tolist() == ordinary.tolist()
