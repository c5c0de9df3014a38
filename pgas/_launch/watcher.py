"""The thread in each rank that says where the rank is, and that stops it in good order.

A signal handler would not run while the main thread is inside a long numpy call. This thread does,
unless that call holds the GIL, and then `faulthandler` answers in its place.
"""

from __future__ import annotations

import _thread
import faulthandler
import os
import signal
import sys
import threading  # noqa: F401  (it takes whichever thread imports it first for the main one)
from collections.abc import Callable
from contextlib import suppress

from .link import DESCRIBE, DUMP_SIGNAL, END_OF_ANSWER


def start(probe: int, send: Callable[..., None]) -> None:
    """Serve the launcher's requests on the socket `probe`. `send` sends on the link."""
    os.set_inheritable(probe, False)
    faulthandler.enable(probe)
    faulthandler.register(DUMP_SIGNAL, probe)
    rank_pid = os.getpid()

    def forget() -> None:
        if os.getppid() == rank_pid:  # A grandchild has nothing left to close.
            faulthandler.disable()
            faulthandler.unregister(DUMP_SIGNAL)
            os.close(probe)

    os.register_at_fork(after_in_child=forget)
    # Not a `threading.Thread`: programs that list or join their threads must not find this one.
    _thread.start_new_thread(_serve, (probe, send))


def _serve(probe: int, send: Callable[..., None]) -> None:
    # The launcher aims the dump's signal at this thread, where it cuts short no call of the user's.
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {DUMP_SIGNAL})
    with suppress(OSError):
        send("watcher", _thread.get_native_id())
        while request := os.read(probe, 1):
            if request == DESCRIBE:
                from .._job.tracebacks import whereabouts  # Most jobs are never asked.

                with open(probe, "wb", closefd=False) as answer:
                    answer.write(whereabouts().encode(errors="replace") + END_OF_ANSWER)
            else:
                _stop()


def _stop() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
    os.killpg(0, signal.SIGTERM)
