"""Every setting, declared once: its flag, its `PGAS_*` variable, its help and its parser."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from argparse import ArgumentParser, Namespace

_SIZED_PROTOCOLS = ("short", "eager", "rendezvous", "pipeline")
PROTOCOLS = (*_SIZED_PROTOCOLS, "direct")
MAX_LANES = 16
_OWN_TRANSPORTS = ("auto", "shm", "tcp", "mpi")
_UNITS = "KMGT"
_NUMBER = r"(\d+\.?\d*|\.\d+)(e[-+]?\d\d?)?"


# A named tuple, because importing dataclasses would slow the launcher's start.
class Settings(NamedTuple):
    """The value of every setting for one job. `OPTIONS` says what each means."""

    transport: str = "auto"
    ranks_per_node: int | None = None
    heap_size: int | None = None
    timeout: float | None = None
    grace: float = 10.0
    tag_output: bool = False
    stdin: int = 0
    bind: bool = False
    progress_thread: bool = False
    lanes: int = 2
    fence: str = "auto"
    thresholds: dict[str, int] = {}  # noqa: RUF012
    stats: bool = False
    trace: str | None = None
    check: bool = False
    seed: int | None = None
    rendezvous: str | None = None
    interface: str | None = None
    join_timeout: float = 120.0
    full_tracebacks: bool = False


def parse_size(text: str) -> int:
    """The bytes in `4096`, `64k`, `64KB`, `64 KiB` or `1.5G`. Units are powers of 1024."""
    match = re.fullmatch(r"(\d*)(?:\.(\d+))?\s*(?:([KMGT])(?:I?B)?|B?)", text.strip().upper())
    if not match or not (match[1] or match[2]) or (match[2] and not match[3]):
        raise ValueError("expected a size in bytes, such as 4096, 64K, 512M or 1.5GiB")
    whole, fraction, unit = match.groups("")
    scale = 1 << 10 * (_UNITS.index(unit) + 1) if unit else 1
    return int(whole + fraction) * scale // int(10 ** len(fraction))


def format_size(size: int) -> str:
    """`size` bytes for a person to read, to four digits: `17 B`, `64 KiB`, `1.5 GiB`."""
    power = (size.bit_length() - 1) // 10
    return (
        f"{size / 1024**power:.4g} {_UNITS[power - 1]}iB"
        if 0 < power <= len(_UNITS)
        else f"{size} B"
    )


def whole_number(least: int, most: int | None = None) -> Callable[[str], int]:
    """A parser of integers from `least` to `most`."""

    def parse(text: str) -> int:
        if text.isdecimal() and least <= int(text) and (most is None or int(text) <= most):
            return int(text)
        bounds = f"of at least {least}" if most is None else f"from {least} to {most}"
        raise ValueError(f"expected a whole number {bounds}")

    return parse


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in choices:
            raise ValueError(f"choose from {', '.join(choices)}")
        return text

    return parse


def _switch(text: str) -> bool:
    on, off = ("1", "true", "yes", "on"), ("0", "false", "no", "off")
    return _one_of(*on, *off)(text.lower()) in on


def _transport(text: str) -> str:
    between = text.removeprefix("shm+")
    if between != text and between in ("auto", "shm"):
        raise ValueError("after shm+, name the transport between nodes, as in shm+tcp or shm+mpi")
    try:
        _transport_name(between)
    except ValueError as error:
        raise ValueError(f"{error}, or shm+NAME for NAME between nodes") from None
    return text


def _transport_name(text: str) -> str:
    if text in _OWN_TRANSPORTS:
        return text
    from importlib.metadata import entry_points  # Slow to import, and rarely needed.

    others = entry_points(group="pgas.transports").names.difference(_OWN_TRANSPORTS)
    return _one_of(*_OWN_TRANSPORTS, *sorted(others))(text)


def _heap_size(text: str) -> int:
    if size := parse_size(text):
        return size
    raise ValueError("expected a size above zero, such as 512M or 2G")


def _seconds(text: str) -> float:
    if re.fullmatch(_NUMBER, text) and float(text) > 0:
        return float(text)
    raise ValueError("expected a number of seconds above zero")


def _seconds_or_zero(text: str) -> float:
    if re.fullmatch(_NUMBER, text):
        return float(text)
    raise ValueError("expected a number of seconds, zero or more")


def _thresholds(text: str) -> dict[str, int]:
    sizes = {}
    for item in text.split(","):
        name, equals, size = (part.strip() for part in item.partition("="))
        if name not in _SIZED_PROTOCOLS or not equals:
            raise ValueError(
                f"expected NAME=SIZE,... with names from {', '.join(_SIZED_PROTOCOLS)} (direct has "
                "no threshold: it is used wherever memory is shared)"
            )
        if name in sizes:
            raise ValueError(f"{name} is given twice")
        sizes[name] = parse_size(size)
    return sizes


def _path(text: str) -> str:
    if not text:
        raise ValueError("expected a path")
    return os.path.abspath(text)


class Option(NamedTuple):
    """How one field of `Settings` is spelled, explained and parsed."""

    name: str
    metavar: str | None
    """None for a switch."""
    parser: Callable[[str], object]
    help: str
    has_flag: bool = True

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def variable(self) -> str:
        return "PGAS_" + self.name.upper()

    def parse(self, text: str, source: str) -> object:
        """The value that `text` stands for. An error blames `source`."""
        try:
            return self.parser(text.strip())
        except ValueError as error:
            raise ValueError(f"invalid {source} {text!r}: {error}") from None


# fmt: off
OPTIONS = {option.name: option for option in (
    Option("transport", "NAME", _transport,
           "auto, shm, tcp, mpi or an installed transport; shm+NAME is shm in a node and NAME "
           "between nodes, and auto is shm+tcp"),
    Option("ranks_per_node", "K", whole_number(1),
           "treat each K ranks as a node, to try a mixed job on one machine"),
    Option("heap_size", "SIZE", _heap_size, "cap each rank's shared heap (512M, 2G, 1.5GiB)"),
    Option("timeout", "SECONDS", _seconds,
           "after this long, print where every rank waits and end the job with status 124"),
    Option("grace", "SECONDS", _seconds_or_zero,
           "how long ranks have to end by themselves after SIGINT or SIGTERM"),
    Option("tag_output", None, _switch, "start each line of output with [rank]"),
    Option("stdin", "RANK", whole_number(0), "the rank that reads standard input"),
    Option("bind", None, _switch, "give each rank its own cores"),
    Option("progress_thread", None, _switch,
           "serve one-sided operations from a thread while the rank computes"),
    Option("lanes", "N", whole_number(1, MAX_LANES), "TCP connections to each peer"),
    Option("fence", "auto|strong", _one_of("auto", "strong"), "strong makes every fence strong"),
    Option("thresholds", "NAME=SIZE,...", _thresholds,
           f"the size from which a protocol is used ({', '.join(_SIZED_PROTOCOLS)})"),
    Option("stats", None, _switch, "print counters when the job ends"),
    Option("trace", "FILE", _path, "write the job's timeline, for Perfetto"),
    Option("check", None, _switch, "find races: delay what may be delayed, and watch every access"),
    Option("seed", "N", whole_number(0), "fix the choices that --check makes"),
    Option("rendezvous", "DIRECTORY", _path,
           "a shared directory where ranks that mpiexec or srun started meet", has_flag=False),
    Option("interface", "NAME", str,
           "the interface, address or CIDR block for TCP between hosts", has_flag=False),
    Option("join_timeout", "SECONDS", _seconds,
           "how long ranks that mpiexec or srun started wait to meet", has_flag=False),
    Option("full_tracebacks", None, _switch,
           "keep the frames of pgas and trio in the launcher's reports", has_flag=False),
)}
# fmt: on

handed: dict[str, str] = {}
"""Texts by setting, from the launcher to this rank. They outrank the environment and, unlike it,
do not pass to the rank's children."""

os.register_at_fork(after_in_child=handed.clear)


def load(flags: Mapping[str, str] | None = None) -> Settings:
    """The settings from `flags` (texts by setting), the environment and the defaults, in order.

    Without `flags`, those that the launcher handed to this process apply.
    """
    flags = handed if flags is None else flags
    values: dict[str, object] = {"thresholds": {}}
    for name, option in OPTIONS.items():
        if name in flags:
            values[name] = option.parse(flags[name], option.flag)
        elif text := os.environ.get(option.variable):
            values[name] = option.parse(text, option.variable)
    return Settings(**values)  # type: ignore[arg-type]


def add_flags(parser: ArgumentParser, names: Iterable[str] = OPTIONS) -> None:
    """Give `parser` the flags of these settings. Read them back with `load(flags_in(parsed))`."""
    for name in names:
        option, default = OPTIONS[name], Settings._field_defaults[name]
        if not option.has_flag:
            continue
        if option.metavar is None:
            parser.add_argument(option.flag, action="store_const", const="1", help=option.help)
        else:
            note = "" if default in (None, {}) else f" (default: {default})"
            parser.add_argument(option.flag, metavar=option.metavar, help=option.help + note)


def flags_in(parsed: Namespace) -> dict[str, str]:
    """The texts, by setting, of the flags that a command line gave."""
    return {name: text for name in OPTIONS if (text := getattr(parsed, name, None)) is not None}


def flags_from_keywords(keywords: Mapping[str, object]) -> dict[str, str]:
    """The texts, by setting, of flags given as Python keywords. None stands for not given."""
    names = [name for name, option in OPTIONS.items() if option.has_flag]
    flags = {}
    for name, value in keywords.items():
        if name not in names:
            raise TypeError(f"unknown option {name!r}: choose from {', '.join(names)}")
        if isinstance(value, Mapping):
            value = ",".join(f"{key}={size}" for key, size in value.items()) or None
        if value is not None:
            flags[name] = str(value)
            OPTIONS[name].parse(flags[name], name)
    return flags


def listing(settings: Settings) -> list[tuple[Option, str]]:
    """Every option, with its value in `settings` for a person to read."""

    def show(name: str, value: object) -> str:
        if isinstance(value, bool):
            return "on" if value else "off"
        if isinstance(value, dict):
            return ",".join(f"{key}={format_size(size)}" for key, size in value.items()) or "unset"
        if name == "heap_size" and isinstance(value, int):
            return format_size(value)
        return "unset" if value is None else str(value)

    return [(option, show(name, getattr(settings, name))) for name, option in OPTIONS.items()]
