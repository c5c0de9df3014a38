"""Messages over authenticated TCP connections, one for each lane to each peer that is used."""

from pgas_transports.tcp.transport import TcpTransport

__all__ = ["TcpTransport"]
