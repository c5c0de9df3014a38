from collections.abc import Callable, Mapping
from typing import Any, Self, final

RING_BYTES: int
MAX_SENDERS: int

class Outbox:
    """The sending end of one rank's ring. A push that finds no room also asks for it."""

    queued: bool
    """Whether earlier messages wait, so that `send` must not overtake them."""
    seal: int
    """A random word, by which a receiver knows this process. With 0, it is offered no body."""
    gone: bool
    """Whether nobody will read the ring again. Pushes then succeed and do nothing."""

    def __new__(cls, ring_file: int, bell: int, sender: int, /) -> Self:
        """Map `ring_file`, to write as the node's rank number `sender`. Owns neither descriptor."""

    @property
    def left(self) -> bool:
        """Whether the ring's rank has called `announce_leaving`."""

    def announce_leaving(self) -> None: ...
    def send(self, head: bytes, /) -> None:
        """Push `head`, or else pass it to the subclass's `defer`."""

    def push(self, head: bytes, /) -> bool: ...
    def push_body(self, head: bytes, body: memoryview, sent: int, /) -> int:
        """Push a bounded part of `body[sent:]`, and return how much has been sent in all.

        `sent` is negative, going in or coming out, while `head` has yet to go. A large body is
        offered for the receiver to copy, and must stay where it is until all has been sent.
        """

    def ask_for_room(self) -> bool:
        """Whether any push would get further now. If not, this rank is woken when it would."""

    def wake(self) -> None:
        """A full barrier, then ring the bell if the ring's rank is armed."""

@final
class Inbox:
    """The receiving end of this rank's ring. It is idle before `attach` and after `close`."""

    def attach(
        self,
        outboxes: Mapping[int, Outbox],
        own: int,
        handlers: list[Callable[[int, bytes], None]],
        backlog: set[Any],
        place: Callable[[int, bytes, int], tuple[memoryview, Callable[[], None]] | None],
        flush: Callable[[], bool],
        watch: Callable[[], bool],
        /,
    ) -> None:
        """Read the ring of sender `own`. `outboxes` is a dict by rank, in the order of senders.

        A sender for whom `place` returns None is heard no more.
        """

    def poll(self) -> bool:
        """Deliver some messages; `flush` if `backlog` is not empty; now and then, `watch`."""

    def idle(self) -> bool:
        """Whether `poll` would do none of that."""

    def drain(self) -> None:
        """Deliver up to a whole ring of messages."""

    def arm(self) -> bool:
        """Ask senders to ring the bell, and return whether the ring is empty after that."""

    def disarm(self) -> None: ...
    def close(self) -> None: ...
