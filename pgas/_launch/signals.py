"""The launcher's own signals."""

from __future__ import annotations

import os
import signal

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_NOTED = (*_ENDING, signal.SIGUSR1, signal.SIGTSTP)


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
        if number in _ENDING:
            self.exit_within(5, 128 + number)

    def exit_within(self, seconds: float, status: int) -> None:
        """Exit by then even if a reader that has stalled keeps the loop inside a write.

        The ranks' lifelines end them. Zero seconds withdraws the limit.
        """
        self._status = status
        signal.setitimer(signal.ITIMER_REAL, min(seconds, 1e8))
