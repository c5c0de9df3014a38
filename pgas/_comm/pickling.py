"""How pickles differ from `cloudpickle`'s, which is imported only for what `pickle` cannot do.

Whatever a module defines, `__main__` included, is the receiver's own, and functions use the
receiver's globals. Arrays are left out, for the caller to copy straight into the message.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import marshal
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, Final
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from .registry import Destroyed

_ATTRIBUTES: Final = ("__defaults__", "__kwdefaults__", "__dict__", "__qualname__", "__module__")
_REFUSALS: Final = (pickle.PickleError, TypeError, ValueError, AttributeError, RuntimeError)
_REUSE_BELOW: Final = 4096  # A pickler's memo never shrinks, and each use has to clear all of it.

# Each array leaves this writable stand-in as its out-of-band buffer. The array itself might export
# none, and a read-only one would arrive read-only.
_STAND_IN: Final = bytearray()

Subject = str | Callable[[Any], str]
"""What an error calls an object; or a function of the object that says, if there is an error."""
Pickled = tuple[bytes, list[NDArray[Any]]]


def has_name(obj: Any) -> bool:
    """Whether `obj` is what its module and qualified name say."""
    found: Any = sys.modules.get(getattr(obj, "__module__", None) or "")
    name = getattr(obj, "__qualname__", None)
    if found is None or not isinstance(name, str):
        return False
    for part in name.split("."):
        found = getattr(found, part, None)
    return found is obj


def home_of(function: FunctionType) -> str | None:
    """The name of the module whose globals `function` uses; `None` if they are no module's."""
    name: str = function.__globals__.get("__name__", "")
    return (
        name if getattr(sys.modules.get(name), "__dict__", None) is function.__globals__ else None
    )


def globals_of(module: str) -> dict[str, Any]:
    return vars(sys.modules.get(module) or importlib.import_module(module))


class _Pickler(pickle.Pickler):
    def __init__(self) -> None:
        self._chunks: list[bytes] = []
        self._arrays: list[NDArray[Any]] = []
        file = SimpleNamespace(write=self._chunks.append)
        super().__init__(file, 5, buffer_callback=lambda buffer: buffer.raw().obj is not _STAND_IN)

    def run(self, obj: Any) -> Pickled:
        self.dump(obj)
        pickled, arrays, self._arrays = b"".join(self._chunks), self._arrays, []
        self._chunks.clear()
        self.clear_memo()
        return pickled, arrays

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is np.ndarray:
            return self._reduce_array(obj)
        if kind is not ModuleType and isinstance(obj, ModuleType):  # Unknown to cloudpickle.
            return importlib.import_module, (obj.__name__,)
        if kind is CellType:
            return _reduce_cell(obj)
        if kind.__name__ in ("Random", "RandomState") and (place := _global_generator(obj)):
            return _global, place
        if kind is FunctionType or isinstance(obj, type):
            if has_name(obj):
                return NotImplemented
            if kind is FunctionType and (module := home_of(obj)):
                return _reduce_function(obj, module)
        elif kind is not MethodType:  # `pickle` would look a method up again, by its name.
            return NotImplemented
        return self._reduce_code(obj)

    def _reduce_code(self, obj: Any) -> Any:
        raise pickle.PicklingError("this needs cloudpickle")

    def _reduce_array(self, array: NDArray[Any]) -> Any:
        dtype = array.dtype
        if dtype.hasobject or not dtype.itemsize:
            return array.__reduce__()
        flipped = array.flags.fnc
        self._arrays.append(array.T if flipped else array)
        return _make_array, (
            pickle.PickleBuffer(_STAND_IN),
            dtype.char if dtype.isbuiltin == 1 else dtype,
            array.shape,
            "F" if flipped else "C",
        )


@functools.cache
def _code_pickler() -> type[_Pickler]:
    import cloudpickle

    class CodePickler(_Pickler, cloudpickle.Pickler):  # type: ignore[misc]
        def _reduce_code(self, obj: Any) -> Any:
            reduced = cloudpickle.Pickler.reducer_override(self, obj)
            if isinstance(obj, type) and isinstance(reduced, tuple) and len(reduced) == 6:
                if obj not in _received:
                    _own.add(obj)
                return (*reduced[:2], (reduced[5], reduced[2]), None, None, _fill_class)
            return reduced

    return CodePickler


_own: WeakSet[type] = WeakSet()
"""The classes without a name that this process defined and has sent,"""
_received: WeakSet[type] = WeakSet()
"""and those that it was sent."""


def _fill_class(kind: type, state: tuple[Callable[[type, Any], None], Any]) -> None:
    """`cloudpickle` knows a class that comes home, but would overwrite it with its own copy."""
    if kind not in _own:
        _received.add(kind)
        state[0](kind, state[1])


_idle: list[_Pickler] = []
"""One that is in use is not here, so a `__reduce__`, a signal handler or a thread gets another."""


def dump(obj: Any, what: Subject) -> Pickled:
    """The pickle, and the arrays whose bytes `pickle.loads` must be given as its `buffers`."""
    try:
        pickler = _idle.pop()
    except IndexError:
        pickler = _Pickler()
    try:
        try:
            result = pickler.run(obj)
        except _REFUSALS:
            return _code_pickler()().run(obj)
    except Destroyed as error:
        raise ValueError(str(error)) from None
    except _REFUSALS as error:
        error.__suppress_context__ = True
        subject = what if isinstance(what, str) else what(obj)
        raise TypeError(f"{subject} cannot be pickled: {error}") from error
    if len(result[0]) < _REUSE_BELOW:
        _idle.append(pickler)
    return result


def _make_array(buffer: memoryview, dtype: Any, shape: tuple[int, ...], order: Any) -> NDArray[Any]:
    return np.ndarray(shape, dtype, buffer, order=order)


def _global_generator(obj: object) -> tuple[str, str] | None:
    for module, name in ("random", "_inst"), ("numpy.random.mtrand", "_rand"):
        if obj is getattr(sys.modules.get(module), name, None):
            return module, name
    return None


def _global(module: str, name: str) -> Any:
    return globals_of(module)[name]


def _reduce_cell(cell: CellType) -> tuple[Any, ...]:
    """Cells are pickled as objects, so that closures that shared one still do."""
    try:
        return _make_cell, (), (cell.cell_contents,), None, None, _fill_cell
    except ValueError:  # The variable has no value yet.
        return _make_cell, ()


def _make_cell() -> CellType:
    return CellType()


def _fill_cell(cell: CellType, state: tuple[Any]) -> None:
    cell.cell_contents = state[0]


def _reduce_function(function: FunctionType, module: str) -> tuple[Any, ...]:
    parts = marshal.dumps(function.__code__), module, function.__name__, function.__closure__
    # The state comes second, since it may lead back to the function.
    state = [getattr(function, name) for name in _ATTRIBUTES]
    return _make_function, (*parts, submodules_of(function)), state, None, None, _fill_function


def _make_function(
    marshalled: bytes, module: str, name: str, closure: Any, submodules: list[str]
) -> FunctionType:
    import_all(submodules)
    return FunctionType(marshal.loads(marshalled), globals_of(module), name, None, closure)


def _fill_function(function: FunctionType, attributes: list[Any]) -> None:
    for name, value in zip(_ATTRIBUTES, attributes, strict=True):
        setattr(function, name, value)


def submodules_of(function: Any) -> list[str]:
    """Those that it reaches as attributes of a package, which importing the package may not do.

    So too for the functions that it has captured, and those of its own module that it names.
    """
    reached, submodules = [function] if type(function) is FunctionType else [], []
    for each in reached:
        names, values = _names_in(each.__code__), [*(each.__defaults__ or ())]
        for cell in each.__closure__ or ():
            with suppress(ValueError):
                values.append(cell.cell_contents)
        for value in map(each.__globals__.get, names):
            if type(value) is not FunctionType or value.__module__ == each.__module__:
                values.append(value)
        reached += {value for value in values if type(value) is FunctionType} - {*reached}
        found = [value.__name__ for value in values if isinstance(value, ModuleType)]
        packages = len(found)
        for package in found:
            found += [inner for name in names if (inner := f"{package}.{name}") in sys.modules]
        submodules += found[packages:]
    return submodules


def _names_in(code: CodeType) -> set[str]:
    inner = [_names_in(constant) for constant in code.co_consts if type(constant) is CodeType]
    return set(code.co_names).union(*inner)


def import_all(submodules: list[str]) -> None:
    for name in submodules:
        with suppress(ImportError):  # The function may never get that far.
            importlib.import_module(name)


def adopt_script() -> ModuleType | None:
    """Make `__main__` the script that is running, if it is not, and return what it was.

    A profiler runs a script in a namespace that is no module's, whose functions would have no home.
    """
    module, frame = sys.modules["__main__"], inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__") != "__main__":
        frame = frame.f_back
    # One without a file is the `python -c` that started the rank.
    if frame is not None and frame.f_globals is not vars(module) and "__file__" in frame.f_globals:
        stand_in: Any = _Script()
        stand_in.__dict__ = frame.f_globals
        sys.modules["__main__"] = stand_in
        return module
    return None


class _Script:
    """A module cannot be given an existing dictionary, but this can."""
