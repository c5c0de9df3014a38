"""`pgas.spawn`, from everywhere that a user may call it."""

import asyncio
import re
import signal
import sys

import pytest
from jobs import run_command, run_job, write_program
from running import DEADLINE, all_gone, started, terminal

import pgas


def run_script(folder, text):
    return run_command([sys.executable, write_program(folder, text)], cwd=folder)


def test_each_rank_gets_one_copy_of_what_main_can_reach(tmp_path):
    script = """
        import dataclasses, enum, functools, sys, threading
        import xml.etree.ElementTree
        import pgas

        print("the script ran")
        SCALE, LIMIT = 10, 3
        inbox = []
        alias = inbox
        unreachable = threading.Lock()

        class Colour(enum.Enum):
            RED = 1

        @dataclasses.dataclass
        class Point:
            x: int

            @functools.cached_property
            def scaled(self):
                return self.x * SCALE

        @functools.cache
        def fib(n):
            return n if n < 2 else fib(n - 1) + fib(n - 2)

        def deliver(point):
            inbox.append(point)

        HANDLERS = {"deliver": deliver}

        async def main(point):
            class Local:
                limit = LIMIT

            module = vars(sys.modules["__main__"])
            assert globals() is module and "unreachable" not in module
            other = 1 - pgas.rank_me()
            await pgas.rpc(other, HANDLERS["deliver"], Point(pgas.rank_me()))
            await pgas.rpc(other, lambda: inbox.append(Colour.RED))
            await pgas.barrier()
            tag = (lambda: xml.etree.ElementTree.fromstring("<a/>").tag)()
            return alias, point.scaled, fib(10), Local.limit, tag, deliver

        method = Point.__init__
        results = pgas.spawn(main, 2, Point(4), transport="tcp")
        assert results == [([Point(r), Colour.RED], 40, 55, 3, "a", deliver) for r in (1, 0)]
        assert inbox == [] and Point.__init__ is method
    """
    assert run_script(tmp_path, script).succeeded().stdout == "the script ran\n"


def test_a_failure_is_raised_in_the_caller(tmp_path):
    script = """
        import os, threading
        import pgas

        class Diverged(Exception):
            def __init__(self, step, norm):
                super().__init__(f"step {step}: {norm}")
                self.step = step

        def diverge():
            raise Diverged(7, 1e9)

        def hold_a_lock():
            raise ValueError(threading.Lock())

        async def main(deed):
            if pgas.rank_me() == 1:
                return deed()

        def outcome(deed, **options):
            try:
                pgas.spawn(main, 2, deed, **options)
            except Exception as error:
                return error

        error = outcome(diverge)
        assert (type(error), str(error), error.step) == (Diverged, "step 7: 1000000000.0", 7)
        assert "rank 1" in error.__notes__[-1] and "raise Diverged(7" in error.__notes__[-1]
        error = outcome(lambda: os._exit(3))
        assert repr(error) == "RankFailed('rank 1 exited with status 3')", error
        error = outcome(hold_a_lock)
        assert isinstance(error, pgas.RemoteError) and "ValueError" in str(error)
        error = outcome(lambda: threading.Lock())
        assert isinstance(error, TypeError) and "result of main" in str(error)
        error = outcome(lambda: threading.Event().wait(), timeout=0.5)
        assert isinstance(error, TimeoutError) and "rank 1 (pid" in str(error)
    """
    run_script(tmp_path, script).succeeded()


def test_options_for_stats_and_a_trace_apply(tmp_path):
    script = """
        import pgas
        print(pgas.spawn(lambda: pgas.reduce_all(1), 2, stats=True, trace="t.json"))
    """
    job = run_script(tmp_path, script)
    assert (job.stdout, job.stderr.count("bytes moved")) == ("[2, 2]\n", 1)
    assert (tmp_path / "t.json").read_text().count('prog.py:3"') >= 2


def test_a_global_that_cannot_be_copied_is_named(tmp_path):
    script = """
        import threading, pgas
        guard = threading.Lock()
        def helper():
            return guard
        async def main():
            helper()
        pgas.spawn(main, 2)
    """
    assert "spawn cannot copy the global 'guard'" in run_script(tmp_path, script).stderr


def test_ranks_draw_from_their_own_generators_or_are_warned_of(tmp_path):
    script = """
        from random import random, randint
        from numpy.random import default_rng, rand
        import pgas
        async def draw(*generators):
            return random(), randint(0, 2**60), rand()
        assert all(a != b for a, b in zip(*pgas.spawn(draw, 2)))
        pgas.spawn(draw, 2, default_rng())
    """
    job = run_script(tmp_path, script)
    assert (job.status, job.stderr.count("Warning")) == (0, 1)
    assert "prog.py:8: RuntimeWarning: spawn copies a random generator to 2 ranks" in job.stderr


SESSION = """
import pgas
async def main(base):
    print("hello from", pgas.rank_me())
    return base + await pgas.reduce_all(1)

print(pgas.spawn(main, 2, 40))
"""


def test_it_works_from_standard_input():
    job = run_command([sys.executable, "-"], stdin=SESSION).succeeded()
    assert job.lines == ["[42, 42]", "hello from 0", "hello from 1"]


def test_a_repl_gets_results_and_carries_on_after_ctrl_c(tmp_path):
    env = {"PYTHON_BASIC_REPL": 1, "TERM": "dumb", "HOME": tmp_path}
    with terminal([sys.executable, "-q"], env) as (repl, screen):
        screen.expect(">>> ")
        screen.type(SESSION)
        screen.expect("[42, 42]\n>>> ")
        screen.type("async def ask(): return pgas.rank_me() or input('n' + '? ')\n\n")
        screen.type("pgas.spawn(ask, 2)\n")
        screen.expect("n? ")
        screen.type("\x03")
        screen.expect("KeyboardInterrupt\n>>> ")
        screen.type("pgas.spawn(ask, 2)\n")
        screen.expect("n? ")
        screen.type("seven\n")
        screen.expect("['seven', 1]\n>>> ")
        screen.type("exit()\n")
        # Python 3.15's REPL ends by SIGINT if it has ever shown a KeyboardInterrupt.
        assert repl.wait(DEADLINE) in (0, -signal.SIGINT)
    assert screen.text.count("hello from 1\n") == 1


def test_it_is_refused_inside_a_rank():
    job = run_job(SESSION)
    assert job.status == 1
    assert "spawn cannot be called inside a rank" in job.stderr
    assert "pgas.run(main)" in job.stderr


async def idle():
    pass


@pytest.mark.parametrize(
    ("call", "kind", "advice"),
    [
        (lambda: pgas.spawn(idle(), 2), TypeError, r"pgas.spawn\(idle, n"),
        (lambda: pgas.spawn(2, idle), TypeError, "async function first"),
        (lambda: pgas.spawn(int, 2), TypeError, "^spawn needs an async function, but int [^\n]*$"),
        (lambda: pgas.spawn(idle, 2.0), TypeError, "whole number"),
        (lambda: pgas.spawn(idle, 0), ValueError, "at least 1"),
        (lambda: pgas.spawn(idle, 2, colour=1), TypeError, "'colour': choose from transport"),
        (lambda: pgas.spawn(idle, 2, lanes=0), ValueError, "lanes '0'"),
        (lambda: pgas.spawn(idle, 2, transport="mpi"), ValueError, "mpiexec"),
    ],
)
def test_a_bad_call_names_the_fix(call, kind, advice):
    with pytest.raises(kind, match=advice):
        call()


ENDLESS = """
import os, time, pgas
async def endless():
    print("pid", os.getpid())
    time.sleep(600)
pgas.spawn(endless, 2)
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_ranks_end_with_their_caller(tmp_path, number):
    with started([sys.executable, "-c", ENDLESS], tmp_path) as caller:
        pids = re.findall(r"\d+", caller.read_until(caller.stdout, "\n", 2))
        caller.send_signal(number)
        assert caller.finish().status == -number
    assert all_gone(pids)


def test_output_errors_and_interrupts_in_a_jupyter_kernel(tmp_path):
    nbclient = pytest.importorskip("nbclient")
    pytest.importorskip("ipykernel")
    import nbformat

    pids, interrupts = [], []

    class Client(nbclient.NotebookClient):
        """Presses the stop button once both ranks of `ENDLESS` have shown their ids."""

        def process_message(self, message, cell, index):
            if cell.source == ENDLESS and message["msg_type"] == "stream":
                pids.extend(re.findall(r"\d+", message["content"]["text"]))
                if len(pids) == 2:
                    interrupts.append(asyncio.ensure_future(self.km.interrupt_kernel()))
            return super().process_message(message, cell, index)

        async def async_execute_cell(self, cell, *args, **kwargs):
            assert all_gone(pids)
            return await super().async_execute_cell(cell, *args, **kwargs)

    failing = "async def bad():\n    return {}['missing']\npgas.spawn(bad, 1)"
    cells = [SESSION, failing, ENDLESS, "pgas.run(main, 1)"]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    Client(notebook, timeout=DEADLINE, allow_errors=True).execute(cwd=tmp_path)
    hello, failure, interrupted, alone = (cell.outputs for cell in notebook.cells)
    printed = "".join(output.text for output in hello)
    assert sorted(printed.splitlines()) == ["[42, 42]", "hello from 0", "hello from 1"]
    assert failure[0].ename == "KeyError"
    assert "return {}['missing']" in "".join(failure[0].traceback)
    assert (len(pids), interrupted[-1].ename) == (2, "KeyboardInterrupt")
    shown = "".join(output.get("text") or output.data["text/plain"] for output in alone)
    assert shown == "hello from 0\n2"
