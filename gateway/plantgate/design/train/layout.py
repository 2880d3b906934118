"""What a learned policy observes, and how large its network is. Both follow from the loop and its twin."""

import math
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from plantgate.config.derived import sources_of
from plantgate.design.scenarios.scenario import Scenario
from plantgate.design.scenarios.source import ScenarioSource
from plantgate_policies.manifest import FORMAT

Keys = dict[str, Any]

WEIGHTS_NAME = "weights.json"

_MOST_WEIGHTS = 2000  # their curvature is a full matrix
_MOST_DEPTH, _MOST_UNITS = 12, 8
_CONTEXT_CLIP, _LIMIT_CLIP = 1.1, 4.0


def document_of(source: ScenarioSource, scenarios: Scenario) -> Keys:
    """policy.toml."""
    spec = source.binding.loop.spec
    observations = [*_errors(source), *(changes := list(_changes(source))), *_context(source, scenarios)]
    depth = int(np.clip(_MOST_WEIGHTS // (len(changes) * len(spec.outputs)) - 1, 2, _MOST_DEPTH))
    reach = 1.5 * source.delay + source.stage_decisions / 4
    return {
        "format": FORMAT,
        "kind": "neural",
        "file": WEIGHTS_NAME,
        "interval_s": spec.interval_s,
        "depth": depth,
        "fading": round(max(0.0, (reach - depth) / (reach + depth)), 4),
        "observations": _named_apart(observations),
        "actions": [
            {"output": name, "unit": spec.outputs[name].unit, "type": "delta", "clip": [-largest, largest]}
            for name, (*_, largest) in source.limits.items()
        ],
    }


def hidden_units(drivers: int, outputs: int) -> int:
    return int(np.clip(_MOST_WEIGHTS // drivers - outputs, 0, _MOST_UNITS))


def _errors(source: ScenarioSource) -> Iterator[Keys]:
    """Trained ranges let in all that the site's own ranges allow: a policy that abstains leaves the loop unsteered."""
    for name, target in source.objective.targets.items():
        widest = _span(source, target) + source.objective.steps[name] * _LIMIT_CLIP
        keys = {"minus": target, "std": source.objective.steps[name], "trained": [-widest, widest]}
        yield _keys(source, name, "_error") | keys


def _changes(source: ScenarioSource) -> Iterator[Keys]:
    binding, objective = source.binding, source.objective
    watched = {*objective.targets, *objective.limits, *_priced(source)}
    measured = [name for name in binding.measured if name in watched]
    targets = [name for name in dict.fromkeys(objective.targets.values()) if name in binding.held]
    for name in (*measured, *binding.loads, *targets, *source.limits):
        keys = {"change": 1, "std": objective.steps[name]}
        # A read-back has no valid range: the DCS may have moved it from anywhere.
        fence = {} if name in source.limits else {"trained": [-_span(source, name), _span(source, name)]}
        yield _keys(source, name, "_change") | keys | fence


def _context(source: ScenarioSource, scenarios: Scenario) -> Iterator[Keys]:
    """Beyond what training covered, context is clipped, and the policy acts as it does at that edge."""
    binding, objective, spec = source.binding, source.objective, source.binding.loop.spec
    priced = _priced(source)
    spans = {name: limits[:2] for name, limits in source.limits.items()}
    for name in spec.inputs:
        if name in binding.loads or (name in binding.held and name in priced):
            values = np.array([{**stage.held, **stage.loads}[name] for stage in (scenarios.rest, *scenarios.stages)])
            spans[name] = values.min(), values.max()
    scalings = {name: ((low + high) / 2, (high - low) / 2, _CONTEXT_CLIP) for name, (low, high) in spans.items()}
    for name in binding.measured:
        step, rest = objective.steps[name], source.model.outputs[name].at_rest
        if ends := [end for end in objective.limits.get(name, ()) if math.isfinite(end)]:
            scalings[name] = sum(ends) / len(ends), step, _LIMIT_CLIP + np.ptp(ends) / (2 * step)
        elif name in priced:
            scalings[name] = rest, step, _LIMIT_CLIP
    for name, (mean, std, clip) in scalings.items():
        fence = {"trained": list(spec.inputs[name].valid)} if name in spec.inputs else {}
        if std:
            yield _keys(source, name, "") | {"mean": float(mean), "std": float(std), "clip": float(clip)} | fence


def _priced(source: ScenarioSource) -> Collection[str]:
    cost = source.objective.cost
    return sources_of(source.binding.loop.spec, cost.names) if cost else ()


def _keys(source: ScenarioSource, name: str, suffix: str) -> Keys:
    spec = source.binding.loop.spec
    if name in spec.inputs:
        return {"name": name + suffix, "input": name, "unit": spec.inputs[name].unit}
    return {"name": name + (suffix or "_setpoint"), "readback": name, "unit": spec.outputs[name].unit}


def _span(source: ScenarioSource, name: str) -> float:
    return float(np.ptp(source.binding.loop.spec.inputs[name].valid))


def _named_apart(observations: list[Keys]) -> list[Keys]:
    """A site may have an input called level_error."""
    taken: set[str] = set()
    for keys in observations:
        while keys["name"].casefold() in taken:
            keys["name"] += "_"
        taken.add(keys["name"].casefold())
    return observations
