import random
import struct

import pytest

from plantgate.config.site import OutputSpec
from plantgate.core.conditions import Condition, Finding
from plantgate.core.limits import stages
from plantgate.core.limits.outputs import Position, choices, retreat
from plantgate.core.records import Approve, Feedback, Mode, Proposal, SetMode, Stop, Written
from plantgate.core.sensing.watch import Watch
from support.desk import Desk, pump_setup
from support.watched_loops import Sensor, WatchedLoop

NODES = {"node": "s=Remote", "readback": "s=Working"}


def staged(values=(0, 1, 2, 3), at=0.0, *, mode=Mode.AUTO, desk=None, **keys):
    """It decides on every scan, and its policy gives setpoints unless `desk` says otherwise."""
    made = Desk(speed={"values": values} | keys, **{"interval_s": 1, "delta": False} | (desk or {}))
    made.working = at
    return made.engage(mode)


def test_range_and_step_come_from_the_values_and_on_off_may_be_written_as_booleans():
    uneven = OutputSpec(**NODES, values=[100, 0, 10, 15])
    assert (uneven.values, uneven.range, uneven.max_move, uneven.max_stages) == ((0, 10, 15, 100), (0, 100), 85, 1)
    assert OutputSpec(**NODES, values=[0, 1, 2, 5], max_stages=2).max_move == 4
    assert OutputSpec(**NODES, values=[0, 1, 2], max_move=2).max_stages is None
    assert OutputSpec(**NODES, values=[False, True]).values == (0, 1)
    assert OutputSpec.model_validate_json(uneven.model_dump_json()) == uneven


@pytest.mark.parametrize(("wanted", "written"), [(1.49, []), (1.5, []), (1.51, [2]), (0.49, [0]), (-1e308, [0])])
def test_a_proposal_goes_to_the_nearest_value_and_rounding_is_no_limit(wanted, written):
    desk = staged(at=1.0)
    assert (desk.scan(move=wanted).limits, desk.setpoints) == ((), written)


def test_it_moves_one_stage_at_a_time_unless_max_move_allows_more():
    desk, free = staged([0, 10, 15, 100]), staged([0, 10, 15, 100], max_move=100)
    assert [decision.limits for decision in desk.scans(3, move=100)] == [("speed.max_move",)] * 2 + [()]
    free.scan(move=100)
    assert (desk.setpoints, free.setpoints) == ([10, 15, 100], [100])


def test_a_dwell_is_a_limit_that_bites_and_never_a_hold_that_trips():
    desk = staged(min_dwell_s=60)
    desk.scan(move=1)
    waited = desk.scans(60, move=0)
    assert {(decision.verdict, decision.limits, decision.hold) for decision in waited} == {
        ("stay", ("speed.min_dwell_s",), None)
    }
    desk.scan(move=0)
    assert (desk.setpoints, desk.trip) == ([1, 0], None)


def test_starts_are_counted_over_any_hour_and_going_down_is_always_allowed():
    desk = staged(max_starts_per_hour=2, desk={"handshake": "none", "max_hold_s": 4000})
    limits = [desk.scan(move=wanted).limits for wanted in (1, 2, 3, 1, 2)]
    assert limits == [(), (), ("speed.max_starts_per_hour",), (), ("speed.max_starts_per_hour",)]
    assert desk.scan(move=2, after_s=3596).limits == ("speed.max_starts_per_hour",)
    desk.scan(move=2)
    assert desk.setpoints == [1, 2, 1, 2]


@pytest.mark.parametrize("mode", [Mode.OFF, Mode.SHADOW])
def test_changes_that_the_dcs_made_count_in_any_mode_and_across_a_hand_back(mode):
    desk = staged(min_dwell_s=20, max_starts_per_hour=2)
    desk.scan(move=1)
    desk.scan(Stop("ada"))
    desk.scan(SetMode("ada", mode))
    desk.scans(30)
    desk.working = 2.0
    desk.engage()
    assert desk.scan(move=1).limits == ("speed.min_dwell_s",)
    desk.scans(20, move=2)
    assert desk.scan(move=3).limits == ("speed.max_starts_per_hour",)


def test_the_constraint_filter_is_offered_whole_stages_only():
    (output,) = pump_setup(speed={"values": [0, 1, 2, 3]}).outputs
    assert choices(output, Position(1, timers=stages.Timers(1))) == [(0, 0), (1, 1), (2, 2)]
    assert choices(output, Position(1, timers=stages.Timers(1, dwell_left_s=1))) == [(1, 1)]


def test_a_retreat_waits_for_the_dwell_and_for_starts_to_come_free():
    setup = pump_setup(speed={"values": [0, 1, 2, 3], "min_dwell_s": 17, "max_starts_per_hour": 2})
    at = Position(1, timers=stages.Timers(1, start_waits_s=(0, 100)))
    assert list(retreat(setup, setup.outputs[0], at, 1, 1)) == [(1, 2), (20, 3)]
    assert list(retreat(setup, setup.outputs[0], at, 2, 1)) == [(20, 3)]
    assert list(retreat(setup, setup.outputs[0], at, 2, -1)) == [(4, 1), (8, 0)]


def test_a_write_that_was_never_sent_costs_no_dwell():
    desk = staged(min_dwell_s=60)
    desk.result = Written.WITHHELD
    desk.scan(move=1)
    desk.result = Written.OK
    desk.scan(move=1)
    assert desk.setpoints == [1]


def test_a_change_whose_write_got_no_answer_is_not_followed_by_another_before_it_can_show():
    desk = staged(at=1.0, min_dwell_s=60, desk={"readback_wait_s": 10})
    desk.result = Written.UNKNOWN
    desk.scan(move=2)
    desk.result = Written.OK
    assert ("speed.changing",) in [decision.limits for decision in desk.scans(4, move=0)]
    assert desk.setpoints == [2]


def test_small_moves_add_up_to_a_change_and_noise_does_not_take_it_back():
    desk, dice = staged(desk={"delta": True}), random.Random(0)
    desk.scans(11, move=0.05)
    for _ in range(50):
        desk.scan(move=(noise := dice.uniform(-0.2, 0.2)))
        desk.scan(move=-noise)
    assert desk.setpoints == [1]
    desk.scans(6, move=-0.05)
    assert desk.setpoints == [1, 0]


def test_a_move_that_the_dwell_refused_is_not_made_later_and_does_not_weaken_the_next():
    desk = staged(min_dwell_s=10, desk={"delta": True})
    desk.scans(8, move=1)
    desk.scans(8, move=0)
    assert desk.setpoints == [1]
    desk.scan(move=-1)
    assert desk.setpoints == [1, 0]


def test_a_fallback_takes_over_at_a_stage_with_no_easing():
    desk = staged(at=1.0, desk={"fallback_delta": False})
    desk.scan(move=1, fallback=2)
    decision = desk.scan(move=Proposal((), hold=Finding(Condition.POLICY_ERROR)), fallback=2)
    assert decision.proposed == decision.values == (2,)


def test_it_comes_back_inside_the_operators_limits_by_stages_and_keeps_its_dwell():
    desk = staged(at=3.0, min_dwell_s=3)
    desk.feedback = {"high_limit": 1.5}
    decisions = desk.scans(6, move=3)
    assert [decision.values for decision in decisions] == [(2,)] * 4 + [(1,)] * 2
    assert decisions[0].limits == ("speed.high_limit", "speed.ramp_back")


def test_one_stage_is_never_taken_for_its_neighbour_in_a_wide_range():
    desk = staged([0, 1, 1000])
    desk.follows = False
    desk.scans(5, move=1)
    assert desk.trip is Condition.READBACK_DIFFERS


def test_values_that_a_float_cannot_hold_exactly_are_reached_and_confirmed():
    desk = staged([0.1, 0.2, 0.3, 0.4], 0.1, max_move=0.1, desk={"data_type": "Float"})
    desk.shown = lambda value: struct.unpack("f", struct.pack("f", value))[0]
    desk.scans(8, move=0.4)
    assert (desk.setpoints, desk.trip) == ([0.2, 0.3, 0.4], None)


def test_a_loop_does_not_engage_between_two_stages():
    desk = Desk(speed={"values": [30, 50]})
    desk.scan()
    assert "speed is 40, which is none of its values" in desk.scan(SetMode("ada", Mode.AUTO)).refusals[0]


def test_a_recommendation_is_a_stage_and_none_is_made_during_the_dwell():
    desk = staged(mode=Mode.ADVISORY, min_dwell_s=10)
    desk.scan(move=0.7)
    desk.scan(Approve("ada", desk.state.recommendation.id))
    assert [decision.verdict for decision in desk.scans(11, move=0)] == ["stay"] * 10 + ["recommend"]
    assert desk.setpoints == [1]


def test_the_guard_keeps_the_dwell_when_the_limits_have_lost_count(monkeypatch):
    monkeypatch.setattr(stages, "after_scan", lambda setup, motion, scan: motion)
    desk = staged(min_dwell_s=60)
    desk.scans(2, move=3)
    assert (desk.setpoints, desk.trip) == ([1], Condition.GUARD_VETO)


@pytest.mark.parametrize("sensor", [{}, {"noise": 0.1}, {"step": 1.0}])
def test_the_watch_takes_the_cycling_of_an_on_off_loop_for_no_fault(sensor):
    valve = {"values": [0, 100], "max_move": 100, "min_dwell_s": 20}
    loop = WatchedLoop(Sensor(random.Random(0), **sensor), lag_s=120, dead_s=10, valve=valve)
    loop.valve = 0.0
    changes = 0
    loop.engage()
    for _ in range(1500):
        before = loop.valve
        loop.scan()
        changes += loop.valve != before
    assert (loop.state.trip, loop.warned, loop.holds) == (None, False, 0)
    assert changes > 12


def watched(scans, values=(0, 1, 2, 3)):
    """What the watch makes of these pressures and stages, in auto, with a target of 30."""
    desk = staged(values)
    watch, found = Watch(desk.setup), set()
    for now, (pressure, stage) in enumerate(scans):
        watch.see(desk.state, (pressure, 30.0), (Feedback(stage),), now)
        found |= {finding.condition for finding in watch.findings} | ({"cycling"} if watch.cycling else set())
    return found


@pytest.mark.parametrize(("stages_taken", "found"), [((1, 2), set()), ((0, 1, 2, 3, 2, 1), {"cycling"})])
def test_only_swings_over_several_stages_are_cycling(stages_taken, found):
    assert watched([(25.0 + 4 * stage, stage) for stage in stages_taken for _ in range(5)] * 20) == found


@pytest.mark.parametrize(("stage", "found"), [(0, set()), (1, {"frozen"})])
def test_a_reading_may_fall_to_zero_at_once_if_the_output_has_switched(stage, found):
    assert watched([(30.0, 1)] * 20 + [(0.0, stage)] * 5, (0, 1)) == found


@pytest.mark.parametrize(("stage", "found"), [(0, set()), (2, {"unresponsive"})])
def test_a_tank_that_heats_at_once_is_given_time_to_cool(stage, found):
    at_rest = [(30 + min(scan, 28) / 1000, int(scan > 28)) for scan in range(30)]
    assert watched(at_rest + [(40.0, 1)] * 30 + [(40.0, stage)] * 60) == found
