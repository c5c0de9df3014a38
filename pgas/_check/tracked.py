"""The arrays that `local()` gives under the checker, which report each read and write.

numpy does the work, on plain views, and the access is reported afterwards: a flag is then ordered
after no less than the write that was read.
"""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .._memory.allocator import Allocation
from .._memory.region import Region
from . import footprints
from .footprints import Array, Footprint


class Home(NamedTuple):
    """The allocation that an array is a view of."""

    region: Region
    address: int
    """The region's."""
    allocation: Allocation | None
    touch: Callable[[Home, Footprint, bool], None]

    def holds(self, footprint: Footprint) -> bool:
        assert self.allocation is not None
        return self.allocation[0] <= footprint.low and footprint.high <= self.allocation[1]


class SharedArray(np.ndarray):
    home: Home | None = None

    def __array_finalize__(self, source: Any) -> None:
        self.home = getattr(source, "home", None)  # A copy inherits it, but lies outside it.

    def __getitem__(self, key: Any) -> Any:
        array, key = plain(self), _key(key)
        value = array[key]
        if _is_view(value, array):
            return track(value, self.home)
        # A record is a view too, and only some of its fields may be used.
        if not (isinstance(value, np.void) and value.dtype.names and value.itemsize > 8):
            _touch(self, False, key)
        return value

    def __setitem__(self, key: Any, value: Any) -> None:
        key, given = _key(key), list(_among(value))
        plain(self)[key] = _unwrapped(value) if given else value
        for array in given:
            _touch(array, False)
        _touch(self, True, key)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        result = getattr(ufunc, method)(*_unwrapped(inputs), **_unwrapped(keywords))
        where, outs = keywords.get("where", True), keywords.get("out", ())
        _touch(where, False)
        if method == "at":
            _touch(inputs[0], True, _key(inputs[1]))
            inputs = inputs[2:]
        for array in _among(inputs):
            _touch(array, False, _masked(array, True if method == "outer" else where))
        for out in _among(outs):
            _touch(out, True, _masked(out, where if method == "__call__" else True))
        if not outs:
            return result
        made = result if len(outs) > 1 else [result]
        results = [new if out is None else out for out, new in zip(outs, made, strict=True)]
        return tuple(results) if len(outs) > 1 else results[0]

    def __array_function__(self, func: Any, types: Any, args: Any, keywords: Any) -> Any:
        if next(_among([*args, *keywords.values()]), None) is None:  # It is in a deque, say.
            return super().__array_function__(func, types, args, keywords)
        return _call(func, func.__name__, args, keywords)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return np.asarray, (self.copy(order="K"),)


def plain(array: Array) -> Array:
    return np.ndarray.view(array, np.ndarray)


def track(array: Array, home: Home | None) -> SharedArray:
    tracked = array.view(SharedArray)
    tracked.home = home
    return tracked


def _is_view(value: Any, array: Array) -> bool:
    if type(value) is not np.ndarray:
        return False
    return np.may_share_memory(value, array) or (not value.size and value.base is not None)


def _among(value: Any) -> Iterator[SharedArray]:
    if isinstance(value, SharedArray):
        yield value
    elif type(value) in (list, tuple):
        for item in value:
            if isinstance(item, SharedArray | list | tuple):
                yield from _among(item)


def _unwrapped(value: Any) -> Any:
    if isinstance(value, SharedArray):
        return plain(value)
    if type(value) in (list, tuple):
        return type(value)(map(_unwrapped, value))
    if type(value) is dict:
        return {name: _unwrapped(item) for name, item in value.items()}
    return value


def _key(key: Any) -> Any:
    if type(key) is int or type(key) is slice:
        return key
    arrays = list(_among(key))
    for array in arrays:
        _touch(array, False)
    return copy.deepcopy(_unwrapped(key)) if arrays else key  # A store may change its own key.


def _masked(array: Array, where: Any) -> Any:
    """The key of the elements that a `where` lets through, if `array` is broadcast to meet it."""
    if where is True:
        return ...
    shape = np.broadcast_shapes(array.shape, np.shape(where))
    mask: Any = np.broadcast_to(np.asarray(where, bool), shape)
    mask = mask.any(axis=tuple(range(len(shape) - array.ndim)))
    return mask.any(axis=tuple(i for i, n in enumerate(array.shape) if n == 1), keepdims=True)


def _touch(array: Any, writes: bool, key: Any = ...) -> None:
    home = array.home if isinstance(array, SharedArray) else None
    if home is None:
        return
    array = plain(array)
    if key is not ...:
        terms = key if type(key) is tuple else (key,)
        if all(isinstance(term, int | np.integer) and type(term) is not bool for term in terms):
            array, key = array[(*terms, ...)], ...
        elif _is_view(view := array[key], array):
            array, key = view, ...
    for footprint in footprints.of_array(array, home.address, key):
        if home.holds(footprint):
            home.touch(home, footprint, writes)


# What functions and methods do to their arguments, by name. Any other reads all that it is given,
# unless its result is a view of that, and writes its `out`.

_READS_NOTHING = {
    *("shape", "ndim", "size", "result_type", "can_cast", "common_type", "min_scalar_type"),
    *("empty_like", "zeros_like", "ones_like", "full_like", "iscomplexobj", "isrealobj"),
    *("may_share_memory", "shares_memory", "diag_indices_from"),
    *("tril_indices_from", "triu_indices_from"),
}
_PICKS = {
    **dict.fromkeys(("take", "take_along_axis", "item", "delete", "diag", "compress"), 0),
    **dict.fromkeys(("np.compress", "np.extract"), 1),
}
"""These read some elements of one argument, which the same call picks from their numbers."""
_STORES = {"copyto": 1, "fill_diagonal": 1, "put": 2, "place": 2, "putmask": 2, "put_along_axis": 2}
"""These write some of their first argument, from this one. The same call marks which."""
_IN_PLACE = {"fill", "sort", "partition", "setfield"}
"""As methods."""


def _call(func: Any, name: str, args: Any, keywords: dict[str, Any], method: bool = False) -> Any:
    bare, bare_keywords = _unwrapped(args), _unwrapped(keywords)
    result = func(*bare, **bare_keywords)
    if name in _READS_NOTHING:
        return result
    given = [
        *zip(args, bare, strict=True),
        *zip(keywords.values(), bare_keywords.values(), strict=True),
    ]
    picked = _PICKS.get(name if method else f"np.{name}", _PICKS.get(name))
    if name == "trace":
        _touch_diagonal(*args, **keywords)
    elif name in _STORES:
        _touch_stored(func, given[0][0], _STORES[name], list(bare), bare_keywords)
        if "where" in keywords and len(args) > 1 and isinstance(args[1], SharedArray):
            _touch(given.pop(1)[0], False, _masked(args[1], keywords["where"]))
    elif "where" in keywords and args and isinstance(args[0], SharedArray):
        _touch(args[0], False, _masked(args[0], keywords["where"]))
    elif method and name in _IN_PLACE:
        _touch(args[0], True)
    elif picked is not None and picked < len(args) and not _is_view(result, bare[picked]):
        _touch_picked(func, args[picked], picked, bare, bare_keywords)
    else:
        return _touch_all(result, given)
    del given[picked or 0]
    return _touch_all(result, given, first=0)


def _touch_all(result: Any, given: list[tuple[Any, Any]], first: int = 1) -> Any:
    """`given` has each argument, and its plain form. From `first` on, one may be an `out`."""
    several = type(result) in (list, tuple) and all(type(item) is np.ndarray for item in result)
    results = list(result) if several else [result]
    for position, (argument, bare) in enumerate(given):
        if bare is result and position >= first and isinstance(argument, SharedArray):
            _touch(argument, True)
            results = [argument]
            continue
        for array in _among(argument):
            views = [i for i, item in enumerate(results) if _is_view(item, plain(array))]
            if views and not any(bare is result for _, bare in given[first:]):
                for i in views:
                    results[i] = track(results[i], array.home)
            else:
                _touch(array, False)
    return type(result)(results) if several else results[0]


def _touch_picked(func: Any, array: Any, position: int, args: Any, keywords: Any) -> None:
    if isinstance(array, SharedArray) and array.size:
        numbers = np.arange(1, array.size + 1).reshape(array.shape)  # 0 is what `diag` pads with.
        if func.__name__ == "take" and len(args) == 5:
            keywords = {**keywords, "mode": args[4]}
        args = [*args[:position], numbers, *args[position + 1 : position + 3]]
        if func.__name__ == "item":
            args[1:] = [tuple(args[1:])] if len(args) > 2 else args[1:]
        chosen = np.ravel(
            func(*args, **{**keywords, "out": None} if "out" in keywords else keywords)
        )
        key = np.unravel_index(chosen[chosen > 0] - 1, array.shape) if array.ndim else ...
        _touch(array, False, key)


def _touch_stored(func: Any, array: Any, position: int, args: list[Any], keywords: Any) -> None:
    if isinstance(array, SharedArray) and args:
        marks = args[0] = np.zeros(array.shape, bool)
        if position < len(args):
            args[position] = True
        else:
            names = {"src", "val", "vals", "v", "values"}
            keywords = {name: name in names or value for name, value in keywords.items()}
        func(*args, **keywords)
        _touch(array, True, marks)


def _touch_diagonal(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, *_: Any, **__: Any
) -> None:
    _touch(np.diagonal(a, offset, axis1, axis2), False)


def _method(name: str) -> Callable[..., Any]:
    original = inspect.getattr_static(np.ndarray, name)

    def method(*args: Any, **keywords: Any) -> Any:
        return _call(original, name, args, keywords, method=True)

    method.__name__, method.__doc__ = name, original.__doc__
    return method


for _name in (
    *("all", "any", "argmax", "argmin", "argpartition", "argsort", "astype", "byteswap", "choose"),
    *("clip", "compress", "conj", "conjugate", "copy", "cumprod", "cumsum", "dot", "dump", "dumps"),
    *("flatten", "item", "max", "mean", "min", "nonzero", "prod", "put", "ravel", "repeat"),
    *("reshape", "round", "searchsorted", "std", "sum", "take", "tobytes", "tofile", "tolist"),
    *("trace", "var", *_IN_PLACE, "__bool__", "__int__", "__float__", "__complex__", "__index__"),
    *("__contains__", "__copy__", "__deepcopy__", "__repr__", "__str__", "__format__"),
):
    setattr(SharedArray, _name, _method(_name))
