"""`pgas-run`: start the ranks of a program on this machine, and see the job to its end."""

from __future__ import annotations

import gc
import sys
from collections.abc import Sequence

from .signals import Signals


def main(argv: Sequence[str] | None = None) -> int:
    signals = Signals()
    # Imported only now, so that a signal during the imports is handled like any other.
    from .command import execute

    gc.freeze()  # So that exiting does not walk the modules.
    return execute(sys.argv[1:] if argv is None else argv, signals)
