"""The messages that ranks exchange. A head's first byte is its kind.

A *payload* follows its header inside the head when it is small, and is the message's body
otherwise. Every rank of a job runs the same version, so none of this needs to stay compatible.
"""

from struct import Struct
from typing import Final

Payload = bytes | memoryview


class Malformed(ValueError):
    """A peer sent what no healthy rank would."""


INLINE: Final = 16 * 1024
"""The largest payload that travels in a head."""

# One-sided operations. Each request is answered by ACK, DATA or REFUSED, with the same id.
PUT: Final = 1
"""REQUEST (region, byte offset); the payload is contiguous data."""
SCATTER: Final = 2
"""REQUEST (region, size of the layout); the payload is a layout, padding, and data."""
GET: Final = 3
"""FETCH, of contiguous bytes."""
ATOMIC: Final = 4
"""UPDATE; the payload is int64 offsets, operands, and expected values."""
ATOMIC_RUN: Final = 15
"""The same with one offset, from which the elements are consecutive."""
PING: Final = 5
"""ID. Its ACK shows that everything sent before it on lane 0 has been applied."""
ACK: Final = 6
"""Any number of 8-byte ids."""
DATA: Final = 7
"""ANSWER; the payload is data."""
REFUSED: Final = 8
"""ID, then the reason as text."""
BUNDLE: Final = 9
"""KIND; the payload is a marshalled list of the heads of requests, or of answers to them."""
GATHER: Final = 14
"""FETCH; the payload is a layout."""

# Locks. Each is LOCKING.
LOCK: Final = 10
"""Answered by LOCKED, with the same id, when its turn comes."""
LOCKED: Final = 11
UNLOCK: Final = 12
"""Releases or withdraws. Answered by ACK."""
TURN: Final = 13
"""Within a node: a request of which the receiver is the agent may be granted."""

# Remote invocation.
DEFINE: Final = 16
"""KIND; the payload is a marshalled list of the sender's next function definitions."""
CALLS: Final = 17
"""KIND, then for each call, as a `Writer` puts them: function, reply id or 0, packed arguments."""
LARGE_CALL: Final = 18
"""ID. Holds the place, among the calls on lane 0, of the ARGUMENTS with that id."""
ARGUMENTS: Final = 19
"""CALL; the body is one call's serialised arguments."""
REPLY: Final = 20
"""KIND, then as a `Writer` puts them: reply id, outcome. The payload is the packed value."""
PROBE: Final = 22
"""KIND. Asks for a GRANT once the calls before it have run."""
GRANT: Final = 23
"""KIND."""

FIRST_FREE: Final = 32
"""Kinds from here up belong to the layer above."""

KIND: Final = Struct("<B")
WORD: Final = Struct("<Q")
ID: Final = Struct("<BQ")
"""kind, id"""
REQUEST: Final = Struct("<BQIQ")
"""kind, id, region, offset or size"""
FETCH: Final = Struct("<BQIQBQQ")
"""kind, id, region, position in the result, lane to stream on plus 1 (or 0 for a copy on lane 0),
offset, bytes"""
UPDATE: Final = Struct("<BQIBB?QQ")
"""kind, id, region, operation, type, whether to fetch, number of elements, bytes of operands"""
ANSWER: Final = Struct("<BQQ")
"""kind, id, position in the result"""
LOCKING: Final = Struct("<BQIQII?")
"""kind, id, the lock's owner, offset and number of members, slot, whether exclusive"""
CALL: Final = Struct("<BQIQ")
"""kind, id, function, reply id"""

RESERVED: Final = 2
"""Function numbers below this need no definition."""

MARSHAL: Final = 2
"""The marshal format without back-references, which cost more than they save on small lists."""


def padded(size: int) -> int:
    """`size`, rounded up so that what follows it is aligned for any dtype."""
    return (size + 15) & ~15
