"""Carries the caller's `__main__` to the ranks of `spawn` or a pool, and their results back.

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
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from importlib import import_module
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from pgas._errors import RemoteError

# The last two are how the body of a class inside a function reads a global.
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
CachedFunction = type(functools.cache(len))
# A module of random numbers, the generator behind its functions, and its kinds of generator.
_GENERATORS = (
    ("random", "_inst", "Random"),
    ("numpy.random.mtrand", "_rand", "RandomState"),
    ("numpy.random.bit_generator", "", "BitGenerator"),
    ("numpy.random._generator", "", "Generator"),
)


class Surroundings(NamedTuple):
    """What shipped code needs besides its globals."""

    submodules: list[str]
    """What `import a.b` had loaded, where the code names `a` and `b`."""
    sources: dict[str, list[str]]
    """The lines of notebook cells, for tracebacks."""

    def install(self) -> None:
        for name, lines in self.sources.items():
            linecache.cache[name] = (sum(map(len, lines)), None, lines, name)
        for name in self.submodules:
            with suppress(ImportError):  # Some entries of `sys.modules` are put there by a package.
                import_module(name)


class ShippedMain(NamedTuple):
    """What every rank of `spawn` gets."""

    pickles: bytes
    """The call; then dictionaries of further globals; then the list of definitions."""
    surroundings: Surroundings


def main_globals() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


class _RankGlobals:
    """Unpickles as the namespace of the rank's `__main__`."""

    def __reduce__(self) -> tuple[Any, ...]:
        return main_globals, ()


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested_code(constant)


@functools.lru_cache(1024)
def names_in(code: CodeType) -> tuple[frozenset[str], frozenset[str], frozenset[str]]:
    """The globals that `code` loads, those that it assigns, and every name that it uses."""
    parts = list(_nested_code(code))
    steps = [step for part in parts for step in dis.get_instructions(part)]
    stores = [step for step in steps if step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL")]
    stores += [
        step for step in dis.get_instructions(code) if step.opname == "STORE_NAME"
    ]  # A cell's.
    return (
        frozenset(step.argval for step in steps if step.opname in _GLOBAL_LOADS),
        frozenset(step.argval for step in stores),
        frozenset(word for part in parts for word in part.co_names),
    )


def _attribute(module: str, name: str) -> Any:
    return getattr(import_module(module), name)


class Packer(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle brings along the globals that a function loads. This notes what it misses."""

    def __init__(self, file: io.BytesIO, namespace: dict[str, Any]) -> None:
        super().__init__(file)
        self.globals_ref[id(namespace)] = _RankGlobals()
        self.namespace = namespace
        self.definitions: list[Any] = []
        self.reached: set[str] = set()
        self.words: set[str] = set()
        self.files: set[str] = set()
        self.copies_generator = False

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, CodeType):  # cloudpickle would drop the file name that tracebacks need.
            # The bytes vary with reference counts, which in a fresh copy are always the same.
            return marshal.loads, (marshal.dumps(marshal.loads(marshal.dumps(obj))),)
        if isinstance(obj, ModuleType) and type(obj) is not ModuleType:  # Unknown to cloudpickle.
            return import_module, (obj.__name__,)
        for home, shared, kind in _GENERATORS:
            if (module := sys.modules.get(home)) and isinstance(obj, getattr(module, kind)):
                if obj is getattr(module, shared, None):  # As in `from random import random`.
                    return _attribute, (home, shared)
                self.copies_generator = True
        if isinstance(obj, functools.cached_property):  # It holds a lock in Python 3.11.
            return functools.cached_property, (obj.func,), {"attrname": obj.attrname}
        if isinstance(obj, CachedFunction) and obj.__module__ == "__main__":
            reduced = _cached, (obj.__wrapped__, obj.cache_parameters())
        else:
            reduced = super().reducer_override(obj)
        if reduced is not NotImplemented:
            self.note(obj)
        return reduced

    def global_name(self, definition: Any) -> str | None:
        """The global through which `definition` has its qualified name, if it does."""
        name, *inner = definition.__qualname__.split(".")
        named = self.namespace.get(name)
        for attribute in inner:
            named = getattr(named, attribute, None)
        return name if named is definition else None

    def note(self, definition: Any) -> None:
        self.definitions.append(definition)
        # RPCs send a definition by name, even one that was reached some other way.
        if name := self.global_name(definition):
            self.reached.add(name)
        if isinstance(definition, FunctionType) and definition.__globals__ is self.namespace:
            self.files.add(definition.__code__.co_filename)
            loaded, _, words = names_in(definition.__code__)
            self.reached |= loaded
            self.words |= words

    def reached_globals(self) -> dict[str, Any]:
        return {name: self.namespace[name] for name in sorted(self.reached & self.namespace.keys())}

    def surroundings(self) -> Surroundings:
        packages = [
            v.__name__ for v in self.reached_globals().values() if isinstance(v, ModuleType)
        ]
        submodules = [
            name
            for name in list(sys.modules)
            for package in packages
            if name.startswith(package + ".")
            and self.words.issuperset(name[len(package) + 1 :].split("."))
        ]
        cells = [name for name in self.files if not os.path.exists(name)]
        return Surroundings(submodules, {name: linecache.getlines(name) for name in cells})


def warn_of_generator(call: str, ranks: int, stacklevel: int) -> None:
    warnings.warn(
        f"{call} copies a random generator to {ranks} ranks, which will all draw the same numbers "
        "from it; make one on each rank, as in np.random.default_rng([seed, pgas.rank_me()])",
        RuntimeWarning,
        stacklevel + 1,
    )


def namespace_of(function: Any) -> dict[str, Any]:
    """Under a profiler or `%run`, a script's globals are not those of `sys.modules["__main__"]`."""
    while isinstance(function, functools.partial):
        function = function.func
    namespace = getattr(function, "__globals__", {})
    return namespace if namespace.get("__name__") == "__main__" else main_globals()


def pack(
    main: Callable[..., Any], args: tuple[Any, ...], ranks: int
) -> tuple[ShippedMain, list[Any]]:
    """`main(*args)` as it is shipped, and the definitions that are in it."""
    file = io.BytesIO()
    packer = Packer(file, namespace_of(main))
    try:
        # One pickler has one memo, so each object is copied once however it is reached.
        packer.dump((main, args))
        sent: dict[str, Any] = {}
        while (wanted := packer.reached_globals()).keys() != sent.keys():
            packer.dump(sent := wanted)
        packer.dump(definitions := list(packer.definitions))
    except Exception as error:
        raise TypeError(_refusal(packer, args, error)) from None
    if packer.copies_generator and ranks > 1:
        warn_of_generator("spawn", ranks, 3)
    return ShippedMain(file.getvalue(), packer.surroundings()), definitions


def _refusal(packer: Packer, args: tuple[Any, ...], error: Exception) -> str:
    suspects = {f"argument {place + 1} of main": value for place, value in enumerate(args)}
    suspects |= {f"the global {name!r}": value for name, value in packer.reached_globals().items()}
    culprit = "something that main uses"
    # Data first: a function fails too if it uses a global that does.
    for description, value in sorted(suspects.items(), key=lambda item: callable(item[1])):
        try:
            Packer(io.BytesIO(), packer.namespace).dump(value)
        except Exception:
            culprit = description
            break
    return f"spawn cannot copy {culprit} to the ranks ({error}); create it inside main instead"


def unpack(shipped: ShippedMain) -> tuple[Callable[..., Any], tuple[Any, ...], list[Any]]:
    """On a rank: fill `__main__`, and return the function, its arguments and the definitions."""
    shipped.surroundings.install()
    unpickler = pickle.Unpickler(io.BytesIO(shipped.pickles))
    main, args = unpickler.load()
    while isinstance(loaded := unpickler.load(), dict):
        main_globals().update(loaded)
    return main, args, loaded


def definition(number: int) -> Any:
    """Stands, in a pickle, for a function or class that both sides know by number."""
    raise AssertionError("`load` puts its own function in place of this one")


def _exception(kind: type[BaseException], args: tuple[Any, ...]) -> BaseException:
    """Skips the `__init__` of the user's class, whose parameters need not be its `args`."""
    error = kind.__new__(kind, *args)
    builtin: Any = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    builtin.__init__(error, *args)
    return error


class _ReplyPickler(cloudpickle.Pickler):  # type: ignore[misc]
    numbers: Mapping[int, int]

    def reducer_override(self, obj: Any) -> Any:
        if id(obj) in self.numbers:
            return definition, (self.numbers[id(obj)],)
        if isinstance(obj, BaseException) and isinstance(type(obj).__init__, FunctionType):
            reduced: Any = obj.__reduce__()
            rebuild, args, *state = reduced
            if rebuild is type(obj) and not isinstance(rebuild.__reduce__, FunctionType):
                return _exception, (rebuild, args), *state
        return super().reducer_override(obj)


def dump_reply(
    value: object, numbers: Mapping[int, int], take_buffer: Callable[[Any], object] | None = None
) -> bytes:
    """On a rank: pickle a result or an exception. `numbers` are the definitions', by `id`."""
    file = io.BytesIO()
    pickler = _ReplyPickler(file, 5, take_buffer)
    pickler.numbers = numbers
    pickler.dump(value)
    return file.getvalue()


class _Unpickler(pickle.Unpickler):
    look_up: Callable[[int], Any]

    def find_class(self, module: str, name: str) -> Any:
        if name == "definition" and module == __name__:
            return self.look_up
        return super().find_class(module, name)


def load(pickled: bytes, look_up: Callable[[int], Any], buffers: Iterable[Any] = ()) -> Any:
    """Unpickle, with `look_up` giving each numbered definition."""
    unpickler = _Unpickler(io.BytesIO(pickled), buffers=buffers)
    unpickler.look_up = look_up
    return unpickler.load()


def rebuild_error(pickled: bytes, look_up: Callable[[int], Any], report: str) -> BaseException:
    """In the caller: a rank's exception, with `report` as a note."""
    with suppress(Exception):
        if isinstance(error := load(pickled, look_up), BaseException):
            error.add_note(report)
            return error
    return RemoteError(report)
