"""How `pgas.stats()` changes."""

from collections import Counter
from contextlib import contextmanager

import pgas


@contextmanager
def counted(prefix=""):
    """Gives a `Counter` that, after the block, has the changes to the counters under `prefix`."""
    changes = Counter()
    before = pgas.stats()
    yield changes
    for name, value in pgas.stats().items():
        if name.startswith(prefix) and value != before[name]:
            changes[name.removeprefix(prefix)] = value - before[name]
