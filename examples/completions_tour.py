"""A tour of completions and empty transfers.

Each rank puts to the next one, in a ring, and checks at each stop what the library promises.

    pgas-run -n 4 examples/completions_tour.py
"""

from collections.abc import Callable

import numpy as np
from common import Parser, check, heading

import pgas
from pgas import GlobalPtr, operation_cx, remote_cx, source_cx

sums: list[int] = []  # A handler sees the globals of the rank that it runs on.


def sum_on_arrival(data: pgas.GlobalView) -> None:
    sums.append(int(data.local().sum()))


async def futures(inbox: GlobalPtr) -> None:
    put = pgas.rput(np.full(inbox.count, 1), inbox)
    check(not put.ready(), "a future is not ready before progress, even if the data has moved")
    await put
    check((await pgas.rget(inbox[:]) == 1).all(), "once it is ready, the data is at the target")


async def sources(inbox: GlobalPtr) -> None:
    data = np.full(inbox.count, 2)
    sent, landed = pgas.rput(data, inbox, cx=source_cx.as_future() | operation_cx.as_future())
    await sent
    data[:] = 3
    await landed
    check((await pgas.rget(inbox[:]) == 2).all(), "the source is free after its source event")

    landed = pgas.rput(data, inbox, cx=source_cx.as_buffered() | operation_cx.as_future())
    data[:] = 0
    await landed
    check((await pgas.rget(inbox[:]) == 3).all(), "a buffered source is free at once")


async def promises(inbox: GlobalPtr) -> None:
    puts: pgas.Promise[None] = pgas.Promise()
    for index in range(inbox.count):
        pgas.rput(index, inbox[index], cx=operation_cx.as_promise(puts))
    check(puts.dependencies == 1 + inbox.count, "one promise counts many operations")
    await puts.finalize()


async def callbacks(inbox: GlobalPtr) -> None:
    values: list[int] = []
    last = inbox.count - 1
    pgas.rget(inbox[last], cx=operation_cx.as_lpc(pgas.current_persona(), values.append))
    await pgas.until(lambda: bool(values))
    check(values == [last], "a local procedure call receives the value")


async def remote_events(inbox: GlobalPtr) -> None:
    pgas.rput(5, inbox[:], cx=remote_cx.as_rpc(sum_on_arrival, inbox[:]))
    await pgas.until(lambda: bool(sums))
    check(sums.pop() == 5 * inbox.count, "a remote event runs at the target, after the data lands")


async def empty_transfers(inbox: GlobalPtr) -> None:
    nothing = inbox[:0]
    announce = remote_cx.as_rpc(sum_on_arrival, nothing)
    put = pgas.rput([], nothing, cx=operation_cx.as_future() | announce)
    check(not put.ready(), "an empty put is deferred like any other")
    await put
    await pgas.quiesce()
    check(sums == [0], "its remote event runs exactly once, so no data needs no special case")
    sums.clear()


async def refusals(inbox: GlobalPtr) -> None:
    def refused(call: Callable[[], object]) -> bool:
        try:
            call()
        except ValueError:
            return True
        return False

    check(refused(lambda: pgas.rput([], GlobalPtr.null)), "a null pointer is refused even then")
    check(
        refused(lambda: pgas.rput_regular([], [], 1, cx=remote_cx.as_rpc(print))),
        "an empty list of runs names no rank, so it cannot have a remote event",
    )
    await pgas.rput([], inbox + inbox.count)  # One past the end is a valid place for nothing.


async def main() -> None:
    parser = Parser(__doc__)
    parser.add_number("--count", 1000, "elements in each put", least=1)
    count = parser.parse_args().count
    me, n = pgas.rank_me(), pgas.rank_n()

    heading(f"completions: {count:,} elements")
    inboxes = await pgas.all_gather(pgas.new_array(count, np.int64))
    for stop in (futures, sources, promises, callbacks, remote_events, empty_transfers, refusals):
        await stop(inboxes[(me + 1) % n])
        await pgas.barrier()


if __name__ == "__main__":
    pgas.run(main)
