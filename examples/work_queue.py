"""Count primes by trial division, with uneven tasks that the ranks share out through atomics.

Each rank has a queue, which is just a counter: `fetch_add` draws the next ticket. Later tasks cost
more, so the first ranks run out early, and then draw from the queues of the others. Then
`parallel_map` does the same job in one line.

    pgas-run -n 4 examples/work_queue.py
"""

import math

import numpy as np
from common import Parser, check, heading, say, share, with_progress

import pgas
from pgas import atomic

NUMBERS_PER_TASK = 10_000


def primes_in(task: int, limit: int) -> int:
    numbers = np.arange(max(task * NUMBERS_PER_TASK, 2), min((task + 1) * NUMBERS_PER_TASK, limit))
    for divisor in range(2, math.isqrt(numbers.max(initial=0)) + 1):
        numbers = numbers[(numbers % divisor != 0) | (numbers == divisor)]
    return len(numbers)


def sieve(limit: int) -> int:
    prime = np.arange(limit) >= 2
    for divisor in range(2, math.isqrt(limit) + 1):
        prime[divisor * divisor :: divisor] = False
    return int(prime.sum())


async def main() -> None:
    parser = Parser(__doc__)
    parser.add_number("--limit", 1_000_000, "count the primes below this")
    limit = parser.parse_args().limit
    me, n = pgas.rank_me(), pgas.rank_n()
    tasks = math.ceil(limit / NUMBERS_PER_TASK)

    heading(f"work queue: {tasks:,} tasks")
    queues = await pgas.all_gather(pgas.new_array(1, np.int64))
    total, runs = await pgas.broadcast(
        (pgas.new_array(1, np.int64), pgas.new_array(tasks, np.int64)) if me == 0 else None
    )

    reports: pgas.Promise[None] = pgas.Promise()
    counted = pgas.operation_cx.as_promise(reports)
    for owner in [*range(me, n), *range(me)]:
        queue = share(tasks, owner, n)
        drawn = atomic.fetch_add(queues[owner], 1)
        for _ in with_progress(queue, f"queue {owner}: task"):
            if (ticket := await drawn) >= len(queue):
                break
            drawn = atomic.fetch_add(queues[owner], 1)  # It travels while this task runs.
            atomic.add(total, primes_in(queue[ticket], limit), cx=counted)
            atomic.add(runs[queue[ticket]], 1, cx=counted)
    await reports.finalize()
    await pgas.barrier()

    counts = await pgas.parallel_map(lambda task: primes_in(task, limit), range(tasks))

    if me == 0:
        primes = await atomic.load(total)
        say(f"{primes:,} primes below {limit:,}")
        check((runs.local() == 1).all(), "each task ran exactly once")
        check(primes == sum(counts), "parallel_map finds as many")
        check(primes == sieve(limit), "a sieve finds as many")


if __name__ == "__main__":
    pgas.run(main)
