"""A launcher that is still running, for tests that signal it or watch its output arrive."""

import os
import pty
import select
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from jobs import PGAS_RUN, Finished, environment, write_program

DEADLINE = 60


def eventually(condition):
    """Wait for something that no descriptor announces, such as the end of a stranger's child."""
    deadline = time.monotonic() + DEADLINE
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def state(pid):
    """The kernel's letter for a process: T if stopped, Z if dead (reaped or not)."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except (FileNotFoundError, ProcessLookupError):
        return "Z"


def all_gone(pids):
    return eventually(lambda: all(state(pid) == "Z" for pid in pids))


def children(pid):
    found = []
    for entry in filter(str.isdigit, os.listdir("/proc")):
        try:
            fields = Path(f"/proc/{entry}/stat").read_text().rpartition(") ")[2].split()
        except (FileNotFoundError, ProcessLookupError):
            continue
        if int(fields[1]) == pid:
            found.append(int(entry))
    return found


class Running(subprocess.Popen):
    def read_until(self, stream, marker, count=1):
        """Read until `marker` has come `count` times, and return what was read."""
        data = b""
        while data.count(marker.encode()) < count:
            assert select.select([stream], [], [], DEADLINE)[0], f"no {marker!r} in {data!r}"
            more = os.read(stream.fileno(), 1 << 16)
            assert more, f"no {marker!r} in {data!r}"
            data += more
        return data.decode()

    def finish(self, stdin=b""):
        stdout, stderr = self.communicate(stdin, timeout=DEADLINE)
        return Finished(self.returncode, stdout.decode(), stderr.decode())


@contextmanager
def started(command, cwd, env=None):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with Running(list(map(str, command)), cwd=cwd, env=environment(env), **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def started_job(folder, text, ranks=2, *flags, env=None):
    return started([*PGAS_RUN, "-n", ranks, *flags, write_program(folder, text)], folder, env)


class Screen:
    """The outside of a terminal."""

    def __init__(self, fd):
        self.fd = fd
        self.text = ""
        self.seen = 0

    def expect(self, wanted):
        while wanted not in self.text[self.seen :]:
            assert select.select([self.fd], [], [], DEADLINE)[0], self.text
            self.text += os.read(self.fd, 4096).decode().replace("\r", "")
        self.seen = self.text.index(wanted, self.seen) + len(wanted)

    def type(self, keys):
        os.write(self.fd, keys.encode())


@contextmanager
def terminal(command, env=None):
    """Run `command` as the foreground job of a new terminal."""
    outside, inside = pty.openpty()
    login = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    command = [sys.executable, "-c", login, *command]
    with subprocess.Popen(command, stdin=inside, env=environment(env)) as process:
        try:
            yield process, Screen(outside)
        finally:
            process.kill()
            os.close(outside)
            os.close(inside)
