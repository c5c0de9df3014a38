"""One rank's process, as the launcher holds it."""

from __future__ import annotations

import fcntl
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress

from pgas._frames import LIBRARY

_ROOT = os.path.dirname(os.path.dirname(LIBRARY[0]))
"""The folder that holds the package."""

DESCRIPTORS = 5
"""How many the launcher holds for each rank."""

# The wrapper is found even where only the caller's `sys.path` leads to it, and no file in the
# working directory can stand in for a module that it imports.
_STARTER = (
    "import sys; path = sys.path[:]; sys.path[:] = [*filter(None, path), {root!r}]; "
    "from pgas._launch.rank import main; sys.path[:] = path; main()"
)


class RankProcess:
    """A started interpreter, which waits for a task on `link`.

    It leads a session of its own. So its children can be ended with it, Ctrl-C reaches only the
    launcher, and it may read the terminal without being the foreground job.
    """

    def __init__(
        self,
        title: Sequence[str],
        environment: Mapping[str, str],
        *,
        has_stdin: bool,
        streams: int,
        inherited: Sequence[int],
    ) -> None:
        self.returncode: int | None = None
        with ExitStack() as ours, ExitStack() as theirs:

            def share(our_end: int, their_end: int) -> tuple[int, int]:
                ours.callback(os.close, our_end)
                theirs.callback(os.close, their_end)
                os.set_blocking(our_end, False)
                return our_end, their_end

            self.link, link = share(*(end.detach() for end in socket.socketpair()))
            self.probe, probe = share(*(end.detach() for end in socket.socketpair()))
            self.outputs, outputs = zip(*(share(*os.pipe()) for _ in range(streams)), strict=True)
            _, lifeline = share(*reversed(os.pipe()))
            starter = _STARTER.format(root=_ROOT)
            flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
            # Ctrl-C waits until the rank has a task to interrupt.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            theirs.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
            self._popen = subprocess.Popen(
                [sys.executable, *flags, "-u", "-c", starter, str(link), str(probe), *title],
                stdin=None if has_stdin else subprocess.DEVNULL,
                stdout=outputs[0],
                stderr=outputs[-1],
                env=environment,
                pass_fds=(link, probe, lifeline, *inherited),
                start_new_session=True,
            )
            self.pid = self._popen.pid
            self._arm(lifeline)
            self._descriptors = ours.pop_all()

    def _arm(self, lifeline: int) -> None:
        """Have the kernel kill the rank's group when our end closes, however we die.

        Until then the rank has no task, and so no children, and it exits when its link closes.
        """
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -self.pid)
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def poll(self) -> int | None:
        """The return code, if it has exited. It stays a zombie, so its id cannot be reused."""
        if self.returncode is None:
            try:
                info = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            except ChildProcessError:  # The caller ignores SIGCHLD, so the status is lost.
                self.returncode = 0
            else:
                if info is not None:
                    self.returncode = info.si_status * (1 if info.si_code == os.CLD_EXITED else -1)
        return self.returncode

    def handles(self, number: int) -> bool:
        """Whether the rank is running, and has a handler for this signal."""
        if self.poll() is not None:
            return False
        with open(f"/proc/{self.pid}/status", "rb") as status:
            caught = status.read().partition(b"\nSigCgt:")[2].split()[0]
        return bool(int(caught, 16) >> (number - 1) & 1)

    def signal_group(self, number: int) -> None:
        """Signal the rank and its children."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)

    def close(self) -> None:
        """Reap the process, which must have been killed or have exited."""
        self._descriptors.close()
        self._popen.wait()
