"""When a rank fails, the job ends with its status and says why, once."""

import pytest
from jobs import run_job

FAILING = """
    import ctypes, os, sys
    import pgas
    from pgas._job import bootstrap

    def divide():
        try:
            {}["key"]
        except KeyError as error:
            raise ZeroDivisionError("the cause") from error

    def fail(where):
        if where == sys.argv[1] and bootstrap.installed.rank == 1:
            print("last words", end="")
            exec(sys.argv[2])

    async def main():
        print("unflushed", pgas.rank_me(), end=";")
        await pgas.barrier()
        fail("main")
        if pgas.rank_me() == 0:
            pgas.rpc_ff(1, fail, "handler")
        await pgas.Promise().get_future()

    fail("start")
    pgas.run(main)
"""


@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize("where", ["start", "main", "handler"])
def test_an_exception_is_printed_once_with_only_the_users_frames(transport, where):
    job = run_job(FAILING, 3, "--transport", transport, args=[where, "divide()"])
    assert job.status == 1
    assert job.stderr.startswith("pgas-run: rank 1 failed:\nTraceback")
    assert job.stderr.count("ZeroDivisionError: the cause") == 1
    assert job.stderr.count("KeyError: 'key'") == 1
    assert "RankFailed" not in job.stderr
    files = {line.split('"')[1] for line in job.stderr.splitlines() if 'File "' in line}
    assert {file.rpartition("/")[2] for file in files} == {"prog.py", "<string>"}
    assert "last words" in job.stdout
    assert job.stdout.count("unflushed") == (0 if where == "start" else 3)


@pytest.mark.parametrize(
    ("transport", "deed", "status", "report"),
    [
        ("shm", "sys.exit(3)", 3, "exited with status 3"),
        ("tcp", "sys.exit(3)", 3, "exited with status 3"),
        ("shm", "os.kill(os.getpid(), 9)", 137, "was killed by SIGKILL (signal 9)"),
        ("tcp", "os.kill(os.getpid(), 9)", 137, "was killed by SIGKILL (signal 9)"),
        ("shm", "sys.exit('no input')", 1, "exited with status 1: no input"),
        ("tcp", "sys.exit(0)", 1, "exited with status 0 while other ranks were in the job"),
        ("shm", "os._exit(0)", 1, "exited with status 0 while other ranks were in the job"),
    ],
)
def test_an_exit_or_a_signal_gives_its_status_and_one_line(transport, deed, status, report):
    job = run_job(FAILING, 3, "--transport", transport, args=["main", deed])
    assert (job.status, job.stderr) == (status, f"pgas-run: rank 1 {report}\n")
    assert "last words" in job.stdout
    assert job.stdout.count("unflushed") == 3


def test_a_crash_in_c_shows_the_python_stack():
    program = """
        import ctypes, resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.string_at(0)
    """
    job = run_job(program, 1)
    assert job.status == 139
    assert "rank 0 was killed by SIGSEGV" in job.stderr
    assert 'prog.py", line 4' in job.stderr


def test_a_rank_that_never_joins_ends_the_job():
    job = run_job(FAILING, 3, args=["start", "sys.exit(0)"])
    assert (job.status, job.stderr.count("\n")) == (1, 1)
    assert "rank 1 exited without joining the job" in job.stderr


def test_a_syntax_error_is_printed_once():
    job = run_job("def f(:", 3)
    assert (job.status, job.stderr.count("SyntaxError"), job.stderr.count("File")) == (1, 1, 1)


CATCHING = """
    import sys
    import pgas

    async def main():
        if pgas.rank_me() == 1:
            raise LookupError("the cause")
        await pgas.Promise().get_future()

    async def again():
        print(await pgas.reduce_all(1))

    try:
        pgas.run(main)
    except eval(sys.argv[1]):
        exec(sys.argv[2])
"""


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_a_cause_that_its_rank_caught_is_still_the_one_reported(transport):
    job = run_job(CATCHING, 3, "--transport", transport, args=["LookupError", "pass"])
    assert job.status == 1
    assert job.stderr.startswith("pgas-run: rank 1 failed:")
    assert job.stderr.endswith("LookupError: the cause\n")


def test_ranks_that_all_catch_the_failure_can_start_another_job():
    job = run_job(CATCHING, 3, args=["Exception", "pgas.run(again)"])
    assert job.succeeded().lines == ["3"] * 3


def test_survivors_are_ended_though_they_ignore_sigterm_and_hold_the_gil():
    program = """
        import ctypes, signal, sys
        from pgas._job.bootstrap import installed
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        installed.exchange(b"")
        sys.exit(3) if installed.rank else ctypes.PyDLL(None).sleep(600)
    """
    assert run_job(program).status == 3


def test_a_survivors_own_buffered_stdout_is_flushed():
    program = """
        import sys, time
        from pgas._job.bootstrap import installed
        sys.stdout = open(1, "w", closefd=False)
        print("from", installed.rank)
        installed.exchange(b"")
        sys.exit(3) if installed.rank else time.sleep(600)
    """
    assert run_job(program).lines == ["from 0", "from 1"]


def test_full_tracebacks_keep_the_librarys_frames():
    job = run_job(FAILING, 2, args=["main", "divide()"], env={"PGAS_FULL_TRACEBACKS": 1})
    assert "/trio/" in job.stderr
