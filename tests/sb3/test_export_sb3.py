"""Needs torch, so these run apart from the rest: `pytest tests/sb3`, with the extra `sb3` installed."""

import pickle
import subprocess
import sys
from contextlib import closing

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces, wrappers
from gymnasium.wrappers import RescaleAction, TransformAction
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize

from plantgate_common.problems import ProblemError
from plantgate_policies.loading import load_policy
from plantgate_policies.policy import Question
from plantgate_policies.sb3 import export_sb3
from plantgate_sim.gym import PumpEnv, TanksEnv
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


def export(folder, model, env=..., *actions, observations=(ERROR, PRESSURE), **options):
    """These models have barely trained, so some are flat."""
    described = {"observations": observations, "actions": actions or [SPEED], "allow_flat": True} | options
    export_sb3(model, env, folder=folder, interval_s=5, **described)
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
    export(tmp_path / "ddpg", model, normaliser, SPEED, allow_flat=False)
    np.savetxt(tmp_path / "seen.csv", SEEN, delimiter=",", header="error,pressure", comments="")
    command = [sys.executable, "-X", "importtime", "-m", "plantgate", "policy", "act", "ddpg", "seen.csv"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    moves = np.array(result.stdout.split()[1:], float)
    np.testing.assert_allclose(moves, predicted(model, normaliser)[:, 0], atol=1e-4, rtol=0)
    assert np.corrcoef(moves, SEEN[:, 0])[0, 1] < -0.8, "it has learned to move against the error"
    assert "onnxruntime" in result.stderr
    assert "torch" not in result.stderr


class RecordedPump(PumpEnv):
    """Keeps what the plant showed and got, in its own units."""

    def __init__(self):
        super().__init__(episode_steps=1000)
        self.samples, self.moves = [], []

    def _observe(self):
        error, pressure = (observation := super()._observe()).tolist()
        self.samples.append({"pressure": pressure, "target": pressure - error})
        return observation

    def step(self, action):
        self.moves.append(float(action[0]))
        return super().step(action)


class SelfScaling(gymnasium.Env):
    """Shows and takes -1..1, with no wrapper to read."""

    def __init__(self, pump, bound=1):
        self.pump, self.ends = pump, pump.observation_space
        self.observation_space, self.action_space = spaces.Box(-bound, bound, (2,)), spaces.Box(-1, 1, (1,))

    def scaled(self, observation, *rest):
        return 2 * (observation - self.ends.low) / (self.ends.high - self.ends.low) - 1, *rest

    def reset(self, **options):
        return self.scaled(*self.pump.reset(**options))

    def step(self, action):
        return self.scaled(*self.pump.step(10 * action))


class Halving(gymnasium.Wrapper):
    def step(self, action):
        return self.env.step(action / 2)


def vector(env):
    return DummyVecEnv([lambda: env])


def rescaled(env):
    one = np.float32(1)
    return RescaleAction(wrappers.RescaleObservation(env, -one, one), -one, one)


def responsive(env, algorithm=PPO):
    """A PPO starts with moves near 0, which any scaling would reproduce."""
    model = algorithm("MlpPolicy", env, seed=0, policy_kwargs={"net_arch": [8]}, **SETTINGS[algorithm]).learn(64)
    if algorithm is PPO:
        model.policy.action_net.weight.data *= 50
    return model


RANGED = {"observations": [ERROR | {"range": [-50, 50]}, PRESSURE | {"range": [-5, 50]}]}
STANDARDISED = {"observations": [ERROR | {"mean": 0, "std": 50}, PRESSURE | {"mean": 22.5, "std": 27.5}]}
RANGED_MOVE = {"actions": [SPEED | {"range": [-10, 10]}]}
SPELT_OUT = {"observations": [ERROR | {"name": "e1", "lag": 1}, PRESSURE | {"name": "p1", "lag": 1}, ERROR, PRESSURE]}
BUILDS = {
    "self-scaling": (SelfScaling, RANGED | RANGED_MOVE),
    "self-scaling by mean and std": (SelfScaling, STANDARDISED | RANGED_MOVE),
    "self-scaling and normalised": (lambda pump: VecNormalize(vector(SelfScaling(pump))), RANGED | RANGED_MOVE),
    "NormalizeObservation": (wrappers.NormalizeObservation, {}),
    "rescaled": (rescaled, {}),
    "stack outside": (lambda pump: VecFrameStack(VecNormalize(vector(pump)), 3), {}),
    "stack inside": (lambda pump: VecNormalize(VecFrameStack(vector(pump), 3)), {}),
    "stack spelt out": (lambda pump: VecNormalize(VecFrameStack(vector(pump), 2)), SPELT_OUT),
    "Gymnasium's stack": (
        lambda pump: wrappers.FlattenObservation(wrappers.FrameStackObservation(rescaled(pump), 2)),
        {},
    ),
}


@pytest.mark.parametrize(("algorithm", "given"), [(PPO, True), (SAC, False)])
@pytest.mark.parametrize("build", BUILDS)
def test_the_gateway_proposes_the_moves_that_the_plant_got_in_the_environment(tmp_path, build, algorithm, given):
    wrap, described = BUILDS[build]
    algorithm = PPO if build == "stack outside" else algorithm  # SB3's replay buffer cannot take that order
    model = responsive(env := wrap(pump := RecordedPump()), algorithm)
    policy = export(tmp_path, model, env if given else ..., **described, allow_flat=False)
    for layer in (env, getattr(env, "venv", env)):
        layer.training = layer.update_running_mean = False
    pump.samples, pump.moves = [], []
    seen = model.env.reset()
    for _ in range(20):
        seen, *_ = model.env.step(model.predict(seen, deterministic=True)[0])
    answers = policy.ask([Question(pump.samples[: step + 1]) for step in range(2, 20)])
    np.testing.assert_allclose([answer.actions[0] for answer in answers], pump.moves[2:], atol=1e-3, rtol=0)
    assert np.ptp(pump.moves[2:]) > 0.02


@pytest.mark.parametrize(
    ("wrap", "described", "message"),
    [
        (SelfScaling, RANGED_MOVE, 'observations.0: runs from -1 to 1.* Give "range"'),
        (SelfScaling, RANGED, 'actions.0: runs from -1 to 1.* Give "range"'),
        (lambda pump: SelfScaling(pump, np.inf), RANGED_MOVE, "all stayed within -1 to 1"),
        (lambda pump: SelfScaling(pump, np.inf), RANGED | RANGED_MOVE, "needs a bounded observation"),
        (lambda pump: SelfScaling(pump, 2), {"observations": [ERROR | {"trained": [-9, 9]}, PRESSURE]}, "beyond"),
        (lambda pump: wrappers.TransformObservation(pump, np.tanh, None), {}, "what TransformObservation does"),
        (lambda pump: TransformAction(pump, np.tanh, None), {}, "what TransformAction does"),
        (Halving, {}, "on a rollout the plant got .* Halving"),
        (lambda pump: VecFrameStack(vector(pump), 2), {"observations": SPELT_OUT["observations"][::-1]}, "the stack"),
        (lambda _: DummyVecEnv([lambda: wrappers.NormalizeObservation(PumpEnv())] * 2), {}, "statistics of its own"),
    ],
)
def test_whatever_would_need_a_guess_is_refused(tmp_path, wrap, described, message):
    model = responsive(env := wrap(PumpEnv()))
    with pytest.raises(ProblemError, match=message):
        export(tmp_path / "new", model, env, **described)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("wrap", "message"),
    [(Halving, "only a rollout can show whether Halving"), (lambda pump: SelfScaling(pump, np.inf), "have no bounds")],
)
def test_leaving_out_the_environment_hides_no_scaling(tmp_path, wrap, message):
    with pytest.raises(ProblemError, match=message):
        export(tmp_path, responsive(wrap(PumpEnv())), **RANGED_MOVE)


def test_a_loaded_model_that_lost_its_normalize_observation_is_refused(tmp_path):
    def loaded(env):
        responsive(env).save(tmp_path / "saved.zip")
        return PPO.load(tmp_path / "saved.zip")

    unbounded = PumpEnv()
    unbounded.observation_space = spaces.Box(-np.inf, np.inf, (2,))
    unbounded.metadata = {}
    model = loaded(normaliser := wrappers.NormalizeObservation(unbounded))
    for env in (None, unbounded):
        with pytest.raises(ProblemError, match="may have been scaled or normalised"):
            export(tmp_path / "a", model, env)
    assert export(tmp_path / "a", model, normaliser).manifest.observations[1].mean > 1
    assert export(tmp_path / "b", loaded(unbounded), None).manifest.observations[1].mean == 0


@pytest.mark.parametrize("algorithm", [SAC, TD3, DDPG, DQN])
def test_a_model_loaded_onto_a_bare_or_newly_normalised_environment_is_refused(tmp_path, algorithm):
    bare, action = PumpEnv(discrete=algorithm is DQN), MOVES if algorithm is DQN else SPEED
    trained(algorithm, bare, steps=8)[0].save(tmp_path / "saved.zip")
    loaded = algorithm.load(tmp_path / "saved.zip", env=bare)
    for env, message in [(..., "does not say"), (bare, "does not say"), (VecNormalize(vector(bare)), "seen 0 of 8")]:
        with pytest.raises(ProblemError, match=message):
            export(tmp_path / "new", loaded, env, action)
    policy = export(tmp_path / "new", loaded, bare, action, vec_normalize=None)
    np.testing.assert_allclose(proposed(policy), predicted(loaded, None) - 10 * (algorithm is DQN), atol=1e-4)


@pytest.mark.parametrize(("weight", "message"), [(0, "whatever the policy observes"), (1e6, "is saturated")])
def test_a_flat_policy_is_exported_only_when_that_is_meant(tmp_path, weight, message):
    model, normaliser = trained(PPO, PumpEnv(), steps=1)
    model.policy.action_net.weight.data *= weight
    with pytest.raises(ProblemError, match=f"{message}.* allow_flat=True"):
        export(tmp_path, model, normaliser, allow_flat=False)
    np.testing.assert_allclose(proposed(export(tmp_path, model, normaliser)), predicted(model, normaliser), atol=0.1)


def test_a_normaliser_around_no_environment_is_refused(tmp_path):
    model, normaliser = trained(PPO, PumpEnv(), steps=1)
    with pytest.raises(ProblemError, match="has no environment inside"):
        export(tmp_path, model, pickle.loads(pickle.dumps(normaliser)))


def test_a_rollout_leaves_the_statistics_as_they_were(tmp_path):
    model, normaliser = trained(PPO, PumpEnv(), steps=1)
    count = normaliser.obs_rms.count
    export(tmp_path, model, normaliser)
    assert (normaliser.obs_rms.count, normaliser.training) == (count, True)


def test_the_tanks_moves_of_one_volt_are_not_taken_for_scaled(tmp_path):
    observations = [{"name": f"x{index}", "input": f"x{index}", "unit": "cm"} for index in range(6)]
    actions = [{"output": name, "unit": "V", "type": "delta"} for name in ("pump1", "pump2")]
    policy = export(tmp_path, *trained(PPO, TanksEnv(), steps=1), *actions, observations=observations)
    assert [action.clip for action in policy.manifest.actions] == [(-1, 1)] * 2


def test_an_environment_in_another_process_is_exported_unless_it_hides_a_wrapper(tmp_path):
    with closing(VecNormalize(SubprocVecEnv([PumpEnv], "spawn"))) as env:
        model = responsive(env)
        np.testing.assert_allclose(proposed(export(tmp_path / "a", model, env)), predicted(model, env), atol=1e-4)
    hiding = SubprocVecEnv([lambda: wrappers.NormalizeObservation(PumpEnv())], "spawn")
    with closing(hiding), pytest.raises(ProblemError, match="inside a SubprocVecEnv cannot be read"):
        export(tmp_path / "b", responsive(hiding))
