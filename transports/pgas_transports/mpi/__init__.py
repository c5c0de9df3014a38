"""Messages through mpi4py, over whatever interconnect the site's MPI drives."""

from pgas_transports.mpi.transport import MpiTransport

__all__ = ["MpiTransport"]
