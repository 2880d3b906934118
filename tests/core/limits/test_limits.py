import math

import pytest

from plantgate.core.limits.outputs import Position, choices, limit, stay
from support.desk import pump_setup

BAND = {"skip_bands": [[44, 46]]}


def output(data_type="Double", **speed):
    return pump_setup(speed=speed, data_type=data_type).outputs[0]


@pytest.mark.parametrize(
    ("speed", "at", "wanted", "value", "bit"),
    [
        ({}, Position(40), 43.5, 43.5, []),
        ({}, Position(40), 50, 50, []),
        ({}, Position(40), 30, 30, []),
        ({}, Position(50), 60, 60, []),
        ({}, Position(25), 15, 15, []),
        ({}, Position(40), 55, 50, ["max_move"]),
        ({}, Position(40), 25, 30, ["max_move"]),
        ({}, Position(55), 62, 60, ["range"]),
        ({}, Position(20), 12, 15, ["range"]),
        ({}, Position(40), 1e308, 50, ["range", "max_move"]),
        ({}, Position(40, high_limit=42), 45, 42, ["high_limit"]),
        ({}, Position(40, high_limit=42), 42, 42, []),
        ({}, Position(40, low_limit=38), 35, 38, ["low_limit"]),
        ({}, Position(40, low_limit=38), 38, 38, []),
        ({}, Position(40, low_limit=40, high_limit=40), 38, 40, ["low_limit"]),
        ({}, Position(40, travel_left=3), 45, 43, ["max_travel_per_min"]),
        ({}, Position(40, travel_left=3), 43, 43, []),
        ({}, Position(40, windup_high=True), 40.5, 40, ["windup"]),
        ({}, Position(40, windup_high=True), 35, 35, []),
        ({}, Position(40, windup_low=True), 39.5, 40, ["windup"]),
        ({}, Position(40, windup_low=True, windup_high=True), 40, 40, []),
        ({"deadband": 1}, Position(40), 40.9, 40, ["deadband"]),
        ({"deadband": 1}, Position(40), 39.1, 40, ["deadband"]),
        ({"deadband": 1}, Position(40), 41, 41, []),
        ({"deadband": 1}, Position(40), 40, 40, []),
        ({"deadband": 1}, Position(59.5), 65, 59.5, ["range", "deadband"]),
        (BAND, Position(40), 44.5, 44, ["skip_band"]),
        (BAND, Position(40), 45.5, 46, ["skip_band"]),
        (BAND, Position(40), 45, 44, ["skip_band"]),
        (BAND, Position(50), 45, 46, ["skip_band"]),
        (BAND, Position(40), 44, 44, []),
        (BAND, Position(40), 46, 46, []),
        (BAND, Position(35.5), 55, 44, ["max_move", "skip_band"]),
    ],
)
def test_a_proposal_becomes_the_nearest_allowed_value_and_names_what_bit(speed, at, wanted, value, bit):
    assert limit(output(**speed), at, wanted) == (value, bit)


@pytest.mark.parametrize(
    ("speed", "at", "wanted", "value"),
    [
        ({}, Position(0), 0, 10),
        ({}, Position(0), -5, 10),
        ({}, Position(10), 10, 15),
        ({}, Position(80), 90, 70),
        ({}, Position(55, high_limit=30), 55, 45),
        ({}, Position(55, high_limit=30, travel_left=2), 55, 53),
        ({}, Position(55, high_limit=30, windup_low=True), 50, 55),
        ({}, Position(20, low_limit=50, windup_high=True), 25, 20),
        ({"deadband": 1}, Position(60.5), 60.5, 60),
        (BAND, Position(55, high_limit=30), 55, 46),
        (BAND, Position(35, low_limit=55), 35, 44),
        (BAND, Position(44.5), 44.5, 44),
        (BAND, Position(45.5, travel_left=0.25), 45.5, 45.75),
        (BAND, Position(80), 50, 70),
        (BAND, Position(44.5, travel_left=0.25), 44.5, 44.25),
    ],
)
def test_a_setpoint_found_outside_its_limits_ramps_back_and_never_jumps(speed, at, wanted, value):
    found, bit = limit(output(**speed), at, wanted)
    assert found == value
    assert "ramp_back" in bit


def test_a_single_allowed_value_is_still_a_choice():
    assert limit(output(), Position(40, low_limit=42, high_limit=42), 35)[0] == 42
    assert limit(output(**BAND), Position(44, high_limit=46), 47)[0] == 46
    assert limit(output(**BAND), Position(36), 55)[0] == 46


def test_a_proposal_that_itself_comes_back_inside_is_left_alone():
    assert limit(output(**BAND), Position(10), 18) == (18, [])


def test_limits_that_cross_leave_no_value():
    assert limit(output(), Position(40, low_limit=50, high_limit=30), 40)[0] is None


def test_limits_hold_after_rounding_to_the_nodes_type():
    assert limit(output("Int16", range=[15, 59.7]), Position(55), 59.6)[0] == 59
    assert limit(output("Int16", range=[15.3, 60]), Position(20), 15.4)[0] == 16
    assert limit(output("Int16", max_move=2.6), Position(40), 42.6)[0] == 42
    assert 60.0999 < limit(output("Float", range=[15, 60.100002]), Position(55), 70)[0] <= 60.100002


def test_a_full_move_is_never_a_hair_too_long():
    assert limit(output(max_move=0.1), Position(30.0), 40)[0] - 30.0 <= 0.1


@pytest.mark.parametrize(
    ("speed", "readback", "value"),
    [
        ({}, 40.0, 40),
        ({}, 40.4, 40),
        ({}, 40.6, 41),
        ({"range": [15, 59.7]}, 59.6, 59),
        ({}, 10.1, 11),
        ({"skip_bands": [[44, 46.1]]}, 46.2, 47),
        ({}, 1e6, None),
    ],
)
def test_staying_put_rounds_to_a_value_that_is_no_further_outside(speed, readback, value):
    assert stay(output("Int16", **speed), Position(readback)) == value


def test_choices_leave_out_bands_and_the_deadband_but_keep_staying_put():
    assert choices(output(deadband=1, **BAND), Position(40)) == [(30, 39), (40, 40), (41, 44), (46, 50)]


def test_a_readback_that_the_node_cannot_hold_leaves_no_choice():
    assert choices(output("Byte"), Position(-50)) == []
    assert limit(output("Int16"), Position(1e6), 1e6)[0] is None
    assert math.isfinite(limit(output(), Position(1e30), 0)[0])
