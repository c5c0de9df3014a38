"""Checks and starts an atomic operation, for `pgas.atomic` and for windows."""

from __future__ import annotations

from typing import Any

import numpy as np

from pgas_transports.atomics import TYPES, Op

from .._async.completions import Completions
from .._async.notifier import Notifier
from .._comm.rank import this_rank
from .._comm.transfers import Array, Place, Update
from .._memory import operands
from .._memory.pointer import GlobalView
from .rma import Global, place_of

_CODES = {dtype: code for code, dtype in enumerate(TYPES)}


def start_update(
    call: str, op: Op, fetch: bool, p: Global, values: tuple[Any, ...], cx: Completions | None
) -> Any:
    """`values` are the operand and the expected value, as far as `op` has them."""
    here = this_rank(call)
    target, update = checked_update(call, op, fetch, p, values)
    notifier = Notifier(call, cx, "value" if fetch else "nothing")

    def value() -> Any:
        if update.old is None:
            return None
        return update.old.reshape(p._shape) if isinstance(p, GlobalView) else update.old[0]

    return here.initiator.update(notifier, target, update, value)


def checked_update(
    call: str, op: Op, fetch: bool, p: Global, values: tuple[Any, ...]
) -> tuple[Place, Update]:
    operands.check_target(call, p)
    dtype = p._dtype
    code = _CODES.get(dtype)
    if code is None:
        raise TypeError(
            f"{call} cannot work on {dtype}; atomics need one of "
            f"{', '.join(map(str, TYPES))}, in native byte order"
        )
    if op >= Op.BIT_AND and dtype.kind == "f":
        raise TypeError(f"{call} needs integers, not {dtype}; cast the pointer to work on the bits")
    target = place_of(call, p, 1)
    _check_aligned(call, p, target)
    shape = p._shape if isinstance(p, GlobalView) else ()
    given = [_operand(call, x, dtype, shape) for x in values]
    operand, expected = (*given, None, None)[:2]
    old = np.empty(target.layout.size, dtype) if fetch else None
    return target, Update(op, code, operand, expected, old)


def _check_aligned(call: str, p: Global, target: Place) -> None:
    layout, size = target.layout, target.dtype.itemsize
    skew = target.region.skew
    if layout.contiguous:
        odd = (layout.offset + skew) % size
    else:  # Only a field of a record has steps that are not whole elements.
        odd = int(((layout.offsets() + skew) % size).any())
    if odd and layout.size:
        raise ValueError(f"{call} needs elements aligned to {size} bytes, but was given {p!r}")


def _operand(call: str, x: Any, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    """A flat copy of `x`: one element, or one for each of `shape`."""
    array = operands.source(call, x, dtype)
    if not shape and array.size != 1:
        raise ValueError(
            f"{call} on a pointer takes one value, not {array.size}; "
            f"to update several elements, pass a view such as p[:{array.size}]"
        )
    stretched = operands.broadcast(call, array, shape)
    return (array if array.size == 1 else stretched).astype(dtype, order="C").reshape(-1)
