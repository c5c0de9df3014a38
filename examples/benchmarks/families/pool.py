"""A pool of 2 ranks, beside the executors that its users would otherwise choose."""

import importlib.util
import json
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from forms import Job, MiB, form
from launching import find_mpi
from timing import Bench, Side, Sides, on_all

import pgas

SECTION = "pool"

OUTSIDE = Job(ranks=0, mpi=False, transports=("shm",))


def empty() -> None:
    pass


def many_tasks(pool: Executor, count: int) -> int:
    return [future.result() for future in [pool.submit(empty) for _ in range(count)]].count(None)


def large_result(pool: Executor, count: int) -> int:
    return pool.submit(np.ones, count).result().size


Trial = Callable[[Executor, int], int]


def serve_mpi4py(trial: Trial, count: int) -> None:
    """In a job of mpi4py's, which has a rank for the caller too: a trial for each empty line."""
    from mpi4py.futures import MPICommExecutor

    with MPICommExecutor(use_pkl5=True) as pool:  # Its quicker way with large arrays.
        while pool and sys.stdin.readline() == "\n":
            print(trial(pool, count), flush=True)


def beside_mpi4py(bench: Bench, trial: Trial, count: int) -> Side | None:
    if not (mpi := find_mpi()):
        return None
    program = f"from families.pool import *; serve_mpi4py({trial.__name__}, {count})"
    command = [*mpi.command(Job(ranks=3, cores=2), bench.transport), "-c", program]
    pipe = subprocess.PIPE
    job = bench.cleanup.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0))

    bench.cleanup.callback(job.communicate, b"stop\n")  # mpiexec need not pass on an end of file.

    def step() -> object:
        assert job.stdin
        assert job.stdout
        job.stdin.write(b"\n")
        return json.loads(job.stdout.readline())

    return on_all("mpi4py.futures", step)


async def executors(bench: Bench, trial: Trial, count: int) -> Sides:
    bench.expected = count
    ours = bench.cleanup.enter_context(pgas.Pool(2))
    yield on_all("pgas", lambda: trial(ours, count))
    theirs = bench.cleanup.enter_context(ProcessPoolExecutor(2, get_context("spawn")))
    yield on_all("ProcessPoolExecutor", lambda: trial(theirs, count))
    if side := beside_mpi4py(bench, trial, count):
        yield side


@form("10,000 empty tasks", OUTSIDE)
def tasks(bench: Bench) -> Sides:
    return executors(bench, many_tasks, 100 if bench.quick else 10_000)


@form("a 256 MiB array as a result", OUTSIDE)
def result(bench: Bench) -> Sides:
    return executors(bench, large_result, (1 if bench.quick else 256) * MiB // 8)


@form("run of an empty function", OUTSIDE)
async def run(bench: Bench) -> Sides:
    bench.expected = [None, None]
    pool = bench.cleanup.enter_context(pgas.Pool(2))
    yield on_all("pgas", lambda: pool.run(empty))
    if importlib.util.find_spec("ipyparallel") and not bench.quick:
        cluster = importlib.import_module("ipyparallel").Cluster
        folder = bench.cleanup.enter_context(tempfile.TemporaryDirectory())
        started = cluster(n=2, profile_dir=folder, log_level=logging.ERROR)
        engines = bench.cleanup.enter_context(started)[:]
        yield on_all("ipyparallel", lambda: engines.apply_sync(lambda: None))


def resident(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


@form("100,000 tasks, in lots of 1,000", OUTSIDE)
async def memory(bench: Bench) -> None:
    pool = bench.cleanup.enter_context(pgas.Pool(2))
    pids = [os.getpid(), *pool.run(os.getpid)]
    many_tasks(pool, 1000)
    before = list(map(resident, pids))
    for _ in range(1 if bench.quick else 100):
        many_tasks(pool, 1000)
    caller, *ranks = [(resident(pid) - was) / MiB for pid, was in zip(pids, before, strict=True)]
    bench.figures["caller's growth, MiB"] = caller
    bench.figures["a rank's growth, MiB"] = max(ranks)
