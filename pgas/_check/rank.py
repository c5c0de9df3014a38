"""What the parts of one rank's checker share: its knowledge, its messages and its verdict."""

from __future__ import annotations

import itertools
import marshal
import os
import random
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import trio

from .._async import passes
from .._comm import wire
from .._comm.engine import Engine
from .._errors import RaceError
from .._frames import LIBRARY
from .clocks import Knowledge

_KIND = 128
_HEAD = wire.KIND.pack(_KIND)
_NOT_THE_PROGRAM = (*LIBRARY, *[os.path.dirname(m.__file__ or "") + os.sep for m in (np, trio)])


class Rank:
    def __init__(self, engine: Engine, seed: int) -> None:
        self.engine = engine
        self.me = engine.rank
        self.seed = seed
        self.random = random.Random(f"{seed} {engine.rank}")
        self.knowledge = Knowledge(engine.rank)
        self.closed = False
        self.on_race: Callable[[BaseException], None] = engine.fail
        self._handlers: dict[str, Callable[..., Any]] = {}
        self._questions = itertools.count()
        self._answers: dict[int, Any] = {}
        engine.handle(_KIND, self._on_message)
        self.handle(self._on_question, self._on_answer)

    def is_active(self) -> bool:
        return not self.closed and self.engine.failure is None

    def where(self) -> str:
        """Such as "on rank 1 (halo.py:17)": the innermost line of the program on this stack."""
        frame: Any = sys._getframe(1)
        while frame is not None and frame.f_code.co_filename.startswith(_NOT_THE_PROGRAM):
            frame = frame.f_back
        if frame is None:
            return f"on rank {self.me}"
        return f"on rank {self.me} ({os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno})"

    def report(self, race: str) -> None:
        self.on_race(RaceError(f"{race} (found by --check --seed {self.seed})"))

    def raise_failure(self) -> None:
        """So that a race that the caller has just caused is raised at the caller's line."""
        if isinstance(self.engine.failure, RaceError):
            raise self.engine.failure.with_traceback(None)

    # Messages. All take lane 0, and so keep their order among themselves and with calls.

    def handle(self, *handlers: Callable[..., Any]) -> None:
        """Have `send(peer, name, ...)` run the handler `_on_name(sender, ...)`, under the lock."""
        self._handlers.update({each.__name__.removeprefix("_on_"): each for each in handlers})

    def send(self, peer: int, *message: Any) -> None:
        """Needs the lock."""
        self.engine.endpoint(peer).post(_HEAD, marshal.dumps(message))

    def ask(self, peer: int, *message: Any) -> Any:
        """As `send`, but waits for what the handler returns. Not under the lock."""
        number = next(self._questions)
        with self.engine.lock:
            if peer == self.me:
                return self._handlers[message[0]](peer, *message[1:])
            self.send(peer, "question", number, *message)
        passes.block(lambda: number in self._answers)
        return self._answers.pop(number)

    def _on_message(self, peer: int, head: bytes, body: wire.Payload | None = None) -> None:
        name, *arguments = marshal.loads(head[1:] if body is None else body)
        self._handlers[name](peer, *arguments)

    def _on_question(self, peer: int, number: int, name: str, *arguments: Any) -> None:
        self.send(peer, "answer", number, self._handlers[name](peer, *arguments))

    def _on_answer(self, peer: int, number: int, answer: Any) -> None:
        self._answers[number] = answer
