"""Step tests through `decide`."""

import itertools

import numpy as np
import pytest

from plantgate.core.conditions import Condition, Finding
from plantgate.core.experiments.step_test import levels_at, plan_for
from plantgate.core.limits.moves import drift_warning
from plantgate.core.records import Approve, EndExperiment, Mode, Proposal, SetMode, StartExperiment, StepTestPlan
from support.desk import Desk
from support.stepped_loops import SteppedLoop, pi

LATE_PI = pi("late", -0.15, -0.04)


def slow_desk(**setup):
    """Its watchdog lets it be scanned once a decision."""
    handshake = {"request": "s=Request", "heartbeat": "s=Beat", "in_control": "s=InControl", "watchdog_s": 20}
    return Desk(handshake=handshake, **setup)


def start(desk, amplitude=4, duration_s=340, alone=None):
    """Each beat is four decisions. Gives the refusal."""
    return desk.scan(StartExperiment("ada", plan_for(desk.setup, (amplitude,), duration_s, alone))).refusals[0]


def decisions(desk, count, move=0, **given):
    """The working setpoint after each. `move` may be a function of it."""
    after = []
    for _ in range(count):
        desk.scan(move=move(desk.working) if callable(move) else move, after_s=5, **given)
        after.append(desk.working)
    return after


def levels(setpoints):
    return [value for value, _ in itertools.groupby(setpoints)]


def ended(desk):
    return next(event for event in desk.events if event.kind == "experiment_end")


def test_alone_it_steps_about_the_start_whatever_the_policy_wants_and_comes_back():
    desk = slow_desk().engage()
    assert not start(desk, alone=True)
    assert desk.state.experiment.ends_at == desk.state.experiment.started_at + 340
    assert levels(decisions(desk, 67, move=9)) == [44, 36, 44, 36, 44, 36, 44, 36, 40]
    assert desk.state.steering == "test"
    assert decisions(desk, 1, move=1) == [41]
    assert (ended(desk).subject, desk.state.steering, desk.state.mode) == ("finished", "policy", "auto")


def test_its_steps_pass_through_the_limits():
    desk = slow_desk(speed={"max_move": 3}).engage()
    desk.feedback = {"high_limit": 43.5}
    start(desk, alone=True)
    assert decisions(desk, 11) == [43, *[43.5] * 6, 40.5, 37.5, 36, 36]


def test_with_no_model_it_rides_and_a_policy_that_gives_moves_keeps_them_all():
    desk = slow_desk().engage()
    start(desk)
    assert decisions(desk, 9, move=0.5) == [42.5, 43, 43.5, 44, 44.5, 45, 45.5, 42, 42.5]


def test_riding_a_step_that_a_limit_slows_is_made_in_full_and_once():
    desk = slow_desk(speed={"max_move": 3}).engage()
    start(desk, amplitude=8, duration_s=510)
    assert levels(decisions(desk, 20)) == [43, 44, 41, 38, 36]


def test_riding_shifts_a_policy_that_gives_setpoints_even_beside_a_fallback():
    desk = slow_desk(delta=False, fallback_delta=True).engage()
    start(desk)
    assert levels(decisions(desk, 68, move=40, fallback=0)) == [42, 38, 42, 38, 42, 38, 42, 38, 40]


def test_a_shift_does_not_pile_up_under_a_policy_that_builds_on_the_read_back():
    desk = slow_desk(delta=False).engage()
    start(desk)
    assert set(decisions(desk, 60, move=lambda working: working)) == {38, 40, 42}


def test_a_policy_that_gives_setpoints_takes_over_with_no_bump():
    desk = slow_desk(delta=False).engage()
    start(desk, alone=True)
    decisions(desk, 2, move=35)
    desk.scan(EndExperiment("ada"))
    eased = decisions(desk, 25, move=35)
    assert (eased[0], eased[1], eased[-1]) == (44, pytest.approx(42.2), 35)


def test_riding_it_waits_while_the_policy_has_no_answer_or_the_fallback_steers():
    silent = Proposal((), hold=Finding(Condition.OUTSIDE_TRAINED))
    bare, backed = slow_desk().engage(), slow_desk(fallback_delta=True).engage()
    assert not start(bare) + start(backed)
    assert (decisions(bare, 2, silent), decisions(backed, 2, silent, fallback=1)) == ([40, 40], [41, 42])
    assert (decisions(bare, 1), backed.state.steering) == ([42], "fallback")


def test_alone_it_takes_back_a_step_that_the_policy_could_not_take_over_from():
    desk = slow_desk().engage()
    start(desk, alone=True)
    silent = Proposal((), hold=Finding(Condition.OUTSIDE_TRAINED))
    assert levels(decisions(desk, 12, lambda working: silent if working > 42 else 0)) == [44, 40, 36]


def test_alone_it_does_not_hide_a_policy_that_fails():
    desk = slow_desk().engage()
    start(desk, alone=True)
    decisions(desk, 3, Proposal((), hold=Finding(Condition.POLICY_ERROR)))
    assert (desk.trip, ended(desk).subject) == ("policy_error", "trip")


@pytest.mark.parametrize(("alone", "step"), [(True, 44), (False, 42)])
def test_in_advisory_a_step_is_a_recommendation_that_says_so_and_waits_for_its_answer(alone, step):
    desk = slow_desk().engage(Mode.ADVISORY)
    decisions(desk, 1, move=5)
    start(desk, alone=alone)
    assert decisions(desk, 3) == [40, 40, 40]
    offered = desk.state.recommendation
    assert (offered.values, offered.for_test, desk.events[-1].text) == (
        (step,),
        True,
        f"Step test: speed 40 to {step} Hz",
    )
    desk.scan(Approve("omar", offered.id))
    assert (decisions(desk, 3), desk.state.recommendation) == ([step] * 3, None)
    decisions(desk, 2)
    assert desk.state.recommendation.values < (40,)
    desk.scan(EndExperiment("ada"))
    assert (desk.state.recommendation, desk.state.mode) == (None, "advisory")


@pytest.mark.parametrize(
    ("asked", "why"),
    [
        ({"amplitude": 0}, "an amplitude above 0"),
        ({"amplitude": 0.01}, "must be from 0.225 to 22.5 Hz"),
        ({"amplitude": 30}, "must be from 0.225 to 22.5 Hz"),
        ({"duration_s": 10}, "from 20 s to 7 days"),
    ],
)
def test_a_plan_that_does_not_fit_the_loop_is_refused(asked, why):
    assert why in start(slow_desk().engage(), **asked)


def test_it_raises_no_mode_and_starts_on_no_bad_scan_or_discrete_output():
    desk = slow_desk()
    assert "needs advisory or auto" in start(desk)
    desk.engage().pressure = "BadSensorFailure"
    assert "not Good" in start(desk)
    assert "speed is discrete" in start(slow_desk(speed={"values": [30, 40, 50]}).engage())


def test_it_may_start_while_the_loop_engages_so_that_the_policy_makes_no_move_first():
    desk = slow_desk()
    desk.scan(SetMode("ada", Mode.AUTO), StartExperiment("ada", plan_for(desk.setup, (4,), 340, alone=True)))
    desk.scan()
    assert decisions(desk, 1, move=-9) == [44]


@pytest.mark.parametrize(
    ("alone", "pressure", "target", "why"),
    [
        (False, 37.5, 30, "pressure went from 20 to 37.5 kPa, too near its trip limit at 44."),
        (False, 8, 30, "too near the end of its valid range at -2."),
        (True, 13, 30, "may not settle by itself."),
        (True, 20, 25, "target has changed."),
    ],
)
def test_it_gives_way_to_the_policy_before_anything_trips(alone, pressure, target, why):
    desk = slow_desk().engage()
    start(desk, alone=alone)
    desk.pressure, desk.target = pressure, target
    assert decisions(desk, 1, move=1) == [41]
    assert (ended(desk).subject, why in ended(desk).text, desk.state.mode) == ("strayed", True, "auto")


def test_riding_it_goes_on_while_the_policy_follows_a_new_target_and_through_a_bad_scan():
    desk = slow_desk().engage()
    start(desk)
    desk.pressure, desk.target = 40, 39
    decisions(desk, 2)
    desk.pressure = "BadSensorFailure"
    desk.scan()
    assert desk.state.experiment


def test_several_outputs_get_signals_that_are_uncorrelated_and_even_out():
    plan = StepTestPlan((1, 0, *[1] * 14), 17, 1, alone=True)
    signals = np.array([levels_at(plan, beat) for beat in range(17)])
    assert (signals.T @ signals == 16 * np.diag(plan.amplitudes)).all()
    assert not signals.sum(axis=0).any()


def test_a_plant_that_trips_the_monitor_can_be_tested_inside_its_constraint():
    def changed():
        return SteppedLoop("late", LATE_PI, gain=0.5, dead_time=2, room=12)

    steered, tested = changed(), changed()
    steered.loop.held["y_target"] -= 15
    steered.run(60)
    assert steered.loop.state.trip.condition == "model_mismatch"
    assert (tested.test(5, 200).subject, tested.plan.alone, tested.cycled) == ("finished", True, False)
    assert "y no longer answers" in drift_warning(tested.loop.setup, tested.loop.state.motion.tracking)
    tested.run(30)
    assert (tested.loop.state.trip, tested.sufficiency().enough) == (None, True)


def test_a_step_that_a_constraint_cuts_short_is_not_topped_up_while_the_plant_is_late():
    loop = SteppedLoop("late", LATE_PI, dead_time=3, room=5)
    loop.test(8, 300)
    assert any("y.max" in beat.decision.limits for beat in loop.beats)
    assert loop.highest < 5


def test_doubt_about_the_gain_does_not_make_the_filter_overreact_to_an_upset():
    loop = SteppedLoop("late", LATE_PI, room=1)
    loop.run(25)
    loop.run(40, StartExperiment("ada", plan_for(loop.loop.setup, (2,), 400)))
    loop.twin.set_loads({"d": 54})
    loop.run(55)
    assert max(abs(loop.columns["u"] - 50)) < 4
    assert (loop.highest < 1, loop.loop.state.trip) == (True, None)


def test_the_monitor_still_trips_on_a_plant_beyond_the_wider_band():
    loop = SteppedLoop("late", LATE_PI, gain=-1, room=60)
    assert "model no longer describes" in loop.test(5, 200).text


def test_it_does_not_start_outside_a_constraint():
    loop = SteppedLoop("late", LATE_PI, room=0.01)
    loop.twin.set_loads({"d": 60})
    loop.loop.wait(500)
    loop.loop.state = loop.loop.state.but(authority=loop.loop.state.authority.but(mode=Mode.AUTO, trip=None))
    loop.run(1, StartExperiment("ada", plan_for(loop.loop.setup, (5,), 500)))
    assert "y is outside its constraint" in loop.beats[-1].decision.refusals[0]


def test_an_integrator_is_ridden_by_default_and_alone_it_is_given_back_in_time():
    policy = pi("integrating", -1.5, -0.08)
    ridden = SteppedLoop("integrating", policy, room=20)
    assert (ridden.test(10, 120).subject, ridden.plan.alone) == ("finished", False)
    alone = SteppedLoop("integrating", policy, y={"trip_above": 112, "trip_below": 88})
    assert "too near its trip limit" in alone.test(10, 300, alone=True).text
    alone.run(150)
    assert (alone.loop.state.trip, alone.beats[-1].true["y"]) == (None, pytest.approx(100, abs=0.5))
