"""The manifest's observations and actions, from the user's words and the environment's spaces and wrappers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv

from plantgate_policies.sb3.wrappers import COLUMN, Columns, columns_seen, plant_side, refuse

Keys = Mapping[str, Any]

_UNBOUNDED = 1e30  # environments often write "no bound" as the largest float32
_SCALED_BOUNDS = ([-1, 1], [0, 1])


class Side:
    """The observations or the actions, at the layer where the user describes them."""

    def __init__(self, model: Any, layers: list[Any], side: str) -> None:
        index = plant_side(layers, side)
        self.layer, self.outer = (layers[index], layers[:index]) if layers else (model, [])
        self.space = getattr(self.layer, f"{side}_space")
        self._unread = self.layer is not layers[-1] if layers else False
        self.in_plant_units = bool(layers) and not self._unread and self.layer.metadata.get("plant_units", False)

    def own(self, key: str) -> Any:
        """From the `policy_description` of an environment that has one, which holds only behind readable wrappers."""
        name = "policy_description"
        if self._unread:
            refuse(key, f"is missing, and what {type(self.layer).__name__} does cannot be read", "Give it.")
        elsewhere = isinstance(self.layer, VecEnv) and self.layer.has_attr(name)
        description = self.layer.get_attr(name, 0)[0] if elsewhere else getattr(self.layer, name, {})
        if key not in description:
            refuse(key, "is missing", "Give it, or pass the LoopEnv that the model was trained on.")
        return description[key]

    def bounds(self, index: int) -> list[float]:
        """0.1, where widening the float32 would give 0.10000000149."""
        return [float(str(ends.flat[index])) for ends in (self.space.low, self.space.high)]

    def require_plant_units(self, key: str, index: int, remedy: str) -> None:
        low, high = bounds = self.bounds(index)
        if self._unread:
            refuse(key, f"what {type(self.layer).__name__} does to it cannot be read", remedy)
        if bounds in _SCALED_BOUNDS and not self.in_plant_units:
            cause = f"runs from {low:g} to {high:g}, so the environment may scale it"
            refuse(key, cause, f"{remedy} If it is in plant units already, that is [{low:g}, {high:g}].")


def describe_observations(side: Side, given: Sequence[Keys]) -> tuple[list[dict[str, Any]], Columns, Columns]:
    """The manifest's observations, the environment's own scaling of each source, and the model's columns."""
    sources = np.array([(index, 0, 0, 1, np.inf) for index in range(side.space.low.size)], COLUMN)
    layout = columns_seen(sources.reshape(side.space.shape), side.outer)
    listed = given
    if len(given) == len(layout) > len(sources):  # the stacked history is spelt out
        listed = [
            given[np.flatnonzero((layout["source"] == item["source"]) & (layout["lag"] == 0))[0]] for item in sources
        ]
    if len(listed) != len(sources):
        refuse("observations", f"lists {len(given)}, and the environment gives {len(sources)}", "List each, in order.")
    described = [_in_plant_units(side, index, keys) for index, keys in enumerate(listed)]
    for key in ("mean", "std", "clip"):
        sources[key] = [keys.pop(key, default) for keys, default in zip(described, sources[key], strict=True)]
    columns = columns_seen(sources.reshape(side.space.shape), side.outer)
    observations = []
    for index, (source, lag, mean, std, clip) in enumerate(columns.tolist()):
        keys = dict(described[source])
        if lag:
            keys |= {"name": f"{keys.get('name')}_lag{lag}", "lag": keys.get("lag", 0) + lag}
        if lag and listed is not given:
            if any(
                (given[index].get(key) or 0) != (keys.get(key) or 0)
                for key in ("input", "readback", "minus", "change", "lag")
            ):
                cause = f"the stack has {described[source].get('name')} with lag {lag} here"
                refuse(f"observations.{index}", cause, "List only the newest frame, and the others are added.")
            keys |= {key: given[index][key] for key in ("name", "trained") if key in given[index]}
        keys |= {"mean": mean, "std": std} if (mean, std) != (0, 1) else {}
        observations.append(keys | ({"clip": clip} if np.isfinite(clip) else {}))
    return observations, sources, columns


def _in_plant_units(side: Side, index: int, given: Keys) -> dict[str, Any]:
    keys, place = dict(given), f"observations.{index}"
    low, high = side.bounds(index)
    bounded = -_UNBOUNDED < low < high < _UNBOUNDED
    remedy = 'Give "mean" and "std", such that the environment shows (x - mean) / std; 0 and 1 if it scales nothing.'
    if "range" in keys:
        if not bounded or keys.keys() & {"mean", "std"}:
            refuse(f"{place}.range", "needs a bounded observation, with no mean or std", f"Remove it. {remedy}")
        ends = _range(place, keys.pop("range"))
        keys["std"] = (ends[1] - ends[0]) / (high - low)
        keys["mean"] = ends[0] - low * keys["std"]
    else:
        remedy = 'Give "range": the plant\'s values at the ends of its space.' if bounded else remedy
        if not keys.keys() & {"mean", "std"}:
            side.require_plant_units(place, index, remedy)
        ends = [keys.get("mean", 0) + end * keys.get("std", 1) for end in (low, high)]
    if bounded:
        trained, slack = _range(place, keys.setdefault("trained", ends)), 0.01 * (ends[1] - ends[0])
        if trained[0] < ends[0] - slack or trained[1] > ends[1] + slack:
            cause = f"reaches beyond the environment's {ends[0]:g} to {ends[1]:g}"
            refuse(f"{place}.trained", cause, 'Narrow it. If the environment scales the observation, give "range".')
    return keys


def _range(place: str, given: Any) -> list[float]:
    ends = np.ravel(given)
    if ends.dtype.kind not in "iuf" or len(ends) != 2 or not -np.inf < ends[0] < ends[1] < np.inf:
        refuse(place, f"{given} is not a range", "Write [low, high], in plant units.")
    return [float(str(end)) for end in ends]


def describe_actions(model: Any, side: Side, given: Sequence[Keys]) -> list[dict[str, Any]]:
    space = model.action_space
    described = [dict(keys) for keys in given]
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        if len(given) != len(sizes := choices_of(space)) or not all("values" in keys for keys in given):
            refuse("actions", f"the model has {len(sizes)} discrete", "List each, with its values in plant units.")
        return described
    if not isinstance(space, spaces.Box):
        refuse("model", f"actions of {space} are not exported", "Use Box, Discrete or MultiDiscrete.")
    if len(given) != space.low.size:
        refuse("actions", f"lists {len(given)}, and the model gives {space.low.size}", "List each, in order.")
    for index, keys in enumerate(described):
        if keys.keys() & {"clip", "scale", "values"}:
            refuse("actions", "the bounds of a continuous action come from the model", "To rescale it, give range.")
        if "range" not in keys:
            remedy = 'Give "range": the plant\'s values at the ends of its space.'
            side.require_plant_units(f"actions.{index}", index, remedy)
        ends = _range(f"actions.{index}", keys.pop("range", side.bounds(index)))
        raw = [-1, 1] if model.policy.squash_output else Side(model, [], "action").bounds(index)
        keys |= {"clip": ends} if raw == ends else {"scale": {"from": raw, "to": ends}}
    return described


def choices_of(space: Any) -> list[int]:
    return [int(size) for size in np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)]
