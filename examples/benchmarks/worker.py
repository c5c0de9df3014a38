"""The program of every job: measures the rows that it is given, and writes a line for each."""

import inspect
import json
import sys
from contextlib import aclosing
from pathlib import Path
from typing import Any

import trio
from forms import Row, find_row
from timing import Bench

import pgas


async def measure(row: Row, bench: Bench) -> None:
    async with bench.cleanup:
        made = row.run(bench, **row.arguments)
        if inspect.isawaitable(made):
            await made
            return
        async with aclosing(made):
            sides = [await anext(made)]
            if bench.has_mpi or not row.job.mpi:
                sides += [side async for side in made]
        await bench.compare(sides)


async def main(rows: list[Row], options: dict[str, Any], answers: Path) -> None:
    answers.touch()  # Says that the job has started.
    for row in rows:
        bench = Bench(**options)
        await measure(row, bench)
        if pgas.initialized():
            await pgas.quiesce()  # A row counts only once every rank has passed its check.
        if bench.me == 0:
            with answers.open("a") as file:
                print(json.dumps({"times": bench.times, "figures": bench.figures}), file=file)


if __name__ == "__main__":
    orders = json.loads(Path(sys.argv[1]).read_text())
    rows = [find_row(*name) for name in orders["rows"]]
    run = pgas.run if rows[0].job.ranks else trio.run
    run(main, rows, orders["options"], Path(sys.argv[2]))
