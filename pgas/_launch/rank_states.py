"""What the launcher knows of its ranks: who waits for whom, and who is to blame. No I/O."""

from __future__ import annotations

import signal
from collections.abc import Callable
from typing import Any

from .link import Failure, Message, Round

GRACE = 1.0
"""Seconds to wait for a cause once its echo is heard, and for ranks to notice a lost peer."""
SETTLE = 0.3
"""Seconds that the other ranks get to finish by themselves once the cause is known."""


class RankStates:
    """The ranks of one task. `send(rank, *message)` answers them."""

    def __init__(self, size: int, send: Callable[..., None]) -> None:
        self.size = size
        self.results: dict[int, Any] = {}
        self.failures: dict[int, Failure] = {}
        """In the order heard."""
        self.exited: set[int] = set()
        self.started = False
        """Whether all the ranks have met."""
        self._send = send
        self._rounds: dict[Round, dict[int, bytes]] = {}
        self._job = [0] * size
        """The job that each rank is in, or will join next."""
        self._inside: set[int] = set()
        self._bereaved: set[int] = set()
        """Ranks whose last job ended because another rank failed."""
        self._desertion: tuple[int, float, Failure] | None = None
        """The latest job that a rank quit before its end, when, and the first reason given."""
        self._first_failure_at = 0.0

    def hear(self, rank: int, message: Message, now: float) -> None:
        match message:
            case ("card", current, card):
                self._inside.add(rank)
                self._bereaved.discard(rank)
                self._rounds.setdefault(current, {})[rank] = card
            case ("left",):
                self._move_on(rank)
            case ("abandoned", fields):
                failure = Failure(*fields)
                if failure.echo:
                    self._bereaved.add(rank)
                else:
                    self._desert(failure, now)
                self._move_on(rank)
            case ("failed", fields):
                self._fail(Failure(*fields), now)
            case ("result", value):
                self.results[rank] = value
        self._settle_rounds(now)

    def hear_exit(self, rank: int, returncode: int, last_words: str, now: float) -> None:
        self.exited.add(rank)
        if returncode < 0:
            summary = f"was killed by {_signal_name(-returncode)}"
            self._fail(Failure(rank, 128 - returncode, summary, last_words), now)
        elif returncode > 0:
            self._fail(Failure(rank, returncode, f"exited with status {returncode}"), now)
        elif rank in self._inside:
            self._desert(Failure(rank, 0, "exited with status 0"), now)
        self._inside.discard(rank)
        self._settle_rounds(now)

    def reported(self, rank: int) -> bool:
        """Whether `rank` has finished its task, well or not."""
        return rank in self.results or rank in self.failures or rank in self.exited

    def awaited_by(self, rank: int) -> list[int]:
        """The ranks that keep `rank` from joining its job."""
        rounds = (cards for cards in self._rounds.values() if rank in cards)
        return [other for cards in rounds for other in range(self.size) if other not in cards]

    def cause(self) -> Failure | None:
        """The failure to report, as far as is known."""
        for failure in self.failures.values():
            if not failure.echo:
                return failure
        echo = next(iter(self.failures.values()), None)
        if self._desertion is None or not (echo or self._stranded()):
            return echo
        first = self._desertion[2]
        if not first.detail:
            first = first._replace(summary=first.summary + " while other ranks were in the job")
        return first._replace(status=echo.status if echo else first.status or 1)

    def doomed(self, now: float) -> bool:
        """Whether it is time to end the ranks that are still running."""
        if self._desertion and self._stranded() and now >= self._desertion[1] + GRACE:
            return True
        if not self.failures:
            return False
        only_echoes = all(failure.echo for failure in self.failures.values())
        return now >= self._first_failure_at + (GRACE if only_echoes else SETTLE)

    def _stranded(self) -> bool:
        """Whether any rank is still in a job that another has deserted."""
        deserted = self._desertion[0] if self._desertion else -1
        return any(self._job[rank] == deserted for rank in self._inside)

    def _move_on(self, rank: int) -> None:
        self._inside.discard(rank)
        self._job[rank] += 1

    def _desert(self, failure: Failure, now: float) -> None:
        job = self._job[failure.rank]
        if self._desertion is None or self._desertion[0] < job:
            self._desertion = (job, now, failure)

    def _fail(self, failure: Failure, now: float) -> None:
        if not self.failures:
            self._first_failure_at = now
        if failure.rank in self._bereaved and not failure.detail:
            failure = failure._replace(echo=True)  # It caught `RankFailed`, and then gave up.
        self.failures.setdefault(failure.rank, failure)

    def _settle_rounds(self, now: float) -> None:
        for current, cards in list(self._rounds.items()):
            missing = [rank for rank in range(self.size) if rank not in cards]
            lost = [rank for rank in missing if self.reported(rank) or self._job[rank] > current[0]]
            answer: Message
            if not missing:
                self.started = True
                answer = ("cards", current, [cards[rank] for rank in range(self.size)])
            elif lost:
                answer = ("refused", current, f"rank {lost[0]} ended before the job had started")
                if current == (self._job[lost[0]], 0):
                    self._fail(_absence(lost[0], min(cards)), now)
            else:
                continue
            del self._rounds[current]
            for rank in cards:
                self._send(rank, *answer)


def _absence(rank: int, waiter: int) -> Failure:
    return Failure(
        rank,
        1,
        f"exited without joining the job that rank {waiter} is waiting to start; "
        "every rank must call pgas.run or pgas.init, and equally often",
    )


def _signal_name(number: int) -> str:
    try:
        name = signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
    return f"{name} (signal {number})"
