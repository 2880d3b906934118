from itertools import pairwise

import pytest

from plantgate.core import guard
from plantgate.core.conditions import Condition, Finding
from plantgate.core.experiments import trial
from plantgate.core.records import EndExperiment, Mode, PolicyChanged, Proposal, StartExperiment, TrialPlan
from support.desk import Desk

LINK_DOWN = (Finding(Condition.LINK_DOWN),)


def in_turn(arm, plan=TrialPlan(100, 6, 20), **setup):  # noqa: B008 (it is frozen)
    """A trial started from auto, five scans into a period that follows the other side's."""
    desk, still = Desk(**setup).engage(), {"move": 0 if setup.get("delta", True) else 40, "rival": 40}
    assert desk.scan(StartExperiment("ada", plan)).refusals == ("",)
    for wanted in (False, True):
        while (desk.state.authority.arm == arm) != wanted:
            desk.scan(**still)
    desk.scans(5, **still)
    desk.setpoints.clear()
    return desk


def test_in_the_dcs_period_the_loop_is_handed_back_and_nothing_is_written_or_trips():
    desk = in_turn("dcs")
    decisions = desk.scans(90, move=Proposal((), hold=Finding(Condition.POLICY_ERROR)))
    assert (desk.state.mode, desk.state.phase, desk.request, desk.trip) == (Mode.AUTO, "idle", False, None)
    assert [each.writes for each in decisions] == [None] * 90


def test_the_guard_vetoes_a_write_in_the_dcs_period():
    engaged, resting = Desk().engage(), in_turn("dcs").state.authority
    given = (engaged.state.handshake, engaged.last_scan, (41.0,))
    assert guard.veto(engaged.setup, engaged.state, engaged.state.authority, *given) == ""
    assert "to the DCS" in guard.veto(engaged.setup, engaged.state, resting, *given)


def test_a_policy_that_gives_setpoints_takes_over_from_where_the_dcs_left_them():
    desk = in_turn("dcs", delta=False)
    desk.working = 25.0
    while desk.state.phase != "engaged":
        desk.scan(move=40)
    desk.scans(90, move=40)
    steps = [after - before for before, after in pairwise(desk.setpoints)]
    assert (desk.setpoints[0], max(steps), desk.setpoints[-1]) == (25, pytest.approx(3), pytest.approx(40, abs=0.5))


def test_the_rival_steers_in_its_own_terms_through_the_same_limits_and_with_no_bump():
    desk = in_turn("policy", TrialPlan(100, 6, 20, "other", "digest", (False,)))
    while desk.state.authority.arm == "policy":
        desk.scan(move=0, rival=70)
    assert desk.setpoints == []
    decisions = desk.scans(60, move=-5, rival=70)
    assert (desk.setpoints[0], desk.setpoints[-1]) == (pytest.approx(46), 60)
    assert ("speed.range",) in [each.limits for each in decisions]


def test_the_fallback_stands_in_for_the_rival_and_the_policy_is_not_blamed():
    desk = in_turn("rival", TrialPlan(100, 6, 20, "other", "digest", (False,)), fallback_delta=True)
    desk.scans(10, move=0, fallback=1)
    assert desk.state.steering == "fallback"
    while desk.state.authority.arm == "rival":
        desk.scan(move=0, fallback=0)
    desk.scans(5, move=0, fallback=0)
    assert desk.state.steering == "policy"


@pytest.mark.parametrize("command", [EndExperiment("bo"), PolicyChanged("bo")])
def test_cut_short_in_the_dcs_period_it_never_engages_again(command):
    desk = in_turn("dcs")
    decisions = [desk.scan(command), *desk.scans(200, move=1)]
    assert (desk.state.mode, desk.state.resume_mode) == (Mode.SHADOW, None)
    assert not any(each.writes for each in decisions)


def test_a_grant_that_does_not_come_trips_and_ends_it_however_short_the_periods():
    desk = in_turn("dcs", TrialPlan(10, 20, 2), engage_timeout_s=30)
    desk.permit = False
    desk.scans(60, move=0)
    assert (desk.trip, desk.state.experiment, desk.state.mode) == ("engage_timeout", None, Mode.SHADOW)


def test_the_dcs_period_rides_through_a_short_fault_and_not_a_long_one():
    desk = in_turn("dcs")
    desk.scans(3, faults=LINK_DOWN)
    desk.scan()
    assert desk.state.experiment
    desk.scans(5, faults=LINK_DOWN)
    assert (desk.trip, desk.state.experiment) == ("link_down", None)


def test_a_gateway_that_slept_through_the_dcs_period_does_not_take_the_loop_on_waking():
    desk = in_turn("dcs")
    assert not desk.scan(after_s=500).writes
    assert (desk.trip, desk.state.experiment) == ("gateway_paused", None)


@pytest.mark.parametrize(
    ("plan", "remedy"),
    [
        (TrialPlan(9, 4, 0), "period_s of 10 or more"),
        (TrialPlan(20, 4, 16), "settle_s of 15 or less"),
        (TrialPlan(86400, 92, 0), "90 days at most"),
    ],
)
def test_a_plan_that_can_show_nothing_is_refused(plan, remedy):
    assert remedy in Desk().scan(StartExperiment("ada", plan)).refusals[0]


def test_a_slow_loop_gets_longer_periods():
    assert [trial.usual_period_s(interval_s) for interval_s in (1, 30, 300)] == [3600, 3600, 36000]


def test_the_end_is_known_from_any_period():
    desk = in_turn("dcs")
    running = desk.state.experiment
    assert running.ends_at == running.started_at + 600
