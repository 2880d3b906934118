"""A twin that runs one copy at a time is too slow to train on, so a model of it stands in."""

import copy
from dataclasses import replace

import numpy as np

from plantgate.core.constraints.model import Model, Path
from plantgate.design.scenarios.source import ScenarioSource
from plantgate.design.twins.identified import IdentifiedTwin
from plantgate_policies.observations import Floats

_LEVELS = 7
_STRAIGHT = 0.05  # a gain that changes by less than this share is left as it is
_LEAST_SLOPE = 0.05  # of the slope at rest


def stand_in(source: ScenarioSource) -> ScenarioSource:
    """The source itself if its twin is fast. Otherwise one on its linear model, bent to rest where the twin does."""
    if source.binding.twin.vectorised:
        return source
    other = copy.copy(source)
    other.binding = replace(source.binding, twin=IdentifiedTwin(_bent(source)))
    return other


def _bent(source: ScenarioSource) -> Model:
    binding, model = source.binding, source.model
    twin, paths = binding.start(), {name: dict(output.paths) for name, output in model.outputs.items()}
    for key, item in model.sources.items():
        levels, rests = np.linspace(*item.range, 2 * _LEVELS + 1)[1::2], []
        for level in levels.tolist():
            at = {name: other.at_rest for name, other in model.sources.items()} | {key: level}
            setpoints = {name: at.pop(name) for name in model.inputs}
            twin.reset(setpoints, loads=at, noise=False)
            rests.append(twin.true_values())
        for name, output in model.outputs.items():
            if key in output.paths and not output.integrates:
                values = np.array([rest[name] for rest in rests])
                usable = (output.range[0] < values) & (values < output.range[1])
                paths[name][key] = _through(
                    output.paths[key], levels[usable] - item.at_rest, values[usable] - output.at_rest
                )
    outputs = {name: output.model_copy(update={"paths": paths[name]}) for name, output in model.outputs.items()}
    return model.model_copy(update={"outputs": outputs})


def _through(path: Path, distances: Floats, changes: Floats) -> Path:
    """With the highest degree of bend under which the gain keeps its sign."""
    for degree in range(min(3, len(distances) - 1), 1, -1):
        scale, powers = np.abs(distances).max(), np.arange(2, degree + 1)
        scaled = distances[:, None] / scale
        bend = np.linalg.lstsq(scaled**powers, (changes / path.gain - distances) / scale)[0]
        slopes = 1 + scaled ** (powers - 1) @ (powers * bend)
        if slopes.min() > _LEAST_SLOPE and np.ptp(slopes) > _STRAIGHT:
            return path.model_copy(update={"bend": tuple((bend / scale ** (powers - 1)).tolist())})
    return path
