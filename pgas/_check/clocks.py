"""Vector clocks whose events need not be known in order.

Events are numbered within a *stream*. A rank's own code is one stream. Its operations to one
target are another, of which a later one may be known to be complete while an earlier one is not.
So a clock has, for each stream, the number below which all events are known, and a bit for each
event from there on. Clocks are never changed, and so are shared freely.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

Event = tuple[int, int]
"""A stream, and a number in it."""
Entry = tuple[int, int]
Clock = dict[int, Entry]

EMPTY: Clock = {}
_NONE: Entry = 0, 0


def knows(clock: Clock, event: Event) -> bool:
    base, bits = clock.get(event[0], _NONE)
    return event[1] < base or bool(bits >> (event[1] - base) & 1)


def including(clock: Clock, *events: Event) -> Clock:
    clock = clock.copy()
    for stream, number in events:
        base, bits = clock.get(stream, _NONE)
        if number >= base:
            clock[stream] = _entry(base, bits | 1 << (number - base))
    return clock


def join(first: Clock, second: Clock) -> Clock:
    """What either knows. It is `first` itself if `second` adds nothing."""
    joined = first
    for stream, theirs in second.items():
        ours = first.get(stream, _NONE)
        if ours != theirs:
            base = max(ours[0], theirs[0])
            both = _entry(base, ours[1] >> (base - ours[0]) | theirs[1] >> (base - theirs[0]))
            if both != ours:
                joined = first.copy() if joined is first else joined
                joined[stream] = both
    return joined


def _entry(base: int, bits: int) -> Entry:
    run = (~bits & (bits + 1)).bit_length() - 1
    return base + run, bits >> run


def _gained(old: Entry, new: Entry) -> Iterator[int]:
    yield from range(old[0], new[0])
    bits = new[1] & ~(old[1] >> (new[0] - old[0]))
    while bits:
        highest = bits.bit_length() - 1
        bits ^= 1 << highest
        yield new[0] + highest


class Knowledge:
    """What is ordered before this rank's code, as of now. Needs the engine's lock."""

    def __init__(self, rank: int) -> None:
        self._rank = rank
        self.clock: Clock = {rank: (1, 0)}
        self._callbacks: dict[int, dict[int, Callable[[], None]]] = {}

    def now(self) -> Event:
        """The event of what this rank's code does until it next tells anyone."""
        return self._rank, self.clock[self._rank][0] - 1

    def tell(self) -> Clock:
        """The clock, for something that the code so far is ordered before, and no later code."""
        told = self.clock
        self.clock = {**told, self._rank: (told[self._rank][0] + 1, 0)}
        return told

    def when_known(self, event: Event, callback: Callable[[], None]) -> None:
        self._callbacks.setdefault(event[0], {})[event[1]] = callback

    def learn(self, clock: Clock) -> None:
        old = self.clock
        new = self.clock = join(old, clock)
        if new is old:
            return
        for stream, callbacks in list(self._callbacks.items()):
            if callbacks and old.get(stream) != new.get(stream):
                for number in _gained(old.get(stream, _NONE), new[stream]):
                    if callback := callbacks.pop(number, None):
                        callback()
