"""Stuck jobs say where they are, and a signal to the launcher leaves nothing behind."""

import os
import re
import signal

import pytest
from jobs import run_job
from running import DEADLINE, all_gone, children, eventually, started_job, state

WITH_CHILDREN = """
    import os, subprocess
    import pgas

    async def main():
        child = subprocess.Popen(["sh", "-c", "trap '' TERM; echo $$ $PPID; exec sleep 600"])
        await pgas.Promise().get_future()

    pgas.run(main)
"""
ENDINGS = [signal.SIGINT, signal.SIGTERM, signal.SIGKILL]


def check_ending(job, number):
    if number == signal.SIGKILL:
        assert (job.status, job.stderr) == (-number, "")
    else:
        assert (job.status, job.stderr) == (
            128 + number,
            f"pgas-run: interrupted by {number.name}\n",
        )


@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize("number", ENDINGS)
def test_no_rank_child_or_file_outlives_a_signalled_launcher(tmp_path, transport, number):
    flags = ("--transport", transport)
    with started_job(tmp_path, WITH_CHILDREN, 2, *flags, env={"TMPDIR": tmp_path}) as launcher:
        pids = launcher.read_until(launcher.stdout, "\n", 2).split()
        launcher.send_signal(number)
        check_ending(launcher.finish(), number)
    assert len(pids) == 4
    assert all_gone(pids)
    assert os.listdir(tmp_path) == ["prog.py"]


@pytest.mark.parametrize("number", ENDINGS)
def test_no_rank_outlives_a_signal_during_start_up(tmp_path, number):
    with started_job(tmp_path, "import time; time.sleep(600)", 6) as launcher:
        pids = eventually(lambda: children(launcher.pid))
        launcher.send_signal(number)
        check_ending(launcher.finish(), number)
    assert all_gone(pids)


def test_no_child_outlives_a_job_that_ends_well():
    job = run_job("import subprocess; print(subprocess.Popen(['sleep', '600']).pid)")
    assert all_gone(job.succeeded().lines)


def test_suspending_the_launcher_suspends_the_ranks(tmp_path):
    program = "import os, sys; print(os.getpid()); sys.stdin.read()"
    with started_job(tmp_path, program, 1) as launcher:
        rank = int(launcher.read_until(launcher.stdout, "\n"))
        launcher.send_signal(signal.SIGTSTP)
        eventually(lambda: state(launcher.pid) == state(rank) == "T")
        launcher.send_signal(signal.SIGCONT)
        launcher.finish().succeeded()


STUCK = """
    import ctypes
    import pgas, trio

    async def listen():
        await pgas.barrier()  # line 6

    async def main():
        await pgas.barrier()
        if pgas.rank_me() == 1:  # PyDLL keeps the GIL.
            ctypes.PyDLL(None).system(b"echo stuck; read line")  # line 11
        async with trio.open_nursery() as nursery:
            nursery.start_soon(listen)
            print("waiting")

    pgas.run(main)
"""


def check_whereabouts(report):
    waiting, stuck = report.split("\nrank 1 (pid ")
    assert re.search(r'task listen awaits:\n *File ".*prog.py", line 6, in listen', waiting)
    assert re.search(r'Stack of MainThread.*\n *File ".*prog.py", line 16', waiting)
    assert re.search(r'(?s)inside C code.*prog.py", line 11 in main', stuck)
    assert "/trio/" not in report


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_sigusr1_shows_every_rank_and_lets_the_job_go_on(tmp_path, transport):
    with started_job(tmp_path, STUCK, 2, "--transport", transport, "--stdin", 1) as launcher:
        launcher.read_until(launcher.stdout, "\n", 2)
        launcher.send_signal(signal.SIGUSR1)
        check_whereabouts(launcher.read_until(launcher.stderr, "line 16 in <module>"))
        assert launcher.finish(b"\n").succeeded().stdout == "waiting\n"


def timed_out(folder, program, *flags):
    """The report of a job that had printed two lines when its time was up."""
    for seconds in (1, 4, 16):  # The time runs from the launcher's start, which may be slow.
        with started_job(folder, program, 2, "--timeout", seconds, *flags) as launcher:
            assert launcher.wait(DEADLINE) == 124
            job = launcher.finish()
        if len(job.lines) == 2:
            break
    assert job.stderr.startswith(f"pgas-run: timed out after {seconds} s\n")
    return job.stderr


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_a_timeout_shows_every_rank_and_gives_status_124(tmp_path, transport):
    check_whereabouts(timed_out(tmp_path, STUCK, "--transport", transport, "--stdin", 1))


def test_a_timeout_names_the_rank_that_has_not_joined(tmp_path):
    program = """
        import time
        from pgas._job.bootstrap import installed
        print("started")
        installed.exchange(b"") if installed.rank == 0 else time.sleep(600)
    """
    report = timed_out(tmp_path, program)
    assert "is waiting for rank 1 to join the job" in report
    assert report.count('prog.py", line 5') == 2
