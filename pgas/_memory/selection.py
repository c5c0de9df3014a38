"""numpy's indexing rules, applied to an array that is somewhere else.

Only the array's shape and strides are known, and the work is proportional to the selection.
"""

import math
import operator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pgas_transports.copy_engine import Indexed, Layout, Span

Shape: TypeAlias = tuple[int, ...]
_Axis: TypeAlias = tuple[int, int]  # a length, and a stride in bytes


class Sliced(NamedTuple):
    """What basic indexing selects. With `scalar`, numpy would give an element, not an array."""

    offset: int
    shape: Shape
    strides: Shape
    scalar: bool


class Picked(NamedTuple):
    """What a key with index arrays or masks selects. The end of the layout's extent is exact."""

    shape: Shape
    layout: Layout


class _Pick(NamedTuple):
    """An index array, with the axis that it indexes."""

    indices: NDArray[Any]
    axis: int
    length: int
    stride: int


def select(offset: int, shape: Shape, strides: Shape, itemsize: int, key: Any) -> Sliced | Picked:
    """What `key` selects from the array whose first element is at byte `offset`."""
    if not isinstance(key, tuple):
        key = (key,)
    terms = [_term(term) for term in key]
    spare = len(shape) - sum(map(_axes_used, terms))
    if spare < 0:
        raise IndexError(f"too many indices: {len(shape) - spare} for the shape {shape}")
    ellipses = sum(term is Ellipsis for term in terms)
    if ellipses > 1:
        raise IndexError("an index can have only one ellipsis ('...')")
    if not ellipses:
        terms.append(Ellipsis)

    first, axis = offset, 0
    kept: list[_Axis] = []
    picks: list[_Pick] = []
    advanced: list[int] = []  # the places in the key of the integers and arrays
    position = 0  # where the axes of the index arrays go among those kept
    for place, term in enumerate(terms):
        used = spare if term is Ellipsis else _axes_used(term)
        if term is None:
            kept.append((1, 0))
        elif term is Ellipsis:
            kept += zip(shape[axis : axis + used], strides[axis : axis + used], strict=True)
        elif isinstance(term, slice):
            span = range(shape[axis])[term]
            first += span.start * strides[axis]
            kept.append((len(span), strides[axis] * (span.step if len(span) > 1 else 1)))
        else:
            advanced.append(place)
            position = len(kept)
            if isinstance(term, int):
                if not -shape[axis] <= term < shape[axis]:
                    raise _out_of_bounds(term, axis, shape[axis])
                first += term % shape[axis] * strides[axis]
            elif term.dtype == bool:
                picks += _mask_picks(term, axis, shape, strides)
            else:
                picks.append(_Pick(term, axis, shape[axis], strides[axis]))
        axis += used

    if picks:
        if advanced[-1] - advanced[0] >= len(advanced):  # they are not side by side
            position = 0
        return _pick(offset, first, kept[:position], picks, kept[position:], itemsize)
    lengths = tuple([length for length, _ in kept])
    steps = tuple([stride for _, stride in kept])
    # The first element of an empty selection may lie outside the allocation.
    return Sliced(offset if 0 in lengths else first, lengths, steps, not kept and not ellipses)


def checked_indices(indices: NDArray[Any], axis: int, length: int) -> tuple[NDArray[np.int64], int]:
    """A copy of a non-empty integer array, with negative indices resolved, and its maximum."""
    copy = indices.astype(np.int64, order="C")
    # Seen as unsigned, negative values are huge: one pass clears the common case.
    top = int(copy.view(np.uint64).max())
    if top >= length:
        for extreme in (int(indices.max()), int(indices.min())):
            if not -length <= extreme < length:
                raise _out_of_bounds(extreme, axis, length)
        copy += (copy < 0) * length
        top = int(copy.max())
    return copy, top


def _term(term: Any) -> Any:
    """One part of a key as None, an ellipsis, a slice, an int, or an array of integers or bools."""
    if term is None or term is Ellipsis or type(term) in (int, slice):
        return term
    if not isinstance(term, bool | np.bool_ | np.ndarray):
        try:
            return operator.index(term)
        except TypeError:
            pass
    array = np.asarray(term)
    if not array.size and not isinstance(term, np.ndarray):
        return array.astype(np.int64)
    if array.dtype.kind not in "biu":
        found = f"an array of {array.dtype}" if array.ndim else repr(term)
        raise IndexError(
            "an index is an integer, a slice, '...', None, or an array of integers or bools, "
            f"not {found}"
        )
    return array if array.ndim or array.dtype == bool else int(array)


def _axes_used(term: Any) -> int:
    if isinstance(term, np.ndarray) and term.dtype == bool:
        return term.ndim
    return term is not None and term is not Ellipsis


def _mask_picks(mask: NDArray[np.bool_], axis: int, shape: Shape, strides: Shape) -> list[_Pick]:
    if not mask.ndim:  # it indexes a new axis of length 1
        return [_Pick(np.zeros(int(mask), np.int64), axis, 1, 0)]
    covered = shape[axis : axis + mask.ndim]
    if any(found not in (0, length) for found, length in zip(mask.shape, covered, strict=True)):
        raise IndexError(f"a mask of shape {mask.shape} does not match axes of shape {covered}")
    return [
        _Pick(indices, at, shape[at], strides[at])
        for at, indices in enumerate(mask.nonzero(), axis)
    ]


def _pick(
    offset: int,
    first: int,
    before: list[_Axis],
    picks: list[_Pick],
    after: list[_Axis],
    itemsize: int,
) -> Picked:
    """The selection whose axes are `before`, those that `picks` broadcast to, then `after`."""
    shapes = [pick.indices.shape for pick in picks]
    try:
        picked = np.broadcast_shapes(*shapes)
    except ValueError:
        raise IndexError(f"index arrays of shapes {shapes} do not broadcast together") from None
    shape = (*(length for length, _ in before), *picked, *(length for length, _ in after))
    if 0 in picked:
        return Picked(shape, Span(offset, 0, itemsize))
    checked = [checked_indices(pick.indices, pick.axis, pick.length) for pick in picks]
    if 0 in shape:
        return Picked(shape, Span(offset, 0, itemsize))

    # Dense axes at the end make runs, which need one index each.
    run = 1
    while after and (after[-1][0] == 1 or after[-1][1] == run * itemsize):
        run *= after.pop()[0]
    if len(picks) == 1 and picks[0].stride > 0 and not before and not after:
        indices, top = checked[0]
        return Picked(shape, Indexed(first, indices.ravel(), picks[0].stride, run, itemsize, top))

    step = math.gcd(*(pick.stride for pick in picks), *(s for _, s in before + after)) or itemsize
    steps: Any = sum(
        indices * (pick.stride // step) for pick, (indices, _) in zip(picks, checked, strict=True)
    )
    for length, stride in reversed(before):
        steps = np.add.outer(np.arange(length) * (stride // step), steps)
    for length, stride in after:
        steps = np.add.outer(steps, np.arange(length) * (stride // step))
    lowest = int(steps.min())
    steps -= lowest
    return Picked(shape, Indexed(first + lowest * step, steps.ravel(), step, run, itemsize))


def _out_of_bounds(index: int, axis: int, length: int) -> IndexError:
    return IndexError(f"index {index} is out of bounds for axis {axis}, of {length} elements")
