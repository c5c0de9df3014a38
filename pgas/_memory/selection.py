"""numpy's indexing rules, applied to an array that is somewhere else.

Only the array's shape and strides are known, and the work is proportional to the selection.
"""

import operator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pgas_transports import raw
from pgas_transports.copy_engine import scattered
from pgas_transports.copy_engine.layout import Indexed, Layout, Span

Shape: TypeAlias = tuple[int, ...]
# An index array, and the number, length and stride of the axis that it indexes.
_Pick: TypeAlias = tuple[NDArray[Any], int, int, int]
# The first byte; the shape, or None where numpy would give an element and not an array; and either
# strides or, for a key with index arrays or masks, a layout, the end of whose extent is exact.
Selection: TypeAlias = tuple[int, Shape | None, Shape | None, Layout | None]

_INT64 = np.dtype(np.int64)


def select(offset: int, shape: Shape, strides: Shape, itemsize: int, key: Any) -> Selection:
    """What `key` selects from the array whose first element is at byte `offset`."""
    terms = key if type(key) is tuple else tuple(key) if isinstance(key, tuple) else (key,)
    spare, ellipses = len(shape), 0
    for place in range(len(terms)):
        term = as_term(terms[place])
        if term is not terms[place]:
            terms = (*terms[:place], term, *terms[place + 1 :])
        if term is Ellipsis:
            ellipses += 1
        elif term is not None:
            spare -= raw.ndim(term) if _is_mask(term) else 1
    if spare < 0:
        raise IndexError(f"too many indices: {len(shape) - spare} for the shape {shape}")
    if ellipses > 1:
        raise IndexError("an index can have only one ellipsis ('...')")

    lengths: Shape = ()  # of the axes that are kept
    steps: Shape = ()
    picks: tuple[_Pick, ...] = ()
    first, axis = offset, 0
    # The axes of index arrays go where they and the integers are, unless those are apart.
    position, last, apart = 0, -1, False
    for place in range(len(terms)):
        term = terms[place]
        if type(term) is slice:
            start, count, step = scattered.clip(term, shape[axis])
            stride = strides[axis]
            first += start * stride
            lengths += (count,)
            steps += (stride * step,)
            axis += 1
        elif term is None:
            lengths += (1,)
            steps += (0,)
        elif term is Ellipsis:
            lengths += shape[axis : axis + spare]
            steps += strides[axis : axis + spare]
            axis += spare
        else:
            apart = apart or 0 <= last < place - 1
            position, last = len(lengths), place
            if type(term) is int:
                stride = strides[axis]
                first += index(term, axis, shape[axis]) * stride
                axis += 1
            elif _is_mask(term):
                picks += _mask_picks(term, axis, shape, strides)
                axis += raw.ndim(term)
            else:
                picks += ((term, axis, shape[axis], strides[axis]),)
                axis += 1
    if axis < len(shape):
        lengths += shape[axis:]
        steps += strides[axis:]

    if picks:
        return _pick(offset, first, lengths, steps, 0 if apart else position, picks, itemsize)
    return first, lengths if lengths or ellipses else None, steps, None


def is_indices(term: Any) -> bool:
    """Whether it is a plain array of integers, with an axis and an element."""
    return (
        raw.is_array(term)
        and raw.kind(raw.dtype_of(term)) in "iu"
        and raw.ndim(term) > 0
        and raw.size(term) > 0
    )


def rows(
    first: int, key: NDArray[Any], axis: int, length: int, stride: int, run: int, itemsize: int
) -> Layout:
    """The dense rows of `run` elements that `key` names along an axis that ascends."""
    indices = raw.empty(raw.size(key), _INT64)
    top = _resolve(key if raw.ndim(key) == 1 else key.ravel(), axis, length, indices)
    return Indexed(first, indices, stride, run, itemsize, top)


def as_term(term: Any) -> Any:
    """One part of a key as None, an ellipsis, a slice, an int, or an array of integers or bools."""
    if type(term) is slice or type(term) is int or term is None or term is Ellipsis:
        return term
    if type(term) is list and term and type(term[0]) is int:  # Otherwise it may be a mask.
        indices = raw.exact_list(term, _INT64)
        if indices is not None:
            return indices
    elif raw.is_array(term):
        if raw.ndim(term) and raw.kind(raw.dtype_of(term)) in "biu":
            return term
    elif type(term) is _INT64.type:
        return int(term)
    return _as_index(term)


def _is_mask(term: Any) -> bool:
    return raw.is_array(term) and raw.kind(raw.dtype_of(term)) == "b"


def index(term: int, axis: int, length: int) -> int:
    """Which of the `length` elements of an axis an integer names."""
    try:
        place = term
    except OverflowError:  # Compiled, `place` is a C integer.
        place = length
    if -length <= place < length:
        return place + length if place < 0 else place
    raise _out_of_bounds(term, axis, length)


def _as_index(term: Any) -> Any:
    """An integer, sequence or array in a key, as an int or a plain array of integers or bools."""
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


def _mask_picks(mask: NDArray[Any], axis: int, shape: Shape, strides: Shape) -> tuple[_Pick, ...]:
    """The index arrays that stand for a mask over the axes from `axis` on."""
    if not mask.ndim:  # it indexes a new axis of length 1
        return ((np.zeros(int(mask), np.int64), axis, 1, 0),)
    covered = shape[axis : axis + mask.ndim]
    if mask.shape != covered and any(
        found not in (0, length) for found, length in zip(mask.shape, covered, strict=True)
    ):
        raise IndexError(f"a mask of shape {mask.shape} does not match axes of shape {covered}")
    return tuple([(key, at, shape[at], strides[at]) for at, key in enumerate(mask.nonzero(), axis)])


def _pick(
    offset: int,
    first: int,
    lengths: Shape,
    steps: Shape,
    position: int,
    picks: tuple[_Pick, ...],
    itemsize: int,
) -> Selection:
    """The selection with these axes, and at `position` those that the index arrays broadcast to.

    Indices of 0 would give the element at `first`. An empty selection is put at `offset`.
    """
    # Dense axes at the end make runs, which need one index each.
    run, end = 1, len(lengths)
    while end > position and (lengths[end - 1] == 1 or steps[end - 1] == run * itemsize):
        end -= 1
        run *= lengths[end]
    key, axis, length, stride = picks[0]
    if len(picks) == 1 and not end and stride > 0 and run and raw.size(key):
        layout = rows(first, key, axis, length, stride, run, itemsize)
        return layout.offset, raw.shape_of(key) + lengths, None, layout

    picked = raw.shape_of(key)
    for other in picks[1:]:
        if not raw.has_shape(other[0], picked):
            picked = _broadcast([pick[0].shape for pick in picks])
            break
    shape = lengths[:position] + picked + lengths[position:]
    offsets: Any = None
    for key, axis, length, stride in () if 0 in picked else picks:
        indices = raw.empty(raw.shape_of(key), _INT64)
        _resolve(key, axis, length, indices)
        moves = scattered.expand(first if offsets is None else 0, indices, stride, 1, itemsize)
        if raw.ndim(key) != 1:
            moves = moves.reshape(key.shape)
        offsets = moves if offsets is None else offsets + moves
    if 0 in shape:
        return offset, shape, None, Span(offset, 0, itemsize)
    if position:
        offsets = np.add.outer(scattered.grid(0, lengths[:position], steps[:position]), offsets)
    if end > position:
        after = scattered.grid(0, lengths[position:end], steps[position:end])
        offsets = np.add.outer(offsets, after)
    layout = Indexed(0, offsets.ravel(), 1, run, itemsize)
    return layout.offset, shape, None, layout


def _broadcast(shapes: list[Shape]) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise IndexError(f"index arrays of shapes {shapes} do not broadcast together") from None


def _resolve(key: NDArray[Any], axis: int, length: int, out: NDArray[Any]) -> int:
    """Fills `out` with the elements that a non-empty index array names, and gives the largest."""
    top = scattered.resolve(key, length, out)
    if top < 0:
        largest = int(key.max())
        raise _out_of_bounds(
            int(key.min()) if -length <= largest < length else largest, axis, length
        )
    return top


def _out_of_bounds(term: int, axis: int, length: int) -> IndexError:
    return IndexError(f"index {term} is out of bounds for axis {axis}, of {length} elements")
