"""Runs checks on real processes, which are started once and kept until a check spoils them."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
import traceback
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from typing import Any, Self

from pgas_transports.conformance.probe import WAIT_TIMEOUT, Check, ConformanceError
from pgas_transports.interface import Transport

_START = """
import sys
sys.path[:] = sys.argv[2:]
from pgas_transports.conformance.runner import serve
serve(int(sys.argv[1]))
"""


class Runner:
    """`size` processes on this host. They import `transport`, so it cannot be in `__main__`."""

    def __init__(self, transport: type[Transport], size: int = 3) -> None:
        if size < 3:
            raise ValueError(f"the conformance checks need at least 3 ranks, not {size}")
        self.transport = transport
        self.size = size
        self._processes: dict[Connection, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def run(self, check: Check) -> None:
        """Run `check` on every rank, and raise `ConformanceError` if it fails on any."""
        try:
            while len(self._processes) < self.size:
                self._start_process()
            for rank, pipe in enumerate(self._processes):
                pipe.send((check.body.__module__, check.name, self.transport, rank, self.size))
            self._serve_gathers(check)
        except BaseException:
            self.close()
            raise
        if check.kills:
            self.close()

    def close(self) -> None:
        """End the processes. Another `run` starts new ones."""
        for process in self._processes.values():
            process.kill()
        while self._processes:
            pipe, process = self._processes.popitem()
            process.wait()
            pipe.close()

    def _start_process(self) -> None:
        ours, theirs = Pipe()
        with theirs:
            self._processes[ours] = subprocess.Popen(
                [sys.executable, "-c", _START, str(theirs.fileno()), *map(os.fspath, sys.path)],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )

    def _serve_gathers(self, check: Check) -> None:
        running = {pipe: rank for rank, pipe in enumerate(self._processes)}
        values: dict[int, Any] = {}
        deadline = time.monotonic() + 3 * WAIT_TIMEOUT
        while running:
            ready = wait(running, deadline - time.monotonic())
            if not ready:
                stuck = sorted(set(running.values()) - set(values))
                raise ConformanceError(f"ranks {stuck} are stuck in a call that must not block")
            for pipe in [pipe for pipe in running if pipe in ready]:
                kind, value = self._hear(pipe, check)
                if kind == "failed":
                    raise ConformanceError(f"rank {running[pipe]}: {value}")
                if kind == "gather":
                    values[running[pipe]] = value
                else:
                    del running[pipe]
            if values and len(values) == len(running):
                for pipe in running:
                    pipe.send([values.get(rank) for rank in range(self.size)])
                values.clear()

    def _hear(self, pipe: Connection, check: Check) -> tuple[str, Any]:
        try:
            kind, value = pipe.recv()
        except (EOFError, ConnectionError):
            status = self._processes[pipe].wait()
            planned = check.kills and status == -signal.SIGKILL
            return "passed" if planned else "failed", f"its process ended with status {status}"
        return kind, value


def serve(descriptor: int) -> None:
    """The life of one of a `Runner`'s processes."""
    pipe = Connection(descriptor)

    def all_gather(value: Any) -> list[Any]:
        pipe.send(("gather", value))
        values: list[Any] = pipe.recv()
        return values

    while True:
        try:
            module, name, transport, rank, size = pipe.recv()
            getattr(sys.modules[module], name)(transport, rank, size, all_gather)
        except EOFError:
            return
        except Exception:
            pipe.send(("failed", traceback.format_exc()))
        else:
            pipe.send(("passed", None))
