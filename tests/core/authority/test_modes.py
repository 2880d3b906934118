import pytest

from plantgate.core.authority.commands import lowers
from plantgate.core.conditions import Condition, Finding
from plantgate.core.records import Acknowledge, Event, EventKind, Mode, PolicyChanged, Proposal, SetMode, Stop
from support.desk import Desk

AUTO, ADVISORY = SetMode("ada", Mode.AUTO), SetMode("ada", Mode.ADVISORY)
SHADOW, OFF = SetMode("bo", Mode.SHADOW), SetMode("bo", Mode.OFF)
JOURNAL = (Finding(Condition.JOURNAL_FAILED, "disk full"),)


def tripped_desk():
    desk = Desk().engage()
    desk.pressure = 50.0
    desk.scan()
    desk.pressure = 20.0
    desk.scan()
    return desk


def test_a_loop_starts_in_shadow_where_it_proposes_and_writes_nothing():
    decision = Desk().scan(move=3)
    assert (decision.verdict, decision.values, decision.writes) == ("shadow", (43,), None)


def test_off_does_not_even_propose():
    desk = Desk()
    desk.scan(move=Proposal((), hold=Finding(Condition.POLICY_UNTRAINED)))
    desk.scan(OFF)
    assert {(d.verdict, d.writes) for d in desk.scans(10, move=3)} == {("none", None)}
    assert desk.hold is None


def test_a_mode_change_says_who_and_why():
    desk = Desk()
    decision = desk.scan(SetMode("ada", Mode.OFF, "maintenance"))
    assert decision.events == (Event(EventKind.MODE, "off", "maintenance", "ada"),)
    assert desk.state.revision == 1


def test_asking_for_the_present_mode_only_moves_the_revision_on():
    desk = Desk().engage()
    decision = desk.scan(SetMode("ada", Mode.AUTO, expected_revision=99))
    assert (decision.refusals, decision.events, desk.state.revision) == (("",), (), 2)


def test_a_trip_hands_back_drops_to_shadow_and_latches():
    desk = tripped_desk()
    assert (desk.state.mode, desk.trip, desk.request) == (Mode.SHADOW, "trip_limit", False)
    assert desk.events[:2] == [
        Event(EventKind.TRIP, "trip_limit", "An input has passed its trip limit: pressure is 50 kPa, above 44."),
        Event(EventKind.MODE, "shadow", "The loop tripped."),
    ]
    decision = desk.scan(AUTO)
    assert "Acknowledge the trip first" in decision.refusals[0]
    assert decision.events == (Event(EventKind.REFUSE, "mode", decision.refusals[0], "ada"),)
    assert desk.state.mode is Mode.SHADOW


def test_acknowledging_clears_the_trip_and_does_not_engage():
    desk = tripped_desk()
    revision = desk.state.revision
    decision = desk.scan(Acknowledge("ada"))
    assert (decision.refusals, decision.events) == (("",), (Event(EventKind.ACKNOWLEDGE, "trip_limit", "", "ada"),))
    assert [d.writes for d in desk.scans(10, move=1)] == [None] * 10
    assert (desk.trip, desk.state.mode, desk.state.revision) == (None, Mode.SHADOW, revision + 1)
    desk.engage()


def test_a_trip_cannot_be_acknowledged_before_anyone_has_seen_it():
    desk = Desk().engage()
    desk.pressure = 50.0
    assert "only just tripped" in desk.scan(Acknowledge("ada")).refusals[0]
    assert desk.trip == "trip_limit"


def test_an_acknowledgement_needs_a_trip_and_a_journal():
    assert "no trip" in Desk().scan(Acknowledge("ada")).refusals[0]
    desk = tripped_desk()
    assert "disk full" in desk.scan(Acknowledge("ada"), faults=JOURNAL).refusals[0]
    assert desk.trip


@pytest.mark.parametrize("command", [SHADOW, OFF, Stop("bo"), SetMode("bo", Mode.SHADOW, expected_revision=99)])
def test_lowering_is_never_refused_and_lets_no_move_out(command):
    desk = Desk().engage()
    decision = desk.scan(command, move=5)
    assert (decision.refusals, desk.setpoints, desk.request, desk.trip) == (("",), [], False, None)


def test_lowering_needs_no_journal():
    desk = Desk()
    assert desk.scan(OFF, faults=JOURNAL).refusals == ("",)
    assert desk.state.mode is Mode.OFF


def test_only_the_writing_modes_trip_and_the_others_show_the_condition():
    desk = Desk()
    desk.pressure = 50.0
    desk.scans(5)
    assert (desk.trip, desk.hold) == (None, "trip_limit")
    assert "trip limit" in desk.scan(ADVISORY).refusals[0]
    assert desk.scan(OFF, SHADOW).refusals == ("", "")


@pytest.mark.parametrize("later", [Stop("bo"), SHADOW, OFF])
def test_a_lowering_voids_an_earlier_raise_in_the_same_scan(later):
    decision = Desk().scan(AUTO, later)
    assert "later command" in decision.refusals[0]
    assert decision.writes is None


def test_a_raise_after_a_stop_stands():
    desk = Desk()
    assert desk.scan(Stop("bo"), AUTO, Acknowledge("bo")).refusals[:2] == ("", "")
    assert desk.state.mode is Mode.AUTO


def test_a_raise_prepared_before_a_stop_is_refused_by_its_revision():
    desk = Desk()
    desk.scan(Stop("bo"))
    assert "changed since you saw it" in desk.scan(SetMode("ada", Mode.AUTO, expected_revision=0)).refusals[0]
    assert desk.scan(SetMode("ada", Mode.AUTO, expected_revision=1)).refusals == ("",)


def test_a_stop_says_who_and_why_and_leaves_an_off_loop_off():
    desk = Desk().engage()
    assert desk.scan(Stop("bo", "leak")).events[:2] == (
        Event(EventKind.STOP, "", "leak", "bo"),
        Event(EventKind.MODE, "shadow", "leak", "bo"),
    )
    desk.scan(OFF)
    desk.scan(Stop("bo"))
    assert desk.state.mode is Mode.OFF


def test_switching_between_advisory_and_auto_does_not_engage_again():
    desk = Desk().engage()
    for command in (ADVISORY, AUTO):
        decision = desk.scan(command, move=5)
        assert (decision.writes.request, decision.writes.setpoints, desk.state.phase) == (None, None, "engaged")


def test_a_proposal_from_the_old_policy_is_not_used_and_its_failures_are_forgotten():
    desk = Desk().engage()
    desk.scans(10, move=Proposal((), hold=Finding(Condition.POLICY_ERROR)))
    assert desk.scan(PolicyChanged("ada"), move=5).refusals == ("",)
    assert (desk.setpoints, desk.hold, desk.state.authority.failures, desk.state.mode) == (
        [],
        None,
        (0, 0, 0),
        Mode.AUTO,
    )


def test_every_change_gives_a_revision_that_was_never_used():
    desk, revisions = Desk(), [0]
    for command in (OFF, SHADOW, Stop("bo"), PolicyChanged("bo"), ADVISORY, AUTO, Stop("bo"), Stop("bo")):
        desk.scan(command)
        revisions.append(desk.state.revision)
    assert revisions == list(range(9))


def test_only_a_command_for_a_lower_mode_is_a_lowering():
    assert [lowers([command], Mode.ADVISORY) for command in (AUTO, ADVISORY, SHADOW)] == [False, False, True]
    assert [lowers([command], Mode.SHADOW) for command in (Stop("bo"), OFF)] == [False, True]


def test_a_trip_can_be_acknowledged_after_another_command_in_the_same_scan():
    assert tripped_desk().scan(Stop("bo"), Acknowledge("ada")).refusals == ("", "")


@pytest.mark.parametrize("mode", [Mode.OFF, Mode.SHADOW, Mode.ADVISORY])
def test_asking_for_the_present_mode_voids_a_raise_prepared_earlier(mode):
    desk = Desk()
    desk.scan(SetMode("ada", mode))
    prepared = SetMode("ada", Mode.AUTO, expected_revision=desk.state.revision)
    assert desk.scan(SetMode("bob", mode), prepared).refusals[1].startswith("The loop has changed")
    assert desk.state.mode is mode


def test_a_program_that_asks_for_auto_on_every_scan_does_not_stop_the_moves():
    desk = Desk().engage()
    assert desk.scan(SetMode("ada", Mode.AUTO), move=1).verdict == "move"
