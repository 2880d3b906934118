"""What an environment's wrappers do between the plant and the model.

Layers are listed from the model inwards. Those that are known are read. The outermost one that changes observations
(or actions) in an unknown way counts as the plant, and the user must say what its numbers mean.
"""

from itertools import pairwise
from typing import Any, NoReturn

import gymnasium
import numpy as np
from gymnasium import wrappers
from numpy.typing import NDArray
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecFrameStack, VecNormalize

from plantgate_common.problems import Problem, ProblemError

# One for each number that the model sees: clip((x - mean) / std), where x is observation `source`, `lag` steps ago.
COLUMN = np.dtype([("source", int), ("lag", int), ("mean", float), ("std", float), ("clip", float)])
Columns = NDArray[Any]

_RESHAPING = (wrappers.FlattenObservation, wrappers.ReshapeObservation, wrappers.DtypeObservation)
_NORMALISING = (VecNormalize, wrappers.NormalizeObservation)
_READ = {
    "observation": (
        *_RESHAPING,
        *_NORMALISING,
        VecFrameStack,
        wrappers.FrameStackObservation,
        wrappers.RescaleObservation,
    ),
    "action": (wrappers.RescaleAction,),
}
_CHANGING = {"observation": gymnasium.ObservationWrapper, "action": gymnasium.ActionWrapper}


def refuse(key: str, cause: str, remedy: str) -> NoReturn:
    raise ProblemError(Problem("export_sb3", key, cause, remedy))


def layers_of(env: Any) -> list[Any]:
    """Of several copies of an environment, the first."""
    if isinstance(env, VecEnvWrapper):
        if env.venv is None:
            refuse("env", f"the {type(env).__name__} has no environment inside", "Use VecNormalize.load(path, env).")
        return [env, *layers_of(env.venv)]
    if isinstance(env, DummyVecEnv):
        return [env, *layers_of(env.envs[0])]
    if isinstance(env, gymnasium.Wrapper):
        return [env, *layers_of(env.env)]
    return [] if env is None else [env]


def training_layers(model: Any, given: Any, *, said_unnormalised: bool) -> list[Any]:
    """Known answers cannot catch a wrapper that is lost here: `predict()` would go without it too."""
    own = layers_of(model.get_env())
    if given is None or (given in own and (isinstance(given, VecEnv) or own[0].num_envs == 1)):
        layers = own
    elif isinstance(given, VecEnv | gymnasium.Env):
        layers = layers_of(given if isinstance(given, VecEnv) else DummyVecEnv([lambda: given]))
    else:
        refuse("env", f"a {type(given).__name__} is not an environment", "Pass a Gymnasium Env or an SB3 VecEnv.")
    for space in ("observation_space", "action_space"):
        if layers and getattr(layers[0], space) != getattr(model, space):
            cause = f"its {space} is {getattr(layers[0], space)}, and the model's is {getattr(model, space)}"
            refuse("env", cause, "Pass the environment with all the wrappers that it had in training.")
    _require_readable(layers)
    for layer in filter(normalises, layers):
        _require_trained_statistics(model, layer)
    if not any(isinstance(layer, VecNormalize) for layer in layers):
        remedy = "Pass it: VecNormalize.load(path, env)."
        # A saved on-policy model shows it by this attribute. Off-policy algorithms set that with or without one.
        on_policy = isinstance(model, OnPolicyAlgorithm)
        if any(isinstance(layer, VecNormalize) and layer.norm_obs for layer in own) or (
            on_policy and model._last_original_obs is not None and model.get_vec_normalize_env() is None
        ):
            refuse("env", "the model was trained with a VecNormalize, and none is given", remedy)
        if not (said_unnormalised or (layers and (on_policy or trained_here(model) or not model.num_timesteps))):
            cause = "a loaded model does not say whether it was trained with a VecNormalize"
            refuse("env", cause, f"{remedy} If there was none, pass vec_normalize=None.")
    return layers


def trained_here(model: Any) -> bool:
    return model._last_obs is not None and hasattr(model, "_logger")  # which is never saved


def with_own_step(layers: list[Any]) -> list[str]:
    """The names of the wrappers that step by the user's own code. Only a rollout shows what they change."""
    return [
        type(layer).__name__
        for layer in layers
        if any(
            not getattr(type(layer), method).__module__.startswith(("gymnasium.", "stable_baselines3."))
            for method in ("step", "step_async", "step_wait")
            if hasattr(type(layer), method)
        )
    ]


def _require_readable(layers: list[Any]) -> None:
    if layers and isinstance(last := layers[-1], VecEnv) and not isinstance(last, VecEnvWrapper):
        changing = (*_CHANGING.values(), wrappers.FrameStackObservation)
        if getattr(last, "closed", False) or any(any(last.env_is_wrapped(kind)) for kind in changing):
            cause = f"the wrappers inside a {type(last).__name__} cannot be read"
            refuse("env", cause, "Pass the same environment in a DummyVecEnv.")
    for layer in layers:
        copies = layer.envs if isinstance(layer, DummyVecEnv) else []
        if len({tuple(item.obs_rms.mean.tobytes() for item in layers_of(e) if normalises(item)) for e in copies}) > 1:
            cause = "each copy of the environment has a NormalizeObservation with statistics of its own"
            refuse("env", cause, "Pass the copy whose statistics should count, or train with one VecNormalize.")


def normalises(layer: Any) -> bool:
    return layer.norm_obs if isinstance(layer, VecNormalize) else isinstance(layer, wrappers.NormalizeObservation)


def updating_switch(normaliser: Any) -> str:
    return "training" if isinstance(normaliser, VecNormalize) else "update_running_mean"


def _require_trained_statistics(model: Any, normaliser: Any) -> None:
    statistics, switch = normaliser.obs_rms, updating_switch(normaliser)
    untouched = not statistics.mean.any() and (statistics.var == 1).all()
    young = getattr(normaliser, switch) and statistics.count < model.num_timesteps / model.n_envs / 2
    if model.num_timesteps and (untouched or young):
        cause = f"its {type(normaliser).__name__} has seen {statistics.count:.0f} of {model.num_timesteps} steps"
        keep = "" if untouched else f" If these are right, set its {switch} to False."
        refuse("env", cause, f"Restore the statistics from training.{keep}")


def plant_side(layers: list[Any], side: str) -> int:
    """The index of the layer whose observations, or actions, the user describes."""
    for index, (layer, inner) in enumerate(pairwise(layers)):
        spaces = getattr(layer, f"{side}_space"), getattr(inner, f"{side}_space")
        readable = type(layer) in _READ[side] and isinstance(spaces[1], gymnasium.spaces.Box)
        if not readable and (isinstance(layer, _CHANGING[side]) or spaces[0] != spaces[1]):
            return index
    return len(layers) - 1


def columns_seen(columns: Columns, layers: list[Any]) -> Columns:
    """Takes the plant's observations out through these layers, to the flat row that the model sees."""
    for layer in reversed(layers):
        if isinstance(layer, _RESHAPING):
            columns = columns.reshape(layer.observation_space.shape)
        elif isinstance(layer, VecFrameStack):
            columns = np.concatenate(_frames(columns, layer.stacked_obs.n_stack), axis=layer.stacked_obs.repeat_axis)
        elif isinstance(layer, wrappers.FrameStackObservation):
            columns = np.stack(_frames(columns, layer.stack_size))
        elif isinstance(layer, wrappers.RescaleObservation):
            at_0, at_1 = (layer.func(np.full(columns.shape, value)) for value in (0.0, 1.0))
            columns = _scaled(columns, layer, -at_0 / (at_1 - at_0), 1 / (at_1 - at_0))
        elif normalises(layer):
            columns = _scaled(columns, layer, layer.obs_rms.mean, np.sqrt(layer.obs_rms.var + layer.epsilon))
            columns["clip"] = layer.clip_obs if isinstance(layer, VecNormalize) else np.inf
    return columns.ravel()


def _frames(columns: Columns, count: int) -> list[Columns]:
    """Oldest first."""
    frames = [columns.copy() for _ in range(count)]
    for lag, frame in enumerate(reversed(frames)):
        frame["lag"] += lag
    return frames


def _scaled(columns: Columns, layer: Any, mean: Any, std: Any) -> Columns:
    name = type(layer).__name__
    if np.isfinite(columns["clip"]).any():
        cause = f"{name} scales observations that are already clipped, which a manifest cannot express"
        refuse("env", cause, "Train with one normaliser, and give no clip of your own.")
    if (columns["std"] != 1).any() and np.allclose([columns["mean"], columns["std"]], [mean, std], rtol=1e-3):
        refuse("observations", f"their scaling repeats that of {name}, which is read already", "Leave yours out.")
    scaled = columns.copy()
    scaled["mean"], scaled["std"] = columns["mean"] + mean * columns["std"], columns["std"] * std
    return scaled
