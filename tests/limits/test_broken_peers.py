"""A broken connection or message ends the job with `RankFailed`, and writes nothing."""

import numpy as np
import pytest
from jobs import run_job

import pgas
from pgas._comm import engine, wire
from pgas_transports.atomics import Op
from pgas_transports.copy_engine import Span, Strided

PROGRAM = """
    import os, signal, socket, struct, sys, threading

    import numpy as np
    import pgas
    from pgas._comm import engine, wire
    from pgas_transports.framing import announce, mark

    def misbehave(how):
        here = engine.opened("")
        endpoint, end = here.endpoint(0), len(here.space.own.bytes)
        past_the_end = wire.REQUEST.pack(wire.PUT, 1, 0, end - 8)
        if how == "head":
            endpoint.send(past_the_end + b"x" * 16)
        elif how == "body":
            endpoint.send_body(past_the_end, b"x" * 4096)
        elif how == "closed":
            for transport in here.transports:
                transport.close()
        elif how == "reset":
            sock = endpoint.channel(0).sock
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            sock.close()
        elif how == "cut":
            sock = endpoint.channel(0).sock
            sock.send(mark(100) + past_the_end)
            sock.shutdown(socket.SHUT_WR)
        signal.pause()  # So that it is rank 0 that notices.

    def report(wait):
        try:
            wait()
        except pgas.RankFailed:
            print("failed\\n", end="")  # One write, since two threads print.

    async def main():
        own = pgas.new_array(1 << 20, np.uint8)
        p = await pgas.broadcast(own, root=1)
        if pgas.rank_me() == 1:
            await pgas.Promise().get_future()
        untouched = own.local()
        never = pgas.Promise().get_future()
        thread = threading.Thread(target=report, args=[never.wait])
        thread.start()
        pending = [pgas.barrier(), pgas.rpc(1, misbehave, sys.argv[1])]
        if not p.is_local():
            pending.append(pgas.rput(np.zeros(1 << 20, np.uint8), p))
        for future in pending:
            try:
                await future
            except pgas.RankFailed:
                print("failed\\n", end="")
        thread.join()
        print("written:", untouched.any())

    pgas.run(main)
"""


@pytest.mark.parametrize(
    ("transport", "how", "reason"),
    [
        ("shm", "head", "outside a memory of"),
        ("shm", "body", "outside a memory of"),
        ("shm", "closed", "lost rank 1: it ended without leaving the job"),
        ("tcp", "head", "outside a memory of"),
        ("tcp", "body", "outside a memory of"),
        ("tcp", "reset", "lost rank 1: its connection"),
        ("tcp", "cut", "in the middle of a message"),
    ],
)
def test_pending_futures_fail_and_the_job_ends(transport, how, reason):
    job = run_job(PROGRAM, 2, "--transport", transport, "--heap-size", "1M", args=[how])
    waits = 4 if transport == "tcp" else 3
    assert (job.status, job.lines) == (1, ["failed"] * waits + ["written: False"]), job.stderr
    [cause] = [line for line in job.stderr.splitlines() if line.startswith("pgas.RankFailed")]
    assert reason in cause


SIZE = 64
ONES = b"\1" * 16


def put(key, offset):
    return wire.REQUEST.pack(wire.PUT, 1, key, offset), ONES


def scatter(key, layout, data=ONES):
    encoded = layout.encode()
    head = wire.REQUEST.pack(wire.SCATTER, 1, key, len(encoded))
    return head, encoded.ljust(wire.padded(len(encoded))) + data


def get(key, layout, stream=0):
    return wire.FETCH.pack(wire.GATHER, 1, key, 0, stream, 0, 0), layout.encode()


def store(key, *offsets, op=Op.STORE, code=2, count=2):
    head = wire.UPDATE.pack(wire.ATOMIC, 1, key, op, code, False, count, len(ONES))
    return head, np.array(offsets, np.int64).tobytes() + ONES


MALFORMED = {
    "put across the end": lambda key: put(key, SIZE - 8),
    "put at an offset that wraps": lambda key: put(key, 2**64 - 8),
    "put beyond the heap": lambda key: put(0, 2**62),
    "scatter across the end": lambda key: scatter(key, Strided(0, [2], [SIZE], 8)),
    "scatter before the start": lambda key: scatter(key, Strided(0, [2], [-8], 8)),
    "scatter of too much": lambda key: scatter(key, Span(SIZE - 8, 1, 8)),
    "get across the end": lambda key: get(key, Span(SIZE - 8, 2, 8)),
    "plain get across the end": lambda key: (
        wire.FETCH.pack(wire.GET, 1, key, 0, 0, SIZE - 8, 16),
        b"",
    ),
    "get on no lane": lambda key: get(key, Span(0, 2, 8), stream=99),
    "atomic past the end": lambda key: store(key, 0, SIZE),
    "atomic before the start": lambda key: store(key, 0, -8),
    "atomic out of line": lambda key: store(key, 0, 3),
    "atomic of no type": lambda key: store(key, 0, 8, code=99),
    "atomic of no operation": lambda key: store(key, 0, 8, op=99),
    "atomic cut short": lambda key: store(key, 0, 8, count=2**40),
    "header cut short": lambda key: (bytes([wire.PUT]), b"x"),
    "reply cut short": lambda key: (bytes([wire.REPLY]), b"("),
    "unknown kind": lambda key: (b"\xff", b"x"),
}


@pytest.mark.parametrize("name", MALFORMED)
def test_a_malformed_message_writes_nothing_in_or_around_its_target(name):
    surroundings = np.zeros(3 * SIZE, np.uint8)

    async def main(send):
        here = engine.opened("")
        key = here.space.attach(surroundings[SIZE:-SIZE])._region.key
        with here.lock:
            send(here.endpoint(0), *MALFORMED[name](key))
        await pgas.rpc(0, int)

    for send in (
        lambda endpoint, head, payload: endpoint.send(head + payload),
        lambda endpoint, head, payload: endpoint.send_body(head, payload),
    ):
        with pytest.raises(pgas.RankFailed, match="malformed message"):
            pgas.run(main, send)
    assert not surroundings.any()
