"""What a policy is trained on: the loop's usual scenarios, made harder in the ways that a real plant is."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from plantgate.design.scenarios.scenario import Scenario, Stage
from plantgate.design.scenarios.source import ScenarioSource
from plantgate.design.train.rollouts import Course

_BEYOND = 1.06  # the uncertainty is widened by this, so that its corners are inside what was trained
_OUTPUT_GAIN_SPREAD = 0.07
_LATEST = 0.3  # of an interval
_LONG_SHARE, _LONG_STEP = 0.08, 3.0
_LONGEST_STAGE, _DELAYS_IN_A_STAGE = (
    150,
    5,
)  # in decisions: a closed loop is done long before a slow plant alone would be
# In usual steps. A policy that has never met noise on an input may react to it without bound.
_MEASUREMENT_NOISE, _UNSTATED_LOAD_NOISE = 0.003, 0.02


def stage_decisions(source: ScenarioSource) -> int:
    return min(source.stage_decisions, max(_LONGEST_STAGE, _DELAYS_IN_A_STAGE * source.delay))


def draw_course(source: ScenarioSource, count: int, chance: np.random.Generator) -> Course:
    binding, steps = source.binding, source.objective.steps
    spec = binding.loop.spec
    gains, dead_times = (
        chance.uniform(low / _BEYOND, high * _BEYOND, count) for low, high in (source.gains, source.dead_times)
    )
    # Evaluation draws its scenarios from small seeds.
    scenarios = source.draw(count, int(chance.integers(2**31, 2**32)), gain=gains, dead_time=dead_times)
    scenarios = _with_long_steps(source, scenarios, chance.random(count) < _LONG_SHARE)
    if not spec.targets:  # it takes time to get to the cheapest point, and more to show that it can stay there
        scenarios = replace(scenarios, stages=(scenarios.rest, scenarios.rest, *scenarios.stages, scenarios.stages[-1]))
    noise = {name: _MEASUREMENT_NOISE * steps[name] for name in binding.measured}
    noise |= {load.name: _UNSTATED_LOAD_NOISE * steps[load.name] for load in binding.twin.loads if not load.noise}
    spread = _OUTPUT_GAIN_SPREAD * (len(spec.outputs) > 1)
    return Course(
        replace(scenarios, stage_s=stage_decisions(source) * spec.interval_s),
        chance.uniform(1 - spread, 1 + spread, (count, len(spec.outputs))),
        np.maximum(0, chance.uniform(-_LATEST, _LATEST, (count, 1))),
        np.array([noise.get(name, 0.0) for name in (*spec.inputs, *spec.outputs)]),
    )


def _with_long_steps(source: ScenarioSource, scenarios: Scenario, chosen: NDArray[np.bool_]) -> Scenario:
    """An operator may ask for any valid target, even one that is out of reach or past a limit."""
    spec, rest, first = source.binding.loop.spec, scenarios.rest, scenarios.stages[0]
    targets = {
        name: np.where(chosen, rest.targets[name] + _LONG_STEP * (value - rest.targets[name]), value).clip(*valid)
        for name, value in first.targets.items()
        for valid in [spec.inputs[spec.targets[name]].valid]
    }

    def lengthened(stage: Stage) -> Stage:
        held = {**stage.held, **{spec.targets[name]: value for name, value in targets.items()}}
        return stage._replace(held=held, targets=targets)

    return replace(scenarios, stages=(lengthened(first), *scenarios.stages[1:]))
