"""The functions of `pgas.atomic`."""

from __future__ import annotations

from typing import Any, Protocol, TypeVar, overload

from pgas_transports.atomics import Op

from .._async.completions import Completions
from .._async.future import Future
from .._fastpath import shortcut
from .rma import Global
from .updates import start_update

T = TypeVar("T", covariant=True)


class _Binary(Protocol[T]):
    @overload
    def __call__(self, p: Global, x: Any, *, cx: None = None) -> Future[T]: ...
    @overload
    def __call__(self, p: Global, x: Any, *, cx: Completions) -> Any: ...


def _binary(name: str, op: Op, fetch: bool, effect: str) -> Any:
    def operation(p: Global, x: Any, *, cx: Completions | None = None) -> Any:
        return start_update(f"atomic.{name}", op, fetch, p, (x,), cx)

    operation.__name__ = operation.__qualname__ = name
    operation.__doc__ = f"Atomically {effect}." + " The value is the old one." * fetch
    return shortcut("atomic", op, fetch)(operation)


def _pair(name: str, op: Op, effect: str) -> tuple[_Binary[None], _Binary[Any]]:
    return _binary(name, op, False, effect), _binary(f"fetch_{name}", op, True, effect)


@overload
def load(p: Global, *, cx: None = None) -> Future[Any]: ...
@overload
def load(p: Global, *, cx: Completions) -> Any: ...
@shortcut("atomic", Op.LOAD, True)
def load(p: Global, *, cx: Completions | None = None) -> Any:
    """Atomically read `p`."""
    return start_update("atomic.load", Op.LOAD, True, p, (), cx)


@overload
def compare_exchange(p: Global, expected: Any, desired: Any, *, cx: None = None) -> Future[Any]: ...
@overload
def compare_exchange(p: Global, expected: Any, desired: Any, *, cx: Completions) -> Any: ...
@shortcut("atomic", Op.COMPARE_EXCHANGE, True)
def compare_exchange(
    p: Global, expected: Any, desired: Any, *, cx: Completions | None = None
) -> Any:
    """Atomically set `p` to `desired` if its bits are `expected`. The value is the old one."""
    call = "atomic.compare_exchange"
    return start_update(call, Op.COMPARE_EXCHANGE, True, p, (desired, expected), cx)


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
