"""Ranks that a cluster's own launcher started: `mpiexec`, `srun` and the like.

They meet once, through MPI or a shared directory, to join themselves into a tree of TCP
connections. That tree then does what `pgas-run` would: it carries each job's exchanges, and ends
every rank when one fails.
"""

from __future__ import annotations

import sys

from pgas._job.bootstrap import Alone, Bootstrap
from pgas._job.cluster import launchers


def detect() -> Bootstrap:
    """Join the other ranks that this process's launcher started, if it has one."""
    from pgas import _settings  # Not sooner: importing `pgas` imports this package.

    place = launchers.claim()
    if place is None:
        if _settings.load().timeout is None:
            return Alone()
        place = launchers.Placement(0, 1)  # A member enforces its own timeout.
    if not place.size:
        from pgas._job.cluster.rendezvous import ask_size

        place = ask_size(place, _settings.load())
    if place.hint:
        print(f"pgas: {place.hint}", file=sys.stderr)
    from pgas._job.cluster.member import Member  # Too slow to import for nothing.

    return Member(place)
