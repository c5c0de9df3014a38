"""The collectives as users call them. Each checks its arguments before anything starts."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from pgas_transports import raw

from ..._async import notifier
from ..._async.completions import Completions
from ..._async.future import Future
from ..._comm import engine
from . import gather_scatter, reduce_small, starting
from . import values as user_values
from .collective import Collective, Group
from .ops import Op

if TYPE_CHECKING:
    from ..teams import Team

_NO_RESULT = notifier.NO_RESULT
_RESULT = notifier.RESULT
_RESULT_UNLESS_NONE = notifier.RESULT_UNLESS_NONE


@overload
def barrier(*, team: Team | None = None, cx: None = None) -> Future[None]: ...
@overload
def barrier(*, team: Team | None = None, cx: Completions) -> Any: ...
def barrier(*, team: Team | None = None, cx: Completions | None = None) -> Any:
    """A future that is ready once every member has called this.

    It also completes the one-sided operations that members started between members before it. It
    does not wait for RPCs: `quiesce` does.
    """
    group = starting.enter("barrier", team)
    c: Collective = Collective.__new__(Collective)
    c.set_up(group, group.call("barrier", None))
    return starting.start("barrier", c, notifier.checked("barrier", cx), _NO_RESULT)


@overload
def broadcast(
    value: Any, root: int = 0, *, out: Any = None, team: Team | None = None, cx: None = None
) -> Future[Any]: ...
@overload
def broadcast(
    value: Any, root: int = 0, *, out: Any = None, team: Team | None = None, cx: Completions
) -> Any: ...
def broadcast(
    value: Any,
    root: int = 0,
    *,
    out: Any = None,
    team: Team | None = None,
    cx: Completions | None = None,
) -> Any:
    """The root's `value`, as a copy or in `out`. Other members' `value` is ignored."""
    group = starting.enter("broadcast", team)
    root = _checked_root("broadcast", group, root)
    sends = group.me == root
    given = value if sends else None
    into = None if out is None else user_values.checked_out("broadcast", out, given)
    asked = notifier.checked("broadcast", cx)
    c = gather_scatter.movement(group, "broadcast", root, 1, 0)
    if sends:
        c.give(0, value, asked)
    if out is not None:
        c.deliver_into(out, None if out is given else into)
    yields = _RESULT_UNLESS_NONE if out is None else _NO_RESULT
    return starting.start("broadcast", c, asked, yields)


@overload
def reduce_all(
    value: Any, op: Op = operator.add, *, out: Any = None, team: Team | None = None, cx: None = None
) -> Future[Any]: ...
@overload
def reduce_all(
    value: Any, op: Op = operator.add, *, out: Any = None, team: Team | None = None, cx: Completions
) -> Any: ...
def reduce_all(
    value: Any,
    op: Op = operator.add,
    *,
    out: Any = None,
    team: Team | None = None,
    cx: Completions | None = None,
) -> Any:
    """The reduction of every member's `value`, with the same bits on each.

    `op` is a numpy ufunc, `min`, `max` or any associative function; it need not commute. `out`
    may be `value` itself.
    """
    return _reduce("reduce_all", starting.enter("reduce_all", team), value, op, None, out, cx)


@overload
def reduce_one(
    value: Any,
    op: Op = operator.add,
    root: int = 0,
    *,
    out: Any = None,
    team: Team | None = None,
    cx: None = None,
) -> Future[Any]: ...
@overload
def reduce_one(
    value: Any,
    op: Op = operator.add,
    root: int = 0,
    *,
    out: Any = None,
    team: Team | None = None,
    cx: Completions,
) -> Any: ...
def reduce_one(
    value: Any,
    op: Op = operator.add,
    root: int = 0,
    *,
    out: Any = None,
    team: Team | None = None,
    cx: Completions | None = None,
) -> Any:
    """As `reduce_all`, on the root alone. Elsewhere the value is `None`, and `out` is ignored."""
    group = starting.enter("reduce_one", team)
    root = _checked_root("reduce_one", group, root)
    return _reduce("reduce_one", group, value, op, root, out if group.me == root else None, cx)


def _reduce(
    name: str, group: Group, value: Any, op: Op, root: int | None, out: Any, cx: Completions | None
) -> Any:
    asked = notifier.checked(name, cx)
    c = reduce_small.reduction(group, name, root, value, op, out, asked)
    c.has_result = root is None or root == group.me
    return starting.start(name, c, asked, _RESULT if c.has_result and out is None else _NO_RESULT)


@overload
def scan(
    value: Any,
    op: Op = operator.add,
    *,
    exclusive: bool = False,
    team: Team | None = None,
    cx: None = None,
) -> Future[Any]: ...
@overload
def scan(
    value: Any,
    op: Op = operator.add,
    *,
    exclusive: bool = False,
    team: Team | None = None,
    cx: Completions,
) -> Any: ...
def scan(
    value: Any,
    op: Op = operator.add,
    *,
    exclusive: bool = False,
    team: Team | None = None,
    cx: Completions | None = None,
) -> Any:
    """The reduction of the values of ranks 0 to this one, which `exclusive` leaves out.

    An exclusive scan gives `None` on rank 0.
    """
    group = starting.enter("scan", team)
    asked = notifier.checked("scan", cx)
    name = "exclusive scan" if exclusive else "scan"
    c = reduce_small.reduction(group, name, None, value, op, None, asked)
    c.has_result = group.me > 0 or not exclusive
    return starting.start("scan", c, asked, _RESULT if c.has_result else _NO_RESULT)


@overload
def gather(
    value: Any, root: int = 0, *, team: Team | None = None, cx: None = None
) -> Future[list[Any] | None]: ...
@overload
def gather(value: Any, root: int = 0, *, team: Team | None = None, cx: Completions) -> Any: ...
def gather(
    value: Any, root: int = 0, *, team: Team | None = None, cx: Completions | None = None
) -> Any:
    """On the root, a list of every member's `value`, by rank. Elsewhere, `None`."""
    group = starting.enter("gather", team)
    root = _checked_root("gather", group, root)
    asked = notifier.checked("gather", cx)
    c = gather_scatter.movement(group, "gather", root, group.size, -1)
    c.give(group.me, value, asked)
    c.has_result = group.me == root
    return starting.start("gather", c, asked, _RESULT if c.has_result else _NO_RESULT)


@overload
def all_gather(
    value: Any, *, out: None = None, team: Team | None = None, cx: None = None
) -> Future[list[Any]]: ...
@overload
def all_gather(
    value: Any, *, out: Any, team: Team | None = None, cx: None = None
) -> Future[Any]: ...
@overload
def all_gather(
    value: Any, *, out: Any = None, team: Team | None = None, cx: Completions
) -> Any: ...
def all_gather(
    value: Any, *, out: Any = None, team: Team | None = None, cx: Completions | None = None
) -> Any:
    """A list of every member's `value`, by rank. Arrays may differ in shape and dtype.

    They land in any `out`: a list of arrays, or one array that they fill along its first axis.
    """
    group = starting.enter("all_gather", team)
    asked = notifier.checked("all_gather", cx)
    c = gather_scatter.movement(group, "all_gather", None, group.size, -1)
    if out is not None:
        c.deliver_pieces(out)
    c.give(group.me, value, asked)
    return starting.start("all_gather", c, asked, _RESULT if out is None else _NO_RESULT)


@overload
def scatter(
    values: Iterable[Any] | None, root: int = 0, *, team: Team | None = None, cx: None = None
) -> Future[Any]: ...
@overload
def scatter(
    values: Iterable[Any] | None, root: int = 0, *, team: Team | None = None, cx: Completions
) -> Any: ...
def scatter(
    values: Iterable[Any] | None,
    root: int = 0,
    *,
    team: Team | None = None,
    cx: Completions | None = None,
) -> Any:
    """This member's item of the root's `values`. Other members' `values` is ignored."""
    group = starting.enter("scatter", team)
    root = _checked_root("scatter", group, root)
    asked = notifier.checked("scatter", cx)
    c = gather_scatter.movement(group, "scatter", root, group.size, group.me)
    if group.me == root:
        for rank, item in enumerate(_one_each("scatter", group, values)):
            c.give(rank, item, asked)
    return starting.start("scatter", c, asked, _RESULT_UNLESS_NONE)


@overload
def all_to_all(
    values: Iterable[Any], *, out: None = None, team: Team | None = None, cx: None = None
) -> Future[list[Any]]: ...
@overload
def all_to_all(
    values: Iterable[Any], *, out: Any, team: Team | None = None, cx: None = None
) -> Future[Any]: ...
@overload
def all_to_all(
    values: Iterable[Any], *, out: Any = None, team: Team | None = None, cx: Completions
) -> Any: ...
def all_to_all(
    values: Iterable[Any],
    *,
    out: Any = None,
    team: Team | None = None,
    cx: Completions | None = None,
) -> Any:
    """Sends `values[i]` to member `i`. The value is a list of what arrived, by source rank.

    `out` is as for `all_gather`.
    """
    group = starting.enter("all_to_all", team)
    asked = notifier.checked("all_to_all", cx)
    c = gather_scatter.movement(group, "all_to_all", None, group.size, -1)
    if out is not None:
        c.deliver_pieces(out)
    for rank, item in enumerate(_one_each("all_to_all", group, values)):
        c.give(rank, item, asked)
    return starting.start("all_to_all", c, asked, _RESULT if out is None else _NO_RESULT)


@overload
def reduce_scatter(
    values: Iterable[Any],
    op: Op = operator.add,
    *,
    out: Any = None,
    team: Team | None = None,
    cx: None = None,
) -> Future[Any]: ...
@overload
def reduce_scatter(
    values: Iterable[Any],
    op: Op = operator.add,
    *,
    out: Any = None,
    team: Team | None = None,
    cx: Completions,
) -> Any: ...
def reduce_scatter(
    values: Iterable[Any],
    op: Op = operator.add,
    *,
    out: Any = None,
    team: Team | None = None,
    cx: Completions | None = None,
) -> Any:
    """On member `i`, the reduction of every member's `values[i]`. `op` is as for `reduce_all`."""
    group = starting.enter("reduce_scatter", team)
    asked = notifier.checked("reduce_scatter", cx)
    c = reduce_small.scattered(group, _one_each("reduce_scatter", group, values), op, out, asked)
    return starting.start("reduce_scatter", c, asked, _RESULT if out is None else _NO_RESULT)


def _checked_root(name: str, group: Group, root: Any) -> int:
    return engine.checked_rank(name, root, group.size, "team", "root")


def _one_each(name: str, group: Group, given: Any) -> list[Any]:
    if raw.is_array(given) and raw.ndim(given):  # Its iterator would end by making an IndexError.
        given = [given[index] for index in range(len(given))]
    elif type(given) is not list and not _is_ordered(given):
        raise TypeError(
            f"{name} needs a sequence with one item for each rank, not {type(given).__name__}"
        )
    items = list(given)
    if len(items) != group.size:
        raise ValueError(
            f"{name} needs one item for each of {group.size} ranks, but got {len(items)}; "
            f"np.array_split(array, {group.size}) cuts up an array"
        )
    return items


def _is_ordered(given: Any) -> bool:
    if isinstance(given, np.ndarray):
        return given.ndim > 0
    return type(given) is tuple or (
        isinstance(given, Iterable) and not isinstance(given, Mapping | set | frozenset)
    )
