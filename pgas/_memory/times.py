"""Dates and durations in another unit. Where they do not fit, numpy before 2.5 wraps in silence."""

import datetime
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

_NAT = -(2**63)
_NAT_NAMES = ("nat", "", b"nat", b"")
_SECOND = 10**18
_ATTOSECONDS: dict[str, int] = {
    **{unit: 1000**power for power, unit in enumerate(("as", "fs", "ps", "ns", "us", "ms", "s"))},
    "m": 60 * _SECOND,
    "h": 3600 * _SECOND,
    "D": 86400 * _SECOND,
    "W": 604800 * _SECOND,
}
# The calendar repeats every 400 years.
_CYCLE_MONTHS, _CYCLE_DAYS = 4800, 146097


def occur_in(dtype: np.dtype[Any]) -> bool:
    """Whether it is a date or a duration, or a record with one at any depth."""
    if dtype.names is None:
        return dtype.kind in "Mm"
    return any(occur_in(dtype[name].base) for name in dtype.names)


def check_cast(given: NDArray[Any], cast: NDArray[Any]) -> None:
    """Raises `OverflowError` if a time wrapped when numpy made `cast` of `given`."""
    if given.dtype.names and cast.dtype.names:
        for old, new in zip(given.dtype.names, cast.dtype.names, strict=True):
            # A field may have been stretched to a sub-array.
            extra = (1,) * (cast[new].ndim - given[old].ndim)
            field = given[old].reshape(given.shape + extra + given.dtype[old].shape)
            check_cast(np.broadcast_to(field, cast[new].shape), cast[new])
    elif _has_unit(given.dtype) and _has_unit(cast.dtype) and given.dtype != cast.dtype:
        known = ~np.isnat(given)
        before, after = given[known].astype(np.int64), cast[known].astype(np.int64)
        for i in (before.argmin(), before.argmax()) if before.size else ():
            time, ticks = _exact(before.item(i), given.dtype), after.item(i)
            low, high = _exact(ticks, cast.dtype), _exact(ticks + 1, cast.dtype)
            if ticks == _NAT or not low <= time < high:
                raise _outside(given[known][i], cast.dtype)


def parse(data: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """The times in a scalar or nested sequence, flat, in a unit that loses nothing of any."""
    # Left to itself, numpy would give NaT the generic unit, which it has deprecated.
    nat = np.array(_NAT).astype(dtype)[()]
    leaves = [nat if _names_nat(leaf) else leaf for leaf in _leaves(data)]
    values = np.array(leaves, dtype.char)
    if _has_unit(values.dtype):
        for leaf, ticks in zip(leaves, values.astype(np.int64).tolist(), strict=True):
            meant = _meant(leaf, values.dtype)
            # The shortest range, that of attoseconds, wraps by 18 seconds.
            if meant is not None and (
                ticks == _NAT or abs(meant - _exact(ticks, values.dtype)) >= _SECOND
            ):
                raise _outside(leaf, values.dtype)
    return values


def _leaves(data: Any) -> Iterator[Any]:
    if isinstance(data, (str, bytes, np.generic)) or not hasattr(data, "__len__"):
        yield data
    else:
        for part in data.flat if isinstance(data, np.ndarray) else data:
            yield from _leaves(part)


def _names_nat(leaf: Any) -> bool:
    return leaf is None or (isinstance(leaf, (str, bytes)) and leaf.lower() in _NAT_NAMES)


def _meant(leaf: Any, dtype: np.dtype[Any]) -> int | None:
    """A value in attoseconds, to within a second; None if it cannot have wrapped in `dtype`."""
    if isinstance(leaf, datetime.timedelta):
        return leaf // datetime.timedelta(microseconds=1) * _ATTOSECONDS["us"]
    if dtype.kind == "M" and isinstance(leaf, (str, bytes, datetime.date)):
        leaf = np.array(leaf, "M8[s]")[()]
    if not isinstance(leaf, (np.datetime64, np.timedelta64)):
        return None
    if leaf.dtype == dtype or not _has_unit(leaf.dtype) or np.isnat(leaf):
        return None
    return _exact(int(leaf.astype(np.int64)), leaf.dtype)


def _has_unit(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "Mm" and np.datetime_data(dtype)[0] != "generic"


def _exact(ticks: int, dtype: np.dtype[Any]) -> int:
    """That many of `dtype`'s unit, in attoseconds. A duration's month is an average one."""
    unit: str
    step: int
    unit, step = np.datetime_data(dtype)
    if unit in _ATTOSECONDS:
        return ticks * step * _ATTOSECONDS[unit]
    months = ticks * step * (12 if unit == "Y" else 1)
    if dtype.kind == "m":
        return months * _CYCLE_DAYS * _ATTOSECONDS["D"] // _CYCLE_MONTHS
    cycles, month = divmod(months, _CYCLE_MONTHS)
    days = int(np.datetime64(month, "M").astype("M8[D]").astype(np.int64))
    return (cycles * _CYCLE_DAYS + days) * _ATTOSECONDS["D"]


def _outside(time: Any, dtype: np.dtype[Any]) -> OverflowError:
    return OverflowError(f"{time} is outside the range of {dtype}; use a coarser unit")
