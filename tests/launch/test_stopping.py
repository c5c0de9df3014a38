"""A job that is told to stop gets to save its work."""

import signal
import sys

import pytest
from jobs import run_job
from running import all_gone, started, started_job

CLEANING_UP = """
import atexit, time
import pgas, trio

async def main():
    atexit.register(print, "atexit")
    me = pgas.rank_me()
    try:
        async with trio.open_nursery():
            await pgas.barrier()
            print("running")
            while me == 0:
                pass
            await (pgas.barrier() if me == 1 else trio.sleep_forever())
    finally:
        time.sleep(1.2 * (me == 0))  # Longer than a failed job's ranks are given.
        print("finally")
"""


def test_ctrl_c_is_a_keyboard_interrupt_in_every_rank(tmp_path):
    with started_job(tmp_path, CLEANING_UP + "pgas.run(main)", 3) as launcher:
        launcher.read_until(launcher.stdout, "running\n", 3)
        launcher.send_signal(signal.SIGINT)
        job = launcher.finish()
    assert (job.status, job.stderr) == (130, "pgas-run: interrupted by SIGINT\n")
    assert job.lines == ["atexit"] * 3 + ["finally"] * 3


def test_ctrl_c_reaches_the_ranks_of_spawn(tmp_path):
    command = [sys.executable, "-u", "-c", CLEANING_UP + "pgas.spawn(main, 2)"]
    with started(command, tmp_path) as caller:
        caller.read_until(caller.stdout, "running\n", 2)
        caller.send_signal(signal.SIGINT)
        job = caller.finish()
    assert (job.status, job.stderr.count("KeyboardInterrupt")) == (-signal.SIGINT, 1)
    assert job.lines == ["atexit"] * 2 + ["finally"] * 2


STUBBORN = """
    import os, time
    try:
        print(os.getpid())
        time.sleep(600)
    finally:
        print("saving")
        {}
"""


@pytest.mark.parametrize(
    ("grace", "presses", "words"),
    [(600, 2, "SIGINT\n"), (0.2, 1, "killed rank 0, still running after 0.2 s (--grace")],
)
def test_a_second_ctrl_c_or_the_end_of_the_grace_kills(tmp_path, grace, presses, words):
    program = STUBBORN.format("time.sleep(600)")
    with started_job(tmp_path, program, 1, "--grace", grace) as launcher:
        pid = int(launcher.read_until(launcher.stdout, "\n"))
        launcher.send_signal(signal.SIGINT)
        if presses == 2:
            launcher.read_until(launcher.stdout, "saving")
            launcher.send_signal(signal.SIGINT)
        job = launcher.finish()
    assert job.status == 130
    assert words in job.stderr
    assert all_gone([pid])


def test_a_failure_to_save_is_reported(tmp_path):
    with started_job(tmp_path, STUBBORN.format("open('no/folder', 'w')"), 1) as launcher:
        launcher.read_until(launcher.stdout, "\n")
        launcher.send_signal(signal.SIGINT)
        job = launcher.finish()
    assert job.status == 130
    assert "SIGINT\npgas-run: rank 0 failed" in job.stderr
    assert "FileNotFoundError" in job.stderr


@pytest.mark.parametrize(
    ("number", "status", "words"),
    [
        (signal.SIGTERM, 143, "pgas-run: interrupted by SIGTERM"),
        (signal.SIGUSR1, 0, "pgas-run: where each rank is"),
        (signal.SIGUSR2, 0, ""),
    ],
)
def test_if_one_rank_handles_a_signal_all_go_on_and_communicate(tmp_path, number, status, words):
    program = f"""
        import signal, time
        import pgas

        async def main():
            got = []
            if pgas.rank_me() == 1:
                signal.signal({number}, lambda *_: got.append(1))
            await pgas.barrier()
            print("running")
            while not await pgas.reduce_all(len(got)):
                time.sleep(0.01)
            time.sleep(1)
            print("saved", await pgas.reduce_all(len(got)))

        pgas.run(main)
    """
    grace = 60 if status else 0  # A warning starts no clock.
    with started_job(tmp_path, program, 2, "--grace", grace) as launcher:
        launcher.read_until(launcher.stdout, "running\n", 2)
        launcher.send_signal(number)
        job = launcher.finish()
    assert (job.status, job.lines) == (status, ["saved 1"] * 2)
    assert job.stderr.partition("\n")[0] == words


def test_sigterm_that_no_rank_handles_ends_the_job_at_once(tmp_path):
    with started_job(tmp_path, STUBBORN.format("pass"), 1, "--grace", 600) as launcher:
        launcher.read_until(launcher.stdout, "\n")
        launcher.send_signal(signal.SIGTERM)
        assert launcher.finish() == (143, "", "pgas-run: interrupted by SIGTERM\n")


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_a_forked_child_that_unwinds_leaves_its_parent_unharmed(transport):
    program = """
        import os, sys
        import pgas, trio

        async def main():
            for ending in SystemExit(7), KeyError("in the child"):
                await trio.sleep(0.01)
                if pgas.rank_me() == 1:
                    async with trio.open_nursery() as nursery:
                        nursery.start_soon(trio.sleep, 0.01)
                        if not (child := os.fork()):
                            await trio.to_thread.run_sync(int)
                    if not child:
                        raise ending
                    print(os.waitstatus_to_exitcode(os.wait()[1]))
                await pgas.barrier()

        pgas.run(main)
    """
    job = run_job(program, 2, "--transport", transport, deadline=20)
    assert (job.status, job.stdout) == (0, "7\n1\n"), job.stderr
    assert job.stderr.endswith("KeyError: 'in the child'\n")


def test_a_full_disk_costs_the_trace_one_line_and_leaves_no_parts(tmp_path):
    (tmp_path / "t.json").symlink_to("/dev/full")
    job = run_job("import pgas; pgas.run(pgas.checkpoint)", 2, "--trace", "t.json", cwd=tmp_path)
    line = f"pgas: cannot write the trace to {tmp_path}/t.json: No space left on device\n"
    assert (job.status, job.stderr) == (0, line)
    assert not list(tmp_path.glob("*.part"))


def test_mpi4py_under_pgas_run_is_warned_of_once(tmp_path):
    (tmp_path / "mpi4py").mkdir()
    for name in "__init__.py", "MPI.py":
        (tmp_path / "mpi4py" / name).touch()
    job = run_job("from mpi4py import MPI", 2, cwd=tmp_path)
    assert (job.status, job.stderr.count("\n")) == (0, 1)
    assert "world of one" in job.stderr
    assert "mpiexec -n 2 python" in job.stderr
