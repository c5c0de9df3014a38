"""A job that cannot go on says why and ends. One that might is left alone, and told so once."""

import json
import re
import sys
import time

import pytest
import standstills
from jobs import PGAS_RUN, run_command, run_job, write_program

import pgas

FLAGS = {
    "tcp": ["--transport", "tcp"],
    "mixed-thread": ["--ranks-per-node", 2, "--progress-thread"],
}


@pytest.fixture(scope="module", params=FLAGS)
def outcomes(request):
    command = [*PGAS_RUN, "-n", 3, "--timeout", 50, *FLAGS[request.param], standstills.__file__]
    return json.loads(run_command(command).succeeded().stdout)


SAID = {
    "promise": r"ranks 0, 1, 2:.*in promise\n +await never\(\)\n +waits for a promise",
    "others_have_returned": r"rank 0:.*to leave the job.*rank 2:.*await never\(\)",
    "blocked_thread": r"never\(\).wait\(\).*thread MainThread is in wait\(\), for a promise",
    "two_teams": r"rank 0:.*of the world team, barrier on rank 0 .*rank 1:.*future of barrier",
    "opposite_locks": r"future of win.lock.*rank 1's lock in window number 0 is held exclusively "
    r"by rank 1, and wanted exclusively by rank 0\n",
    "unread_failure": r"future of when_all.*held unread:.*1 / 0.*ZeroDivisionError",
    "finished_thread": r"await answer\n +waits for the future of then, which belongs to thread",
    "nursery": r"(task wait_for_ever awaits.*){2}",
    "handler_in_quiesce": r"waits for quiesce.*rank 1:.*wait_for_ever.*3 async handlers",
    "handler_while_leaving": r"to leave the job",
    "idle_ranks": r"wait\nrank 1:\n(  [^\n]*\n?)*$",
}


@pytest.mark.parametrize("name", [program.__name__ for program in standstills.STUCK])
def test_a_stuck_job_ends_and_says_where(outcomes, name):
    kind, text = outcomes[name]
    assert kind == "DeadlockError"
    assert re.search(SAID[name], text, re.DOTALL), text
    assert "/trio/" not in text


UNSEEN = {
    "until": "an `until`",
    "thread": "the thread timer",
    "raw_thread": "the thread ",
    "deadline": "a trio deadline",
    "task": "the trio task child",
    "signal_handler": "the handler of SIGALRM",
    "sleeping_handler": "the trio task pgas async handler",
    "deadline_beside_quiesce": "a trio deadline",
}


@pytest.mark.parametrize("name", [program.__name__ for program in standstills.SLOW])
def test_a_job_that_may_go_on_does(outcomes, name):
    kind, printed = outcomes[name]
    assert kind == "ended", printed
    # A busy machine may end the wait before the report, or stall a job into one.
    assert printed.count("may be deadlocked") <= 1
    if printed and name in UNSEEN:
        assert UNSEEN[name] in printed.partition("a wait could still be ended by")[2]


def test_a_handler_that_sleeps_for_ever_is_reported_once_and_the_job_goes_on():
    job = run_job(
        """
        import io, sys, pgas, trio
        from pgas._job import deadlock

        deadlock.LOOK_INTERVAL, deadlock.FAIL_AFTER, deadlock.REPORT_AFTER = 0.01, 0.02, 0.05
        sys.stderr = printed = io.StringIO()

        async def server():
            while not printed.getvalue():
                await trio.sleep(0.01)
            await trio.sleep(0.3)

        async def main():
            pgas.rpc_ff(0, server)

        pgas.run(main)
        print(printed.getvalue(), end="")
        """
    ).succeeded()
    assert job.stdout.count("the job may be deadlocked") == 1
    assert re.search(r"(?s)rank 0:.*task server awaits.*the trio task.*rank 1:", job.stdout)


def test_with_no_launcher_a_deadlock_ends_the_job_after_3_to_5_seconds(tmp_path):
    program = """
        import time, pgas

        async def main():
            began = time.monotonic()
            try:
                await pgas.Promise().get_future()
            finally:
                print(time.monotonic() - began, time.process_time() - cpu)

        pgas.run, pgas.Promise
        cpu = time.process_time()
        pgas.run(main)
    """
    job = run_command([sys.executable, write_program(tmp_path, program)])
    seconds, cpu = map(float, job.stdout.split())
    assert job.status == 1
    assert "pgas.DeadlockError: every rank waits" in job.stderr
    assert 3 <= seconds <= 5
    assert cpu < 0.5


@pytest.mark.spmd(transports=["tcp"])
async def test_looking_for_a_deadlock_is_in_no_counter():
    await pgas.barrier()
    before, end = pgas.stats(), time.monotonic() + 1.2
    await pgas.until(lambda: time.monotonic() > end)
    assert pgas.stats() == before
