"""Needs torch, so these run apart from the rest: `pytest tests/sb3`, with the extra `sb3` installed."""

import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import RescaleAction, TransformAction
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from plantgate_common.problems import ProblemError
from plantgate_policies.loading import load_policy
from plantgate_policies.policy import Question
from plantgate_policies.sb3 import export_sb3
from plantgate_sim.gym import PumpEnv
from support.policies import ERROR, PRESSURE, SPEED, edit_manifest

torch.set_num_threads(1)

MOVES = {**SPEED, "values": {"start": -10, "stop": 10, "step": 1}}
SEEN = np.random.default_rng(1).uniform([-20, 0], [20, 45], (100, 2)).astype(np.float32)
OFF_POLICY = {"learning_starts": 50, "batch_size": 32, "buffer_size": 5000}
SETTINGS = {PPO: {"n_steps": 64, "n_epochs": 2}, A2C: {}} | dict.fromkeys([SAC, TD3, DDPG, DQN], OFF_POLICY)


def trained(algorithm, environment, *, normalised=True, steps=128, **settings):
    environments = DummyVecEnv([lambda: environment])
    normaliser = VecNormalize(environments) if normalised else None
    settings = {"policy_kwargs": {"net_arch": [32, 32]}, **SETTINGS[algorithm], **settings}
    return algorithm("MlpPolicy", normaliser or environments, seed=0, **settings).learn(steps), normaliser


def export(folder, model, normaliser, *actions):
    export_sb3(model, normaliser, folder=folder, interval_s=5, observations=[ERROR, PRESSURE], actions=actions)
    return load_policy(folder)


def predicted(model, normaliser):
    return model.predict(normaliser.normalize_obs(SEEN) if normaliser else SEEN, deterministic=True)[0].reshape(100, -1)


def proposed(policy):
    questions = [Question([{"pressure": pressure, "target": pressure - error}]) for error, pressure in SEEN.tolist()]
    return np.array([answer.actions for answer in policy.ask(questions)])


@pytest.mark.parametrize("normalised", [True, False])
@pytest.mark.parametrize("algorithm", [PPO, A2C, SAC, TD3, DDPG])
def test_a_continuous_agent_gives_its_own_answers(tmp_path, algorithm, normalised):
    model, normaliser = trained(algorithm, PumpEnv(), normalised=normalised)
    policy = export(tmp_path, model, normaliser, SPEED)
    np.testing.assert_allclose(proposed(policy), predicted(model, normaliser), atol=1e-4, rtol=0)
    assert np.ptp(proposed(policy)) > 1e-3, "the answers differ by more than the tolerance"


@pytest.mark.parametrize("algorithm", [DQN, PPO, A2C])
def test_a_discrete_agent_gives_its_own_answers_and_a_value(tmp_path, algorithm):
    model, normaliser = trained(algorithm, PumpEnv(discrete=True))
    policy = export(tmp_path, model, normaliser, MOVES)
    np.testing.assert_array_equal(proposed(policy), predicted(model, normaliser) - 10)
    assert len(set(proposed(policy).flat)) > 1
    assert policy.act(SEEN[:1].astype(float))[0].value is not None


def test_several_discrete_actions(tmp_path):
    environment = TransformAction(PumpEnv(), lambda pair: [pair[0] - pair[1]], spaces.MultiDiscrete([3, 4]))
    model, normaliser = trained(PPO, environment)
    valve = {**SPEED, "output": "valve", "values": [0, 10, 20, 30]}
    policy = export(tmp_path, model, normaliser, {**SPEED, "values": [0, 1, 2]}, valve)
    np.testing.assert_array_equal(proposed(policy), predicted(model, normaliser) * [1, 10])


@pytest.mark.parametrize(("algorithm", "settings"), [(PPO, {}), (SAC, {"use_sde": True})])
def test_an_environment_that_scales_its_own_actions_states_their_range(tmp_path, algorithm, settings):
    model, normaliser = trained(algorithm, RescaleAction(PumpEnv(), np.float32(-1), np.float32(1)), **settings)
    policy = export(tmp_path, model, normaliser, {**SPEED, "range": [-10, 10]})
    np.testing.assert_allclose(proposed(policy), 10 * predicted(model, normaliser), atol=1e-4, rtol=0)


def test_a_forgotten_normaliser_is_taken_from_the_model_and_cannot_be_lost_later(tmp_path):
    model, normaliser = trained(PPO, PumpEnv())
    np.testing.assert_allclose(proposed(export(tmp_path, model, None, SPEED)), predicted(model, normaliser), atol=1e-4)
    edit_manifest(tmp_path, r"^(mean|std) = .*\n", "")
    with pytest.raises(ProblemError, match="known answers differ"):
        load_policy(tmp_path)


@pytest.mark.parametrize("algorithm", [PPO, DDPG])
def test_a_model_loaded_without_its_normaliser_is_refused(tmp_path, algorithm):
    model, normaliser = trained(algorithm, PumpEnv(), steps=1)
    model.save(tmp_path / "saved.zip")
    loaded = algorithm.load(tmp_path / "saved.zip")
    with pytest.raises(ProblemError, match="trained with a VecNormalize"):
        export_sb3(loaded, folder=tmp_path / "new", interval_s=5, observations=[ERROR, PRESSURE], actions=[SPEED])
    policy = export(tmp_path / "new", loaded, normaliser, SPEED)
    np.testing.assert_allclose(proposed(policy), predicted(model, normaliser), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("action", "message"), [(SPEED, "with its values"), ({**SPEED, "values": [-1, 0, 1]}, "the model has 21")]
)
def test_a_wrong_description_writes_nothing(tmp_path, action, message):
    with pytest.raises(ProblemError, match=message):
        export(tmp_path / "new", *trained(DQN, PumpEnv(discrete=True), steps=1), action)
    assert not (tmp_path / "new").exists()


def test_a_briefly_trained_ddpg_gives_its_own_answers_in_a_gateway_without_torch(tmp_path):
    model, normaliser = trained(DDPG, gymnasium.make("plantgate/Pump-v0"), steps=2000, gamma=0.9, learning_starts=500)
    export(tmp_path / "ddpg", model, normaliser, SPEED)
    np.savetxt(tmp_path / "seen.csv", SEEN, delimiter=",", header="error,pressure", comments="")
    command = [sys.executable, "-X", "importtime", "-m", "plantgate", "policy", "act", "ddpg", "seen.csv"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    moves = np.array(result.stdout.split()[1:], float)
    np.testing.assert_allclose(moves, predicted(model, normaliser)[:, 0], atol=1e-4, rtol=0)
    assert np.corrcoef(moves, SEEN[:, 0])[0, 1] < -0.8, "it has learned to move against the error"
    assert "onnxruntime" in result.stderr
    assert "torch" not in result.stderr
