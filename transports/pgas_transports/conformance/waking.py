"""A rank may sleep, and is woken. Every other check sleeps too, so these add the hard moments."""

from __future__ import annotations

import time

from pgas_transports.conformance.delivery import with_body
from pgas_transports.conformance.probe import HEAP_BYTES, WAIT_TIMEOUT, Group, Probe, check, require


def sleep(probe: Probe, promise: str) -> None:
    """Sleep on an armed transport, which must wake unless its `max_sleep` excuses it."""
    limit = probe.transport.max_sleep
    require(probe.readable(min(limit, WAIT_TIMEOUT)) or limit < WAIT_TIMEOUT, promise)
    probe.transport.disarm()


def fall_quiet(probe: Probe) -> None:
    """Arm the transport, and return once its descriptor stays unreadable."""
    deadline = time.monotonic() + WAIT_TIMEOUT
    while True:
        moved = probe.poll()
        probe.transport.arm()
        if not moved and not probe.readable(0):
            return
        probe.transport.disarm()
        require(time.monotonic() < deadline, "an idle transport lets its rank sleep")


@check()
def an_idle_transport_is_quiet_and_keeps_its_descriptor(group: Group) -> None:
    with group.job() as probe:
        descriptor = probe.transport.fileno()
        probe.greet()
        fall_quiet(probe)
        probe.transport.disarm()
        require(probe.transport.fileno() == descriptor, "fileno is the same throughout the job")


@check()
def arming_signals_work_that_is_there_already(group: Group) -> None:
    with group.job() as probe:
        probe.greet()
        if group.rank == 0:
            probe.send(1, b"early")
        probe.barrier()
        if group.rank == 1 and not probe.received[0]:
            probe.transport.arm()
            sleep(probe, "arm signals a message that came before it")
        if group.rank == 1:
            probe.expect(0, b"early")


@check()
def a_message_wakes_an_armed_rank(group: Group) -> None:
    with group.job() as probe:
        probe.greet()
        if group.rank == 1:
            fall_quiet(probe)
        group.all_gather(None)
        if group.rank == 0:
            probe.send(1, b"late")
        elif group.rank == 1:
            sleep(probe, "a message makes an armed descriptor readable")
            probe.expect(0, b"late")


@check()
def a_send_that_is_queued_after_arming_wakes_its_sender(group: Group) -> None:
    message = with_body(b"large", 12 << 20)
    with group.job() as probe:
        probe.greet()
        if group.rank == 0:
            fall_quiet(probe)
            probe.send(1, message)
        group.all_gather(None)
        if group.rank == 0:
            if probe.transport.busy:
                sleep(probe, "room for a queued send makes an armed descriptor readable")
            probe.transport.disarm()
        elif group.rank == 1:
            probe.expect(0, message)


@check()
def no_wake_up_is_lost_in_a_long_exchange(group: Group) -> None:
    with group.job() as probe:
        for turn in range(200 if probe.transport.max_sleep < WAIT_TIMEOUT else 1000):
            ball = b"ball %d" % turn
            if group.rank == 0:
                probe.send(1, ball)
                probe.expect(1, ball)
            elif group.rank == 1:
                probe.expect(0, ball)
                probe.send(0, ball)


@check(needs_shared_memory=True)
def heaps_are_zeroed_shared_and_outlive_the_transport(group: Group) -> None:
    with group.job() as probe:
        heaps = [probe.transport.heap(rank) for rank in range(group.size)]
        require(all(len(heap) >= HEAP_BYTES for heap in heaps), "a heap has shared_bytes")
        require(heaps[group.rank][:HEAP_BYTES] == bytes(HEAP_BYTES), "a heap starts zeroed")
        probe.barrier()
        for owner, heap in enumerate(heaps):
            heap[HEAP_BYTES - 1 - group.rank] = (1 + owner + 7 * group.rank) % 256
    for owner, heap in enumerate(heaps):
        for writer in range(group.size):
            stored = heap[HEAP_BYTES - 1 - writer]
            require(stored == (1 + owner + 7 * writer) % 256, "every rank sees every store")


@check(needs_shared_memory=True)
def a_rank_that_arms_and_looks_sees_the_store_or_is_woken(group: Group) -> None:
    with group.job() as probe:
        if group.rank > 1:
            return
        transport, other = probe.transport, 1 - group.rank
        mine, theirs = transport.heap(group.rank), transport.heap(other)
        wake = transport.waker(other)
        for turn in range(1, 3000):
            if turn % 2 == group.rank:
                theirs[0] = turn % 251
                wake()
                continue
            while mine[0] != turn % 251:
                transport.arm()
                if mine[0] != turn % 251:
                    require(probe.readable(WAIT_TIMEOUT), "a waker wakes an armed rank")
                transport.disarm()
                probe.poll()
