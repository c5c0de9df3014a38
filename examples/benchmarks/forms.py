"""How a family declares its rows, and how they are found."""

import itertools
import pkgutil
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


class Size(int):
    """A number of bytes, which a row's name shows with its unit."""

    def __format__(self, spec: str) -> str:
        unit, name = next(u for u in ((MiB, "MiB"), (KiB, "KiB"), (1, "B")) if self >= u[0])
        return f"{self / unit:.3g} {name}"


KiB, MiB = 1 << 10, 1 << 20
SIZES = [Size(8), Size(8 * KiB), Size(128 * KiB), Size(MiB)]


class Job(NamedTuple):
    """What a row needs of the job that runs it. Rows that need the same share one."""

    ranks: int = 2
    """With 0, the row runs in a plain process, and starts what it times."""
    mpi: bool = True
    """Whether the peers use mpi4py. If it is missing, they are left out."""
    transports: tuple[str, ...] = ()
    """The only ones on which the row means something."""
    variables: tuple[str, ...] = ()
    """Each is `NAME=value`."""
    cores: int | None = None
    """Confines the job to this many."""


class Row(NamedTuple):
    family: str
    name: str
    run: Callable[..., Any]
    arguments: dict[str, Any]
    job: Job
    against: tuple[str, ...]

    @property
    def section(self) -> str:
        return getattr(import_module(self.run.__module__), "SECTION", "wide")


_rows: dict[tuple[str, str], Row] = {}


def form(
    name: str, /, job: Job | None = None, against: Iterable[str] = (), **axes: Iterable[Any]
) -> Callable[[F], F]:
    """Make a row for each combination of the values of `axes`, which the function is given.

    `name` is formatted with those values, or with their keys where an axis is a dict. Each of
    `against` is a `NAME=value`: the same row, in a job with that variable, is then a peer.
    """
    labelled = [
        axis.items() if isinstance(axis, Mapping) else [(value, value) for value in axis]
        for axis in axes.values()
    ]

    def register(run: F) -> F:
        family = run.__module__.rpartition(".")[2]
        for choice in itertools.product(*labelled):
            title = name.format(**{axis: c[0] for axis, c in zip(axes, choice, strict=True)})
            if (family, title) in _rows:
                raise ValueError(
                    f"{family} has two rows named {title!r}; put each axis in the name"
                )
            arguments = {axis: c[1] for axis, c in zip(axes, choice, strict=True)}
            _rows[family, title] = Row(family, title, run, arguments, job or Job(), tuple(against))
        return run

    return register


def find_row(family: str, name: str) -> Row:
    import_module(f"families.{family}")
    return _rows[family, name]


def all_rows() -> list[Row]:
    for module in pkgutil.iter_modules([str(Path(__file__).with_name("families"))]):
        import_module(f"families.{module.name}")
    return sorted(_rows.values(), key=lambda row: (row.section != "wide", row.family))
