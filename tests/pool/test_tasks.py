"""A pool as an executor."""

import asyncio
import concurrent.futures
import gc
import logging
import os
import sys
import threading
import time
from pathlib import Path

import kept
import numpy as np
import pytest
from running import DEADLINE, all_gone, eventually

import pgas


def waiter(path):
    """A task that keeps its rank until `path` exists."""

    def wait():
        while not path.exists():
            time.sleep(0.001)

    return wait


def test_futures_are_the_standard_librarys(pool):
    async def through_asyncio():
        return await asyncio.wrap_future(pool.submit(divmod, 7, 2))

    assert isinstance(pool, concurrent.futures.Executor)
    futures = [pool.submit(int, "11", base=n) for n in range(2, 9)]
    assert not concurrent.futures.wait(futures, DEADLINE).not_done
    assert [future.result() for future in futures] == list(range(3, 10))
    assert asyncio.run(through_asyncio()) == (3, 1)
    assert list(pool.map(pow, range(1000), [2] * 1000)) == [n * n for n in range(1000)]


@pytest.mark.parametrize(
    ("task", "kind", "text"),
    [
        ((divmod, 1, 0), ZeroDivisionError, r"rank \d failed"),
        ((sys.exit, 3), SystemExit, "3"),
        ((lambda: threading.Lock(),), TypeError, "result cannot be sent back"),
        ((id, threading.Lock()), TypeError, "cannot copy the function or an argument"),
        ((pgas.barrier,), pgas.ProgressError, "collectives belong in pool.run"),
    ],
)
def test_a_task_fails_alone(pool, task, kind, text):
    before, failing, after = pool.submit(abs, -1), pool.submit(*task), pool.submit(abs, -2)
    with pytest.raises(kind, match=text):
        failing.result()
    assert (before.result(), after.result()) == (1, 2)


def test_no_task_waits_behind_a_slow_one_while_a_rank_is_free(pool, tmp_path):
    quick = [pool.submit(int) for _ in range(500)]
    slow = pool.submit(waiter(tmp_path / "go"))
    quick += [pool.submit(int) for _ in range(500)]
    assert not concurrent.futures.wait(quick, DEADLINE).not_done
    assert not slow.done()
    (tmp_path / "go").touch()
    slow.result()


def test_pending_tasks_can_be_cancelled_and_run_waits_for_the_rest(pool, tmp_path):
    running = [pool.submit(waiter(tmp_path / "go")) for _ in range(2)]
    cancelled, last = (pool.submit(Path.touch, tmp_path / name) for name in ("no", "yes"))
    eventually(running[1].running)
    assert (running[0].cancel(), cancelled.cancel()) == (False, True)
    (tmp_path / "go").touch()
    assert pool.run(lambda: sorted(os.listdir(tmp_path))) == [["go", "yes"]] * 2
    assert last.done()


@pytest.mark.parametrize("options", [{}, {"transport": "tcp"}], ids=str)
def test_tasks_use_one_sided_operations_and_rpcs(pools, options):
    async def prepare():
        kept.counter = await pgas.broadcast(pgas.new_array(1, np.int64))

    async def task(n):
        await pgas.atomic.add(kept.counter, n)
        return await pgas.rpc(n % 3, pgas.rank_me)

    pool = pools(3, **options)
    pool.run(prepare)
    assert list(pool.map(task, range(60))) == [0, 1, 2] * 20
    assert pool.run(lambda: pgas.rget(kept.counter)) == [sum(range(60))] * 3


def test_a_tasks_failing_rpc_ff_is_raised_by_the_next_run(pool):
    pool.submit(lambda: pgas.rpc_ff(1 - pgas.rank_me(), divmod, 1, 0)).result()
    with pytest.raises(ZeroDivisionError):
        pool.run(int)
    assert pool.run(int) == [0, 0]


@pytest.mark.parametrize("count", [0, 4000, 9000, 3_000_000])
def test_arrays_of_any_size_go_both_ways(pool, count):
    data = np.arange(count, dtype=float)
    for first, _, second in (
        pool.submit(lambda a: (a, b"x", a + 1), data).result(),
        *pool.run(lambda a: (a, b"x", a + 1), data),
    ):
        first += 1
        assert np.array_equal(first, data + 1)
        assert np.array_equal(second, first)


def test_the_callers_logging_applies(pool, caplog):
    def log():
        logging.getLogger("sweep").info("%d done", 3, extra={"lock": threading.Lock()})

    pool.run(log)
    assert not caplog.records
    with caplog.at_level(logging.INFO, "sweep"):
        pool.run(log)
    pool.submit(log).result()
    assert sorted((r.rank, r.getMessage()) for r in caplog.records) == [
        (0, "3 done"),
        (1, "3 done"),
    ]


def test_output_has_been_shown_when_a_call_returns(pool, capsys):
    pool.run(print, "unfinished", end="")
    pool.submit(print, "task", file=None).result()
    assert capsys.readouterr().out == "unfinished\nunfinished\ntask\n"


def test_idle_ranks_sleep(pool):
    def wakeups(pid):
        return [
            line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if "ctxt" in line
        ]

    def is_asleep(pid):
        before = wakeups(pid), Path(f"/proc/{pid}/schedstat").read_text()
        time.sleep(0.05)
        return before == (wakeups(pid), Path(f"/proc/{pid}/schedstat").read_text())

    pid = pool.submit(os.getpid).result()
    eventually(lambda: is_asleep(pid))
    pool.run(int)
    eventually(lambda: is_asleep(pid))


def test_a_rank_that_dies_fails_every_call(tmp_path):
    with pgas.Pool(2) as pool:
        pids = pool.run(os.getpid)
        futures = [pool.submit(waiter(tmp_path / "never")) for _ in range(4)]
        os.kill(pids[1], 9)
        for call in [future.result for future in futures] + [lambda: pool.submit(int).result()]:
            with pytest.raises(pgas.RankFailed, match="rank 1 was killed by SIGKILL"):
                call()
    assert all_gone(pids)


def test_shutdown_ends_the_ranks_as_does_dropping_a_pool(tmp_path):
    pids = pgas.Pool(1).run(os.getpid)
    pool = pgas.Pool(1)
    gc.collect()
    pids += pool.run(os.getpid)
    running, pending = pool.submit(waiter(tmp_path / "go")), pool.submit(int)
    eventually(running.running)
    pool.shutdown(wait=False, cancel_futures=True)
    with pytest.raises(RuntimeError, match="shut down"):
        pool.submit(int)
    (tmp_path / "go").touch()
    assert (running.result(), pending.cancelled()) == (None, True)
    assert all_gone(pids)


def test_a_call_that_outlasts_the_timeout_ends_the_pool():
    with pgas.Pool(1, timeout=0.2) as pool, pytest.raises(TimeoutError, match=r"rank 0 \(pid"):
        pool.run(time.sleep, 600)


@pytest.mark.parametrize(
    ("call", "kind", "advice"),
    [
        (lambda _: pgas.Pool(0), ValueError, "Pool needs at least 1"),
        (lambda _: pgas.Pool(2, colour=1), TypeError, "choose from transport"),
        (lambda _: pgas.Pool(2, transport="mpi"), ValueError, "mpiexec"),
        (lambda pool: pool.run(pgas.quiesce()), TypeError, "without calling it"),
        (lambda pool: pool.run(pgas.Pool, 1), pgas.ProgressError, "inside a rank"),
    ],
)
def test_a_bad_call_names_the_fix(pool, call, kind, advice):
    with pytest.raises(kind, match=advice):
        call(pool)
