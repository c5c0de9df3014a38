"""The collectives that only move values.

Labels go by routes with few messages, and small values inside them. That tells everyone which
values are large. Those follow as streams, into the arrays that the user will get.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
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
_RECEIVE_BODIES, _KEEP_BODIES = plan.RECEIVE_BODIES, plan.KEEP_BODIES
_AWAIT_BODIES = plan.AWAIT_BODIES

_BYTE = np.dtype(np.uint8)
_NO_BODIES: dict[int, memoryview] = {}


def movement(group: Group, name: str, root: int | None, count: int, wanted: int) -> Movement:
    """Of `count` items. Its value is the item `wanted`, or with -1 a list of all."""
    c: Movement = Movement.__new__(Movement)
    c.set_up(group, group.call(name, root))
    c.expect(count, wanted)
    return c


class Movement(Collective):
    def expect(self, count: int, wanted: int) -> None:
        self.parts = [b""] * count
        self.has_result = True
        self.then: Callable[[list[Any]], Any] | None = None
        """What makes the value from the list of items."""
        self.make_room: Callable[[list[Any]], list[Any] | None] | None = None
        """Given the items' shapes, it offers arrays in which those that are large may land."""
        self._wanted = wanted
        self._own: dict[int, memoryview] = _NO_BODIES
        """By index, the bodies that this member gives."""
        self._bodies: dict[int, memoryview] | None = None
        """Those that it has for its result, or to pass on. `None` if there are none to move."""
        self._has_labels = False
        self._out: Any = None
        self._whole: Any = None
        """An array that the items fill, until their shapes are known."""
        self._places: list[Any] | None = None
        """For each item, the array in which it has yet to land, or `None`."""

    def give(self, index: int, value: Any, cx: Completions) -> None:
        if self.group.here.observer is not None:
            value = self.group.here.observer.given(self, value, None)
        if values.is_small(value):
            self.parts[index] = values.encode(self.call.name, value)
            return
        if self._own is _NO_BODIES:
            self._own = {}
        # To wait for the peers, as a blocking source would have it, could deadlock.
        self.parts[index] = values.encode(self.call.name, value, self._own, index, not cx._blocking)
        if index in self._own and raw.is_array(value) and not cx._blocking:
            self.borrows = True

    def deliver_into(self, out: Any, array: Any) -> None:
        """Have the one item end in `out`, which is `array`; with `None`, it is there already."""
        self._out, self._places = out, [array]
        if self.group.here.observer is not None:
            self.group.here.observer.given(self, None, array)

    def deliver_pieces(self, out: Any) -> None:
        """Have all items end in `out`: a list of arrays, or one array that they fill."""
        name, count = self.call.name, len(self.parts)
        self._out = out
        if self.group.here.observer is not None:
            self.group.here.observer.given(self, None, out)
        if not isinstance(out, (list, tuple)):
            self._whole = values.checked_out(name, out)
            if not raw.ndim(self._whole):
                raise ValueError(f"{name} fills out along its first axis, but it has no axes")
            return
        self._places = [values.checked_out(name, place) for place in out]
        if len(out) != count:
            raise ValueError(
                f"{name} needs an array in out for each of {count} ranks, but got {len(out)}"
            )

    def step(self, action: int, peer: int, argument: Any) -> bool:
        indices: tuple[int, ...] = argument
        if action >= _SEND_BODIES and not self._has_bodies():
            self._next = len(self.call.steps) - 1  # The rest are all about bodies.
            return True
        if action == _GIVE:
            if len(indices) == 1:
                self.post(peer, self.parts[indices[0]])
            else:
                self.post(peer, dumps([self.parts[index] for index in indices], 2))
        elif action == _TAKE:
            payload = self.take(peer)
            if payload is None:
                return False
            if len(indices) == 1:
                self.parts[indices[0]] = payload
            else:
                for index, label in zip(indices, loads(payload), strict=True):
                    self.parts[index] = label
        elif action == _ARRANGE:
            self.parts = [self.parts[index] for index in indices]
        elif action == _AWAIT_BODIES:
            return self._streams is None or not self._streams.unfinished
        elif action == _KEEP_BODIES and self._streams is not None and self._streams.unsent:
            return False  # The peers should get theirs while this member copies its own.
        else:
            for index in indices:
                self._move_body(action, peer, index)
        return True

    def _has_bodies(self) -> bool:
        """For when all the labels have come."""
        if not self._has_labels:
            self._has_labels = True
            found = len(self._own) > 0
            for label in self.parts:
                found = found or values.body_size(label) > 0
            if found:
                self._bodies = {}
                if self._whole is not None:
                    self._cut_early()
                elif self.make_room is not None:
                    self._places = self.make_room([values.shape_in(part) for part in self.parts])
                if self._places is not None and self.borrows:
                    self._copy_endangered(self._places)
        return self._bodies is not None

    def _cut_early(self) -> None:
        shapes = [values.shape_in(label) for label in self.parts]
        if None not in shapes:
            with suppress(ValueError):  # `result` raises it, once the peers have been served.
                self._places = values.cut(self.call.name, self._whole, shapes)

    def _copy_endangered(self, places: list[Any]) -> None:
        """An `out` may overlap what this member has yet to send."""
        kept = self.group.me if self._wanted < 0 else self._wanted
        for index, body in self._own.items():
            source = np.asarray(body)
            for position in range(len(places)):
                place = places[position]
                if place is None or not raw.overlap(source, place):
                    continue
                if not (index == position == kept and source.ctypes.data == place.ctypes.data):
                    self._own[index] = source.copy().data
                    break

    def _move_body(self, action: int, peer: int, index: int) -> None:
        assert self._bodies is not None
        if action == _RECEIVE_BODIES:
            size = values.body_size(self.parts[index])
            if size:
                early = self.streams().early(peer)
                self.streams().receive(peer, self._place(index, size, early))
            return
        body = self._own.get(index)
        if body is None and action == _RELAY_BODIES:
            body = self._bodies.get(index)
        if body is None:
            return
        if action == _SEND_BODIES or action == _RELAY_BODIES:  # noqa: SIM109
            self.streams().send(peer, body)
        else:
            self._keep(index, body)

    def _keep(self, index: int, body: memoryview) -> None:
        if self._places is None or self._places[index] is not None:
            raw.copy(self._place(index, len(body), None), body)

    def _place(self, index: int, size: int, early: memoryview | None) -> memoryview:
        assert self._bodies is not None
        if self._places is not None and values.is_body_of(self.parts[index], self._places[index]):
            place = as_bytes(self._places[index])
            self._places[index] = None
        else:
            place = raw.empty(size, _BYTE).data if early is None else early
        self._bodies[index] = place
        return place

    def routine(self) -> Routine:
        """The body of a broadcast among three or more nodes."""
        if not self._has_bodies():
            return iter(())
        if self._own:
            body = self._own[0]
            self._keep(0, body)
        else:
            body = self._place(0, values.body_size(self.parts[0]), None)
        group = self.group
        return streams.spread(self.streams(), group.plan, group.me, self.call.root or 0, body)

    def item(self, index: int) -> Any:
        body = None if self._bodies is None else self._bodies.get(index)
        return values.decode(self.parts[index], body)

    def is_plain(self) -> bool:
        if self._wanted >= 0:
            return values.is_plain(self.parts[self._wanted])
        for label in self.parts:
            if not values.is_plain(label):
                return False
        return self.then is None

    def result(self) -> Any:
        if self._out is not None:
            self._fill_out()
            return self._out
        if self._wanted >= 0:
            return self.item(self._wanted)
        items = [None] * len(self.parts)
        for index in range(len(items)):
            items[index] = self.item(index)
        return items if self.then is None else self.then(items)

    def _fill_out(self) -> None:
        if self._places is None:
            if values.land_each(self.parts, self._whole):
                return
            shapes = [self._shape(index) for index in range(len(self.parts))]
            self._places = values.cut(self.call.name, self._whole, shapes)
        for index in range(len(self._places)):
            place = self._places[index]
            if place is not None and not values.land(self.parts[index], place):
                values.store(self.call.name, self.item(index), place)

    def _shape(self, index: int) -> tuple[int, ...]:
        shape = values.shape_in(self.parts[index])
        return np.asarray(self.item(index)).shape if shape is None else shape
