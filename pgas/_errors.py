"""The library's own exceptions."""

import sys


class PgasError(Exception):
    """The base of every exception class that `pgas` defines."""

    __module__ = "pgas"


class NullPointerError(PgasError, ValueError):
    """An operation was given `GlobalPtr.null`."""

    __module__ = "pgas"


class SharedHeapError(PgasError, MemoryError):
    """An allocation does not fit under the shared heap's cap."""

    __module__ = "pgas"


class ProgressError(PgasError):
    """A call was made with no open job, on the wrong persona, or where it must not wait."""

    __module__ = "pgas"


class CollectiveMismatch(PgasError):
    """Members of a team disagree on a collective, its root, or a reduction's shape or dtype."""

    __module__ = "pgas"


class DeadlockError(PgasError):
    """Every rank waits inside `pgas`, and nothing can end any of the waits."""

    __module__ = "pgas"


class EpochError(PgasError):
    """A window was used outside an epoch, or against what its epoch promised."""

    __module__ = "pgas"


class RaceError(PgasError):
    """Under `--check`: two accesses conflict, and nothing orders them."""

    __module__ = "pgas"


class RankFailed(PgasError):
    """Another rank died, failed or became unreachable, so the job is over."""

    __module__ = "pgas"


class RemoteError(PgasError):
    """Stands for a remote exception that cannot be rebuilt here; has its text and traceback."""

    __module__ = "pgas"


def no_job(call: str) -> ProgressError:
    """The error for `call` being made outside a job."""
    asyncio = sys.modules.get("asyncio")
    if asyncio is not None and asyncio._get_running_loop() is not None:
        return ProgressError(
            f"{call} needs an open job, and pgas runs on trio, not asyncio; start the program "
            "with pgas.run(main), or from a notebook with pgas.spawn(main, n)"
        )
    return ProgressError(
        f"{call} needs an open job, and this process has none; call it from an async function "
        "that pgas.run(main) runs, or inside `async with pgas.init():` "
        "(a rank's child processes are not ranks)"
    )
