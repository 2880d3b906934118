import numpy as np
import pytest
from scipy.integrate import solve_ivp

from plantgate_sim.plants import TWINS
from plantgate_sim.step_test import PLANS, step_test


def solved(slopes, start, duration):
    return solve_ivp(lambda _, x: slopes(*x), (0, duration), start, "LSODA", dense_output=True, rtol=1e-9, atol=1e-11)


def reactor_slopes(coolant, feed):
    def slopes(ca, t):
        r = 7.2e10 * np.exp(-8750 / t) * ca
        return [1 - ca - r, feed - t + 5e4 / 239 * r + 5e4 / 23900 * (coolant - t)]

    return slopes


def test_the_reactor_follows_its_equations():
    twin = TWINS["reactor"](noise=False)
    start = list(twin.true_values().values())[:2]
    assert start == [pytest.approx(0.877, abs=5e-4), pytest.approx(324.5, abs=0.05)]
    exact = solved(reactor_slopes(296, 352), start, 5).sol
    twin.set_loads({"feed_temperature": 352})
    for step in range(1, 11):
        values, (ca, t) = twin.step({"coolant": 296}), exact(step * 26 / 60)
        assert (values["concentration"], values["temperature"]) == (
            pytest.approx(ca, abs=3e-5),
            pytest.approx(t, abs=0.01),
        )


@pytest.mark.parametrize(("coolant", "low", "high"), [(300, 455, 475), (295, 320, 329)])
def test_a_hot_feed_ignites_the_reactor_unless_it_is_cooled(coolant, low, high):
    twin = TWINS["reactor"](noise=False)
    twin.set_loads({"feed_temperature": 358})
    assert low < max(twin.step({"coolant": coolant}, 0.5)["temperature"] for _ in range(1200)) < high


def test_the_heaters_follow_their_equations():
    def slopes(h1, h2, t1, t2):
        across = (h1 - h2) / 100
        heaters = [200 * 70 / 5720 + (21 - h1) / 20 - across, 100 * 20 / 5720 + (21 - h2) / 20 + across]
        return [*heaters, (h1 - t1) / 140, (h2 - t2) / 140]

    twin, exact = TWINS["heaters"]({"heater1": 0, "heater2": 0}, noise=False), solved(slopes, [21] * 4, 300).sol
    for step in range(1, 11):
        assert list(twin.step({"heater1": 70, "heater2": 20}, 30).values()) == pytest.approx(exact(30 * step)[2:])


def test_the_heaters_sensors_read_in_steps():
    steps = TWINS["heaters"]().measure()["temperature1"] / 0.3223
    assert steps == pytest.approx(round(steps))


def test_the_level_integrates_and_stops_at_the_rim():
    twin = TWINS["level"](noise=False)
    twin.set_loads({"inflow": 72})
    assert twin.step({}, 10) == {"level": pytest.approx(54.4), "inflow": 72}
    assert twin.step({}, 1000)["level"] == 100


@pytest.mark.parametrize(("settings", "late_s"), [({}, 30), ({"dead_time": 0.77}, 23.1), ({"delay_s": 4.5}, 34.5)])
def test_dead_time_is_exact_whatever_the_step(settings, late_s):
    twin = TWINS["dead-time"](noise=False, gain=1.25, **settings)
    for time_s in range(7, 70, 7):
        expected = 60 + 10 * (1 - np.exp(-max(0, time_s - late_s) / 5))
        assert twin.step({"valve": 60}, 7)["temperature"] == pytest.approx(expected)


def test_the_column_has_wood_and_berrys_paths():
    twin = TWINS["column"](noise=False)
    top = 1.28 * (1 - np.exp(-9 / 16.7)) - 3.78 * (1 - np.exp(-7 / 21))
    bottom = 0.66 * (1 - np.exp(-3 / 10.9)) - 3.88 * (1 - np.exp(-7 / 14.4))
    assert twin.step({"reflux": 0.1, "steam": 0.2}, 600) == pytest.approx({"top": top, "bottom": bottom})


@pytest.mark.parametrize("plant", TWINS)
def test_a_batch_moves_as_its_copies_would_alone(plant):
    gains, dead_times, chance = np.array([0.8, 1, 1.1]), np.array([1.2, 0, 0.63]), np.random.default_rng(0)
    batch = TWINS[plant]().batch(3)
    batch.reset(gain=gains, dead_time=dead_times, delay_s=2, noise=False)
    alone = [TWINS[plant](gain=g, dead_time=d, delay_s=2, noise=False) for g, d in zip(gains, dead_times, strict=True)]
    for _ in range(15):
        setpoints = {signal.name: chance.uniform(signal.low, signal.high, 3) for signal in batch.outputs}
        together = batch.step(setpoints)
        for index, twin in enumerate(alone):
            single = twin.step({name: values[index] for name, values in setpoints.items()})
            assert {name: values[index] for name, values in together.items()} == pytest.approx(single)


@pytest.mark.parametrize("plant", TWINS)
def test_a_seed_repeats_the_noise_and_each_copy_has_its_own(plant):
    batch, name = TWINS[plant]().batch(200), TWINS[plant].inputs[0].name
    batch.reset({s.name: np.linspace(s.low, s.high, 200) for s in batch.outputs}, seed=4)
    first = batch.measure()[name] - batch.true_values()[name]
    batch.reset(batch.setpoints, seed=4)
    assert (batch.measure()[name] - batch.true_values()[name] == first).all()
    assert len(set(first)) > 100


@pytest.mark.parametrize("plant", PLANS)
def test_a_step_test_moves_every_output_and_load_and_stays_in_range(plant):
    twin, (header, *rows) = TWINS[plant], step_test(plant)
    names = [cell.split(" ")[0] for cell in header.split(",")[1:]]
    columns = dict(zip(names, np.array([row.split(",")[1:] for row in rows], float).T, strict=True))
    assert all(np.ptp(columns[signal.name]) > 20 * signal.noise for signal in (*twin.outputs, *twin.loads))
    if plant == "reactor":
        assert columns["temperature"].max() < 335
    if plant == "level":
        assert 2 < columns["level"].min() < columns["level"].max() < 98
