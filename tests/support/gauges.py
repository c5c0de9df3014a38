"""What a process uses, and whether tests of limits run at their full size."""

import ctypes
import os
import re
from contextlib import contextmanager
from pathlib import Path

import pytest

MIB = 1 << 20

FULL = bool(os.environ.get("SLOW_TESTS"))
slow = pytest.mark.skipif(not FULL, reason="slow or large; set SLOW_TESTS=1")

SANITIZED = "asan" in os.environ.get("LD_PRELOAD", "")
unsanitized = pytest.mark.skipif(SANITIZED, reason="AddressSanitizer maps terabytes for itself")


def descriptors():
    return len(os.listdir("/proc/self/fd"))


def memory(field="VmRSS"):
    """Bytes, by their name in /proc/self/status."""
    return int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) << 10


@contextmanager
def growing_less_than(nbytes, during):
    """Assert that resident memory never rises by `nbytes` in the body."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)  # Otherwise growth could hide in what earlier tests freed.
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from here.
    before = memory()
    yield
    growth = memory("VmHWM") - before
    print(f"{during}: memory grew by {growth / MIB:.1f} MiB")
    assert SANITIZED or growth < nbytes, during  # AddressSanitizer holds on to what is freed.
