"""A deadline that holds while C code keeps the GIL, as mpi4py does throughout `MPI_Init`."""

from __future__ import annotations

import os
import subprocess
import sys

_PROGRAM = """
import os, select, signal, sys
for number in signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2:
    signal.signal(number, signal.SIG_IGN)
_, parent, seconds, message = sys.argv
if not select.select([0], [], [], float(seconds))[0] and os.getppid() == int(parent):
    print(message, file=sys.stderr, flush=True)
    os.kill(int(parent), signal.SIGKILL)
"""

LONGEST_WAIT = 1e9
"""Seconds. The system's timeouts overflow not far beyond it."""


class Watchdog:
    """A small process that prints `message` and kills this one after `seconds`.

    It goes when it is dismissed, or when this process ends and so closes its standard input.
    """

    def __init__(self, seconds: float, message: str) -> None:
        self._pid = os.getpid()
        arguments = [str(self._pid), str(min(seconds, LONGEST_WAIT)), message]
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _PROGRAM, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
        )

    def dismiss(self) -> None:
        if os.getpid() == self._pid:  # A forked child inherits its parent's exit handlers.
            with self._process:
                self._process.kill()
