"""Runs the conformance suite on an installed transport."""

import argparse
import sys

from pgas_transports.conformance import CHECKS, ConformanceError, Runner
from pgas_transports.interface import TransportError, load


def main() -> int:
    parser = argparse.ArgumentParser("python -m pgas_transports.conformance", description=__doc__)
    parser.add_argument("transport", help="its name in the entry-point group pgas.transports")
    parser.add_argument("-n", "--ranks", type=int, default=3, help="at least 3, the default")
    options = parser.parse_args()
    try:
        runner = Runner(load(options.transport), options.ranks)
    except (TransportError, ValueError) as error:
        parser.error(str(error))
    checks = [check for check in CHECKS if check.applies_to(runner.transport)]
    passed = 0
    with runner:
        for check in checks:
            try:
                runner.run(check)
            except ConformanceError as error:
                print(f"FAILED {check.name}\n{error}", flush=True)
            else:
                print(f"ok     {check.name}", flush=True)
                passed += 1
    print(f"{passed} of {len(checks)} checks passed")
    return 0 if passed == len(checks) else 1


if __name__ == "__main__":
    sys.exit(main())
