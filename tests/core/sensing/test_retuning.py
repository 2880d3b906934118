from plantgate.core.conditions import Condition
from plantgate.core.records import Feedback, Mode, SettingsChanged
from plantgate.core.sensing.watch import Watch
from plantgate.core.state import State
from support.desk import Desk, pump_setup


def found_after(retuned_to):
    """A noisy pressure freezes just as the settings change."""
    watch = Watch(pump_setup())
    for now in range(60):
        watch.see(State(), (20 + (-1) ** now * (0.01 + now % 7 / 50), 30.0), [Feedback(40.0)], now)
    watch = watch.retuned(retuned_to)
    for now in range(60, 90):
        watch.see(State(), (20.0, 30.0), [Feedback(40.0)], now)
    return [finding.condition for finding in watch.findings]


def test_what_the_watch_has_learnt_outlasts_new_limits_and_is_judged_by_them():
    assert found_after(pump_setup(speed={"range": [20, 50]})) == [Condition.FROZEN]
    assert found_after(pump_setup(pressure={"frozen_after_s": 100})) == []


def test_an_input_that_is_no_longer_a_measurement_is_no_longer_watched():
    assert found_after(pump_setup(pressure={"entered": True})) == []


def test_new_settings_withdraw_a_recommendation_and_keep_the_loop():
    desk = Desk().engage(Mode.ADVISORY)
    desk.scans(5, move=5.0)
    revision = desk.state.revision
    assert [event.kind for event in desk.scan(SettingsChanged("erin")).events] == ["withdraw"]
    assert (desk.state.phase, desk.state.revision) == ("engaged", revision + 1)
