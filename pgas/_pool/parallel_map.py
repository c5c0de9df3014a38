"""`pgas.parallel_map`: a task farm inside any job."""

from __future__ import annotations

import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Literal, TypeVar, overload

import numpy as np
import trio

from .._async.passes import block
from .._async.persona import require_callable
from .._comm import outcomes, serialization
from .._comm.engine import Engine, opened
from .._memory.heap import delete, new_array
from .._memory.pointer import GlobalPtr
from .._ops.collectives import all_gather, broadcast
from .._ops.collectives.starting import enter
from .._ops.ordering import flush
from .._ops.teams import Attr, Team, world
from ..atomic import add, fetch_add

T = TypeVar("T")
R = TypeVar("R")

_Outcome = tuple[int, int, bytes]
"""An item's index, whether it returned or raised, and what."""

_REDRAW = 0.1


@overload
async def parallel_map(
    fn: Callable[[T], Awaitable[R] | R],
    items: Iterable[T] | None,
    *,
    return_exceptions: Literal[False] = False,
    progress: bool = False,
    team: Team | None = None,
) -> list[R]: ...
@overload
async def parallel_map(
    fn: Callable[[T], Awaitable[R] | R],
    items: Iterable[T] | None,
    *,
    return_exceptions: bool,
    progress: bool = False,
    team: Team | None = None,
) -> list[R | Exception]: ...
async def parallel_map(
    fn: Callable[[Any], Any],
    items: Iterable[Any] | None,
    *,
    return_exceptions: bool = False,
    progress: bool = False,
    team: Team | None = None,
) -> list[Any]:
    """Collective: `[fn(item) for item in items]`, each item on whichever member is free.

    Only rank 0's `items` count. `fn` may be `async`. If it raises, no more items are begun, and
    every member raises the earliest item's exception; or, with `return_exceptions`, that is the
    item's result. `progress` shows a bar on rank 0's standard error.
    """
    require_callable("parallel_map", fn)
    is_root = enter("parallel_map", team).me == 0
    here, team = opened("parallel_map"), world() if team is None else team
    counters, pieces, refusal = await broadcast(_offer(here, items) if is_root else None, team=team)
    if refusal:
        raise outcomes.rebuild(refusal)
    with ExitStack() as stack:
        if is_root and Attr.SHARED_MEMORY not in team.attrs and not here.settings.progress_thread:
            stack.enter_context(_serving_from_a_thread(here))
        show = stack.enter_context(_bar(counters, len(pieces))) if is_root and progress else None
        own = await _work(here, fn, pieces, counters, return_exceptions, show)
        gathered = all_gather(own, team=team)
        while show and not gathered.ready():
            with trio.move_on_after(_REDRAW):
                await gathered
            show()
        everyone = await gathered
    if is_root:  # Not after a failure, when others may still be drawing from it.
        delete(counters)
    results = []
    for _, outcome, payload in sorted(entry for entries in everyone for entry in entries):
        if outcome == outcomes.RETURNED:
            results.append(serialization.unpack(payload))
        elif return_exceptions:
            results.append(outcomes.rebuild(payload))
        else:
            raise outcomes.rebuild(payload)
    return results


def _offer(here: Engine, items: Any) -> tuple[Any, list[bytes], bytes]:
    """Counters of the items drawn and done, and the items; or the error for everyone to raise."""
    try:
        if not isinstance(items, Iterable) and not hasattr(items, "__getitem__"):
            raise TypeError(f"parallel_map needs an iterable of items on rank 0, not {items!r}")
        pieces = [bytes(serialization.pack(item, "parallel_map: an item")) for item in items]
        return new_array(2, np.int64), pieces, b""
    except Exception as error:
        return None, [], bytes(outcomes.of_error(error, here.rank)[1])


async def _work(
    here: Engine,
    fn: Callable[[Any], Any],
    pieces: list[bytes],
    counters: GlobalPtr,
    go_on: bool,
    show: Callable[[], None] | None,
) -> list[_Outcome]:
    done: list[_Outcome] = []
    drawn, finished = counters, counters + 1
    while (index := int(await fetch_add(drawn, 1))) < len(pieces):
        try:
            value = fn(serialization.unpack(pieces[index]))
            if hasattr(type(value), "__await__"):
                value = await value
            outcome, payload = outcomes.RETURNED, serialization.pack(value, "the result")
        except Exception as error:
            error.add_note(f"This was for item {index} of parallel_map.")
            outcome, payload = outcomes.of_error(error, here.rank)
            if not go_on:
                await add(drawn, len(pieces))
        done.append((index, outcome, bytes(payload)))
        add(finished, 1)
        if show:
            show()
    await flush()  # Rank 0 is about to free the counters.
    return done


@contextmanager
def _bar(counters: GlobalPtr, total: int) -> Iterator[Callable[[], None]]:
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[misc]
        monitor_interval = 0  # That thread would outlive it, and might seem able to end a wait.

    with Bar(total=total, desc="parallel_map", miniters=0) as bar:

        def show() -> None:
            bar.update(int(counters.local()[1]) - bar.n)

        yield show


@contextmanager
def _serving_from_a_thread(here: Engine) -> Iterator[None]:
    """Members on other nodes draw by message, and must not wait for this rank's own item."""
    over = threading.Event()

    def serve() -> None:
        with suppress(Exception):  # The job's failure, which its own thread reports.
            block(over.is_set, spin_for=0.0)

    thread = threading.Thread(target=serve, name="pgas parallel_map", daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        with here.lock:
            here.wake_sleepers()
        thread.join()
