import numpy as np
import pytest
from scipy import signal

from plantgate.core.constraints.dynamics import Dynamics
from plantgate.core.constraints.simulation import Simulation
from support.models import LAG, LEVEL, model, of_paths, output


def run(plants, inputs, loads=None, steps=40):
    return np.array([plants.step(inputs, loads) for _ in range(steps)])


@pytest.mark.parametrize(
    ("path", "top", "bottom"),
    [
        ({"lags_s": [5]}, [1], [5, 1]),
        ({"lags_s": [5, 5]}, [1], [25, 10, 1]),
        ({"lags_s": [8, 2], "lead_s": -3}, [-3, 1], [16, 10, 1]),
        ({"lags_s": [4], "damping": 0.3, "lead_s": 2}, [2, 1], [16, 2.4, 1]),
        ({"integrates": True}, [1], [1, 0]),
        ({"integrates": True, "lags_s": [8, 2], "lead_s": 1}, [1, 1], [16, 10, 1, 0]),
    ],
)
@pytest.mark.parametrize("period_s", [0.5, 3])
def test_a_path_steps_like_its_transfer_function_at_any_period(path, top, bottom, period_s):
    dynamics = Dynamics(of_paths({"u": {"gain": 2, "dead_time_s": 6} | path}), period_s=period_s)
    _, expected = signal.step((top, bottom), T=np.arange(41) * period_s)
    expected = np.append(np.zeros(round(6 / period_s)), expected)[1:41]
    assert run(Simulation(dynamics), [51])[:, 0, 0] == pytest.approx(50 + 2 * expected, abs=1e-6)


def test_a_lead_with_one_lag_passes_part_of_a_step_at_once_and_keeps_the_gain():
    dynamics = Dynamics(of_paths({"u": {"gain": 2, "lags_s": [10], "lead_s": 5}}), period_s=3)
    _, expected = signal.step(([5, 1], [10, 1]), T=np.arange(41) * 3)
    assert run(Simulation(dynamics), [51])[:, 0, 0] == pytest.approx(50 + 2 * expected[1:], abs=1e-6)


def test_each_member_has_its_own_gain_and_dead_time():
    dynamics = Dynamics(of_paths({"u": {"gain": 2, "dead_time_s": 1}}))
    plants = Simulation(dynamics, [40], batch=3, gain_factor=[1, 0.5, 1], dead_time_s=[0, 2, 1.25])
    assert plants.outputs[:, 0] == pytest.approx([30, 30, 30])
    assert pytest.approx(np.array([[38, 38, 38], [30, 30, 34], [30, 36, 38]])) == run(plants, [44], steps=3)[..., 0].T


def test_bounds_are_factors_of_the_gain_whatever_its_sign():
    path = {"gain": -2, "gain_bounds": [-3, -1.5], "dead_time_s": 4, "dead_time_bounds_s": [3, 6]}
    dynamics = Dynamics(of_paths({"u": path, "v": {"gain": 1}}))
    assert dynamics.gain_factor_bounds[:, 0].T.tolist() == [[0.75, 1.5], [0.8, 1.2]]
    assert dynamics.dead_time_bounds_s[:, 0].T.tolist() == [[3, 6], [0, 0]]


def test_a_bent_gain_goes_on_straight_beyond_the_test():
    dynamics = Dynamics(of_paths({"u": {"gain": 1, "bend": [0.01]}}, covered=(40, 60)))
    assert [dynamics.rest([u]).outputs[0] for u in (55, 60, 70)] == pytest.approx([55.25, 61, 73])


def test_an_integrator_rests_where_its_flows_balance():
    dynamics = Dynamics(LEVEL)
    assert np.concatenate(dynamics.rest(loads=[72])) == pytest.approx([72, 72, 50])
    plants = Simulation(dynamics, loads=[[72], [30]], batch=2)
    assert run(plants, [[72], [40]], steps=10)[-1, :, 0] == pytest.approx([50, 48])


def test_format_1_follows_the_equation_in_its_file():
    curved = {"delay": 1, "coefficients": [[0.3, 0.01], [0.2]]}
    outputs = {"a": output({"u": curved}, {"a": [0.5, 0.1], "b": [0.2]}, constant=1), "b": output({"v": 2, "u": -1})}
    plants = Simulation(Dynamics(model(outputs), ["v", "u"]), [3, 2])
    a, b, u = [(1 + 0.8 + 0.64 + 0.4) / 0.4] * 2, [4], [2, 2]
    for _ in range(6):
        u.append(7)
        a.append(1 + 0.5 * a[-1] + 0.1 * a[-2] + 0.2 * b[-1] + 0.3 * u[-2] + 0.01 * u[-2] ** 2 + 0.2 * u[-3])
        b.append(2 * 4 - 7)
    assert run(plants, [4, 7], steps=6)[:, 0] == pytest.approx(np.transpose([a[-6:], b[-6:]]))


LATE = {"u": {"gain": 2, "bend": [0.01], "lags_s": [5, 2], "dead_time_s": 3.5}, "d": {"gain": -1, "dead_time_s": 1}}


@pytest.mark.parametrize("fitted", [LAG, LEVEL, of_paths(LATE, loads=["d"]), of_paths({"u": {"gain": 1}})])
def test_the_linear_form_follows_the_simulation_near_its_point(fitted):
    dynamics = Dynamics(fitted)
    point = dynamics.rest([60], [60] * len(fitted.loads))
    a, b, e, c = dynamics.linear(point)
    plants, x, chance = Simulation(dynamics, point.inputs, point.loads), np.zeros(len(a)), np.random.default_rng(0)
    for _ in range(30):
        u, d = chance.normal(0, 1e-3, 1), chance.normal(0, 1e-3, len(fitted.loads))
        x = a @ x + b @ u + e @ d
        assert plants.step(point.inputs + u, point.loads + d)[0] - point.outputs == pytest.approx(c @ x, abs=1e-6)


def test_a_measurement_that_nothing_moves_stays_at_rest():
    model = of_paths({"u": {"gain": 2}})
    (moved,) = model.outputs.values()
    both = model.model_copy(update={"outputs": {"y": moved, "still": moved.model_copy(update={"paths": {}})}})
    assert run(Simulation(Dynamics(both)), [51])[-1, 0].tolist() == pytest.approx([52, 50])
