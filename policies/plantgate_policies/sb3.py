"""A policy folder from a Stable-Baselines3 model, in one call from the training script. Needs `plantgate[sb3]`."""

import io
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import stable_baselines3
import torch
from gymnasium import spaces
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from plantgate_common.problems import Problem, ProblemError
from plantgate_policies.known_answers import KNOWN_ANSWERS_NAME, write_known_answers
from plantgate_policies.manifest import FORMAT, MANIFEST_NAME, Action, Manifest, parse_manifest
from plantgate_policies.observations import Floats
from plantgate_policies.policy import Policy
from plantgate_policies.saving import require_vacant, save_policy, spread_observations

MODEL_NAME = "model.onnx"
_UNBOUNDED = 1e30  # environments often write "no bound" as the largest float32


def export_sb3(
    model: Any,
    vec_normalize: Any = ...,
    *,
    folder: Path | str,
    interval_s: float,
    observations: Sequence[Mapping[str, Any]],
    actions: Sequence[Mapping[str, Any]],
) -> Policy:
    """Writes `folder` for a PPO, A2C, SAC, TD3, DDPG or DQN model, once it gives the model's own `predict()` answers.

    `observations` and `actions` hold the manifest's keys, in the environment's order. The normaliser, the bounds and
    the scaling come from the model. `vec_normalize` defaults to the one that the model was trained with. A saved
    model does not hold it, so a loaded one needs it given, or None if it had none.

    A discrete action needs `values`. A continuous one may have `range = [low, high]`: what the ends of the action
    space mean in plant units, where the environment scales its actions itself.
    """
    folder = Path(folder)
    require_vacant(folder)
    normaliser = _normaliser_of(model, vec_normalize)
    if not isinstance(model.observation_space, spaces.Box) or hasattr(model.policy, "lstm_actor"):
        _refuse("model", "only models with a Box of observations and no recurrent state are exported", "Use ONNX.")
    network = _Deterministic(model.policy).eval()
    document = {
        "format": FORMAT,
        "kind": "onnx",
        "file": MODEL_NAME,
        "interval_s": interval_s,
        "origin": f"{type(model).__name__}, {model.num_timesteps} steps, SB3 {stable_baselines3.__version__}",
        "known_answers": KNOWN_ANSWERS_NAME,
        **({"value_output": "value"} if "value" in network.outputs else {}),
        "observations": _described_observations(model.observation_space, normaliser, observations),
        "actions": _described_actions(model, actions),
    }
    manifest = parse_manifest(folder / MANIFEST_NAME, document)
    points = _test_points(manifest)
    seen = points.astype(model.observation_space.dtype).reshape(-1, *model.observation_space.shape)
    predicted, _ = model.predict(normaliser.normalize_obs(seen) if normaliser else seen, deterministic=True)
    answers = _in_plant_units(model.action_space, manifest.actions, predicted.reshape(len(points), -1))
    files = {
        MODEL_NAME: _to_onnx(network, torch.zeros(1, *model.observation_space.shape, device=model.device)),
        KNOWN_ANSWERS_NAME: write_known_answers(manifest, points, answers.tolist()),
    }
    return save_policy(folder, document, files)


def _normaliser_of(model: Any, given: Any) -> Any:
    """Known answers cannot catch a normaliser that is lost here: `predict()` would go without it too."""
    wrapper = model.get_vec_normalize_env() if given in (None, ...) else given
    if wrapper is not None:
        return wrapper if wrapper.norm_obs else None
    remedy = "Pass it: VecNormalize.load(path, env)."
    # Off-policy algorithms set this attribute with or without a VecNormalize.
    if isinstance(model, OnPolicyAlgorithm) and model._last_original_obs is not None:
        _refuse("vec_normalize", "the model was trained with a VecNormalize, which a saved model lacks", remedy)
    if given is ... and model.get_env() is None:
        cause = "a loaded model does not say whether it was trained with a VecNormalize"
        _refuse("vec_normalize", cause, f"{remedy} If there was none, pass None.")
    return None


class _Deterministic(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """What `predict(deterministic=True)` computes before it clips or scales, and the state's value if it has one."""

    def __init__(self, policy: Any) -> None:
        super().__init__()
        self.policy = policy
        has_value = hasattr(policy, "q_net") or hasattr(policy, "predict_values")
        self.outputs = ["action", "value"] if has_value else ["action"]

    def forward(self, observations: Any) -> tuple[Any, ...]:
        if hasattr(self.policy, "q_net"):
            # Scores rather than their argmax, so that the gateway can see a NaN among them.
            scores = self.policy.q_net(observations)
            return scores, scores.max(dim=1).values
        action = self.policy._predict(observations, deterministic=True)
        return (action, self.policy.predict_values(observations)) if "value" in self.outputs else (action,)


def _to_onnx(network: _Deterministic, example: Any) -> bytes:
    content = io.BytesIO()
    with warnings.catch_warnings():
        # The tracer warns of what it cannot be sure of. The known answers settle that.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network,
            (example,),
            content,
            dynamo=False,  # the newer exporter cannot trace the action distributions
            opset_version=17,
            input_names=["observations"],
            output_names=network.outputs,
            dynamic_axes={name: {0: "loops"} for name in ("observations", *network.outputs)},
        )
    return content.getvalue()


def _described_observations(space: Any, normaliser: Any, given: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    if len(given) != space.low.size:
        _refuse("observations", f"lists {len(given)}, and the model takes {space.low.size}", "List each, in order.")
    described = []
    for index, keys in enumerate(given):
        found: dict[str, Any] = {}
        low, high = space.low.flat[index], space.high.flat[index]
        if -_UNBOUNDED < float(low) < float(high) < _UNBOUNDED:
            found["trained"] = _as_written(low, high)
        if normaliser:
            found["mean"] = float(normaliser.obs_rms.mean.flat[index])
            found["std"] = float(np.sqrt(normaliser.obs_rms.var.flat[index] + normaliser.epsilon))
            if np.isfinite(normaliser.clip_obs):
                found["clip"] = float(normaliser.clip_obs)
        described.append({**keys, **found, **keys})
    return described


def _described_actions(model: Any, given: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    space = model.action_space
    described = [dict(keys) for keys in given]
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
        if len(given) != len(sizes) or not all("values" in keys for keys in given):
            _refuse("actions", f"the model has {len(sizes)} discrete", "List each, with its values in plant units.")
        return described
    if not isinstance(space, spaces.Box):
        _refuse("model", f"actions of {space} are not exported", "Use Box, Discrete or MultiDiscrete.")
    if len(given) != space.low.size:
        _refuse("actions", f"lists {len(given)}, and the model gives {space.low.size}", "List each, in order.")
    for keys, low, high in zip(described, space.low.flat, space.high.flat, strict=True):
        if keys.keys() & {"clip", "scale", "values"}:
            _refuse("actions", "the bounds of a continuous action come from the model", "To rescale it, give range.")
        bounds = _as_written(low, high)
        if model.policy.squash_output or "range" in keys:
            keys["scale"] = {"from": [-1, 1] if model.policy.squash_output else bounds, "to": keys.pop("range", bounds)}
        else:
            keys["clip"] = bounds
    return described


def _as_written(*bounds: Any) -> list[float]:
    """0.1, where widening the float32 would give 0.10000000149."""
    return [float(str(bound)) for bound in bounds]


def _test_points(manifest: Manifest) -> Floats:
    """Over the trained ranges, and again around the normaliser's means: far out, a network only saturates."""
    near = [
        item.model_copy(update={"trained": None}) if "std" in item.model_fields_set else item
        for item in manifest.observations
    ]
    points = spread_observations(manifest)
    points[::2] = spread_observations(manifest.model_copy(update={"observations": near}))[::2]
    return points


def _in_plant_units(space: Any, actions: Sequence[Action], predicted: Any) -> Floats:
    columns = []
    for index, action in enumerate(actions):
        column = predicted[:, index]
        if action.values:
            size = int(space.n if isinstance(space, spaces.Discrete) else space.nvec.flat[index])
            if len(action.values) != size:
                _refuse(
                    f"actions.{index}.values", f"lists {len(action.values)}, and the model has {size}", "List each."
                )
            column = np.array(action.values)[column]
        elif action.scale:
            column = np.interp(column, (space.low.flat[index], space.high.flat[index]), action.scale.to)
        columns.append(column.astype(float))
    return np.stack(columns, axis=1)


def _refuse(key: str, cause: str, remedy: str) -> NoReturn:
    raise ProblemError(Problem("export_sb3", key, cause, remedy))
