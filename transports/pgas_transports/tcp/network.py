"""Which of a host's addresses to publish, and which of a peer's to call. No name is looked up."""

from __future__ import annotations

import socket
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Interface, IPv6Interface, ip_address, ip_interface, ip_network
from struct import Struct

from pgas_transports.interface import TransportError

Address = IPv4Interface | IPv6Interface

# What container and VM managers call the bridges that lead only to guests of the same host.
_HOST_ONLY = ("docker", "br-", "virbr", "lxcbr", "lxdbr", "podman", "cni", "vboxnet", "vmnet")

_MESSAGE = Struct("IHHII")  # struct nlmsghdr
_LINK = Struct("4x i I 4x")  # struct ifinfomsg: index, flags
_ADDRESS = Struct("x B x B I")  # struct ifaddrmsg: prefix length, scope, index
_ATTRIBUTE = Struct("HH")  # struct rtattr
_NLMSG_ERROR, _NLMSG_DONE, _RTM_GETLINK, _RTM_GETADDR = 2, 3, 18, 22
_REQUEST_DUMP = 0x301
_IFLA_IFNAME, _IFA_ADDRESS, _IFA_LOCAL = 3, 1, 2
_IFF_UP, _IFF_LOWER_UP = 0x1, 0x10000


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
    links = {}
    for (index, flags), attributes in _dump(_RTM_GETLINK, _LINK):
        if flags & _IFF_UP:
            name = attributes[_IFLA_IFNAME].rstrip(b"\0").decode(errors="replace")
            links[index] = name, bool(flags & _IFF_LOWER_UP)
    found = []
    for (prefix, _, index), attributes in _dump(_RTM_GETADDR, _ADDRESS):
        ip = ip_address(attributes.get(_IFA_LOCAL) or attributes[_IFA_ADDRESS])
        if index in links and not (ip.version == 6 and ip.is_link_local):
            name, has_carrier = links[index]
            found.append(Interface(name, ip_interface(f"{ip}/{prefix}"), has_carrier))
    return found


def _dump(request: int, header: Struct) -> Iterator[tuple[tuple[int, ...], dict[int, bytes]]]:
    """The fixed fields and the attributes of each entry in one of the kernel's rtnetlink tables."""
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as sock:
        size = _MESSAGE.size + header.size
        sock.send(_MESSAGE.pack(size, request, _REQUEST_DUMP, 0, 0).ljust(size, b"\0"))
        while True:
            data, at = sock.recv(1 << 16), 0
            while at < len(data):
                length, kind, *_ = _MESSAGE.unpack_from(data, at)
                if kind in (_NLMSG_DONE, _NLMSG_ERROR):
                    return
                entry = data[at + _MESSAGE.size : at + length]
                yield header.unpack_from(entry), dict(_attributes(entry[header.size :]))
                at += _aligned(length)


def _attributes(data: bytes) -> Iterator[tuple[int, bytes]]:
    while data:
        length, kind = _ATTRIBUTE.unpack_from(data)
        yield kind, data[_ATTRIBUTE.size : length]
        data = data[_aligned(length) :]


def _aligned(length: int) -> int:
    return (length + 3) & ~3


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
