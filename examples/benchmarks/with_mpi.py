"""The program of every mpi4py job: runs the cases that it is given."""

from mpi_cases.clock import Clock, me
from sampling import hand_in, orders


def main() -> None:
    results = []
    for case, args, quick in orders("mpi_cases"):
        clock = Clock(quick)
        found = case(clock, *args) or {}
        results.append(clock.figures() | found)
    if me == 0:
        hand_in(results)


if __name__ == "__main__":
    main()
