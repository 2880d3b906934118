"""The filter on models with loads, integrators and dead times, each against its own simulation."""

import numpy as np
import pytest

from plantgate.core.constraints.dynamics import Dynamics
from plantgate.core.constraints.lookahead import Lookahead, Reach, Tracking
from plantgate.core.constraints.simulation import Simulation
from support.models import LEVEL, of_paths

LATE = of_paths(
    {
        "u": {"gain": 0.8, "bend": [0.004], "lags_s": [5, 2], "dead_time_s": 30.5},
        "d": {"gain": 0.5, "lags_s": [8], "dead_time_s": 40},
    },
    loads=["d"],
)


class Loop:
    def __init__(self, fitted, limit, max_move=10, plant=None, gain=1.0, noise=0.0, plans=True):
        reaches = [Reach((0, 100), max_move)] * plans
        self.lookahead = Lookahead(fitted, {"y": (None, limit)}, ["u"], reaches=reaches)
        self.plant = Simulation(Dynamics(plant or fitted), gain_factor=gain)
        self.u, self.load, self.now, self.tracking = 50.0, 50.0, 0, Tracking()
        self.max_move, self.noise, self.chance, self.true = max_move, noise, np.random.default_rng(0), []

    def decide(self, move=0.0):
        """The reason for a trip, or nothing."""
        self.true.append(self.plant.outputs[0, 0])
        self.measured = {"y": self.chance.normal(self.true[-1], self.noise), "d": self.load}
        self.tracking, why = self.lookahead.tracker.observe(self.tracking, self.now, self.measured, [self.u])
        low, high = max(self.u - self.max_move, 0), min(self.u + self.max_move, 100)
        wanted = [min(max(self.u + move, low), high)]
        safe = self.lookahead.restrain(
            self.tracking, self.measured, [self.u], wanted, [[(low, high)]], [lambda x: (x, x)]
        )
        self.before, (self.u,) = self.u, safe.values or [self.u]
        self.plant.step([self.u], [self.load])
        self.now += 1
        return why or safe.why_not

    def trips(self, moves):
        return [why for move in moves if (why := self.decide(move))]


# A load is taken to have changed half way between two readings, and this one changes just at the second.
@pytest.mark.parametrize(("loads", "within"), [([50, 50, 50], 1e-9), ([50, 60, 45], 0.5)])
def test_the_forecast_is_what_the_model_goes_on_to_do(loads, within):
    loop = Loop(LATE, 999)
    for loop.load in np.repeat(loads, 15):
        loop.decide(loop.chance.uniform(-3, 3))
    (line,) = loop.lookahead.forecast(loop.tracking, loop.measured, [loop.before], [loop.u])
    later = [loop.plant.step([loop.u])[0, 0] for _ in line.expected[2:]]
    assert line.expected[2:] == pytest.approx(later, abs=within)


@pytest.mark.parametrize("gain", [0.85, 1.15])
def test_a_long_dead_time_is_guarded_from_the_first_sample(gain):
    loop = Loop(LATE, 70, gain=gain, noise=0.1)
    assert not loop.trips([10] * 250)
    assert 67 < max(loop.true) < 70


def test_a_measured_load_is_met_before_it_shows():
    loop = Loop(LATE, 55, max_move=30)
    loop.decide()
    loop.load = 80
    assert not loop.trips([0] * 150)
    assert max(loop.true) < 55


def test_moves_that_fight_a_step_in_a_measured_load_say_nothing_about_the_gain():
    paths = {"u": {"gain": 1, "lags_s": [3]}, "d": {"gain": 1, "lags_s": [3]}}
    loop = Loop(of_paths(paths, loads=["d"]), 60, max_move=4, gain=[[1, 1.7]])
    loop.trips([0] * 5)
    loop.load = 70
    assert not loop.trips([0] * 40)
    assert loop.true[-1] < 60


def test_a_steady_loop_keeps_little_of_its_history():
    loop = Loop(LATE, 70)
    loop.trips([5] + [0] * 60)
    assert len(loop.tracking.history) == 2


def test_a_level_is_held_by_a_valve_beyond_its_tested_range():
    loop = Loop(of_paths(LEVEL.outputs["y"].paths, loads=["d"], covered=(30, 70)), 80, noise=0.1)
    loop.load = 85
    assert not loop.trips([0] * 400)
    assert (max(loop.true) < 80, loop.u) == (True, pytest.approx(85, abs=2))


def test_a_crossing_that_several_moves_prevent_is_no_trip():
    planning, holding = Loop(LEVEL, 60, max_move=1), Loop(LEVEL, 60, max_move=1, plans=False)
    planning.load = holding.load = 75
    assert "whichever allowed move" in holding.decide()
    assert not planning.trips([0] * 200)
    assert max(planning.true) < 60


def test_a_crossing_that_no_plan_prevents_trips_at_once():
    loop = Loop(LEVEL, 60, max_move=0.1)
    loop.load = 90
    assert "whichever allowed move" in loop.decide()


def test_room_is_left_for_the_step_that_the_model_states_and_then_for_a_larger_one_that_came():
    def gap(loop):
        assert not loop.trips([-10] * 250)
        return 80 - loop.true[-1]

    stepping = LEVEL.model_copy(update={"loads": {"d": LEVEL.loads["d"].model_copy(update={"step": 10})}})
    assert gap(Loop(LEVEL, 80, max_move=2)) < 1
    loop = Loop(stepping, 80, max_move=2)
    assert 1.2 < gap(loop) < 2
    loop.load = 20
    loop.decide()
    loop.load = 50
    assert gap(loop) == pytest.approx(0.72 * 23 - 0.032 * 23 * 22 / 2 + 0.6, abs=0.1)  # the 23rd move turns it round
    loop.load = 80
    assert (gap(loop) > 0, max(loop.true) < 80) == (True, True)


@pytest.mark.parametrize(("step", "gap"), [(10, 1.2 * 5), (12, 1.2 * 12), (50, 25)])
def test_a_step_ends_inside_the_tested_range_unless_it_is_wider_and_the_room_for_it_is_capped(step, gap):
    fitted = of_paths({"u": {"gain": 1}, "d": {"gain": 1}}, loads=["d"])
    load = fitted.loads["d"].model_copy(update={"range": (45, 55), "step": step})
    loop = Loop(fitted.model_copy(update={"loads": {"d": load}}), 80, max_move=100)
    assert not loop.trips([10] * 12)
    assert 80 - loop.true[-1] == pytest.approx(gap + 0.6, abs=0.05)


def test_a_load_that_nobody_measures_is_learnt_in_a_few_decisions():
    loop = Loop(of_paths({"u": LEVEL.outputs["y"].paths["u"]}), 60, plant=LEVEL, noise=0.1)
    loop.trips([0] * 10)
    loop.load = 90
    assert not loop.trips([0] * 200)
    assert max(loop.true) < 60


@pytest.mark.parametrize(("gain", "trips"), [(0.4, True), (0.85, False), (1.15, False)])
def test_a_wrong_gain_shows_through_a_dead_time(gain, trips):
    moves = [move for step in (10, -10) * 6 for move in (step, *[0] * 24)]
    assert bool(Loop(LATE, 999, gain=gain, noise=0.1).trips(moves)) == trips


def slow_loop(seed, gain, target, unmeasured=lambda _: 0):
    """A PI on a plant whose answer to a move, from one decision to the next, is hardly larger than its noise."""
    path = {"gain": 1, "lags_s": [30], "dead_time_s": 2}
    loop = Loop(of_paths({"u": path}), 60, 5, of_paths({"u": path, "d": path}, loads=["d"]), [[gain, 1]], noise=0.1)
    loop.chance, error = np.random.default_rng(seed), 0
    why = loop.trips([0] * 30)
    while not why and loop.now < 150:
        last, error, loop.load = error, target - loop.measured["y"], 50 + unmeasured(loop.now - 30)
        why = loop.decide(error - last + error / 30)
    return why, max(loop.true)


@pytest.mark.parametrize("seed", range(5))
def test_a_slow_plant_with_a_reversed_gain_trips_well_before_its_limit(seed):
    why, highest = slow_loop(seed, -1, 46)
    assert why == "y answers moves in the opposite direction to the model."
    assert highest < 56


@pytest.mark.parametrize("unmeasured", [lambda _: 6, lambda at: min(at / 10, 8)], ids=["step", "ramp"])
@pytest.mark.parametrize("seed", range(3))
def test_a_load_that_outruns_the_moves_against_it_is_no_reversed_gain(seed, unmeasured):
    assert not slow_loop(seed, 0.85, 50, unmeasured)[0]
