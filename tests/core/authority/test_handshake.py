import pytest
from msgspec.structs import replace

from plantgate.core.conditions import Condition, Finding
from plantgate.core.records import Acknowledge, Mode, SetMode, Stop, Writes, Written
from support.desk import Desk

AUTO = SetMode("ada", Mode.AUTO)
HAND_BACK = Writes(request=False, steps=(1,))
LINK_DOWN = (Finding(Condition.LINK_DOWN),)


def test_engaging_requests_once_and_copies_the_working_setpoint_until_the_grant():
    desk = Desk()
    desk.permit = False
    assert desk.scan(AUTO, move=5).writes == Writes(1002, (40,), True, (0,))
    desk.working = 41.0
    assert desk.scan(move=5).writes == Writes(1003, (41,))
    desk.permit = True
    desk.scan(move=5)
    assert desk.scan(move=5).writes == Writes(1005)
    assert (desk.state.phase, desk.working) == ("engaged", 41)


def test_a_setpoint_outside_its_limits_is_taken_as_it_is_and_then_ramps_back():
    desk = Desk()
    desk.working = 0.0
    desk.engage()
    assert desk.working == 0
    desk.scans(11, move=0)
    assert desk.setpoints == [10, 15]


def test_nothing_is_copied_from_a_bad_or_overdue_scan():
    desk = Desk()
    desk.permit = False
    assert desk.scan(AUTO, faults=(Finding(Condition.PLANT_PAUSED),)).writes is None
    desk.scan()
    assert desk.scan(faults=(Finding(Condition.PLANT_PAUSED),)).writes.setpoints is None
    desk.pressure = "BadNoData"
    assert desk.scan().writes.setpoints is None


def test_a_working_setpoint_that_the_node_cannot_hold_is_not_engaged():
    desk = Desk(data_type="Int16")
    desk.working = 1e6
    assert "cannot hold 1e+06" in desk.scan(AUTO).refusals[0]


@pytest.mark.parametrize("keys", [{}, {"engage_timeout_s": 4}])
def test_no_grant_in_time_trips_and_clears_the_request(keys):
    desk = Desk(handshake={"request": "s=R", "heartbeat": "s=B", "in_control": "s=C"} | keys)
    desk.permit = False
    desk.scan(AUTO)
    desk.scans(keys.get("engage_timeout_s", 10) - 1)
    assert desk.trip is None
    desk.scan()
    assert (desk.trip, desk.request) == ("engage_timeout", False)


def test_a_loop_that_is_already_in_control_is_refused_but_may_be_watched():
    desk = Desk()
    desk.in_control = 1.0
    assert "already true" in desk.scan(AUTO).refusals[0]
    assert desk.scan(move=1).verdict == "shadow"


def test_a_heartbeat_that_this_gateway_did_not_write_trips():
    desk = Desk().engage()
    desk.heartbeat += 1
    desk.scan()
    assert desk.trip == "other_writer"


def test_a_heartbeat_shown_late_is_ours_for_one_watchdog_time():
    desk = Desk()
    desk.scan(AUTO)
    for shown in (0.0, 0.0, 1002.0, 1002.0, 1002.0, 1002.0):
        desk.heartbeat = shown
        desk.scan()
    assert desk.trip is None
    desk.heartbeat = 1002.0
    desk.scan()
    assert desk.trip == "other_writer"


def test_the_heartbeat_wraps_within_an_int16():
    desk = Desk().engage()
    handshake, desk.heartbeat = desk.state.handshake, 32766
    desk.state = desk.state.but(handshake=handshake.but(heartbeat=replace(handshake.heartbeat, count=32766)))
    assert [decision.writes.heartbeat for decision in desk.scans(3)] == [32767, 0, 1]
    assert desk.trip is None


def test_losing_in_control_trips():
    desk = Desk().engage()
    desk.in_control = 0.0
    desk.scan(move=5)
    assert (desk.trip, desk.setpoints) == ("control_lost", [])


def test_a_refused_write_trips_and_is_never_sent_again():
    desk = Desk().engage()
    desk.result = Written.REFUSED
    assert desk.scan(move=5).writes.setpoints == (45,)
    desk.result = Written.OK
    desk.scans(10, move=5)
    assert (desk.trip, desk.setpoints) == ("write_refused", [])


@pytest.mark.parametrize("result", [Written.WITHHELD, Written.UNCOMMITTED])
def test_a_withheld_write_is_not_expected_back(result):
    desk = Desk().engage()
    desk.result = result
    desk.scan(move=5)
    desk.result = Written.OK
    desk.scans(4)
    assert (desk.trip, desk.hold) == (None, None)


def test_late_scans_hold_and_then_trip():
    desk = Desk().engage()
    desk.result = Written.LATE
    desk.scans(2)
    assert (desk.hold, desk.trip) == ("scan_late", None)
    desk.scans(2)
    assert desk.trip == "scan_late"


def test_a_request_that_never_left_is_made_again():
    desk = Desk()
    desk.result = Written.WITHHELD
    desk.scan(AUTO)
    desk.result = Written.OK
    assert desk.scan(SetMode("ada", Mode.ADVISORY)).writes.request is True


def test_a_loop_taken_by_another_before_our_request_left_trips_without_a_write():
    desk = Desk()
    desk.result = Written.WITHHELD
    desk.scan(AUTO)
    desk.in_control = 1.0
    assert desk.scan().writes is None
    assert desk.trip == "other_writer"


def test_no_move_is_made_while_the_readback_differs_and_the_third_scan_trips():
    desk = Desk(interval_s=1).engage()
    desk.follows = False
    desk.scan(move=5)
    desk.scans(2, move=5)
    assert (desk.hold, desk.trip) == ("readback_pending", None)
    desk.scan(move=5)
    assert (desk.trip, desk.setpoints) == ("readback_differs", [45])


def test_a_readback_that_is_slow_or_rounded_is_normal():
    desk = Desk().engage()
    desk.follows = False
    desk.scans(3, move=5.04)
    desk.working = 45.0
    desk.scans(8, move=0)
    assert (desk.trip, desk.hold) == (None, None)


def test_a_setpoint_moved_by_someone_else_is_not_chased():
    desk = Desk().engage()
    desk.follows, desk.working = False, 30.0
    desk.scans(10, move=5)
    assert (desk.trip, desk.setpoints) == ("readback_differs", [])


def test_handing_back_is_one_write_and_then_none():
    desk = Desk().engage()
    assert desk.scan(Stop("bo")).writes == HAND_BACK
    assert [decision.writes for decision in desk.scans(20, move=5)] == [None] * 20
    assert desk.state.phase == "idle"


def test_a_raise_straight_after_a_hand_back_waits_for_the_dcs_to_let_go():
    desk = Desk().engage()
    desk.scan(Stop("bo"))
    desk.in_control = 1.0
    decision = desk.scan(AUTO)
    assert (decision.refusals, decision.writes) == (("",), None)
    desk.in_control = 0.0
    desk.scans(3)
    assert (desk.state.phase, desk.trip) == ("engaged", None)


def outage(scans):
    desk = Desk().engage()
    ours, desk.result = desk.heartbeat, Written.WITHHELD
    for _ in range(scans):
        desk.in_control = desk.heartbeat = "BadNoCommunication"
        desk.scan(faults=LINK_DOWN)
    desk.result = Written.OK
    return desk, ours


@pytest.mark.parametrize("scans", [5, 20])
def test_a_hand_back_that_a_dead_link_prevented_is_finished_if_the_loop_is_still_ours(scans):
    desk, ours = outage(scans)
    desk.in_control, desk.heartbeat = 1.0, ours
    assert [decision.writes for decision in desk.scans(3)] == [HAND_BACK, None, None]
    assert (desk.trip, desk.state.mode) == ("link_down", Mode.SHADOW)


@pytest.mark.parametrize(("in_control", "heartbeat"), [(0.0, None), (1.0, 7.0), (1.0, "BadNoData")])
def test_after_the_watchdog_has_run_out_the_loop_is_not_ours_to_touch(in_control, heartbeat):
    desk, ours = outage(20)
    desk.in_control, desk.heartbeat = in_control, heartbeat or ours
    assert [decision.writes for decision in desk.scans(3)] == [None] * 3


def test_a_rig_with_no_handshake_writes_only_moves():
    desk = Desk(handshake="none").engage()
    assert desk.scan(move=5).writes == Writes(setpoints=(45,))
    assert desk.scan(Stop("bo")).writes is None
    assert desk.state.phase == "idle"


def test_a_request_that_was_to_follow_a_withheld_commit_is_not_handed_back():
    desk = Desk()
    desk.result = Written.UNCOMMITTED
    desk.scan(AUTO)
    desk.result = Written.OK
    assert desk.scan(Stop("bo")).writes is None
    assert desk.trip is None


@pytest.mark.parametrize("lost", [Written.LATE, Written.UNCOMMITTED])
def test_moves_that_keep_coming_too_late_trip_though_the_scans_between_are_well(lost):
    desk, trips = Desk().engage(), []
    for result in (lost, lost, Written.OK, lost, lost, lost):
        desk.result = result
        assert desk.scan(move=1).verdict == "move"
        desk.result = Written.OK
        desk.scans(4)
        trips.append(desk.trip)
    assert trips == [None] * 5 + ["scan_late"]


@pytest.mark.parametrize("value", [-1.0, 2.0, 64.0])
def test_in_control_that_is_no_flag_trips_and_is_never_taken_for_a_grant(value):
    desk = Desk().engage()
    desk.in_control = value
    assert desk.scan(move=1).writes == HAND_BACK
    assert desk.state.trip == Finding(Condition.NOT_A_FLAG, f"in_control reads {value:g}")
    desk.scan(Acknowledge("ada"))
    desk.in_control = value
    assert "other than 0 or 1" in desk.scan(SetMode("ada", Mode.AUTO)).refusals[0]


def test_a_mode_that_the_operator_put_in_the_request_tag_is_not_overwritten():
    desk = Desk().engage()
    desk.integer_request = desk.in_control = 2.0
    assert [decision.writes for decision in desk.scans(10, move=1)] == [None] * 10
    assert (desk.trip, desk.state.phase) == ("not_a_flag", "idle")


def test_a_takeover_is_seen_even_if_the_grant_came_on_a_bad_scan():
    desk = Desk()
    desk.scan(SetMode("ada", Mode.AUTO))
    desk.pressure = "BadSensorFailure"
    desk.scan()
    desk.pressure, desk.in_control, desk.permit = 20.0, 0.0, False
    assert desk.scan().writes == HAND_BACK
    assert desk.trip == "control_lost"
