"""Carries the caller's `__main__` to the ranks of `spawn`, and their results back.

The ranks never run the caller's script, so whatever of it they can reach goes by value, into their
own `__main__`. On the way back those functions and classes go by number, so that the caller gets
its own again and they are not overwritten with copies.
"""

from __future__ import annotations

import dis
import functools
import io
import linecache
import marshal
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import import_module
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

# The last two are how the body of a class inside a function reads a global.
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_CachedFunction = type(functools.cache(len))


class ShippedMain(NamedTuple):
    """What every rank gets."""

    pickles: bytes
    """The call; then dictionaries of further globals; then the list of definitions."""
    submodules: list[str]
    sources: dict[str, list[str]]
    """The lines of notebook cells, for tracebacks."""


def _rank_globals() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


class _RankGlobals:
    """Unpickles as the namespace of the rank's `__main__`."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _rank_globals, ()


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested_code(constant)


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle brings along the globals that a function loads. This notes what it misses."""

    def __init__(self, file: io.BytesIO, namespace: dict[str, Any]) -> None:
        super().__init__(file)
        self.globals_ref[id(namespace)] = _RankGlobals()
        self.namespace = namespace
        self.definitions: list[Any] = []
        self.reached: set[str] = set()
        self.words: set[str] = set()
        self.files: set[str] = set()

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, CodeType):  # cloudpickle would drop the file name that tracebacks need.
            return marshal.loads, (marshal.dumps(obj),)
        if isinstance(obj, functools.cached_property):  # It holds a lock in Python 3.11.
            return functools.cached_property, (obj.func,), {"attrname": obj.attrname}
        if isinstance(obj, _CachedFunction) and obj.__module__ == "__main__":
            reduced = _cached, (obj.__wrapped__, obj.cache_parameters())
        else:
            reduced = super().reducer_override(obj)
        if reduced is not NotImplemented:
            self._note(obj)
        return reduced

    def _note(self, definition: Any) -> None:
        self.definitions.append(definition)
        # RPCs send a definition by name, even one that was reached some other way.
        name, *inner = definition.__qualname__.split(".")
        named = self.namespace.get(name)
        for attribute in inner:
            named = getattr(named, attribute, None)
        if named is definition:
            self.reached.add(name)
        if isinstance(definition, FunctionType) and definition.__globals__ is self.namespace:
            self.files.add(definition.__code__.co_filename)
            for code in _nested_code(definition.__code__):
                self.words.update(code.co_names)
                steps = dis.get_instructions(code)
                self.reached.update(step.argval for step in steps if step.opname in _GLOBAL_LOADS)

    def reached_globals(self) -> dict[str, Any]:
        return {name: self.namespace[name] for name in sorted(self.reached & self.namespace.keys())}

    def submodules(self) -> list[str]:
        """What `import a.b` had loaded, where the code names `a` and `b`."""
        packages = [v.__name__ for v in self.reached_globals().values() if type(v) is ModuleType]
        return [
            name
            for name in list(sys.modules)
            for package in packages
            if name.startswith(package + ".")
            and self.words.issuperset(name[len(package) + 1 :].split("."))
        ]


def _namespace_of(function: Any) -> dict[str, Any]:
    """Under a profiler or `%run`, a script's globals are not those of `sys.modules["__main__"]`."""
    while isinstance(function, functools.partial):
        function = function.func
    namespace = getattr(function, "__globals__", {})
    return namespace if namespace.get("__name__") == "__main__" else _rank_globals()


def pack(main: Callable[..., Any], args: tuple[Any, ...]) -> tuple[ShippedMain, list[Any]]:
    """`main(*args)` as it is shipped, and the definitions that are in it."""
    file = io.BytesIO()
    packer = _Packer(file, _namespace_of(main))
    try:
        # One pickler has one memo, so each object is copied once however it is reached.
        packer.dump((main, args))
        sent: dict[str, Any] = {}
        while (wanted := packer.reached_globals()).keys() != sent.keys():
            packer.dump(sent := wanted)
        packer.dump(definitions := list(packer.definitions))
    except Exception as error:
        raise TypeError(_refusal(packer, args, error)) from None
    cells = [name for name in packer.files if not os.path.exists(name)]
    sources = {name: linecache.getlines(name) for name in cells}
    return ShippedMain(file.getvalue(), packer.submodules(), sources), definitions


def _refusal(packer: _Packer, args: tuple[Any, ...], error: Exception) -> str:
    suspects = {f"argument {place + 1} of main": value for place, value in enumerate(args)}
    suspects |= {f"the global {name!r}": value for name, value in packer.reached_globals().items()}
    culprit = "something that main uses"
    # Data first: a function fails too if it uses a global that does.
    for description, value in sorted(suspects.items(), key=lambda item: callable(item[1])):
        try:
            _Packer(io.BytesIO(), packer.namespace).dump(value)
        except Exception:
            culprit = description
            break
    return f"spawn cannot copy {culprit} to the ranks ({error}); create it inside main instead"


def unpack(shipped: ShippedMain) -> tuple[Callable[..., Any], tuple[Any, ...], list[Any]]:
    """On a rank: fill `__main__`, and return the function, its arguments and the definitions."""
    for name, lines in shipped.sources.items():
        linecache.cache[name] = (sum(map(len, lines)), None, lines, name)
    for name in shipped.submodules:
        with suppress(ImportError):  # Some entries of `sys.modules` are put there by their package.
            import_module(name)
    unpickler = pickle.Unpickler(io.BytesIO(shipped.pickles))
    main, args = unpickler.load()
    while isinstance(loaded := unpickler.load(), dict):
        _rank_globals().update(loaded)
    return main, args, loaded


def _definition(number: int) -> Any:
    raise AssertionError("`load_reply` puts its own function in place of this one")


def _exception(kind: type[BaseException], args: tuple[Any, ...]) -> BaseException:
    """Skips the `__init__` of the user's class, whose parameters need not be its `args`."""
    error = kind.__new__(kind, *args)
    builtin: Any = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    builtin.__init__(error, *args)
    return error


def dump_reply(value: object, definitions: list[Any]) -> bytes:
    """On a rank: pickle a result or an exception."""
    numbers = {id(definition): number for number, definition in enumerate(definitions)}

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, obj: Any) -> Any:
            if id(obj) in numbers:
                return _definition, (numbers[id(obj)],)
            if isinstance(obj, BaseException) and isinstance(type(obj).__init__, FunctionType):
                reduced: Any = obj.__reduce__()
                rebuild, args, *state = reduced
                if rebuild is type(obj) and not isinstance(rebuild.__reduce__, FunctionType):
                    return _exception, (rebuild, args), *state
            return super().reducer_override(obj)

    file = io.BytesIO()
    Pickler(file).dump(value)
    return file.getvalue()


def load_reply(reply: bytes, definitions: list[Any]) -> Any:
    """In the caller: what `dump_reply` was given."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            found = super().find_class(module, name)
            return definitions.__getitem__ if found is _definition else found

    return Unpickler(io.BytesIO(reply)).load()
