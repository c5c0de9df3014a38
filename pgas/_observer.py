"""The one seam at which a job is watched. The trace and the race checker both attach here."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any


class Observer:
    """As it stands, it sees nothing and changes nothing. Any thread may call any method.

    It lies beneath all that it watches, so it cannot name their types.
    """

    checks = False
    """Whether it carries out one-sided operations itself, and needs replies in the order sent."""

    def begin(self, category: str, name: str) -> Any:
        """Something starts that may overlap others, or never end: an operation, a task's wait."""

    def end(self, span: Any) -> None:
        """What `begin` gave `span` for is over."""

    def failed(self, error: BaseException) -> None:
        """The job is about to end with `error`."""

    def close(self) -> None:
        """The job's work is over. It may be called again."""

    # A pool's calls and tasks, which its caller orders.

    def resumed(self) -> None:
        """One is about to run. It may have been asked for after any that has ended."""

    def rested(self, drained: bool) -> None:
        """One has ended; or the pool has recovered, and so `drained` every operation."""

    # Remote invocation.

    def calling(self, what: str, name: str) -> Any:
        """A call is about to be packed. Returns a note for `serve`, which is packed last."""

    def serve(self, note: Any, fn: Callable[..., Any], args: Sequence[Any]) -> Any:
        """Run a call's handler."""
        return fn(*args)

    def expects_reply(self, cx: Any, completion: Any, result: Any) -> Any:
        """What an RPC is to return."""
        return result

    def replying(self, peer: int, reply: int) -> None:
        """A reply is packed, and will be sent next."""

    # Memory.

    def allocated(self, pointer: Any) -> None:
        """`new_array` is about to return `pointer`."""

    def freed(self, pointer: Any) -> None:
        """`delete` has freed its allocation."""

    def local(self, target: Any, array: Any) -> Any:
        """What `target.local()` is to return."""
        return array

    # One-sided operations.

    def named(self, target: Any) -> None:
        """A call was given this pointer or view."""

    def copied(self, copy: Any, sources: Sequence[Any]) -> None:
        """The next operation has `copy` as its data, though the user lent it `sources`."""

    def transfer(self, cx: Any, completion: Any, *transfers: Any) -> Any:
        """If it `checks`: start a put, get or atomic, or a copy's get and put, as the call."""
        raise NotImplementedError

    def flushing(self, future: Any, ranks: Iterable[int], remotely: bool) -> Any:
        """What a flush of the operations to those world ranks is to return."""
        return future

    def locked(self, parts: Sequence[Any], exclusive: bool) -> None:
        """An epoch holds the locks of these parts of a window."""

    def unlocking(self, parts: Sequence[Any], exclusive: bool, holds_locks: bool) -> None:
        """The body of an epoch at these parts is over."""

    def lent(self, call: str, cx: Any, result: Any, reads: Any, writes: Any) -> Any:
        """What a call is to return that uses these lists of `local()` arrays until it completes."""
        return result

    # Collectives.

    def given(self, collective: Any, value: Any, out: Any) -> Any:
        """What a collective, or the reduction of that name, is to take for `value`."""
        return value

    def collective(self, collective: Any, cx: Any, result: Any) -> Any:
        """It is about to start. Returns what its call is to return."""
        return result
