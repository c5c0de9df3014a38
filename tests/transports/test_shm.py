"""What is particular to shared memory. Several ranks live in this process, each with its rings."""

import errno
import gc
import mmap
import os
import select
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from gauges import descriptors, slow, unsanitized

pytest.importorskip("pgas_transports._native", reason="the C extension is not built")

from pgas_transports.interface import MAX_HEAD, JobInfo, TransportError
from pgas_transports.shm import ShmTransport, fd_passing, segment


class Recorder:
    def __init__(self):
        self.events = []
        self.handlers = [lambda peer, head: self.events.append((peer, head))] * 256
        self.target = None

    def place(self, peer, head, nbytes):
        target = self.target or bytearray(nbytes)
        return memoryview(target), lambda: self.events.append((peer, target))

    def lost(self, peer, reason):
        self.events.append((peer, "lost"))


@pytest.fixture
def make():
    made = []

    def make(rank, secret=b"secret", shared_bytes=1 << 16):
        made.append(ShmTransport(JobInfo(rank, 99, secret, shared_bytes=shared_bytes), Recorder()))
        return made[-1]

    yield make
    for transport in made:
        transport.close()


def connect(transport, *everyone):
    transport.connect({t.job.rank: t.address for t in everyone if t is not transport})


def join(*transports):
    with ThreadPoolExecutor(len(transports)) as pool:
        list(pool.map(lambda transport: connect(transport, *transports), transports))
    return transports


def poll_until(condition, *transports):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        for transport in transports:
            transport.poll()


def call(transport):
    stranger = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    stranger.connect(b"\0" + transport.address.partition(b"\0")[2])
    return stranger


def test_a_small_message_runs_no_python_but_its_handler(make):
    a, b = join(make(0), make(1))
    b.receiver.handlers[ord("x")] = lambda peer, head: None
    channel, wake, frames = a.open(1, 0), a.waker(1), []
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code.co_name))
    try:
        channel.send(b"x")
        wake()
        b.poll()
    finally:
        sys.setprofile(None)
    assert frames[0] == "<lambda>"
    assert frames[1:2] in ([], ["_watch"])


def test_a_handler_that_raises_loses_no_other_message(make):
    a, b = join(make(0), make(1))
    b.receiver.handlers[ord("!")] = lambda peer, head: 1 / 0
    for head in (b"one", b"!", b"two"):
        a.open(1, 0).send(head)
    with pytest.raises(ZeroDivisionError):
        b.poll()
    b.poll()
    assert b.receiver.events == [(0, b"one"), (0, b"two")]


def test_a_handler_may_close_the_transport(make):
    a, b = join(make(0), make(1))
    b.receiver.handlers[ord("!")] = lambda peer, head: b.close()
    a.open(1, 0).send(b"!")
    a.open(1, 0).send(b"unheard")
    assert (b.poll(), b.poll(), b.receiver.events) == (True, False, [])


def test_a_place_that_is_too_small_is_not_written(make):
    a, b = join(make(0), make(1))
    b.receiver.target = bytearray(3)
    a.open(1, 0).send_body(b"h", memoryview(b"four"), lambda: None)
    a.open(1, 0).send(b"next")
    with pytest.raises(BufferError, match="3 bytes for a body of 4"):
        b.poll()
    b.poll()
    assert (b.receiver.target, b.receiver.events) == (bytes(3), [(0, b"next")])


@pytest.mark.parametrize("size", [0, MAX_HEAD + 1])
def test_a_head_of_the_wrong_size_is_refused(make, size):
    channel = join(make(0), make(1))[0].open(1, 0)
    with pytest.raises(ValueError, match=f"not {size}"):
        channel.send(bytes(size))
    with pytest.raises(ValueError, match=f"not {size}"):
        channel.send_body(bytes(size), memoryview(b""), lambda: None)


def test_a_sender_that_was_silent_while_the_line_count_wrapped_sees_a_full_ring(make):
    quiet, loud, sink = join(make(0), make(1), make(2))
    loud.open(2, 0).seal = 0  # All that it sends goes through the ring.
    body = memoryview(os.urandom(1 << 22))
    sink.receiver.target = bytearray(len(body))
    for _ in range(256):
        loud.open(2, 0).send_body(b"h", body, lambda: None)
    poll_until(lambda: len(sink.receiver.events) == 256, loud, sink)
    assert sink.receiver.target == body
    sink.receiver.events.clear()

    heads = [(rank, os.urandom(MAX_HEAD)) for rank in (1, 0) for _ in range(20)]
    for rank, head in heads:
        (quiet, loud)[rank].open(2, 0).send(head)
    poll_until(lambda: len(sink.receiver.events) == len(heads), quiet, loud, sink)
    assert sorted(sink.receiver.events, key=lambda event: -event[0]) == heads


def test_a_large_body_arrives_while_its_sender_does_not_poll(make):
    a, b = join(make(0), make(1))
    body, released = os.urandom(3 << 20), []
    a.open(1, 0).send_body(b"h", memoryview(body), lambda: released.append(True))
    a.arm()
    assert not select.select([a], [], [], 0)[0]
    poll_until(lambda: b.receiver.events, b)
    assert (b.receiver.events, released) == ([(0, body)], [])
    assert select.select([a], [], [], 60)[0]
    a.poll()
    assert released == [True]


def test_a_body_that_cannot_be_read_from_its_sender_goes_through_the_ring(make):
    a, b = join(make(0), make(1))
    bodies = [os.urandom(20 << 20), os.urandom(1 << 20)]
    for body in bodies:
        a.open(1, 0).send_body(b"h", memoryview(body), lambda: None)
    a.open(1, 0).seal ^= 1  # As if its process id meant another process to the receiver.
    poll_until(lambda: len(b.receiver.events) == 2, a, b)
    assert b.receiver.events == [(0, body) for body in bodies]
    assert a.open(1, 0).seal == 0


def test_the_body_of_a_sender_that_has_closed_is_not_delivered(make):
    a, b = join(make(0), make(1))
    body = memoryview(bytes(1 << 20))
    channel = a.open(1, 0)
    channel.send_body(b"h", body, lambda: None)
    a.close()
    poll_until(lambda: b.receiver.events, b)
    assert b.receiver.events == [(0, "lost")]


@slow
def test_a_body_beyond_two_gibibytes_arrives_intact(make):
    a, b = join(make(0), make(1))
    nbytes = 2**31 + 17
    source = mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE)
    for offset in (*range(0, nbytes - 8, 50_000_017), nbytes - 8):
        source[offset : offset + 8] = (offset + 1).to_bytes(8)
    a.open(1, 0).send_body(b"h", memoryview(source), lambda: None)
    poll_until(lambda: b.receiver.events, a, b)
    assert b.receiver.events == [(0, source)]


def test_a_death_is_noticed_after_the_lowest_rank_has_left(make):
    lowest, survivor, victim = join(make(3), make(5), make(8))
    lowest.shutdown()
    lowest.close()
    victim.close()
    survivor.arm()
    assert select.select([survivor], [], [], 60)[0]
    survivor.poll()
    assert survivor.receiver.events == [(8, "lost")]


def test_last_words_are_delivered_before_the_loss(make):
    a, b = join(make(0), make(1))
    for _ in range(1000):
        a.open(1, 0).send(b"why")
    a.close()
    poll_until(lambda: (0, "lost") in b.receiver.events, b)
    assert b.receiver.events == [*[(0, b"why")] * 1000, (0, "lost")]


def test_a_rank_holds_two_descriptors_for_each_rank_of_its_node(make):
    gc.collect()
    before = descriptors()
    join(*(make(rank) for rank in range(17)))  # More than one batch of descriptors.
    assert descriptors() - before <= 17 * (2 * 17 + 2)


def test_a_heap_takes_no_memory_until_it_is_touched(make):
    a, b = join(make(0, shared_bytes=1 << 40), make(1, shared_bytes=1 << 40))
    a.heap(1)[(1 << 40) - 1] = 7
    assert b.heap(1)[(1 << 40) - 1] == 7


def test_heaps_are_shared_where_there_is_no_memfd(make, monkeypatch):
    def refuse(name):
        raise OSError(errno.ENOSYS, "no such call")

    monkeypatch.setattr(os, "memfd_create", refuse, raising=False)
    a, b = join(make(0), make(1))
    a.heap(1)[5] = 7
    assert b.heap(1)[5] == 7


def test_a_python_built_without_memfd_still_gets_one(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with open(segment.create("heap", 4096), "rb") as file:
        assert os.readlink(f"/proc/self/fd/{file.fileno()}").startswith("/memfd:heap")
        assert not os.get_inheritable(file.fileno())


def test_strangers_get_no_descriptor_and_delay_nobody(make):
    a, b = make(0), make(1)
    strangers = [call(a) for _ in range(40)]
    for stranger, junk in zip(strangers, [b"", b"x", bytes(52), bytes(9000)], strict=False):
        stranger.send(junk)
    strangers.pop().close()
    join(a, b)
    for stranger in strangers:
        with stranger:
            stranger.settimeout(60)
            try:
                while (packet := socket.recv_fds(stranger, 100, 10))[0]:
                    assert (len(packet[0]), packet[1]) == (16, [])
            except ConnectionResetError:
                pass
    a.open(1, 0).send(b"hello")
    poll_until(lambda: b.receiver.events == [(0, b"hello")], b)


def test_a_rank_with_another_secret_never_joins(make, monkeypatch):
    monkeypatch.setattr(fd_passing, "JOIN_TIMEOUT", 0.1)
    a, b = make(0), make(1, secret=b"other")
    with ThreadPoolExecutor(2) as pool:
        leader, member = (pool.submit(connect, transport, a, b) for transport in (a, b))
    with pytest.raises(TransportError, match=r"ranks \[1\] did not join .* within 0.1 s"):
        leader.result()
    with pytest.raises(TransportError, match="rank 0"):
        member.result()


def test_a_listener_without_the_secret_is_not_trusted(make):
    b = make(1)
    with fd_passing.listen() as impostor, ThreadPoolExecutor(1) as pool:
        version = b.address.partition(b"\0")[0]
        member = pool.submit(b.connect, {0: version + impostor.getsockname()})
        impostor.settimeout(60)
        with impostor.accept()[0] as connection:
            connection.send(bytes(16))
            connection.send(connection.recv(100)[-32:])
            with pytest.raises(TransportError, match="does not know this job's secret"):
                member.result()


def test_a_lowest_rank_that_has_failed_is_an_error_at_once(make):
    a, b = make(0), make(1)
    a.close()
    with pytest.raises(TransportError, match="rank 1 cannot join rank 0's shared memory"):
        connect(b, a)


def test_a_version_mismatch_names_both_versions(make):
    with pytest.raises(TransportError, match=r"rank 1 runs pgas 0\.0\.1, but rank 0 runs \d"):
        make(0).connect({1: b"0.0.1\0name"})


@pytest.mark.parametrize(
    ("limit", "value", "peers", "heap", "outcome"),
    [
        ("NOFILE", 32, 15, 4096, "raise `ulimit -n` to at least 160"),
        ("FSIZE", 1 << 22, 0, 1 << 22, "joined"),
        ("FSIZE", 1 << 22, 0, 1 << 23, "raise `ulimit -f`"),
        pytest.param("AS", 1 << 32, 0, 1 << 33, "raise `ulimit -v`", marks=unsanitized),
    ],
)
def test_a_limit_that_is_too_low_is_named(limit, value, peers, heap, outcome):
    program = f"""if True:
        import resource, types
        from pgas_transports.interface import JobInfo, TransportError
        from pgas_transports.shm import ShmTransport
        job = JobInfo(0, {peers + 1}, b"secret", shared_bytes={heap})
        transport = ShmTransport(job, types.SimpleNamespace(handlers=[]))
        resource.setrlimit(resource.RLIMIT_{limit}, ({value}, {value}))
        try:
            transport.connect(dict.fromkeys(range(1, job.size), transport.address))
            print("joined")
        except TransportError as error:
            print(error)
    """
    assert outcome in subprocess.check_output(
        [sys.executable, "-c", program], text=True, timeout=60
    )
