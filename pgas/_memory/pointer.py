# cython: nonecheck=True
"""`GlobalPtr` and `GlobalView`: names for memory that mean the same on every rank."""

from __future__ import annotations

import functools
import math
import operator
import typing
from collections.abc import Sequence
from types import EllipsisType
from typing import Any, SupportsIndex, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pgas_transports import raw
from pgas_transports.copy_engine import Memory, scattered
from pgas_transports.copy_engine.layout import Layout, Span, Strided

from .._async.job import current
from .._raw.classes import publish
from . import fields, packing, selection
from .allocator import Allocation
from .elements import element_type
from .region import Region
from .selection import Shape

# Arrays of this type take no memory, so numpy can work out shapes of any size on them.
_NOTHING: np.dtype[Any] = np.dtype([])


class _Global:
    """What pointers and views share: an element type, and a place in one allocation."""

    __slots__ = ("_allocation", "_dtype", "_offset", "_region")

    _allocation: Allocation
    _dtype: np.dtype[Any]
    _offset: int  # of the first element, in bytes from the start of the region
    _region: Region

    __array_ufunc__ = None  # Otherwise numpy would take over arithmetic.

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError(
            f"a {type(self).__name__} is not made directly; "
            "pgas.new_array gives a pointer, and slicing a pointer gives a view"
        )

    @property
    def dtype(self) -> np.dtype[Any]:
        """The element type."""
        return self._dtype

    def where(self) -> int:
        """The world rank that owns the memory."""
        if self._region.rank < 0:
            raise self._region.refusal("where()")
        return self._region.rank

    def is_local(self) -> bool:
        """Whether this rank can load and store the memory directly, through `local()`."""
        return self._region.memory is not None

    def _place(self) -> str:
        region = self._region
        attached = "an attached array of " if region.key else ""
        return f"at {self._offset:#x} on {attached}rank {region.rank}"


@functools.total_ordering
class GlobalPtr(_Global):
    """The address of one element on some rank, with the bounds of its allocation.

    It is immutable, hashable, ordered and picklable. Two pointers are equal if they have the same
    address and element type. `p[key]` selects what `p.local()[key]` selects on the owner: a
    pointer where numpy gives one element, and otherwise a `GlobalView`.
    """

    __module__ = "pgas"
    __slots__ = ("_count", "_from_index")

    _count: int
    _from_index: bool  # whether numpy would have given the element itself
    PACKED = packing.PACKED
    null = typing.cast("GlobalPtr", None)  # Set below. Cython would take an annotation for a field.

    @property
    def count(self) -> int:
        """The number of elements from here to the end of the allocation."""
        return self._count

    def is_null(self) -> bool:
        """Whether this is `GlobalPtr.null`."""
        return self._region.rank < 0

    def local(self) -> NDArray[Any]:
        """The `count` elements as a writable array, without a copy. Needs `is_local()`."""
        array = raw.view(_memory(self._region), self._offset, self._count, None, self._dtype)
        observer = current().observer
        return array if observer is None else observer.local(self, array)

    def cast(self, dtype: DTypeLike) -> GlobalPtr:
        """The same address with another element type. The null pointer stays as it is."""
        element = element_type("cast", dtype)
        if self.is_null():
            return self
        return make_pointer(self._region, self._offset, element, self._allocation)

    def reshape(self, *shape: SupportsIndex | Sequence[SupportsIndex]) -> GlobalView:
        """A view of all `count` elements with this shape, in C order. One length may be -1."""
        return _reshape(self, self._count, shape)

    def pack(self) -> np.void:
        """The pointer and its bounds, but not its type, as one element of `GlobalPtr.PACKED`."""
        region = self._region
        return packing.pack(region.job, region.rank, region.key, self._offset, self._allocation)

    @staticmethod
    def unpack(x: Any, dtype: DTypeLike) -> GlobalPtr:
        """The pointer to `dtype` that `pack()` made `x` of. Zeros give the null pointer."""
        job, rank, key, offset, allocation = packing.unpack(x)
        return _load(job, rank, key, offset, element_type("unpack", dtype), allocation)

    def __add__(self, k: SupportsIndex) -> GlobalPtr:
        if type(k) is not int:
            try:
                k = operator.index(k)
            except TypeError:
                return NotImplemented
        try:
            moved = self._moved(k)
        except OverflowError:  # Compiled, it takes a C integer.
            moved = None
        if moved is None:
            if self.is_null():
                raise self._region.refusal("pointer arithmetic")
            raise IndexError(f"moving a pointer by {k} from {self._position('leaves')}")
        return moved

    def __radd__(self, k: SupportsIndex) -> GlobalPtr:
        return self.__add__(k)

    @overload
    def __sub__(self, other: GlobalPtr) -> int: ...
    @overload
    def __sub__(self, other: SupportsIndex) -> GlobalPtr: ...
    def __sub__(self, other: GlobalPtr | SupportsIndex) -> int | GlobalPtr:
        if not isinstance(other, GlobalPtr):
            try:
                return self + -operator.index(other)
            except TypeError:
                return NotImplemented
        if self.is_null() != other.is_null():
            raise GlobalPtr.null._region.refusal("pointer subtraction")
        if _address(self)[:3] != _address(other)[:3] or self._allocation != other._allocation:
            raise ValueError(f"cannot subtract pointers into two allocations: {self} - {other}")
        if self._dtype != other._dtype:
            raise TypeError(
                f"cannot subtract a pointer to {other._dtype} from one to {self._dtype}; "
                "cast one of them"
            )
        distance, rest = divmod(self._offset - other._offset, self._dtype.itemsize)
        if rest:
            raise ValueError(f"{self} and {other} are not a whole number of elements apart")
        return distance

    @overload
    def __getitem__(self, key: int | np.integer[Any]) -> GlobalPtr: ...
    @overload
    def __getitem__(
        self, key: slice | EllipsisType | list[Any] | NDArray[Any] | str | None
    ) -> GlobalView: ...
    @overload
    def __getitem__(self, key: object) -> Any: ...
    def __getitem__(self, key: object) -> Any:
        return _select_elements(self, key)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, GlobalPtr):
            return NotImplemented
        return _address(self) == _address(other) and self._dtype == other._dtype

    def __lt__(self, other: GlobalPtr) -> bool:
        if not isinstance(other, GlobalPtr):
            return NotImplemented
        if _address(self) == _address(other):
            return self._dtype != other._dtype and str(self._dtype) < str(other._dtype)
        return _address(self) < _address(other)

    def __hash__(self) -> int:
        return hash(_address(self))

    def __bool__(self) -> bool:
        return self._region.rank >= 0

    def __reduce__(self) -> tuple[Any, ...]:
        region, dtype = self._region, self._dtype
        # A character pickles several times faster than the dtype that it stands for.
        code = dtype.char if dtype.isbuiltin == 1 else dtype
        return _load, (region.job, region.rank, region.key, self._offset, code, self._allocation)

    def __repr__(self) -> str:
        if self.is_null():
            return "GlobalPtr.null"
        return f"<GlobalPtr to {self._count} {self._dtype} {self._place()}>"

    def _moved(self, k: int) -> GlobalPtr | None:
        """The pointer `k` elements on, unless that leaves the allocation."""
        if k > self._count or (
            k < 0 and k < -((self._offset - self._allocation[0]) // raw.itemsize(self._dtype))
        ):
            return None
        moved = GlobalPtr.__new__(GlobalPtr)
        moved._region = self._region
        moved._allocation = self._allocation
        moved._dtype = self._dtype
        moved._offset = self._offset + k * raw.itemsize(self._dtype)
        moved._count = self._count - k
        moved._from_index = False
        return moved

    def _position(self, verb: str) -> str:
        """For errors: 'element 96 <verb> the 100-element allocation on rank 2'."""
        index = (self._offset - self._allocation[0]) // self._dtype.itemsize
        total = index + self._count
        return f"element {index} {verb} the {total}-element allocation on rank {self._region.rank}"


class GlobalView(_Global):
    """A shaped selection of one allocation, made by indexing or reshaping a `GlobalPtr`.

    It is immutable and picklable. One made of slices also has `local()` and `T`, and can be
    indexed further; one made with an index array or a mask can only be transferred.
    """

    __module__ = "pgas"
    __slots__ = ("_contiguous", "_known_layout", "_shape", "_size", "_strides")

    _contiguous: bool  # whether its elements are one dense run, in order, from `_offset`
    _known_layout: Layout | None
    _shape: Shape
    _size: int
    _strides: Shape | None  # None unless it is made of slices

    @property
    def _layout(self) -> Layout:
        return self._get_layout()

    @property
    def shape(self) -> Shape:
        """The length of each axis."""
        return self._shape

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._size

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._shape)

    @property
    def nbytes(self) -> int:
        """The number of elements times the size of one."""
        return self._size * raw.itemsize(self._dtype)

    @property
    def T(self) -> GlobalView:
        """The same elements with the axes reversed."""
        return make_view(self, self._offset, self._shape[::-1], self._sliced(".T")[::-1], None)

    def transpose(self, *axes: SupportsIndex | Sequence[SupportsIndex] | None) -> GlobalView:
        """The same elements with the axes in this order, or else reversed."""
        shape, strides = _transposed(self._shape, self._sliced("transpose"), axes)
        return make_view(self, self._offset, shape, strides, None)

    def local(self) -> NDArray[Any]:
        """The elements as a writable array, without a copy. Needs `is_local()`."""
        strides = self._sliced("local()")
        array = raw.view(_memory(self._region), self._offset, self._shape, strides, self._dtype)
        observer = current().observer
        return array if observer is None else observer.local(self, array)

    def reshape(self, *shape: SupportsIndex | Sequence[SupportsIndex]) -> GlobalView:
        """The same elements, which must be consecutive in memory, with another shape."""
        self._sliced("reshape")
        if not self._contiguous:
            raise ValueError(
                f"reshape needs consecutive elements, which {self} does not have; "
                "reshape first, then slice"
            )
        return _reshape(self, self._size, shape)

    def __getitem__(self, key: object) -> Any:
        return _select(self, self._shape, self._sliced("indexing"), key)

    def __reduce__(self) -> tuple[Any, ...]:
        first = make_pointer(self._region, self._offset, self._dtype, self._allocation)
        layout = self._known_layout if self._strides is None else None
        return make_view, (first, self._offset, self._shape, self._strides, layout)

    def __repr__(self) -> str:
        return f"<GlobalView of {self._shape} {self._dtype} {self._place()}>"

    def _get_layout(self) -> Layout:
        """Made on first use: a transfer of consecutive elements needs none."""
        if self._known_layout is None:
            if self._contiguous:
                self._known_layout = Span(self._offset, self._size, raw.itemsize(self._dtype))
            else:
                self._known_layout = Strided(
                    self._offset, self._shape, self._sliced("a transfer"), raw.itemsize(self._dtype)
                )
        return self._known_layout

    def _sliced(self, use: str) -> Shape:
        if self._strides is None:
            raise TypeError(
                f"{use} needs a view made of slices, but this one was made with an index array "
                "or a mask; apply that last, or fetch the elements with rget"
            )
        return self._strides


def make_pointer(
    region: Region, offset: int, dtype: np.dtype[Any], allocation: Allocation
) -> GlobalPtr:
    """The pointer to byte `offset` of `region`, which lies within `allocation`."""
    pointer, end = GlobalPtr.__new__(GlobalPtr), allocation[1]
    pointer._region = region
    pointer._allocation = allocation
    pointer._dtype = dtype
    pointer._offset = offset
    pointer._count = (end - offset) // raw.itemsize(dtype)
    pointer._from_index = False
    return pointer


def make_view(
    base: _Global, offset: int, shape: Shape, strides: Shape | None, layout: Layout | None
) -> GlobalView:
    """A view of the elements that `base` is among. It has either strides or a layout."""
    view = GlobalView.__new__(GlobalView)
    view._region = base._region
    view._allocation = base._allocation
    view._dtype = base._dtype
    view._offset = offset
    view._shape = shape
    view._strides = strides
    view._known_layout = layout
    if layout is not None:
        view._size, view._contiguous = layout.size, layout.contiguous
    elif strides is not None:
        view._size, view._contiguous, itemsize = 1, True, raw.itemsize(base._dtype)
        for axis in range(len(shape) - 1, -1, -1):
            length, stride = shape[axis], strides[axis]
            if length != 1 and stride != view._size * itemsize:
                view._contiguous = False
            view._size *= length
        if not view._size:  # Its first element might lie outside the allocation.
            view._offset, view._contiguous = base._offset, True
    return view


def _address(pointer: GlobalPtr) -> tuple[int, int, int, int]:
    return pointer._region.rank, pointer._region.job, pointer._region.key, pointer._offset


def _load(
    job: int, rank: int, key: int, offset: int, dtype: DTypeLike, allocation: Allocation
) -> GlobalPtr:
    if rank < 0:
        return GlobalPtr.null
    here = current().space
    if here is not None and here.job == job:
        region = here.region(rank, key)
    else:
        region = Region(job, rank, key, live=False)
    return make_pointer(region, offset, np.dtype(dtype), allocation)


def _select_elements(p: GlobalPtr, key: Any) -> Any:
    """As `_select`, which a key of one term does not need: there is one axis, and it is dense."""
    itemsize = raw.itemsize(p._dtype)
    if p._count and not isinstance(key, (tuple, str)) and not _names_fields(p, key):
        key = selection.as_term(key)
        if type(key) is int:
            element = p._moved(selection.index(key, 0, p._count))
            assert element is not None
            element._from_index = True
            return element
        if type(key) is slice:
            start, count, step = scattered.clip(key, p._count)
            return make_view(p, p._offset + start * itemsize, (count,), (step * itemsize,), None)
        if selection.is_indices(key):
            layout = selection.rows(p._offset, key, 0, p._count, itemsize, 1, itemsize)
            return make_view(p, layout.offset, raw.shape_of(key), None, layout)
    selected = _select(p, (p._count,), (itemsize,), key)
    if p._from_index and p._count > 1 and (isinstance(key, str) or _names_fields(p, key)):
        fields.warn_of_later_records(key, p._count)
    return selected


def _names_fields(base: _Global, key: Any) -> bool:
    return isinstance(key, list) and base._dtype.names is not None and fields.are_names(key)


def _select(base: _Global, shape: Shape, strides: Shape, key: Any) -> Any:
    """What numpy's rules select with `key` from the array of this shape that starts at `base`."""
    if base._region.rank < 0:
        raise base._region.refusal("indexing")
    if isinstance(key, str) and base._dtype.fields:
        return _field(base, shape, strides, key)
    if _names_fields(base, key):
        dtype = fields.select(base._dtype, key)
        retyped = make_pointer(base._region, base._offset, dtype, base._allocation)
        return make_view(retyped, base._offset, shape, strides, None)
    offset, lengths, steps, layout = selection.select(
        base._offset, shape, strides, raw.itemsize(base._dtype), key
    )
    if lengths is None:
        element = make_pointer(base._region, offset, base._dtype, base._allocation)
        element._from_index = True
        return element
    return make_view(base, offset, lengths, steps, layout)


def _field(base: _Global, shape: Shape, strides: Shape, name: str) -> GlobalView:
    known = base._dtype.fields
    if not known or name not in known:
        raise ValueError(f"no field of name {name!r} in {base._dtype}")
    field, within = known[name][:2]
    dtype = element_type("indexing", field.base)
    retyped = make_pointer(base._region, base._offset, dtype, base._allocation)
    strides += _c_strides(field.shape, dtype.itemsize)
    return make_view(retyped, base._offset + within, shape + field.shape, strides, None)


def _transposed(shape: Shape, strides: Shape, axes: tuple[Any, ...]) -> tuple[Shape, Shape]:
    # The length of each axis of this array is its number.
    order = np.empty(range(len(shape)), _NOTHING).transpose(*axes).shape
    return tuple([shape[axis] for axis in order]), tuple([strides[axis] for axis in order])


def _reshape(base: _Global, size: int, request: tuple[Any, ...]) -> GlobalView:
    """Views the `size` consecutive elements that start at `base`."""
    if base._region.rank < 0:
        raise base._region.refusal("reshape")
    shape = request[0] if len(request) == 1 and type(request[0]) is tuple else request
    if not _holds(shape, size):
        shape = raw.empty(size, _NOTHING).reshape(*request).shape
    return make_view(base, base._offset, shape, _c_strides(shape, raw.itemsize(base._dtype)), None)


def _holds(shape: tuple[Any, ...], size: int) -> bool:
    """Whether it is plainly a shape of `size` elements. If not, numpy has the last word."""
    for length in shape:
        if type(length) is not int or length < 1:
            return False
    return 0 < len(shape) <= 32 and math.prod(shape) == size


def _c_strides(shape: Shape, stride: int) -> Shape:
    strides: Shape = ()
    for axis in range(len(shape) - 1, -1, -1):
        strides, length = (stride,) + strides, shape[axis]  # noqa: RUF005
        stride *= length or 1
    return strides


def _memory(region: Region) -> Memory:
    if region.memory is not None:
        return region.memory
    if not region.live:
        raise region.refusal("local()")
    raise ValueError(
        f"local() needs memory that this rank can load and store, but this is on rank "
        f"{region.rank}; check is_local(), and use rget or rput where it is false"
    )


# Otherwise `__getitem__` would make them iterable.
publish(GlobalView, __iter__=None)
publish(
    GlobalPtr,
    __iter__=None,
    null=make_pointer(Region(0, -1, 0, live=False), 0, np.dtype(np.float64), (0, 0, 0)),
)
