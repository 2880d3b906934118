"""What a learner is shown of a loop, as a manifest's keys, and the ranges over which it is trained."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from plantgate.config.values import Span
from plantgate.design.scenarios.source import ScenarioSource
from plantgate.design.twins.binding import Binding

Keys = dict[str, Any]

_PAST_MOVES = (2, 30)  # the fewest and the most
_SCENARIOS = 256
_MARGIN = 0.1  # of a trained range, for noise and for a value on its very edge


def _varied_ranges(source: ScenarioSource) -> dict[str, Span]:
    """What the scenarios do to each target, price and load."""
    batch = source.quick().draw(_SCENARIOS, 0)
    stages = [{**stage.held, **stage.loads} for stage in (batch.rest, *batch.stages)]
    values = {name: np.array([stage[name] for stage in stages]) for name in stages[0]}
    return {name: (float(each.min()), float(each.max())) for name, each in values.items() if np.ptp(each)}


def observations(source: ScenarioSource) -> Iterator[Keys]:
    """Errors, measurements and loads with their changes, targets, setpoints, and the moves still on their way."""
    binding, ranges = source.binding, _varied_ranges(source)
    spec, twin = binding.loop.spec, binding.twin
    usual = {signal.name: signal.usual for signal in (*twin.inputs, *twin.loads)}
    for name in (*binding.measured, *binding.loads, *(name for name in binding.held if name in ranges)):
        target, keys = spec.targets.get(name), {"input": name, "unit": spec.inputs[name].unit}
        low, high = ranges.get(target or name) or _within(binding, usual[name], name)
        middle, reach, margin = (low + high) / 2, (high - low) / 2, _MARGIN * (high - low)
        if target:
            yield {"name": f"{name}_error", **keys, "minus": target, "mean": 0.0, "std": reach}
        else:
            trained = {"trained": [low - margin, high + margin]} if name in ranges else {}
            yield {"name": name, **keys, "mean": middle, "std": reach, **trained}
        if name not in binding.held:
            yield {"name": f"{name}_change", **keys, "change": 1, "mean": 0.0, "std": reach / 2}
    for name in binding.formulas:
        if name not in (*binding.measured, *binding.loads):
            (low, high), unit = _within(binding, None, name), spec.inputs[name].unit
            yield {"name": name, "input": name, "unit": unit, "mean": (low + high) / 2, "std": (high - low) / 2}
    late = math.ceil(source.model.longest_dead_time_s * source.dead_times[1] / spec.interval_s)
    for name, output in spec.outputs.items():
        keys, (low, high) = {"readback": name, "unit": output.unit}, output.range
        yield {"name": name, **keys, "mean": (low + high) / 2, "std": (high - low) / 2}
        for lag in range(min(late + _PAST_MOVES[0], _PAST_MOVES[1])):
            yield {
                "name": f"{name}_move{lag + 1}",
                **keys,
                "change": 1,
                "lag": lag,
                "mean": 0.0,
                "std": output.max_move,
            }


def actions(binding: Binding) -> Iterator[Keys]:
    for name, output in binding.loop.spec.outputs.items():
        yield {"output": name, "unit": output.unit, "type": "delta", "range": [-output.max_move, output.max_move]}


def _within(binding: Binding, usual: Span | None, *names: str) -> Span:
    """The part of the usual range that these inputs' limits allow. If there is none, all that they allow."""
    spec, lows, highs = binding.loop.spec, [], []
    for name in spec.inputs.keys() & names:
        item, limit = spec.inputs[name], spec.constraints.limits.get(name) if spec.constraints else None
        lows += [end for end in (item.valid[0], item.trip_below, limit and limit.min) if isinstance(end, float)]
        highs += [end for end in (item.valid[1], item.trip_above, limit and limit.max) if isinstance(end, float)]
    allowed = max(lows, default=-math.inf), min(highs, default=math.inf)
    both = (max(allowed[0], usual[0]), min(allowed[1], usual[1])) if usual else allowed
    return both if both[0] < both[1] else allowed
