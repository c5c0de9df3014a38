"""The task of a rank under `pgas-run`: run the user's program just as `python` would."""

from __future__ import annotations

import builtins
import gc
import os
import sys
from importlib import import_module
from importlib.machinery import SourceFileLoader
from types import ModuleType


class _NoSuchProgram(SystemExit):
    status = 2


def preload(module: str) -> None:
    """Import `module`, and hide all that exists so far from the garbage collector.

    Walking a library's objects again and again, on import and on exit, is a sixth of a short job.
    The program must have made nothing yet, since what is hidden may never be finalised.
    """
    gc.disable()
    try:
        import_module(module)
    finally:
        gc.freeze()
        gc.enable()


def fresh_main() -> ModuleType:
    """Replace `__main__` with an empty module."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins)
    if sys.version_info < (3, 14):
        vars(main).update(__annotations__={})
    return main


def perform(payload: tuple[bool, list[str]]) -> tuple[None, None]:
    is_module, (target, *arguments) = payload
    is_script = not (is_module or os.path.isdir(target) or target.endswith((".zip", ".pyz")))
    if is_script:
        _search_first(os.path.dirname(os.path.realpath(target)))
    else:
        _search_first(os.getcwd() if is_module else os.path.abspath(target), always=not is_module)
    preload("trio")  # Not numpy, whose variables a program may set before it imports it.
    main = fresh_main()
    sys.argv[:] = ["-m" if is_module else target, *arguments]
    usual_hook = sys.excepthook
    try:
        if is_script:
            _run_script(os.path.abspath(target), main)
        else:
            _run_module(target if is_module else "__main__", set_argv=is_module)
    except SystemExit as stop:
        if stop.code not in (None, 0):
            raise
    except Exception as error:
        if sys.excepthook is not usual_hook:
            sys.excepthook(type(error), error, error.__traceback__)
        raise
    return None, None


def _search_first(folder: str, *, always: bool = False) -> None:
    if not sys.flags.safe_path:
        sys.path[0] = folder
    elif always:
        sys.path.insert(0, folder)


def _run_script(path: str, main: ModuleType) -> None:
    loader = SourceFileLoader("__main__", path)
    vars(main).update(__file__=path, __loader__=loader)
    if sys.version_info < (3, 15):
        vars(main).update(__cached__=None)
    exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(main))


def _run_module(name: str, *, set_argv: bool) -> None:
    import runpy

    try:
        # This is what `python -m` calls. `run_module` would take `__main__` away again before
        # the program's threads and exit handlers have finished with it.
        runpy._run_module_as_main(name, set_argv)  # type: ignore[attr-defined]
    except SystemExit as stop:
        if isinstance(stop.__context__, runpy._Error):  # type: ignore[attr-defined]
            raise _NoSuchProgram(str(stop.__context__)) from None
        raise
