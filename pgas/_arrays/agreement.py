"""Makes a step that each member takes alone succeed on all of them, or fail on all."""

from __future__ import annotations

from typing import Any

from .._errors import CollectiveMismatch
from .._ops.collectives import all_gather
from .._ops.teams import Team


class Agreement:
    """`with` it, an exception is held back. `settle` then raises one on every member."""

    def __init__(self, call: str, team: Team) -> None:
        self.call, self.team = call, team
        self.terms: dict[str, Any] = {}
        """What must be the same on every member, by the names that users know."""
        self.offer: Any = None
        """What this member tells the others."""
        self._error: Exception | None = None

    def __enter__(self) -> Agreement:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, Exception):
            self._error = error
        return self._error is not None

    async def settle(self) -> list[Any]:
        """Collective. Every member's offer."""
        terms = {"the call": self.call, **self.terms}
        cards = await all_gather((self._error, terms, self.offer), team=self.team)
        if self._error is not None:
            raise self._error
        for rank, (error, _, _) in enumerate(cards):
            if error is not None:
                error.add_note(f"{self.call} failed with this on rank {self.team[rank]}.")
                raise error
        first = cards[0][1]
        for rank, (_, theirs, _) in enumerate(cards):
            if theirs != first:
                name = next(name for name in first if theirs.get(name) != first[name])
                raise CollectiveMismatch(
                    f"members of {self.call} must agree on {name}, but it is {first[name]} on "
                    f"rank {self.team[0]} and {theirs.get(name)} on rank {self.team[rank]}"
                )
        return [offer for _, _, offer in cards]
