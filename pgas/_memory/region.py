"""`Region`: the block of memory that a pointer points into."""

from pgas_transports.copy_engine import Memory

from .._async.job import current
from .._errors import NullPointerError, no_job

WORD = 8


class Region:
    """A block of one rank's memory: its heap (`key` 0) or an array that it attached.

    `memory`, `bytes` and `address` are set only while this rank can load and store it. It is
    `live` until its job ends or, on its owner, until it is detached. It starts `skew` bytes past a
    word; its key carries that, for every rank to know.
    """

    def __init__(
        self, job: int, rank: int, key: int, memory: Memory | None = None, *, live: bool = True
    ) -> None:
        self.job = job
        self.rank = rank
        self.key = key
        self.skew = key % WORD
        self.live = live
        self.memory = memory
        self.bytes = None if memory is None else memory.data
        self.address = 0 if memory is None else memory.ctypes.data

    def retire(self) -> None:
        """Lets go of the memory, which stays mapped for as long as any array uses it."""
        self.live = False
        self.address = 0
        self.memory = self.bytes = None

    def refusal(self, call: str) -> Exception:
        """The error for `call` being given a pointer into this region, which is not live."""
        if self.rank < 0:
            return NullPointerError(f"{call} was given a null pointer, which names no memory")
        space = current().space
        if space is None:
            return no_job(call)
        if space.job != self.job:
            return ValueError(
                f"{call} was given a pointer to rank {self.rank} of another job; "
                "a pointer is valid only in the job that made it"
            )
        return ValueError(
            f"{call} was given a pointer to an array that rank {self.rank} has detached"
        )

    def __repr__(self) -> str:
        return f"<Region {self.key} of rank {self.rank}{'' if self.live else ', not live'}>"
