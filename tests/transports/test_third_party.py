import sys

import faulty_transports
import pytest
from extra_transports import install
from jobs import run_command, run_job
from laggy_transport import LaggyTransport

from pgas_transports.conformance import CHECKS, ConformanceError, Runner

SUITE = [sys.executable, "-m", "pgas_transports.conformance"]
BY_NAME = {check.name: check for check in CHECKS}


def test_an_installed_transport_passes_the_suite(tmp_path):
    done = run_command([*SUITE, "tiny"], env=install(tmp_path))
    count = sum(not check.needs_shared_memory for check in CHECKS)
    assert done.stdout.endswith(f"{count} of {count} checks passed\n"), done.stdout
    done.succeeded()


def test_the_suite_lists_the_installed_transports_for_an_unknown_name(tmp_path):
    done = run_command([*SUITE, "tinny"], env=install(tmp_path))
    assert done.status == 2
    assert "no transport named 'tinny'" in done.stderr
    assert "tiny" in done.stderr


@pytest.mark.parametrize(
    ("transport", "check", "complaint"),
    [
        ("Reverses", "heads_of_every_size_arrive_whole_and_in_order", "message 0 from rank"),
        ("ReleasesBodiesEarly", "done_is_called_once_when_the_body_may_be_changed", "message 1"),
        ("SaysNoGoodbye", "a_rank_that_has_left_is_not_missed_and_holds_nobody_up", "wrongly"),
        ("Leaks", "close_releases_every_descriptor", "leaked 1 descriptors"),
        ("Crashes", "a_message_wakes_an_armed_rank", "ended with status 7"),
    ],
)
def test_the_suite_notices_a_broken_promise(transport, check, complaint):
    runner = Runner(getattr(faulty_transports, transport))
    with runner, pytest.raises(ConformanceError, match=complaint):
        runner.run(BY_NAME[check])


def test_the_laggy_transport_keeps_each_lane_in_order():
    with Runner(LaggyTransport) as runner:
        runner.run(BY_NAME["each_lane_keeps_its_own_order"])


@pytest.mark.parametrize("name", ["tiny", "laggy"])
def test_an_installed_transport_runs_a_program(tmp_path, name):
    program = """
        import numpy as np
        import pgas

        async def main():
            me, n = pgas.rank_me(), pgas.rank_n()
            inbox = pgas.new_array(200_000, np.int64)
            inboxes = await pgas.all_gather(inbox)
            await pgas.rput(np.full(200_000, me + 1), inboxes[(me + 1) % n])
            await pgas.barrier()
            print(me, inbox.local().sum(), await pgas.rpc((me + 1) % n, pgas.rank_me))

        pgas.run(main)
    """
    done = run_job(program, 3, "--transport", name, env=install(tmp_path)).succeeded()
    assert done.lines == ["0 600000 1", "1 200000 2", "2 400000 0"]
