"""Orders of events that real processes show too rarely to rely on."""

import pytest

from pgas._launch.link import Failure
from pgas._launch.roster import GRACE, Roster

CAUSE = tuple(Failure(1, 1, "failed", "ValueError"))
ECHO = tuple(Failure(0, 1, "failed", "RankFailed", echo=True))


@pytest.fixture
def sent():
    return []


@pytest.fixture
def roster(sent):
    """Two ranks that have met once."""
    roster = Roster(2, lambda *message: sent.append(message))
    for rank in (1, 0):
        roster.hear(rank, ("card", (0, 0), b"%d" % rank), 0)
    assert sorted(sent) == [(rank, "cards", (0, 0), [b"0", b"1"]) for rank in (0, 1)]
    sent.clear()
    return roster


def test_an_echo_that_overtakes_its_cause_is_not_blamed(roster):
    roster.hear(0, ("failed", ECHO), 0)
    assert not roster.doomed(GRACE / 2)
    roster.hear_exit(1, -9, "", GRACE / 2)
    assert (roster.cause().rank, roster.cause().status) == (1, 137)


def test_an_echo_with_no_cause_is_reported_in_the_end(roster):
    roster.hear(0, ("failed", ECHO), 0)
    assert roster.doomed(GRACE)
    assert roster.cause().detail == "RankFailed"


def test_giving_up_after_catching_an_echo_is_an_echo(roster):
    roster.hear(1, ("abandoned", CAUSE), 0)
    roster.hear(0, ("abandoned", ECHO), 0)
    roster.hear_exit(0, 5, "", 0)
    assert (roster.cause().detail, roster.cause().status) == ("ValueError", 5)


def test_a_rank_that_does_not_notice_a_lost_peer_ends_the_job(roster):
    roster.hear(1, ("abandoned", CAUSE), 0)
    assert not roster.doomed(GRACE / 2)
    assert roster.doomed(GRACE)
    assert roster.cause().detail == "ValueError"


def test_a_failure_that_every_rank_has_noticed_ends_nothing(roster):
    roster.hear(1, ("abandoned", CAUSE), 0)
    roster.hear(0, ("abandoned", ECHO), 0)
    roster.hear(0, ("card", (1, 0), b""), 0)
    assert not roster.doomed(100)
    assert roster.cause() is None


def test_a_rank_may_exit_long_before_the_others_once_it_has_left(roster):
    roster.hear(1, ("left",), 0)
    roster.hear_exit(1, 0, "", 0)
    assert not roster.doomed(100)


@pytest.mark.parametrize("waiter_first", [True, False])
def test_a_rank_that_fails_between_exchanges_releases_the_others(roster, sent, waiter_first):
    events = [(0, ("card", (0, 1), b"")), (1, ("abandoned", CAUSE))]
    for rank, message in events if waiter_first else reversed(events):
        roster.hear(rank, message, 0)
    assert [message[:3] for message in sent] == [(0, "refused", (0, 1))]
