"""Transports move bytes between the ranks of a job. See `pgas_transports.interface`."""

__version__ = "0.1.0"
