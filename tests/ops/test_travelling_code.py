"""Code that is sent to another rank does there what it would do here."""

import contextvars
import functools
import random

import numpy as np
import pytest
from jobs import PGAS_RUN, run_command, run_job, write_program
from owners import everywhere, ranks, right

import pgas

setting = contextvars.ContextVar("setting", default="unset")


def deepest():
    best = 0

    def search(node):
        nonlocal best
        best = max(best, node)
        if node < 5:
            search(node + 1)
        return best

    return search


def adder():
    total = 0

    def add(x):
        nonlocal total
        total += x

    def add_all(xs):
        for x in xs:
            add(x)
        return total

    def add_by(adding, x):
        adding(x)
        return total

    return add, add_all, add_by


@everywhere
async def test_closures_that_share_a_variable_still_share_it():
    for rank in ranks():
        add, add_all, add_by = adder()
        assert await pgas.rpc(rank, deepest(), 1) == 5
        assert await pgas.rpc(rank, functools.partial(deepest()), 1) == 5
        assert await pgas.rpc(rank, add_all, [1, 2, 3]) == 6
        assert await pgas.rpc(rank, add_by, add, 4) == 4
        assert add_all([]) == 0


@everywhere
async def test_a_local_class_that_comes_home_is_left_alone():
    log = []

    class Job:
        def finish(self):
            log.append(self)

    await pgas.all_gather(Job())
    back = await pgas.rpc(right(), lambda job: job, Job())
    back.finish()
    assert type(back) is Job
    assert log == [back]


@everywhere
@pytest.mark.parametrize("module", [random, np.random])
async def test_a_global_generator_is_the_targets_own(module):
    module.seed(right())
    expected = [module.random() for _ in range(2)]
    module.seed(pgas.rank_me())
    await pgas.barrier()
    assert [await pgas.rpc(right(), module.random) for _ in range(2)] == expected


@everywhere
async def test_a_handler_cannot_change_the_context_of_a_task_that_waits():
    await pgas.rpc(right(), lambda: setting.set("by a handler") and None)
    await pgas.barrier()
    assert setting.get() == "unset"


@everywhere
async def test_a_handler_cannot_change_the_context_of_the_next():
    pgas.rpc_ff(right(), lambda: setting.set("by a handler") and None)
    pgas.rpc_ff(right(), lambda: None)
    assert await pgas.rpc(right(), lambda: setting.get()) == "unset"


CONTEXT = """
    import contextvars, pgas, trio
    setting = contextvars.ContextVar("setting", default="unset")
    seen = []
    def look():
        seen.append(setting.get())
    async def look_later():
        look()
    async def main():
        setting.set("main's")
        await pgas.barrier()
        if pgas.rank_me() == 0:
            await pgas.rpc(1, look)
            await pgas.rpc(1, parked.wait)
            await pgas.when_all(pgas.rpc(1, look), pgas.rpc(1, look_later))
        else:
            while not seen:
                pgas.progress()
        await pgas.barrier()
        print(*seen, end="")
    class parked:
        async def wait():
            await trio.sleep(0.02)
    pgas.run(main)
"""


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_handlers_see_the_context_of_main_whether_it_polls_or_has_parked(transport):
    job = run_job(CONTEXT, 2, "--transport", transport).succeeded()
    assert job.stdout.split() == ["main's"] * 3


def test_a_submodule_that_only_the_sender_imported_is_found():
    program = """
        import email, logging, pgas, wsgiref
        def helper():
            return email.headerregistry.Address("b").display_name
        def wrapped(fn):
            return lambda: fn()
        def named():
            return wsgiref.util.guess_scheme({})
        async def main():
            if pgas.rank_me() == 0:
                import xml.dom.minidom, wsgiref.util, email.headerregistry, logging.config
                print(await pgas.rpc(1, lambda: helper()), end=" ")
                print(await pgas.rpc(1, wrapped(lambda: logging.config.valid_ident("c"))), end=" ")
                text = await pgas.rpc(1, lambda: xml.dom.minidom.Element("a").tagName)
                print(text, await pgas.rpc(1, named))
        pgas.run(main)
    """
    assert run_job(program).succeeded().lines == ["b True a http"]


def test_a_profiled_script_has_one_set_of_globals(tmp_path):
    program = """
        import pgas
        inbox = []
        def deliver(text):
            inbox.append(text)
        async def main():
            await pgas.rpc(1 - pgas.rank_me(), deliver, "by name")
            await pgas.rpc(1 - pgas.rank_me(), lambda: inbox.append("by code"))
            await pgas.barrier()
            print(inbox)
        pgas.run(main)
    """
    profiled = ["-m", "cProfile", "-o", tmp_path / "profile", write_program(tmp_path, program)]
    job = run_command([*PGAS_RUN, "-n", 2, "--timeout", 60, *profiled]).succeeded()
    assert job.lines == ["['by name', 'by code']"] * 2


@pytest.mark.parametrize(("seed", "count"), [("", 1), ("random", 3)])
def test_ranks_hash_alike_unless_the_user_chooses(seed, count):
    job = run_job("print(hash('mass'))", 3, env={"PYTHONHASHSEED": seed}).succeeded()
    assert len(set(job.lines)) == count


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_a_failed_call_that_a_worker_thread_dropped_ends_the_job(transport):
    program = """
        import pgas, trio
        async def main():
            if pgas.rank_me() == 0:
                await trio.to_thread.run_sync(lambda: pgas.rpc(1, {}.pop, "lost"))
        pgas.run(main)
    """
    job = run_job(program, 2, "--transport", transport)
    assert job.status == 1
    assert "KeyError: 'lost'" in job.stderr
