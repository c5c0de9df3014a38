"""The program of every pgas job: runs the cases that it is given."""

from pgas_cases.clock import Clock
from sampling import hand_in, orders

import pgas


async def main() -> None:
    results = []
    for case, args, quick in orders("pgas_cases"):
        clock = Clock(quick)
        found = await case(clock, *args) or {}
        results.append(clock.figures() | found)
        await clock.free_arrays()
    if pgas.rank_me() == 0:
        hand_in(results)


if __name__ == "__main__":
    pgas.run(main)
