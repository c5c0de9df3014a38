"""A member's contribution to a reduction, and how contributions are folded together."""

from __future__ import annotations

import marshal
import operator
from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce
from typing import Any, Final

import numpy as np

from ..._async.persona import require_callable
from ..._comm import outcomes
from ..._comm.registry import Unconstructed
from ..._comm.wire import Payload
from .calls import Call
from .collective import Collective, Steps
from .values import NO_BODY, RAISED, Array, copy_of, store, unwrap, wrap

Op = Callable[[Any, Any], Any]

_SPELLINGS: Final[dict[Any, np.ufunc]] = {
    operator.add: np.add,
    operator.mul: np.multiply,
    operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or,
    operator.xor: np.bitwise_xor,
    min: np.minimum,
    max: np.maximum,
}
_OTHERS: Final = np.fmin, np.fmax, np.logical_and, np.logical_or, np.logical_xor, np.gcd, np.hypot
UFUNCS: Final[dict[int, np.ufunc]] = {
    **{id(op): ufunc for op, ufunc in _SPELLINGS.items()},
    **{id(ufunc): ufunc for ufunc in (*_SPELLINGS.values(), *_OTHERS, np.lcm, np.logaddexp)},
}
"""By the id of an op, the ufunc that it means on arrays, if that is elementwise and commutes."""


class Numbers:
    """An array and a ufunc: plain bytes, which can be cut up, and folded on any thread."""

    __slots__ = ("array", "ufunc")

    commutes = True

    def __init__(self, array: Array, ufunc: np.ufunc) -> None:
        self.array = array
        self.ufunc = ufunc

    def payload(self) -> Payload:
        return self.array.tobytes()

    @np.errstate(all="ignore")
    def _fold(self, parts: Sequence[Payload]) -> Array:
        dtype = self.array.dtype
        total = np.frombuffer(parts[0], dtype)
        for part in parts[1:]:
            total = self.ufunc(total, np.frombuffer(part, dtype))
        return total if len(parts) > 1 else total.copy()

    def fold(self, c: Collective, parts: Sequence[Payload]) -> Steps[Payload]:
        yield from ()
        return self._fold(parts).tobytes()

    def result(self, name: str, parts: Sequence[Payload], out: Any) -> Any:
        total = self._fold(parts).reshape(self.array.shape)
        if type(out) is np.ndarray:  # Checked in the call.
            out[...] = total
            return out
        return store(name, total, out)


class Objects:
    """Any value and any op: folded whole, in rank order, on the master persona.

    An exception from the op takes the place of the value, so it reaches all who get the result.
    """

    __slots__ = ("_op", "_payload")

    commutes = False

    def __init__(self, name: str, value: Any, op: Op) -> None:
        self._payload = _encode(name, value)
        self._op = op

    def payload(self) -> Payload:
        return self._payload

    def fold(self, c: Collective, parts: Sequence[Payload]) -> Steps[Payload]:
        return c.on_master(partial(self._fold, c, parts))

    def _fold(self, c: Collective, parts: Sequence[Payload]) -> Payload:
        try:
            return _encode(c.call[0], self.result(c.call[0], parts, None))
        except Unconstructed:
            raise
        except Exception as error:
            _, raised = outcomes.of_error(error, c.exchange.here.rank)
            return marshal.dumps((RAISED, None, 0, bytes(raised)))

    def result(self, name: str, parts: Sequence[Payload], out: Any) -> Any:
        return store(name, reduce(self._op, map(_decode, parts)), out)


Operand = Numbers | Objects


def _encode(name: str, value: Any) -> bytes:
    label, body = wrap(name, value)
    return marshal.dumps(label) + body


def _decode(payload: Payload) -> Any:
    label = marshal.loads(payload)
    return unwrap(label, copy_of(memoryview(payload)[-label[2] :]) if label[2] else NO_BODY)


def operand_of(name: str, root: int | None, value: Any, op: Op) -> tuple[Operand, Call]:
    """Check a reduction's arguments. Members whose calls are equal get the same kind of operand."""
    ufunc = UFUNCS.get(id(op))
    if ufunc is None:
        require_callable(f"{name}'s op", op)
    op_name = ufunc.__name__ if ufunc else ""
    if type(value) is not np.ndarray:
        return Objects(name, value, op), (name, root, op_name, None, ())
    if not value.dtype.isnative:
        value = value.astype(value.dtype.newbyteorder("="))
    call = name, root, op_name, value.dtype, value.shape
    if ufunc and _keeps_type(name, ufunc, value.dtype):
        return Numbers(value, ufunc), call
    return Objects(name, value, ufunc or op), call


@lru_cache(maxsize=256)
def _keeps_type(name: str, ufunc: np.ufunc, dtype: np.dtype[Any]) -> bool:
    try:
        result = ufunc(np.empty(0, dtype), np.empty(0, dtype))
    except TypeError:
        raise TypeError(
            f"{name} cannot apply {ufunc.__name__} to arrays of {dtype}; "
            "convert them, or pass a function of two arrays as op"
        ) from None
    return dtype.kind in "biufcmM" and result.dtype == dtype
