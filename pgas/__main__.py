"""`python -m pgas` is `pgas-run`."""

import sys

from pgas._launch.run import main

if __name__ == "__main__":
    sys.exit(main())
