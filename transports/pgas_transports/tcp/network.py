"""Which of a host's addresses to publish, and which of a peer's to call. No name is looked up."""

from __future__ import annotations

import socket
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Interface, IPv6Interface, ip_address, ip_interface, ip_network

from pgas_transports.interface import TransportError

Address = IPv4Interface | IPv6Interface

# What container and VM managers call the bridges that lead only to guests of the same host.
_HOST_ONLY = ("docker", "br-", "virbr", "lxcbr", "lxdbr", "podman", "cni", "vboxnet", "vmnet")


@dataclass(frozen=True)
class Interface:
    """One address of a network interface that is up."""

    name: str
    address: Address
    has_carrier: bool = True

    def __str__(self) -> str:
        return f"{self.name} ({self.address})"


def interfaces() -> list[Interface]:
    """This host's addresses, but for IPv6 link-local ones, which mean nothing to another host."""
    import psutil  # Slow to import, and a job on one host never asks.

    links, found = psutil.net_if_stats(), []
    for label, entries in psutil.net_if_addrs().items():
        name = label.partition(":")[0]  # An alias, such as eth0:1, has its interface's flags.
        flags = links[name].flags.split(",") if name in links else []
        for entry in entries:
            if "up" in flags and entry.family in (socket.AF_INET, socket.AF_INET6):
                ip = ip_address(entry.address)
                prefix = int(ip_address(entry.netmask or 0)).bit_count()
                if not (ip.version == 6 and ip.is_link_local):
                    found.append(Interface(name, ip_interface((ip, prefix)), "running" in flags))
    return found


def to_publish(present: Sequence[Interface], choice: str | None) -> list[Address]:
    """The addresses at which other hosts should call this one, likeliest first."""
    if choice is None:
        usable = [i for i in present if i.has_carrier and not i.address.ip.is_loopback]
        chosen = [i for i in usable if not i.name.startswith(_HOST_ONLY)] or usable
        problem = "the job spans hosts, but this one has no network that could reach the others"
    else:
        chosen = [i for i in present if _matches(i, choice)]
        problem = f"PGAS_INTERFACE={choice} matches no interface of this host that is up"
    if not chosen:
        raise TransportError(
            f"{problem}; set PGAS_INTERFACE to a name, address or CIDR block among: "
            + ", ".join(map(str, present))
        )
    # A link-local IPv4 address usually leads to the host's own management controller.
    chosen.sort(key=lambda i: (i.address.ip.is_link_local, i.address.version))
    return [i.address for i in (chosen if choice is None else chosen[:1])]


def _matches(interface: Interface, choice: str) -> bool:
    try:
        return interface.name == choice or interface.address.ip in ip_network(choice, strict=False)
    except ValueError:
        return False


def to_call(theirs: Sequence[Address], ours: Sequence[Address]) -> list[str]:
    """A peer's addresses in the order to try them, from a rank that published `ours`."""
    # An address that both hosts have is private to each, whatever its interface is called. If
    # they have all in common, they are one host.
    own = {address.ip for address in ours}
    distinct = [address for address in theirs if address.ip not in own] or list(theirs)
    distinct.sort(
        key=lambda address: (
            address.ip.is_link_local,
            not any(address.ip in mine.network for mine in ours),
        )
    )
    return [str(address.ip) for address in distinct]
