import math

import pytest

from plantgate.core.conditions import MEANINGS, Condition, Finding
from support.desk import Desk

RUNNING = [{"node": "s=Running", "equals": True}]


@pytest.mark.parametrize(
    ("attribute", "reading", "condition"),
    [
        ("pressure", "BadSensorFailure", "bad_status"),
        ("pressure", "UncertainSensorNotAccurate", "bad_status"),
        ("pressure", math.nan, "not_finite"),
        ("pressure", math.inf, "not_finite"),
        ("pressure", -2.1, "out_of_range"),
        ("target", 41.0, "out_of_range"),
        ("working", "BadNoData", "bad_status"),
        ("working", math.nan, "not_finite"),
        ("permissives", ("BadNoData",), "bad_status"),
        ("in_control", "BadNoData", "bad_status"),
        ("heartbeat", "BadNoData", "bad_status"),
        ("feedback", {"low_limit": math.nan}, "not_finite"),
        ("feedback", {"windup_high": "BadNoData"}, "bad_status"),
        ("feedback", {"low_limit": 50.0, "high_limit": 30.0}, "no_allowed_value"),
    ],
)
def test_a_bad_scan_holds_and_three_in_a_row_trip(attribute, reading, condition):
    desk = Desk(permissives=RUNNING).engage()
    seen = []
    for _ in range(3):
        setattr(desk, attribute, reading)
        desk.scan(move=5)
        seen.append((desk.hold, desk.trip))
    assert seen == [(condition, None), (condition, None), (condition, condition)]
    assert desk.setpoints == []


def test_a_good_scan_ends_the_hold_and_starts_the_count_again():
    desk = Desk().engage()
    for reading in (math.nan, math.nan, 20.0, math.nan, math.nan, 20.0):
        desk.pressure = reading
        assert desk.scan().writes.heartbeat is not None
    assert desk.trip is None
    assert [event.kind for event in desk.events] == ["hold", "resume"] * 2


@pytest.mark.parametrize(("reading", "trips"), [(44.0, False), (44.1, True), (70.0, True), (2.0, False), (1.9, True)])
def test_a_trip_limit_trips_at_once(reading, trips):
    desk = Desk(pressure={"trip_below": 2}).engage()
    desk.pressure = reading
    desk.scan()
    assert desk.trip == ("trip_limit" if trips else None)


def test_a_stopped_pump_is_not_wound_up():
    desk = Desk(permissives=RUNNING).engage()
    desk.pressure, desk.permissives = 0.0, (0.0,)
    desk.scans(10, move=10)
    assert (desk.trip, desk.setpoints) == ("permissive", [])
    assert desk.state.trip.detail == "Running is off, and must be on"


def test_a_trip_is_named_for_its_worst_finding():
    desk = Desk(permissives=RUNNING).engage()
    desk.pressure, desk.permissives = math.nan, (0.0,)
    desk.scan()
    assert [finding.condition for finding in desk.findings] == ["permissive", "not_finite"]
    assert desk.trip == "permissive"


@pytest.mark.parametrize("condition", ["check_failed", "plant_stale", "internal_error"])
def test_a_fault_of_the_plant_or_gateway_trips_at_once(condition):
    desk = Desk().engage()
    desk.scan(move=5, faults=(Finding(Condition(condition)),))
    assert (desk.trip, desk.setpoints) == (condition, [])


def test_a_dead_link_is_one_finding_and_not_one_for_each_tag():
    desk = Desk()
    desk.pressure = desk.working = "BadNoCommunication"
    desk.scan(faults=(Finding(Condition.LINK_DOWN),))
    assert [finding.condition for finding in desk.findings] == ["link_down"]


def test_an_overdue_plant_heartbeat_holds_a_move_and_does_not_trip():
    desk = Desk().engage()
    desk.scans(5, move=5, faults=(Finding(Condition.PLANT_PAUSED),))
    assert (desk.hold, desk.trip, desk.setpoints) == ("plant_paused", None, [])


def test_every_condition_has_a_meaning():
    assert MEANINGS.keys() == set(Condition)
