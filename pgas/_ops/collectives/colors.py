"""Compares the colours of a `split`, which have travelled."""

from __future__ import annotations

import io
import pickle
import sys
from collections.abc import Hashable
from typing import Any

from . import values


def require_color(color: Hashable) -> None:
    try:
        hash(color)
    except TypeError:
        raise TypeError(f"split needs a hashable color, such as an int, not {color!r}") from None
    if not are_equal(color, values.decode(values.encode("split", color))):
        raise TypeError(
            f"split needs a color that equals a copy of itself, such as an int, not {color!r}"
        )


def are_equal(own: Any, theirs: Any) -> bool:
    """A class defined in a function is another on each rank, so it is known here by its name."""
    if isinstance(own, tuple) != isinstance(theirs, tuple):  # numpy would compare each item.
        return False
    if own == theirs:
        return True
    if type(own) in (int, str) or type(theirs) in (int, str) or theirs is None:
        return False
    import cloudpickle

    classes: dict[str, type] = {}

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, obj: Any) -> str | None:
            if not isinstance(obj, type):
                return None
            name = _name_of(obj)
            classes.setdefault(name, obj)
            return name

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: str) -> type:
            return classes[name]

    Pickler(io.BytesIO()).dump(own)
    Pickler(file := io.BytesIO()).dump(theirs)
    return bool(own == Unpickler(io.BytesIO(file.getvalue())).load())


def _name_of(kind: type) -> str:
    found: Any = sys.modules.get(kind.__module__)
    for part in kind.__qualname__.split("."):
        found = getattr(found, part, None)
    # One that cannot be imported travels by value, which loses its qualified name.
    name = kind.__qualname__ if found is kind else f"<locals>.{kind.__name__}"
    return f"{kind.__module__}:{name}"
