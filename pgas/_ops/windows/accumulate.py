"""The ways to name an accumulate's operation, and the checks on its arguments."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from pgas_transports.atomics import Op

from ..._comm.transfers import Atomic
from ..._memory import operands
from ..._memory.pointer import GlobalPtr
from .. import atomic
from ..rma import Global

_CALL = "win.accumulate"
_SPELLINGS: dict[Op, tuple[Any, ...]] = {
    Op.ADD: (atomic.add, operator.add, np.add),
    Op.SUB: (atomic.sub, operator.sub, np.subtract),
    Op.MUL: (atomic.mul, operator.mul, np.multiply),
    Op.MIN: (atomic.min, min, np.minimum),
    Op.MAX: (atomic.max, max, np.maximum),
    Op.BIT_AND: (atomic.bit_and, operator.and_, np.bitwise_and),
    Op.BIT_OR: (atomic.bit_or, operator.or_, np.bitwise_or),
    Op.BIT_XOR: (atomic.bit_xor, operator.xor, np.bitwise_xor),
    Op.STORE: (atomic.store,),
}
_OPS = {id(spelling): op for op, spellings in _SPELLINGS.items() for spelling in spellings}


def checked_accumulate(src: Any, dest: Global, op: object) -> Atomic:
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
    return atomic.checked_update(_CALL, code, False, dest, src, None)
