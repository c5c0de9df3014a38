"""The messages of collectives. All begin with `HEADER`."""

from struct import Struct
from typing import Final

from ..._comm.wire import FIRST_FREE

HEADER: Final = Struct("<BQQQQ")
"""kind, team id, number of the collective, its signature, the sender's team rank"""
ID_AT, NUMBER_AT, SIGNATURE_AT, SENDER_AT = 1, 9, 17, 25

POST: Final = FIRST_FREE
"""The payload is the sender's next for this collective."""
READY: Final = FIRST_FREE + 1
"""The sender has a place for one more BODY."""
BODY: Final = FIRST_FREE + 2
"""After the header, a WORD: which of the sender's bodies for this receiver it is."""
STALLED: Final = FIRST_FREE + 3
"""The sender has waited long for the receiver. The payload is its call, in words."""
FORGOTTEN: Final = FIRST_FREE + 4
"""Answers STALLED: the sender has finished that collective, and no longer knows what it was."""
DIFFERS: Final = FIRST_FREE + 5
"""The sender is sure of a mismatch with the receiver. The payload is its call, in words."""
BROKEN: Final = FIRST_FREE + 6
"""From this collective on, the team's all fail. The payload is the reason."""
RETIRED: Final = FIRST_FREE + 7
"""The sender will not read the receiver's slots or scratch again."""
