import math

import pytest

from plantgate.core.conditions import Condition, Finding
from plantgate.core.limits import moves
from plantgate.core.records import Mode, Proposal
from support.desk import Desk


def nothing(condition):
    return Proposal((), hold=Finding(Condition(condition)))


def test_a_delta_applies_to_the_readback_and_the_write_is_absolute():
    desk = Desk().engage()
    decision = desk.scan(move=25)
    assert (decision.verdict, decision.proposed, decision.writes.setpoints) == ("move", (65,), (50,))
    assert decision.limits == ("speed.range", "speed.max_move")


def test_an_absolute_action_is_limited_like_any_other():
    desk = Desk(delta=False).engage()
    desk.scans(11, move=18)
    assert desk.setpoints == [30, 20, 18]


def test_no_move_makes_no_write():
    decision = Desk().engage().scan(move=0)
    assert (decision.verdict, decision.writes.setpoints) == ("stay", None)


def test_decisions_are_one_interval_apart_and_missed_ones_are_not_made_up():
    desk = Desk(handshake="none").engage()
    assert [d.verdict for d in desk.scans(7, move=1)] == ["move", *["none"] * 4, "move", "none"]
    assert [desk.scan(move=1, after_s=gap).verdict for gap in (20, 1)] == ["move", "none"]


def test_a_scan_a_little_early_still_decides():
    desk = Desk().engage()
    assert [desk.scan(move=1, after_s=gap).verdict for gap in (1, 4.95, 4.8)] == ["move", "move", "none"]


def test_travel_is_limited_over_any_minute():
    desk = Desk(speed={"max_travel_per_min": 12}, interval_s=1).engage()
    moved = []
    for step in range(200):
        before = desk.working
        desk.scan(move=5 if step % 2 else -5)
        moved.append(abs(desk.working - before))
    assert max(sum(moved[start : start + 60]) for start in range(200)) == 12
    assert sum(moved) >= 36
    assert desk.trip is None


@pytest.mark.parametrize(
    ("answer", "condition"),
    [
        (math.nan, "policy_invalid"),
        (math.inf, "policy_invalid"),
        (Proposal((), (1.0, 2.0)), "policy_invalid"),
        (Proposal((), ()), "policy_invalid"),
        (nothing("policy_error"), "policy_error"),
        (nothing("policy_timeout"), "policy_timeout"),
    ],
)
def test_a_policy_that_fails_holds_and_the_third_time_trips(answer, condition):
    desk = Desk().engage()
    desk.scans(10, move=answer)
    assert (desk.hold, desk.trip) == (condition, None)
    desk.scan(move=answer)
    assert (desk.trip, desk.setpoints) == (condition, [])


def test_a_good_answer_starts_the_count_of_failures_again():
    desk = Desk(interval_s=1).engage()
    for answer in (math.nan, math.nan, 1, math.nan, math.nan, 1):
        desk.scan(move=answer)
    assert (desk.trip, desk.hold, desk.setpoints) == (None, None, [41, 42])


@pytest.mark.parametrize("answer", [nothing("policy_untrained"), nothing("outside_trained"), None])
def test_auto_with_nothing_to_act_on_trips_after_ten_intervals(answer):
    desk = Desk().engage()
    desk.scans(50, move=answer)
    assert desk.trip is None
    desk.scan(move=answer)
    assert (desk.trip, desk.request) == ("held_too_long", False)


def test_advisory_may_hold_for_ever_since_a_person_is_steering():
    desk = Desk().engage(Mode.ADVISORY)
    desk.scans(100, move=nothing("policy_untrained"))
    assert (desk.trip, desk.hold) == (None, "policy_untrained")


def test_a_node_that_can_hold_no_value_within_reach_holds_then_trips():
    desk = Desk(data_type="Int16", handshake="none", interval_s=1).engage()
    desk.working = 1e6
    desk.scans(3, move=1)
    assert (desk.trip, desk.setpoints) == ("no_allowed_value", [])


def test_the_guard_stops_what_broken_limits_let_through(monkeypatch):
    desk = Desk().engage()
    monkeypatch.setattr(moves, "limit", lambda output, at, wanted: (wanted, []))
    decision = desk.scan(move=15)
    assert (decision.verdict, desk.trip, desk.setpoints, desk.request) == ("hold", "guard_veto", [], False)
