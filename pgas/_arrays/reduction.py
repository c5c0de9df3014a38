"""`ufunc.reduce` of a whole array, from what each member makes of its block."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._ops.collectives import barrier
from .._ops.ufuncs import UFUNCS
from .agreement import Agreement
from .blocks import Array, Blocks
from .decomposition import Shape


def ufunc_of(call: str, op: Any) -> np.ufunc:
    ufunc = UFUNCS.get(op, op) if callable(op) else None
    if not isinstance(ufunc, np.ufunc) or (ufunc.nin, ufunc.nout) != (2, 1):
        raise TypeError(
            f"{call} needs a ufunc of two arguments as op, or its counterpart in `operator`, "
            f"`min` or `max`, not {op!r}"
        )
    return ufunc


async def reduce(blocks: Blocks, step: Agreement, op: Any, axis: Any) -> Any:
    shape, grid = blocks.parts.shape, blocks.parts.grid
    await barrier(team=blocks.team)
    with step:
        ufunc = ufunc_of(step.call, op)
        # numpy checks the arguments, and names the result's type, on a stand-in.
        stand_in = np.ones([min(length, 1) for length in shape], blocks.dtype)
        dtype = ufunc.reduce(stand_in, axis, keepdims=True).dtype
        given = range(len(shape)) if axis is None else np.atleast_1d(axis)
        axes = tuple(sorted(int(k) % len(shape) for k in given))
        step.terms |= {"op": ufunc.__name__, "axis": axes}
        in_turns = len(axes) == 1 and not _may_reorder(ufunc, blocks.dtype)
        if blocks.own.size and not in_turns:
            step.offer = ufunc.reduce(blocks.own.local(), axes, keepdims=True)
    partials = await step.settle()
    if not stand_in.size:
        return ufunc.reduce(np.empty(shape, blocks.dtype), axis)
    if in_turns:
        return await _reduce_in_turns(blocks, ufunc, axes[0], dtype)
    table = np.empty([grid[k] if k in axes else n for k, n in enumerate(shape)], dtype)
    for rank, partial in enumerate(partials):
        if partial is not None:
            place = blocks.parts.place(rank)
            table[_box(blocks, rank, {k: slice(place[k], place[k] + 1) for k in axes})] = partial
    for k in axes:
        table = table.compress(np.diff(blocks.parts.cuts[k]) > 0, k)
    return ufunc.reduce(table, axes, dtype=type(dtype))


def _may_reorder(ufunc: np.ufunc, dtype: np.dtype[Any]) -> bool:
    """numpy tells only by refusing to reduce over two axes at once."""
    try:
        ufunc.reduce(np.ones((1, 1), dtype), (0, 1))
    except ValueError:
        return False
    return True


async def _reduce_in_turns(blocks: Blocks, ufunc: np.ufunc, axis: int, dtype: Any) -> Any:
    """For an op such as `subtract`: each block goes on from where the one before it ended."""
    parts = blocks.parts
    shape: Shape = (*parts.shape[:axis], 1, *parts.shape[axis + 1 :])
    so_far: Array = np.empty(shape, dtype)
    for turn in range(parts.grid[axis]):
        with Agreement("DistArray.reduce", blocks.team) as step:
            if blocks.own.size and parts.place(blocks.me)[axis] == turn:
                values = blocks.own.local()
                if parts.cuts[axis][turn]:
                    before = so_far[_box(blocks, blocks.me, {axis: slice(None)})]
                    values = np.concatenate([before, values], axis)
                step.offer = ufunc.reduce(values, axis, keepdims=True)
        for rank, partial in enumerate(await step.settle()):
            if partial is not None:
                so_far[_box(blocks, rank, {axis: slice(None)})] = partial
    return so_far.squeeze(axis)[()]


def _box(blocks: Blocks, rank: int, instead: dict[int, slice]) -> tuple[slice, ...]:
    return tuple(instead.get(k, side) for k, side in enumerate(blocks.parts.region(rank)))
