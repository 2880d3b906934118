"""Each rule is broken on purpose, one hair past its boundary."""

import math

import pytest

from plantgate.core.conditions import Condition, Finding
from plantgate.core.guard import veto
from plantgate.core.records import (
    Approve,
    Feedback,
    Heartbeat,
    Mode,
    Phase,
    Recommendation,
    Reject,
    Scan,
    Text,
    Written,
)
from plantgate.core.state import Authority, Handshake, Interruption, Motion, State, Switching
from support.desk import pump_setup

BAND = {"skip_bands": [[44, 46]]}
RUNNING = {"node": "s=Running", "equals": True}
ADVISORY = {"mode": Mode.ADVISORY, "recommendation": Recommendation("r", (41,), (40,), (20, 30), 90, 100.5)}
APPROVED = {"commands": (Approve("ada", "r"),)}
TRAVEL = {"max_travel_per_min": 12}


def ask(value, working=40.0, *, speed=None, data_type="Double", permissive=RUNNING, state=None, scan=None, **feedback):
    state = {"mode": Mode.AUTO, "phase": Phase.ENGAGED, "heartbeat": Heartbeat(landed_at=95.01)} | (state or {})
    authority, handshake, motion = (
        part(**{key: state[key] for key in part.__struct_fields__ if key in state})
        for part in (Authority, Handshake, Motion)
    )
    given = {"inputs": (20.0, 30.0), "outputs": (Feedback(working, **feedback),), "in_control": (1.0,)} | (scan or {})
    setup = pump_setup(speed=speed, data_type=data_type, pressure={"trip_below": -1}, permissives=[permissive])
    scan = Scan(100, 0, **{"permissives": (1.0,), "modes": ("BadNotReadable",)} | given)
    return veto(setup, State(authority, handshake, motion), authority, handshake, scan, (value,))


def up(value):
    return math.nextafter(value, math.inf)


def down(value):
    return math.nextafter(value, -math.inf)


@pytest.mark.parametrize(
    ("last_allowed", "beyond", "given", "reason"),
    [
        (50, up, {}, "max_move"),
        (30, down, {}, "max_move"),
        (60, up, {"working": 55.0}, "outside its limits"),
        (15, down, {"working": 20.0}, "outside its limits"),
        (60, up, {"working": 55.0, "high_limit": 70.0}, "outside its limits"),
        (15, down, {"working": 20.0, "low_limit": 0.0}, "outside its limits"),
        (42, up, {"high_limit": 42.0}, "outside its limits"),
        (38, down, {"low_limit": 38.0}, "outside its limits"),
        (44, up, {"speed": BAND}, "outside its limits"),
        (46, down, {"speed": BAND}, "outside its limits"),
        (70, up, {"working": 70.0}, "further outside"),
        (5, lambda x: x - 1e-9, {"working": 5.0}, "further outside"),
        (44.5, up, {"working": 44.5, "speed": BAND}, "further outside"),
        (45.5, down, {"working": 45.5, "speed": BAND}, "further outside"),
        (45, down, {"working": 45.0, "low_limit": 44.9, "speed": BAND}, "further outside"),
        (46, down, {"working": 50.0, "high_limit": 30.0, "speed": BAND}, "enters a skip band"),
        (46, down, {"working": 46.0, "high_limit": 30.0, "speed": BAND}, "enters a skip band"),
        (44, up, {"working": 44.0, "low_limit": 55.0, "speed": BAND}, "enters a skip band"),
        (40, up, {"windup_high": 1.0}, "windup"),
        (40, down, {"windup_low": 1.0}, "windup"),
        (42, lambda x: x + 1e-6, {"speed": TRAVEL, "state": {"travel": ((0, 40.5, 10), (1, 99, 5))}}, "travels"),
        (38, lambda x: x - 1e-6, {"speed": TRAVEL, "state": {"travel": ((0, 40, 9), (0, 99, 10))}}, "travels"),
        (40, up, {"state": {"phase": Phase.ENGAGING}, "scan": {"in_control": (0.0,)}}, "bump"),
        (41, lambda x: x + 0.5, {"data_type": "Int16"}, "type"),
    ],
)
def test_the_guard_passes_the_boundary_and_stops_one_step_beyond(last_allowed, beyond, given, reason):
    assert ask(last_allowed, **given) == ""
    assert reason in ask(beyond(last_allowed), **given)


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({"state": {"mode": Mode.SHADOW}}, "authority"),
        ({"state": {"mode": Mode.OFF}}, "authority"),
        ({"state": {"phase": Phase.IDLE}}, "authority"),
        ({"state": {"phase": Phase.RELEASING}}, "authority"),
        ({"state": {"trip": Finding(Condition.FROZEN)}}, "authority"),
        ({"scan": {"in_control": (0.0,)}}, "not following"),
        ({"scan": {"in_control": ("BadNoData",)}}, "handshake"),
        ({"scan": {"faults": (Finding(Condition.PLANT_STALE),)}}, "not fresh"),
        ({"scan": {"inputs": ("UncertainLastUsableValue", 30.0)}}, "pressure"),
        ({"scan": {"inputs": (math.nan, 30.0)}}, "pressure"),
        ({"scan": {"inputs": (up(60), 30.0)}}, "pressure"),
        ({"scan": {"inputs": (20.0, down(3))}}, "target"),
        ({"scan": {"inputs": (up(44), 30.0)}}, "trip limit"),
        ({"scan": {"inputs": (down(-1), 30.0)}}, "trip limit"),
        ({"scan": {"permissives": (0.0,)}}, "permissive s=Running"),
        ({"scan": {"permissives": ("BadNoData",)}}, "permissive s=Running"),
        ({"scan": {"written": Written.REFUSED}}, "last write failed"),
        ({"scan": {"written": Written.UNKNOWN}}, "last write failed"),
        ({"scan": {"heartbeat": "BadNoData"}}, "handshake"),
        ({"state": {"heartbeat": Heartbeat(landed_at=95)}}, "may have let go"),
        ({"state": {"interruption": Interruption(Finding(Condition.LINK_DOWN), 98)}}, "may have let go"),
        ({"scan": {"modes": (2.0,)}}, "handshake"),
        ({"state": {"moved_at": 95.11}}, "less than an interval"),
        ({"state": {"mode": Mode.ADVISORY}, "scan": APPROVED}, "approved"),
        ({"state": ADVISORY}, "approved"),
        ({"state": ADVISORY, "scan": {"commands": (Approve("ada", "other"),)}}, "approved"),
        ({"state": ADVISORY, "scan": {"commands": (Reject("ada", "r"),)}}, "approved"),
        ({"windup_low": "BadNoData"}, "windup"),
        ({"windup_low": math.nan}, "windup"),
        ({"working": "BadNoData"}, "not Good"),
        ({"low_limit": "BadNoData"}, "not Good"),
        ({"high_limit": "BadNoData"}, "not Good"),
        ({"working": math.nan}, "finite"),
        ({"low_limit": math.nan}, "finite"),
        ({"high_limit": math.nan}, "finite"),
        ({"windup_high": "BadNoData"}, "windup"),
        ({"low_limit": 50.0, "high_limit": 30.0}, "outside its limits"),
    ],
)
def test_a_good_value_is_stopped_without_authority_or_good_data(given, reason):
    assert reason in ask(41, **given)


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_a_value_that_is_not_finite_is_stopped(value):
    assert "finite" in ask(value)


@pytest.mark.parametrize("missing", [{"inputs": (20.0,)}, {"outputs": ()}, {"permissives": ()}])
def test_a_scan_that_lacks_a_reading_is_an_error_and_never_a_pass(missing):
    with pytest.raises(ValueError, match="shorter"):
        ask(41, scan=missing)


@pytest.mark.parametrize("request_tag", [0.0, 1.0])
def test_an_integer_request_tag_may_hold_either_value_of_a_flag(request_tag):
    assert ask(41, scan={"modes": (request_tag,)}) == ""


@pytest.mark.parametrize(
    ("reading", "passes"),
    [
        (Text("RCas \0"), True),
        (Text("Remote", 64.0), True),
        (64.0, True),
        (Text("Cas"), False),
        (Text("Auto", 16.0), False),
        (16.0, False),
        (math.nan, False),
        ("RCAS", False),  # a status, which is never a word
    ],
)
def test_a_word_is_known_by_its_number_or_by_its_name_however_it_is_padded(reading, passes):
    why_not = ask(41, permissive={"node": "s=Mode", "one_of": ["RCAS", 64]}, scan={"permissives": (reading,)})
    assert why_not == ("" if passes else "the permissive s=Mode is not met")


def test_the_ends_of_a_valid_range_are_valid():
    assert ask(41, scan={"inputs": (-1.0, 40.0)}) == ask(41, scan={"inputs": (44.0, 3.0)}) == ""


def test_windup_stops_only_its_own_direction():
    assert ask(35, windup_high=1.0, windup_low=0.0) == ask(45, windup_high=0.0, windup_low=1.0) == ""


def test_a_move_passes_once_the_interval_is_over_but_for_a_scan_that_is_a_little_early():
    assert ask(41, state={"moved_at": 95.09}) == ""


def test_in_advisory_only_the_approved_values_pass_and_only_in_time():
    assert ask(41, state=ADVISORY, scan=APPROVED) == ""
    assert "approved" in ask(41.5, state=ADVISORY, scan=APPROVED)
    expired = ADVISORY | {"recommendation": Recommendation("r", (41,), (40,), (20, 30), 40, 100)}
    assert "approved" in ask(41, state=expired, scan=APPROVED)


STAGES = {"values": [20, 30, 40, 50, 60]}
DWELL, STARTS = STAGES | {"min_dwell_s": 30}, STAGES | {"max_starts_per_hour": 2}


def remembering(changed_at, *starts):
    return {"guard_switchings": {"speed": Switching(40, changed_at, starts)}}


@pytest.mark.parametrize(
    ("value", "given", "reason"),
    [
        (50, {"speed": STAGES}, ""),
        (50, {"speed": STAGES, "working": 39.95}, ""),
        (down(50), {"speed": STAGES}, "none of its values"),
        (60, {"speed": STAGES}, "max_stages"),
        (20, {"speed": STAGES}, "max_stages"),
        (60, {"speed": STAGES | {"max_move": 20}}, ""),
        (60, {"speed": STAGES | {"max_move": 19.99}}, "max_move"),
        (40.5, {"speed": {"values": [40, 40.5]}, "data_type": "Int16"}, "does not fit"),
        (0.4, {"speed": {"values": [0.3, 0.4], "max_move": 0.1}, "data_type": "Float", "working": 0.3}, ""),
        (40, {"speed": STAGES, "working": 40.05, "state": {"phase": Phase.ENGAGING}}, ""),
        (40, {"speed": STAGES, "working": 41.0, "state": {"phase": Phase.ENGAGING}}, "bump"),
        (30, {"speed": DWELL, "state": remembering(70)}, ""),
        (30, {"speed": DWELL, "state": remembering(up(70))}, "min_dwell_s"),
        (40, {"speed": DWELL, "state": remembering(99)}, ""),
        (50, {"speed": STARTS, "state": remembering(90, -3500, 90)}, ""),
        (50, {"speed": STARTS, "state": remembering(90, -3499.99, 90)}, "max_starts_per_hour"),
        (30, {"speed": STARTS, "state": remembering(90, 80, 90)}, ""),
    ],
)
def test_a_discrete_output_takes_only_its_values_and_keeps_its_dwell_and_starts(value, given, reason):
    told = ask(value, **given)
    assert reason in told if reason else not told
