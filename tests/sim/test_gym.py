import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from plantgate_sim.gym import PumpEnv, TanksEnv
from plantgate_sim.pump import steady_pressure_kpa


# The pump's action is in Hz on purpose, so that a trained policy's manifest needs no scale.
@pytest.mark.filterwarnings("ignore:.*symmetric and normalized space")
@pytest.mark.parametrize("name", ["Pump", "PumpDiscrete", "Tanks"])
def test_gymnasiums_checker_passes_and_random_episodes_stay_in_the_space(name):
    env = gymnasium.make(f"plantgate_sim.gym:plantgate/{name}-v0", gain=1.2, episode_steps=200).unwrapped
    check_env(env)
    env.reset(seed=1)
    env.action_space.seed(1)
    steps = [env.step(env.action_space.sample()) for _ in range(200)]
    assert all(observation in env.observation_space for observation, *_ in steps)
    assert [truncated for *_, truncated, _ in steps] == [False] * 199 + [True]


@pytest.mark.parametrize(("discrete", "action"), [(False, np.array([10.0])), (False, np.array([25.0])), (True, 20)])
def test_the_pump_gives_error_and_pressure_and_the_papers_reward(discrete, action):
    env = PumpEnv(discrete=discrete, noise=False)
    env.reset(options={"speed": 40, "target": 30})
    observation, reward, *_ = env.step(action)
    pressure = steady_pressure_kpa(50)
    assert observation == pytest.approx([pressure - 30, pressure], abs=1e-3)
    assert reward == pytest.approx(-((pressure - 30) ** 2) - 10, abs=0.01)


def test_the_reward_has_a_floor():
    env = PumpEnv()
    env.reset(options={"speed": 15, "target": 40})
    assert env.step([0])[1] == -200


def test_an_overflow_earns_the_worst_reward():
    env = TanksEnv()
    env.reset(seed=0)
    while not env.process.overflowed:
        reward = env.step([1, 0])[1]
    assert reward == -200
