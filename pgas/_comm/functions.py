"""Functions travel as small numbers. Each is defined to each peer once: by name if it has one, and
otherwise by its code, with what it captured going among the arguments of each call.
"""

from __future__ import annotations

import marshal
import pickle
import threading
from collections.abc import Callable
from types import CellType, CodeType, FunctionType
from typing import Any, Final, NamedTuple

from .serialization import globals_of, has_name, home_of
from .wire import RESERVED

Function = Callable[..., Any]

APPLY: Final = 0
"""The number of `operator.call`, by which any other callable goes as its own first argument."""
TRACED: Final = 1
"""The number of the function that records a call in the trace, and then makes it."""

_MOST: Final = 1 << 14  # A program that compiles code in a loop must not fill memory.


class _Template(NamedTuple):
    number: int
    code: CodeType
    namespace: dict[str, Any]
    defaults: int


class Functions:
    """This rank's numbering of the functions that it has sent. Safe from any thread."""

    def __init__(self) -> None:
        self.definitions: list[bytes] = []
        """Of the numbers from `RESERVED` up."""
        self.named: dict[int, int] = {}
        """Numbers by `id`, which stays valid because `_kept` holds the function."""
        self._kept: list[Function] = []
        self._templates: dict[int, _Template] = {}
        self._lock = threading.Lock()

    def identify(self, fn: Function, args: tuple[Any, ...]) -> tuple[int, tuple[Any, ...]]:
        """A number and arguments that stand for `fn(*args)`."""
        number = self.named.get(id(fn))
        if number is not None:
            return number, args
        if type(fn) is FunctionType and (found := self._by_code(fn, args)):
            return found
        if len(self.definitions) < _MOST:
            if has_name(fn):
                self._kept.append(fn)
                number = self.named[id(fn)] = self._define(pickle.dumps(fn))
                return number, args
            if type(fn) is FunctionType and self._add_template(fn):
                return self._by_code(fn, args) or (APPLY, (fn, *args))
        return APPLY, (fn, *args)

    def _define(self, definition: Any) -> int:
        with self._lock:
            self.definitions.append(marshal.dumps(definition))
            return RESERVED + len(self.definitions) - 1

    def _add_template(self, fn: FunctionType) -> bool:
        code, module = fn.__code__, home_of(fn)
        if module is None or id(code) in self._templates:
            return False
        defaults = len(fn.__defaults__ or ())
        number = self._define((code, module, defaults))
        self._templates[id(code)] = _Template(number, code, fn.__globals__, defaults)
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
            or (fn.__name__ != "<lambda>" and has_name(fn))
        ):
            return None
        if fn.__closure__ is None:
            return template.number, defaults + args
        try:
            captured = [cell.cell_contents for cell in fn.__closure__]
        except ValueError:  # A variable has no value yet.
            return None
        return template.number, (*captured, *defaults, *args)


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
    parts = marshal.loads(definition)
    if isinstance(parts, bytes):
        named: Function = pickle.loads(parts)
        return named
    code, module, defaults = parts
    namespace, cells = globals_of(module), len(code.co_freevars)
    if not cells and not defaults:
        return FunctionType(code, namespace)
    bound = cells + defaults

    def call(*values: Any) -> Any:
        closure = tuple(map(CellType, values[:cells]))
        return FunctionType(code, namespace, None, values[cells:bound], closure)(*values[bound:])

    return call


def describe(fn: object) -> str:
    """A short name for `fn`, for messages and the trace."""
    fn = getattr(fn, "func", fn)
    return str(getattr(fn, "__qualname__", None) or type(fn).__name__)
