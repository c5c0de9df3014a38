"""Times a case's loop, as the clock of the pgas cases does."""

import time
from collections.abc import Iterator

from mpi4py import MPI
from sampling import Sampler

comm = MPI.COMM_WORLD
me, n = comm.rank, comm.size


class Clock(Sampler):
    def on_all(self) -> Iterator[range]:
        while not self.done:
            comm.Barrier()
            start = time.perf_counter()
            yield range(self.repeats)
            self.record(comm.allreduce(time.perf_counter() - start, MPI.MAX))

    def on_first(self) -> Iterator[range]:
        return (repeats for repeats in self.on_all() if me == 0)
