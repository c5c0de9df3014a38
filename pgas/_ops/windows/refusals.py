"""What windows say when they refuse a call."""

from ..._async import job
from ..._errors import EpochError
from .mode import Mode


def not_modes(call: str, assume: object) -> TypeError:
    return TypeError(
        f"{call}: assume must be pgas.Mode flags, such as Mode.NOCHECK | Mode.NOFLUSH, "
        f"not {assume!r}"
    )


def second_epoch(call: str, member: int) -> EpochError:
    return EpochError(
        f"{call}: this rank is already in, or waiting for, an epoch at rank {member} of this "
        "window; leave it first (a rank's tasks share its epochs)"
    )


def rival(call: str, holder: int, member: int) -> EpochError:
    return EpochError(
        f"{call} assumed Mode.NOCHECK, but rank {holder} holds a conflicting lock at rank "
        f"{member}; drop the assertion, or synchronise first"
    )


def broken_promise(call: str, promises: int, opener: str) -> EpochError:
    return EpochError(
        f"{call} breaks the promise {Mode(promises)} of the open epoch; "
        f"leave that out of {opener}'s assume="
    )


def not_atomic(op: object) -> TypeError:
    return TypeError(
        f"win.accumulate cannot apply {op!r} atomically; use operator.add, sub, mul, and_, or_ or "
        "xor, min or max, their numpy ufuncs, or pgas.atomic.store to replace"
    )


def no_epoch(call: str, member: int) -> EpochError:
    return EpochError(
        f"{call} needs an open epoch at rank {member}; call it in `async with win.lock({member}):` "
        "or `win.lock_all()` (pgas.rput, rget and atomic need none)"
    )


def foreign(call: str, target: object) -> ValueError:
    return ValueError(
        f"{call} was given {target!r}, which is not in this window; "
        "use win[rank], or a pointer from this window's attach"
    )


def no_epochs(call: str) -> EpochError:
    return EpochError(f"{call} needs an open epoch; call it in `async with win.lock_all():`")


def gone(call: str, freed: bool) -> ValueError:
    job.opened(call)
    why = "has been freed" if freed else "belongs to a job that has ended"
    return ValueError(f"{call}: this window {why}; make another with Window.allocate")
