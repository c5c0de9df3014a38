"""What a reduction's op means for each kind of value."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from ..._raw.collectives import Fold

Op = Callable[[Any, Any], Any]

_SPELLINGS: dict[Any, np.ufunc] = {
    operator.add: np.add,
    operator.mul: np.multiply,
    operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or,
    operator.xor: np.bitwise_xor,
    min: np.minimum,
    max: np.maximum,
}
_OTHERS = np.fmin, np.fmax, np.logical_and, np.logical_or, np.logical_xor, np.gcd, np.hypot
UFUNCS: dict[int, np.ufunc] = {
    **{id(op): ufunc for op, ufunc in _SPELLINGS.items()},
    **{id(ufunc): ufunc for ufunc in (*_SPELLINGS.values(), *_OTHERS, np.lcm, np.logaddexp)},
}
"""By the id of an op, the ufunc that it means on arrays, if that is elementwise and commutes."""


@lru_cache(maxsize=256)
def fold_for(name: str, ufunc: np.ufunc, dtype: np.dtype[Any]) -> Fold | None:
    """How to fold arrays as plain bytes, if `ufunc` keeps their dtype."""
    try:
        result = ufunc(np.empty(0, dtype), np.empty(0, dtype))
    except TypeError:
        raise TypeError(
            f"{name} cannot apply {ufunc.__name__} to arrays of {dtype}; "
            "convert them, or pass a function of two arrays as op"
        ) from None
    return Fold(ufunc, dtype) if dtype.kind in "biufcmM" and result.dtype == dtype else None


def as_reduced(array: Any, op: Op) -> Any:
    """A plain array in native order, unless its class may give `op` a meaning of its own."""
    kind = type(array)
    if kind is not np.ndarray and kind is not np.memmap:
        hooks = "__array_ufunc__", f"__{getattr(op, '__name__', '').rstrip('_')}__"
        if (
            id(op) not in UFUNCS
            or np.ma.isMaskedArray(array)
            or any(getattr(kind, h, None) is not getattr(np.ndarray, h, None) for h in hooks)
        ):
            return array
    return np.asarray(array, array.dtype.newbyteorder("="))


def overflow_warning(name: str, op: Op, value: Any, out: Any) -> str | None:
    """For a result that `out` could hold, but that is worked out in a narrow type."""
    ufunc, dtype = UFUNCS.get(id(op)), value.dtype
    if ufunc in (np.add, np.multiply) and dtype.itemsize < min(out.itemsize, 4):
        return (
            f"{name} works in its input's dtype, {dtype}, so it may overflow before the result "
            f"reaches the {out.dtype} out; convert first, with .astype(np.{out.dtype.name})"
        )
    return None
