"""`pgas.fixture`. `from pgas import *` loads it, and must not need pytest."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, overload

F = TypeVar("F", bound=Callable[..., object])


@overload
def fixture(function: F, /) -> F: ...
@overload
def fixture(**options: Any) -> Callable[[F], F]: ...
def fixture(function: Any = None, /, **options: Any) -> Any:
    """A pytest fixture that runs on each rank of an `spmd` test, inside its job.

    It may be `async`, and may yield. `options` are `pytest.fixture`'s.
    """
    import pytest

    if options.get("scope", "function") != "function":
        raise ValueError(
            f"pgas.fixture cannot have scope={options['scope']!r}, since each test runs in a job "
            "of its own; leave out the scope"
        )

    def declare(function: Any) -> Any:
        function._pgas_autouse = options.get("autouse", False)
        return pytest.fixture(function, **options)

    return declare if function is None else declare(function)
