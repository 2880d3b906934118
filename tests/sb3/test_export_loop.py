from functools import partial

import numpy as np
import pytest
from gymnasium.wrappers import TransformObservation
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

from plantgate.demo.starter import write_starter
from plantgate.design.evaluate.bench import bench_on_twin
from plantgate.design.evaluate.trials import run_trial
from plantgate.design.twins.gym import LoopEnv
from plantgate_common.problems import ProblemError
from plantgate_policies.sb3 import export_sb3
from plantgate_sim.gym import PumpEnv

SHORT = {PPO: {"n_steps": 64, "n_epochs": 1}, SAC: {"learning_starts": 50, "batch_size": 16, "buffer_size": 200}}


@pytest.mark.parametrize("algorithm", SHORT)
def test_the_export_needs_no_description_and_moves_the_plant_as_the_model_did(tmp_path, algorithm):
    env = LoopEnv(write_starter(tmp_path, "reactor"), "reactor")
    model = algorithm("MlpPolicy", env, seed=0, **SHORT[algorithm]).learn(64)
    policy = export_sb3(model, env, folder=tmp_path / "learned", allow_flat=True)

    (seen, _), moved = env.reset(seed=1), []
    for _ in range(20):
        seen, *_, info = env.step(model.predict(seen, deterministic=True)[0])
        moved.append(info["true"]["coolant"])
    trace = run_trial(bench_on_twin(policy, env.binding), env.scenario)
    assert moved == pytest.approx(trace.values["coolant"][1:21], abs=1e-4)
    assert np.ptp(moved) > 0.005


@pytest.mark.parametrize("vector", [DummyVecEnv, SubprocVecEnv])
def test_the_description_is_found_behind_a_normaliser(tmp_path, vector):
    env = VecNormalize(vector([partial(LoopEnv, write_starter(tmp_path, "level"), "level")]))
    try:
        model = PPO("MlpPolicy", env, seed=0, **SHORT[PPO]).learn(64)
        policy = export_sb3(model, env, folder=tmp_path / "learned", allow_flat=True)
    finally:
        env.close()
    assert (policy.manifest.interval_s, policy.manifest.observations[0].minus) == (5, "level_target")


def test_no_description_is_taken_from_behind_an_unknown_wrapper_or_made_up(tmp_path):
    loop = LoopEnv(write_starter(tmp_path, "level"), "level")
    for env, said in ((TransformObservation(loop, np.negative, None), "cannot be read"), (PumpEnv(), "is missing")):
        with pytest.raises(ProblemError, match=said):
            export_sb3(PPO("MlpPolicy", env), env, folder=tmp_path / "learned")
