"""Start-up: a node's lowest rank hands descriptors to the others, over an abstract Unix socket.

    leader: challenge
    member: its rank, its own challenge, and its proof of the job's secret
    leader: its proof, then the descriptors in batches

The socket keeps packets whole, so each step is one `recv`.
"""

from __future__ import annotations

import array
import errno
import hmac
import os
import selectors
import socket
import struct
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from pgas_transports.interface import JobInfo, TransportError

JOIN_TIMEOUT = 60.0
"""Seconds that ranks wait for each other. They have all just exchanged addresses."""

_CHALLENGE = 16
_ANSWER = struct.Struct(f"<I{_CHALLENGE}s32s")
_CREDENTIALS = struct.Struct("iII")
_BATCH = 48
_MAX_STRANGERS = 16


def listen() -> socket.socket:
    """A listener with a random name, which no file system holds."""
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(b"\0pgas-" + os.urandom(16).hex().encode())
    listener.listen(4096)  # Every rank of the node calls at once.
    listener.setblocking(False)
    return listener


def serve(listener: socket.socket, job: JobInfo, files_for: Mapping[int, Sequence[int]]) -> None:
    """Give each rank in `files_for` its descriptors, once it has proved the secret."""
    deadline = time.monotonic() + JOIN_TIMEOUT
    awaited = set(files_for)
    challenges: dict[socket.socket, bytes] = {}

    def drop(caller: socket.socket) -> None:
        selector.unregister(caller)
        del challenges[caller]
        caller.close()

    def admit() -> None:
        caller, _ = listener.accept()
        selector.register(caller, selectors.EVENT_READ, caller)
        challenges[caller] = os.urandom(_CHALLENGE)
        try:
            _check_user(caller)
            caller.send(challenges[caller])
        except OSError:
            drop(caller)
        if len(challenges) > len(awaited) + _MAX_STRANGERS:
            drop(next(iter(challenges)))  # If that was a slow member, it calls again.

    def hear(caller: socket.socket) -> None:
        try:
            rank, theirs, proof = _ANSWER.unpack(caller.recv(_ANSWER.size + 1))
        except (OSError, struct.error):
            return
        both = challenges[caller] + theirs
        if rank in awaited and hmac.compare_digest(proof, _proof(job, b"member", rank, both)):
            awaited.remove(rank)
            try:
                caller.settimeout(_remaining(deadline))
                caller.send(_proof(job, b"leader", rank, both))
                _send_descriptors(caller, files_for[rank], deadline)
            except ConnectionError as error:
                raise TransportError(f"rank {rank} went away while joining its node") from error

    with selectors.PollSelector() as selector:
        selector.register(listener, selectors.EVENT_READ)
        try:
            while awaited:
                for key, _ in selector.select(_remaining(deadline)):
                    if key.data is None:
                        admit()
                    elif key.data in challenges:
                        hear(key.data)
                        drop(key.data)
        except TimeoutError:
            raise TransportError(
                f"ranks {sorted(awaited)} did not join rank {job.rank}'s shared memory within "
                f"{JOIN_TIMEOUT:g} s; if they run as another user or in another network namespace, "
                "use --transport tcp"
            ) from None
        finally:
            for caller in challenges:
                caller.close()


def fetch(name: bytes, leader: int, job: JobInfo, count: int) -> list[int]:
    """The `count` descriptors that `leader`, listening at `name`, holds for this rank."""
    deadline = time.monotonic() + JOIN_TIMEOUT
    try:
        with _authenticate(name, job, deadline) as connection:
            return _receive_descriptors(connection, count)
    except TimeoutError:
        raise TransportError(
            f"rank {leader} did not share its node's memory with rank {job.rank} within "
            f"{JOIN_TIMEOUT:g} s; it is stuck, or has another job's secret"
        ) from None
    except (ConnectionError, PermissionError) as error:
        raise TransportError(
            f"rank {job.rank} cannot join rank {leader}'s shared memory ({error}); that rank has "
            "failed, or runs as another user or in another network namespace, where --transport "
            "tcp is needed"
        ) from error


def _authenticate(name: bytes, job: JobInfo, deadline: float) -> socket.socket:
    """A connection to the leader on which both ends have proved the secret."""
    while True:
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        try:
            connection.settimeout(_remaining(deadline))
            _retry(errno.EAGAIN, deadline, connection.connect, name)
            _check_user(connection)
            if _exchange_proofs(connection, job):
                return connection
        except BaseException:
            connection.close()
            raise
        # A leader that is crowded by strangers hangs up on the oldest caller, whoever that is.
        connection.close()
        time.sleep(0.01)


def _exchange_proofs(connection: socket.socket, job: JobInfo) -> bool:
    """False if the leader hangs up first."""
    with suppress(ConnectionError):
        ours = os.urandom(_CHALLENGE)
        both = connection.recv(_CHALLENGE) + ours
        connection.send(_ANSWER.pack(job.rank, ours, _proof(job, b"member", job.rank, both)))
        if proof := connection.recv(64):
            if not hmac.compare_digest(proof, _proof(job, b"leader", job.rank, both)):
                raise PermissionError("the listener does not know this job's secret")
            return True
    return False


def _proof(job: JobInfo, role: bytes, rank: int, challenges: bytes) -> bytes:
    return hmac.digest(job.secret, b"pgas shm %b %d %b" % (role, rank, challenges), "sha256")


def _check_user(connection: socket.socket) -> None:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    _, user, _ = _CREDENTIALS.unpack(credentials)
    if user != os.geteuid():
        raise PermissionError(f"the other end belongs to user {user}")


def _send_descriptors(connection: socket.socket, files: Sequence[int], deadline: float) -> None:
    for start in range(0, len(files), _BATCH):
        # The kernel limits the descriptors that one user has in flight, over all processes.
        batch = files[start : start + _BATCH]
        _retry(errno.ETOOMANYREFS, deadline, socket.send_fds, connection, [b"+"], batch)


def _receive_descriptors(connection: socket.socket, count: int) -> list[int]:
    files = array.array("i")
    try:
        while len(files) < count:
            # socket.recv_fds drops its flags, and a descriptor must not survive an exec.
            data, extras, flags, _ = connection.recvmsg(
                1, socket.CMSG_SPACE(_BATCH * files.itemsize), socket.MSG_CMSG_CLOEXEC
            )
            for _, _, batch in extras:
                files.frombytes(batch)
            if flags & socket.MSG_CTRUNC:
                raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
            if not data:
                raise ConnectionResetError("it hung up")
    except BaseException:
        for file in files:
            os.close(file)
        raise
    return files.tolist()


def _retry(passing_error: int, deadline: float, call: Callable[..., object], *args: object) -> None:
    while True:
        try:
            call(*args)
            return
        except OSError as error:
            if error.errno != passing_error:
                raise
        time.sleep(min(0.001, _remaining(deadline)))


def _remaining(deadline: float) -> float:
    if (seconds := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return seconds
