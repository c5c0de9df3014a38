"""One rank's part of a `DistMap`.

Keys and values lie in dense arrays, in order of arrival, and an index gives each key's position.
So combining values is one `ufunc.at`, whatever the op and the dtype.
"""

from __future__ import annotations

from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._raw import hashing
from .split import Array

Rows = NDArray[np.intp]

_BATCH = 1 << 14
"""Keys taken in at a time. Their positions stay in cache, and room is made for all to be new."""
_MOST_SLOTS = 1 << 32


class _HashIndex:
    """For keys of a fixed size."""

    def __init__(self, stored: Array, count: int) -> None:
        self._grow(stored, count, count)

    def _grow(self, stored: Array, count: int, wanted: int) -> None:
        size = 1 << (wanted * 8 // 5).bit_length()
        if size > _MOST_SLOTS:
            raise MemoryError(f"one rank cannot hold {wanted:,} keys of a DistMap; use more ranks")
        slots = np.zeros(size, np.uint32)
        hashing.rebuild(slots, stored, count)
        self._slots = slots

    def find(self, stored: Array, keys: Array) -> Rows:
        return hashing.find(self._slots, stored, keys)

    def insert(self, stored: Array, count: int, keys: Array) -> tuple[Rows, Rows, Rows]:
        if (count + len(keys)) * 8 // 5 >= len(self._slots):
            self._grow(stored, count, count + len(keys))
        return hashing.insert(self._slots, stored, count, keys)


class _DictIndex:
    """The same for objects."""

    def __init__(self, stored: Array, count: int) -> None:
        self._positions = dict(zip(stored[:count].tolist(), range(count), strict=True))

    def find(self, stored: Array, keys: Array) -> Rows:
        return np.array([self._positions.get(key, -1) for key in keys.tolist()], np.intp)

    def insert(self, stored: Array, count: int, keys: Array) -> tuple[Rows, Rows, Rows]:
        known = self._positions
        positions = np.array([known.setdefault(key, len(known)) for key in keys.tolist()], np.intp)
        is_new = positions > np.maximum.accumulate(np.append(count - 1, positions[:-1]))
        stored[count : len(known)] = keys[is_new]
        return np.flatnonzero(is_new), np.flatnonzero(~is_new), positions[~is_new]


class Table:
    def __init__(self, key_dtype: np.dtype[Any], value_dtype: np.dtype[Any], op: Any) -> None:
        """`op` is a binary ufunc, or `None` for the last value to win."""
        self._op = op
        self._hold(np.empty(0, key_dtype), np.empty(0, value_dtype))

    def _hold(self, keys: Array, values: Array) -> None:
        self._index = (_DictIndex if keys.dtype.hasobject else _HashIndex)(keys, len(keys))
        self._keys, self._values, self._count = keys, values, len(keys)
        # A removed key keeps its position until many have gone, so the index never deletes.
        self._removed = np.zeros(len(keys), bool)
        self._gaps = 0

    def __len__(self) -> int:
        return self._count - self._gaps

    def items(self) -> tuple[Array, Array]:
        """Copies of the keys and of their values."""
        keys, values = self._keys[: self._count], self._values[: self._count]
        if not self._gaps:
            return keys.copy(), values.copy()
        kept = ~self._removed[: self._count]
        return keys[kept], values[kept]

    def update(self, keys: Array, values: Array) -> None:
        """`values` has a row for each key, or one for all."""
        if values.dtype.hasobject and self._op is not None:
            # The op may change a value in place, so no two keys may share one.
            each = np.broadcast_to(values, keys.shape)
            values = np.fromiter(map(deepcopy, each), object, len(each))
        for start in range(0, len(keys), _BATCH):
            batch = slice(start, start + _BATCH)
            self._update(keys[batch], values if len(values) == 1 else values[batch])

    def _update(self, keys: Array, values: Array) -> None:
        def of(rows: Rows) -> Array:
            return values if len(values) == 1 else values.take(rows, axis=0)

        count = self._count
        self._reserve(count + len(keys))
        added, others, positions = self._index.insert(self._keys, count, keys)
        self._count += len(added)
        self._values[count : self._count] = of(added)
        if self._gaps:
            gone = np.flatnonzero(self._removed[positions])
            revived, firsts = np.unique(positions[gone], return_index=True)
            self._values[revived] = of(others[gone[firsts]])
            self._removed[revived] = False
            self._gaps -= len(revived)
            others, positions = np.delete([others, positions], gone[firsts], axis=1)
        if not len(others):
            return
        if self._op is None:
            self._values[positions] = of(others)
        else:
            self._op.at(self._values, positions, of(others))

    def _reserve(self, count: int) -> None:
        if count > len(self._removed):
            count += count // 4
            # In place, so that a large array moves without a copy. Nothing keeps a view of these.
            for array in self._keys, self._values, self._removed:
                array.resize((count, *array.shape[1:]), refcheck=False)

    def _find(self, keys: Array) -> Rows:
        positions = self._index.find(self._keys, keys)
        if self._gaps:
            positions[self._removed[positions]] = -1
        return positions

    def contains(self, keys: Array) -> Array:
        return self._find(keys) >= 0

    def get(self, keys: Array) -> tuple[Array, Array | None]:
        """A value for each key; and which keys were found, unless all were."""
        positions = self._find(keys)
        found = positions >= 0
        if found.all():
            return self._values.take(positions, axis=0), None
        values = np.zeros((len(keys), *self._values.shape[1:]), self._values.dtype)
        values[found] = self._values[positions[found]]
        return values, found

    def remove(self, keys: Array) -> None:
        positions = np.sort(self._find(keys))
        positions = positions[np.diff(positions, prepend=-1) > 0]
        self._removed[positions] = True
        self._gaps += len(positions)
        if self._values.dtype.hasobject:
            self._values[positions] = None
        if 8 * self._gaps > self._count:
            self._hold(*self.items())
