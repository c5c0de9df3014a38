"""Sparse shared memory without a name, so that nothing is left behind when a job is killed."""

from __future__ import annotations

import errno
import mmap
import os
import sys
import tempfile


def create(label: str, nbytes: int) -> int:
    """A descriptor of `nbytes` zeroed bytes, which take no memory until they are touched."""
    file = _nameless_file(label)
    try:
        os.ftruncate(file, nbytes)
    except BaseException:
        os.close(file)
        raise
    return file


def map_whole(file: int) -> mmap.mmap:
    """All of `file`. Before Python 3.13, the mapping holds a descriptor until it is collected."""
    if sys.version_info >= (3, 13):
        mapping = mmap.mmap(file, 0, trackfd=False)
    else:
        mapping = mmap.mmap(file, 0)
    mapping.madvise(mmap.MADV_DONTDUMP)  # A core dump would touch every page.
    return mapping


def _nameless_file(label: str) -> int:
    # A memfd is not limited by the size of /dev/shm, where running out is a SIGBUS.
    if hasattr(os, "memfd_create"):
        try:
            return os.memfd_create(label)
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.EPERM):  # An old kernel, or a sandbox.
                raise
    folder = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryFile(prefix=label, dir=folder) as file:
        return os.dup(file.fileno())
