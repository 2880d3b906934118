import runpy
from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

from plantgate.core.constraints.dynamics import Dynamics
from plantgate.design.identify.fit import identify
from plantgate.design.identify.recording import Recording, Timing
from plantgate.design.identify.report import summary
from plantgate_common.problems import ProblemError
from plantgate_sim.pump import noise_kpa, steady_pressure_kpa
from support.machine import ROOT


@pytest.fixture
def chance():
    return np.random.default_rng(0)


def steps(chance, count=800, stands_for=4):
    return np.repeat(chance.uniform(15, 60, count // stands_for + 1), stands_for)[:count]


def pressures(chance, speeds):
    true = np.array([steady_pressure_kpa(speed) for speed in speeds])
    return chance.normal(true, [noise_kpa(value) for value in true])


def recording(setpoints, measured, times_s=None, timing=None):
    setpoints, measured = np.array(setpoints, float, ndmin=2).T, np.array(measured, float, ndmin=2).T
    times_s = 5.0 * np.arange(len(measured)) if times_s is None else times_s
    inputs, outputs = ("u", "v")[: setpoints.shape[1]], ("y", "z")[: measured.shape[1]]
    return Recording("steps.csv", inputs, outputs, times_s, setpoints, measured, timing)


def assert_is_the_pump(model):
    output = model.outputs["y"]
    assert (model.period_s, output.paths["u"].lags_s, output.paths["u"].dead_time_s) == (5, (), 0)
    for speed in (20, 40, 58):
        assert Dynamics(model).rest([speed]).outputs[0] == pytest.approx(steady_pressure_kpa(speed), abs=0.2)
    assert output.noise_at(38) == pytest.approx(noise_kpa(38), rel=0.2)
    assert output.gain_error == 0.2


@pytest.mark.parametrize(("rows_late", "timing"), [(0, Timing.BEFORE), (1, Timing.AFTER)])
def test_the_pump_is_found_whichever_row_holds_the_answer_to_a_move(chance, rows_late, timing):
    speeds = steps(chance)
    found = identify(recording(speeds, np.roll(pressures(chance, speeds), rows_late)))
    assert found.samples.timing is timing
    assert_is_the_pump(found.model)
    assert found.model.inputs["u"].range == pytest.approx((speeds.min(), speeds.max()))


def test_data_without_noise_is_no_promise_of_a_perfect_sensor(chance):
    speeds = steps(chance, 200)
    found = identify(recording(speeds, [steady_pressure_kpa(speed) for speed in speeds]))
    assert found.model.outputs["y"].noise == pytest.approx((0.4, 0.4), rel=0.05)
    assert "1% of its range is assumed" in summary(found)[-1]


def test_a_controller_s_answer_is_not_taken_for_the_process_s(chance):
    speeds, measured = [40.0], []
    for target in np.repeat(chance.uniform(5, 38, 80), 10):
        measured.append(pressures(chance, speeds[-1:])[0])
        speeds.append(np.clip(speeds[-1] + 0.6 * (target - measured[-1]), 15, 60))
    assert_is_the_pump(identify(recording(speeds[1:], measured)).model)


def test_gaps_bad_cells_and_uneven_times_do_not_change_the_model(chance):
    speeds = steps(chance, 1200)
    measured, times_s = pressures(chance, speeds), np.cumsum(chance.uniform(4, 6, 1200))
    measured[chance.random(1200) < 0.03] = speeds[chance.random(1200) < 0.03] = np.nan
    kept = (np.arange(1200) % 300 < 260) & (chance.random(1200) > 0.03)
    assert_is_the_pump(identify(recording(speeds[kept], measured[kept], times_s[kept])).model)


def test_faster_data_gives_a_model_at_the_loop_s_period(chance):
    u = steps(chance, 1000, stands_for=23)
    y = lfilter([1 - np.exp(-0.25)], [1, -np.exp(-0.25)], u) + chance.normal(0, 0.3, 1000)
    model = identify(recording(u, y, np.arange(1000.0)), period_s=5).model
    assert (model.period_s, model.outputs["y"].paths["u"].lags_s) == (5, pytest.approx([4], rel=0.03))


def test_each_path_has_its_own_shape_and_dead_time(chance):
    u, v = steps(chance, 1000, 17), steps(chance, 1000, 23)
    y = lfilter([0.3], [1, -1.5, 0.7], np.roll(u, 3)) - lfilter([0.2], [1, -0.8], v) + chance.normal(0, 0.2, 1000)
    z = 0.5 * np.roll(u, 6) + chance.normal(0, 0.2, 1000)
    y, z = identify(recording([u[30:], v[30:]], [y[30:], z[30:]], timing=Timing.BEFORE)).model.outputs.values()
    assert [path.gain for path in (*y.paths.values(), *z.paths.values())] == pytest.approx([1.5, -1, 0.5], rel=0.01)
    assert y.paths["u"].damping == pytest.approx(0.37, abs=0.03)
    assert y.paths["v"].lags_s == pytest.approx([-5 / np.log(0.8)], rel=0.02)
    assert (list(z.paths), z.paths["u"].lags_s, z.paths["u"].dead_time_s) == (["u"], (), 30)


def test_one_step_is_enough(chance):
    u = np.repeat([30.0, 40.0], [20, 80])
    y = 7 + lfilter([0.2], [1, -0.9], np.append(np.zeros(4), u - 30)[:100]) + chance.normal(0, 0.3, 100)
    path = identify(recording(u, y, timing=Timing.BEFORE)).model.outputs["y"].paths["u"]
    assert path.gain_bounds[0] < 2 < path.gain_bounds[1] < 2.2
    assert 5 < path.dead_time_bounds_s[0] < 20 < path.dead_time_bounds_s[1]


def test_a_response_that_starts_the_wrong_way_is_found(chance):
    u = steps(chance, 600, 40)
    y = lfilter([0.2], [1, -0.9], u) - lfilter([0.5], [1, -0.5], u) + chance.normal(0, 0.3, 600)
    path = identify(recording(u, y, timing=Timing.BEFORE)).model.outputs["y"].paths["u"]
    assert (path.gain, path.lead_s < 0) == (pytest.approx(1, abs=0.03), True)


def test_spikes_and_a_gap_in_which_the_plant_moved_do_not_bend_the_fit(chance):
    u = steps(chance, 1200, 50)
    y = lfilter([0.05], [1, -0.95], u) + chance.normal(0, 0.3, 1200)
    y[100::150] += 25
    kept = (np.arange(1200) < 420) | (np.arange(1200) > 680)
    output = identify(recording(u[kept], y[kept], 5.0 * np.flatnonzero(kept))).model.outputs["y"]
    assert (output.paths["u"].gain, *output.noise) == (pytest.approx(1, abs=0.02), *[pytest.approx(0.3, abs=0.1)] * 2)


@pytest.mark.parametrize("seed", range(8))
def test_the_bounds_hold_the_truth_of_each_kind_of_random_plant(seed):
    assert runpy.run_path(str(ROOT / "benchmarks/identify.py"))["judged"](seed)[1] == "inside"


def test_a_straight_line_through_a_curve_pays_with_wider_bounds(chance):
    speeds = steps(chance, stands_for=1)
    output = identify(recording(speeds, pressures(chance, speeds), timing=Timing.BEFORE), degree=1).model.outputs["y"]
    assert output.gain_error > 0.2
    assert output.noise_at(38) > 2 * noise_kpa(38)


def test_a_test_that_repeats_itself_does_not_pass_for_a_dead_time(chance):
    speeds = np.tile(np.repeat([20, 50, 35, 60, 15], 2), 60)
    assert_is_the_pump(identify(recording(speeds, pressures(chance, speeds), timing=Timing.BEFORE)).model)


def test_perfect_data_still_leaves_a_margin(chance):
    speeds = steps(chance)
    output = identify(recording(speeds, 2 * speeds + 1)).model.outputs["y"]
    assert (output.rest, output.paths["u"].gain) == pytest.approx((speeds.min() + speeds.max() + 1, 2))
    assert min(output.noise) > 0.1


@pytest.mark.parametrize("rows", [[(10, 1, 3), (18, 3, 3), (12, 2, 2)], [(6, 2, -4), (8, 3, -7), (10, 4, -12)]])
def test_three_points_that_fit_perfectly_are_refused(rows):
    y, u, v = np.transpose(rows)
    with pytest.raises(ProblemError, match="3 rows cannot identify a model"):
        identify(recording([u, v], y))


def test_data_that_cannot_identify_the_model_is_refused_with_the_reason(chance):
    u, v, noise = steps(chance), steps(chance), chance.normal(0, 0.3, 800)
    flat, two_levels = np.full(800, 40), np.where(u > 40, 50, 30)
    runaway = lfilter([0.01], [1, -1.008], u - u.mean() + noise)
    wave = 40 + 20 * np.sin(np.arange(800) * 0.4)
    cases = [
        (recording(flat, noise), {}, "u: never moves from 40"),
        (recording(u, flat), {}, "y: stands at 40 throughout"),
        (recording(two_levels, two_levels + noise), {"degree": 2}, "only 2 distinct values"),
        (recording([u, 2 * u + noise], u + noise), {}, "u, v: these move together"),
        (recording(u, noise), {}, "y: shows no response to u"),
        (recording([u, v], u + noise), {}, "v: has no visible effect"),
        (recording(u, np.full(800, np.nan)), {}, "y: has fewer than two Good values"),
        (recording(u, np.where(np.arange(800) < 30, u, np.nan)), {}, "y: only 30 of the 800 rows can be used"),
        (recording(wave, wave + noise), {}, "u: follows a ramp or a single wave"),
        (recording(u, np.sin(u) * 12 + u / 2), {"degree": 1}, "y: the best fit misses"),
        (replace(recording(u[:400], runaway[:400]), timing=Timing.BEFORE), {}, "unstable"),
    ]
    for data, options, message in cases:
        with pytest.raises(ProblemError, match=message):
            identify(data, **options)
