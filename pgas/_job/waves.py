"""Questions that rank 0 puts to every rank, down a binary tree, and whose answers come back up it.

These messages go straight to the channels. So they are in no counter, and no fence holds them.
"""

from __future__ import annotations

import marshal
from collections.abc import Callable
from typing import Any

from .._comm import wire
from .._comm.engine import Engine
from .._comm.loopback import nothing
from .._comm.wire import Malformed, Payload

_QUESTION, _ANSWERS, _MARK, _MARKED = range(wire.FIRST_FREE + 192, wire.FIRST_FREE + 196)
"""A question's number follows in one byte, and answers as a marshalled list."""

Answer = Callable[[int, Callable[[Any], None]], None]
"""Gets a question, and what to call with this rank's answer, then or later."""


class Waves:
    """One wave at a time. Everything here needs the engine's lock."""

    def __init__(self, here: Engine, answer: Answer) -> None:
        self._here = here
        self._answer = answer
        self._children = range(2 * here.rank + 1, min(2 * here.rank + 3, here.size))
        self._question = self._silent = self._marks = 0
        self._answers: list[Any] = []
        self._drained = nothing
        self._sent_when_drained: dict[int, int] = {}
        self.conclude: Callable[[list[Any]], None] | None = None
        """On rank 0, while a wave is out: what gets its answers."""
        here.handle(_QUESTION, lambda _, head: self._pass_down(head[1]))
        here.handle(_ANSWERS, self._on_answers)
        here.handle(_MARK, lambda peer, _: self._send(peer, _MARKED))
        here.handle(_MARKED, self._on_marked)

    def ask(self, question: int, conclude: Callable[[list[Any]], None]) -> None:
        """On rank 0. The answers come in no order."""
        self.conclude = conclude
        self._pass_down(question)

    def _pass_down(self, question: int) -> None:
        self._question, self._answers, self._silent = question, [], len(self._children)
        for child in self._children:
            self._send(child, _QUESTION, bytes([question]))
        if not self._silent:
            self._answer(question, self._pass_up)

    def _on_answers(self, peer: int, head: bytes, body: Payload | None = None) -> None:
        if not self._silent:
            raise Malformed(f"rank {peer} answered a question that nothing asked")
        self._answers += marshal.loads(head[1:] if body is None else body)
        self._silent -= 1
        if not self._silent:
            self._answer(self._question, self._pass_up)

    def _pass_up(self, own: Any) -> None:
        answers, self._answers = [own, *self._answers], []
        conclude, self.conclude = self.conclude, None
        if conclude is None:
            self._send((self._here.rank - 1) // 2, _ANSWERS, marshal.dumps(answers))
        else:
            conclude(answers)

    def drain(self, done: Callable[[], None]) -> None:
        """Call `done` once all that this rank has sent so far has been received.

        A lane keeps its order, so a mark that has come to its end has nothing before it.
        """
        self._drained, self._marks = done, 1
        for endpoint in self._here.endpoints():
            if endpoint.messages_sent > self._sent_when_drained.get(endpoint.rank, 0):
                self._sent_when_drained[endpoint.rank] = endpoint.messages_sent
                self._marks += endpoint.lanes
                for lane in range(endpoint.lanes):
                    endpoint.channel(lane).send(wire.KIND.pack(_MARK))
        self._on_marked(self._here.rank, b"")

    def _on_marked(self, peer: int, head: bytes) -> None:
        self._marks -= 1
        if not self._marks:
            self._drained()

    def _send(self, peer: int, kind: int, payload: bytes = b"") -> None:
        channel = self._here.endpoint(peer).channel(0)
        if len(payload) <= wire.INLINE:
            channel.send(wire.KIND.pack(kind) + payload)
        else:
            channel.send_body(wire.KIND.pack(kind), memoryview(payload), nothing)
