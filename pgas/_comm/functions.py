"""Functions travel as small numbers. Each is defined to each peer once: by name if it has one, and
otherwise by its code, with what it captured going among the arguments of each call.
"""

from __future__ import annotations

import marshal
import pickle
from collections.abc import Callable
from types import CellType, CodeType, FunctionType
from typing import Any, Final

from .pickling import globals_of, has_name, home_of, import_all, submodules_of
from .wire import RESERVED

Function = Callable[..., Any]

APPLY: Final = 0
"""The number of `operator.call`, by which any other callable goes as its own first argument."""
OBSERVED: Final = 1
"""The number of the function that has the job's observer make a call."""

_Function, _Cell = FunctionType, CellType  # Compiled, these need no look-up.
_MOST: Final = 1 << 14  # A program that compiles code in a loop must not fill memory.


class _Template:
    def __init__(self, number: int, fn: FunctionType) -> None:
        self.number = number
        self.code = fn.__code__  # Keeps its `id` taken.
        self.namespace = fn.__globals__
        self.defaults = len(fn.__defaults__ or ())


class Functions:
    """This rank's numbering of the functions that it has sent. Safe from any thread."""

    def __init__(self) -> None:
        self.definitions: list[bytes] = []
        """Of the numbers from `RESERVED` up."""
        self.named: dict[int, int] = {}
        """Numbers by `id`, which stays valid because `_kept` holds the function."""
        self._kept: list[Function] = []
        self._templates: dict[int, _Template] = {}

    def identify(self, fn: Function, args: tuple[Any, ...]) -> tuple[int, tuple[Any, ...]]:
        """A number and arguments that stand for `fn(*args)`, where `fn` is not yet `named`."""
        if type(fn) is _Function and (found := self._by_code(fn, args)):
            return found
        if len(self.definitions) < _MOST:
            if has_name(fn):
                self._kept.append(fn)
                number = self.named[id(fn)] = self._define(fn, pickle.dumps(fn))
                return number, args
            if type(fn) is _Function and self._add_template(fn):
                return self._by_code(fn, args) or (APPLY, (fn, *args))
        return APPLY, (fn, *args)

    def _define(self, fn: Function, parts: Any) -> int:
        # No lock, since a signal handler may be the one that cuts in.
        marshalled = marshal.dumps((submodules_of(fn), parts))
        self.definitions.append(marshalled)
        index = len(self.definitions) - 1
        while self.definitions[index] is not marshalled:
            index -= 1
        return RESERVED + index

    def _add_template(self, fn: FunctionType) -> bool:
        code, module = fn.__code__, home_of(fn)
        if module is None or id(code) in self._templates:
            return False
        defaults = len(fn.__defaults__ or ())
        number = self._define(fn, (code, module, defaults))
        self._templates[id(code)] = _Template(number, fn)
        return True

    def _by_code(
        self, fn: FunctionType, args: tuple[Any, ...]
    ) -> tuple[int, tuple[Any, ...]] | None:
        template = self._templates.get(id(fn.__code__))
        defaults = fn.__defaults__ or ()
        if (
            template is None
            or template.namespace is not fn.__globals__
            or template.defaults != len(defaults)
            or fn.__kwdefaults__
            # A decorator's wrapper shares its code with others, but may have a name of its own.
            or fn.__dict__
            or ("<" not in fn.__qualname__ and has_name(fn))
        ):
            return None
        closure = fn.__closure__
        if closure is None:
            return template.number, defaults + args
        try:
            captured = [cell.cell_contents for cell in closure]
        except ValueError:  # A variable has no value yet.
            return None
        return template.number, tuple(captured) + defaults + args


def with_cells(fn: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """The arguments of a call by code, with the function's cells in place of their contents.

    What is pickled may hold a closure that shares one, and must still share it on arrival.
    """
    cells: tuple[Any, ...] = fn.__closure__ or ()
    return cells + args[len(cells) :]


def learn(table: list[Function], definition: bytes) -> None:
    """Add a peer's next function to `table`. It is resolved when first called, because importing
    is user code, and because any error then belongs to that call.
    """
    number = len(table)

    def first_call(*args: Any) -> Any:
        fn = table[number] = _resolve(definition)
        return fn(*args)

    table.append(first_call)


def _resolve(definition: bytes) -> Function:
    submodules, parts = marshal.loads(definition)
    import_all(submodules)
    if isinstance(parts, bytes):
        named: Function = pickle.loads(parts)
        return named
    code, module, defaults = parts
    namespace, cells = globals_of(module), len(code.co_freevars)
    if not cells and not defaults:
        return FunctionType(code, namespace)
    return _Closure(code, namespace, cells, defaults).call


class _Closure:
    """Makes a function anew for each call, from the cells and defaults that lead its arguments."""

    def __init__(self, code: CodeType, namespace: dict[str, Any], cells: int, defaults: int):
        self._code = code
        self._namespace = namespace
        self._cells = cells
        self._bound = cells + defaults

    def call(self, *values: Any) -> Any:
        closure = values[: self._cells]
        if closure and type(closure[0]) is not _Cell:
            closure = tuple([_Cell(value) for value in closure])
        defaults = values[self._cells : self._bound] or None
        fn = _Function(self._code, self._namespace, None, defaults, closure)
        return fn(*values[self._bound :])


def name_call(what: str, fn: object, args: object) -> str:
    return f"{what}: the function {describe(fn)} or one of its arguments"


def describe(fn: object) -> str:
    """A short name for `fn`, for messages and the trace."""
    fn = getattr(fn, "func", fn)
    return str(getattr(fn, "__qualname__", None) or type(fn).__name__)
