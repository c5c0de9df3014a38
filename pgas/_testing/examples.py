"""An `spmd` test under `@given`. Hypothesis runs in pytest's process, and each example is a job."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

import pytest

from .verdict import Verdict, annotate


def try_examples(
    item: pytest.Function,
    arguments: dict[str, Any],
    run: Callable[[dict[str, Any]], Verdict | None],
) -> Verdict | None:
    """The verdict on the smallest example that fails."""
    from hypothesis import Phase, settings
    from hypothesis.strategies import DataObject

    given: Any = item.function
    inner, usual = given.hypothesis.inner_test, given._hypothesis_internal_use_settings
    last: Verdict | None = None

    @wraps(inner)
    def on_ranks(*args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        nonlocal last
        example = inspect.signature(inner).bind(*args, **kwargs).arguments
        if item.instance is not None:
            del example[next(iter(example))]
        for name, value in example.items():
            if isinstance(value, DataObject):
                pytest.fail(
                    f"{name!r} is st.data(), from which the ranks cannot draw; "
                    "draw in an @st.composite strategy",
                    pytrace=False,
                )
        if last := run(example):
            raise last.error

    given.hypothesis.inner_test = on_ranks
    # An example's time includes starting processes, and the lines that it ran are not seen here.
    given._hypothesis_internal_use_settings = settings(
        usual,
        deadline=None,
        report_multiple_bugs=False,
        phases=[phase for phase in usual.phases if phase is not Phase.explain],
    )
    try:
        item.obj(**arguments)
    except BaseException as error:
        if last is None or error is not last.error:
            raise
        if hasattr(last.longrepr, "reprtraceback"):
            notes = getattr(error, "__notes__", ())
            shown = str(last.longrepr)
            annotate(last.longrepr, "\n".join(n for n in notes if n not in shown).splitlines())
        return last
    finally:
        given.hypothesis.inner_test, given._hypothesis_internal_use_settings = inner, usual
    return None
