"""Run a program's text under `pgas-run`, as a user would."""

import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path
from typing import NamedTuple

PGAS_RUN = [sys.executable, "-m", "pgas"]


class Finished(NamedTuple):
    status: int
    stdout: str
    stderr: str

    @property
    def lines(self):
        """The lines of standard output, sorted, since ranks print in any order."""
        return sorted(self.stdout.splitlines())

    def succeeded(self):
        """Assert that the job ended well and had nothing to complain of; return self."""
        assert (self.status, self.stderr) == (0, ""), f"status {self.status}\n{self.stderr}"
        return self


def environment(changes=None):
    """This environment without what would mask a fault, plus `changes` (None unsets)."""
    masks = ("PYTHONUNBUFFERED", "OMP_NUM_THREADS")
    usual = {k: v for k, v in os.environ.items() if k not in masks and not k.startswith("PGAS_")}
    # From Python 3.12, a fork warns if the process has a second thread, as a rank does.
    usual["PYTHONWARNINGS"] = "ignore:This process"
    return {k: str(v) for k, v in {**usual, **(changes or {})}.items() if v is not None}


def write_program(folder, text, name="prog.py"):
    path = Path(folder) / name
    path.write_text(textwrap.dedent(text))
    return path


def run_command(command, *, env=None, stdin="", cwd=None, deadline=60):
    """Run `command` to its end. Past `deadline` seconds it is killed, and the test fails."""
    try:
        done = subprocess.run(
            [str(word) for word in command],
            input=stdin,
            capture_output=True,
            text=True,
            env=environment(env),
            cwd=cwd,
            timeout=deadline,
        )
    except subprocess.TimeoutExpired as late:
        raise AssertionError(f"not over in {deadline} s:\n{late.stdout}\n{late.stderr}") from None
    return Finished(done.returncode, done.stdout, done.stderr)


def run_job(text, ranks=2, *flags, args=(), env=None, stdin="", cwd=None, deadline=60):
    """Run `text` as prog.py under `pgas-run -n ranks *flags`, in `cwd` or a temporary folder.

    A job that hangs ends with status 124 after `deadline` seconds, and says where it waited.
    """
    with tempfile.TemporaryDirectory() as folder:
        program = write_program(cwd or folder, text)
        command = [*PGAS_RUN, "-n", ranks, "--timeout", deadline, *flags, program, *args]
        return run_command(command, env=env, stdin=stdin, cwd=cwd or folder, deadline=deadline + 20)
