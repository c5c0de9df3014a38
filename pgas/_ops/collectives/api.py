"""The collectives as users call them: each checks its arguments, and picks an algorithm."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Final, overload

import numpy as np

from ..._async.completions import Completions
from ..._async.future import Future
from ..._comm.engine import checked_rank
from . import blockwise, folding, movement
from .calls import plain
from .group import Group
from .movement import Wrapped
from .operands import Numbers, Op, operand_of
from .starting import Notifier, enter, may_borrow, notifier_for, start
from .values import ARRAY, checked_out, wrap

if TYPE_CHECKING:
    from ..teams import Team

_BARRIER: Final = plain("barrier")


@overload
def barrier(*, team: Team | None = None, cx: None = None) -> Future[None]: ...
@overload
def barrier(*, team: Team | None = None, cx: Completions) -> Any: ...
def barrier(*, team: Team | None = None, cx: Completions | None = None) -> Any:
    """A future that is ready once every member has called this.

    It also completes the one-sided operations that members started between members before it. It
    does not wait for RPCs: `quiesce` does.
    """
    group = enter("barrier", team)
    return start(group, _BARRIER, notifier_for("barrier", cx, "nothing"), folding.barrier)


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
    group = enter("broadcast", team)
    root = checked_rank("broadcast", root, group.size, "team", "root")
    sends = group.me == root
    into = None if out is None else checked_out("broadcast", out, value if sends else None)
    notifier = notifier_for("broadcast", cx, "maybe" if out is None else "nothing")
    own = wrap("broadcast", value, borrow=may_borrow(notifier)) if sends else None
    if sends and out is value:
        into = None
    return start(
        group,
        plain("broadcast", root),
        notifier,
        movement.broadcast,
        root,
        own,
        out,
        into,
        targets=range(group.size) if sends else (),
        borrows=own is not None and _borrows([own], notifier),
    )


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
    return _reduce("reduce_all", enter("reduce_all", team), value, op, None, out, cx)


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
    group = enter("reduce_one", team)
    root = checked_rank("reduce_one", root, group.size, "team", "root")
    return _reduce("reduce_one", group, value, op, root, out if group.me == root else None, cx)


def _reduce(
    name: str, group: Group, value: Any, op: Op, root: int | None, out: Any, cx: Completions | None
) -> Any:
    operand, call = operand_of(name, root, value, op)
    if out is not None:
        checked_out(name, out, operand.array if isinstance(operand, Numbers) else None)
    gets_value = out is None and root in (None, group.me)
    notifier = notifier_for(name, cx, "value" if gets_value else "nothing")
    targets = None if root is None else (root,)
    if isinstance(operand, Numbers) and blockwise.suits(group, value.nbytes, everyone=root is None):
        borrows = _lend(operand, notifier)
        return start(
            group,
            call,
            notifier,
            blockwise.reduce,
            operand,
            root,
            out,
            targets=targets,
            borrows=borrows,
        )
    if root is None:
        return start(group, call, notifier, folding.reduce_all, operand, out)
    return start(group, call, notifier, folding.reduce_one, operand, root, out, targets=targets)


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
    group = enter("scan", team)
    exclusive = bool(exclusive)
    operand, call = operand_of("exclusive scan" if exclusive else "scan", None, value, op)
    notifier = notifier_for("scan", cx, "nothing" if exclusive and not group.me else "value")
    if isinstance(operand, Numbers) and blockwise.suits_scan(group, value.nbytes):
        borrows = _lend(operand, notifier)
        return start(group, call, notifier, blockwise.scan, operand, exclusive, borrows=borrows)
    return start(group, call, notifier, folding.scan, operand, exclusive)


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
    group = enter("gather", team)
    root = checked_rank("gather", root, group.size, "team", "root")
    notifier = notifier_for("gather", cx, "value" if group.me == root else "nothing")
    own = wrap("gather", value, borrow=may_borrow(notifier))
    return start(
        group,
        plain("gather", root),
        notifier,
        movement.gather,
        root,
        own,
        targets=(root,),
        borrows=_borrows([own], notifier),
    )


@overload
def all_gather(value: Any, *, team: Team | None = None, cx: None = None) -> Future[list[Any]]: ...
@overload
def all_gather(value: Any, *, team: Team | None = None, cx: Completions) -> Any: ...
def all_gather(value: Any, *, team: Team | None = None, cx: Completions | None = None) -> Any:
    """A list of every member's `value`, by rank. Arrays may differ in shape and dtype."""
    group = enter("all_gather", team)
    notifier = notifier_for("all_gather", cx, "value")
    own = wrap("all_gather", value, borrow=may_borrow(notifier))
    return start(
        group,
        plain("all_gather"),
        notifier,
        movement.all_gather,
        own,
        borrows=_borrows([own], notifier),
    )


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
    group = enter("scatter", team)
    root = checked_rank("scatter", root, group.size, "team", "root")
    notifier = notifier_for("scatter", cx, "maybe")
    items = _one_each("scatter", group, values, notifier) if group.me == root else []
    return start(
        group,
        plain("scatter", root),
        notifier,
        movement.scatter,
        root,
        items,
        targets=range(len(items)),
        borrows=_borrows(items, notifier),
    )


@overload
def all_to_all(
    values: Iterable[Any], *, team: Team | None = None, cx: None = None
) -> Future[list[Any]]: ...
@overload
def all_to_all(values: Iterable[Any], *, team: Team | None = None, cx: Completions) -> Any: ...
def all_to_all(
    values: Iterable[Any], *, team: Team | None = None, cx: Completions | None = None
) -> Any:
    """Sends `values[i]` to member `i`. The value is a list of what arrived, by source rank."""
    group = enter("all_to_all", team)
    notifier = notifier_for("all_to_all", cx, "value")
    items = _one_each("all_to_all", group, values, notifier)
    return start(
        group,
        plain("all_to_all"),
        notifier,
        movement.all_to_all,
        items,
        borrows=_borrows(items, notifier),
    )


def _one_each(name: str, group: Group, values: Any, notifier: Notifier) -> list[Wrapped]:
    scalar = isinstance(values, np.ndarray) and not values.ndim
    if scalar or not isinstance(values, Iterable) or isinstance(values, Mapping | set | frozenset):
        raise TypeError(
            f"{name} needs a sequence with one item for each rank, not {type(values).__name__}"
        )
    items = list(values)
    if len(items) != group.size:
        raise ValueError(
            f"{name} needs one item for each of {group.size} ranks, but got {len(items)}; "
            f"np.array_split(array, {group.size}) cuts up an array"
        )
    return [wrap(name, item, borrow=may_borrow(notifier)) for item in items]


def _borrows(items: Iterable[Wrapped], notifier: Notifier) -> bool:
    return may_borrow(notifier) and any(label[0] == ARRAY and body for label, body in items)


def _lend(operand: Numbers, notifier: Notifier) -> bool:
    """Whether the user's array is used after the call. If it may not be, this copies it."""
    if may_borrow(notifier):
        return True
    operand.array = operand.array.copy()
    return False
