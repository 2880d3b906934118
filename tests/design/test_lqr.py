import re
from functools import cache

import numpy as np
import pytest
from scipy.linalg import solve_discrete_are
from typer.testing import CliRunner

from plantgate.cli.main import app
from plantgate.core.constraints.dynamics import Dynamics
from plantgate.core.constraints.simulation import Simulation
from plantgate.design.identify.fit import identify
from plantgate.design.identify.recording import Recording, Timing
from plantgate.design.lqr import lqr_policy
from plantgate.service.site_file import load_site
from plantgate_common.problems import ProblemError
from plantgate_policies.policy import Question
from plantgate_policies.saving import build_policy
from support.heated_tank import MODEL, SITE, write_site
from support.models import STATIC, model, of_paths, output

A = np.array([[0.9, 0.0, 0.15], [0.05, 0.85, 0.0], [0.0, 0.1, 0.7]])
B = np.array([[0.4, 0.05], [0.0, 0.3], [0.1, 0.2]])
STATES, INPUTS = ("a", "b", "c"), ("u", "v")


@cache
def identified(seed):
    """From 1,000 samples of steps, with noise in the process and on every sensor."""
    chance = np.random.default_rng(seed)
    setpoints, states = np.repeat(chance.uniform(-1, 1, (200, 2)), 5, axis=0), [np.zeros(3)]
    for setpoint in setpoints:
        states.append(A @ states[-1] + B @ setpoint + chance.normal(0, 0.02, 3))
    measured = chance.normal(states[1:], 0.05)
    return identify(Recording("", INPUTS, STATES, 5.0 * np.arange(1000), setpoints, measured, Timing.BEFORE)).model


def cost_ratio(seed, move_weight):
    """What a step in each target costs on the true plant, over the least that any controller could pay."""
    fitted = identified(seed)
    policy = build_policy(lqr_policy(fitted, {"a": "a_target", "b": "b_target"}, move_weight))
    q = np.diag([np.ptp(fitted.outputs[name].range) ** -2 for name in "ab"])
    r = move_weight * np.diag([np.ptp(fitted.inputs[name].range) ** -2 for name in INPUTS])
    paid = 0
    for target in np.eye(2):
        x, u, samples = np.zeros(3), np.zeros(2), []
        for _ in range(120):
            samples.append(dict(zip((*STATES, *INPUTS, "a_target", "b_target"), (*x, *u, *target), strict=True)))
            move = np.array(policy.ask([Question([samples[0]] * policy.history + samples)])[0].actions)
            paid += (x[:2] - target) @ q @ (x[:2] - target) + move @ r @ move
            u = u + move
            x = A @ x + B @ u
        assert x[:2] == pytest.approx(target, abs=1e-3)

    # The optimum, in other coordinates than the design's: the distance of (x, u) from its final value.
    a, b = np.block([[A, B], [np.zeros((2, 3)), np.eye(2)]]), np.vstack([B, np.eye(2)])
    least = solve_discrete_are(a, b, np.pad(q, (0, 3)), r)
    steady = np.linalg.solve(np.eye(3) - A, B)
    finals = np.vstack([steady, np.eye(2)]) @ np.linalg.inv(steady[:2])
    return paid / np.trace(finals.T @ least @ finals)


@pytest.mark.parametrize(("seed", "move_weight"), [(0, 1), (0, 0.1), (0, 10)])
@pytest.mark.long
def test_the_gain_from_identified_data_costs_within_5_percent_of_the_optimum(seed, move_weight):
    assert 1 <= cost_ratio(seed, move_weight) < 1.05


def test_a_static_process_gets_an_integral_controller():
    document = lqr_policy(STATIC, {})
    assert document["observations"] == [{"name": "y_error", "input": "y", "minus": "y_target", "unit": "kPa"}]
    assert document["gain"] == [[pytest.approx((5**0.5 - 1) / 2, abs=1e-5)]]


def test_a_dead_time_is_met_by_remembering_the_moves_on_their_way():
    policy = build_policy(lqr_policy(model({"y": output({"u": {"delay": 3, "coefficients": [[1]]}})}), {}))
    samples = [{"y": 0, "u": 0, "y_target": 1}] * 5
    for _ in range(20):
        (move,) = policy.ask([Question(samples)])[0].actions
        samples.append({"y": samples[-3]["u"], "u": samples[-1]["u"] + move, "y_target": 1})
    assert samples[-1]["y"] == pytest.approx(1, abs=1e-3)
    assert max(sample["y"] for sample in samples) < 1.001


@pytest.mark.parametrize(
    ("outputs", "targets", "message"),
    [
        ({"y": output({"u": 1})}, {"z": "t"}, "z: is not a measurement of the model"),
        ({"y": output({"u": 1}), "z": output({"u": 2})}, {}, "cannot hold 2 measurements on target"),
        ({"y": output({"u": 1, "v": 1}), "z": output({"u": 2, "v": 2})}, {}, "cannot move them independently"),
    ],
)
def test_targets_that_cannot_be_held_are_refused(outputs, targets, message):
    with pytest.raises(ProblemError, match=message):
        lqr_policy(model(outputs), targets)


@pytest.mark.parametrize(
    "path",
    [
        {"gain": 0.8, "lags_s": [5], "dead_time_s": 8.5},
        {"gain": -0.02, "integrates": True, "lags_s": [3]},
        {"gain": 2, "lags_s": [6], "damping": 0.4},
        {"gain": 2},
    ],
)
def test_a_model_of_paths_is_held_on_target_against_a_load_that_its_sensor_misses(path):
    fitted = of_paths({"u": path, "d": path | {"gain": 0.01}}, loads=["d"])
    policy, plant = build_policy(lqr_policy(fitted, {})), Simulation(Dynamics(fitted))
    samples = [{"y": 50, "u": 50, "d": 50, "y_target": 55}] * policy.history
    for _ in range(300):
        u = samples[-1]["u"] + policy.ask([Question(samples)])[0].actions[0]
        samples.append({"y": plant.step([u], [60])[0, 0], "u": u, "d": 50, "y_target": 55})
    assert samples[-1]["y"] == pytest.approx(55, abs=1e-3)


def run(document, plant, decisions, load=50):
    """The errors after a step of 10 in the target, or else one in the load."""
    policy, start = build_policy(document), plant.outputs[0, 0]
    target, errors = start + 10 * (load == 50), []
    samples = [{"y": start, "u": 50, "d": 50, "y_target": target}] * policy.history
    for _ in range(decisions):
        samples[-1] = samples[-1] | {"d": load}
        u = samples[-1]["u"] + policy.ask([Question(samples)])[0].actions[0]
        samples.append(samples[-1] | {"y": plant.step([u], None if load == 50 else [load])[0, 0], "u": u})
        errors.append(samples[-1]["y"] - target)
    return np.array(errors)


@pytest.mark.parametrize(("gain", "dead_time_s"), [(1, 30), (1.25, 30), (1.25, 50)])
@pytest.mark.parametrize(
    "fitted",
    [
        of_paths({"u": {"gain": 0.8, "lags_s": [5], "dead_time_s": 40}}, period_s=5),
        model({"y": output({"u": {"delay": 8, "coefficients": [[0.5]]}}, {"y": [0.37]})}),
    ],
)
def test_it_settles_when_a_dead_time_of_8_periods_is_really_6_or_10(fitted, gain, dead_time_s):
    document = lqr_policy(fitted, {})
    plant = Simulation(Dynamics(fitted), gain_factor=gain, dead_time_s=dead_time_s)
    assert np.abs(run(document, plant, 300)[-50:]).max() < 0.01
    assert "raised from 1 for the model's uncertainty" in document["origin"]


def test_the_stated_gain_margin_is_where_the_loop_turns_unstable():
    fitted = of_paths({"u": {"gain": 1, "lags_s": [10, 3], "dead_time_s": 4}})
    document = lqr_policy(fitted, {})
    margin = float(re.search(r"up to ([\d.]+) times", document["origin"])[1])
    below, above = (run(document, Simulation(Dynamics(fitted), gain_factor=k * margin), 400) for k in (0.9, 1.15))
    assert np.abs(below[-50:]).max() < 1 < np.abs(above[-50:]).max()


def test_a_measured_load_is_met_before_it_shows_and_is_never_moved():
    fitted = of_paths({"u": {"gain": 1, "lags_s": [8]}, "d": {"gain": 1, "lags_s": [8], "dead_time_s": 5}}, loads=["d"])
    document = lqr_policy(fitted, {})
    blind = lqr_policy(of_paths({"u": {"gain": 1, "lags_s": [8]}}), {})
    fed, unfed = (np.abs(run(each, Simulation(Dynamics(fitted)), 80, load=60)).sum() for each in (document, blind))
    assert [action["output"] for action in document["actions"]] == ["u"]
    assert fed < 0.5 * unfed


def test_a_model_with_no_units_gives_a_policy_that_fits_the_named_site(tmp_path):
    site = write_site(tmp_path, SITE.replace('policy = "pi"', 'policy = "lqr"'))
    (tmp_path / "model.toml").write_text(re.sub(r'unit = ".*?"', 'unit = ""', MODEL))
    words = [tmp_path / "model.toml", "--site", site, "--out", tmp_path / "lqr"]
    CliRunner().invoke(app, ["policy", "lqr", *map(str, words)], catch_exceptions=False)
    manifest = load_site(site).policies["heater"].manifest
    assert (manifest.interval_s, manifest.observations[-1].minus, manifest.actions[0].unit) == (5, "wanted", "%")
