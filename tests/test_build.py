"""The build in use is whole: a module that failed to compile would otherwise only be slow."""

import importlib
import os
from pathlib import Path

import pgas
import pgas_transports


def test_every_module_is_in_the_form_that_this_run_is_meant_to_test():
    forms = {"primitives": set(), "core": set()}
    for package in (pgas, pgas_transports):
        root = Path(package.__file__).parent
        for types in root.rglob("*.pxd"):
            name = ".".join(types.with_suffix("").relative_to(root.parent).parts)
            found = importlib.machinery.PathFinder.find_spec(name, [str(types.parent)])
            if found is not None and types.stem != "__init__":
                kind = "primitives" if types.with_suffix(".pyx").exists() else "core"
                forms[kind].add("interpreted" if found.origin.endswith(".py") else "compiled")
    assert len(forms["primitives"]) == len(forms["core"]) == 1
    if wanted := os.environ.get("TEST_CORE"):
        assert forms == {"primitives": {"compiled"}, "core": {wanted}}
