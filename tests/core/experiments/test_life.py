import pytest

from plantgate.core.records import (
    Approve,
    EndExperiment,
    Mode,
    PolicyChanged,
    SetMode,
    SettingsChanged,
    StartExperiment,
    Stop,
    TrialPlan,
)
from support.desk import Desk

RIVAL = TrialPlan(10, 4, 2, "policies/other", "other", (True,))
DCS = TrialPlan(10, 4, 2)


def started(plan=RIVAL, mode=Mode.SHADOW, **setup):
    desk = Desk(**setup)
    if mode is not Mode.SHADOW:
        desk.engage(mode)
    assert desk.scan(StartExperiment("ada", plan)).refusals == ("",)
    return desk


def subjects(desk, kind):
    return [event.subject for event in desk.events if event.kind == kind]


@pytest.mark.parametrize("mode", [Mode.SHADOW, Mode.ADVISORY, Mode.AUTO])
def test_a_trial_runs_in_auto_and_goes_back_to_the_mode_it_came_from(mode):
    desk = started(mode=mode)
    desk.scans(39, move=0)
    assert desk.state.mode is Mode.AUTO
    desk.scan(move=0)
    assert (desk.state.mode, desk.state.experiment, subjects(desk, "experiment_end")) == (mode, None, ["finished"])
    turns = subjects(desk, "period")
    assert sorted(turns[:2]) == sorted(turns[2:]) == ["policy", "rival"]


@pytest.mark.parametrize(
    ("command", "ending"),
    [
        (Stop("bo"), "stop"),
        (SetMode("bo", Mode.SHADOW), "mode"),
        (EndExperiment("bo"), "cancelled"),
        (PolicyChanged("bo"), "policy"),
        (SettingsChanged("bo"), "reload"),
    ],
)
def test_whatever_ends_it_leaves_no_auto_behind(command, ending):
    desk = started()
    desk.scan(command)
    assert (desk.state.mode, desk.state.experiment, subjects(desk, "experiment_end")) == (Mode.SHADOW, None, [ending])


@pytest.mark.parametrize(("mode", "resume_mode"), [(Mode.SHADOW, None), (Mode.ADVISORY, Mode.ADVISORY)])
def test_a_trip_ends_it_and_resume_offers_only_the_mode_from_before(mode, resume_mode):
    desk = started(mode=mode)
    desk.pressure = 50.0
    desk.scan()
    assert (desk.state.resume_mode, subjects(desk, "experiment_end")) == (resume_mode, ["trip"])


def test_a_lowering_to_advisory_does_not_take_the_loop_from_the_dcs():
    desk = started(DCS)
    while desk.state.experiment.arm != "dcs":
        desk.scan(move=0)
    desk.scan(SetMode("bo", Mode.ADVISORY))
    assert desk.state.mode is Mode.SHADOW


def test_an_approval_gives_way_to_a_start_in_the_same_scan():
    desk = Desk().engage(Mode.ADVISORY)
    desk.scan(move=5)
    decision = desk.scan(Approve("bo", desk.state.recommendation.id), StartExperiment("ada", DCS))
    assert (list(map(bool, decision.refusals)), desk.setpoints) == ([True, False], [])


def test_a_start_is_refused_as_a_raise_is_and_beside_another_experiment():
    desk = Desk()
    assert "changed since you saw it" in desk.scan(StartExperiment("ada", RIVAL, 7)).refusals[0]
    assert "later command" in desk.scan(StartExperiment("ada", RIVAL), Stop("bo")).refusals[0]
    assert "No trial or step test" in desk.scan(EndExperiment("ada")).refusals[0]
    assert "already running" in started().scan(StartExperiment("ada", RIVAL)).refusals[0]
    assert "no handshake" in Desk(handshake="none").scan(StartExperiment("ada", DCS)).refusals[0]
