"""Frozen and unresponsive inputs, runaways and cycling. benchmarks/sensors.py runs far more of these."""

import math
import random

import pytest

from plantgate.core.conditions import Condition, Finding
from plantgate.core.records import Feedback, Substitute
from plantgate.core.state import Following
from support.watched_loops import KINDS, Sensor, WatchedLoop, healthy_run


def loop_with(noise=0.0, sensor=None, **process):
    return WatchedLoop(Sensor(random.Random(1), noise, **sensor or {}), **process).engage()


def step_the_target(loop, *targets, scans=300):
    for target in targets:
        assert loop.run(scans) is None
        loop.target = float(target)


@pytest.mark.parametrize("kind", KINDS)
def test_a_healthy_signal_of_any_kind_neither_trips_nor_warns(kind):
    for seed in range(4):
        loop = healthy_run(random.Random(seed), kind, 800)
        assert (loop.state.trip, loop.warned) == (None, False)


@pytest.mark.parametrize("interval_s", [1, 5])
def test_a_noisy_input_that_freezes_gets_no_further_move_and_trips(interval_s):
    loop = loop_with(0.3, interval_s=interval_s)
    loop.run(60)
    loop.sensor.frozen, valve = True, loop.valve
    assert (loop.run(12), loop.valve) == ("frozen", valve)
    loop.sensor.frozen = False
    loop.scan()
    assert loop.watch.findings == ()


def test_a_server_that_now_and_then_repeats_a_reading_costs_one_short_hold():
    loop = loop_with(0.3)
    for scan in range(1, 1000):
        loop.sensor.frozen = scan % 50 == 0
        loop.scan()
    assert (loop.state.trip, loop.holds) == (None, 1)


def test_a_noisy_flow_that_stops_at_zero_is_not_frozen():
    loop = WatchedLoop(Sensor(random.Random(1), 0.3))
    loop.run(60)
    loop.sensor.frozen, loop.sensor.value = True, 0.0
    loop.run(60)
    assert loop.watch.findings == ()


@pytest.mark.parametrize("noise", [0, 0.3])
@pytest.mark.parametrize("dead", [0.0, -50.0, 150.0])
def test_a_controlled_input_that_drops_out_with_good_status_gets_no_move_and_trips(noise, dead):
    loop = loop_with(noise)
    loop.run(60)
    loop.sensor.frozen, loop.sensor.value, valve = True, dead, loop.valve
    assert (loop.run(3), loop.valve) == ("frozen", valve)
    assert f"to exactly {dead:g}" in loop.state.trip.message
    loop.scan()
    assert loop.watch.findings == ()  # so that a stopped flow can be started again in auto


def test_one_reading_of_zero_costs_one_hold():
    loop = loop_with(0.3)
    loop.run(60)
    loop.sensor.frozen, loop.sensor.value = True, 0.0
    loop.scan()
    loop.sensor.frozen = False
    assert (loop.run(60), loop.holds) == (None, 1)


def test_a_flow_that_the_loops_own_move_shuts_off_has_not_dropped_out():
    loop = loop_with(gain=5, lag_s=0.01, dead_s=3)
    loop.run(20)
    loop.valve = 40.0
    loop.state = loop.state.but(handshake=loop.state.handshake.but(following=Following((40.0,))))
    assert (loop.run(5), loop.sensor.value, loop.holds) == (None, 0, 0)


def test_a_coarse_input_that_freezes_near_the_end_of_the_outputs_range_trips():
    loop = loop_with(sensor={"step": 0.2}, detune=4)
    loop.load = -30
    step_the_target(loop, 55, 50, 50, scans=600)
    loop.sensor.frozen, loop.target = True, 53.0
    assert loop.run(600) == "unresponsive"


def test_a_stated_time_catches_any_input_and_overrules_what_it_has_shown():
    quiet = loop_with(valid={"frozen_after_s": 4})
    assert (quiet.run(20), quiet.now) == ("frozen", 7)


@pytest.mark.parametrize("substitutes", [(), (Substitute(0, 50.0, 0),)])
def test_the_time_that_a_reading_was_bad_does_not_count_as_frozen(substitutes):
    loop = loop_with(valid={"frozen_after_s": 10})
    found = []
    for now in range(100, 170):
        bad = 104 <= now < 160
        inputs = ("BadSensorFailure" if bad else 47.0, 50 + now / 1000)
        loop.watch.see(loop.state, inputs, (Feedback(50.0),), now, substitutes if bad else ())
        found += [now for _ in loop.watch.findings]
    assert found == [166, 167, 168, 169]  # 3 s before it failed, and 7 s after


def test_a_reading_that_is_not_good_is_not_also_called_frozen():
    loop = loop_with(0.3)
    loop.run(60)
    for now in range(61, 100):
        for bad in ("BadSensorFailure", math.nan):
            loop.watch.see(loop.state, (bad, 50.0), (Feedback(50.0),), now)
            assert loop.watch.findings == ()


@pytest.mark.parametrize(
    ("sensor", "most_travel"),
    [({}, 25), ({"step": 0.5}, 50), ({"deadband": 0.4}, 50)],
    ids=["exact", "coarse", "exception"],
)
def test_a_quiet_input_that_has_answered_before_trips_soon_after_it_stops_answering(sensor, most_travel):
    loop = loop_with(sensor=sensor, detune=4)
    step_the_target(loop, 60, 50, 50)
    loop.sensor.frozen, loop.target = True, 53.0
    assert loop.run(600) == "unresponsive"
    assert loop.valve - 50 < most_travel


def test_an_input_that_was_frozen_before_the_start_trips_in_the_end():
    loop = loop_with()
    loop.sensor.frozen, loop.target = True, 60.0
    assert loop.run(200) == "unresponsive"


def test_an_input_that_is_still_noisy_but_no_longer_follows_trips():
    loop = loop_with(0.1)
    step_the_target(loop, 60, 50, 60)
    loop.gain = 0
    assert loop.run(300) == "unresponsive"


@pytest.mark.parametrize("noise", [0, 0.3])
def test_a_loop_that_holds_while_its_level_runs_away_hands_back_early(noise):
    loop = loop_with(noise, gain=0.02, integrating=True, max_hold_s=3600)
    loop.run(60)
    loop.silent, loop.load = Finding(Condition.OUTSIDE_TRAINED), 0.1
    assert loop.run(200) == "running_away"
    assert loop.true < 60


def test_one_step_of_the_target_during_a_hold_is_no_runaway():
    loop = loop_with(0.3, max_hold_s=100)
    loop.run(60)
    loop.silent = Finding(Condition.OUTSIDE_TRAINED)
    loop.run(5)
    loop.target = 80.0
    assert loop.run(200) == "held_too_long"


def test_a_loop_that_is_tuned_too_hard_warns_until_it_has_been_quiet_for_a_while():
    loop = loop_with(0.1, dead_s=10, detune=0.17)
    loop.target = 55.0
    loop.run(600)
    assert loop.watch.cycling.startswith("The loop keeps cycling: valve swings by")
    loop.gain = 0.3
    loop.run(400)
    assert (loop.watch.cycling, loop.state.trip) == ("", None)


def test_following_a_target_that_swings_is_not_cycling():
    loop = loop_with(0.1)
    for scan in range(600):
        loop.target = 50 + 10 * math.sin(scan / 6)
        loop.scan()
    assert not loop.warned


@pytest.mark.parametrize("digits", [4, 7, 13])
@pytest.mark.parametrize("decay", [0.5, 0.9])
def test_ringing_that_dies_away_is_not_noise_that_has_stopped(digits, decay):
    loop = WatchedLoop(Sensor(random.Random(1)))
    for now in range(600):
        ringing = round(50 + 5 * decay**now * math.cos(2.2 * now), digits)
        loop.watch.see(loop.state, (ringing, 50.0), (Feedback(50.0),), now)
        assert loop.watch.findings == ()
