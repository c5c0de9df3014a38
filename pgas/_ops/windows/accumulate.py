"""The ways to name an accumulate's operation, and the checks on its arguments."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from pgas_transports.atomics import Op

from ..._comm.transfers import Place, Update
from ..._memory import operands
from ..._memory.pointer import GlobalPtr
from .. import atomic
from ..rma import Global
from ..updates import checked_update

_CALL = "win.accumulate"
_SPELLINGS: dict[Op, tuple[object, ...]] = {
    Op.ADD: (operator.add, np.add, atomic.add),
    Op.SUB: (operator.sub, np.subtract, atomic.sub),
    Op.MUL: (operator.mul, np.multiply, atomic.mul),
    Op.MIN: (min, np.minimum, atomic.min),
    Op.MAX: (max, np.maximum, atomic.max),
    Op.BIT_AND: (operator.and_, np.bitwise_and, atomic.bit_and),
    Op.BIT_OR: (operator.or_, np.bitwise_or, atomic.bit_or),
    Op.BIT_XOR: (operator.xor, np.bitwise_xor, atomic.bit_xor),
    Op.STORE: (atomic.store,),
}
_OPS = {id(spelling): op for op, spellings in _SPELLINGS.items() for spelling in spellings}


def checked_accumulate(src: Any, dest: Global, op: object) -> tuple[Place, Update]:
    """As with a put, a pointer takes all of `src`, and a view has `src` broadcast to it."""
    code = _OPS.get(id(op))
    if code is None:
        raise TypeError(
            f"{_CALL} cannot apply {op!r} atomically; use operator.add, sub, mul, and_, or_ or "
            "xor, min or max, their numpy ufuncs, or pgas.atomic.store to replace"
        )
    if isinstance(dest, GlobalPtr):
        src = operands.source(_CALL, src, dest._dtype)
        if src.size != 1:
            operands.span(_CALL, dest, src.size)
            src, dest = src.reshape(-1), dest[: src.size]
    return checked_update(_CALL, code, False, dest, (src,))
