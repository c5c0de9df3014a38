"""The launcher's own signals."""

from __future__ import annotations

import os
import signal

ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_NOTED = (*ENDING, signal.SIGUSR1, signal.SIGUSR2, signal.SIGTSTP)
TIME_TO_CLOSE = 5
"""Seconds for the launcher to end the ranks and pass on their output."""


class Signals:
    """Notes the signals that the launcher gets, for its loop to act on between two steps."""

    def __init__(self) -> None:
        self.pending: list[int] = []
        self._status = 0
        for number in _NOTED:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, self.note)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGALRM, lambda *_: os._exit(self._status))

    def note(self, number: int, _frame: object) -> None:
        self.pending.append(number)
        if number in ENDING:
            self.exit_within(TIME_TO_CLOSE, 128 + number)

    def exit_within(self, seconds: float, status: int) -> None:
        """Exit by then even if a reader that has stalled keeps the loop inside a write.

        The ranks' lifelines end them. Zero seconds withdraws the limit.
        """
        self._status = status
        signal.setitimer(signal.ITIMER_REAL, min(seconds, 1e8))
