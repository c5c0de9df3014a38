"""Tells the library's frames from the program's."""

import os

import pgas_transports

_PACKAGES = "pgas", "pgas_transports"

LIBRARY = (
    os.path.dirname(__file__) + os.sep,
    os.path.dirname(pgas_transports.__file__) + os.sep,
    # A compiled function has no frame, but shows in a traceback under such a relative name.
    *(package + os.sep for package in _PACKAGES),
    "transports/pgas_transports/",
)
"""How the names of the library's files start."""
