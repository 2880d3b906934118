import math

import pytest

from plantgate.core.conditions import Condition, Finding
from plantgate.core.records import Approve, Mode, PolicyChanged, Reject, SetMode, Stop
from support.desk import Desk


def advised(move=5, **setup):
    desk = Desk(**setup).engage(Mode.ADVISORY)
    assert desk.scan(move=move).verdict == "recommend"
    return desk, desk.state.recommendation


def test_a_recommendation_stands_unchanged_through_noise_and_later_decisions():
    desk, first = advised()
    for step in range(50):
        desk.pressure = 20 + math.sin(step)
        assert desk.scan(move=5 + 2 * math.cos(step)).verdict in ("none", "wait")
    assert (desk.state.recommendation, first.values, desk.setpoints) == (first, (45,), [])


def test_approval_writes_exactly_the_approved_value_once_and_restarts_the_interval():
    desk, offered = advised()
    desk.scans(4)
    decision = desk.scan(*[Approve(f"op{n}", offered.id) for n in range(3)], move=-9)
    assert [bool(refusal) for refusal in decision.refusals] == [False, True, True]
    assert (decision.verdict, desk.setpoints) == ("approved", [45])
    assert [d.verdict for d in desk.scans(5, move=2)] == ["none"] * 4 + ["recommend"]
    assert desk.scan(Approve("ada", offered.id)).refusals != ("",)


def test_rejection_records_who_and_why():
    desk, offered = advised()
    assert desk.scan(Reject("ada", "pump.other"), Reject("ada", offered.id, "too soon")).refusals[1] == ""
    event = desk.events[-1]
    assert (event.kind, event.who, event.text) == ("reject", "ada", "too soon")
    assert "no longer open" in desk.scan(Approve("bo", offered.id), Reject("bo", offered.id)).refusals[0]
    assert desk.setpoints == []


def test_an_approval_at_the_moment_of_expiry_is_refused():
    desk, offered = advised(recommendation_ttl_s=4)
    desk.scans(3)
    assert "Nobody answered in time" in desk.scan(Approve("ada", offered.id)).refusals[0]
    assert desk.setpoints == []


@pytest.mark.parametrize(
    ("attribute", "value", "reason"),
    [
        ("pressure", 23.5, "pressure moved from 20 to 23.5 kPa"),
        ("target", 30.5, "target moved"),
        ("working", 41.0, "speed moved"),
        ("feedback", {"high_limit": 43.0}, "speed.high_limit"),
        ("feedback", {"windup_high": 1.0}, "speed.windup"),
        ("pressure", math.nan, "not a number"),
        ("pressure", 50.0, "mode changed to shadow"),
    ],
)
def test_approval_is_checked_again_on_a_fresh_scan(attribute, value, reason):
    desk, offered = advised()
    setattr(desk, attribute, value)
    assert reason in desk.scan(Approve("ada", offered.id)).refusals[0]
    assert desk.setpoints == []


def test_approval_is_refused_where_the_limits_leave_nothing():
    desk, offered = advised(data_type="Int16")
    desk.feedback = {"low_limit": 39.5, "high_limit": 39.6}
    assert "limits" in desk.scan(Approve("ada", offered.id)).refusals[0]
    assert desk.setpoints == []


def test_approval_is_refused_while_the_plant_heartbeat_is_overdue():
    desk, offered = advised()
    assert "overdue" in desk.scan(Approve("ada", offered.id), faults=(Finding(Condition.PLANT_PAUSED),)).refusals[0]
    assert desk.scan(Approve("ada", offered.id)).refusals == ("",)


def test_a_policy_that_turns_round_withdraws_its_recommendation():
    desk, offered = advised()
    desk.scans(5, move=-1)
    assert desk.state.recommendation == offered
    desk.scans(5, move=-4)
    assert desk.state.recommendation.values == (36,)
    assert [event.kind for event in desk.events] == ["recommend", "withdraw", "recommend"]


@pytest.mark.parametrize("move", [0, 0.4, -0.4])
def test_none_is_raised_for_a_trivial_move(move):
    desk = Desk().engage(Mode.ADVISORY)
    assert desk.scan(move=move).verdict == "stay"
    assert desk.state.recommendation is None


def test_coming_back_inside_the_limits_is_never_trivial():
    desk = Desk().engage(Mode.ADVISORY)
    desk.feedback = {"high_limit": 39.9}
    assert desk.scan(move=0).verdict == "recommend"


@pytest.mark.parametrize("command", [Stop("bo"), SetMode("bo", Mode.SHADOW)])
@pytest.mark.parametrize("approval_first", [True, False])
def test_a_lowering_in_the_same_scan_voids_an_approval(command, approval_first):
    desk, offered = advised()
    commands = [Approve("ada", offered.id), command]
    decision = desk.scan(*(commands if approval_first else reversed(commands)))
    assert decision.refusals[0 if approval_first else 1] != ""
    assert (desk.setpoints, desk.state.recommendation) == ([], None)


@pytest.mark.parametrize("command", [SetMode("bo", Mode.AUTO), PolicyChanged("bo")])
def test_a_new_mode_or_policy_withdraws_the_recommendation(command):
    desk, _ = advised()
    desk.scan(command)
    assert desk.state.recommendation is None
