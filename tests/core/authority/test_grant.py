"""Handshakes other than the three tags: what is written, in what order, and what a hand-back leaves alone."""

import pytest
from msgspec.structs import replace

from plantgate.config.handshake import HandshakeSpec
from plantgate.core.authority.grant import still_ours
from plantgate.core.authority.handshake import hand_back_now
from plantgate.core.conditions import Condition, Finding
from plantgate.core.records import Acknowledge, Mode, Scan, SetMode, Stop, Text, Written
from plantgate.core.state import Handshake
from support.desk import BlockDesk
from support.handshakes import CAS, KINDS, RCAS, STYLES, Kind

AUTO, STOP = SetMode("ada", Mode.AUTO), Stop("ada")
MODE_WORD = Kind("mode word")
PERMIT = {"permit": {"node": "s=pump.Permit", "equals": True, "message": "The APC switch is off"}}


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_every_kind_engages_with_no_bump_steers_and_hands_back(kind):
    desk = BlockDesk(kind).engage()
    assert desk.working == 40
    desk.scans(20, move=1)
    assert (desk.trip, desk.block.remote, desk.working) == (None, True, 44)
    desk.scan(STOP)
    assert not desk.block.remote
    desk.scans(2)
    assert (desk.state.phase, desk.scan().writes) == ("idle", None)


@pytest.mark.parametrize("style", STYLES)
def test_a_takeover_trips_and_the_operators_mode_stays(style):
    desk = BlockDesk(Kind(style)).engage()
    desk.block.let_go(manual=True)
    desk.scans(8, move=1)
    assert (desk.trip, desk.block.manual, desk.state.phase) == ("control_lost", True, "idle")
    assert desk.commands == ([("Request", False)] if style == "request" else [])


def test_a_gateway_that_can_no_longer_decide_hands_back_only_what_is_still_its_own():
    desk = BlockDesk(MODE_WORD).engage()
    assert hand_back_now(desk.setup, desk.state.handshake, desk.last_scan).steps == (1,)
    taken_over = replace(desk.last_scan, in_control=(16.0,), modes=(16.0,))
    assert hand_back_now(desk.setup, desk.state.handshake, taken_over) is None


def test_a_lost_grant_says_which_test_failed():
    desk = BlockDesk(Kind("text")).engage()
    desk.block.let_go(manual=True)
    desk.scan()
    assert desk.state.trip.detail == 's=pump.Mode is "AUTO", not "RCAS"'


def test_engaging_makes_one_step_a_scan_each_behind_a_copy_of_the_working_setpoint():
    desk = BlockDesk(Kind("two steps"))
    first, second = desk.scan(AUTO).writes, desk.scan().writes
    assert [(each.setpoints, each.steps) for each in (first, second)] == [((40,), (0,)), ((40,), (1,))]
    assert desk.commands == [("ToAutomatic", True), ("ToExternal", True)]


def test_a_step_that_was_never_sent_is_made_again():
    desk = BlockDesk(Kind("two steps"))
    desk.scan(AUTO)
    desk.result = Written.WITHHELD
    desk.scan()
    desk.result = Written.OK
    assert desk.scan().writes.steps == (1,)


def test_a_pulse_is_ended_before_it_is_given_and_again_after_it():
    desk = BlockDesk(Kind("pulses"))
    desk.scan(AUTO)
    desk.scans(2)
    assert desk.commands == [("ToProgram", False), ("ToOperator", False), ("ToProgram", True), ("ToProgram", False)]
    desk.commands.clear()
    desk.scan(STOP)
    assert desk.scan(after_s=0.05).writes is None  # the controller may not have seen it yet
    desk.scan()
    assert desk.commands == [("ToOperator", True), ("ToOperator", False)]


def test_where_the_operator_switches_the_mode_the_gateway_tracks_and_waits_ten_minutes():
    desk = BlockDesk(Kind("operator"))
    desk.permit = False
    desk.scan(AUTO)
    assert {decision.writes.setpoints for decision in desk.scans(599, move=5)} == {(40,)}
    assert (desk.trip, desk.commands) == (None, [])
    desk.scan()
    assert desk.state.trip.detail == "no grant within 600 s. s=pump.Actual is 32, not 64"


def test_a_target_mode_that_was_never_granted_is_taken_back():
    desk = BlockDesk(MODE_WORD)
    desk.permit = False
    desk.scan(AUTO)
    desk.scan(STOP)
    assert desk.commands == [("Target", RCAS), ("Target", CAS)]


@pytest.mark.parametrize("target", [16.0, "BadNoData"])
def test_a_target_mode_that_an_operator_may_have_chosen_stays_although_the_block_has_not_followed_yet(target):
    desk = BlockDesk(MODE_WORD).engage()
    desk.reads = {"modes": (target,)}
    desk.scan(STOP)
    assert desk.commands == []


@pytest.mark.parametrize("fault", [Condition.PLANT_PAUSED, Condition.PLANT_STALE])
def test_no_mode_is_set_back_until_the_server_is_known_to_show_the_present_one(fault):
    desk = BlockDesk(MODE_WORD).engage()
    desk.scan(STOP, faults=(Finding(fault),))
    assert desk.commands == []
    desk.scan()
    assert desk.commands == [("Target", CAS)]


def test_an_enumeration_answers_to_its_name_in_any_case_and_to_its_number():
    for equals in ("rcas", 64):
        desk = BlockDesk(MODE_WORD, {"in_control": {"node": "s=pump.Actual", "equals": equals}})
        desk.reads = {"in_control": (Text("Cas", 32),)}
        desk.scan(AUTO)
        desk.reads = {"in_control": (Text("RCas ", 64),)}
        desk.scan()
        assert desk.state.phase == "engaged"
    desk.reads = {"in_control": (Text("Man", 8),)}
    desk.scan()
    assert desk.state.trip.detail == 's=pump.Actual is "Man" (8), not 64'


def test_a_mode_that_is_no_number_holds_the_loop():
    desk = BlockDesk(MODE_WORD).engage()
    desk.reads = {"modes": (float("nan"),)}
    desk.scan()
    assert desk.hold == "not_finite"


def test_the_permit_matters_only_to_a_loop_that_steers_and_stays_the_cause_until_it_is_on():
    desk = BlockDesk(MODE_WORD, PERMIT)
    desk.reads = {"permit": 0.0}
    assert "The APC switch is off" in desk.scan(AUTO).refusals[0]
    assert desk.trip is None
    desk.reads = {"permit": 1.0}
    desk.engage().reads = {"permit": 0.0}
    desk.scans(3)
    assert (desk.trip, [finding.condition for finding in desk.findings]) == ("permit_off", ["permit_off"])
    desk.reads = {"permit": 1.0}
    desk.scan(Acknowledge("ada"))
    assert (desk.trip, list(desk.findings)) == (None, [])


def test_a_permit_that_cannot_be_read_is_not_taken_for_off():
    desk = BlockDesk(MODE_WORD, PERMIT)
    desk.reads = {"permit": 1.0}
    desk.engage().reads = {"permit": "BadNoData"}
    desk.scan()
    assert (desk.trip, desk.hold) == (None, "bad_status")


def test_with_no_watchdog_a_hand_back_is_owed_for_as_long_as_it_takes():
    desk = BlockDesk(Kind("mode word", "none")).engage()
    desk.reads = {"in_control": ("BadNoCommunication",), "modes": ("BadNoCommunication",)}
    desk.scans(60, faults=(Finding(Condition.LINK_DOWN),))
    assert (desk.trip, desk.block.remote) == ("link_down", True)
    desk.reads = {}
    desk.scan()
    assert (desk.commands, desk.block.remote) == ([("Target", CAS)], False)


def test_with_no_watchdog_a_block_that_stays_in_remote_is_shown_as_such():
    desk = BlockDesk(Kind("mode word", "none")).engage()
    desk.scan(STOP)
    desk.block.grant()
    desk.scans(4)
    assert desk.hold is None
    desk.scans(4)
    assert desk.hold == "left_in_remote"
    assert "still in remote" in desk.scan(AUTO).refusals[0]


MODE, ATTRIBUTE = ({"node": f"s=pump.{name}"} for name in ("Mode", "Attribute"))


@pytest.mark.parametrize(
    ("release", "chosen", "written"),
    [
        ([ATTRIBUTE | {"value": "OPERATOR"}], ("MAN", "PROGRAM"), ["OPERATOR"]),
        ([MODE | {"value": "CAS"}, ATTRIBUTE | {"value": "OPERATOR"}], ("AUTO", "PROGRAM"), ["CAS", "OPERATOR"]),
        # The mode still reads as the gateway left it, but CAS would replace the setpoint that the operator now enters.
        ([MODE | {"value": "CAS"}, ATTRIBUTE | {"value": "OPERATOR"}], ("AUTO", "OPERATOR"), []),
    ],
)
def test_an_operator_who_changes_one_of_two_mode_tags_has_chosen_the_other_too(release, chosen, written):
    engage = [MODE | {"value": "AUTO"}, ATTRIBUTE | {"value": "PROGRAM"}]
    tests = [{"node": write["node"], "equals": write["value"]} for write in engage]
    spec = HandshakeSpec(engage=engage, release=release, in_control=tests, heartbeat="none")
    held = tuple(map(Text, chosen))
    scan = Scan(0, 0, (), (), in_control=held, modes=held[-len(release) :])
    assert [spec.writes[place].value for place in still_ours(spec, Handshake(steps=2), scan)] == written
