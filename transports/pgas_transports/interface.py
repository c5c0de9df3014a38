"""What a transport offers: ordered byte messages on lanes, and a way to sleep until there is work.

A message is a *head*, of 1 to `MAX_HEAD` bytes, and optionally a *body* of any size, which goes
from the sender's buffer to one that the receiver picks after reading the head. Messages on one
channel arrive whole, once and in order. Channels are not ordered with each other.

A transport's life is `Transport(...)`, `address`, `connect`, any number of `open` and `poll`,
`shutdown`, `poll` until `busy` is false, and `close`. A job that fails goes straight to `close`.

Calls may come from any thread, but never from two at once, and `poll` is never re-entered. Nothing
blocks except `connect`. Callbacks run inside `poll`, and may call `open` and send.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from mmap import mmap
from typing import TYPE_CHECKING, ClassVar, Protocol, cast

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

MAX_HEAD = 32 * 1024


class TransportError(Exception):
    """A transport cannot be found or started. The message names the cause and the remedy."""


@dataclass(frozen=True)
class JobInfo:
    """What a transport may know of its job."""

    rank: int
    size: int
    secret: bytes
    """Known to the ranks of this job alone. Peers must prove it before they are heard."""
    lanes: int = 1
    """How many channels to each peer the user would like."""
    spans_hosts: bool = False
    """If false, every rank is on this host, and nothing may listen beyond loopback."""
    interface: str | None = None
    """The network that the user chose: an interface's name, an address, or a CIDR block."""
    shared_bytes: int = 0
    """The size of each rank's heap, for a transport that shares memory."""


@dataclass(frozen=True)
class Costs:
    """Estimates from which protocols are chosen. They never change a result."""

    latency: float
    """Seconds for a small message, one way."""
    bandwidth: float
    """Bytes per second of a large body."""


class Receiver(Protocol):
    """The layer above, as a transport sees it."""

    @property
    def handlers(self) -> list[Callable[[int, bytes], None]]:
        """256 functions. Deliver a message without a body as `handlers[head[0]](peer, head)`.

        The list is the same object throughout the job, though its items may change.
        """

    def place(self, peer: int, head: bytes, nbytes: int) -> tuple[memoryview, Callable[[], None]]:
        """Where a body of `nbytes` goes, and what to call once all of it is there.

        That call comes before the channel's next message is delivered. If `place` raises
        `ValueError`, the message is malformed: write nothing, and report the peer as `lost`.
        """

    def lost(self, peer: int, reason: str) -> None:
        """`peer` went away without `shutdown`, or broke the protocol. The job will end."""


class Channel(Protocol):
    """One ordered lane to one peer. Sends never block or fail: what does not fit is queued."""

    def send(self, head: bytes, /) -> None:
        """Send a message without a body."""

    def send_body(self, head: bytes, body: memoryview, done: Callable[[], None], /) -> None:
        """Send `head` and `body`, which is contiguous bytes and may be empty.

        `done` is called once `body` may be changed: inside this call, or a later `poll`.
        """


class Transport(ABC):
    """One rank's end of a way to move bytes. Register a subclass under `pgas.transports`."""

    costs: ClassVar[Costs]

    shares_memory: ClassVar[bool] = False
    """Whether this transport joins ranks of one node, and offers `heap` and `waker`."""

    max_sleep: ClassVar[float] = float("inf")
    """The longest time to sleep between polls, for a transport whose `fileno` misses work."""

    def __init__(self, job: JobInfo, receiver: Receiver) -> None:
        self.job = job
        self.receiver = receiver

    @property
    def lanes(self) -> int:
        """How many channels to each peer there are. The same on every rank."""
        return 1

    @property
    @abstractmethod
    def address(self) -> bytes:
        """What peers need to reach this rank."""

    @abstractmethod
    def connect(self, addresses: Mapping[int, bytes]) -> None:
        """Learn the peers that this transport serves, which never include this rank.

        Each of them makes the same call at about the same time, so it may wait for them.
        """

    @abstractmethod
    def open(self, peer: int, lane: int) -> Channel:
        """The channel to `peer` on `lane`, ready for sends. Called at most once for each."""

    @abstractmethod
    def poll(self) -> bool:
        """Do a bounded amount of sending and receiving. Return whether anything moved."""

    def idle(self) -> bool:
        """True only if `poll` would do nothing. For a transport that can tell far more cheaply.

        Unlike the other methods, it may be called while another thread is inside one of them.
        """
        return False

    @property
    @abstractmethod
    def busy(self) -> bool:
        """Whether queued sends, or a `shutdown`, still need this rank to poll."""

    @abstractmethod
    def fileno(self) -> int:
        """A descriptor to sleep on, the same throughout the job. See `arm`."""

    def arm(self) -> None:  # noqa: B027
        """From now until `disarm`, make `fileno` readable when `poll` has work.

        That includes work that is there already. Once it has been readable, the caller polls and
        arms again before it next sleeps.
        """

    def disarm(self) -> None:  # noqa: B027
        """Nobody sleeps on `fileno` any more, so peers need not signal it."""

    def heap(self, rank: int) -> mmap:
        """After `connect`: the zeroed, writable heap of this rank or a peer. Never unmapped."""
        raise NotImplementedError

    def waker(self, peer: int) -> Callable[[], None]:
        """A function that makes `peer`'s `fileno` readable if it is armed.

        Call it after a store to shared memory that the peer waits for. It and `arm` are both full
        memory barriers, so a peer that arms and then looks either sees the store or is woken.
        """
        raise NotImplementedError

    @abstractmethod
    def shutdown(self) -> None:
        """Begin to leave in good order: deliver what is queued, and tell peers not to miss us.

        Peers may still be polling, and must receive everything that was sent before this call.
        """

    @abstractmethod
    def close(self) -> None:
        """Release every descriptor at once. Without `shutdown`, peers report this rank `lost`."""

    def forget(self) -> None:
        """In a forked child: release descriptors without disturbing the parent's use of them."""
        self.close()


def _entry_points() -> EntryPoints:
    from importlib.metadata import entry_points

    return entry_points(group="pgas.transports")


def installed() -> list[str]:
    """The names of the installed transports."""
    return sorted(_entry_points().names)


@cache
def load(name: str) -> type[Transport]:
    """The transport registered as `name`."""
    try:
        if name in ("shm", "tcp"):  # Reading the entry points would slow every job's start.
            module = import_module(f"pgas_transports.{name}")
            return cast(type[Transport], getattr(module, f"{name.title()}Transport"))
        for entry in _entry_points().select(name=name):
            return cast(type[Transport], entry.load())
    except ImportError as error:
        raise TransportError(f"the {name} transport cannot be loaded: {error}") from error
    raise TransportError(
        f"there is no transport named {name!r}; choose auto, {', '.join(installed())}"
    )
