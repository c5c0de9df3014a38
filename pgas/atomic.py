"""Atomic operations on 32 and 64 bit integers and floats.

`p` is a pointer to one element, or a view. With a view, `x` is broadcast to it and every element is
applied in index order, repeats included, in one operation. Integers wrap. Atomics are atomic
against each other, whichever transport each came by.
"""

from ._ops.atomic import (
    add,
    bit_and,
    bit_or,
    bit_xor,
    compare_exchange,
    exchange,
    fetch_add,
    fetch_bit_and,
    fetch_bit_or,
    fetch_bit_xor,
    fetch_max,
    fetch_min,
    fetch_mul,
    fetch_sub,
    load,
    max,
    min,
    mul,
    store,
    sub,
)

__all__ = [
    "add",
    "bit_and",
    "bit_or",
    "bit_xor",
    "compare_exchange",
    "exchange",
    "fetch_add",
    "fetch_bit_and",
    "fetch_bit_or",
    "fetch_bit_xor",
    "fetch_max",
    "fetch_min",
    "fetch_mul",
    "fetch_sub",
    "load",
    "max",
    "min",
    "mul",
    "store",
    "sub",
]

for _name in __all__:
    globals()[_name].__module__ = __name__
