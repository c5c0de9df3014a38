"""This layer's parts, put together for one job."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from .._async.persona import Persona
from .._errors import no_job
from .._memory.space import AddressSpace
from .caller import Caller
from .engine import Engine
from .initiator import Initiator
from .locks import Locks
from .registry import Registry
from .server import Server, Task
from .target import Target


class Rank:
    """This process as a member of the open job."""

    __slots__ = (
        "caller",
        "engine",
        "initiator",
        "locks",
        "master",
        "me",
        "nodes",
        "on_abort",
        "registry",
        "server",
        "size",
        "space",
        "target",
    )

    def __init__(
        self,
        engine: Engine,
        space: AddressSpace,
        nodes: list[int],
        master: Persona,
        start_task: Callable[[Task], None],
    ) -> None:
        self.me = engine.rank
        self.size = engine.size
        self.nodes = nodes
        """For each world rank, the lowest rank that shares memory with it."""
        self.engine = engine
        self.space = space
        self.master = master
        self.registry = Registry(space.job, self.me)
        self.caller = Caller(engine, self.registry)
        self.server = Server(engine, self.caller, self.registry, master, start_task)
        self.initiator = Initiator(engine, self.caller)
        self.locks = Locks(engine, space)
        self.target = Target(engine, space)
        self.on_abort: Callable[[BaseException], None] = lambda error: None
        """Fails what the layer above has pending."""

    def calls(self) -> tuple[int, int]:
        """How many calls have begun here, and how many have ended here.

        A call ends when its reply arrives or, without one, when its handler does. So the sums over
        all ranks are equal exactly when no call is on its way, running or being answered.
        """
        return self.caller.begun, self.caller.answered + self.server.finished

    def abort(self, error: BaseException) -> None:
        """Fail everything that is still pending. For a job that is over."""
        for endpoint in self.engine.unfinished:
            for operation in endpoint.pending.values():
                operation.report_failure(error)
        for sink in self.caller.awaited.values():
            sink._persona._post(sink._fail, error)
        self.on_abort(error)


current: Rank | None = None


def this_rank(call: str) -> Rank:
    if current is None:
        raise no_job(call)
    return current


def checked_rank(call: str, rank: Any, size: int, group: str = "job", role: str = "rank") -> int:
    """`rank` as an `int`, if it is one of `size`."""
    try:
        index = operator.index(rank)
    except TypeError:
        raise TypeError(f"{call}: the {role} must be an integer, not {rank!r}") from None
    if not 0 <= index < size:
        raise ValueError(
            f"{call}: there is no {role} {index} in a {group} of {size}; use 0 to {size - 1}"
        )
    return index
