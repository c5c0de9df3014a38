"""Makes the suite independent of the shell that it runs in."""

import os
import signal
from pathlib import Path

import pytest

from pgas import _settings

pytest.register_assert_rewrite(*(path.stem for path in Path(__file__).parent.glob("support/*.py")))

for option in _settings.OPTIONS.values():
    if option.has_flag:
        os.environ.pop(option.variable, None)

# A shell's background job ignores SIGINT, and so would its children. They inherit no handler.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Tests start hundreds of processes, each of which would compile the library again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
