"""The programs in docs/pool.md."""

import re
import sys
from pathlib import Path

from jobs import run_command, run_job

PAGE = (Path(__file__).parents[2] / "docs/pool.md").read_text()
POOL, GUEST = re.findall(r"^```python\n(.*?)^```$", PAGE, re.MULTILINE | re.DOTALL)

# Each rank's job goes on until its host loop has had 200 turns, which a starved one never does.
BUSY = """
turns = 0

async def busy():
    while await pgas.reduce_all(turns, min) < 200:
        pass
    return "over"

async def host():
    global turns
    job = asyncio.ensure_future(in_job(busy))
    while not job.done():
        await asyncio.sleep(0)
        turns += pgas.initialized()
    print(job.result())

asyncio.run(host())
"""


def test_the_first_program_prints_what_it_says():
    job = run_command([sys.executable, "-c", POOL]).succeeded()
    assert job.stdout.splitlines() == re.findall(r"# (\[.*\])", POOL)


def test_a_job_runs_as_a_guest_of_asyncio_and_does_not_starve_it():
    assert run_job(GUEST + BUSY, deadline=8).succeeded().lines == ["2", "2", "over", "over"]
