"""What a program may promise about an epoch."""

import enum


class Mode(enum.Flag):
    """Promises about an epoch, joined by `|`, that let it do less work.

    A broken promise raises `EpochError` where the library can see it.
    """

    __module__ = "pgas"

    NOCHECK = enum.auto()
    """No other rank holds or asks for a conflicting lock, so none is taken."""
    NOSTORE = enum.auto()
    """This rank won't write its own part directly, so the epoch ends without a memory barrier."""
    NOLOAD = enum.auto()
    """This rank won't read its own part directly, so the epoch opens without a memory barrier."""
    NOSYNC = enum.auto()
    """There is no `sync`, so the epoch needs neither memory barrier."""
    NOFLUSH = enum.auto()
    """There is no flush of any kind, so small transfers travel, and are acknowledged, together."""
    NOFLUSHALL = enum.auto()
    """There is no `flush_all` or `flush_local_all`."""
    NOREATTACH = enum.auto()
    """No array is both attached and detached during the epoch, so each is validated only once."""
