"""How the two ends of a new connection prove that they are ranks of one job. No I/O here.

    caller -> hello    version, both ranks, the lane, a nonce, and a signature of all that
    callee -> answer   version, a nonce, and a signature of the hello and that nonce
    caller -> proof    another signature of the same

Each end signs the other's nonce, so neither can be played back from a recording. The hello is
signed as well so that a rank which stops polling in mid-handshake can be told from a stranger, and
waited for. Signatures are HMAC-SHA256 under a key that belongs to the callee's listener, so they
are worthless at any other, even in a later job with the same secret.
"""

from __future__ import annotations

import hmac
import os
from enum import Enum, auto
from struct import Struct

from pgas_transports import __version__

_MAGIC = b"pgas"
_PREAMBLE = Struct("4s28s")  # Every version must begin so, for a mismatch to be named.
_ROUTE = Struct("<III")
_NONCE = 16
_SIGNATURE = 32
_HELLO = _PREAMBLE.size + _ROUTE.size + _NONCE + _SIGNATURE
_ANSWER = _PREAMBLE.size + _NONCE + _SIGNATURE


class HandshakeError(Exception):
    """The other end is not who it should be."""


class Step(Enum):
    """What the bytes so far amount to."""

    INCOMPLETE = auto()
    INTRODUCED = auto()
    """The callee has a signed hello, and may `answer` it."""
    TRUSTED = auto()
    FAREWELL = auto()
    """The callee has left the job in good order."""


def listener_key(secret: bytes, token: bytes) -> bytes:
    """The key for calls to the listener that published `token`."""
    return _sign(secret, b"listener", token)


def _sign(key: bytes, purpose: bytes, text: bytes) -> bytes:
    return hmac.digest(key, purpose + b":" + text, "sha256")


class _End:
    """Collects one message of a known size at a time, and never a byte of what follows it."""

    def __init__(self, key: bytes, version: str, expected: int) -> None:
        self._key = key
        self._version = version
        self._preamble = _PREAMBLE.pack(_MAGIC, version.encode())
        self._expected = expected
        self._heard = b""

    @property
    def wanted(self) -> int:
        """The most that `feed` may be given next."""
        return self._expected - len(self._heard)

    def _check_preamble(self) -> None:
        if not _MAGIC.startswith(self._heard[: len(_MAGIC)]):
            raise HandshakeError("the other end is not a pgas rank")
        if len(self._heard) >= _PREAMBLE.size and not self._heard.startswith(self._preamble):
            theirs = _PREAMBLE.unpack_from(self._heard)[1].rstrip(b"\0").decode(errors="replace")
            raise HandshakeError(version_mismatch(theirs, self._version))

    def _signed(self, purpose: bytes, text: bytes) -> bool:
        return hmac.compare_digest(self._heard[-_SIGNATURE:], _sign(self._key, purpose, text))


def version_mismatch(theirs: str, ours: str) -> str:
    return (
        f"it runs pgas {theirs!r} and this rank runs {ours!r}; "
        "install the same version on every host"
    )


class Caller(_End):
    """The end that connects. It sends `hello`, and `proof` once the callee is trusted."""

    proof: bytes

    def __init__(
        self, key: bytes, rank: int, peer: int, lane: int, version: str = __version__
    ) -> None:
        super().__init__(key, version, _ANSWER)
        text = self._preamble + _ROUTE.pack(rank, peer, lane) + os.urandom(_NONCE)
        self.hello = text + _sign(key, b"hello", text)

    def feed(self, data: bytes) -> Step:
        self._heard += data
        self._check_preamble()
        if self.wanted:
            return Step.INCOMPLETE
        text = self._heard[:-_SIGNATURE]
        if self._signed(b"farewell", text):
            return Step.FAREWELL
        if not self._signed(b"answer", self.hello + text):
            raise HandshakeError("the other end belongs to another job")
        self.proof = _sign(self._key, b"proof", self.hello + text)
        return Step.TRUSTED


class Callee(_End):
    """The end that accepts. `peer` and `lane` are known from `Step.INTRODUCED` on."""

    peer: int
    lane: int

    def __init__(self, key: bytes, rank: int, version: str = __version__) -> None:
        super().__init__(key, version, _HELLO)
        self._rank = rank
        self._transcript = b""

    def feed(self, data: bytes) -> Step:
        self._heard += data
        if not self._transcript:
            self._check_preamble()
        if self.wanted:
            return Step.INCOMPLETE
        if self._transcript:
            if not self._signed(b"proof", self._transcript):
                raise HandshakeError("the other end failed the challenge")
            return Step.TRUSTED
        self.peer, callee, self.lane = _ROUTE.unpack_from(self._heard, _PREAMBLE.size)
        if not self._signed(b"hello", self._heard[:-_SIGNATURE]) or callee != self._rank:
            raise HandshakeError("the other end belongs to another job")
        return Step.INTRODUCED

    def answer(self) -> bytes:
        """The challenge, after which `feed` expects the proof."""
        text = self._preamble + os.urandom(_NONCE)
        self._transcript = self._heard + text
        self._heard, self._expected = b"", _SIGNATURE
        return text + _sign(self._key, b"answer", self._transcript)

    def farewell(self) -> bytes:
        """In place of an answer, with or without a hello: this rank has left in good order."""
        text = self._preamble + bytes(_NONCE)
        return text + _sign(self._key, b"farewell", text)

    def refusal(self) -> bytes:
        """In place of an answer: enough for a caller of another job or version to say why."""
        return self._preamble.ljust(_ANSWER, b"\0")
