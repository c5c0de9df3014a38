"""Runs a rank's collectives: starts them, hands them their messages, and concludes them."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Final

import numpy as np

from ..._async import job
from ..._async.future import Completion
from ..._comm.engine import Engine
from ..._comm.loopback import nothing
from ..._comm.poller import Placement
from ..._comm.registry import Unconstructed
from ..._comm.wire import Payload
from .board import BOARD, Board
from .calls import LEAVING_SIGNATURE
from .collective import Collective
from .group import WORLD, Group
from .messages import BODY, HEADER, POST, READY, RETIRED, STALLED
from .mismatch import Referee

Message = tuple[int, int, int, Payload]
"""A kind, a signature, the sender's team rank, and a payload."""

_STALL: Final = 0.4
"""How many seconds a collective waits, at least, before it asks whether its peers agree."""
_MOST_RETIRED: Final = 256
"""How many destroyed teams are remembered, for the sake of messages that arrive late."""


class Exchange:
    """Everything here needs the engine's lock, unless it takes it."""

    def __init__(self, here: Engine) -> None:
        self.here = here
        self.engine = engine = here
        self.founding: tuple[Any, ...] = ()
        self._timed = False
        self.groups: dict[int, Group] = {}
        self.early: dict[tuple[int, int], list[Message]] = {}
        """By team id and number, the messages for collectives that have not started here."""
        self.followers: dict[tuple[int, int], list[Callable[[], None]]] = {}
        """Likewise, what to call once a collective has ended here."""
        self.unfinished = 0
        self.surplus = 0
        """Posts sent, less those received, leaving's own aside: in sum, those in flight."""
        self._retired: deque[int] = deque()
        self._farewells: Counter[int] = Counter()
        self._unreleased: dict[int, Board] = {}
        self.referee = Referee(self)
        for kind in POST, READY, STALLED:
            engine.handle(kind, self._on_message)
        engine.handle(BODY, self._on_message, self._place)
        engine.handlers[RETIRED] = lambda _, head: self._farewell(HEADER.unpack(head)[1])
        here.abort_hooks.append(self._abort)
        self.world = self.founding_group(WORLD, "the world team", range(here.size))

    # Teams.

    def reserve_board(self) -> int | None:
        offset: int | None = self.here.space.reserve(BOARD)
        return offset

    def founding_group(self, id: int, name: str, ranks: Sequence[int]) -> Group:
        """A group made as the job opens, when every rank's reservations are still the same."""
        return self.new_group(id, name, ranks, [self.reserve_board()] * len(ranks))

    def new_group(
        self, id: int, name: str, ranks: Sequence[int], offsets: Sequence[int | None]
    ) -> Group:
        with self.engine.lock:
            group = self.groups[id] = Group(self.here, id, name, ranks, offsets)
            self.referee.admit(group)
        return group

    def end_group(self, group: Group) -> None:
        """Start no more collectives on `group`, and let go of it once its last has finished."""
        with self.engine.lock:
            group.ended = True
            self.referee.refuse_early(group)
            if not group.active:
                self._retire(group)

    def _retire(self, group: Group) -> None:
        self._retired.append(group.id)
        if len(self._retired) > _MOST_RETIRED:
            del self.groups[self._retired.popleft()]
        if group.board:
            self._unreleased[group.id], group.board = group.board, None
            for mate in group.plan.mates:
                self.send(group, mate, RETIRED)

    def _farewell(self, id: int) -> None:
        self._farewells[id] += 1
        board = self._unreleased.get(id)
        if board and self._farewells[id] == len(board.heaps):
            del self._unreleased[id], self._farewells[id]
            for offset in board.reserved:
                self.here.space.release(offset)

    def send(
        self,
        group: Group,
        peer: int,
        kind: int,
        number: int = 0,
        signature: int = 0,
        text: str = "",
    ) -> None:
        header = HEADER.pack(kind, group.id, number, signature, group.me)
        self.engine.endpoint(group.ranks[peer]).post(header, text.encode(errors="replace"))

    def close(self) -> None:
        """The job is over. Takes no lock, which in a forked child might never be released."""
        for group in self.groups.values():
            group.ended = True
            group.board = None
        self.engine.watches.clear()
        self._unreleased.clear()

    def _abort(self, error: BaseException) -> None:
        for group in self.groups.values():
            for c in group.active.values():
                self.here.master._post(c.sink._fail, error)

    # A collective's life.

    def start(self, c: Collective) -> None:
        group, number = c.group, c.number
        group.started = number + 1
        group.active[number] = c
        self.unfinished += 1
        if group.broken and group.fails(number):
            self.fail(c, self.referee.report(group))
        try:
            if self.early:
                for message in self.early.pop((group.id, number), ()):
                    c.deliver(*message)
            c.resume()
        except BaseException as error:  # The other members can no longer be served.
            job.current().fail(error)
            raise
        if self.unfinished and not self._timed:
            self._timed = True
            self.engine.after(_STALL, self._watch)

    def finish(self, c: Collective, make: Callable[[], Any] | None) -> None:
        if make is None:
            c.sink._done(None)
        else:
            self.here.master._post(self.conclude, (c.sink, make))
        self._forget(c)

    def fail(self, c: Collective, error: BaseException) -> None:
        board = c.group.board
        if board and c in board.queue:
            board.queue.remove(c)
        self.here.master._post(c.sink._fail, error)
        self._forget(c)

    def _forget(self, c: Collective) -> None:
        c.close()
        group = c.group
        del group.active[c.number]
        group.finished.append((c.number, c.call, c.site))
        self.unfinished -= 1
        if self.followers:
            for follower in self.followers.pop((group.id, c.number), ()):
                self.engine.soon(follower)
        if group.ended and not group.active:
            self._retire(group)

    def conclude(self, ending: tuple[Completion, Callable[[], Any]]) -> None:
        """On the master persona, without the lock: give a sink the outcome of a function."""
        sink, make = ending
        try:
            value = make()
        except Unconstructed as missing:
            retry = partial(self.here.master._post, self.conclude, ending)
            self.here.registry.defer(missing.name, retry)
        except Exception as error:
            sink._fail(error)
        else:
            sink._succeed(value)

    def follow(self, id: int, number: int, callback: Callable[[], None]) -> None:
        """Call `callback`, under the lock, once that collective has ended here."""
        with self.engine.lock:
            group = self.groups.get(id)
            if (
                group
                and (number < group.started or group.fails(number))
                and number not in group.active
            ):
                callback()
            else:
                self.followers.setdefault((id, number), []).append(callback)

    # Progress.

    def _watch(self) -> None:
        self._timed = bool(self.unfinished)
        if self.unfinished:
            self.referee.probe_stalled()
            self.engine.after(_STALL, self._watch)

    def _on_message(self, _: int, head: bytes, body: Payload | None = None) -> None:
        payload = head[HEADER.size :] if body is None else body
        kind, id, number, signature, peer = HEADER.unpack_from(head)
        if kind == POST and signature != LEAVING_SIGNATURE:
            self.surplus -= 1
        group = self.groups.get(id)
        if group and (c := group.active.get(number)):
            c.deliver(kind, signature, peer, payload)
            c.resume()
        elif group and (number < group.started or group.ended or group.fails(number)):
            self.referee.judge(group, number, (kind, signature, peer, payload))
        else:
            self.early.setdefault((id, number), []).append((kind, signature, peer, payload))

    def _place(self, _: int, head: bytes, nbytes: int) -> Placement:
        _, id, number, _, peer = HEADER.unpack(head)
        if (group := self.groups.get(id)) and (c := group.active.get(number)):
            return c.streams.place(peer, nbytes)
        return np.empty(nbytes, np.uint8).data, nothing  # It has failed.
