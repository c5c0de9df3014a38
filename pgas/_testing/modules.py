"""Test modules on the ranks: under the names that pytest gave them, with assertions rewritten.

RPCs send functions and classes by module and name, and in pytest's `importlib` mode no entry of
`sys.path` leads to those names. So pytest's process lists where each such module came from.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from types import CodeType, ModuleType

from _pytest.assertion.rewrite import AssertionRewritingHook, rewrite_asserts

Source = tuple[str | None, list[str] | None, bool]
"""A module's file, its folders if it is a package, and whether to rewrite its assertions."""


def _is_rewritten(module: object) -> bool:
    return isinstance(getattr(module, "__loader__", None), AssertionRewritingHook)


def list_sources(test_module: ModuleType) -> dict[str, Source]:
    """The project's test modules, conftests and assertion helpers, and the packages above them."""
    names = [test_module.__name__]
    for name, module in list(sys.modules.items()):
        # pytest rewrites the packages of installed plugins too, which would only cost time here.
        ours = name.partition(".")[0] in ("pgas", "pgas_transports")
        if _is_rewritten(module) and not ours and "-packages/" not in str(module.__file__):
            names.append(name)
    sources: dict[str, Source] = {}
    for name in names:
        is_parent = False
        while name and name not in sources:
            found = test_module if name == test_module.__name__ else sys.modules.get(name)
            folders = getattr(found, "__path__", [] if is_parent else None)
            file = getattr(found, "__file__", None)
            sources[name] = (file, None if folders is None else list(folders), _is_rewritten(found))
            name, is_parent = name.rpartition(".")[0], True
    return sources


class _RewritingLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        source = self.get_data(self.path)
        tree = ast.parse(source, self.path)
        rewrite_asserts(tree, source, self.path)
        return compile(tree, self.path, "exec", dont_inherit=True)


def module_at(name: str, file: str) -> ModuleType:
    """That module, though another may have taken its name, as each folder's `conftest` does."""
    module = import_module(name)
    return module if module.__file__ == file else _load(name, file)


@cache
def _load(name: str, file: str) -> ModuleType:
    module = ModuleType(name)
    module.__file__ = file
    _RewritingLoader(name, file).exec_module(module)
    return module


class Finder:
    """The import hook of a rank."""

    def __init__(self) -> None:
        self._sources: dict[str, Source] = {}

    def install(self, sources: dict[str, Source]) -> None:
        """Find `sources` from here on."""
        for name, source in sources.items():
            if self._sources.get(name, source)[0] != source[0]:  # As each folder's `conftest` does.
                sys.modules.pop(name, None)
        self._sources.update(sources)
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._sources:
            return None
        file, folders, rewrite = self._sources[name]
        if file is None:
            spec = ModuleSpec(name, None)
            spec.submodule_search_locations = folders
            return spec
        loader = _RewritingLoader(name, file) if rewrite else None
        return spec_from_file_location(
            name, file, loader=loader, submodule_search_locations=folders
        )
