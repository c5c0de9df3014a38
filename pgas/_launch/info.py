"""`pgas-info`: versions, transports, settings, and the protocol that each transfer would use."""

from __future__ import annotations

import argparse
import json
import platform
import signal
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from typing import Any

from pgas_transports import __version__, atomics, interface

from .. import _settings
from .._comm import engine
from .._comm.protocols import KEYS, Key, Row, Selector
from .._settings import format_size

Facts = dict[str, Any]

_LIBRARIES = ("numpy", "trio", "cloudpickle", "mpi4py")


def main(argv: Sequence[str] | None = None) -> int:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # For `pgas-info | head`.
    parser = argparse.ArgumentParser(
        prog="pgas-info",
        description="Print versions, transports, settings and protocol tables.",
        epilog="It reads the PGAS_* variables, as a job would.",
        allow_abbrev=False,
    )
    _settings.add_flags(parser, ("transport", "lanes", "fence", "thresholds"))
    parser.add_argument("--json", action="store_true", help="print JSON, in bytes and seconds")
    parsed = parser.parse_args(argv)
    try:
        facts = _facts(_settings.load(_settings.flags_in(parsed)))
    except (ValueError, interface.TransportError) as error:
        parser.exit(2, f"pgas-info: {error}\n")
    print(json.dumps(facts, indent=2) if parsed.json else "\n".join(_lines(facts)))
    return 0


def _facts(settings: _settings.Settings) -> Facts:
    tabled = ["shm", "tcp"] if settings.transport == "auto" else settings.transport.split("+")
    return {
        "versions": {
            "pgas": __version__,
            "python": platform.python_version(),
            **{name: _version(name) for name in _LIBRARIES},
        },
        "c_extension": atomics.NATIVE,
        "core": "interpreted" if engine.__file__.endswith(".py") else "compiled",
        "transports": {name: _transport(name) for name in interface.installed()},
        "settings": {
            option.name: {
                "variable": option.variable,
                "value": getattr(settings, option.name),
                "shown": shown,
            }
            for option, shown in _settings.listing(settings)
        },
        "protocols": {
            name: list(_tables(interface.load(name), settings.thresholds))
            for name in tabled
            if atomics.NATIVE or name != "shm" or len(tabled) == 1
        },
    }


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _transport(name: str) -> Facts:
    try:
        kind = interface.load(name)
    except interface.TransportError as error:
        return {"available": False, "reason": str(error)}
    return {
        "available": True,
        "shares_memory": kind.shares_memory,
        "latency": kind.costs.latency,
        "bandwidth": kind.costs.bandwidth,
    }


def _tables(kind: type[interface.Transport], thresholds: Mapping[str, int]) -> Iterator[Facts]:
    by_message = Selector.of(kind, thresholds)
    selectors = {"any": by_message}
    if kind.shares_memory:
        selectors = {"heap": Selector.of(None, thresholds), "attached": by_message}
    for memory, selector in selectors.items():
        for key in KEYS:
            if memory != "heap" or not key.buffered:
                yield _table(memory, key, selector.table(key))


def _table(memory: str, key: Key, rows: Sequence[Row]) -> Facts:
    ends = [*(row.start for row in rows[1:]), None]
    ranges = [
        {
            "from": start,
            "below": end,
            "protocol": offer.name,
            "overhead": offer.overhead,
            "bandwidth": 1 / offer.per_byte,
            "configured": configured,
        }
        for (start, offer, configured), end in zip(rows, ends, strict=True)
    ]
    return {"memory": memory, **key._asdict(), "ranges": ranges}


def _lines(facts: Facts) -> Iterator[str]:
    yield "Versions"
    for name, version in facts["versions"].items():
        yield f"  {name:<13} {version or 'not installed'}"
    yield f"  {'C extension':<13} {'built' if facts['c_extension'] else 'missing, so no shm'}"
    yield f"  {'core':<13} {facts['core']}"
    yield "\nTransports"
    for name, one in facts["transports"].items():
        if one["available"]:
            estimate = _cost(one["latency"], one["bandwidth"])
            yield f"  {name:<13} {estimate}{', shares memory' * one['shares_memory']}"
        else:
            yield f"  {name:<13} unavailable: {one['reason']}"
    yield "\nSettings"
    for setting in facts["settings"].values():
        yield f"  {setting['variable']:<21} {setting['shown']}"
    for name, tables in facts["protocols"].items():
        yield f"\nProtocols over {name}, with their estimated costs"
        for table in tables:
            yield from _table_lines(table)


def _table_lines(table: Facts) -> Iterator[str]:
    title = [table["operation"], "contiguous" if table["dense"] else "packed"]
    title += ["buffered"] * table["buffered"]
    title += {"any": [], "heap": ["shared heap"], "attached": ["attached array"]}[table["memory"]]
    yield f"  {', '.join(title)}"
    for row in table["ranges"]:
        cost = _cost(row["overhead"], row["bandwidth"])
        mark = "  (configured)" * row["configured"]
        yield f"    from {_exactly(row['from']):>11}  {row['protocol']:<11} {cost}{mark}"


def _exactly(size: int) -> str:
    rounded = format_size(size)
    return rounded if size % 1024 == 0 and _settings.parse_size(rounded) == size else f"{size} B"


def _cost(overhead: float, bandwidth: float) -> str:
    return f"{overhead * 1e6:6.1f} us + size / {bandwidth / 1e9:.2f} GB/s"


if __name__ == "__main__":
    raise SystemExit(main())
