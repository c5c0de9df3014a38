"""Folding numbers that lie in plain buffers."""

from collections.abc import Sequence
from typing import Any

import numpy as np


class Fold:
    """A binary ufunc, on a native dtype that it keeps. It gives no floating-point warnings."""

    def __init__(self, ufunc: np.ufunc, dtype: np.dtype[Any]) -> None:
        self._ufunc = ufunc
        self._dtype = dtype

    @np.errstate(all="ignore")
    def into(self, out: Any, parts: Sequence[Any]) -> None:
        """Fill `out` with the fold, from the left, of contiguous buffers of its size.

        It may be the first or the second of them, and otherwise overlaps none.
        """
        result = np.frombuffer(out, self._dtype)
        total = np.frombuffer(parts[0], self._dtype)
        for part in parts[1:]:
            total = self._ufunc(total, np.frombuffer(part, self._dtype), out=result)
        if total is not result:
            result[...] = total
