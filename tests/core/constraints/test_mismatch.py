import math
import random

import pytest

from plantgate.core.constraints.lookahead import Lookahead, Tracking
from plantgate.core.constraints.mismatch import Sample, Suspicion, complaints, judge, warning
from support.models import LAG, STATIC


class Plant:
    """A first-order process in continuous time, watched by the monitor."""

    def __init__(self, fitted=STATIC, gain=1.0, noise=0.1):
        self.lookahead = Lookahead(fitted, {"y": (None, 99)}, ["u"])
        self.pole = 0.9 if fitted is LAG else 0
        self.gain, self.noise, self.load, self.chance = gain, noise, 0, random.Random(0)
        self.u, self.y, self.now, self.tracking = 20, 20 * gain, 0, Tracking()

    def wait(self, seconds):
        steady = self.gain * self.u + self.load
        self.y = steady + (self.y - steady) * self.pole ** (seconds / 5)
        self.now += seconds

    def look(self, **options):
        self.measured = self.chance.gauss(self.y, self.noise)
        self.tracking, why = self.lookahead.tracker.observe(
            self.tracking, self.now, {"y": self.measured}, [self.u], **options
        )
        return why

    def step(self, move=0.0, before_s=0, after_s=5, **options):
        if before_s:
            self.wait(before_s)
        self.u += move
        self.wait(after_s)
        return self.look(**options)

    def complaints(self, moves, **timing):
        return [why for move in moves if (why := self.step(move, **timing))]


def swings(size, count):
    return [size * (-1) ** (index // 2) for index in range(count)]


@pytest.mark.parametrize(("fitted", "size"), [(STATIC, 2), (LAG, 20)])
@pytest.mark.parametrize(("gain", "word"), [(0.5, "less"), (1.6, "more")])
def test_a_wrong_gain_shows_within_ten_moves(fitted, size, gain, word):
    plant = Plant(fitted, gain)
    assert not plant.complaints([0] * 10)
    assert plant.complaints(swings(size, 10))[0] == f"y answers moves much {word} than the model predicts."


def test_moves_far_apart_still_add_up():
    assert Plant(gain=0.5).complaints([move for swing in swings(3, 10) for move in (swing, *[0] * 12)])


@pytest.mark.parametrize(("fitted", "size"), [(STATIC, 10), (LAG, 20)])
@pytest.mark.parametrize("gain", [0.8, 1.2])
def test_a_gain_inside_the_model_s_bound_is_no_mismatch(fitted, size, gain):
    assert not Plant(fitted, gain).complaints(swings(size, 300))


@pytest.mark.parametrize("feedback", [0.5, 1.0, 1.25, 1.5])
def test_a_controller_that_chases_noise_is_no_mismatch(feedback):
    plant = Plant(gain=1.15)
    plant.look()
    assert not any(plant.step(feedback * (23 - plant.measured)) for _ in range(2000))


def test_a_sensor_noisier_than_its_model_widens_the_band_and_is_no_mismatch():
    plant = Plant(noise=0.3)
    plant.look()
    assert not any(plant.step(20 - plant.measured) for _ in range(200))
    (line,) = plant.lookahead.forecast(plant.tracking, {"y": plant.measured}, [plant.u], [plant.u])
    assert line.upper[1] - line.expected[1] == pytest.approx(6 * 0.3, rel=0.3)


def test_neither_a_wrong_gain_nor_a_step_in_the_load_is_taken_for_noise():
    plant = Plant(gain=0.5, noise=0)
    plant.complaints([0, *swings(5, 4)])
    plant.load = 20
    plant.step()
    assert plant.tracking.suspicions[0].noise_factor < 1.1


def test_a_model_that_is_far_off_from_the_start_gets_no_move_before_it_trips():
    plant = Plant(gain=100, noise=0)
    for _ in range(5):
        assert not plant.step()
        held = plant.lookahead.restrain(plant.tracking, {"y": 2000}, [20], [30], [[(0, 100)]], [lambda x: (x, x)])
        assert held == (None, (), "y stands 1980 kPa above the model, which allows 30 kPa.", True)
    assert plant.step() == held.why_not


def test_a_load_that_changes_during_a_move_is_no_mismatch():
    plant = Plant()
    plant.complaints(swings(5, 8))
    plant.load = 20
    assert not plant.complaints(swings(5, 40))


def trips_after(*stretches):
    """Each stretch is a count of decisions, the answer that the model expects in each, and the error."""
    suspicion, output = Suspicion(), STATIC.outputs["y"]
    for count, move, error in stretches:
        for _ in range(count):
            suspicion = judge(suspicion, Sample(error, 0.06, move, True, False, 0, ()), output, 0.2, 50)
            if complaints("y", output, suspicion, 0):
                return True
    return False


def test_a_load_that_changes_while_a_slow_plant_answers_well_is_no_mismatch():
    good, poor = (10, 0.3, 0), (12, 0.3, -0.17)
    assert trips_after(poor)
    assert not trips_after(good, poor)


def test_a_good_start_excuses_neither_the_next_move_nor_a_lasting_fault():
    good, poor = (100, 0.3, 0), (12, 0.3, -0.17)
    assert trips_after(good, (1, 0, 0), poor)
    assert trips_after(good, (12, -0.3, 0.17))
    assert trips_after(good, poor, poor)


def test_a_load_that_the_filter_is_holding_off_a_limit_is_no_mismatch():
    plant = Plant(noise=0)
    plant.complaints([0] * 3)
    plant.load = 60
    assert not plant.complaints([0] * 20)


def test_a_plant_that_stays_far_from_the_model_is_noticed_without_a_move():
    plant = Plant(noise=0)
    plant.complaints([0] * 3)
    plant.load = -35
    assert not plant.complaints([0] * 4)
    assert plant.step() == "y stands 35 kPa below the model, which allows 30 kPa."


def test_a_spike_is_no_mismatch():
    plant = Plant()
    for plant.load in [0, 0, 90] * 10:
        assert not plant.step()


def test_the_error_is_measured_minus_predicted():
    plant = Plant(gain=0.5, noise=0)
    plant.step()
    assert plant.tracking.errors == ()
    plant.step(4)
    assert plant.tracking.errors == pytest.approx((-2,))


@pytest.mark.parametrize("before_s", [1, 2.5, 5, 9])
def test_an_approval_between_two_decisions_is_predicted_as_well_as_any_move(before_s):
    plant = Plant(LAG, noise=0)
    plant.complaints([0] * 6)
    for move in swings(20, 30):
        assert not plant.step(move, before_s)
        assert abs(plant.tracking.errors[0]) < 0.06


def test_moves_that_the_dcs_makes_between_samples_say_nothing_about_the_gain():
    assert not Plant(LAG).complaints(swings(20, 100), before_s=4, after_s=1, own_moves=False)
    assert Plant(LAG).complaints(swings(20, 100), before_s=4, after_s=1)


@pytest.mark.parametrize("after_s", [1, 600])
def test_after_a_gap_the_history_starts_afresh_and_the_evidence_stays(after_s):
    plant = Plant(LAG, gain=0.5)
    plant.complaints([0] * 6 + swings(20, 2))
    suspicions = plant.tracking.suspicions
    assert suspicions[0].too_weak > 0
    assert not plant.step(30, after_s=after_s)
    assert (plant.tracking.seen, plant.tracking.errors, plant.tracking.suspicions) == (1, (), suspicions)


def test_a_sample_that_is_not_finite_leaves_nothing_behind():
    plant = Plant()
    plant.complaints([0] * 3)
    tracking, why = plant.lookahead.tracker.observe(plant.tracking, 20, {"y": math.nan}, [20])
    assert (tracking.seen, tracking.bias, why) == (0, (), "")


def warned(plant):
    return warning(["y"], plant.tracking.suspicions)


@pytest.mark.parametrize("gain", [0.72, 1.28])
def test_a_drift_warns_before_it_trips_and_only_good_answers_take_that_back(gain):
    plant = Plant(gain=gain)
    assert not plant.complaints([0, *swings(5, 12), *[0] * 500])
    assert "y no longer answers moves as its model predicts" in warned(plant)
    plant.gain = 2 - gain
    for move in swings(5, 12):
        plant.step(move)
        assert warned(plant)
    plant.gain = 1
    plant.complaints(swings(5, 24))
    assert not warned(plant)


@pytest.mark.parametrize("gain", [0.9, 1.1])
def test_a_gain_well_inside_the_bound_gives_no_warning(gain):
    plant = Plant(gain=gain)
    assert not any(plant.step(move) or warned(plant) for move in swings(0.6, 500))


def test_during_a_step_test_the_band_widens_as_far_as_the_monitor_gives_way_and_then_both_close():
    def doubt():
        (line,) = plant.lookahead.forecast(plant.tracking, {"y": plant.measured}, [plant.u], [plant.u + 10])
        return (line.upper[-1] - line.expected[-1] - 0.6) / 10

    plant = Plant(gain=0.5)
    assert not plant.complaints([0, *swings(5, 20)], testing=True)
    assert doubt() == pytest.approx(0.9, abs=0.05)
    plant.complaints([0] * 6)
    assert doubt() == pytest.approx(0.2, abs=0.05)
    assert plant.complaints(swings(5, 10))
    assert Plant(gain=2.3).complaints(swings(5, 10), testing=True)
