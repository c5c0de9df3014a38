"""Selecting fields of records."""

import inspect
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

# numpy leaves gaps for the fields that were not selected, and nothing tells those from padding,
# which transfers copy. Metadata stays with a dtype through indexing and pickling.
_SELECTION = "pgas.selection"


def are_names(key: Any) -> bool:
    """Whether numpy would take this key for several fields."""
    return isinstance(key, list) and bool(key) and all(isinstance(name, str) for name in key)


def select(dtype: np.dtype[Any], names: list[str]) -> np.dtype[Any]:
    """The type of `array[names]`, marked as a selection."""
    selected: np.dtype[Any] = np.dtype(dtype[names], metadata={_SELECTION: True})
    return selected


def is_selection(dtype: np.dtype[Any]) -> bool:
    """Whether its gaps hold other fields."""
    return dtype.metadata is not None and _SELECTION in dtype.metadata


def unmarked(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type that numpy would give a selection."""
    return dtype[list(dtype.names or ())]


def hides_fields(array: NDArray[Any]) -> bool:
    """Whether a local array may be a selection of the fields of another."""
    base, names = array.base, array.dtype.names
    if not names or is_selection(array.dtype):
        return bool(names)
    if not isinstance(base, np.ndarray) or base.dtype.names in (None, names):
        return False
    return bool(sum(array.dtype[name].itemsize for name in names) < array.itemsize)


def warn_of_later_records(key: Any, count: int) -> None:
    """For `p[i][key]`, which in numpy would be part of one record."""
    # Compiled functions have no frames, so the caller's depth is not fixed.
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("pgas._"):
        frame, level = frame.f_back, level + 1
    warnings.warn(
        f"p[i][{key!r}] selects from all {count} records from i to the allocation's end, since "
        f"p[i] is a pointer; write p[{key!r}][i] for the one record, or (p + i)[{key!r}] for all",
        stacklevel=level,
    )
