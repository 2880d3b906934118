"""One trial: a policy in a scenario, through `decide`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from plantgate.config.derived import formulas_of, with_formulas
from plantgate.core.records import Mode, Steering, Verdict
from plantgate.design.closed_loop import ClosedLoop
from plantgate.design.evaluate.bench import Bench
from plantgate.design.scenarios.scenario import Scenario, Stage
from plantgate_policies.observations import Floats

_SHADOW_DECISIONS = 10


@dataclass(frozen=True)
class Trace:
    """True values, with no sensor noise. Each array has a row for each sample."""

    times_s: Floats
    values: Mapping[str, Floats]  # of the loop's inputs and outputs, and the twin's own
    errors: Floats  # a column for each controlled input: it less its target
    setpoints: Floats  # a column for each output
    decisions: int  # those made in auto, of which:
    limited: int
    held: int
    trip: str
    by_fallback: int = 0  # decisions that the fallback steered

    @property
    def iaes(self) -> Floats:
        return np.asarray(np.trapezoid(np.abs(self.errors), self.times_s, axis=0))

    @property
    def iae(self) -> float:
        return float(self.iaes.sum())


def run_trial(bench: Bench, scenario: Scenario) -> Trace:
    """Raises `BadValueError` if the loop cannot engage where the scenario starts."""
    plant, spec = scenario.start(bench.twin), bench.spec
    shadow = max(_SHADOW_DECISIONS, *(each.history for each in (bench.policy, bench.fallback) if each))
    loop = ClosedLoop(
        spec, bench.policy, plant, scenario.rest.held, bench.model, shadow_decisions=shadow, fallback=bench.fallback
    )
    formulas = formulas_of(spec)
    times_s, rows, errors, decisions = [], [], [], []

    def sample(stage: Stage) -> None:
        times_s.append(loop.time_s)
        rows.append(with_formulas(formulas, {**stage.held, **plant.true_values(), **plant.setpoints}))
        errors.append([rows[-1][name] - target for name, target in stage.targets.items()])

    samples = max(1, math.ceil(spec.interval_s / bench.sample_s))
    sample(scenario.stages[0])
    for stage in scenario.play(plant, spec.interval_s):
        loop.held = dict(stage.held)
        record = loop.scan().record
        if record.state.mode is Mode.AUTO:
            decisions.append(record.decision)
        for _ in range(samples):
            loop.wait(spec.interval_s / samples)
            sample(stage)
    values = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    return Trace(
        np.array(times_s),
        values,
        np.array(errors),
        np.column_stack([values[name] for name in spec.outputs]),
        len(decisions),
        limited=sum(bool(decision.limits) for decision in decisions),
        held=sum(decision.verdict not in (Verdict.MOVE, Verdict.STAY) for decision in decisions),
        trip=loop.state.trip.message if loop.state.trip else "",
        by_fallback=sum(decision.steering is Steering.FALLBACK for decision in decisions),
    )
