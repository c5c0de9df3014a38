"""Works out which ranks share a node, and connects a transport to every peer."""

from __future__ import annotations

import json
import os
import resource
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from mmap import mmap
from pathlib import Path
from typing import NamedTuple

from pgas_transports import __version__, atomics
from pgas_transports.interface import JobInfo, Transport, TransportError, load

from .. import _limits
from .._comm.engine import Engine
from .._memory.sizing import heap_size, private_heap
from .._settings import OPTIONS, Settings
from .bootstrap import Bootstrap

_MUST_AGREE = ("transport", "ranks_per_node", "lanes", "stats", "trace")


class Card(NamedTuple):
    """What each rank tells the others first."""

    version: str
    settings: list[object]
    kernel: str
    network: int
    user: int
    cores: list[int]
    quotas: dict[str, float]
    native: bool
    nonce: int

    @classmethod
    def own(cls, settings: Settings) -> Card:
        return cls(
            __version__,
            [getattr(settings, name) for name in _MUST_AGREE],
            Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
            os.stat("/proc/self/ns/net").st_ino,
            os.geteuid(),
            sorted(os.sched_getaffinity(0)),
            _limits.cpu_quotas(),
            atomics.NATIVE,
            int.from_bytes(os.urandom(7)),
        )


@dataclass(frozen=True)
class Network:
    job: int
    """Tells this job's pointers from any other's."""
    nodes: list[int]
    """For each rank, the lowest rank that shares memory with it."""
    heaps: dict[int, mmap]
    transports: list[Transport]
    oversubscribed: bool


def join(bootstrap: Bootstrap, settings: Settings, engine: Engine) -> Network:
    """Meet the other ranks, and connect `engine` to them. Blocks until they do the same."""
    me, size = bootstrap.rank, bootstrap.size
    own = Card.own(settings)
    cards = _compare(own, me, bootstrap.exchange(json.dumps(own).encode()))
    nodes = _nodes(cards, settings.ranks_per_node)
    near, far = _choose(settings.transport, cards, me, len(set(nodes)))
    if near is None:
        nodes = list(range(size))
    mates = [rank for rank in range(size) if nodes[rank] == nodes[me]]
    if far is None and len(mates) < size:
        raise TransportError(
            f"the {settings.transport} transport joins ranks of one node, but this job has "
            f"{len(set(nodes))} nodes; use --transport auto"
        )
    _allow_descriptors(6 * len(mates) + 2 * settings.lanes * (size - len(mates)))
    neighbours = [card for card in cards if card.kernel == own.kernel]
    nbytes = heap_size(settings.heap_size, len(mates), len(neighbours))
    spans_hosts = len({(card.kernel, card.network) for card in cards}) > 1
    info = JobInfo(
        me, size, bootstrap.secret, settings.lanes, spans_hosts, settings.interface, nbytes
    )
    served = (
        (near, [rank for rank in mates if rank != me]),
        (far, [rank for rank in range(size) if nodes[rank] != nodes[me]]),
    )
    routes: dict[int, Transport] = {}
    with ExitStack() as undo:
        made = [kind(info, engine) if kind and peers else None for kind, peers in served]
        transports = [transport for transport in made if transport]
        for transport in transports:
            undo.callback(transport.close)
        mine = b" ".join(
            transport.address.hex().encode() if transport else b"" for transport in made
        )
        addresses = [entry.decode().split(" ") for entry in bootstrap.exchange(mine)]
        for index, (maybe, (_, peers)) in enumerate(zip(made, served, strict=True)):
            if maybe:
                maybe.connect({peer: bytes.fromhex(addresses[peer][index]) for peer in peers})
                routes.update(dict.fromkeys(peers, maybe))
        shared = made[0]
        heaps = (
            {rank: shared.heap(rank) for rank in mates} if shared else {me: private_heap(nbytes)}
        )
        undo.pop_all()
    engine.connect(routes)
    return Network(cards[0].nonce, nodes, heaps, transports, _oversubscribed(own, neighbours))


def _oversubscribed(own: Card, neighbours: Sequence[Card]) -> bool:
    """Whether this machine's ranks outnumber their cores, or those in a cgroup its quota."""
    cores = {core for card in neighbours for core in card.cores}
    return len(neighbours) > len(cores) or any(
        sum(group in card.quotas for card in neighbours) > quota
        for group, quota in own.quotas.items()
    )


def _compare(own: Card, me: int, encoded: Sequence[bytes]) -> list[Card]:
    cards = []
    for rank, fields in enumerate(map(json.loads, encoded)):
        if fields[0] != own.version:
            raise TransportError(
                f"rank {rank} runs pgas {fields[0]}, but rank {me} runs {own.version}; "
                "install one version for the whole job"
            )
        cards.append(Card(*fields))
        for name, theirs, ours in zip(_MUST_AGREE, cards[-1].settings, own.settings, strict=True):
            if theirs != ours:
                raise TransportError(
                    f"{OPTIONS[name].variable} is {theirs} on rank {rank} but {ours} on rank {me}; "
                    "it must be the same on every rank"
                )
    return cards


def _choose(
    name: str, cards: Sequence[Card], me: int, nodes: int
) -> tuple[type[Transport] | None, type[Transport] | None]:
    """The transports for within a node and for between nodes."""
    if name.startswith("shm+"):
        near, far = map(load, name.split("+", 1))
        if far.shares_memory:
            raise TransportError(
                f"in {name}, the second transport joins ranks of one node only; name one that "
                "reaches other nodes, as in shm+tcp"
            )
        return near, far
    if name != "auto":
        kind = load(name)
        return (kind, None) if kind.shares_memory else (None, kind)
    if len(cards) == 1:
        return None, None
    if all(card.native for card in cards):
        return load("shm"), load("tcp") if nodes > 1 else None
    if me == next(rank for rank, card in enumerate(cards) if not card.native):
        warnings.warn(
            "pgas was installed without its C extension, so ranks use TCP instead of shared "
            "memory; install a C compiler and Python's headers, then reinstall pgas "
            "(--transport tcp silences this)",
            RuntimeWarning,
            stacklevel=1,
        )
    return None, load("tcp")


def _nodes(cards: Sequence[Card], ranks_per_node: int | None) -> list[int]:
    first: dict[object, int] = {}
    return [
        first.setdefault(
            (card.kernel, card.network, card.user, ranks_per_node and rank // ranks_per_node), rank
        )
        for rank, card in enumerate(cards)
    ]


def _allow_descriptors(count: int) -> None:
    """Raise the soft limit, so far as the hard one allows, until `count` more would fit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = len(os.listdir("/proc/self/fd")) + count + 256
    if soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard), hard))
