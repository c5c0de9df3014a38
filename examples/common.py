"""What the examples share: a command line, output and checks that speak once for the whole job."""

import argparse
import sys
import time
from collections.abc import Collection, Iterator
from typing import NoReturn, TypeVar

import pgas

T = TypeVar("T")


class Parser(argparse.ArgumentParser):
    """For use inside a job, where every rank parses the same arguments."""

    def __init__(self, description: str | None) -> None:
        super().__init__(description=description, formatter_class=argparse.RawTextHelpFormatter)

    def add_number(
        self, flag: str, default: int, help: str, least: int = 0, most: int | None = None
    ) -> None:
        def number(text: str) -> int:
            value = int(text)
            if value < least or (most is not None and value > most):
                bounds = f"at least {least}" if most is None else f"from {least} to {most}"
                raise argparse.ArgumentTypeError(f"must be {bounds}, not {value}")
            return value

        help = f"{help} (default: {default})"
        self.add_argument(flag, type=number, default=default, metavar="N", help=help)

    def print_help(self, file: object = None) -> None:
        say(self.format_help().rstrip())

    def error(self, message: str) -> NoReturn:
        # The launcher reports only the first rank to exit, so the message appears once.
        sys.exit(f"{self.prog}: {message}")


def say(text: str) -> None:
    if pgas.rank_me() == 0:
        print(text, flush=True)


def heading(text: str) -> None:
    say(f"{text}, {pgas.rank_n()} rank{'s' * (pgas.rank_n() > 1)}")


def check(passed: object, claim: str) -> None:
    """Report that `claim` holds, or end the job with status 1."""
    if not passed:
        sys.exit(f"FAILED: {claim}")
    say(f"ok: {claim}")


def share(total: int, rank: int, ranks: int) -> range:
    """One rank's block of `total` items. If there are too few, the last ranks get none."""
    each, extra = divmod(total, ranks)
    return range(rank * each + min(rank, extra), (rank + 1) * each + min(rank + 1, extra))


def with_progress(items: Collection[T], label: str) -> Iterator[T]:
    """Iterate, while rank 0 says every few seconds how far it has come."""
    due = time.monotonic() + 3 if pgas.rank_me() == 0 else float("inf")
    for done, item in enumerate(items):
        if time.monotonic() > due:
            print(f"{label} {done:,} of {len(items):,}", file=sys.stderr, flush=True)
            due = time.monotonic() + 3
        yield item
