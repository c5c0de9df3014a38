"""Installs the transports of this folder as a third party would: through an entry point."""

import os
from pathlib import Path

_ENTRY_POINTS = """\
[pgas.transports]
tiny = tiny_transport:TinyTransport
laggy = laggy_transport:LaggyTransport
"""


def install(folder):
    """Make `folder` hold their distribution. Return the environment in which it is found.

    run_job(program, 2, "--transport", "laggy", env=install(tmp_path))
    """
    info = Path(folder) / "extra_transports-1.0.dist-info"
    info.mkdir(exist_ok=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: extra-transports\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(_ENTRY_POINTS)
    path = [str(folder), str(Path(__file__).parent), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, path))}
