import pytest

from plantgate.core.conditions import Condition, Finding
from plantgate.core.records import Acknowledge, Mode, Resume, SetMode, Stop
from support.desk import Desk


def tripped(mode=Mode.AUTO):
    desk = Desk().engage(mode)
    desk.pressure = 50.0
    desk.scans(3)
    desk.pressure = 20.0
    desk.scans(3)
    assert desk.trip
    return desk


def resume(desk):
    return Resume("omar", desk.state.revision)


@pytest.mark.parametrize("mode", [Mode.ADVISORY, Mode.AUTO])
def test_a_resume_acknowledges_and_returns_to_the_mode_that_the_trip_took(mode):
    desk = tripped(mode)
    assert desk.state.resume_mode is mode
    events = desk.scan(resume(desk)).events
    assert [(event.kind, event.who) for event in events[:2]] == [("acknowledge", "omar"), ("mode", "omar")]
    desk.scan()
    assert (desk.state.mode, desk.state.phase, desk.trip, desk.state.resume_mode) == (mode, "engaged", None, None)


def test_the_mode_is_remembered_through_an_acknowledgement_and_the_gateways_own_stop():
    desk = tripped()
    desk.scan(Acknowledge("omar"), Stop(""))
    assert desk.state.resume_mode is Mode.AUTO
    assert desk.scan(resume(desk)).refusals == ("",)
    desk.scan(Stop(""))
    assert (desk.state.mode, desk.state.resume_mode) == (Mode.SHADOW, Mode.AUTO)


@pytest.mark.parametrize("decision", [Stop("ada"), SetMode("ada", Mode.SHADOW), SetMode("ada", Mode.OFF)])
def test_a_persons_decision_clears_it_and_wins_over_a_resume_before_or_after_it(decision):
    for order in (1, -1):
        desk = tripped()
        assert desk.scan(*[resume(desk), decision][::order]).refusals[::order][0]
        assert (bool(desk.trip), desk.state.resume_mode, desk.request) == (True, None, False)
        assert "nothing to resume" in desk.scan(resume(desk)).refusals[0]


def test_a_resume_does_not_acknowledge_a_trip_that_came_after_it():
    desk = tripped()
    early = resume(desk)
    desk.scan(early)
    desk.scan()
    desk.in_control = 0.0
    desk.scans(3)
    assert "has changed" in desk.scan(early).refusals[0]
    assert desk.trip is Condition.CONTROL_LOST


@pytest.mark.parametrize("condition", [Condition.PLANT_STALE, Condition.JOURNAL_FAILED])
def test_a_refused_resume_leaves_the_trip_and_the_remembered_mode(condition):
    desk = tripped()
    trip = desk.trip
    assert Finding(condition).message in desk.scan(resume(desk), faults=(Finding(condition),)).refusals[0]
    assert (desk.trip, desk.state.mode, desk.state.resume_mode) == (trip, Mode.SHADOW, Mode.AUTO)
