"""`DistView`: what a key selects from a distributed array, and the one-sided calls on that."""

from __future__ import annotations

import math
from numbers import Number
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from pgas_transports.copy_engine.layout import Indexed

from .._memory import selection
from .._ops.rma import Distributed
from . import one_sided
from .blocks import Blocks
from .decomposition import Shape
from .one_sided import Place
from .pieces import Boxes, Pieces, Rows

if TYPE_CHECKING:
    from .array import DistArray


class Selected(Distributed):
    """What an array and a view have in common: each stands for some elements."""

    __slots__ = ()

    def _place(self, call: str) -> Place:
        raise NotImplementedError

    def _rput(self, src: Any, cx: Any) -> Any:
        return one_sided.put("rput", src, self._place("rput"), cx)

    def _rget(self, out: Any, cx: Any) -> Any:
        return one_sided.get(self._place("rget"), out, cx)

    def _atomic(self, call: str, op: int, fetch: bool, x: Any, expected: Any, cx: Any) -> Any:
        return one_sided.update(call, op, fetch, self._place(call), x, expected, cx)

    @staticmethod
    def _copy(src: Any, dest: Any, count: Any, cx: Any) -> Any:
        src, dest = (
            end._place("copy") if isinstance(end, Selected) else end for end in (src, dest)
        )
        return one_sided.copy(src, dest, count, cx)

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError(
            f"a {type(self).__name__} is not local data; `await pgas.rget(a[key])` fetches "
            "elements, pgas.copy moves them between global places, and a.local() is this "
            "rank's block"
        )

    def __iter__(self) -> NoReturn:
        raise TypeError(
            f"a {type(self).__name__} is not iterable; iterate over a.local(), which is this "
            "rank's block, or over `await pgas.rget(a[key])`"
        )

    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise TypeError(
            f"a {type(self).__name__} cannot be assigned to; use `await pgas.rput(x, a[key])`, "
            "or assign to a.local(), which is this rank's block"
        )

    # Python's defaults for the rest would answer in silence: `a[a == 0]` would select nothing,
    # `if a[i]:` would always be taken, and a copy would be the same array.

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Number | np.generic | np.ndarray | DistView):
            self.__array__()
        return self is other

    __hash__ = object.__hash__

    def __bool__(self) -> NoReturn:
        self.__array__()

    def __copy__(self) -> NoReturn:
        raise TypeError(
            f"a {type(self).__name__} cannot be copied by one rank; `await a.redistribute(a.grid)` "
            "makes a new array, and `await pgas.rget(a[key])` a local one"
        )

    def __deepcopy__(self, memo: object) -> NoReturn:
        self.__copy__()


class DistView(Selected):
    """Some elements of a `DistArray`, for `rget`, `rput`, `copy` and the atomics.

    `a[key]` selects what numpy would, and sends nothing. One made of slices can be indexed further.
    A view works out its owners once, so keep one that is used often.
    """

    __module__ = "pgas"
    __slots__ = ("_array", "_blocks", "_known", "_selection")

    _array: DistArray
    _blocks: Blocks
    _known: Place | None
    _selection: selection.Selection
    """In elements of the whole array, as if that were dense and in C order."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("a DistView is not made directly; index a DistArray, as in a[2:5]")

    @property
    def shape(self) -> Shape:
        """The length of each axis."""
        return self._selection[1] or ()

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The element type."""
        return self._blocks.dtype

    def __getitem__(self, key: object) -> DistView:
        self._blocks.require_alive("indexing")
        first, _, strides, _ = self._selection
        if strides is None:
            raise TypeError(
                "indexing needs a view made of slices, but this one was made with an index array "
                "or a mask; apply that last, or fetch the elements with rget"
            )
        return view_of(self._array, selection.select(first, self.shape, strides, 1, key))

    def __reduce__(self) -> tuple[Any, ...]:
        _, shape, _, layout = self._selection
        if layout is None or not layout.size:
            return view_of, (self._array, self._selection)
        return _picked, (self._array, shape, layout.offsets())

    def __repr__(self) -> str:
        return f"<pgas.DistView of {self.shape} {self.dtype} in an array of {self._array.shape}>"

    def _place(self, call: str) -> Place:
        self._blocks.require_alive(call)
        if self._known is None:
            scalar = self._selection[1] is None
            self._known = Place(self.shape, self.dtype, self._split(), self._blocks, scalar)
        return self._known

    def _split(self) -> Pieces:
        first, _, strides, layout = self._selection
        if 0 in self.shape:
            return Pieces()
        if strides is not None:
            return Boxes(self._blocks, first, self.shape, strides)
        assert isinstance(layout, Indexed)
        return Rows(self._blocks, layout)


def view_of(array: DistArray, selected: selection.Selection) -> DistView:
    view = DistView.__new__(DistView)
    view._array, view._blocks, view._selection, view._known = array, array._blocks, selected, None
    return view


def _picked(array: DistArray, shape: Shape, elements: Any) -> DistView:
    return view_of(array, (0, shape, None, Indexed(0, elements, 1, 1, 1)))
