"""`--trace` writes one timeline for the job, however it ends."""

import json
import os
import sys

import pytest
from jobs import run_command, run_job, write_program

import pgas


def read(path):
    """The events of a timeline, which must be the only thing that tracing left behind."""
    assert [name for name in os.listdir(path.parent) if name.startswith(path.name)] == [path.name]
    return json.loads(path.read_text())["traceEvents"]


def select(events, **fields):
    return [event for event in events if fields.items() <= event.items()]


def intervals(events, **fields):
    """By line of the program, the name of what began there and whether it ended."""
    ends = {event["id"]: event for event in select(events, ph="e", **fields)}
    found = {}
    for begin in select(events, ph="b", **fields):
        end = ends.pop(begin["id"], None)
        assert end is None or (end["name"], end["ts"] >= begin["ts"]) == (begin["name"], True)
        file, _, line = begin["args"].get("at", "").rpartition(":")
        if file.endswith("prog.py"):
            found.setdefault(int(line), []).append((begin["name"], end is not None))
    assert not ends
    return found


BUSY = """
    import numpy as np, pgas
    from pgas import remote_cx

    landed = []
    def note(): landed.append(1)
    async def slow(): await pgas.checkpoint()

    async def main():
        other = 1 - pgas.rank_me()
        there = (await pgas.all_gather(pgas.new_array(8, np.int64)))[other]  # line 11
        for _ in range(3): await pgas.rput(np.arange(1), there)
        for _ in range(3): await pgas.rget(there)
        for _ in range(3): await pgas.atomic.fetch_add(there, 1)
        for _ in range(3): await pgas.rpc(other, abs, -1)
        for _ in range(3): await pgas.barrier()
        for _ in range(3): pgas.rpc_ff(other, note)
        pgas.rpc_ff(other, slow), pgas.rpc(other, int).wait()  # line 18
        pgas.rput(1, there, cx=remote_cx.as_rpc(note))
        await pgas.until(lambda: len(landed) == 4)

    pgas.run(main)
"""


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_each_rank_has_its_operations_waits_and_handlers_with_arrows(tmp_path, transport):
    (tmp_path / "t.json.0.part").write_text('{"ph": "e", "id": -1, "pid": 0, "cat": "wait"}\n')
    run_job(BUSY, 2, "--transport", transport, "--trace", "t.json", cwd=tmp_path).succeeded()
    events = read(tmp_path / "t.json")
    tracks = [
        (event["pid"], event["args"]["name"]) for event in select(events, name="process_name")
    ]
    assert tracks == [(0, "rank 0"), (1, "rank 1")]
    repeated = dict(enumerate(["rput", "rget", "atomic.fetch_add", "rpc", "barrier"], 12))
    for rank in (0, 1):
        assert intervals(events, pid=rank, cat="operation") == {
            11: [("all_gather", True)],
            **{line: [(name, True)] * 3 for line, name in repeated.items()},
            18: [("rpc", True)],
            19: [("rput", True)],
        }
        waits = intervals(events, pid=rank, cat="wait")
        assert waits.pop(22)[0] == ("leaving the job", True)
        assert waits == {
            11: [("await", True)],
            **{line: [("await", True)] * 3 for line in repeated},
            18: [("wait", True)],
            20: [("until", True)],
        }
        assert len(select(events, pid=rank, ph="e", cat="handler", name="slow")) == 1

    def slice_under(tip):
        slices = select(events, ph="X", pid=tip["pid"], tid=tip["tid"])
        (name,) = (s["name"] for s in slices if s["ts"] <= tip["ts"] <= s["ts"] + s["dur"])
        return name

    arrows = []
    for start in select(events, ph="s"):
        (finish,) = select(events, ph="f", id=start["id"])
        assert (finish["pid"], finish["ts"] > start["ts"]) == (1 - start["pid"], True)
        arrows.append((slice_under(start), slice_under(finish)))
    each = [("rpc abs", "abs"), ("rpc_ff note", "note")] * 3
    once = [("rpc_ff slow", "slow"), ("rpc int", "int"), ("as_rpc note", "note")]
    assert sorted(arrows) == sorted([*each, *once] * 2)


@pytest.mark.parametrize(
    ("transport", "deed", "status"), [("shm", "1 / 0", 1), ("tcp", "os.kill(os.getpid(), 9)", 137)]
)
def test_a_failed_job_leaves_what_led_up_to_it(tmp_path, transport, deed, status):
    program = f"""
        import os, pgas
        async def main():
            if pgas.rank_me() == 1:
                await pgas.rpc(0, abs, -1)  # line 5
                {deed}
            await pgas.barrier()
        pgas.run(main)
    """
    job = run_job(program, 2, "--transport", transport, "--trace", "t.json", cwd=tmp_path)
    assert job.status == status
    events = read(tmp_path / "t.json")
    assert intervals(events, pid=1, cat="operation") == {5: [("rpc", True)]}
    assert list(intervals(events, pid=0, cat="wait")) == [7]


def test_a_job_that_is_ended_shows_the_waits_that_never_finished(tmp_path):
    program = """
        import os, pgas
        async def main():
            await pgas.rpc(0, lambda: os.kill(os.getppid(), 15) or pgas.Promise().get_future())
        pgas.run(main)
    """
    assert run_job(program, 1, "--trace", "t.json", cwd=tmp_path).status == 143
    assert intervals(read(tmp_path / "t.json")) == {4: [("rpc", False), ("await", False)]}


def test_without_a_launcher_each_job_of_the_process_adds_to_the_timeline(tmp_path, monkeypatch):
    monkeypatch.setenv("PGAS_TRACE", str(tmp_path / "t.json"))
    (tmp_path / "t.json").write_text('{"ph": "stale"}\n')
    pgas.run(lambda: pgas.rpc(0, abs, -1))
    with pytest.raises(ZeroDivisionError):
        pgas.run(lambda: pgas.rpc(0, divmod, 1, 0))
    events = read(tmp_path / "t.json")
    assert [event["name"] for event in select(events, cat="handler")] == ["abs", "divmod"]
    assert len({event["id"] for event in select(events, ph="s")}) == 2
    assert not select(events, ph="stale")


def test_the_timeout_variable_reports_the_wait_and_keeps_the_timeline(tmp_path):
    program = """
        import pgas
        async def main():
            await pgas.Promise().get_future()
        pgas.run(main)
    """
    command = [sys.executable, write_program(tmp_path, program)]
    done = run_command(command, env={"PGAS_TIMEOUT": 1, "PGAS_TRACE": "t.json"}, cwd=tmp_path)
    assert done.status == 124
    assert 'prog.py", line 4' in done.stderr
    assert intervals(read(tmp_path / "t.json")) == {4: [("await", False)]}


def test_a_path_that_cannot_be_written_is_refused_before_main_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("PGAS_TRACE", str(tmp_path / "gone" / "t.json"))
    with pytest.raises(ValueError, match=r"cannot write the trace to .*gone"):
        pgas.run(pytest.fail)


def test_a_full_disk_stops_the_trace_and_not_the_job(tmp_path):
    program = """
        import pgas, resource
        async def main():
            resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
            print(sum([await pgas.rpc(0, abs, -1) for _ in range(50)]))
        pgas.run(main)
    """
    job = run_job(program, 1, "--trace", "t.json", cwd=tmp_path)
    assert (job.status, job.stdout, job.stderr.count("trace of rank 0 stops")) == (0, "50\n", 1)
    assert select(read(tmp_path / "t.json"), cat="operation")
