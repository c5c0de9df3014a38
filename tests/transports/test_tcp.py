"""What the TCP transport promises beyond the conformance suite."""

import json
import os
import random
import socket
import sys
import tracemalloc
from ipaddress import ip_interface

import pytest
from gauges import descriptors
from jobs import run_command
from tcp_ranks import Rank, introduce, poll_until, settle

from pgas_transports import __version__
from pgas_transports.framing import announce, mark
from pgas_transports.interface import MAX_HEAD, TransportError
from pgas_transports.tcp import liveness, network
from pgas_transports.tcp.connections import MOST_STRANGERS
from pgas_transports.tcp.handshake import Caller, listener_key
from pgas_transports.tcp.link import SLICE


@pytest.fixture
def make():
    made = []

    def make(size=2, *, introduced=True, **job):
        ranks = [Rank(rank, size, **job) for rank in range(size)]
        made.extend(ranks)
        return introduce(ranks) if introduced else ranks

    yield make
    for rank in made:
        rank.transport.close()


def caller_for(callee, rank=1, peer=0, lane=0, **options):
    key = listener_key(b"secret", bytes.fromhex(callee.card["token"]))
    return Caller(key, rank, peer, lane, **options)


def pose_as_rank_1(callee):
    """A plain socket that has passed the handshake."""
    caller, sock = caller_for(callee), callee.call()
    sock.sendall(caller.hello)
    settle(callee)
    caller.feed(sock.recv(caller.wanted))
    sock.sendall(caller.proof)
    return sock


def was_dropped(sock):
    try:
        while sock.recv(1000, socket.MSG_DONTWAIT):
            pass
    except BlockingIOError:
        return False
    except ConnectionResetError:
        pass
    return True


def assert_job_goes_on(a, b):
    b.open(0, 0).send(b"still here")
    poll_until(lambda: a.got, a, b)
    assert (a.got, a.losses, b.losses) == ([b"still here"], [], [])


@pytest.mark.parametrize("seed", range(30))
def test_ranks_that_open_a_lane_at_once_share_one_ordered_connection(make, seed):
    ranks, chance = make(), random.Random(seed)
    before, channels, sent = descriptors(), {}, [[], []]
    while min(map(len, sent)) < 5:
        me = chance.randrange(2)
        if chance.random() < 0.6:
            ranks[me].transport.poll()
        else:
            channels[me] = channels.get(me) or ranks[me].open(1 - me, 0)
            sent[me].append(b"%d" % len(sent[me]))
            channels[me].send(sent[me][-1])
    settle(*ranks)
    assert [rank.got for rank in ranks] == sent[::-1]
    assert descriptors() == before + 2


@pytest.mark.parametrize("seed", range(60))
def test_a_short_job_loses_nobody_whoever_leaves_first(make, seed):
    chance = random.Random(seed)
    ranks = make(2 + seed % 3)
    for me, rank in enumerate(ranks):
        rank.open((me + 1) % len(ranks), 0)
    staying, running = set(ranks), list(ranks)

    def one_step():
        rank = chance.choice(running)
        if rank in staying and chance.random() < 0.4:
            staying.remove(rank)
            rank.transport.shutdown()
        else:
            rank.transport.poll()
        if rank not in staying and not rank.transport.busy:
            rank.transport.close()
            running.remove(rank)
        return not running

    poll_until(one_step)
    assert [rank.losses for rank in ranks] == [[]] * len(ranks)


def test_a_call_that_was_never_accepted_hears_that_the_rank_left(make):
    a, b = make()
    b.open(0, 0).send(b"too late")
    a.transport.shutdown()
    assert not a.transport.busy
    a.transport.close()
    poll_until(lambda: not b.transport.busy, b)
    assert b.losses == []


@pytest.mark.parametrize("polls", range(5))
@pytest.mark.parametrize("victim", [0, 1])
def test_a_lifeline_reports_a_death_at_any_stage_of_its_handshake(make, victim, polls):
    ranks = make()
    for me, rank in enumerate(ranks):
        rank.open(1 - me, 0)
    for turn in range(polls):
        ranks[turn % 2].transport.poll()
    ranks[victim].transport.close()
    survivor = ranks[1 - victim]
    poll_until(lambda: survivor.losses, survivor)
    settle(survivor)
    assert [peer for peer, _ in survivor.losses] == [victim]


def test_a_refused_call_is_lost_and_releases_its_bodies(make):
    a, b = make()
    b.transport.close()
    released = []
    a.open(1, 0).send_body(b"h", memoryview(b"body"), lambda: released.append(True))
    assert a.losses == []
    poll_until(lambda: a.losses, a)
    assert "refused" in a.losses[0][1]
    assert (released, a.transport.busy) == ([True], False)


@pytest.mark.parametrize(
    ("last_words", "reason"),
    [
        (b"", "without a goodbye"),
        (mark(10) + b"short", "in the middle of a message"),
        (announce(b"h", 10) + b"short", "in the middle of a message"),
        (announce(b"h", 1 << 40), "malformed"),
        (mark(40000), "40000 bytes"),
    ],
)
def test_a_broken_stream_is_lost_after_what_was_whole(make, last_words, reason):
    a, _ = make()
    with pose_as_rank_1(a) as sock:
        sock.sendall(mark(5) + b"whole" + last_words)
    poll_until(lambda: a.losses, a)
    assert a.got == [b"whole"]
    assert [(peer, reason in why) for peer, why in a.losses] == [(1, True)]


def test_a_goodbye_on_one_lane_does_not_excuse_a_cut_on_another(make):
    a, b = make()
    b.open(0, 0)
    bulk = b.open(0, 1)
    settle(a, b)
    bulk.send_body(b"h", memoryview(bytes(32 << 20)), lambda: None)
    b.transport.shutdown()
    b.transport.poll()
    settle(a)
    b.transport.close()
    poll_until(lambda: a.losses, a)
    assert "in the middle of a message" in a.losses[0][1]


@pytest.mark.parametrize(
    "words",
    [
        lambda a: b"GET / HTTP/1.0\r\n\r\n",
        lambda a: announce(b"h", 1 << 29) + bytes(100),
        lambda a: Caller(b"another job", 1, 0, 0).hello + bytes(32) + mark(1) + b"x",
        lambda a: caller_for(a, version="99").hello,
        lambda a: caller_for(a, rank=5).hello,
        lambda a: caller_for(a, lane=5).hello,
    ],
    ids=["junk", "frame", "other job", "other version", "no such rank", "no such lane"],
)
def test_a_stranger_is_dropped_and_the_job_goes_on(make, words):
    a, b = make()
    with a.call() as stranger:
        stranger.sendall(words(a))
        stranger.settimeout(None)
        poll_until(lambda: was_dropped(stranger), a)
    assert_job_goes_on(a, b)


def test_a_recorded_hello_gets_nothing_delivered_and_spoils_nothing(make):
    a, b = make()
    with a.call() as stranger:
        stranger.sendall(caller_for(a).hello + bytes(32) + mark(1) + b"x")
        stranger.settimeout(None)
        poll_until(lambda: was_dropped(stranger), a)
    assert_job_goes_on(a, b)


def test_silence_is_dropped_but_a_rank_busy_in_mid_handshake_is_waited_for(make, monkeypatch):
    monkeypatch.setattr(liveness, "check_interval", lambda: 0.02)
    a, b = make()
    b.open(0, 0).send(b"patience")
    with a.call() as stranger:
        stranger.settimeout(None)
        poll_until(lambda: was_dropped(stranger), a)
    poll_until(lambda: a.got, a, b)
    assert (a.got, a.losses, b.losses) == ([b"patience"], [], [])


def test_a_flood_of_idle_connections_is_bounded_and_holds_up_nothing(make):
    a, b = make()
    before = descriptors()
    flood = [a.call() for _ in range(3 * MOST_STRANGERS)]
    settle(a)
    assert descriptors() - before - len(flood) == MOST_STRANGERS
    assert_job_goes_on(a, b)
    a.transport.shutdown()
    poll_until(lambda: not a.transport.busy, a, b)
    for sock in flood:
        sock.close()


def test_a_rank_that_is_taken_for_a_stranger_calls_again(make):
    a, b = make()
    a.open(1, 0)
    b.open(0, 0).send(b"again")  # Rank 0 leaves this call unanswered, and the flood evicts it.
    flood = [a.call() for _ in range(2 * MOST_STRANGERS)]
    settle(a)
    poll_until(lambda: a.got, b, a)
    assert (a.got, a.losses, b.losses) == ([b"again"], [], [])
    for sock in flood:
        sock.close()


def test_a_rank_of_another_job_at_the_address_is_named(make):
    a, _ = make(introduced=False)
    _, other = make(secret=b"other")
    a.transport.connect({1: other.transport.address})
    a.open(1, 0).send(b"private")
    poll_until(lambda: a.losses, a, other)
    assert "another job" in a.losses[0][1]
    assert (other.got, other.losses) == ([], [])


def test_a_peer_of_another_version_is_refused_with_both_versions(make):
    a, b = make(introduced=False)
    with pytest.raises(TransportError, match=f"rank 1 .*'99'.*'{__version__}'"):
        a.transport.connect({1: json.dumps(b.card | {"version": "99"}).encode()})


def test_a_job_on_one_host_listens_on_loopback_alone_and_looks_up_no_name(make, monkeypatch):
    for name in "getaddrinfo", "gethostbyname", "gethostname", "getfqdn":
        monkeypatch.delattr(socket, name)
    a, b = make(interface="eth0")
    with open("/proc/net/tcp") as table:
        rows = [row.split() for row in table]
    listening = [row[1] for row in rows if row[3] == "0A"]
    assert f"{socket.htonl(0x7F000001):08X}:{a.card['port']:04X}" in listening
    assert_job_goes_on(a, b)


def test_a_small_message_passes_a_large_body_that_is_never_copied(make):
    a, b = make()
    source, target = b"\1" * (64 << 20), bytearray(64 << 20)
    a.place = lambda peer, head, nbytes: (memoryview(target), lambda: a.got.append("bulk"))
    small, bulk = b.open(0, 0), b.open(0, 1)
    settle(a, b)
    tracemalloc.start()
    bulk.send_body(b"h", memoryview(source), lambda: None)
    for _ in range(3):
        b.transport.poll()
        a.transport.poll()
    small.send(b"small")
    a.transport.poll()
    arrived_by_then = list(a.got), target.index(0)
    poll_until(lambda: "bulk" in a.got, a, b)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert arrived_by_then[0] == [b"small"]
    assert 0 < arrived_by_then[1] <= 4 * SLICE
    assert target == source
    assert peak < SLICE


def test_a_link_that_never_pauses_starves_no_other(make):
    a, loud, quiet = make(3)
    flood, other = loud.open(0, 0), quiet.open(0, 0)
    flood.send(b"loud")
    settle(a, loud, quiet)
    other.send(b"quiet")
    for _ in range(2):
        flood.send(b"loud")
        a.transport.poll()
    assert b"quiet" in a.got


def test_a_poll_that_finds_nothing_has_looked_at_every_link(make):
    a, b = make()
    lanes = [b.open(0, 0), b.open(0, 1)]
    settle(a, b)
    for turn in range(6):
        lanes[turn % 2].send(b"x")
        assert a.transport.poll()
        assert len(a.got) == turn + 1


def test_a_body_that_is_all_there_lands_in_one_poll(make):
    a, b = make()
    channel, body = b.open(0, 0), os.urandom(50_000)
    settle(a, b)
    channel.send_body(b"h", memoryview(body), lambda: None)
    a.transport.poll()
    assert a.got == [(b"h", body)]


@pytest.mark.parametrize("messages_before", range(3))
def test_a_handler_may_close_the_transport(make, messages_before):
    a, b = make()
    a.handlers[ord("!")] = lambda peer, head: a.transport.close()
    channel = b.open(0, 0)
    settle(a, b)
    for head in [b"x"] * messages_before + [b"!"]:
        channel.send(head)
        assert a.transport.poll()
    assert (a.transport.poll(), a.losses) == (False, [])


@pytest.mark.parametrize("size", [0, MAX_HEAD + 1])
def test_a_head_of_the_wrong_size_is_refused(make, size):
    a, b = make()
    channel = b.open(0, 0)
    with pytest.raises(ValueError, match=f"not {size}"):
        channel.send(bytes(size))
    channel.send(b"next")
    poll_until(lambda: a.got, a, b)
    assert (a.got, a.losses) == ([b"next"], [])


ALL_TO_ALL = """
import resource, sys
sys.path.insert(0, sys.argv[1])
from tcp_ranks import *
resource.setrlimit(resource.RLIMIT_NOFILE, (64, int(sys.argv[2])))
ranks = introduce([Rank(rank, 7) for rank in range(7)])
for me, rank in enumerate(ranks):
    for peer in {*range(7)} - {me}:
        rank.open(peer, 0).send(b"x")
poll_until(lambda: all(len(rank.got) == 6 for rank in ranks), *ranks)
"""


def test_the_soft_descriptor_limit_is_raised_and_the_hard_one_is_named():
    support = os.path.dirname(sys.modules["tcp_ranks"].__file__)
    run_command([sys.executable, "-c", ALL_TO_ALL, support, 1024]).succeeded()
    refused = run_command([sys.executable, "-c", ALL_TO_ALL, support, 64])
    assert "raise `ulimit -n` to at least 173" in refused.stderr


HOST = [
    network.Interface("lo", ip_interface("127.0.0.1/8")),
    network.Interface("docker0", ip_interface("172.17.0.1/16")),
    network.Interface("idrac", ip_interface("169.254.1.2/24")),
    network.Interface("eth1", ip_interface("10.9.0.1/24"), has_carrier=False),
    network.Interface("eth0", ip_interface("fd00::1/64")),
    network.Interface("eth0", ip_interface("10.0.0.1/24")),
    network.Interface("ib0", ip_interface("10.1.0.1/24")),
]


@pytest.mark.parametrize(
    ("choice", "published"),
    [
        (None, ["10.0.0.1", "10.1.0.1", "fd00::1", "169.254.1.2"]),
        ("eth0", ["10.0.0.1"]),
        ("docker0", ["172.17.0.1"]),
        ("10.1.0.1", ["10.1.0.1"]),
        ("10.1.0.0/16", ["10.1.0.1"]),
        ("fd00::/8", ["fd00::1"]),
    ],
)
def test_the_network_is_chosen_by_name_address_or_block(choice, published):
    assert [str(address.ip) for address in network.to_publish(HOST, choice)] == published


@pytest.mark.parametrize("choice", ["eth7", "10.5.0.0/16", "10.0.0.0/99", ""])
def test_a_network_that_is_not_there_is_refused_with_those_that_are(choice):
    with pytest.raises(TransportError, match=rf"PGAS_INTERFACE={choice} .*ib0 \(10.1.0.1/24\)"):
        network.to_publish(HOST, choice)


def test_a_shared_subnet_is_called_first_and_an_address_of_our_own_never():
    ours = [ip_interface("192.168.5.1/24"), ip_interface("10.0.0.1/24")]
    theirs = [ip_interface(a) for a in ("192.168.5.1/24", "10.7.0.2/24", "10.0.0.2/24")]
    assert network.to_call(theirs, ours) == ["10.0.0.2", "10.7.0.2"]
    assert network.to_call(ours, ours) == ["192.168.5.1", "10.0.0.1"]


def test_the_kernel_lists_loopback():
    assert network.Interface("lo", ip_interface("127.0.0.1/8")) in network.interfaces()
