"""The transport itself. MPI starts when mpi4py's `MPI` is imported, so that waits until needed."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

import mpi4py  # noqa: F401  (so that loading this transport fails where it cannot work)

from pgas_transports.interface import Channel, Costs, JobInfo, Receiver, Transport, TransportError

if TYPE_CHECKING:
    from pgas_transports.mpi.channels import Channels


class MpiTransport(Transport):
    """Non-blocking MPI messages on private duplicates of `COMM_WORLD`.

    Every rank of `COMM_WORLD` takes part, and a `shutdown` finishes once all have begun theirs. A
    rank that is killed is noticed by MPI's launcher, and not here.
    """

    costs = Costs(latency=4e-6, bandwidth=6e9)
    max_sleep = 0.001  # MPI has no descriptor to sleep on.

    def __init__(self, job: JobInfo, receiver: Receiver) -> None:
        super().__init__(job, receiver)
        _check_mpi(job)
        self._channels: Channels | None = None
        self._never_ready = os.eventfd(0)

    @property
    def lanes(self) -> int:
        return self.job.lanes

    @property
    def address(self) -> bytes:
        return b""  # A rank's number is all that MPI needs.

    def connect(self, addresses: Mapping[int, bytes]) -> None:
        from pgas_transports.mpi.channels import Channels

        self._channels = Channels(list(addresses), self.receiver)
        if type(self).poll is MpiTransport.poll:
            self.poll = self._channels.poll  # type: ignore[method-assign]  # Spares a Python frame.

    def open(self, peer: int, lane: int) -> Channel:
        assert self._channels is not None
        return self._channels.open(peer, lane)

    def poll(self) -> bool:
        return self._channels is not None and self._channels.poll()

    @property
    def busy(self) -> bool:
        return self._channels is not None and self._channels.busy

    def fileno(self) -> int:
        return self._never_ready

    def shutdown(self) -> None:
        if self._channels is not None:
            self._channels.shutdown()

    def close(self) -> None:
        if self._channels is not None:
            self._channels.close()
        self._release()

    def forget(self) -> None:
        if self._channels is not None:
            self._channels.leak()  # A forked child must make no MPI call.
        self._release()

    def _release(self) -> None:
        self._channels = None
        if self._never_ready >= 0:
            os.close(self._never_ready)
            self._never_ready = -1


def _check_mpi(job: JobInfo) -> None:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise TransportError(f"the mpi transport cannot load an MPI library: {error}") from error
    if not MPI.Is_initialized() or MPI.Is_finalized():
        raise TransportError(
            "the mpi transport needs MPI to be running; enter the job between MPI.Init_thread() "
            "and MPI.Finalize()"
        )
    world = MPI.COMM_WORLD
    if (world.rank, world.size) != (job.rank, job.size):
        raise TransportError(
            f"this is rank {job.rank} of {job.size}, but {MPI.get_vendor()[0]} takes it for rank "
            f"{world.rank} of {world.size}; the mpi transport needs that MPI's own mpiexec or srun"
        )
    if MPI.Query_thread() < MPI.THREAD_SERIALIZED:
        raise TransportError(
            "the mpi transport is called from any thread, but MPI was started for only one; "
            "leave mpi4py.rc.thread_level at 'multiple', or choose another PGAS_TRANSPORT"
        )
