"""One trial: the plant is at rest, its target steps, and the policy has a fixed time to follow."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from plantgate.core.records import Mode, Verdict
from plantgate.design.closed_loop import ClosedLoop
from plantgate.design.evaluate.bench import Bench
from plantgate_common.problems import BadValueError, Problem, ProblemError
from plantgate_policies.observations import Floats

SAMPLE_S = 1.0  # the true values are also followed between decisions, at least this often
_SHADOW_DECISIONS = 10


class Case(NamedTuple):
    """Every controlled input of the plant gets the same target."""

    target: float
    gain: float


class Rest(NamedTuple):
    setpoints: dict[str, float]
    values: dict[str, float]  # of the controlled inputs


@dataclass(frozen=True)
class Trace:
    """Errors are true values, with no sensor noise, less the target: a row a sample, a column a controlled input."""

    case: Case
    times_s: Floats
    errors: Floats
    setpoints: Floats
    decisions: int  # those made in auto, of which:
    limited: int
    held: int
    trip: str

    @property
    def iae(self) -> float:
        return float(np.trapezoid(np.abs(self.errors).sum(axis=1), self.times_s))


def rest_near(bench: Bench, value: float, gain: float) -> Rest:
    """The steady state nearest to `value` that the loop's ranges allow."""
    process, outputs = bench.process(gain=gain), bench.spec.outputs
    process.targets = dict.fromkeys(process.targets, value)

    def errors(setpoints: Floats) -> list[float]:
        process.set_setpoints(dict(zip(outputs, setpoints.tolist(), strict=True)))
        process.settle()
        return [process.true_values()[name] - value for name in process.targets]

    low, high = np.array([output.range for output in outputs.values()]).T
    nominal = np.array([process.setpoints[name] for name in outputs]).clip(low, high)
    errors(least_squares(errors, nominal, bounds=(low, high), method="dogbox").x)
    return Rest(process.setpoints, {name: process.true_values()[name] for name in process.targets})


def run_trial(bench: Bench, case: Case, start: Rest, duration_s: float, seed: int, *, noise: bool = True) -> Trace:
    process = bench.process(start.setpoints, gain=case.gain, noise=noise, seed=seed)
    process.targets = dict(start.values)
    process.settle()
    valid = {name: bench.spec.inputs[name].valid for name in bench.targets}
    held = {name: float(np.clip(start.values[measured], *valid[name])) for name, measured in bench.targets.items()}
    shadow = max(_SHADOW_DECISIONS, bench.policy.history)
    try:
        loop = ClosedLoop(bench.spec, bench.policy, process, held, bench.model, shadow_decisions=shadow)
    except BadValueError as refusal:
        cause = f"the loop cannot engage for a target of {case.target:g}: {refusal.cause}"
        raise ProblemError(Problem("", "", cause, "Change --targets or --start-error.")) from None
    process.targets, loop.held = dict.fromkeys(process.targets, case.target), dict.fromkeys(held, case.target)

    def sample() -> list[float]:
        true = process.true_values()
        errors = [true[name] - case.target for name in process.targets]
        return [loop.time_s, *errors, *(process.setpoints[output.name] for output in process.outputs)]

    interval_s, rows, decisions = bench.spec.interval_s, [sample()], []
    samples = math.ceil(interval_s / SAMPLE_S)
    for _ in range(max(1, round(duration_s / interval_s))):
        record = loop.scan().record
        if record.state.mode is Mode.AUTO:
            decisions.append(record.decision)
        for _ in range(samples):
            loop.wait(interval_s / samples)
            rows.append(sample())
    times_s, errors, setpoints = np.split(np.array(rows), [1, 1 + len(process.targets)], axis=1)
    limited = sum(bool(decision.limits) for decision in decisions)
    holds = sum(decision.verdict not in (Verdict.MOVE, Verdict.STAY) for decision in decisions)
    trip = loop.state.trip.message if loop.state.trip else ""
    return Trace(case, times_s[:, 0], errors, setpoints, len(decisions), limited, holds, trip)
