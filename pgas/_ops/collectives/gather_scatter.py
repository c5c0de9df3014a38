"""The collectives that only move values.

Labels go by routes with few messages, and small values inside them. That tells everyone which
values are large. Those follow as streams, into the arrays that the user will get.
"""

from __future__ import annotations

from collections.abc import Callable
from marshal import dumps, loads
from typing import Any

import numpy as np

from pgas_transports import raw
from pgas_transports.copy_engine import as_bytes

from ..._async.completions import Completions
from . import plan, streams, values
from .collective import Collective, Group, Routine

_GIVE, _TAKE, _ARRANGE = plan.GIVE, plan.TAKE, plan.ARRANGE
_SEND_BODIES, _RELAY_BODIES = plan.SEND_BODIES, plan.RELAY_BODIES
_RECEIVE_BODIES, _AWAIT_BODIES = plan.RECEIVE_BODIES, plan.AWAIT_BODIES

_BYTE = np.dtype(np.uint8)


def movement(group: Group, name: str, root: int | None, count: int, wanted: int) -> Movement:
    """Of `count` items. Its value is the item `wanted`, or with -1 a list of all."""
    c: Movement = Movement.__new__(Movement)
    c.set_up(group, group.call(name, root))
    c.parts = [b""] * count
    c.has_result = True
    c.then = c._out = c._into = c._own = c._bodies = None
    c._wanted = wanted
    c._landed = False
    return c


class Movement(Collective):
    then: Callable[[list[Any]], Any] | None
    """What makes the value from the list of items."""
    _wanted: int
    _own: dict[int, memoryview] | None
    """By index, the bodies that this member gives."""
    _bodies: dict[int, memoryview] | None
    """Those that it has for its result, or to pass on."""
    _out: Any
    _into: Any
    _landed: bool

    def give(self, index: int, value: Any, cx: Completions) -> None:
        # To wait for the peers, as a blocking source would have it, could deadlock.
        bodies: list[memoryview] = []
        self.parts[index] = values.encode(self.call.name, value, bodies, not cx._blocking)
        if bodies:
            self._own = self._own or {}
            self._own[index] = bodies[0]
            self.borrows = self.borrows or (raw.is_array(value) and not cx._blocking)

    def deliver_into(self, out: Any, array: Any, is_there: bool) -> None:
        """Have the one item end in `out`, which is `array`, unless it is there already."""
        self._out, self._into, self._landed = out, array, is_there

    def step(self, action: int, peer: int, argument: Any) -> bool:
        indices: tuple[int, ...] = argument
        if action == _GIVE:
            labels = [self.parts[index] for index in indices]
            self.post(peer, labels[0] if len(labels) == 1 else dumps(labels, 2))
        elif action == _TAKE:
            payload = self.take(peer)
            if payload is None:
                return False
            labels = [payload] if len(indices) == 1 else loads(payload)
            for position in range(len(indices)):
                self.parts[indices[position]] = labels[position]
        elif action == _ARRANGE:
            self.parts = [self.parts[index] for index in indices]
        elif action == _AWAIT_BODIES:
            return self._streams is None or not self._streams.unfinished
        else:
            for index in indices:
                self._move_body(action, peer, index)
        return True

    def _move_body(self, action: int, peer: int, index: int) -> None:
        if action == _RECEIVE_BODIES:
            size = values.body_size(self.parts[index])
            if size:
                self.streams().receive(peer, self._place(index, size))
            return
        held = self._bodies if action == _RELAY_BODIES else self._own
        body = None if held is None else held.get(index)
        if body is None:
            return
        if action == _SEND_BODIES or action == _RELAY_BODIES:  # noqa: SIM109
            self.streams().send(peer, body)
        else:
            self._keep(index, body)

    def _keep(self, index: int, body: memoryview) -> None:
        if not self._landed:
            raw.copy(self._place(index, len(body)), body)

    def _place(self, index: int, size: int) -> memoryview:
        # An `out` may overlap what this member is still sending.
        into: Any = self._into if self._own is None else None
        self._landed = into is not None and values.is_body_of(self.parts[index], into)
        place = as_bytes(into) if self._landed else raw.empty(size, _BYTE).data
        self._bodies = self._bodies or {}
        self._bodies[index] = place
        return place

    def routine(self) -> Routine:
        """The body of a broadcast among three or more nodes."""
        size = values.body_size(self.parts[0])
        if not size:
            return iter(())
        if self._own is None:
            body = self._place(0, size)
        else:
            body = self._own[0]
            self._keep(0, body)
        group = self.group
        return streams.spread(self.streams(), group.plan, group.me, self.call.terms.root or 0, body)

    def _item(self, index: int) -> Any:
        body = None if self._bodies is None else self._bodies.get(index)
        return values.decode(self.parts[index], body)

    def result(self) -> Any:
        if self._landed:
            return self._out
        if self._wanted >= 0:
            return values.store(self.call.name, self._item(self._wanted), self._out)
        items = [self._item(index) for index in range(len(self.parts))]
        return items if self.then is None else self.then(items)
