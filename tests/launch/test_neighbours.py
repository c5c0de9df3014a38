"""A job gets on with its own children, with other jobs, and with a host that has no name."""

from contextlib import ExitStack

import pytest
from jobs import run_job, write_program
from running import started_job

SUM = """
    import pgas
    async def main():
        print(await pgas.reduce_all(pgas.rank_me() + 1))
    pgas.run(main)
"""


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_multiprocessing_children_are_not_ranks(transport):
    program = """
        import multiprocessing
        import pgas

        async def own_job():
            return pgas.rank_me(), pgas.rank_n()

        def look():
            return pgas.initialized(), pgas.run(own_job)

        async def main():
            method = ["fork", "spawn"][pgas.rank_me()]
            with multiprocessing.get_context(method).Pool(1) as pool:
                print(pool.apply(look), await pgas.reduce_all(1))

        if __name__ == "__main__":
            pgas.run(main)
    """
    env = {"PYTHONWARNINGS": "ignore::DeprecationWarning"}
    job = run_job(program, 2, "--transport", transport, env=env)
    assert job.succeeded().lines == ["(False, (0, 1)) 2"] * 2


def test_a_forked_childs_exit_is_not_its_parents():
    program = """
        import os, sys
        if os.fork() == 0:
            sys.exit(7)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run_job(program).succeeded().lines == ["7", "7"]


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_a_rank_can_start_other_pgas_programs(tmp_path, transport):
    write_program(tmp_path, SUM, "inner.py")
    program = """
        import subprocess, sys
        import pgas

        async def main():
            launcher = ["-m", "pgas", "-n", "2"] * pgas.rank_me()
            subprocess.run([sys.executable, *launcher, "inner.py"], check=True)
            await pgas.barrier()

        pgas.run(main)
    """
    job = run_job(program, 2, cwd=tmp_path, env={"PGAS_TAG_OUTPUT": 1, "PGAS_TRANSPORT": transport})
    assert job.succeeded().lines == ["[0] 1", "[1] 3", "[1] 3"]


def test_four_jobs_run_at_once_and_look_up_no_name(tmp_path):
    no_look_ups = """
        import ipaddress, sys

        def refuse(event, args):
            if event in ("socket.getaddrinfo", "socket.gethostbyname"):
                ipaddress.ip_address(args[0])
            assert event not in ("socket.gethostbyaddr", "socket.getnameinfo")

        sys.addaudithook(refuse)
    """
    write_program(tmp_path, no_look_ups, "sitecustomize.py")
    with ExitStack() as stack:
        launchers = []
        for number, transport in enumerate(["shm", "tcp"] * 2):
            (folder := tmp_path / str(number)).mkdir()
            job = started_job(
                folder, SUM, 2, "--transport", transport, env={"PYTHONPATH": tmp_path}
            )
            launchers.append(stack.enter_context(job))
        assert [launcher.finish().succeeded().lines for launcher in launchers] == [["3", "3"]] * 4
