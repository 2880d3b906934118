from itertools import pairwise

import pytest
from msgspec.structs import replace

from plantgate.core import guard
from plantgate.core.conditions import Condition, Finding
from plantgate.core.decide import decide
from plantgate.core.experiments import trial
from plantgate.core.records import (
    Acknowledge,
    EndExperiment,
    Feedback,
    Mode,
    PolicyChanged,
    Proposal,
    Scan,
    SetMode,
    StartExperiment,
    TrialPlan,
    Written,
)
from plantgate.core.state import State
from support.desk import Desk, pump_setup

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


@pytest.mark.parametrize(
    ("handshake", "why"),
    [("none", "no handshake"), ({"engage": [], "in_control": "s=In", "heartbeat": "s=Beat"}, "Only an operator")],
)
def test_a_loop_that_the_gateway_cannot_hand_back_and_take_again_is_not_tried_against_the_dcs(handshake, why):
    assert why in trial.obstacle(pump_setup(handshake=handshake), TrialPlan(100, 6, 20))


class ModeBlock:
    """A block with a mode word, which the gateway sets, and a state that it must be in. `tags` are the operator's."""

    def __init__(self, started_from, **tags):
        handshake = {
            "engage": [{"node": "s=Mode", "value": 80}],
            "release": [{"node": "s=Mode", "value": 16}],
            "in_control": [{"node": "s=Actual", "equals": 80}, {"node": "s=Automatic", "equals": True}],
            "heartbeat": {"node": "s=Timer", "kind": "reload"},
            "permit": "s=Permit",
        }
        self.setup, self.state, self.now = pump_setup(handshake=handshake), State(), 0.0
        self.tags, self.sent = {"mode": 16.0, "automatic": 1.0, "permit": 1.0} | tags, None
        self.scan(SetMode("ada", started_from))
        self.scans(3)
        assert self.scan(StartExperiment("ada", TrialPlan(20, 6, 2))).refusals == ("",)

    def scan(self, *commands):
        self.now += 1
        mode, automatic, permit = self.tags.values()
        scan = Scan(self.now, 2, (20.0, 30.0), (Feedback(40.0),), (), (mode, automatic), None, (mode,), permit)
        scan = replace(scan, proposal=Proposal((), (0,)), written=self.sent and Written.OK, commands=commands)
        self.state, decision, _ = decide(self.setup, self.state, scan)
        self.sent = decision.writes
        for step in self.sent.steps if self.sent else ():
            self.tags["mode"] = float(self.setup.spec.handshake.writes[step].value)
        return decision

    def scans(self, count):
        return [self.scan() for _ in range(count)]

    def run_to(self, period):
        while self.state.experiment.period < period:
            self.scan()
        self.scans(5)


@pytest.mark.parametrize("started_from", [Mode.SHADOW, Mode.AUTO])
@pytest.mark.parametrize("period", [0, 2])
@pytest.mark.parametrize(
    ("tag", "value", "told"),
    [("mode", 8.0, "s=Mode went to 8"), ("automatic", 0.0, "s=Automatic went to 0"), ("permit", 0.0, "permit is off")],
)
def test_a_takeover_for_one_scan_of_the_dcs_period_ends_it_for_good(started_from, period, tag, value, told):
    block = ModeBlock(started_from)
    block.run_to(period)
    assert (block.state.authority.arm, block.state.phase) == ("dcs", "idle")
    before = dict(block.tags)
    block.tags[tag] = value
    block.scan()
    assert told in block.state.trip.message
    block.tags = before
    block.scan(Acknowledge("bo"))
    assert not any(each.writes for each in block.scans(100))
    assert (block.state.mode, block.state.experiment) == (Mode.SHADOW, None)


def test_the_mode_that_a_trial_finds_is_no_takeover_until_an_operator_chooses_it_again():
    block = ModeBlock(Mode.SHADOW, mode=8.0)
    block.run_to(2)
    assert not block.state.trip
    block.tags["mode"] = 8.0
    block.scan()
    assert block.state.trip.condition == "control_lost"


def test_a_mode_that_cannot_be_read_for_a_scan_is_no_takeover():
    block = ModeBlock(Mode.AUTO)
    block.run_to(2)
    block.tags |= {"mode": "BadNoCommunication", "automatic": "BadNoCommunication"}
    block.scan()
    block.tags |= {"mode": 16.0, "automatic": 1.0}
    endings = [event.subject for each in block.scans(100) for event in each.events if event.kind == "experiment_end"]
    assert (endings, block.state.mode) == (["finished"], Mode.AUTO)


def test_both_sides_are_read_between_decisions_too():
    assert trial.reading_gap_s(pump_setup(interval_s=6)) == 2


def test_a_slow_loop_gets_longer_periods():
    assert [trial.usual_period_s(interval_s) for interval_s in (1, 30, 300)] == [3600, 3600, 36000]


def test_the_end_is_known_from_any_period():
    desk = in_turn("dcs")
    running = desk.state.experiment
    assert running.ends_at == running.started_at + 600
