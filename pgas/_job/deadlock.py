"""Finds out that no rank can go on, and ends the job or says so.

Rank 0 looks at itself twice a second. Only while it stands still does it ask the others to LOOK.
Once nothing has changed anywhere for long enough, two more waves make the proof:

- DRAIN: each rank notes its traffic, and answers when all its messages have been received.
- CONFIRM: each says that it has no work, and that its traffic is still the same.

So each rank, when it confirmed, had all that was ever sent to it or posted in a slot. It could be
woken only by what another did after confirming, and none can be the first to do anything. Locks
need no more: a turn is announced by a message. Nor do direct puts, which only an `until` can see.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

import trio

from .._async import future, job
from .._async.future import Future
from .._async.persona import this_thread
from .._async.progress import until
from .._comm.engine import Engine
from .._errors import DeadlockError
from .._ops import quiescence
from .standstill import Inspector
from .waves import Waves

LOOK_INTERVAL = 0.5
FAIL_AFTER = 3.0
"""Seconds of standstill before a deadlock ends the job. Mismatches are found well within them."""
REPORT_AFTER = 30.0
"""Seconds of standstill before one that cannot be proved is printed."""

_LOOK, _DRAIN, _CONFIRM, _GIVE_UP = range(4)
_MOST_SHOWN = 16


class _Answer(NamedTuple):
    """That of a rank which stands still. Any other answers None."""

    rank: int
    activity: int
    waits: int
    unseen: list[str]
    open_calls: int
    whereabouts: str


class DeadlockDetector:
    """Its private methods need the engine's lock."""

    def __init__(self, here: Engine) -> None:
        self._here = here
        self._persona = this_thread().home
        self._waves = Waves(here, self._answer)
        self._idle: set[trio.lowlevel.Task] = set()
        self._inspector = Inspector(here, self._idle)
        self._traffic: list[int] = []
        # The rest is rank 0's.
        self._own_activity = -1
        self._state: list[tuple[int, int, int]] = []
        self._since = 0.0
        self._next_proof = 0.0
        self._spoiled = 0
        """How many proofs have met some movement, in this standstill."""
        self._reported = self._hushed = self._is_holding_rounds = False
        self._proof: Future[None] | None = None
        if here.rank == 0:
            with here.lock:
                self._later(self._look_at_self)

    @contextmanager
    def idle(self) -> Iterator[None]:
        """During the body, the calling trio task is never reported, and can end no other's wait.

        The rank must keep up user-level progress, or no deadlock is found.
        """
        task = trio.lowlevel.current_task()
        self._idle.add(task)
        try:
            yield
        finally:
            self._idle.discard(task)

    # For the rounds of `quiesce`, which go on for as long as any call is unfinished.

    async def between_rounds(self) -> None:
        """Hold up the next round, and with it every rank's traffic, while a proof is made."""
        if self._proof is not None:
            self._is_holding_rounds = True
            await self._proof

    async def hush(self) -> None:
        """Have no wave out, until `resume`: the next round may be the job's last."""
        self._hushed = True
        if self._waves.conclude is not None:
            await until(lambda: self._waves.conclude is None)

    def resume(self) -> None:
        self._hushed = False

    # On every rank.

    def _when_waiting(self, step: Callable[[], None]) -> None:
        """Take `step` in the job's thread's next user-level pass. One that computes makes none."""
        self._persona._post(self._take, step)

    def _take(self, step: Callable[[], None]) -> None:
        if self._here.open and self._here.failure is None:
            self._here.commit(step)

    def _answer(self, question: int, reply: Callable[[Any], None]) -> None:
        if question == _DRAIN:
            self._traffic = self._inspector.traffic()
            self._waves.drain(partial(reply, None))
        elif question == _GIVE_UP:
            self._when_waiting(partial(self._give_up, reply))
        else:
            self._when_waiting(lambda: reply(self._look(question == _CONFIRM)))

    def _give_up(self, reply: Callable[[Any], None]) -> None:
        if answers := _standing_still([self._look(True)]):
            self._here.fail(_deadlock(answers))
        reply(None)

    def _look(self, confirming: bool) -> tuple[Any, ...] | None:
        here, inspector = self._here, self._inspector
        found = inspector.look()
        if found is None:
            return None
        if confirming and (
            found.in_rounds or inspector.has_work() or inspector.traffic() != self._traffic
        ):
            return None
        begun, ended = quiescence.calls(here)
        text = _whereabouts() if confirming and found.waits else ""
        return here.rank, inspector.activity(), found.waits, found.unseen, begun - ended, text

    # On rank 0.

    def _later(self, step: Callable[[], None]) -> None:
        self._here.after(LOOK_INTERVAL, partial(self._when_waiting, step))

    def _ask(self, question: int, conclude: Callable[[list[Any]], None]) -> None:
        if self._hushed:
            self._start_over()
        else:
            self._waves.ask(question, conclude)

    def _start_over(self) -> None:
        self._state = []
        self._go_on()

    def _go_on(self) -> None:
        if self._proof is not None:
            self._proof._done(None)
        self._proof, self._is_holding_rounds = None, False
        self._later(self._look_at_self)

    def _look_at_self(self) -> None:
        inspector = self._inspector
        # The counters first, since they spare a busy rank the walk through its tasks.
        is_still = inspector.activity() == self._own_activity and inspector.look() is not None
        self._own_activity = inspector.activity()
        if is_still:
            self._ask(_LOOK, self._after_looking)
        else:
            self._start_over()

    def _after_looking(self, replies: list[Any]) -> None:
        answers = _standing_still(replies)
        if not answers:
            self._start_over()
            return
        now = monotonic()
        if _state(answers) != self._state:
            self._state, self._since, self._next_proof = _state(answers), now, now + FAIL_AFTER
            self._spoiled = 0
        is_provable = now >= self._next_proof and not any(answer.unseen for answer in answers)
        if is_provable or self._is_time_to_report():
            self._proof = future.pending(self._persona, "")
            drain = partial(self._ask, _DRAIN, lambda _: self._ask(_CONFIRM, self._conclude))
            # Time for every rank to reach the round of `quiesce`, if any, that is being held up.
            self._here.after(min(LOOK_INTERVAL / 4 * (1 + self._spoiled) ** 3, 1.0), drain)
        else:
            self._go_on()

    def _is_time_to_report(self) -> bool:
        return not self._reported and monotonic() - self._since >= REPORT_AFTER

    def _conclude(self, replies: list[Any]) -> None:
        answers = _standing_still(replies)
        rounds_would_end = self._is_holding_rounds and not sum(a.open_calls for a in answers)
        if _state(answers) != self._state or rounds_would_end:
            self._spoiled += 1
            self._go_on()
        elif not any(answer.unseen for answer in answers):
            if job.interceptor and not answers[0].waits:
                # In a pool a failure ends only its own rank's work, and this one has none.
                self._ask(_GIVE_UP, lambda _: self._start_over())
            else:
                self._here.fail(_deadlock(answers))
                self._start_over()  # A pool's job outlives the failure.
        else:
            if self._is_time_to_report():
                self._reported = True
                _print_report(monotonic() - self._since, answers)
            self._next_proof = monotonic() + FAIL_AFTER
            self._go_on()


def _whereabouts() -> str:
    from .tracebacks import trim, whereabouts  # Most jobs never need them.

    return trim(whereabouts())


def _standing_still(replies: list[Any]) -> list[_Answer]:
    """The answers by rank; or none, if any rank moves or all are idle."""
    answers = [] if None in replies else sorted(_Answer(*reply) for reply in replies)
    return answers if any(answer.waits for answer in answers) else []


def _state(answers: list[_Answer]) -> list[tuple[int, int, int]]:
    return [(answer.rank, answer.activity, answer.waits) for answer in answers]


def _deadlock(answers: list[_Answer]) -> DeadlockError:
    headline = "every rank waits, nothing is in flight, and nothing else can end a wait"
    return DeadlockError(f"{headline}\n{_report(answers)}")


def _report(answers: list[_Answer]) -> str:
    ranks_by_text: dict[str, list[int]] = {}
    for answer in answers:
        if answer.waits:
            text = answer.whereabouts
            if answer.unseen:
                text += f"a wait could still be ended by {', '.join(sorted(set(answer.unseen)))}"
            ranks_by_text.setdefault(text, []).append(answer.rank)
    lines = []
    for text, ranks in list(ranks_by_text.items())[:_MOST_SHOWN]:
        lines.append(f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks))}:")
        lines += ["  " + line for line in text.splitlines()]
    if others := sum(map(len, list(ranks_by_text.values())[_MOST_SHOWN:])):
        lines.append(f"... and {others} more ranks")
    return "\n".join(lines)


def _print_report(seconds: float, answers: list[_Answer]) -> None:
    headline = f"pgas: every rank has waited for {seconds:.0f} s, and the job may be deadlocked"
    with suppress(OSError, ValueError):  # A closed stream is no reason to end the job.
        print(f"{headline}\n{_report(answers)}", file=sys.stderr, flush=True)
