"""Messages arrive whole, once and in order."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from pgas_transports.conformance.probe import Group, Message, check, noise, require
from pgas_transports.interface import MAX_HEAD


def numbered(count: int, seed: int, *, size: int = 8) -> list[Message]:
    filler = noise(size - 4, seed)
    return [index.to_bytes(4, "little") + filler for index in range(count)]


def with_body(head: bytes, nbytes: int, seed: int = 0) -> Message:
    return head, bytearray(noise(nbytes, seed))


@check()
def a_transport_describes_itself(group: Group) -> None:
    with group.job(lanes=3) as probe:
        transport = probe.transport
        require(transport.costs.latency > 0 and transport.costs.bandwidth > 0, "costs are positive")
        require(transport.max_sleep > 0, "max_sleep is positive")
        lanes = group.all_gather(transport.lanes)
        require(len(set(lanes)) == 1 and lanes[0] >= 1, f"ranks agree on lanes, not {lanes}")


@check()
def heads_of_every_size_arrive_whole_and_in_order(group: Group) -> None:
    sizes = [*range(1, 300), *(2**k + d for k in range(9, 15) for d in (-1, 0, 1))]
    sizes += [MAX_HEAD - 1, *[MAX_HEAD] * 40, 1]
    heads = [noise(size, seed) for seed, size in enumerate(sizes)]
    with group.job() as probe:
        for peer in probe.peers:
            probe.send(peer, *heads)
        for peer in probe.peers:
            probe.expect(peer, *heads)


@check()
def the_first_byte_picks_the_handler_that_is_in_the_list_now(group: Group) -> None:
    with group.job() as probe:

        def handle(code: int, peer: int, head: bytes) -> None:
            probe.record(peer, bytes([code]) + head)

        probe.greet()
        probe.handlers[:] = [partial(handle, code) for code in range(256)]
        for peer in probe.peers:
            probe.send(peer, *(bytes([code]) for code in range(256)))
        for peer in probe.peers:
            probe.expect(peer, *(bytes([code, code]) for code in range(256)))


@check()
def a_body_lands_whole_before_the_next_message(group: Group) -> None:
    messages: list[Message] = []
    for seed, nbytes in enumerate([0, 1, 7, 64, 121, 4096, 32768, 65537, 0, (3 << 20) + 17]):
        messages += [with_body(b"body", nbytes, seed), b"after %d" % seed]
    messages += [with_body(b"1", 5), with_body(noise(MAX_HEAD), 0), with_body(noise(MAX_HEAD), 9)]
    with group.job() as probe:
        for peer in probe.peers:
            probe.send(peer, *messages)
        for peer in probe.peers:
            probe.expect(peer, *messages)


@check()
def done_is_called_once_when_the_body_may_be_changed(group: Group) -> None:
    sizes = [0, 1, 1000, 100_000, 5 << 20, 3, 0]
    finished: list[int] = []

    def done(index: int, body: bytearray) -> None:
        body[:] = bytes(len(body))
        finished.append(index)

    with group.job() as probe:
        channel = probe.channel((group.rank + 1) % group.size)
        for index, nbytes in enumerate(sizes):
            body = bytearray(noise(nbytes, index))
            channel.send_body(b"b", memoryview(body).toreadonly(), partial(done, index, body))
        sent = (with_body(b"b", nbytes, index) for index, nbytes in enumerate(sizes))
        probe.expect((group.rank - 1) % group.size, *sent)
        probe.wait("every done", lambda: len(finished) >= len(sizes))
    require(sorted(finished) == list(range(len(sizes))), f"done is called once each: {finished}")


@check()
def bodies_from_several_senders_do_not_mix(group: Group) -> None:
    def messages(sender: int) -> list[Message]:
        return [with_body(b"%d" % i, 700_001 * i, 10 * sender + i) for i in range(1, 5)]

    with group.job() as probe:
        outgoing = messages(group.rank)
        probe.greet()
        if group.rank == 0:
            probe.wait("all bodies", lambda: all(len(probe.received[p]) > 3 for p in probe.peers))
            for peer in probe.peers:
                probe.expect(peer, *messages(peer))
        else:
            probe.send(0, *outgoing)


@check()
def each_lane_keeps_its_own_order(group: Group) -> None:
    def message(lane: int, index: int) -> Message:
        head = bytes([lane, index])
        return with_body(head, 200_000, index) if index % 20 == lane else head

    with group.job(lanes=3) as probe:
        lanes = range(probe.transport.lanes)
        for index in range(60):
            for peer in probe.peers:
                for lane in lanes:
                    probe.send(peer, message(lane, index), lane=lane)
        for peer in probe.peers:
            got = probe.take(peer, 60 * len(lanes))
            for lane in lanes:
                on_lane = [m for m in got if (m if isinstance(m, bytes) else m[0])[0] == lane]
                require(on_lane == [message(lane, i) for i in range(60)], f"lane {lane} is ordered")


@check()
def sends_do_not_block_while_the_peer_does_not_poll(group: Group) -> None:
    messages = [*numbered(6000, 0), with_body(b"large", 12 << 20), *numbered(100, 1, size=9000)]
    with group.job() as probe:
        if group.rank == 0:
            probe.send(1, *messages)
            probe.poll()
        group.all_gather(None)
        if group.rank == 1:
            probe.expect(0, *messages)


@check()
def ranks_that_flood_each_other_lose_nothing(group: Group) -> None:
    def flood(sender: int) -> list[Message]:
        return [*numbered(10_000, sender), *numbered(1500, sender, size=3001)]

    with group.job() as probe:
        for index, message in enumerate(flood(group.rank)):
            for peer in probe.peers:
                probe.send(peer, message)
            if index % 1000 == 0:
                probe.poll()
        for peer in probe.peers:
            probe.expect(peer, *flood(peer))


@check()
def poll_returns_while_a_peer_goes_on_sending(group: Group) -> None:
    with group.job() as probe:
        if group.rank == 0:
            # Work for each message makes this rank the slower, so its input never runs dry.
            probe.handlers[ord("m")] = lambda peer, head: probe.record(peer, noise(1))
            probe.take(1, 500)
            probe.handlers[ord("m")] = lambda peer, head: None
            probe.send(1, b"stop")
            probe.wait("the stream's end", lambda: b"end" in probe.received[1])
            probe.received.clear()
        elif group.rank == 1:

            def stream() -> bool:
                if not probe.transport.busy:
                    probe.send(0, *[b"more" * 64] * 50)
                return bool(probe.received[0])

            probe.wait("rank 0's poll to return", stream, spin=True)
            probe.expect(0, b"stop")
            probe.send(0, b"end")


@check()
def callbacks_may_open_and_send(group: Group) -> None:
    body = with_body(b"body", 2 << 20)
    with group.job() as probe:
        if group.rank == 0:
            channel = probe.channel(1)
            channel.send(b"plain")
            channel.send_body(b"body", memoryview(noise(2 << 20)), lambda: channel.send(b"done"))
            probe.expect(2, b"plain", body, b"done")
        else:
            onward = (group.rank + 1) % 3

            def relay(peer: int, message: Message) -> None:
                probe.record(peer, message)
                probe.send(onward, message)

            probe.handlers[:] = [relay] * 256
            probe.on_body = relay
            if group.rank < 3:
                probe.expect(group.rank - 1, b"plain", body, b"done")


@check()
def calls_may_come_from_any_thread(group: Group) -> None:
    messages = [*numbered(10, 0), with_body(b"body", 1 << 20)]
    with group.job() as probe, ThreadPoolExecutor(1) as other:
        for peer in probe.peers:
            probe.send(peer, *messages)
            other.submit(probe.send, peer, *messages).result()
        for peer in probe.peers:
            other.submit(probe.expect, peer, *messages).result()
            probe.expect(peer, *messages)


@check()
def a_transport_may_serve_only_some_ranks(group: Group) -> None:
    with group.job(serves=range(group.rank % 2, group.size, 2)) as probe:
        probe.greet()
