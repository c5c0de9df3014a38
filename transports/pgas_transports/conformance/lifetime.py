"""Leaving in good order loses nothing, and every other way of leaving is noticed."""

from __future__ import annotations

import gc
import os
import signal
import warnings

from pgas_transports.conformance.delivery import numbered, with_body
from pgas_transports.conformance.probe import Group, Probe, check, require


def await_loss(probe: Probe, peer: int, *, spin: bool = False) -> None:
    probe.wait(f"rank {peer} to be reported lost", lambda: peer in probe.losses, spin=spin)
    require(list(probe.losses) == [peer], f"only rank {peer} is lost, not {probe.losses}")
    probe.send(peer, b"sends never fail", with_body(b"even to the lost", 100))


def give_up(probe: Probe) -> None:
    probe.group.all_gather(None)
    probe.close()


@check()
def a_job_may_end_without_a_message(group: Group) -> None:
    with group.job():
        pass


@check()
def shutdown_delivers_what_is_queued(group: Group) -> None:
    messages = [*numbered(6000, 0), with_body(b"large", 6 << 20), b"last"]
    with group.job() as probe:
        if group.rank == 0:
            for peer in probe.peers:
                probe.send(peer, *messages)
        else:
            probe.expect(0, *messages)
        probe.leave()


@check()
def a_rank_that_has_left_is_not_missed_and_holds_nobody_up(group: Group) -> None:
    with group.job() as probe:
        probe.greet()
        if group.rank == 0:
            for peer in probe.peers:
                probe.send(peer, b"goodbye")
        else:
            probe.expect(0, b"goodbye")
            probe.send(0, *numbered(6000, 0), with_body(b"unwanted", 6 << 20))
            others = [peer for peer in probe.peers if peer != 0]
            for turn in numbered(50, 0):
                for peer in others:
                    probe.send(peer, turn)
                for peer in others:
                    probe.expect(peer, turn)
        if group.rank == 0:  # It may hear any part of what is sent to it while it leaves.
            probe.handlers[:] = [lambda peer, head: None] * 256
            probe.on_body = lambda peer, message: None
        probe.leave()


@check()
def close_releases_every_descriptor(group: Group) -> None:
    def descriptors_after_a_job() -> int:
        with group.job(lanes=2) as probe:
            probe.greet()
        if group.transport.shares_memory:
            gc.collect()  # An mmap may hold a descriptor for as long as it is referred to.
        return len(os.listdir("/proc/self/fd"))

    gc.collect()
    first = descriptors_after_a_job()  # Libraries open some once and for all.
    second = descriptors_after_a_job()
    require(second <= first, f"a job leaked {second - first} descriptors")


@check(abandons=True)
def a_rank_that_closes_without_shutdown_is_lost(group: Group) -> None:
    for victim in (0, group.size - 1):
        with group.job() as probe:
            probe.expects_losses = True
            probe.greet()
            if group.rank == victim:
                probe.close()
            else:
                await_loss(probe, victim, spin=group.rank == 1)
            give_up(probe)


@check(abandons=True)
def a_body_that_place_refuses_makes_its_sender_lost(group: Group) -> None:
    with group.job() as probe:
        probe.expects_losses = True
        probe.greet()
        if group.rank == 0:
            probe.send(1, b"sound", with_body(b"malformed", 1000))
            probe.wait("the send to finish", lambda: not probe.transport.busy)
        elif group.rank == 1:
            await_loss(probe, 0)
            require(probe.received[0] == [b"sound"], "a refused body is not delivered")
        give_up(probe)


@check(abandons=True)
def a_forked_child_neither_disturbs_its_parent_nor_hides_its_end(group: Group) -> None:
    with group.job() as probe:
        probe.expects_losses = True
        probe.greet()
        forgotten, has_forgotten = os.pipe()
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            child = os.fork()
        if child == 0:
            try:
                probe.transport.forget()
                os.write(has_forgotten, b"!")
                os.close(has_forgotten)
                signal.alarm(120)  # In case the parent is killed first.
                signal.pause()
            finally:
                os._exit(1)
        try:
            os.close(has_forgotten)
            require(os.read(forgotten, 1), "forget does not raise")
            probe.greet()
            require(not probe.losses, f"forget in a child is not a loss: {probe.losses}")
            group.all_gather(None)
            if group.rank == 0:
                probe.close()
            else:
                await_loss(probe, 0)
            give_up(probe)
        finally:
            os.close(forgotten)
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)


@check(kills=True, abandons=True)
def a_killed_rank_is_lost_to_sleepers_and_to_busy_pollers(group: Group) -> None:
    with group.job() as probe:
        probe.expects_losses = True
        probe.greet()
        if group.rank == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        await_loss(probe, 2, spin=group.rank == 1)
        give_up(probe)
