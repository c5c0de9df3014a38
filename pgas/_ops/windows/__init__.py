"""Windows and passive-target epochs: locks and bookkeeping around the ordinary transfers."""

from .mode import Mode
from .window import Window

__all__ = ["Mode", "Window"]
