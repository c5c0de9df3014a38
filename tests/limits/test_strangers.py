"""Whoever else connects to a running rank is dropped, and the job goes on."""

import pytest
from jobs import run_job

from pgas_transports import __version__

BAIT = """
    import pickle, socket
    from contextlib import suppress

    import pgas

    class Bait:
        def __reduce__(self):
            return print, ("a stranger's words were unpickled",)

    def reply_before_hang_up(sock):
        heard = b""
        with sock, suppress(ConnectionResetError):
            while more := sock.recv(1000):
                heard += more
        return heard
"""

AT_THE_TCP_PORT = """
    import json, marshal, tracemalloc

    import trio
    from pgas._comm import engine, wire
    from pgas_transports.framing import announce, mark
    from pgas_transports.tcp.handshake import Caller, HandshakeError

    def visit(port):
        def call(words):
            sock = socket.create_connection(("127.0.0.1", port), timeout=60)
            sock.sendall(words)
            return sock

        silent = [call(b"") for _ in range(100)]
        rpc = wire.KIND.pack(wire.CALLS) + marshal.dumps([(0, 0, pickle.dumps(Bait()))])
        huge = announce(wire.CALL.pack(wire.ARGUMENTS, 1, 0, 0), 1 << 30)
        for junk in b"GET / HTTP/1.0", mark(len(rpc)) + rpc, huge:
            reply_before_hang_up(call(junk))
        for caller in Caller(b"another job", 0, 1, 1), Caller(b"", 0, 1, 1, version="99"):
            try:
                caller.feed(reply_before_hang_up(call(caller.hello)))
            except HandshakeError as error:
                print(error)
        assert reply_before_hang_up(silent.pop(0)) == b""
        return silent

    async def main():
        [transport] = engine.opened("").transports
        port = await pgas.broadcast(json.loads(transport.address)["port"], root=1)
        tracemalloc.start()
        await pgas.barrier()
        if pgas.rank_me() == 0:
            global lingering
            lingering = await trio.to_thread.run_sync(visit, port)
            print("a new lane carried", await pgas.rpc(1, len, bytes(50_000)))
        await pgas.barrier()
        assert tracemalloc.get_traced_memory()[1] < 1 << 20

    pgas.run(main)
"""


def test_strangers_at_the_tcp_port_are_dropped_unheard():
    job = run_job(BAIT + AT_THE_TCP_PORT, 2, "--transport", "tcp").succeeded()
    other_job, other_version, afterwards = job.stdout.splitlines()
    assert "another job" in other_job
    assert f"it runs pgas '{__version__}' and this rank runs '99'" in other_version
    assert afterwards == "a new lane carried 50000"


AT_THE_UNIX_SOCKET = """
    from dataclasses import replace

    from pgas_transports.shm import fd_passing

    def call(name):
        sock = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        sock.connect(name)
        sock.settimeout(60)
        return sock

    def fetch_after_strangers(name, leader, job, count, fetch=fd_passing.fetch):
        global listener, silent
        listener, silent = name, [call(name) for _ in range(40)]
        for junk in b"x", pickle.dumps(Bait()), bytes(52), bytes(60_000):
            sock = call(name)
            sock.send(junk)
            assert len(reply_before_hang_up(sock)) <= 16  # The challenge, and no more.
        with call(name) as sock:
            assert not fd_passing._exchange_proofs(sock, replace(job, secret=b"another job"))
        return fetch(name, leader, job, count)

    fd_passing.fetch = fetch_after_strangers

    async def main():
        if await pgas.reduce_all(1) == 2 and pgas.rank_me() == 1:
            assert all(len(reply_before_hang_up(sock)) <= 16 for sock in silent)
            try:
                call(listener)
            except ConnectionRefusedError:
                print("nothing listens any more")

    pgas.run(main)
"""


def test_strangers_at_the_unix_socket_are_dropped_unheard():
    job = run_job(BAIT + AT_THE_UNIX_SOCKET, 2, "--transport", "shm").succeeded()
    assert job.lines == ["nothing listens any more"]


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_a_rank_of_another_version_ends_the_job_naming_both(transport):
    program = """
        import os, pgas_transports

        try:
            os.mkdir("first")
        except FileExistsError:
            pgas_transports.__version__ = "99"

        import pgas
        pgas.run(pgas.barrier)
    """
    job = run_job(program, 2, "--transport", transport)
    assert job.status == 1
    [complaint] = [line for line in job.stderr.splitlines() if "one version" in line]
    assert " 99" in complaint
    assert f" {__version__}" in complaint
