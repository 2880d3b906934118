"""Converts the model, and writes its folder once the result acts as the model does."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import stable_baselines3
import torch
from gymnasium import spaces

from plantgate_policies.flatness import flat_actions
from plantgate_policies.known_answers import KNOWN_ANSWERS_NAME, write_known_answers
from plantgate_policies.manifest import FORMAT, MANIFEST_NAME, ActionSpec, parse_manifest
from plantgate_policies.observations import Floats, spread_observations
from plantgate_policies.policy import Policy
from plantgate_policies.saving import build_policy, require_vacant, save_policy
from plantgate_policies.sb3.description import Keys, Side, choices_of, describe_actions, describe_observations
from plantgate_policies.sb3.rollout import roll_out
from plantgate_policies.sb3.wrappers import (
    Columns,
    layers_of,
    normalises,
    refuse,
    trained_here,
    training_layers,
    with_own_step,
)

MODEL_NAME = "model.onnx"
_STANDARD_DEVIATIONS = 4  # a normalised observation is seldom larger
_ROLLOUT_TOLERANCE = 1e-3  # of an action's range: wrappers round to float32 at every layer


def export_sb3(
    model: Any,
    env: Any = ...,
    *,
    folder: Path | str,
    interval_s: float | None = None,
    observations: Sequence[Keys] | None = None,
    actions: Sequence[Keys] | None = None,
    vec_normalize: Any = ...,
    allow_flat: bool = False,
) -> Policy:
    """Writes `folder` for a PPO, A2C, SAC, TD3, DDPG or DQN model, once it gives the model's own `predict()` answers.

    `env` is the environment with all its wrappers. It is reset and stepped, to prove the policy on a rollout. Left
    out, the wrappers are read from `vec_normalize` or else from the model's own environment, and nothing is stepped.
    None for either says that a loaded model was trained with no VecNormalize.

    `observations` and `actions` hold the manifest's keys, in the environment's order. A discrete action needs
    `values`. Whatever the environment scales itself needs `range = [low, high]`: the plant's values at the ends of
    its space. `allow_flat` accepts a policy that is constant, or saturated nearly everywhere.

    A `LoopEnv` describes itself: leave out `interval_s`, `observations` and `actions`.
    """
    folder = Path(folder)
    require_vacant(folder)
    if not isinstance(model.observation_space, spaces.Box) or hasattr(model.policy, "lstm_actor"):
        refuse("model", "only models with a Box of observations and no recurrent state are exported", "Use ONNX.")
    given = [item for item in (env, vec_normalize) if item not in (None, ...)]
    if len(given) == 2 and vec_normalize not in layers_of(env):
        refuse("vec_normalize", "is not among the wrappers of env", "Pass VecNormalize.load(path, env) as env.")
    layers = training_layers(model, given[0] if given else None, said_unnormalised=None in (env, vec_normalize))
    observed, moved = Side(model, layers, "observation"), Side(model, layers, "action")
    interval_s = observed.own("interval_s") if interval_s is None else interval_s
    observations = observed.own("observations") if observations is None else observations
    actions = moved.own("actions") if actions is None else actions
    described, sources, columns = describe_observations(observed, observations)
    network = _Deterministic(model.policy).eval()
    document = {
        "format": FORMAT,
        "kind": "onnx",
        "file": MODEL_NAME,
        "interval_s": interval_s,
        "origin": f"{type(model).__name__}, {model.num_timesteps} steps, SB3 {stable_baselines3.__version__}",
        "known_answers": KNOWN_ANSWERS_NAME,
        "action_output": "action",
        **({"value_output": "value"} if "value" in network.outputs else {}),
        "observations": described,
        "actions": describe_actions(model, moved, actions),
    }
    manifest = parse_manifest(folder / MANIFEST_NAME, document)
    points, space = spread_observations(manifest), model.observation_space
    seen = ((points - columns["mean"]) / columns["std"]).clip(-columns["clip"], columns["clip"])
    predicted, _ = model.predict(seen.astype(np.float32).reshape(-1, *space.shape), deterministic=True)
    answers = _in_plant_units(model.action_space, manifest.actions, predicted.reshape(len(points), -1))
    files = {
        MODEL_NAME: _to_onnx(network, torch.zeros(1, *space.shape, device=model.device)),
        KNOWN_ANSWERS_NAME: write_known_answers(manifest, points, answers.tolist()),
    }
    policy = build_policy(document, files, folder)
    stepped = env not in (None, ...)
    said = observed.in_plant_units or any(keys.keys() & {"range", "mean", "std"} for keys in observations)
    if not (said or (stepped and trained_here(model)) or observed.space.is_bounded()):
        _require_unscaled(model, layers, columns)
    if stepped:
        rows, received = roll_out(model, layers, observed.layer, moved.layer, columns)
        if not said and np.abs(rows).max() <= 1:
            cause = "all stayed within -1 to 1 on a rollout, so the environment may scale them"
            refuse("observations", cause, 'Give each its "range", or "mean" and "std"; 0 and 1 if it scales nothing.')
        scaling = sources[columns["source"]]
        taken = _in_plant_units(moved.space, manifest.actions, received)
        _require_same(policy, rows * scaling["std"] + scaling["mean"], taken, layers)
    elif names := with_own_step(max(observed.outer, moved.outer, key=len)):
        cause = f"only a rollout can show whether {', '.join(names)} changes observations or actions"
        refuse("env", cause, "Pass the environment as env. If it must not be stepped, pass a simulated one.")
    if not allow_flat and (flat := flat_actions(policy)):
        remedy = "Check the normaliser and each range, and that training worked. If it is meant, pass allow_flat=True."
        refuse("model", "; ".join(flat), remedy)
    return save_policy(folder, document, files)


def _require_unscaled(model: Any, layers: list[Any], columns: Columns) -> None:
    """A space with no bounds does not show a scaling, but the last observation of training can."""
    last = model._last_original_obs if model._last_obs is None else model._last_obs
    may_have_lost_a_normaliser = not trained_here(model) and not any(map(normalises, layers))
    limit = _STANDARD_DEVIATIONS if may_have_lost_a_normaliser else 1
    if last is None or last[0].size != len(columns):
        return
    if np.abs(last.reshape(-1, len(columns)) * columns["std"] + columns["mean"]).max() <= limit:
        cause = f"have no bounds and ended training within ±{limit}, so they may have been scaled or normalised"
        remedy = 'Pass env as it was in training, or give "mean" and "std"; 0 and 1 if nothing scaled them.'
        refuse("observations", cause, remedy)


def _require_same(policy: Policy, rows: Floats, taken: Floats, layers: list[Any]) -> None:
    answers = policy.act(rows)
    if all(answer.why_not == "outside_trained" for answer in answers):
        cause = f"the whole rollout was outside the trained range: {answers[0].detail}"
        refuse("observations", cause, 'Check their order, "trained", and whether the environment scales them.')
    tolerance = [0 if item.values else _ROLLOUT_TOLERANCE * np.ptp(_ends(item)) for item in policy.manifest.actions]
    for answer, wanted in zip(policy.act(rows, beyond_trained=True), taken, strict=True):
        if answer.actions is None or not (np.abs(answer.actions - wanted) <= tolerance).all():
            cause = f"on a rollout the plant got {wanted.tolist()}, and the exported policy proposes {answer.actions}"
            names = " or ".join(with_own_step(layers[:-1])) or "A wrapper"
            remedy = f"{names} changes observations or actions. Move that change into the environment itself."
            refuse("env", cause, remedy)


def _ends(action: ActionSpec) -> tuple[float, ...]:
    return action.scale.to if action.scale else action.clip or ()


def _in_plant_units(space: Any, actions: Sequence[ActionSpec], taken: Any) -> Floats:
    columns = []
    for index, (action, column) in enumerate(zip(actions, taken.T, strict=True)):
        if not action.values:
            columns.append(np.interp(column, (space.low.flat[index], space.high.flat[index]), _ends(action)))
        elif len(action.values) == (size := choices_of(space)[index]):
            columns.append(np.array(action.values).take(column.astype(int), mode="clip"))
        else:
            refuse(f"actions.{index}.values", f"lists {len(action.values)}, and the model has {size}", "List each.")
    return np.stack(columns, axis=1)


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
