"""The paper's way on any twin with one output: Q-learning of a move from the error, on grids."""

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from plantgate.config.objective import MOVE_WEIGHT
from plantgate.core.sensing.conditioning import SignalConditioner
from plantgate.design.probe.steps import refusal
from plantgate.design.scenarios.source import ScenarioSource
from plantgate.design.train.pump import TABLE_NAME, exploration
from plantgate_policies.manifest import FORMAT, MANIFEST_NAME, parse_manifest
from plantgate_policies.table_file import write_table
from plantgate_policies.training import Schedule, learn

_STEPS, _SCENARIOS = 200_000, 256
# Each in usual steps, and mirrored about 0.
_ERRORS, _MOVES = (0.06, 0.2, 0.5, 1.0), (0.02, 0.06, 0.15, 0.4, 1.0)
_CHANGES = (2.0,)  # and further divided by the decisions in which the plant answers


def require_one_pairing(source: ScenarioSource) -> None:
    outputs, targets = len(source.limits), len(source.objective.targets)
    if (outputs, targets) != (1, 1):
        cause = f"a Q-table needs one output and one target, and the loop has {outputs} and {targets}"
        raise refusal(source.binding, cause, "Leave out --kind.")


def train_table(
    source: ScenarioSource, seed: int, progress: Callable[[float], None], effort: float = 1.0
) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The manifest and files. The paper's pump settles within a decision; other plants need the change as well."""
    spec, steps = source.binding.loop.spec, source.objective.steps
    ((name, target),), ((output, (*_, largest)),) = spec.targets.items(), source.limits.items()
    seen = {"input": name, "unit": spec.inputs[name].unit}
    document = {
        "format": FORMAT,
        "kind": "qtable",
        "file": TABLE_NAME,
        "interval_s": spec.interval_s,
        "discount": round(max(0.9, 1 - 4 / source.stage_decisions), 4),
        "reward": {"absolute": {"error": 1 / steps[name]}, "move": {output: MOVE_WEIGHT / steps[output]}},
        "observations": [
            {"name": "error", **seen, "minus": target, "grid": _mirrored(_ERRORS, steps[name])},
            {"name": "change", **seen, "change": 1, "grid": _mirrored(_CHANGES, steps[name] / source.stage_decisions)},
        ],
        "actions": [
            {
                "output": output,
                "unit": spec.outputs[output].unit,
                "type": "delta",
                "values": _mirrored(_MOVES, min(largest, steps[output] / (1 + source.delay))),
            }
        ],
    }
    loop = _Loop(source, seed)
    schedule = Schedule(round(effort * _STEPS), loop.decisions, exploration, lambda _, visits: visits**-0.7)
    q = learn(parse_manifest(Path(MANIFEST_NAME), document), loop, schedule, seed, progress)
    return document, {TABLE_NAME: write_table(q)}


class _Loop:
    """An episode is a scenario."""

    def __init__(self, source: ScenarioSource, seed: int) -> None:
        self._source, self._twin = source, source.binding.start()
        self._scenarios = source.draw(_SCENARIOS, 2**31 + seed)
        ((self._name, self._target),), ((self._output, self._limits),) = (
            source.objective.targets.items(),
            source.limits.items(),
        )
        self.decisions = len(self._scenarios.stages) * source.stage_decisions

    def reset(self, random: Random) -> Sequence[float]:
        scenario = self._scenarios.pick(int(random.random() * _SCENARIOS))
        self._plant, self._stage, spec = scenario.start(self._twin), scenario.rest, self._source.binding.loop.spec
        self._see, self._clock = SignalConditioner(spec, spec.interval_s).see_batch, itertools.count(0, spec.interval_s)
        self._stages, (self._value, _) = scenario.play(self._plant, spec.interval_s), self._measure()
        self._stage = next(self._stages)
        return self._observe()

    def step(self, moves: Sequence[float], random: Random) -> Sequence[float]:
        plant, (low, high, _) = self._plant, self._limits
        plant.setpoints[self._output] = min(max(plant.setpoints[self._output] + moves[0], low), high)
        plant.advance(self._source.model.period_s)
        self._stage = next(self._stages, self._stage)
        return self._observe()

    def _measure(self) -> tuple[float, float]:
        """The controlled input and its target, as the policy will see them."""
        seen = self._see({**self._stage.held, **self._plant.measure(), **self._plant.setpoints}, next(self._clock))
        return float(seen[self._name]), float(seen[self._target])

    def _observe(self) -> Sequence[float]:
        before, (self._value, target) = self._value, self._measure()
        return self._value - target, self._value - before


def _mirrored(shares: Sequence[float], size: float) -> list[float]:
    """Rounded down, so that a move stays inside its limit."""
    digit = 10.0 ** (np.floor(np.log10(size)) - 2)
    points = [float(f"{share * digit * np.floor(size / digit):.6g}") for share in shares]
    return [*(-point for point in reversed(points)), 0.0, *points]
