"""The ways to name an accumulate's operation."""

import operator
from typing import Any

import numpy as np

from pgas_transports.atomics import Op

from .. import atomic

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
OPS = {id(name): op.value for op, names in _SPELLINGS.items() for name in names}
