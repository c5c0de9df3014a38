"""One operation that is made of several transfers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

from .._async.completions import Completions
from .._async.future import Completion
from .._comm import initiator
from .._comm.engine import Engine


class Joint:
    """Tells `completion` of each event once every transfer has had it. Safe from any thread.

    `finish` makes the operation's value from those of the transfers. It runs within the last one's
    completion, so a flush or a barrier waits for it too; and so it may only move data.
    """

    def __init__(self, completion: Completion, finish: Callable[[list[Any]], Any]) -> None:
        self.completion = completion
        self._finish = finish
        self._values: list[Any] = []
        self._error: BaseException | None = None
        self._freed, self._ended = count(1), count(1)  # `next` is atomic, where += may not be.

    def start(
        self,
        here: Engine,
        transfers: Sequence[Any],
        cx: Completions,
        start: Callable[..., Any] = initiator.start,
    ) -> Any:
        """Returns what the user's call returns. Only the first transfer can still be refused."""
        if not transfers:
            result = self.completion._begin()
            self.completion._done(self._finish([]), True)
            return result
        self._values = [None] * len(transfers)
        # Each rank begins with the next, so that they do not all contend for one owner at once.
        first = sum([transfer.region.rank <= here.rank for transfer in transfers])
        order = (*range(first, len(transfers)), *range(first))
        shares = [_Share(self, index, begins=index == order[0]) for index in range(len(order))]
        results = [start(here, transfers[index], cx, shares[index]) for index in order]
        return results[0]

    def free_one(self, in_call: bool) -> None:
        if next(self._freed) == len(self._values):
            self.completion._source_done(in_call)

    def end_one(self, index: int, value: Any, error: BaseException | None, in_call: bool) -> None:
        self._values[index] = value
        if error is not None:
            self._error = error
        if next(self._ended) < len(self._values):
            return
        if self._error is None:
            try:
                value = self._finish(self._values)
            except (
                UnicodeDecodeError,
                OverflowError,
            ) as refusal:  # Strings and times may not cast.
                self._error = refusal
        if self._error is None:
            self.completion._done(value, in_call)
        else:
            self.completion._failed(self._error)


class _Share(Completion):
    """The completion of one of the transfers."""

    def __init__(self, joint: Joint, index: int, begins: bool) -> None:
        self._persona, self._call = joint.completion._persona, joint.completion._call
        self._joint, self._index, self._begins = joint, index, begins
        self._is_free = False

    def _begin(self) -> Any:
        return self._joint.completion._begin() if self._begins else None

    def _source_done(self, in_call: bool = False) -> None:
        if not self._is_free:
            self._is_free = True
            self._joint.free_one(in_call)

    def _done(self, value: Any = None, in_call: bool = False) -> None:
        self._source_done(in_call)
        self._joint.end_one(self._index, value, None, in_call)

    def _failed(self, error: BaseException) -> None:
        self._source_done()
        self._joint.end_one(self._index, None, error, False)
