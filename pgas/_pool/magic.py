"""The `%%pgas` magic, which runs a notebook's cell on every rank of a pool."""

from __future__ import annotations

import ast
import inspect
import linecache
import pprint
from itertools import count
from types import CodeType, FunctionType
from typing import Any

from .._launch.ship_main import main_globals
from . import executor

_cells = count(1)


def register(shell: Any) -> None:
    def pgas(line: str, cell: str) -> None:
        """Run the cell on every rank of the newest pool; or, as `%%pgas name`, of that one.

        It may use `await`. What it assigns stays on the ranks.
        """
        pool = _pool_named(line.partition("#")[0].strip(), shell.user_ns)
        try:
            # As a function, it is shipped with the notebook's globals that it names.
            shown = pool.run(_run, FunctionType(_compile(cell), shell.user_global_ns))
        except BaseException as error:
            raise error.with_traceback(None) from None
        for rank, text in enumerate(shown):
            if text is not None:
                print(f"[{rank}] " + text.replace("\n", "\n" + " " * len(f"[{rank}] ")))

    shell.register_magic_function(pgas, "cell")


def _pool_named(name: str, namespace: dict[str, Any]) -> executor.Pool:
    from IPython.core.error import UsageError

    pool = namespace.get(name) if name else executor.newest()
    if isinstance(pool, executor.Pool):
        return pool
    if name:
        raise UsageError(f"%%pgas takes the name of a pgas.Pool, which {name!r} is not")
    raise UsageError("%%pgas needs a pool; make one in an earlier cell: pool = pgas.Pool(4)")


def _compile(cell: str) -> CodeType:
    """Code that leaves the value of a last expression in `__shown__`."""
    name, source = f"<%%pgas cell {next(_cells)}>", "\n" + cell  # Line 1 is the magic's.
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    tree = ast.parse(source, name)
    if tree.body and isinstance(last := tree.body[-1], ast.Expr) and cell.rstrip()[-1] != ";":
        kept = ast.Assign([ast.Name("__shown__", ast.Store())], last.value)
        tree.body[-1] = ast.fix_missing_locations(ast.copy_location(kept, last))
    code: CodeType = compile(tree, name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    return code


async def _run(cell: FunctionType) -> str | None:
    namespace = main_globals()
    started = eval(cell.__code__, namespace)
    if cell.__code__.co_flags & inspect.CO_COROUTINE:
        await started
    value = namespace.pop("__shown__", None)
    return None if value is None else pprint.pformat(value, sort_dicts=False)
