"""Tracebacks and stacks without the frames of pgas and trio.

This works on text, because that is the one form common to an exception's own frames, the remote
ones in its notes, and what `faulthandler` writes.
"""

from __future__ import annotations

import os
import re
import sys
import threading
from importlib.util import find_spec

from pgas import _settings
from pgas._frames import LIBRARY

# Exception groups draw bars in the margin.
_FRAME = re.compile(r'([ |]*)File "(.*)", line ')
_HEADING = re.compile(r".*\(most recent call (last|first)\):$")


def whereabouts() -> str:
    """The stack of each thread of this process, and what its job awaits. For any thread."""
    import traceback  # The launcher imports this module, and never needs that one.

    frames = sys._current_frames()
    text = ""
    for thread in threading.enumerate():
        if thread.ident in frames:
            text += f"Stack of {thread.name} (most recent call last):\n"
            stack = traceback.extract_stack(frames[thread.ident])
            while len(stack) > 1 and stack[0].filename == threading.__file__:  # How it started.
                del stack[0]
            text += "".join(stack.format())
    if describe := getattr(sys.modules.get("pgas._job.waiting"), "describe", None):
        try:
            text += describe()
        except Exception as error:  # The rank runs on meanwhile; its stacks are still of use.
            text += f"Its tasks could not be listed: {error!r}"
    return text


def folders_of(*packages: str) -> tuple[str, ...]:
    """How the names of these packages' files start. It does not import them."""
    specs = filter(None, map(find_spec, packages))
    return tuple(path + os.sep for spec in specs for path in spec.submodule_search_locations or ())


def trim(text: str) -> str:
    """`text` without the frames that are no part of the user's program."""
    if _wanted_whole():
        return text
    library = os.path.dirname(os.__file__)
    hidden = (
        *LIBRARY,
        *folders_of("trio", "outcome"),
        *(os.path.join(library, name) for name in ("contextlib.py", "runpy.py")),
        "<frozen runpy>",
        "<frozen importlib.",
    )
    lines = text.splitlines()
    kept = []
    inside = None  # The margin of the lines that belong to a hidden frame.
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        if frame := _FRAME.match(line):
            # A rank starts as `python -c`, whose one frame adjoins ours.
            starter = frame[2] == "<string>" and (
                "rank.py" in following or line.endswith("line 1 in <module>")
            )
            inside = frame[1] + " " if frame[2].startswith(hidden) or starter else None
        elif inside and not line.startswith(inside):
            inside = None
        if not inside:
            kept.append(line)
    return "".join(
        line + "\n"
        for line, following in zip(kept, [*kept[1:], ""], strict=False)
        if not _HEADING.match(line) or _FRAME.match(following)
    )


def _wanted_whole() -> bool:
    try:
        return _settings.load().full_tracebacks
    except ValueError:  # The bad setting may be the very error that is being reported.
        return False
