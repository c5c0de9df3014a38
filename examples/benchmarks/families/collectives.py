"""Every collective, with every kind of value. Without `out`, the peer also makes its result."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from forms import SIZES, form
from memory import Array, counting
from timing import MPI, Bench, Side, Sides, Step, comm, on_all

import pgas

Maker = Callable[[int], Any]
"""Gives a different value for each number."""


def _array(size: int) -> Maker:
    return lambda k: counting(size // 8, 1 + 10 * k)


ARRAYS = {f"{size}": _array(size) for size in SIZES}
VALUES: dict[str, Maker] = {
    "a float": lambda k: k + 1.5,
    "a numpy scalar": lambda k: np.int64(k + 1),
    "an object": lambda k: [{"rank": k, "name": "cell"}],  # Adding lists joins them.
    **ARRAYS,
}
SMALL = {name: VALUES[name] for name in ("a float", "8 KiB")}


def _peers(
    value: Any, pickled: Step, name: str, call: Callable[[Any, Any], object], receives: bool = True
) -> list[Side]:
    """`call(value, result)` for an array. A number may be pickled, or go through a kept buffer."""
    if isinstance(value, np.ndarray):

        def of_array() -> Array | None:
            call(value, result := np.empty_like(value) if receives else None)
            return result

        return [on_all(name, of_array)]
    if not np.isscalar(value):
        return [on_all(name.lower(), pickled)]
    source, result = np.array([value]), np.zeros_like([value])

    def of_number() -> Any:
        source[0] = value
        call(source, result)
        return result[0] if receives else None

    return [on_all(name.lower(), pickled), on_all(name, of_number)]


@form("barrier")
async def barrier(bench: Bench) -> Sides:
    bench.expected = None
    yield on_all("pgas", lambda: pgas.barrier())
    yield on_all("Barrier", lambda: comm.Barrier())


@form("broadcast, {make}", make=VALUES)
async def broadcast(bench: Bench, make: Maker) -> Sides:
    value, bench.expected, root = make(bench.me), make(0), bench.me == 0
    yield on_all("pgas", lambda: pgas.broadcast(value))
    if not isinstance(value, np.ndarray):
        yield on_all("bcast", lambda: comm.bcast(value))
    buffer = np.array([value]) if np.isscalar(value) else value

    def of_array() -> Any:
        comm.Bcast(result := value if root else np.empty_like(value))
        return result

    def of_number() -> Any:
        buffer[0] = value
        comm.Bcast(buffer)
        return buffer[0]

    if isinstance(buffer, np.ndarray):
        yield on_all("Bcast", of_array if buffer is value else of_number)


@form("broadcast, {make}, out", make=ARRAYS)
async def broadcast_out(bench: Bench, make: Maker) -> Sides:
    ours, theirs, bench.expected = make(bench.me), make(bench.me), make(0)
    yield on_all("pgas", lambda: pgas.broadcast(ours, out=ours))
    yield on_all("Bcast", lambda: comm.Bcast(theirs), lambda: theirs)


@form("reduce_all, {make}", make=VALUES)
async def reduce_all(bench: Bench, make: Maker) -> Sides:
    value, bench.expected = make(bench.me), make(0) + make(1)
    yield on_all("pgas", lambda: pgas.reduce_all(value))
    for peer in _peers(value, lambda: comm.allreduce(value), "Allreduce", comm.Allreduce):
        yield peer


@form("reduce_all, {make}, out", make=ARRAYS)
async def reduce_all_out(bench: Bench, make: Maker) -> Sides:
    value, ours, theirs, bench.expected = make(bench.me), make(5), make(5), make(0) + make(1)
    yield on_all("pgas", lambda: pgas.reduce_all(value, out=ours))
    yield on_all("Allreduce", lambda: comm.Allreduce(value, theirs), lambda: theirs)


OPS = {
    "a numpy scalar, max": (VALUES["a numpy scalar"], max, "MAX"),
    "a bool, or_": (lambda k: k == 1, operator.or_, "LOR"),
    "8 KiB, np.minimum": (ARRAYS["8 KiB"], np.minimum, "MIN"),
}


@form("reduce_all, {case}", case=OPS)
async def reduce_all_by(bench: Bench, case: tuple[Maker, Any, str]) -> Sides:
    make, op, name = case
    value, bench.expected = make(bench.me), op(make(0), make(1))
    yield on_all("pgas", lambda: pgas.reduce_all(value, op))
    theirs = getattr(MPI, name)
    for peer in _peers(
        value,
        lambda: comm.allreduce(value, op),
        "Allreduce",
        lambda source, result: comm.Allreduce(source, result, theirs),
    ):
        yield peer


@form("reduce_all, a tuple, a lambda")
async def reduce_all_by_lambda(bench: Bench) -> Sides:
    value, bench.expected = (1.5 - bench.me, bench.me), (0.5, 1)
    yield on_all("pgas", lambda: pgas.reduce_all(value, lambda a, b: a if a < b else b))
    yield on_all("allreduce", lambda: comm.allreduce(value, lambda a, b: a if a < b else b))


@form("reduce_one, {make}", make=VALUES)
async def reduce_one(bench: Bench, make: Maker) -> Sides:
    value, root = make(bench.me), bench.me == 0
    bench.expected = make(0) + make(1) if root else None
    yield on_all("pgas", lambda: pgas.reduce_one(value))
    for peer in _peers(value, lambda: comm.reduce(value), "Reduce", comm.Reduce, root):
        yield peer


@form("reduce_one, {make}, out", make=ARRAYS)
async def reduce_one_out(bench: Bench, make: Maker) -> Sides:
    value, root = make(bench.me), bench.me == 0
    ours, theirs = (make(5), make(5)) if root else (None, None)
    bench.expected = make(0) + make(1) if root else None
    yield on_all("pgas", lambda: pgas.reduce_one(value, out=ours))
    yield on_all("Reduce", lambda: comm.Reduce(value, theirs), lambda: theirs)


@form("scan, {make}", make=VALUES)
async def scan(bench: Bench, make: Maker) -> Sides:
    value, bench.expected = make(bench.me), make(0) + make(1) if bench.me else make(0)
    yield on_all("pgas", lambda: pgas.scan(value))
    for peer in _peers(value, lambda: comm.scan(value), "Scan", comm.Scan):
        yield peer


def _list_peers(
    name: str, like: Any, given: Any, result_shape: tuple[int, ...] | None, call: Any, pickled: Any
) -> list[Side]:
    """Of a collective that moves values such as `like`. MPI holds a list of them in one array."""
    sides = [] if isinstance(like, np.ndarray) else [on_all(name.lower(), lambda: pickled(given))]
    if isinstance(like, list):
        return sides
    dtype = np.asarray(like).dtype
    source = None if given is None else np.array(given)
    shape = None if result_shape is None else (*result_shape, *np.shape(like))

    def of_arrays() -> Array | None:
        call(source, result := None if shape is None else np.empty(shape, dtype))
        return result

    def of_numbers() -> Any:
        if source is not None:
            source[...] = given
        result = of_arrays()
        return None if result is None else result.tolist()

    return [*sides, on_all(name, of_numbers if sides else of_arrays)]


@form("gather, {make}", make=VALUES)
async def gather(bench: Bench, make: Maker) -> Sides:
    value, root = make(bench.me), bench.me == 0
    bench.expected = [make(0), make(1)] if root else None
    yield on_all("pgas", lambda: pgas.gather(value))
    for peer in _list_peers(
        "Gather", value, value, (2,) if root else None, comm.Gather, comm.gather
    ):
        yield peer


@form("all_gather, {make}", make=VALUES)
async def all_gather(bench: Bench, make: Maker) -> Sides:
    value, bench.expected = make(bench.me), [make(0), make(1)]
    yield on_all("pgas", lambda: pgas.all_gather(value))
    for peer in _list_peers("Allgather", value, value, (2,), comm.Allgather, comm.allgather):
        yield peer


@form("scatter, {make}", make=VALUES)
async def scatter(bench: Bench, make: Maker) -> Sides:
    values, bench.expected = [make(0), make(1)] if bench.me == 0 else None, make(bench.me)
    yield on_all("pgas", lambda: pgas.scatter(values))
    for peer in _list_peers("Scatter", make(0), values, (), comm.Scatter, comm.scatter):
        yield peer


@form("all_to_all, {make}", make=VALUES)
async def all_to_all(bench: Bench, make: Maker) -> Sides:
    values = [make(2 * bench.me + to) for to in range(2)]
    bench.expected = [make(2 * source + bench.me) for source in range(2)]
    yield on_all("pgas", lambda: pgas.all_to_all(values))
    for peer in _list_peers("Alltoall", make(0), values, (2,), comm.Alltoall, comm.alltoall):
        yield peer


@form("all_gather, {make}, out", make=ARRAYS)
async def all_gather_out(bench: Bench, make: Maker) -> Sides:
    value, bench.expected = make(bench.me), np.concatenate([make(0), make(1)])
    ours, theirs = np.zeros((2, 2 * len(value)), value.dtype)
    yield on_all("pgas", lambda: pgas.all_gather(value, out=ours))
    yield on_all("Allgather", lambda: comm.Allgather(value, theirs), lambda: theirs)


@form("all_to_all, {make}, out", make=ARRAYS)
async def all_to_all_out(bench: Bench, make: Maker) -> Sides:
    values = np.array([make(2 * bench.me + to) for to in range(2)])
    bench.expected = np.array([make(2 * source + bench.me) for source in range(2)])
    ours, theirs = np.zeros_like(values), np.zeros_like(values)
    yield on_all("pgas", lambda: pgas.all_to_all(values, out=ours))
    yield on_all("Alltoall", lambda: comm.Alltoall(values, theirs), lambda: theirs)


@form("reduce_scatter, {make}", make=ARRAYS)
async def reduce_scatter(bench: Bench, make: Maker) -> Sides:
    values = [make(2 * bench.me + to) for to in range(2)]
    whole, bench.expected = np.array(values), make(bench.me) + make(2 + bench.me)

    def of_arrays() -> Array:
        comm.Reduce_scatter_block(whole, result := np.empty_like(values[0]))
        return result

    yield on_all("pgas", lambda: pgas.reduce_scatter(values))
    yield on_all("Reduce_scatter_block", of_arrays)


async def _team(bench: Bench) -> pgas.Team:
    """Both ranks in reverse order, so that there is a message and ranks need translating."""
    team: pgas.Team | None = await pgas.world().split(0, -bench.me)
    assert team is not None
    bench.cleanup.callback(team.destroy)
    await pgas.quiesce()
    return team


def _communicator(bench: Bench) -> Any:
    part = comm.Split(0, -bench.me)
    bench.cleanup.callback(part.Free)
    return part


@form("sub-team barrier")
async def team_barrier(bench: Bench) -> Sides:
    team, bench.expected = await _team(bench), None
    yield on_all("pgas", lambda: pgas.barrier(team=team))
    part = _communicator(bench)
    yield on_all("Barrier", lambda: part.Barrier())


@form("sub-team broadcast, an object")
async def team_broadcast(bench: Bench) -> Sides:
    team, value, bench.expected = await _team(bench), {"rank": bench.me}, {"rank": 1}
    yield on_all("pgas", lambda: pgas.broadcast(value, team=team))
    part = _communicator(bench)
    yield on_all("bcast", lambda: part.bcast(value))


@form("sub-team reduce_all, {make}", make=SMALL)
async def team_reduce_all(bench: Bench, make: Maker) -> Sides:
    team, value, bench.expected = await _team(bench), make(bench.me), make(0) + make(1)
    yield on_all("pgas", lambda: pgas.reduce_all(value, team=team))
    part = _communicator(bench)
    for peer in _peers(value, lambda: part.allreduce(value), "Allreduce", part.Allreduce):
        yield peer
