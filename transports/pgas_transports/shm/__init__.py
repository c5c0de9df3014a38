"""The `shm` transport: rings and heaps in memory that the ranks of one node share."""

try:
    import pgas_transports._native  # noqa: F401
except ImportError as error:
    raise ImportError(
        f"shared memory needs the C extension of pgas, which is missing ({error}); install a C "
        "compiler and Python's headers and reinstall pgas, or use --transport tcp"
    ) from error

from pgas_transports.shm.transport import ShmTransport

__all__ = ["ShmTransport"]
