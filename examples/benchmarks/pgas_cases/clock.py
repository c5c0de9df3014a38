"""Times a case's loop, counts its messages, and lends it memory."""

import time
from collections.abc import AsyncIterator

import numpy as np
from numpy.typing import DTypeLike
from sampling import Figures, Sampler

import pgas


class Clock(Sampler):
    def __init__(self, quick: bool) -> None:
        super().__init__(quick)
        self._sent: dict[int, int] = {}  # By the number of repeats.
        self._arrays: list[pgas.GlobalPtr] = []

    async def on_all(self) -> AsyncIterator[range]:
        """Time the body of an `async for`, which on every rank loops over the range it is given."""
        while not self.done:
            before = pgas.stats()["messages_sent"]
            await pgas.barrier()
            start = time.perf_counter()
            yield range(self.repeats)
            slowest = await pgas.reduce_all(time.perf_counter() - start, max)
            sent = pgas.stats()["messages_sent"] - before
            self._sent[self.repeats] = await pgas.reduce_all(sent)
            self.record(slowest)

    async def on_first(self) -> AsyncIterator[range]:
        """The same on rank 0 alone, while the others wait, and so serve it."""
        async for repeats in self.on_all():
            if pgas.rank_me() == 0:
                yield repeats

    def figures(self) -> Figures:
        if not self._sent:
            return {}
        # The loop of no repeats tells how many of the messages are the clock's own.
        messages = max(self._sent[self.repeats] - self._sent[0], 0) / self.repeats
        return super().figures() | {"messages": messages}

    async def arrays(self, count: int, dtype: DTypeLike = np.float64) -> list[pgas.GlobalPtr]:
        """An array on each rank, for as long as the case runs."""
        self._arrays.append(pgas.new_array(count, dtype))
        self._arrays[-1].local()[:] = 1
        return await pgas.all_gather(self._arrays[-1])

    async def free_arrays(self) -> None:
        await pgas.quiesce()
        for array in self._arrays:
            pgas.delete(array)
