"""Frames in MPI messages.

Whole frames travel in *batches*, into one receive that each poll keeps posted. A large body follows
its frame on a second communicator, and is received straight into its place. The tag of both is the
lane, so MPI's rule that messages do not overtake keeps each channel in order.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from mmap import MAP_PRIVATE, mmap

from mpi4py import MPI

from pgas_transports import framing
from pgas_transports.interface import MAX_HEAD, Receiver

_BATCH = 2 * MAX_HEAD
_LARGEST_INLINE = _BATCH // 4
_BODY_PIECE = 16 << 20  # Bounds the time in one poll, and keeps counts within MPI-3's int.
_BATCHES_PER_POLL = 16
_ABANDONED = 32767  # A tag that is no lane, and that every MPI allows.

_leaked: list[Channels] = []
"""What failed jobs left unfinished. MPI may still touch their buffers, and would hand their
unmatched messages to whichever communicator took the place of theirs."""


class Sender:
    """A channel. It has one MPI send under way at most; frames behind that share batches."""

    def __init__(self, channels: Channels, peer: int, lane: int) -> None:
        self._channels = channels
        self._isend = channels.batches.Isend
        self._peer = peer
        self._lane = lane
        self._queue: deque[bytes | tuple[memoryview, Callable[[], None]]] = deque()
        self._request: MPI.Request | None = None
        self._done: Callable[[], None] | None = None
        self._owes_receipt = False

    def send(self, head: bytes, /) -> None:
        self._send_frame(framing.frame(head))

    def send_body(self, head: bytes, body: memoryview, done: Callable[[], None], /) -> None:
        if len(body) <= _LARGEST_INLINE:
            self._send_frame(framing.announce(head, len(body)) + body)
            done()
        elif self._channels.leaving:
            done()
        else:
            self._send_frame(framing.announce(head, len(body)))
            self._queue.append((body, done))
            if self._request is None:
                self._request = self._start_next()
                self._channels.sending.add(self)

    def _send_frame(self, frame: bytes) -> None:
        if self._channels.leaving:
            return
        if self._request is not None:
            self._queue.append(frame)
        elif not (request := self._isend(frame, self._peer, self._lane)).Test():
            self._request = request
            self._channels.sending.add(self)

    def leave(self) -> None:
        """Stay among those sending until the peer has received everything."""
        self._owes_receipt = True
        if self._request is None:
            self._request = self._start_next()
            self._channels.sending.add(self)

    def advance(self) -> bool:
        """Move on if the send under way has finished, and return whether it has."""
        assert self._request is not None
        if not self._request.Test():
            return False
        done, self._done = self._done, None
        self._request = self._start_next()
        if self._request is None:
            self._channels.sending.remove(self)
        if done is not None:
            done()
        return True

    def _start_next(self) -> MPI.Request | None:
        queue = self._queue
        batch = bytearray()
        while queue and isinstance(frame := queue[0], bytes):
            if len(batch) + len(frame) > _BATCH:
                break
            batch += frame
            queue.popleft()
        if batch:
            return self._isend(batch, self._peer, self._lane)
        if queue and isinstance(large := queue.popleft(), tuple):
            body, done = large
            if len(body) > _BODY_PIECE:
                queue.appendleft((body[_BODY_PIECE:], done))
            else:
                self._done = done
            return self._channels.bodies.Isend(
                (body[:_BODY_PIECE], MPI.BYTE), self._peer, self._lane
            )
        if self._owes_receipt:
            self._owes_receipt = False
            return self._channels.batches.Issend(b"", self._peer, self._lane)
        return None


class Reader:
    """The receiving end of a channel. Batches wait here while a body ahead of them arrives."""

    def __init__(self, channels: Channels, peer: int, lane: int) -> None:
        self._channels = channels
        self._peer = peer
        self._lane = lane
        self._parser = framing.Parser(peer, channels.receiver)
        self._held: deque[bytes] = deque()
        self._request: MPI.Request | None = None

    def take(self, batch: bytes | mmap, nbytes: int) -> None:
        if self._request is not None:
            self._held.append(batch[:nbytes])
        elif self._peer not in self._channels.lost:
            try:
                self._parser.feed(batch, nbytes)
            except framing.FrameError as error:
                self._channels.lose(self._peer, str(error))
            if self._parser.gap is not None:
                self._receive_body(self._parser.gap)

    def _receive_body(self, gap: memoryview) -> None:
        self._request = self._channels.bodies.Irecv(
            (gap[:_BODY_PIECE], MPI.BYTE), self._peer, self._lane
        )
        self._channels.receiving.add(self)

    def advance(self) -> bool:
        """Move on if the body under way has arrived, and return whether it has."""
        parser = self._parser
        assert self._request is not None
        assert parser.gap is not None
        if not self._request.Test():
            return False
        self._request = None
        self._channels.receiving.remove(self)
        parser.filled(min(len(parser.gap), _BODY_PIECE))
        if parser.gap is not None:
            self._receive_body(parser.gap)
        while self._held and self._request is None:
            batch = self._held.popleft()
            self.take(batch, len(batch))
        return True


class Channels:
    """One job's communicators, and everything that is under way on them."""

    def __init__(self, peers: list[int], receiver: Receiver) -> None:
        self.receiver = receiver
        self.batches = MPI.COMM_WORLD.Dup()
        self.bodies = MPI.COMM_WORLD.Dup()
        self.sending: set[Sender] = set()
        self.receiving: set[Reader] = set()
        self.lost: set[int] = set()
        self.leaving = False
        self._peers = peers
        self._senders: list[Sender] = []
        self._readers: dict[tuple[int, int], Reader] = {}
        self._all_left: MPI.Request | None = None
        self._has_left = False
        self._closed = False
        self._notices: list[MPI.Request] = []
        self._status = MPI.Status()
        self._scratch = mmap(-1, _BATCH, MAP_PRIVATE)
        self._inbox = self.batches.Recv_init((self._scratch, MPI.BYTE), MPI.ANY_SOURCE, MPI.ANY_TAG)
        self._posted = False
        self._flowing = False  # Whether the last poll found a batch.

    def open(self, peer: int, lane: int) -> Sender:
        self._senders.append(sender := Sender(self, peer, lane))
        return sender

    def poll(self) -> bool:
        if self._closed:
            return False
        # Whoever waits for a lone message should not wait for a look at the next one too.
        moved = False
        for _ in range(_BATCHES_PER_POLL if self._flowing else 1):
            if not self._take_batch():
                break
            moved = True
        self._flowing = moved
        if self.sending or self.receiving:
            transfers: list[Sender | Reader] = [*self.sending, *self.receiving]
            for transfer in transfers:
                moved |= transfer.advance()
        if self.leaving and not self._has_left and not self.sending:
            moved |= self._go_on_leaving()
        return moved

    def _take_batch(self) -> bool:
        if not self._posted:
            if self._closed:  # By a handler.
                return False
            self._inbox.Start()
            self._posted = True
        status = self._status
        if not self._inbox.Test(status):
            return False
        self._posted = False
        peer, lane = channel = status.source, status.tag
        if lane == _ABANDONED:
            self.lose(peer, "it left the job without a goodbye")
            return True
        reader = self._readers.get(channel)
        if reader is None:
            reader = self._readers[channel] = Reader(self, peer, lane)
        reader.take(self._scratch, status.count)
        return True

    def lose(self, peer: int, reason: str) -> None:
        if peer not in self.lost:
            self.lost.add(peer)
            self.receiver.lost(peer, reason)

    @property
    def busy(self) -> bool:
        return bool(self.sending) or (self.leaving and not self._has_left)

    def shutdown(self) -> None:
        self.leaving = True
        for sender in self._senders:
            sender.leave()

    def _go_on_leaving(self) -> bool:
        # Each rank enters the barrier once all it sent has been received, so that when the barrier
        # completes, no message is left to be found on a later job's communicators.
        if self._all_left is None:
            self._all_left = self.bodies.Ibarrier()
        self._has_left = self._all_left.Test() and not self.receiving
        return self._has_left

    def close(self) -> None:
        self.leaving = self._closed = True
        if MPI.Is_finalized():
            return
        if self._posted:
            self._inbox.Cancel()
        if self._has_left:
            self._inbox.Wait()
            self._inbox.Free()
            self.batches.Free()
            self.bodies.Free()
        else:
            self._notices = [self.batches.Isend(b"", peer, _ABANDONED) for peer in self._peers]
            MPI.Request.Testall(self._notices)
            if self._inbox.Test():
                self._inbox.Free()
            self.leak()

    def leak(self) -> None:
        """Give up without an MPI call, and keep alive whatever MPI may still use."""
        self.leaving = self._closed = True
        _leaked.append(self)
