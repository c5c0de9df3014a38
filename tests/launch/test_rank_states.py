"""Orders of events that real processes show too rarely to rely on."""

import pytest

from pgas._launch.link import Failure
from pgas._launch.rank_states import GRACE, RankStates

CAUSE = tuple(Failure(1, 1, "failed", "ValueError"))
ECHO = tuple(Failure(0, 1, "failed", "RankFailed", echo=True))


@pytest.fixture
def sent():
    return []


@pytest.fixture
def states(sent):
    """Two ranks that have met once."""
    states = RankStates(2, lambda *message: sent.append(message))
    for rank in (1, 0):
        states.hear(rank, ("card", (0, 0), b"%d" % rank), 0)
    assert sorted(sent) == [(rank, "cards", (0, 0), [b"0", b"1"]) for rank in (0, 1)]
    sent.clear()
    return states


def test_an_echo_that_overtakes_its_cause_is_not_blamed(states):
    states.hear(0, ("failed", ECHO), 0)
    assert not states.doomed(GRACE / 2)
    states.hear_exit(1, -9, "", GRACE / 2)
    assert (states.cause().rank, states.cause().status) == (1, 137)


def test_an_echo_with_no_cause_is_reported_in_the_end(states):
    states.hear(0, ("failed", ECHO), 0)
    assert states.doomed(GRACE)
    assert states.cause().detail == "RankFailed"


def test_giving_up_after_catching_an_echo_is_an_echo(states):
    states.hear(1, ("abandoned", CAUSE), 0)
    states.hear(0, ("abandoned", ECHO), 0)
    states.hear_exit(0, 5, "", 0)
    assert (states.cause().detail, states.cause().status) == ("ValueError", 5)


def test_a_rank_that_does_not_notice_a_lost_peer_ends_the_job(states):
    states.hear(1, ("abandoned", CAUSE), 0)
    assert not states.doomed(GRACE / 2)
    assert states.doomed(GRACE)
    assert states.cause().detail == "ValueError"


def test_a_failure_that_every_rank_has_noticed_ends_nothing(states):
    states.hear(1, ("abandoned", CAUSE), 0)
    states.hear(0, ("abandoned", ECHO), 0)
    states.hear(0, ("card", (1, 0), b""), 0)
    assert not states.doomed(100)
    assert states.cause() is None


def test_a_rank_may_exit_long_before_the_others_once_it_has_left(states):
    states.hear(1, ("left",), 0)
    states.hear_exit(1, 0, "", 0)
    assert not states.doomed(100)


@pytest.mark.parametrize("waiter_first", [True, False])
def test_a_rank_that_fails_between_exchanges_releases_the_others(states, sent, waiter_first):
    events = [(0, ("card", (0, 1), b"")), (1, ("abandoned", CAUSE))]
    for rank, message in events if waiter_first else reversed(events):
        states.hear(rank, message, 0)
    assert [message[:3] for message in sent] == [(0, "refused", (0, 1))]
