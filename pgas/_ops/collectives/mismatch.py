"""Finds out that members disagree on a collective, and tells them all.

Every message and every post in a slot carries its collective's signature, and is used only if that
is the receiver's too. So members that disagree either send something that nobody expects, or wait.
Either way, one of them sends the other its call in words, and that one, knowing both, breaks the
team: its collectives fail from that one on, on every member.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..._comm.wire import Payload
from ..._errors import CollectiveMismatch
from .collective import Collective, Group, Message
from .messages import BROKEN, DIFFERS, FORGOTTEN, HEADER, STALLED
from .signatures import in_words

if TYPE_CHECKING:
    from .engine import CollectiveEngine


class MismatchDetector:
    """Everything here needs the engine's lock."""

    def __init__(self, engine: CollectiveEngine) -> None:
        self._engine = engine
        self.leaving = False
        self.disputed: set[int] = set()
        """The teams on which this rank has sent DIFFERS, and awaits the verdict."""
        self.in_flight = 0
        """How many posts were on their way at the last round of leaving. Any may be a stray."""
        self.unreported: dict[int, str] = {}
        """By team, the mismatches that no future of this rank has raised."""
        self._early_verdicts: dict[int, tuple[int, str]] = {}
        for kind in FORGOTTEN, DIFFERS, BROKEN:
            engine.here.handle(kind, self._on_message)

    def admit(self, group: Group) -> None:
        if group.id in self._early_verdicts:
            self._break(group, *self._early_verdicts.pop(group.id))

    def report(self, group: Group) -> CollectiveMismatch:
        assert group.broken is not None
        self.unreported.pop(group.id, None)
        return CollectiveMismatch(group.broken[1])

    def probe_stalled(self) -> None:
        """Probe each team's oldest collective, if it was waiting at the last call too."""
        self.refuse_if_leaving()
        for group in self._engine.groups.values():
            if c := next(iter(group.active.values()), None):
                if c.probed is None:
                    c.probed = set()
                else:
                    self.probe(c)

    def probe(self, c: Collective) -> None:
        """Tell those whom `c` waits for what it is. They keep that until they start theirs."""
        c.probed = c.probed or set()
        for peer in set(c.waits_for()) - c.probed:
            c.probed.add(peer)
            words = self._own(c.group, c.number)[1]
            self._engine.send(c.group, peer, STALLED, c.number, c.call.signature, words)

    def refuse_if_leaving(self) -> None:
        # Once `main` has returned, only an async handler could start a collective.
        if self.leaving and not self._engine.here.rpc_server.running:
            self.refuse_early()

    def refuse_early(self, only: Group | None = None) -> None:
        """Dispute what others have started on one team, or on all, and this rank never will."""
        for group in [only] if only else list(self._engine.groups.values()):
            # On the world, leaving is itself a collective, and is compared like any other.
            for number in sorted(group.early) if group is not self._engine.world else ():
                message = group.early.pop(number, None)
                while message is not None:
                    self.judge(group, number, message)
                    message = message.next

    def judge(self, group: Group, number: int, message: Message) -> None:
        """Deal with a message that no collective here can use."""
        peer = message.peer
        if group.fails(number):
            return
        own, words = self._own(group, number)
        if message.kind != STALLED:
            self.disputed.add(group.id)
            self._engine.send(group, peer, DIFFERS, number, own, words)
        elif not own and number < group.started:
            self._engine.send(group, peer, FORGOTTEN, number, own, words)
        elif own != message.signature:
            self._declare(group, number, peer, message.data)

    def _own(self, group: Group, number: int) -> tuple[int, str]:
        """The signature of this rank's collective, or 0; and the collective in words."""
        rank = group.ranks[group.me]
        if c := group.active.get(number):
            return c.call.signature, in_words(c.call.terms, c.site, rank)
        for record in group.finished:
            if record.number == number:
                return record.call.signature, in_words(record.call.terms, record.site, rank)
        if number < group.started:
            return 0, f"another collective, long finished, on rank {rank}"
        return 0, f"{'destroying the team' if group.ended else 'leaving the job'} on rank {rank}"

    def _on_message(self, sender: int, head: bytes, body: Payload | None = None) -> None:
        payload = head[HEADER.size :] if body is None else body
        kind, id, number, _, peer = HEADER.unpack_from(head)
        group = self._engine.groups.get(id)
        if kind == BROKEN:
            if group:
                self._break(group, number, bytes(payload).decode())
            else:
                self._early_verdicts[id] = number, bytes(payload).decode()
        elif group is None:
            if kind == DIFFERS:  # It awaits a verdict, though this rank has forgotten the team.
                reason = f"members disagree on collective {number + 1} of a destroyed team"
                header = HEADER.pack(BROKEN, id, number, 0, 0)
                self._engine.here.endpoint(sender).post(header, reason.encode())
        elif kind == DIFFERS or ((c := group.active.get(number)) and peer in c.waits_for()):
            self._declare(group, number, peer, payload)

    def _declare(self, group: Group, number: int, peer: int, theirs: Payload) -> None:
        sides = [self._own(group, number)[1], bytes(theirs).decode()]
        first, second = sides if group.me < peer else reversed(sides)
        reason = f"collective {number + 1} of {group.name} is {first} but {second}"
        if group.broken and group.fails(number):
            number, reason = group.broken
        self._engine.send(group, peer, BROKEN, number, text=reason)
        self._break(group, number, reason)

    def _break(self, group: Group, number: int, reason: str) -> None:
        engine = self._engine
        self.disputed.discard(group.id)
        if group.fails(number):
            return
        if not group.broken:
            self.unreported[group.id] = reason
        group.broken = number, reason
        for k in range((group.size - 1).bit_length()):
            engine.send(group, (group.me + (1 << k)) % group.size, BROKEN, number, text=reason)
        for c in [c for c in group.active.values() if c.number >= number]:
            c.fail(self.report(group))
        for later in [later for later in group.early if later >= number]:
            del group.early[later]
        engine.window.forget(group.id, number)
        for key in [key for key in engine.followers if key[0] == group.id and key[1] >= number]:
            for follower in engine.followers.pop(key):
                engine.here.soon(follower)
