"""How a process learns its rank, and meets the others before any transport is up.

This module imports neither numpy nor trio: the launcher installs its bootstrap before the user's
program starts.
"""

from __future__ import annotations

import os
from abc import ABC, abstractmethod


class Bootstrap(ABC):
    """One process's link to whatever started it. It outlives the jobs that the process joins."""

    rank: int
    size: int
    secret: bytes
    """Known to the ranks alone."""
    supervised = False
    """Whether a launcher of ours outlives the ranks, and merges their trace."""

    @abstractmethod
    def exchange(self, card: bytes) -> list[bytes]:
        """Give every rank `card`, and return all of theirs by rank. Blocks until they call it."""

    def leave(self) -> None:  # noqa: B027
        """This rank's job has ended well: no other rank needs anything more from it."""

    def abandon(self, error: BaseException) -> None:  # noqa: B027
        """This rank's job has ended with `error`: see that no other rank waits for it."""


class Alone(Bootstrap):
    """A job of one rank."""

    rank = 0
    size = 1

    def __init__(self) -> None:
        self.secret = os.urandom(32)

    def exchange(self, card: bytes) -> list[bytes]:
        return [card]


installed: Bootstrap | None = None
"""Set by `pgas-run` in each of its ranks, and otherwise by the first job of the process."""


def _forget_rank() -> None:
    global installed
    installed = Alone()


os.register_at_fork(after_in_child=_forget_rank)
