"""`--stats` prints every rank's counters, and the bytes between each pair."""

import re
from collections import Counter

import pytest
from jobs import run_job

import pgas
from pgas._job import report
from pgas._settings import parse_size

SKEWED = """
    import numpy as np, pgas

    async def main():
        arrays = await pgas.all_gather(pgas.new_array(8 << 20, np.uint8))
        if pgas.rank_me() == 0:
            for _ in range(2):
                await pgas.rput(np.zeros(1 << 20, np.uint8), arrays[1])
        if pgas.rank_me() == 1:
            await pgas.rget(arrays[2][: 3 << 20])
        if pgas.rank_me() == 2:
            await pgas.rpc(0, len, bytes(5 << 20))
        print(pgas.rank_me())

    pgas.run(main)
"""


def cells(table):
    rows = (re.split(r"  +", line.strip()) for line in table.splitlines())
    return {row[0]: row[1:] for row in rows}


@pytest.mark.parametrize("flags", ["--transport=shm", "--transport=tcp", "--ranks-per-node=2"])
def test_the_tables_show_who_moved_how_much_to_whom(flags):
    job = run_job(SKEWED, 3, "--stats", flags)
    assert (job.status, job.lines) == (0, ["0", "1", "2"]), job.stderr
    counters, traffic = map(cells, job.stderr.split("\n\n"))
    assert counters.pop("pgas stats") == ["rank 0", "rank 1", "rank 2", "total"]
    counts = {name: [int(n.replace(",", "")) for n in row] for name, row in counters.items()}
    assert all(sum(row[:3]) == row[3] for row in counts.values())
    transfers = [row for name, row in counts.items() if name.startswith("protocol.")]
    assert list(map(sum, zip(*transfers, strict=True))) == [2, 1, 0, 3]
    mebibytes = [[round(parse_size(n) / 2**20) for n in traffic[f"from {r}"]] for r in range(3)]
    assert mebibytes == [[0, 2, 0], [0, 0, 0], [5, 3, 0]]


def test_the_variable_works_without_a_launcher(monkeypatch, capsys):
    monkeypatch.setenv("PGAS_STATS", "1")
    pgas.run(lambda: pgas.rput(1.0, pgas.new_array(1)))
    assert cells(capsys.readouterr().err)["protocol.direct"] == ["1", "1"]


def test_a_large_job_gets_a_summary_that_fits_the_screen():
    counters = report._counters([{"messages_sent": 1000 * rank} for rank in range(64)])
    assert cells(counters)["messages_sent"] == ["0", "63,000", "2,016,000"]
    ring = Counter({(rank, (rank + 1) % 64): rank + 1 for rank in range(64)})
    lines = report._traffic(ring, 64).splitlines()
    assert cells(f"{lines[1]}\n{lines[-1]}") == {
        "from 63 to 0": ["64 B"],
        "40 other pairs": ["820 B"],
    }
