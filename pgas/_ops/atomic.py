"""The functions of `pgas.atomic`, and the checks that they share with windows."""

from __future__ import annotations

from typing import Any, Protocol, TypeVar, overload

from pgas_transports import raw
from pgas_transports.atomics import TYPES, Op

from .._async import notifier
from .._async.completions import Completions
from .._async.future import Future
from .._comm import engine
from .._comm.transfers import Array, Atomic
from .._memory import operands
from .._memory.pointer import _Global
from . import rma
from .rma import Distributed, Global, Target

T = TypeVar("T", covariant=True)

_TYPES = TYPES
_LOAD, _COMPARE_EXCHANGE, _BIT_AND = Op.LOAD.value, Op.COMPARE_EXCHANGE.value, Op.BIT_AND.value
_NO_RESULT = notifier.NO_RESULT
_RESULT = notifier.RESULT


def checked_update(call: str, op: int, fetch: bool, p: Global, x: Any, expected: Any) -> Atomic:
    """`x` and `expected` are ignored where `op` has none."""
    operands.check_target(call, p)
    target: _Global = p
    dtype = target._dtype
    code = _type_code(dtype)
    if code < 0:
        raise TypeError(
            f"{call} cannot work on {dtype}; atomics need one of "
            f"{', '.join(map(str, TYPES))}, in native byte order"
        )
    if op >= _BIT_AND and dtype.kind == "f":
        raise TypeError(f"{call} needs integers, not {dtype}; cast the pointer to work on the bits")
    update: Atomic = Atomic.__new__(Atomic)
    shape = rma.aim(call, update, target, 1)
    if not _is_aligned(update):
        raise ValueError(
            f"{call} needs elements aligned to {dtype.itemsize} bytes, but was given {p!r}"
        )
    update.scalar = shape is None
    shape = shape or ()
    update.op, update.type_code = op, code
    update.operands = None if op == _LOAD else _operand(call, x, dtype, shape)
    update.expected = _operand(call, expected, dtype, shape) if op == _COMPARE_EXCHANGE else None
    update.old = raw.empty(shape, dtype) if fetch else None
    update.in_order = True
    return update


def _type_code(dtype: Any) -> int:
    for code in range(len(_TYPES)):
        if dtype is _TYPES[code]:
            return code
    return _TYPES.index(dtype) if dtype in _TYPES else -1


def _is_aligned(update: Atomic) -> bool:
    size = raw.itemsize(update.dtype)
    if update.count and (update.offset + update.region.skew) % size:
        return False
    return update.layout is None or update.layout.is_spaced_by(size)


def _operand(call: str, x: Any, dtype: Any, shape: tuple[int, ...]) -> Array:
    """A dense copy of `x`: one element, or one for each of `shape`."""
    number = raw.exact(x, dtype)
    if number is not None:
        return number
    array = operands.source(call, x, dtype)
    if not shape and raw.size(array) != 1:
        raise ValueError(
            f"{call} on a pointer takes one value, not {array.size}; "
            f"to update several elements, pass a view such as p[:{array.size}]"
        )
    stretched = operands.broadcast(call, array, shape)
    copy = raw.cast(array if raw.size(array) == 1 else stretched, dtype)
    observer = engine.opened(call).observer
    if observer is not None:
        observer.copied(copy, [array])
    return copy


def _start(call: str, op: int, fetch: bool, p: Target, x: Any, expected: Any, cx: Any) -> Any:
    here = engine.opened(call)
    if not isinstance(p, _Global) and isinstance(p, Distributed):
        return p._atomic(call, op, fetch, x, expected, cx)
    update = checked_update(call, op, fetch, p, x, expected)
    return rma.start(here, call, update, cx, _RESULT if fetch else _NO_RESULT)


class _Binary(Protocol[T]):
    @overload
    def __call__(self, p: Target, x: Any, *, cx: None = None) -> Future[T]: ...
    @overload
    def __call__(self, p: Target, x: Any, *, cx: Completions) -> Any: ...


def _binary(name: str, op: Op, fetch: bool, effect: str) -> Any:
    call, code = f"atomic.{name}", op.value

    def operation(p: Target, x: Any, *, cx: Completions | None = None) -> Any:
        return _start(call, code, fetch, p, x, None, cx)

    operation.__name__ = operation.__qualname__ = name
    operation.__doc__ = f"Atomically {effect}." + " The value is the old one." * fetch
    return operation


def _pair(name: str, op: Op, effect: str) -> tuple[_Binary[None], _Binary[Any]]:
    return _binary(name, op, False, effect), _binary(f"fetch_{name}", op, True, effect)


@overload
def load(p: Target, *, cx: None = None) -> Future[Any]: ...
@overload
def load(p: Target, *, cx: Completions) -> Any: ...
def load(p: Target, *, cx: Completions | None = None) -> Any:
    """Atomically read `p`."""
    return _start("atomic.load", _LOAD, True, p, None, None, cx)


@overload
def compare_exchange(p: Target, expected: Any, desired: Any, *, cx: None = None) -> Future[Any]: ...
@overload
def compare_exchange(p: Target, expected: Any, desired: Any, *, cx: Completions) -> Any: ...
def compare_exchange(
    p: Target, expected: Any, desired: Any, *, cx: Completions | None = None
) -> Any:
    """Atomically set `p` to `desired` if its bits are `expected`. The value is the old one."""
    return _start("atomic.compare_exchange", _COMPARE_EXCHANGE, True, p, desired, expected, cx)


store: _Binary[None] = _binary("store", Op.STORE, False, "set `p` to `x`")
exchange: _Binary[Any] = _binary("exchange", Op.EXCHANGE, True, "set `p` to `x`")
add, fetch_add = _pair("add", Op.ADD, "add `x` to `p`")
sub, fetch_sub = _pair("sub", Op.SUB, "subtract `x` from `p`")
mul, fetch_mul = _pair("mul", Op.MUL, "multiply `p` by `x`")
min, fetch_min = _pair("min", Op.MIN, "set `p` to the lesser of itself and `x`")
max, fetch_max = _pair("max", Op.MAX, "set `p` to the greater of itself and `x`")
bit_and, fetch_bit_and = _pair("bit_and", Op.BIT_AND, "set `p` to `p & x`")
bit_or, fetch_bit_or = _pair("bit_or", Op.BIT_OR, "set `p` to `p | x`")
bit_xor, fetch_bit_xor = _pair("bit_xor", Op.BIT_XOR, "set `p` to `p ^ x`")
