"""Packs the requests that carry data: each gives a header and a payload."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from pgas_transports.copy_engine import Layout, flat_read

from . import wire
from .endpoint import Payload

if TYPE_CHECKING:
    from .transfers import Array, Place, Update


def pack_put(
    id: int, target: Place, piece: Layout, source: Array, start: int = 0
) -> tuple[bytes, Payload]:
    """A request that stores, at `piece`, a copy of the elements of `source` from `start` on."""
    key = target.region.key
    if piece.contiguous:
        head, layout = wire.REQUEST.pack(wire.PUT, id, key, piece.offset), b""
        if piece.size == source.size and target.matches(source):
            return head, source.tobytes()
    else:
        layout = piece.encode()
        head = wire.REQUEST.pack(wire.SCATTER, id, key, len(layout))
    front = wire.padded(len(layout))
    payload = np.empty(front + piece.nbytes, np.uint8).data
    payload[: len(layout)] = layout
    flat_read(source, start, np.ndarray(piece.size, target.dtype, payload, front))
    return head, payload


def pack_atomic(id: int, target: Place, update: Update) -> tuple[bytes, bytes]:
    op, code, operands, expected, old = update
    layout = target.layout
    size = 0 if operands is None else operands.nbytes
    key, fetch = target.region.key, old is not None
    head = wire.UPDATE.pack(wire.ATOMIC, id, key, op, code, fetch, layout.size, size)
    parts = layout.offsets(), operands, expected
    return head, b"".join([part.data for part in parts if part is not None])
