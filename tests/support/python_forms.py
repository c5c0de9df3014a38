"""The Python form of a module of primitives, which its extension hides from `import`."""

import importlib.util
from pathlib import Path


def python_form(module):
    name = module.__name__
    path = Path(module.__file__).with_name(name.rpartition(".")[2] + ".py")
    spec = importlib.util.spec_from_file_location(name, path)
    form = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(form)
    return form
