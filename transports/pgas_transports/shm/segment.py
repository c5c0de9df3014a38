"""Sparse shared memory without a name, so that nothing is left behind when a job is killed."""

from __future__ import annotations

import ctypes
import errno
import mmap
import os
import shutil
import sys
import tempfile

_MFD_CLOEXEC = 1


def create(label: str, nbytes: int) -> int:
    """A descriptor of `nbytes` zeroed bytes, which take no memory until they are touched."""
    file = _nameless_file(label, nbytes)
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


def _nameless_file(label: str, nbytes: int) -> int:
    # Outgrowing a file system is a SIGBUS, and a container's /dev/shm is tiny. A memfd is in none.
    try:
        return _memfd(label)
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.EPERM):  # An old kernel, or a sandbox.
            raise
    folders = [
        folder for folder in ("/dev/shm", tempfile.gettempdir()) if os.access(folder, os.W_OK)
    ]
    roomiest = max(folders, key=lambda folder: min(shutil.disk_usage(folder).free, nbytes))
    with tempfile.TemporaryFile(prefix=label, dir=roomiest) as file:
        return os.dup(file.fileno())


def _memfd(label: str) -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create(label)
    # A Python that was built against an old C library lacks the function, though this one has it.
    create = getattr(ctypes.CDLL(None, use_errno=True), "memfd_create", None)
    file: int = create(label.encode(), _MFD_CLOEXEC) if create else -1
    if file < 0:
        code = ctypes.get_errno() if create else errno.ENOSYS
        raise OSError(code, os.strerror(code))
    return file
