"""Whole jobs under each launcher: they work, and when they fail they end."""

import signal

import pytest
from clusters import combined, thorough


def test_a_process_joins_many_jobs_and_its_children_join_none(launch):
    done = launch(
        """
        import multiprocessing, os, subprocess, sys
        import pgas

        async def main():
            return pgas.rank_me(), await pgas.all_gather(pgas.rank_me())

        def child():
            assert pgas.run(main) == (0, [0])

        def start(method):
            process = multiprocessing.get_context(method).Process(target=child)
            process.start()
            process.join()
            assert process.exitcode == 0

        if sys.argv[1:] == ["child"]:
            child()
        elif __name__ == "__main__":
            subprocess.run([sys.executable, __file__, "child"], check=True)
            results = {repr(pgas.run(main)) for _ in range(3)}
            start("fork" if "(0," in min(results) else "spawn")
            os.write(1, f"{results | {repr(pgas.run(main))}}\\n".encode())
        """,
        2,
    )
    assert done.succeeded().lines == ["{'(0, [0, 1])'}", "{'(1, [0, 1])'}"]


FAILING = """
    import os, signal, sys, time
    import pgas

    async def main():
        print("unflushed", pgas.rank_me())
        await pgas.barrier()
        if pgas.rank_me() == 1:
            {fault}
        {others}

    pgas.run(main)
"""


def test_a_failure_is_printed_once_with_its_rank_and_ends_the_job(launch):
    done = launch(FAILING.format(fault="raise KeyError('k')", others="await pgas.barrier()"), 3)
    assert done.status == 1
    assert done.stderr.count("Traceback") == 1
    assert "pgas: rank 1 failed" in done.stderr
    assert "raise KeyError('k')" in done.stderr
    assert "trio" not in done.stderr
    assert done.stdout.count("unflushed") == 3


@thorough
@pytest.mark.parametrize("others", ["await pgas.barrier()", "while True: pass"])
def test_an_exit_status_is_the_jobs_whatever_the_others_are_doing(launch, others):
    done = launch(FAILING.format(fault="sys.exit(3)", others=others), 3)
    assert done.status == 3
    assert done.stderr.count("rank 1 called sys.exit(3)") == 1
    assert done.stdout.count("unflushed") == 3


@thorough
def test_the_same_failure_on_every_rank_is_printed_once(launch):
    done = launch(FAILING.format(fault="pass", others="1 / 0"), 3)
    assert (done.status, done.stderr.count("Traceback")) == (1, 1)


@thorough
@pytest.mark.parametrize("others", ["await pgas.barrier()", "time.sleep(600)"])
def test_the_others_end_by_themselves_when_a_rank_is_killed(cluster, others):
    text = FAILING.format(fault="os.kill(os.getpid(), signal.SIGKILL)", others=others)
    ends = [task.finish() for task in cluster.tasks(text, 4)]
    assert [end.status for end in ends] == [1, -signal.SIGKILL, 1, 1]
    assert "lost rank 1" in ends[0].stderr


@thorough
@pytest.mark.parametrize(
    ("fault", "words"),
    [("raise KeyError", "KeyError"), ("raise SystemExit", "rank 1 exited instead of joining")],
)
def test_a_rank_that_goes_between_jobs_does_not_leave_the_others_waiting(launch, fault, words):
    done = launch(
        f"""
        import pgas

        async def main():
            return pgas.rank_me()

        if pgas.run(main) == 1:
            {fault}
        pgas.run(main)
        """,
        3,
    )
    assert done.status != 0
    assert words in done.stderr


@thorough
def test_a_rank_may_be_slow_between_jobs_and_after_the_last(launch):
    launch(
        """
        import time, pgas

        async def main():
            return pgas.rank_me()

        for slow in 0, 1:
            if pgas.run(main) == slow:
                time.sleep(3)
        """,
        2,
    ).succeeded()


@thorough
def test_ranks_that_all_catch_a_failure_can_join_another_job(launch):
    done = launch(
        """
        import os, time, pgas

        async def main(fail):
            if fail and pgas.rank_me() == 1:
                raise KeyError
            return await pgas.reduce_all(1)

        try:
            pgas.run(main, True)
        except (KeyError, pgas.RankFailed):
            time.sleep(2.5)
            os.write(1, b"%d\\n" % pgas.run(main, False))
        """,
        3,
    )
    assert done.succeeded().lines == ["3"] * 3


@thorough
def test_a_timeout_shows_where_each_rank_is(launch):
    text = FAILING.format(fault="time.sleep(600)", others="await pgas.barrier()")
    done = launch(text, 2, env={"PGAS_TIMEOUT": 8})
    assert done.status == 124
    for words in "timed out after 8 s", "rank 0:", "rank 1:", "time.sleep(600)", "barrier":
        assert words in done.stderr


@thorough
def test_a_timeout_ends_ranks_that_keep_the_gil(cluster):
    text = FAILING.format(fault="pass", others="import ctypes; ctypes.PyDLL(None).sleep(600)")
    done = combined(cluster.tasks(text, 2, env={"PGAS_TIMEOUT": 8}))
    assert done.status == 128 + signal.SIGKILL
    assert done.stderr.count("is stuck; the job timed out") == 2
    assert done.stderr.count("in main") == 2


@thorough
def test_interrupted_ranks_have_the_grace_to_clean_up(cluster):
    text = """
        import time, pgas

        async def main():
            await pgas.barrier()
            try:
                raise KeyboardInterrupt
            finally:
                time.sleep(5 * pgas.rank_me())  # Longer than a failed job's ranks are given.
                print("saved")

        pgas.run(main)
    """
    done = cluster.srun(text, 2)
    assert (done.status, done.lines) == (130, ["saved"] * 2)
