"""Each rank has a ring that all its peers write to, a heap that they all map, and a bell.

A bell is a socket pair. Its rank alone holds the end that is read, and every rank of the node
holds the other. That makes it a lifeline too: when a rank dies, however it dies, its bell hangs up
at all its peers at once. A rank that leaves in good order says so in its ring first.
"""

from __future__ import annotations

import errno
import mmap
import os
import select
import socket
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress

from pgas_transports import __version__
from pgas_transports._native import MAX_SENDERS, RING_BYTES, Inbox
from pgas_transports.interface import Channel, Costs, JobInfo, Receiver, Transport, TransportError
from pgas_transports.shm import fd_passing, segment
from pgas_transports.shm.channel import ShmChannel

_REMEDIES = {
    errno.EMFILE: "raise `ulimit -n` to at least {descriptors}",
    errno.EFBIG: "raise `ulimit -f`, or lower --heap-size",
    errno.ENOMEM: "raise `ulimit -v`, or lower --heap-size",
}


class ShmTransport(Transport):
    """Messages and heaps in shared memory, between the ranks of one node."""

    costs = Costs(latency=0.3e-6, bandwidth=8e9)
    shares_memory = True

    def __init__(self, job: JobInfo, receiver: Receiver) -> None:
        super().__init__(job, receiver)
        self._descriptors = ExitStack()
        self._epoll = self._descriptors.enter_context(select.epoll())
        self._listener = self._descriptors.enter_context(fd_passing.listen())
        self._address: bytes = __version__.encode() + self._listener.getsockname()
        self._channels: dict[int, ShmChannel] = {}
        self._heaps: dict[int, mmap.mmap] = {}
        self._lifelines: dict[int, int] = {}
        self._backlog: set[ShmChannel] = set()
        self._bell = -1
        self._leaving = False
        self._inbox = Inbox()
        if type(self).poll is ShmTransport.poll:
            self.poll = self._inbox.poll  # type: ignore[method-assign]  # Spares a Python frame.
            self.idle = self._inbox.idle  # type: ignore[method-assign]

    @property
    def address(self) -> bytes:
        return self._address

    def connect(self, addresses: Mapping[int, bytes]) -> None:
        ranks = sorted([self.job.rank, *addresses])
        if len(ranks) > MAX_SENDERS:
            raise TransportError(
                f"{len(ranks)} ranks cannot share memory; use --ranks-per-node {MAX_SENDERS}"
            )
        names = {peer: self._listener_name(peer, address) for peer, address in addresses.items()}
        try:
            with self._listener, ExitStack() as scratch:
                if self.job.rank == ranks[0]:
                    files = self._create_for(ranks, scratch)
                else:
                    files = fd_passing.fetch(
                        names[ranks[0]], ranks[0], self.job, 1 + 3 * len(ranks)
                    )
                    for file in files:
                        scratch.callback(os.close, file)
                self._attach(ranks, files)
        except OSError as error:
            remedy = _REMEDIES.get(error.errno or 0, "use --transport tcp")
            raise TransportError(
                f"rank {self.job.rank} cannot set up shared memory for {len(ranks)} ranks with "
                f"heaps of {self.job.shared_bytes} bytes ({error}); "
                + remedy.format(descriptors=6 * len(ranks) + 64)
            ) from error

    def _listener_name(self, peer: int, address: bytes) -> bytes:
        version, separator, name = address.partition(b"\0")
        if version != __version__.encode():
            raise TransportError(
                f"rank {peer} runs pgas {version.decode(errors='replace')}, but rank "
                f"{self.job.rank} runs {__version__}; install one version for the whole job"
            )
        return separator + name

    def _create_for(self, ranks: list[int], scratch: ExitStack) -> list[int]:
        """Make the node's descriptors and hand them out.

        Each rank gets the reading end of its own bell, then every rank's ring, heap and bell.
        """
        readers: dict[int, int] = {}
        common: list[int] = []
        heap_bytes = max(self.job.shared_bytes, mmap.PAGESIZE)
        for rank in ranks:
            # Separate files, because `ulimit -f` limits each, and a heap may be as large as that.
            for label, nbytes in (("pgas-ring", RING_BYTES), ("pgas-heap", heap_bytes)):
                common.append(segment.create(label, nbytes))
                scratch.callback(os.close, common[-1])
            reader, writer = (scratch.enter_context(end) for end in socket.socketpair())
            reader.setblocking(False)
            readers[rank] = reader.fileno()
            common.append(writer.fileno())
        files_for = {rank: [reader, *common] for rank, reader in readers.items()}
        own = files_for.pop(self.job.rank)
        fd_passing.serve(self._listener, self.job, files_for)
        return own

    def _attach(self, ranks: list[int], files: list[int]) -> None:
        own = ranks.index(self.job.rank)
        self._bell = self._keep(files[0])
        self._epoll.register(self._bell, select.EPOLLIN)
        for rank, ring, heap, bell in zip(ranks, *(files[i::3] for i in (1, 2, 3)), strict=True):
            bell = self._keep(bell)
            self._heaps[rank] = segment.map_whole(heap)
            self._channels[rank] = channel = ShmChannel(ring, bell, own)
            channel.start(self._backlog, self._wake_self)
            if rank != self.job.rank:
                self._lifelines[bell] = rank
                self._epoll.register(bell, select.EPOLLHUP)
        handlers = self.receiver.handlers
        self._inbox.attach(
            self._channels, own, handlers, self._backlog, self._place, self._flush, self._watch
        )

    def _keep(self, file: int) -> int:
        kept = os.dup(file)
        self._descriptors.callback(os.close, kept)
        return kept

    def open(self, peer: int, lane: int) -> Channel:
        return self._channels[peer]

    def poll(self) -> bool:
        return self._inbox.poll()

    def _place(
        self, peer: int, head: bytes, nbytes: int
    ) -> tuple[memoryview, Callable[[], None]] | None:
        try:
            return self.receiver.place(peer, head, nbytes)
        except ValueError as error:
            self._give_up(peer, f"it sent a malformed message: {error}")
            return None

    def _flush(self) -> bool:
        moved = False
        for channel in list(self._backlog):
            moved |= channel.flush()
        self._leave_if_sent()
        return moved

    def _watch(self) -> bool:
        """Notice peers whose bells have hung up. Return whether there were any."""
        ended = [bell for bell, _ in self._epoll.poll(0) if bell in self._lifelines]
        if ended:
            self._inbox.drain()  # A peer's last words may say why it went.
        for bell in ended:
            if self._epoll.closed:  # By a callback.
                break
            self._epoll.unregister(bell)
            peer = self._lifelines.pop(bell)
            left = self._channels[peer].left
            self._give_up(peer, None if left else "it ended without leaving the job")
        return bool(ended)

    def _give_up(self, peer: int, complaint: str | None) -> None:
        """Let sends to `peer` come to nothing, so that they never wait for room."""
        channel = self._channels[peer]
        if not channel.gone:
            channel.gone = True
            if complaint is not None:
                self.receiver.lost(peer, complaint)

    @property
    def busy(self) -> bool:
        return bool(self._backlog)

    def fileno(self) -> int:
        return self._epoll.fileno()

    def arm(self) -> None:
        with suppress(BlockingIOError):
            os.read(self._bell, 4096)
        if not self._inbox.arm():
            self._wake_self()
        for channel in self._backlog:
            channel.wake_sender_on_room()

    def disarm(self) -> None:
        self._inbox.disarm()

    def _wake_self(self) -> None:
        self._channels[self.job.rank].wake()

    def heap(self, rank: int) -> mmap.mmap:
        return self._heaps[rank]

    def waker(self, peer: int) -> Callable[[], None]:
        return self._channels[peer].wake

    def shutdown(self) -> None:
        self._leaving = True
        self._leave_if_sent()

    def _leave_if_sent(self) -> None:
        # What is in a peer's ring outlives this process, so there is no answer to wait for.
        if self._leaving and not self._backlog and self._channels:
            self._channels[self.job.rank].announce_leaving()

    def close(self) -> None:
        # This writes nothing that is shared, the epoll set included, so a forked child may call it.
        self._inbox.close()
        for channel in self._channels.values():
            channel.close()
        self._channels.clear()
        self._heaps.clear()
        self._bell = -1  # Its number may be reused, and a stray `arm` must not read that file.
        self._descriptors.close()
