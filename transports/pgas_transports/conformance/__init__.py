"""The checks that every transport must pass. `python -m pgas_transports.conformance NAME` runs all.

Each of `CHECKS` is an SPMD function: every rank calls `check(transport, rank, size, all_gather)`
on at least three ranks, and it raises on those that see a promise broken. `Runner` does that on
processes of its own. Under another launcher, pass that launcher's all-gather, and leave out the
checks whose `kills` is true.
"""

from pgas_transports.conformance import delivery, lifetime, waking
from pgas_transports.conformance.probe import Check, ConformanceError
from pgas_transports.conformance.runner import Runner

__all__ = ["CHECKS", "Check", "ConformanceError", "Runner"]

CHECKS: tuple[Check, ...] = tuple(
    item
    for module in (delivery, waking, lifetime)
    for item in vars(module).values()
    if isinstance(item, Check)
)
