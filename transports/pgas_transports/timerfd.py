"""A timer that can be slept on beside other descriptors. `os` has one only from Python 3.13."""

import ctypes
import os
import struct
import time

_libc = ctypes.CDLL(None, use_errno=True)


def create() -> int:
    fd: int = _libc.timerfd_create(time.CLOCK_MONOTONIC, os.O_NONBLOCK | os.O_CLOEXEC)
    if fd < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return fd


def start(fd: int, seconds: float) -> None:
    """Make it readable after `seconds`, and not until then."""
    _set(fd, max(int(seconds * 1e9), 1))


def stop(fd: int) -> None:
    _set(fd, 0)


def _set(fd: int, nanoseconds: int) -> None:
    _libc.timerfd_settime(fd, 0, struct.pack("4l", 0, 0, *divmod(nanoseconds, 10**9)), None)
