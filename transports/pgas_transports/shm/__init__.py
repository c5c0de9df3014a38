"""The `shm` transport: rings and heaps in memory that the ranks of one node share."""

from pgas_transports.atomics import NATIVE

if not NATIVE:
    raise ImportError(
        "shared memory needs the C extension of pgas, which is missing; install a C "
        "compiler and Python's headers and reinstall pgas, or use --transport tcp"
    )

from pgas_transports.shm.transport import ShmTransport

__all__ = ["ShmTransport"]
