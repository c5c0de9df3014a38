"""`.npy` files, of which each member reads or writes a share, a bounded chunk at a time."""

from __future__ import annotations

import contextlib
import errno
import itertools
import math
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.format import open_memmap

from pgas_transports.copy_engine import as_bytes

from .._async.progress import checkpoint
from .._ops.collectives import barrier
from .._ops.rma import rget, rput
from .agreement import Agreement
from .blocks import Array
from .decomposition import Box, Decomposition, Shape, chunks, extent, relative
from .view import DistView

Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]

_CHUNK = 8 << 20
_LONGEST_HEADER = 1 << 20  # numpy's default is too short for records of a few hundred fields.
_SHORTEST_RUN = 64 << 10
"""Below this, a system call for each run costs more than passing the data between members."""


class Header(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]
    fortran_order: bool
    offset: int

    def ordered(self, by_axis: tuple[Any, ...]) -> tuple[Any, ...]:
        """From the array's order of axes to the file's, or back."""
        return by_axis[::-1] if self.fortran_order else by_axis


def read_header(path: str) -> Header:
    """Mapping the file touches no data, and is numpy's one public way to read every version."""
    try:
        mapped = open_memmap(path, "r", max_header_size=_LONGEST_HEADER)
    except (ValueError, TypeError, EOFError, OverflowError, SyntaxError, TokenError) as error:
        raise ValueError(
            f"DistArray.load cannot read {path}, of {os.path.getsize(path):,} bytes, which must be "
            "a whole .npy file, as np.save writes it: not cut short, zipped or pickled, and of a "
            f"dtype without Python objects: {error}"
        ) from None
    if not mapped.ndim:
        raise ValueError(f"{path} holds a scalar, but a DistArray has an axis; use np.load")
    return Header(mapped.shape, mapped.dtype, not mapped.flags.c_contiguous, mapped.offset)


async def load(whole: DistView, path: str, header: Header) -> None:
    blocks = whole._blocks
    with Agreement("DistArray.load", blocks.team) as step, _opened(path, os.O_RDONLY) as file:
        for box, data, is_own in _shares(whole, header):
            _move(os.preadv, file, header, box, data)
            if not is_own:
                await rput(data.T if header.fortran_order else data, whole[header.ordered(box)])
            await checkpoint()
    await step.settle()


async def save(whole: DistView, step: Agreement, path: Path) -> None:
    """The members fill a new file beside the old, which the first then renames."""
    call, blocks, draft = step.call, whole._blocks, None
    await barrier(team=blocks.team)
    try:
        with step:
            name = step.terms["path"] = os.fsdecode(path)
            if blocks.me == 0:
                target = os.path.realpath(name)
                folder, file = os.path.split(target)
                draft = os.path.join(folder, f"{file[:50]}.{secrets.token_hex(8)}.part")
                with _naming(name):
                    step.offer = draft, _create(draft, name, whole)
        shared, offset = (await step.settle())[0]

        header = Header(whole.shape, whole.dtype, False, offset)
        with Agreement(call, blocks.team) as step, _naming(name):
            await _write(whole, shared, header)
        await step.settle()

        with Agreement(call, blocks.team) as step, _naming(name):
            if draft is not None:
                with contextlib.suppress(FileNotFoundError):
                    shutil.copymode(target, draft)
                os.replace(draft, target)
        await step.settle()
    except BaseException as error:
        if draft is not None:
            with contextlib.suppress(OSError):
                os.unlink(draft)
        if isinstance(error, Exception):  # Every member has one, and none may see the draft.
            await barrier(team=blocks.team)
        raise


def _create(draft: str, target: str, whole: DistView) -> int:
    """Returns where the data starts."""
    is_folder = os.path.isdir(target) or not os.path.basename(target)
    if is_folder or (os.path.exists(target) and not os.path.isfile(target)):
        code = errno.EISDIR if is_folder else errno.EINVAL
        raise OSError(code, "DistArray.save replaces only a regular file")
    mapped = open_memmap(draft, "w+", whole.dtype, whole.shape)
    offset: int = mapped.offset
    with _opened(draft, os.O_WRONLY) as file:
        os.posix_fallocate(file, 0, offset + mapped.nbytes)
    return offset


async def _write(whole: DistView, path: str, header: Header) -> None:
    with _opened(path, os.O_WRONLY) as file:
        for box, data, is_own in _shares(whole, header):
            if not is_own:
                await rget(whole[box], data)
            _move(os.pwritev, file, header, box, data)
            await checkpoint()


def _shares(whole: DistView, header: Header) -> Iterator[tuple[Box, Array, bool]]:
    """This member's chunks of the file, with the file's order of axes.

    Each comes with a dense array, and whether that is the block's own memory, and not a buffer.
    """
    blocks, itemsize = whole._blocks, header.dtype.itemsize
    most = _CHUNK // itemsize or 1
    region = header.ordered(blocks.parts.region(blocks.me))
    block = blocks.own.local().T if header.fortran_order else blocks.own.local()
    buffer = np.empty(min(most, whole.size), header.dtype)
    by_block = _has_long_runs(blocks.parts, header)
    if by_block:
        boxes = chunks(region, most)
    else:
        everything = tuple(slice(0, length) for length in header.ordered(header.shape))
        boxes = itertools.islice(chunks(everything, most), blocks.me, None, len(blocks.team))
    for box in boxes:
        if by_block and (own := block[relative(box, region)]).flags.c_contiguous:
            yield box, own, True
        else:
            yield box, buffer[: math.prod(extent(box))].reshape(extent(box)), False


def _has_long_runs(parts: Decomposition, header: Header) -> bool:
    shape, grid = header.ordered(parts.shape), header.ordered(parts.grid)
    axis = max((k for k, blocks in enumerate(grid) if blocks > 1), default=0)
    return (
        not axis or math.prod(shape[axis:]) // grid[axis] * header.dtype.itemsize >= _SHORTEST_RUN
    )


def _move(call: Callable[..., int], file: int, header: Header, box: Box, data: Array) -> None:
    """Reads or writes a box, as the runs that are consecutive in the file."""
    shape, lengths = header.ordered(header.shape), extent(box)
    axis = max((k for k in range(len(shape)) if lengths[k] != shape[k]), default=0)
    run = math.prod(lengths[axis:]) * data.itemsize
    strides = [math.prod(shape[k + 1 :]) * data.itemsize for k in range(axis + 1)]
    starts = [range(side.start, side.stop) for side in box[:axis]] + [[box[axis].start]]
    memory = as_bytes(data)
    for number, start in enumerate(itertools.product(*starts)):
        at = header.offset + sum(i * stride for i, stride in zip(start, strides, strict=True))
        left = memory[number * run : (number + 1) * run]
        while left:
            moved = call(file, [left], at)
            if not moved:
                raise OSError(errno.EIO, f"the file ends at byte {at}, before its data does")
            left, at = left[moved:], at + moved


@contextlib.contextmanager
def _opened(path: str, flags: int) -> Iterator[int]:
    with _naming(path):
        file = os.open(path, flags)
        try:
            yield file
        finally:
            os.close(file)  # A network file system may report a failed write only here.


@contextlib.contextmanager
def _naming(path: str) -> Iterator[None]:
    """Has an `OSError` name the user's file, and not a draft or none."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
