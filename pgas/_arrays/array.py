"""`DistArray`: an array with a block on each member of a team."""

from __future__ import annotations

import itertools
import math
import operator
import os
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, SupportsIndex, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._async.completions import Completions
from .._async.future import Future
from .._async.progress import until
from .._comm.engine import checked_rank
from .._comm.registry import Name, Registry
from .._memory.elements import element_type, is_masked, mask_refusal
from .._memory.heap import delete, new_array
from .._memory.pointer import GlobalPtr
from .._ops.collectives import barrier
from .._ops.collectives.starting import enter
from .._ops.rma import rget
from .._ops.rpc import rpc_ff
from .._ops.teams import Team, world
from .._raw import locate
from . import decomposition, files, reduction
from .agreement import Agreement
from .blocks import Array, Blocks
from .decomposition import Box, Decomposition, Shape, chunks, relative
from .halo import Exchanger, mailboxes
from .one_sided import Place
from .view import DistView, Selected, view_of

Lengths = SupportsIndex | Sequence[SupportsIndex]
Flags = bool | Sequence[bool]
Op = Callable[[Any, Any], Any]

_CHUNK = 16 << 20
"""How much of a redistribution a member has in flight, which bounds what is staged for it."""


class DistArray(Selected):
    """An array that is cut into a grid of blocks, one on each member of a team.

    It is made by `allocate`, `from_local` or `load`. `local()` is this rank's block, and `a[key]`
    names any elements for `rget`, `rput`, `copy` and the atomics. In an RPC, it arrives as the
    target's own instance.
    """

    __module__ = "pgas"

    _blocks: Blocks
    _exchanger: Exchanger
    _memory: list[GlobalPtr]
    _name: Name
    _pulls: dict[tuple[Any, ...], list[tuple[DistView, Box]]]
    """By the layout that it was last redistributed to: what to get, and where that goes."""
    _registry: Registry
    _whole: DistView

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError(
            "a DistArray is not constructed directly; use `await pgas.DistArray.allocate(shape)`"
        )

    # Making and freeing.

    @classmethod
    async def allocate(
        cls,
        shape: Lengths,
        dtype: DTypeLike = np.float64,
        *,
        grid: Lengths | None = None,
        halo: Lengths = 0,
        periodic: Flags = False,
        team: Team | None = None,
    ) -> DistArray:
        """Collective. A zeroed array.

        `grid` is the number of ranks along each axis, where -1 is filled in; by default only the
        first axis is split. `halo` and `periodic` are one value, or one for each axis.
        """
        call = "DistArray.allocate"
        team = _entered(call, team)
        ranks = len(team)
        return await cls._make(
            call,
            team,
            dtype,
            lambda: decomposition.evenly(call, shape, grid, halo, periodic, ranks),
        )

    @classmethod
    async def from_local(
        cls,
        block: ArrayLike,
        axis: SupportsIndex = 0,
        *,
        halo: Lengths = 0,
        periodic: Flags = False,
        team: Team | None = None,
    ) -> DistArray:
        """Collective. A copy of the members' blocks, joined along `axis`. Each keeps its own."""
        call = "DistArray.from_local"
        team = _entered(call, team)
        with Agreement(call, team) as step:
            if is_masked(block):
                raise mask_refusal(call)
            own, along = np.asarray(block), operator.index(axis)
            if not -own.ndim <= along < own.ndim:
                raise ValueError(f"{call} cannot join blocks of shape {own.shape} on axis {along}")
            along %= own.ndim
            others = own.shape[:along] + own.shape[along + 1 :]
            step.terms = {"axis": along, "the lengths of the other axes": others}
            step.offer = own.shape[along]
        ends = (0, *itertools.accumulate(await step.settle()))
        joined = [ends if k == along else (0, length) for k, length in enumerate(own.shape)]

        async def fill(array: DistArray) -> None:
            array.local()[...] = own
            await barrier(team=team)

        return await cls._make(
            call,
            team,
            own.dtype,
            lambda: decomposition.with_cuts(call, joined, halo, periodic),
            fill,
        )

    @classmethod
    async def load(
        cls,
        path: files.Path,
        *,
        grid: Lengths | None = None,
        halo: Lengths = 0,
        periodic: Flags = False,
        team: Team | None = None,
    ) -> DistArray:
        """Collective. The array in a `.npy` file that every member can read."""
        call = "DistArray.load"
        team = _entered(call, team)
        with Agreement(call, team) as step:
            name = step.terms["path"] = os.fsdecode(path)
            header = step.terms["the file's header"] = files.read_header(name)
        await step.settle()
        ranks = len(team)
        return await cls._make(
            call,
            team,
            header.dtype,
            lambda: decomposition.evenly(call, header.shape, grid, halo, periodic, ranks),
            lambda array: files.load(array._whole, name, header),
        )

    @classmethod
    async def _make(
        cls,
        call: str,
        team: Team,
        dtype: DTypeLike,
        decompose: Callable[[], Decomposition],
        fill: Callable[[DistArray], Awaitable[None]] | None = None,
    ) -> DistArray:
        """Every member gets the array, or none does and nothing is left of it."""
        self = cls.__new__(cls)
        self._registry = team._registry
        self._name = self._registry.reserve("DistArray", team._group.id)
        self._memory = []
        try:
            with Agreement(call, team) as step:
                parts, element = decompose(), element_type(call, dtype)
                step.terms = {"shape": parts.shape, "dtype": element, "grid": parts.grid}
                step.terms |= {"halo": parts.halo, "periodic": parts.periodic}
                self._memory.append(
                    new_array(math.prod(parts.padded_shape(team.rank_me())), element)
                )
                size, slots = mailboxes(team, parts, element.itemsize)
                self._memory.append(new_array(size, np.uint8))
                step.offer = *self._memory, slots
            offers = await step.settle()
            self._blocks = Blocks(team, parts, [offer[0] for offer in offers])
            self._whole = view_of(self, (0, parts.shape, self._blocks.strides, None))
            self._exchanger = Exchanger(
                self._blocks, [offer[1:] for offer in offers], self._send_cells
            )
            self._pulls = {}
            if fill is not None:
                await fill(self)
        except BaseException as error:
            self._registry.settle(self._name, None)
            # If this member alone was cancelled, the others may yet write to its block.
            if isinstance(error, Exception):
                for pointer in self._memory:
                    delete(pointer)
            raise
        self._registry.settle(self._name, self)
        return self

    async def free(self) -> None:
        """Collective. Releases the array, once members' one-sided operations are complete."""
        blocks = self._enter("DistArray.free")
        if self._exchanger.rounds:
            await until(lambda: not self._exchanger.rounds)
        await barrier(team=blocks.team)
        await self._agree("DistArray.free").settle()
        self._release()

    def _release(self) -> None:
        self._blocks.freed = True
        self._registry.remove(self._name)
        for pointer in self._memory:
            delete(pointer)

    def _enter(self, call: str) -> Blocks:
        self._blocks.require_alive(call)
        enter(call, self._blocks.team)
        return self._blocks

    def _agree(self, call: str) -> Agreement:
        step = Agreement(call, self._blocks.team)
        step.terms["which array"] = self._name.serial
        return step

    # What is known locally.

    @property
    def shape(self) -> Shape:
        """The length of each axis of the whole array."""
        return self._blocks.parts.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The element type."""
        return self._blocks.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements in the whole array."""
        return math.prod(self.shape)

    @property
    def grid(self) -> Shape:
        """The number of ranks along each axis. Members are laid out on it in C order."""
        return self._blocks.parts.grid

    @property
    def team(self) -> Team:
        """The team whose members each have a block."""
        return self._blocks.team

    def local(self, halo: bool = False) -> NDArray[Any]:
        """This rank's block, without a copy; with `halo`, padded on both sides of each axis."""
        blocks = self._blocks
        if blocks.freed:
            blocks.require_alive("local()")
        return (blocks.own_padded if halo else blocks.own).local()

    def region(self, rank: SupportsIndex | None = None) -> tuple[slice, ...]:
        """A member's block, by default this rank's, as slices of the whole."""
        blocks = self._blocks
        blocks.require_alive("region")
        if rank is None:
            return blocks.parts.region(blocks.me)
        return blocks.parts.region(checked_rank("region", rank, len(blocks.team), "team"))

    def owner(self, *index: ArrayLike) -> Any:
        """The team rank that owns an element, or an array of them for arrays of indices."""
        blocks = self._blocks
        blocks.require_alive("owner")
        terms = [np.asarray(term) for term in index]
        if len(terms) != self.ndim or any(t.size and t.dtype.kind not in "iuO" for t in terms):
            raise IndexError(
                f"owner needs an integer, or an array of them, for each of {self.ndim} axes, "
                f"not {index}"
            )
        first, shape, _, layout = self._whole[index]._selection
        elements = np.array([first], np.int64) if layout is None else layout.offsets()
        owners, _ = locate.locate(0, elements, 1, blocks.cuts, blocks.parts.halo)
        return int(owners[0]) if shape is None else owners.astype(np.intp).reshape(shape)

    def __getitem__(self, key: object) -> DistView:
        return self._whole[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return self._registry.reduce(self._name, self.team._members)

    def __repr__(self) -> str:
        state = "freed" if self._blocks.freed else f"on a grid of {self.grid}"
        return f"<pgas.DistArray of {self.shape} {self.dtype}, {state}>"

    def _place(self, call: str) -> Place:
        return self._whole._place(call)

    # Halos.

    @overload
    def exchange_halo(self, *, corners: bool = True, cx: None = None) -> Future[None]: ...
    @overload
    def exchange_halo(self, *, corners: bool = True, cx: Completions) -> Any: ...
    def exchange_halo(self, *, corners: bool = True, cx: Completions | None = None) -> Any:
        """Collective. A future: each halo cell holds what its owner held when that owner called.

        Until then the caller may read its block, and write the cells that are in nobody's halo.
        Without `corners`, cells that lie outside the block on several axes are left alone.
        """
        if self._blocks.freed:
            self._blocks.require_alive("exchange_halo")
        return self._exchanger.start("exchange_halo", bool(corners), None, cx)

    async def reduce_halo(self, op: Op = operator.add) -> None:
        """Collective. Folds each halo cell into the cell that it mirrors, and leaves the halos."""
        call = "DistArray.reduce_halo"
        self._enter(call)
        fold, nothing = reduction.ufunc_of(call, op), np.empty(0, self.dtype)
        fold(nothing, nothing, out=nothing)  # Refuses a type that it cannot keep.
        await self._exchanger.start("reduce_halo", True, fold, None)

    def _send_cells(self, neighbour: int, name: bytes, cells: list[Array]) -> None:
        rpc_ff(
            neighbour, _cells_arrive, self, self._blocks.me, name, *cells, team=self._blocks.team
        )

    # The whole array.

    async def redistribute(
        self,
        grid: Lengths | None = None,
        *,
        halo: Lengths = 0,
        periodic: Flags = False,
        out: DistArray | None = None,
    ) -> DistArray:
        """Collective. The same elements in a new array with this layout, or in `out`."""
        call = "DistArray.redistribute"
        team = self._enter(call).team
        await barrier(team=team)
        with self._agree(call) as step:
            if out is not None:
                self._check_out(call, out, grid, halo, periodic)
            step.terms["which out"] = None if out is None else out._name.serial
        await step.settle()
        if out is not None:
            await self._copy_to(out)
            return out
        return await self._make(
            call,
            team,
            self.dtype,
            lambda: decomposition.evenly(call, self.shape, grid, halo, periodic, len(team)),
            self._copy_to,
        )

    def _check_out(self, call: str, out: DistArray, grid: Any, halo: Any, periodic: Any) -> None:
        if not isinstance(out, DistArray):
            raise TypeError(f"{call} needs a DistArray as out, not {type(out).__name__}")
        out._blocks.require_alive(f"{call}'s out")
        if grid is not None or np.any(halo) or np.any(periodic):
            raise ValueError(f"{call} takes its layout from out; give no grid, halo or periodic")
        if out.shape != self.shape:
            raise ValueError(f"{call} cannot store shape {self.shape} in an out of {out.shape}")
        if out.dtype != self.dtype and not np.can_cast(self.dtype, out.dtype):
            raise TypeError(
                f"{call} cannot store {self.dtype} in an out of {out.dtype} without loss"
            )
        if out.team is not self.team and set(out.team) != set(self.team):
            raise ValueError(
                f"{call} needs an out on the same ranks, {list(self.team)}, not {list(out.team)}; "
                "pgas.copy(a, out) works between any"
            )

    async def _copy_to(self, out: DistArray) -> None:
        """Each member gets its new block."""
        layout = out._blocks.parts.cuts, out._blocks.me
        if layout not in self._pulls:
            region = out.region()
            boxes = chunks(region, _CHUNK // self.dtype.itemsize)
            pulls = [(self[box], relative(box, region)) for box in boxes]
            first = len(pulls) * self._blocks.me // len(self.team)  # Not all from one member.
            self._pulls[layout] = pulls[first:] + pulls[:first]
        with Agreement("DistArray.redistribute", self.team) as step:
            block = out.local()
            for view, box in () if out is self else self._pulls[layout]:
                await rget(view, block[box])
        await step.settle()

    async def reduce(self, op: Op = operator.add, axis: Lengths | None = None) -> Any:
        """Collective. On every member, `ufunc.reduce(whole, axis)`.

        `op` is a ufunc, its counterpart in `operator`, `min` or `max`.
        """
        blocks = self._enter("DistArray.reduce")
        return await reduction.reduce(blocks, self._agree("DistArray.reduce"), op, axis)

    async def save(self, path: files.Path) -> None:
        """Collective. Writes a `.npy` file, which replaces any at `path` whole or not at all."""
        self._enter("DistArray.save")
        await files.save(self._whole, self._agree("DistArray.save"), path)


def _entered(call: str, team: Team | None) -> Team:
    enter(call, team)
    return world() if team is None else team


def _cells_arrive(array: DistArray, sender: int, name: bytes, *cells: Array) -> None:
    array._exchanger.arrive(sender, name, cells)
