"""`GlobalPtr` and `GlobalView`: names for memory that mean the same on every rank."""

import functools
import math
import operator
from collections.abc import Sequence
from types import EllipsisType
from typing import Any, ClassVar, SupportsIndex, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pgas._memory import space
from pgas._memory.allocator import Allocation
from pgas._memory.elements import element_type
from pgas._memory.selection import Picked, Shape, checked_indices, select
from pgas._memory.space import Region
from pgas_transports.copy_engine import Indexed, Layout, Memory, Span, Strided

_new = object.__new__
# Arrays of this type take no memory, so numpy can work out shapes of any size on them.
_NOTHING: np.dtype[Any] = np.dtype([])


class _Global:
    """What pointers and views share: an element type, and a place in one allocation."""

    __slots__ = ("_allocation", "_dtype", "_offset", "_region")

    _allocation: Allocation
    _dtype: np.dtype[Any]
    _offset: int  # of the first element, in bytes from the start of the region
    _region: Region

    # Otherwise `__getitem__` would make these iterable, and numpy would take over arithmetic.
    __iter__ = None
    __array_ufunc__ = None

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

    def _memory(self) -> Memory:
        region = self._region
        if region.memory is not None:
            return region.memory
        if not region.live:
            raise region.refusal("local()")
        raise ValueError(
            f"local() needs memory that this rank can load and store, but this is on rank "
            f"{region.rank}; check is_local(), and use rget or rput where it is false"
        )

    def _view(
        self, offset: int, shape: Shape, strides: Shape | None, layout: Layout | None = None
    ) -> "GlobalView":
        view = _new(GlobalView)
        view._region = self._region
        view._allocation = self._allocation
        view._dtype = self._dtype
        view._offset = offset
        view._shape = shape
        view._strides = strides
        view._known_layout = layout
        return view

    def _select(self, shape: Shape, strides: Shape, key: object) -> "GlobalPtr | GlobalView":
        """Indexes the array with this shape and these strides that starts here."""
        if self._region.rank < 0:
            raise self._region.refusal("indexing")
        if isinstance(key, str) and self._dtype.fields:
            return self._field(shape, strides, key)
        found = select(self._offset, shape, strides, self._dtype.itemsize, key)
        if isinstance(found, Picked):
            return self._view(found.layout.offset, found.shape, None, found.layout)
        offset, shape, strides, scalar = found
        if scalar:
            return make_pointer(self._region, offset, self._dtype, self._allocation)
        return self._view(offset, shape, strides)

    def _field(self, shape: Shape, strides: Shape, name: str) -> "GlobalView":
        fields = self._dtype.fields
        if not fields or name not in fields:
            raise ValueError(f"no field of name {name!r} in {self._dtype}")
        field, within = fields[name][:2]
        dtype = element_type("indexing", field.base)
        offset = self._offset if 0 in shape else self._offset + within
        shape += field.shape
        strides += _c_strides(field.shape, dtype.itemsize)
        view = self._view(offset, shape, strides)
        view._dtype = dtype
        return view

    def _reshape(self, size: int, request: tuple[Any, ...]) -> "GlobalView":
        """Views the `size` consecutive elements that start here."""
        if self._region.rank < 0:
            raise self._region.refusal("reshape")
        shape = np.empty(size, _NOTHING).reshape(*request).shape
        return self._view(self._offset, shape, _c_strides(shape, self._dtype.itemsize))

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
    __slots__ = ("_count",)

    _count: int
    null: ClassVar["GlobalPtr"]

    @property
    def count(self) -> int:
        """The number of elements from here to the end of the allocation."""
        return self._count

    def is_null(self) -> bool:
        """Whether this is `GlobalPtr.null`."""
        return self._region.rank < 0

    def local(self) -> NDArray[Any]:
        """The `count` elements as a writable array, without a copy. Needs `is_local()`."""
        return np.ndarray(self._count, self._dtype, self._memory(), self._offset)

    def cast(self, dtype: DTypeLike) -> "GlobalPtr":
        """The same address with another element type. The null pointer stays as it is."""
        element = element_type("cast", dtype)
        if self.is_null():
            return self
        return make_pointer(self._region, self._offset, element, self._allocation)

    def reshape(self, *shape: SupportsIndex | Sequence[SupportsIndex]) -> "GlobalView":
        """A view of all `count` elements with this shape, in C order. One length may be -1."""
        return self._reshape(self._count, shape)

    def __add__(self, k: SupportsIndex) -> "GlobalPtr":
        if type(k) is not int:
            try:
                k = operator.index(k)
            except TypeError:
                return NotImplemented
        offset = self._offset + k * self._dtype.itemsize
        if k > self._count or offset < self._allocation[0]:
            if self.is_null():
                raise self._region.refusal("pointer arithmetic")
            raise IndexError(f"moving a pointer by {k} from {self._position('leaves')}")
        moved = _new(GlobalPtr)
        moved._region = self._region
        moved._allocation = self._allocation
        moved._dtype = self._dtype
        moved._offset = offset
        moved._count = self._count - k
        return moved

    __radd__ = __add__

    @overload
    def __sub__(self, other: "GlobalPtr") -> int: ...
    @overload
    def __sub__(self, other: SupportsIndex) -> "GlobalPtr": ...
    def __sub__(self, other: "GlobalPtr | SupportsIndex") -> "int | GlobalPtr":
        if not isinstance(other, GlobalPtr):
            try:
                return self + -operator.index(other)
            except TypeError:
                return NotImplemented
        if self.is_null() != other.is_null():
            raise GlobalPtr.null._region.refusal("pointer subtraction")
        if self._address()[:3] != other._address()[:3] or self._allocation != other._allocation:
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
    def __getitem__(self, key: int | np.integer[Any]) -> "GlobalPtr": ...
    @overload
    def __getitem__(
        self, key: slice | EllipsisType | list[Any] | NDArray[Any] | str | None
    ) -> "GlobalView": ...
    @overload
    def __getitem__(self, key: object) -> Any: ...
    def __getitem__(self, key: object) -> Any:
        count, itemsize = self._count, self._dtype.itemsize
        # A scatter's key skips the general parser, which has the last word on all others.
        if type(key) is np.ndarray and key.ndim == 1 and key.dtype.kind in "iu":
            if count and len(key):
                indices, top = checked_indices(key, 0, count)
                picked = Indexed(self._offset, indices, itemsize, 1, itemsize, top)
                return self._view(picked.offset, key.shape, None, picked)
        elif isinstance(key, np.integer) and key.dtype.kind != "m":
            return self[int(key)]
        return self._select((count,), (itemsize,), key)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, GlobalPtr):
            return NotImplemented
        return self._address() == other._address() and self._dtype == other._dtype

    def __lt__(self, other: "GlobalPtr") -> bool:
        if not isinstance(other, GlobalPtr):
            return NotImplemented
        if self._address() == other._address():
            return self._dtype != other._dtype and str(self._dtype) < str(other._dtype)
        return self._address() < other._address()

    def __hash__(self) -> int:
        return hash(self._address())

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

    def _address(self) -> tuple[int, int, int, int]:
        region = self._region
        return region.rank, region.job, region.key, self._offset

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
    __slots__ = ("_known_layout", "_shape", "_strides")

    _known_layout: Layout | None
    _shape: Shape
    _strides: Shape | None  # None unless it is made of slices

    @property
    def _layout(self) -> Layout:
        """Made on first use: a direct transfer of slices needs only their shape and strides."""
        if self._known_layout is None:
            strides, itemsize = self._sliced("a transfer"), self._dtype.itemsize
            if strides == (itemsize,):
                self._known_layout = Span(self._offset, self._shape[0], itemsize)
            else:
                self._known_layout = Strided(self._offset, self._shape, strides, itemsize)
        return self._known_layout

    @property
    def shape(self) -> Shape:
        """The length of each axis."""
        return self._shape

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self._shape)

    @property
    def T(self) -> "GlobalView":
        """The same elements with the axes reversed."""
        return self._view(self._offset, self._shape[::-1], self._sliced(".T")[::-1])

    def local(self) -> NDArray[Any]:
        """The elements as a writable array, without a copy. Needs `is_local()`."""
        strides = self._sliced("local()")
        return np.ndarray(self._shape, self._dtype, self._memory(), self._offset, strides)

    def reshape(self, *shape: SupportsIndex | Sequence[SupportsIndex]) -> "GlobalView":
        """The same elements, which must be consecutive in memory, with another shape."""
        self._sliced("reshape")
        if not self._layout.contiguous:
            raise ValueError(
                f"reshape needs consecutive elements, which {self} does not have; "
                "reshape first, then slice"
            )
        return self._reshape(self.size, shape)

    def __getitem__(self, key: object) -> Any:
        return self._select(self._shape, self._sliced("indexing"), key)

    def __reduce__(self) -> tuple[Any, ...]:
        first = make_pointer(self._region, self._offset, self._dtype, self._allocation)
        return _load_view, (first, self._shape, self._strides, self._known_layout)

    def __repr__(self) -> str:
        return f"<GlobalView of {self._shape} {self._dtype} {self._place()}>"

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
    pointer = _new(GlobalPtr)
    pointer._region = region
    pointer._allocation = allocation
    pointer._dtype = dtype
    pointer._offset = offset
    pointer._count = (allocation[1] - offset) // dtype.itemsize
    return pointer


def _load(
    job: int, rank: int, key: int, offset: int, dtype: DTypeLike, allocation: Allocation
) -> GlobalPtr:
    if rank < 0:
        return GlobalPtr.null
    here = space.current()
    if here is not None and here.job == job:
        region = here.region(rank, key)
    else:
        region = Region(job, rank, key, live=False)
    return make_pointer(region, offset, np.dtype(dtype), allocation)


def _load_view(
    first: GlobalPtr, shape: Shape, strides: Shape | None, layout: Layout | None
) -> GlobalView:
    return first._view(first._offset, shape, strides, layout)


def _c_strides(shape: Shape, itemsize: int) -> Shape:
    strides = [itemsize] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * (shape[axis] or 1)
    return tuple(strides)


GlobalPtr.null = make_pointer(Region(0, -1, 0, live=False), 0, np.dtype(np.float64), (0, 0, 0))
