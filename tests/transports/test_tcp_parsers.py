"""Framing and the handshake, which do no I/O, on any bytes cut in any way."""

from itertools import cycle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tcp_ranks import Recorder

from pgas_transports.framing import GOODBYE, FrameError, Outbox, Parser, announce, mark
from pgas_transports.interface import MAX_HEAD
from pgas_transports.tcp.handshake import Callee, Caller, HandshakeError, Step, listener_key

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
heads = st.binary(min_size=1, max_size=300)
bodies = st.binary(max_size=300) | st.integers(2046, 2050).map(lambda size: b"b" * size)
messages = st.lists(heads | st.tuples(heads, bodies), max_size=8)
cuts = st.lists(st.integers(1, 400), min_size=1, max_size=5)
KEY = listener_key(b"secret", b"token")


def frame(message):
    if isinstance(message, bytes):
        return mark(len(message)) + message
    return announce(message[0], len(message[1])) + message[1]


def parse(stream, sizes=(1 << 20,), receiver=None):
    receiver = receiver or Recorder()
    parser = Parser(0, receiver)
    for size in cycle(sizes):
        if not stream:
            return parser, receiver.got
        if parser.gap is None:
            parser.feed(stream + b"left over in the buffer", size := min(size, len(stream)))
        else:
            size = min(size, len(stream), len(parser.gap))
            parser.gap[:size] = stream[:size]
            parser.filled(size)
        stream = stream[size:]
    raise AssertionError


@seeded
@given(messages, cuts)
def test_messages_survive_any_cutting(sent, sizes):
    parser, got = parse(b"".join(map(frame, sent)) + GOODBYE, sizes)
    assert (got, parser.ended, parser.mid_frame) == (sent, True, False)


@seeded
@given(messages.filter(bool), cuts, st.data())
def test_a_cut_frame_is_noticed_and_not_delivered(sent, sizes, data):
    missing = data.draw(st.integers(1, len(frame(sent[-1])) - 1))
    parser, got = parse(b"".join(map(frame, sent))[:-missing], sizes)
    assert (got, parser.ended, parser.mid_frame) == (sent[:-1], False, True)


@seeded
@given(st.lists(st.binary(max_size=6) | st.sampled_from([b"\xff\xff", b"\1\0", b"\0" * 7])), cuts)
def test_junk_has_the_same_outcome_however_it_is_cut(pieces, sizes):
    class Frugal(Recorder):
        def place(self, peer, head, nbytes):
            return super().place(peer, head, nbytes if nbytes < 1000 else 1 << 40)

    def outcome(sizes):
        receiver = Frugal()
        try:
            parse(b"".join(pieces), sizes, receiver)
        except FrameError as error:
            return receiver.got, str(error)
        return receiver.got, None

    assert outcome(sizes) == outcome([1]) == outcome([1 << 20])


@pytest.mark.parametrize(
    ("stream", "complaint"),
    [
        (mark(MAX_HEAD + 1), "head of 32769 bytes"),
        (announce(b"", 1), "head of 0 bytes"),
        (announce(bytes(MAX_HEAD + 1), 1), "head of 32769 bytes"),
        (announce(b"x", 1 << 63), "malformed message"),
        (GOODBYE + frame(b"x"), "after its goodbye"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_frame_is_named(stream, complaint):
    with pytest.raises(FrameError, match=complaint):
        parse(stream)


@seeded
@given(st.lists(st.binary(max_size=50), min_size=1), cuts)
def test_an_outbox_releases_each_piece_once_it_has_all_gone(pieces, sizes):
    outbox = Outbox((piece, index) for index, piece in enumerate(pieces))
    wire, released = b"", []
    for size in cycle(sizes):
        offered = b"".join(outbox.front(64))
        assert len(offered) <= 64
        wire += offered[:size]
        released += outbox.advance(len(offered[:size]))
        assert len(b"".join(pieces[: len(released)])) <= len(wire)
        if not outbox:
            break
    assert (wire, released) == (b"".join(pieces), list(range(len(pieces))))


def feed(end, data, sizes=(1000,)):
    step = Step.INCOMPLETE
    for size in cycle(sizes):
        if not data:
            return step
        assert step is Step.INCOMPLETE
        size = min(size, end.wanted)
        step, data = end.feed(data[:size]), data[size:]
    raise AssertionError


def shake(caller, callee, sizes=(1000,), alter=lambda turn, data: data):
    assert feed(callee, alter(0, caller.hello), sizes) is Step.INTRODUCED
    assert feed(caller, alter(1, callee.answer()), sizes) is Step.TRUSTED
    assert feed(callee, alter(2, caller.proof), sizes) is Step.TRUSTED


@seeded
@given(st.integers(0, 2**31), st.integers(0, 15), cuts)
def test_a_handshake_survives_any_cutting(rank, lane, sizes):
    callee = Callee(KEY, 7)
    shake(Caller(KEY, rank, 7, lane), callee, sizes)
    assert (callee.peer, callee.lane) == (rank, lane)


@pytest.mark.parametrize(("turn", "length"), [(0, 92), (1, 80), (2, 32)])
def test_every_byte_of_a_handshake_is_signed(turn, length):
    for index in range(length):

        def alter(now, data, index=index):
            if now != turn:
                return data
            assert len(data) == length
            return data[:index] + bytes([data[index] ^ 1]) + data[index + 1 :]

        with pytest.raises(HandshakeError):
            shake(Caller(KEY, 1, 0, 0), Callee(KEY, 0), alter=alter)


@seeded
@given(st.binary(min_size=92, max_size=92), st.integers(0, 44), cuts)
def test_junk_is_never_trusted(junk, genuine, sizes):
    junk = Caller(KEY, 1, 0, 0).hello[:genuine] + junk[genuine:]
    for end in Callee(KEY, 0), Caller(KEY, 1, 0, 0):
        with pytest.raises(HandshakeError):
            feed(end, junk[: end.wanted], sizes)


@pytest.mark.parametrize(
    "callee",
    [(listener_key(b"other", b"token"), 0), (listener_key(b"secret", b"other"), 0), (KEY, 2)],
    ids=["job", "listener", "rank"],
)
def test_a_hello_is_good_only_for_whom_it_was_meant(callee):
    with pytest.raises(HandshakeError, match="another job"):
        Callee(*callee).feed(Caller(KEY, 1, 0, 0).hello)


def test_a_recording_of_either_end_fails_the_challenge():
    caller, callee = Caller(KEY, 1, 0, 0), Callee(KEY, 0)
    callee.feed(caller.hello)
    caller.feed(answer := callee.answer())
    with pytest.raises(HandshakeError):
        Caller(KEY, 1, 0, 0).feed(answer)
    later = Callee(KEY, 0)
    later.feed(caller.hello)
    later.answer()
    with pytest.raises(HandshakeError, match="challenge"):
        later.feed(caller.proof)


def test_only_the_callee_can_say_farewell():
    assert Caller(KEY, 1, 0, 0).feed(Callee(KEY, 0).farewell()) is Step.FAREWELL
    with pytest.raises(HandshakeError):
        Caller(KEY, 1, 0, 0).feed(Callee(b"other", 0).farewell())


def test_a_version_mismatch_names_both_versions_at_both_ends():
    caller, callee = Caller(KEY, 1, 0, 0, version="1.2"), Callee(KEY, 0, version="3.4")
    with pytest.raises(HandshakeError, match=r"'1\.2'.*'3\.4'"):
        callee.feed(caller.hello)
    with pytest.raises(HandshakeError, match=r"'3\.4'.*'1\.2'"):
        caller.feed(callee.refusal())
