"""While the gateway has a loop, something steers it: the policy, its fallback, or the constraints alone."""

import math
from itertools import pairwise

import pytest

from plantgate.core.conditions import Condition, Finding
from plantgate.core.records import Approve, Mode, PolicyChanged, Proposal, Reject, SetMode
from support import models
from support.desk import Desk

ABSTAINS = Proposal((), hold=Finding(Condition.OUTSIDE_TRAINED))
FAILS = Proposal((), hold=Finding(Condition.POLICY_ERROR))
TOO_SOON = Proposal((), hold=Finding(Condition.HISTORY_SHORT))
MODEL = models.model({"pressure": models.output({"speed": 0.5})})


def backed(mode=Mode.AUTO, **setup):
    return Desk(**{"interval_s": 1, "fallback_delta": True} | setup).engage(mode)


def steerers(desk, answers, fallback=0.01):
    return "".join((desk.scan(move=answer, fallback=fallback).steering or "-")[0] for answer in answers)


@pytest.mark.parametrize("answer", [ABSTAINS, FAILS, TOO_SOON, math.nan])
def test_the_fallback_steers_through_the_limits_for_as_long_as_the_policy_has_no_answer(answer):
    desk = backed()
    decision = desk.scan(move=answer, fallback=25)
    assert (decision.writes.setpoints, decision.steering, decision.hold) == ((50,), "fallback", None)
    desk.scans(30, move=answer, fallback=0)
    assert (desk.trip, desk.state.steering) == (None, "fallback")
    assert [event.kind for event in desk.events] == ["fallback"]


def test_the_policy_steers_again_after_a_run_of_answers():
    desk = backed()
    assert steerers(desk, [0, ABSTAINS, 0, 0, ABSTAINS, 0, 0, 0, 0]) == "pffffffpp"
    assert [event.subject for event in desk.events] == ["outside_trained", ""]


def test_a_policy_that_keeps_relapsing_waits_longer_each_time_so_the_two_do_not_chatter():
    desk = backed()
    turns = steerers(desk, [ABSTAINS if step % 15 == 0 else 0 for step in range(300)], fallback=0)
    assert [len(turn) for turn in turns.split("p") if turn] == [3, 6, 12, 255]


def test_a_long_healthy_run_is_no_relapse():
    desk = backed()
    assert steerers(desk, [ABSTAINS, *[0] * 40, ABSTAINS, 0, 0, 0]).endswith("pfffp")


def test_when_the_fallback_fails_too_the_policy_is_used_if_it_can_be_and_else_the_loop_holds_and_trips():
    desk = backed()
    assert steerers(desk, [ABSTAINS]) + steerers(desk, [0, FAILS, FAILS], fallback=FAILS) == "fp--"
    desk.scan(move=FAILS)
    assert desk.trip == "policy_error"


def test_policies_that_give_setpoints_take_over_from_each_other_with_no_bump():
    desk = backed(delta=False, fallback_delta=False)
    path = [desk.working]
    for answer in [40, *[ABSTAINS] * 30, *[40] * 30]:
        desk.scan(move=answer, fallback=48)
        path.append(desk.working)
    assert (path[2], path[31], path[-1]) == (40, 48, 40)
    assert max(abs(b - a) for a, b in pairwise(path)) == pytest.approx(8 * 0.2)


def test_after_cycling_the_fallback_keeps_the_loop_until_a_person_acts():
    desk = backed()
    steerers(desk, [0] * 12)
    desk.cycling = True
    assert steerers(desk, [0]) == "f"
    desk.cycling = False
    assert steerers(desk, [0] * 60) == "f" * 60
    desk.scan(PolicyChanged("eve"))
    assert steerers(desk, [0]) == "p"


def test_in_advisory_the_fallback_recommends_and_in_shadow_the_policy_is_shown_as_it_is():
    desk = backed(Mode.ADVISORY)
    assert desk.scan(move=ABSTAINS, fallback=3).values == desk.state.recommendation.values == (43,)
    desk.scan(SetMode("ada", Mode.SHADOW))
    desk.scan(move=ABSTAINS, fallback=3)
    assert (desk.hold, desk.state.steering) == ("outside_trained", None)


class Constrained(Desk):
    """The pressure is half the speed, plus a load, and must stay under 25 kPa."""

    def __init__(self, mode=Mode.AUTO, **setup):
        constraints = {"model": "m.toml", "limits": {"pressure": {"max": 25}}}
        super().__init__(model=MODEL, constraints=constraints, pressure={"recommendation_drift": 20}, **setup)
        self.load = 0.0
        self.engage(mode)
        self.decisions(3, 0)

    def decide(self, answer, *commands):
        self.pressure = self.working / 2 + self.load
        return self.scan(*commands, move=answer, after_s=5 - 1e-3)

    def decisions(self, count, answer):
        return [self.decide(answer) for _ in range(count)]


@pytest.mark.parametrize("answer", [ABSTAINS, FAILS, TOO_SOON, math.nan, None])
def test_a_constraint_moves_the_setpoint_whatever_the_reason_for_having_no_proposal(answer):
    desk = Constrained()
    desk.load = 7
    decision = desk.decide(answer)
    assert (decision.verdict, decision.steering, decision.limits) == ("move", "filter", ("pressure.max",))
    assert desk.working / 2 + desk.load < 25


def test_with_nothing_pressing_a_loop_with_no_proposal_stands_still_and_is_handed_back_in_time():
    desk = Constrained()
    assert {decision.verdict for decision in desk.decisions(10, ABSTAINS)} == {"hold"}
    assert (desk.setpoints, desk.trip, desk.state.steering) == ([], None, "filter")
    desk.decide(ABSTAINS)
    assert desk.trip == "held_too_long"


def test_a_trip_for_a_failing_policy_takes_the_filters_move_with_it():
    desk = Constrained()
    desk.decisions(2, FAILS)
    desk.load = 7
    assert (desk.decide(FAILS).verdict, desk.trip, desk.setpoints) == ("hold", "policy_error", [])


def test_with_no_proposal_and_no_safe_move_the_loop_trips_at_once():
    desk = Constrained()
    desk.load, desk.feedback = 7, {"windup_low": 1.0}
    desk.decide(ABSTAINS)
    assert desk.trip == "no_safe_move"


def test_a_pending_readback_delays_the_policy_but_not_a_constraint():
    desk = Constrained(readback_wait_s=60)
    desk.follows = False
    desk.decide(3)
    assert [decision.writes.setpoints for decision in desk.decisions(3, 3)] == [None] * 3
    desk.load = 7
    decision = desk.decide(3)
    assert (decision.steering, desk.hold) == ("filter", "readback_pending")
    assert decision.writes.setpoints[0] / 2 + desk.load < 25


def test_a_constraint_does_not_wait_for_a_ramp():
    desk = Constrained()
    desk.follows = False
    desk.decide(5)
    for _ in range(2):
        desk.working += 1
        waited = desk.decide(5)
    desk.load, desk.working = 7, desk.working + 1
    assert (waited.verdict, desk.decide(5).steering, desk.trip) == ("wait", "filter", None)
    assert desk.setpoints[-1] / 2 + desk.load < 25


def test_no_constraint_moves_a_setpoint_on_data_that_may_be_stale():
    desk = Constrained()
    desk.pressure = 30.0
    desk.scan(move=ABSTAINS, after_s=5 - 1e-3, faults=(Finding(Condition.INPUT_STILL),))
    assert (desk.setpoints, desk.trip, desk.state.steering) == ([], None, None)


def test_in_advisory_a_predicted_crossing_is_recommended_at_once_however_small_the_move():
    desk = Constrained(Mode.ADVISORY, speed={"min_recommended_move": 5})
    desk.load = 4.8
    assert desk.decide(0).verdict == "recommend"
    assert 38 < desk.state.recommendation.values[0] < 40
    assert {decision.verdict for decision in desk.decisions(5, 0)} == {"wait"}
    assert desk.trip is None  # it has not really crossed


def test_a_recommendation_that_no_longer_keeps_the_constraint_is_replaced():
    desk = Constrained(Mode.ADVISORY)
    first = desk.decide(-1).values
    desk.load = 8
    assert desk.decide(ABSTAINS).values < first
    assert [event.kind for event in desk.events if event.kind != "hold"] == ["recommend", "withdraw", "recommend"]


def test_a_real_crossing_that_nobody_answers_hands_back():
    desk = Constrained(Mode.ADVISORY)
    desk.load = 7
    desk.decisions(2, 0)
    assert desk.trip is None
    desk.decisions(2, 0)
    assert (desk.trip, desk.request) == ("constraint_crossed", False)


@pytest.mark.parametrize("answer", [Approve, Reject])
def test_a_person_who_answers_keeps_the_loop(answer):
    desk = Constrained(Mode.ADVISORY)
    desk.load = 7
    for _ in range(6):
        desk.decide(0)
        if offered := desk.state.recommendation:
            assert desk.scan(answer("ada", offered.id), after_s=0.001).refusals == ("",)
    assert desk.trip is None
