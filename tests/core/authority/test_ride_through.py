"""Scans are 1 s apart, and the DCS's watchdog is 5 s."""

import pytest

from plantgate.core.conditions import Condition, Finding
from plantgate.core.records import Approve, Mode, SetMode, Writes, Written
from plantgate.core.sensing.plant_heartbeat import NO_BEAT_YET
from support.desk import Desk

LINK_DOWN, NO_JOURNAL = (Finding(Condition.LINK_DOWN, "reset"),), (Finding(Condition.JOURNAL_FAILED),)


def engaged(mode=Mode.AUTO, **setup):
    desk = Desk(interval_s=1, **setup).engage(mode)
    desk.scan()
    return desk


@pytest.mark.parametrize("fault", [LINK_DOWN, NO_JOURNAL])
def test_a_fault_that_ends_before_the_watchdog_is_a_hold(fault):
    desk = engaged()
    desk.scans(3, move=1, faults=fault)
    assert (desk.hold, desk.setpoints) == (fault[0].condition, [])
    assert desk.scan(move=1).verdict == "move"
    assert [event.kind for event in desk.events] == ["hold", "resume"]


@pytest.mark.parametrize("fault", [LINK_DOWN, NO_JOURNAL])
def test_a_fault_that_outlasts_the_watchdog_trips_under_its_own_name_and_nothing_engages_again(fault):
    desk = engaged()
    desk.scans(4, move=1, faults=fault)
    assert desk.trip is None
    desk.scan(move=1, faults=fault)
    desk.scans(10, move=1)
    assert (desk.state.trip, desk.request, desk.setpoints) == (fault[0], False, [])


def test_nothing_is_written_to_a_plant_that_cannot_be_read_and_only_the_heartbeat_with_no_journal():
    desk = engaged()
    assert desk.scan(move=1, faults=LINK_DOWN).writes is None
    assert desk.scan(move=1, faults=NO_JOURNAL).writes == Writes(heartbeat=int(desk.heartbeat))


def test_after_reconnecting_the_heartbeat_goes_on_but_moves_wait_for_the_plant_to_show_that_it_runs():
    desk = engaged()
    desk.scans(3, move=1, faults=LINK_DOWN)
    assert all(decision.writes.heartbeat for decision in desk.scans(3, move=1, faults=(NO_BEAT_YET,)))
    assert (desk.trip, desk.setpoints) == (None, [])
    assert desk.scan(move=1).verdict == "move"


def test_a_server_that_shows_old_values_through_several_reconnections_is_no_other_writer():
    desk = engaged()
    shown = desk.heartbeat
    desk.scan(faults=LINK_DOWN)
    for _ in range(8):
        desk.heartbeat = shown
        desk.scan(faults=(NO_BEAT_YET,), after_s=0.3)
    assert desk.trip is None
    desk.heartbeat = shown + 100
    desk.scan(faults=(NO_BEAT_YET,))
    assert desk.trip == "other_writer"


@pytest.mark.parametrize(
    ("changes", "condition"),
    [
        ({"in_control": 0.0}, "control_lost"),
        ({"heartbeat": 9.0}, "other_writer"),
        ({"working": 33.0, "follows": False}, "readback_differs"),
        ({"pressure": 50.0}, "trip_limit"),
    ],
)
def test_anything_amiss_after_the_fault_trips_with_no_move(changes, condition):
    desk = engaged()
    desk.scan(faults=LINK_DOWN)
    vars(desk).update(changes)
    desk.scans(3, move=1)
    assert (desk.trip, desk.setpoints) == (condition, [])


@pytest.mark.parametrize(("landed", "then"), [(True, 46), (False, 41)])
def test_a_write_that_got_no_answer_may_have_landed_or_not_and_is_never_sent_again(landed, then):
    desk = engaged()
    desk.result = Written.UNKNOWN
    desk.scan(move=5)
    desk.result, desk.working = Written.OK, 45.0 if landed else 40.0
    desk.remote = desk.working
    desk.scan(move=1, faults=LINK_DOWN)
    desk.scan(move=1)
    assert (desk.trip, desk.setpoints) == (None, [then])


def test_a_loop_whose_every_move_gets_no_answer_trips():
    desk = Desk().engage()
    for _ in range(3):
        desk.result = Written.UNKNOWN
        desk.scan(move=1)
        desk.result = Written.OK
        desk.scans(4)
    assert "3 moves in a row" in desk.state.trip.detail


@pytest.mark.parametrize(("before", "condition"), [((), "gateway_paused"), (LINK_DOWN, "link_down")])
def test_once_the_watchdog_time_has_passed_a_dcs_that_still_follows_is_not_believed(before, condition):
    desk = engaged()
    desk.scan(faults=before)
    desk.scan(move=1, after_s=5)
    assert (desk.trip, desk.setpoints) == (condition, [])


@pytest.mark.parametrize(("after_s", "condition"), [(6, "link_down"), (20, "gateway_paused")])
def test_a_pause_that_outlasts_the_session_is_not_blamed_on_the_link(after_s, condition):
    desk = engaged()
    desk.scan(faults=LINK_DOWN, after_s=after_s)
    assert desk.trip == condition


@pytest.mark.parametrize(("calm_scans", "trip"), [(10, "repeated_faults"), (30, None)])
def test_short_faults_that_keep_coming_trip(calm_scans, trip):
    desk = engaged()
    for _ in range(6):
        assert desk.trip is None
        desk.scans(calm_scans, move=0)
        desk.scan(faults=LINK_DOWN)
    assert desk.trip == trip


@pytest.mark.parametrize("fault", [LINK_DOWN, NO_JOURNAL])
def test_a_loop_with_no_watchdog_trips_at_once(fault):
    desk = engaged(handshake="none")
    desk.scan(faults=fault)
    assert desk.state.trip == fault[0]


def test_during_a_fault_a_recommendation_stands_but_nothing_is_approved_or_raised():
    desk = engaged(Mode.ADVISORY)
    desk.scan(move=5)
    approve = Approve("ada", desk.state.recommendation.id)
    assert all(desk.scan(approve, SetMode("ada", Mode.AUTO), faults=LINK_DOWN).refusals)
    assert desk.scan(approve).writes.setpoints == (45,)


def test_a_heartbeat_that_was_withheld_from_a_failed_link_is_not_blamed_on_a_pause():
    desk = Desk().engage()
    desk.result = Written.WITHHELD
    desk.scan()
    desk.scan(after_s=4.5)
    assert desk.trip == "link_down"
