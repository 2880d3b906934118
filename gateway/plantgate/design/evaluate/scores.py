"""Boils trials down to figures, and runs the paper's: on a bundled plant, one step to each of a list of targets."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from plantgate.design.evaluate.bench import SAMPLE_S, Bench
from plantgate.design.evaluate.trials import Trace, run_trial
from plantgate.design.scenarios.scenario import Scenario, Stage
from plantgate_common.problems import BadValueError, Problem, ProblemError
from plantgate_policies.observations import Floats

MAX_SAMPLES = 20_000_000
_REACHED = 0.01


class Case(NamedTuple):
    """Every controlled input of the plant gets the same target."""

    target: float
    gain: float


class Rest(NamedTuple):
    setpoints: dict[str, float]
    values: dict[str, float]  # of the controlled inputs


@dataclass(frozen=True)
class ScoringPlan:
    targets: Sequence[float]
    start_error: float
    duration_s: float
    gains: Sequence[float] = (0.8, 1.0, 1.25)
    seeds: Sequence[int] = range(5)
    noise: bool = True


# The pump starts 5.5 kPa above its target, as in the paper.
PLANS = {
    "pump": ScoringPlan((5, 10, 20, 30, 35), 5.5, 300),
    "pump-pi": ScoringPlan((5, 10, 20, 30, 35), 5.5, 60),
    "tanks": ScoringPlan((10, 12, 14), 2, 600),
}


class Score(NamedTuple):
    iae: float  # mean of the trials
    offset: float  # of the worst case: its mean error in the second half
    overshoot: float  # of the worst case: the furthest past the target, as a mean of its seeds
    travel: tuple[float, ...]  # of each output, mean of the trials
    limited_share: float
    held_share: float
    trips: Counter[str]


@dataclass(frozen=True)
class Evaluation:
    plan: ScoringPlan
    benches: Mapping[str, Bench]
    traces: Mapping[str, Mapping[Case, Sequence[Trace]]]  # by policy and case, one for each seed
    cases: Sequence[Case]
    out_of_reach: Sequence[Case]

    def score(self, policy: str, gain: float | None = None) -> Score:
        return score_of([traces for case, traces in self.traces[policy].items() if gain in (None, case.gain)])


def score_of(cases: Sequence[Sequence[Trace]]) -> Score:
    trials = [trace for traces in cases for trace in traces]
    decisions = sum(trace.decisions for trace in trials)
    travel = np.mean([np.abs(np.diff(trace.setpoints, axis=0)).sum(axis=0) for trace in trials], axis=0)
    return Score(
        iae=float(np.mean([trace.iae for trace in trials])),
        offset=max(float(np.abs(np.mean(list(map(_offsets, traces)), axis=0)).max(initial=0)) for traces in cases),
        overshoot=max(float(np.mean(list(map(_overshoot, traces)))) for traces in cases),
        travel=tuple(travel.tolist()),
        limited_share=sum(trace.limited for trace in trials) / decisions,
        held_share=sum(trace.held for trace in trials) / decisions,
        trips=Counter(trace.trip for trace in trials if trace.trip),
    )


def evaluate(
    benches: Mapping[str, Bench], plan: ScoringPlan, progress: Callable[[int, int], None] = lambda done, total: None
) -> Evaluation:
    """A target that no setpoint can reach is left out: its error would drown what sets the policies apart."""
    first = next(iter(benches.values()))
    if any(bench.plant != first.plant for bench in benches.values()):
        cause = "; ".join(f"{name} is for {bench.plant}" for name, bench in benches.items())
        raise ProblemError(Problem("", "", cause, "Compare policies for one plant at a time."))
    asked = [Case(*pair) for pair in dict.fromkeys(product(plan.targets, plan.gains))]
    intervals_s = [bench.spec.interval_s for bench in benches.values()]
    samples = sum(max(plan.duration_s, interval_s) / min(SAMPLE_S, interval_s) for interval_s in intervals_s)
    if samples * len(asked) * len(plan.seeds) > MAX_SAMPLES:
        remedy = "Take fewer targets, gains or seeds, or a shorter time."
        raise ProblemError(Problem("", "", f"these trials come to more than {MAX_SAMPLES:,} samples", remedy))
    cases = [case for case in asked if _within_reach(first, case)]
    if not cases:
        raise ProblemError(Problem("", "--targets", f"none is within reach of the {first.plant}", "Choose others."))

    traces: dict[str, dict[Case, list[Trace]]] = {name: {} for name in benches}
    for done, case in enumerate(cases, 1):
        start = rest_near(first, case.target + plan.start_error, case.gain, on_stages=True)
        for name, bench in benches.items():
            try:
                traces[name][case] = [run_trial(bench, _step(bench, plan, case, start, seed)) for seed in plan.seeds]
            except BadValueError as refusal:
                cause = f"the loop cannot engage for a target of {case.target:g}: {refusal.cause}"
                raise ProblemError(Problem("", "", cause, "Change --targets or --start-error.")) from None
        progress(done, len(cases))
    return Evaluation(plan, benches, traces, cases, [case for case in asked if case not in cases])


def rest_near(bench: Bench, value: float, gain: float, *, on_stages: bool = False) -> Rest:
    """The steady state nearest to `value` that the loop's ranges allow. Switching can hold one between two stages."""
    process, outputs = bench.twin, bench.spec.outputs
    process.reset(gain=gain)
    process.targets = dict.fromkeys(process.targets, value)

    def errors(setpoints: Floats) -> list[float]:
        process.set_setpoints(dict(zip(outputs, setpoints.tolist(), strict=True)))
        process.settle()
        return [process.true_values()[name] - value for name in process.targets]

    low, high = np.array([output.range for output in outputs.values()]).T
    nominal = np.array([process.setpoints[name] for name in outputs]).clip(low, high)
    best = least_squares(errors, nominal, bounds=(low, high), method="dogbox").x
    errors(
        np.array([out.resting_near(at) for out, at in zip(outputs.values(), best, strict=True)]) if on_stages else best
    )
    return Rest(process.setpoints, {name: process.true_values()[name] for name in process.targets})


def _step(bench: Bench, plan: ScoringPlan, case: Case, start: Rest, seed: int) -> Scenario:
    valid = {name: bench.spec.inputs[name].valid for name in bench.targets}
    held = {name: float(np.clip(start.values[measured], *valid[name])) for name, measured in bench.targets.items()}
    rest = Stage("start", held, start.values)
    step = Stage("target", dict.fromkeys(held, case.target), dict.fromkeys(start.values, case.target))
    return Scenario(
        start.setpoints, rest, (step,), plan.duration_s, case.gain, seed=_noise_seed(case, seed), noise=plan.noise
    )


def _noise_seed(case: Case, seed: int) -> int:
    """Every policy meets the same noise in a trial, and each target has noise of its own."""
    return seed * 1_000_003 + round(1000 * case.target)


def _within_reach(bench: Bench, case: Case) -> bool:
    ranges = [bench.spec.inputs[name].valid for name in bench.targets]
    if not all(low <= case.target <= high for low, high in ranges):
        return False
    return all(abs(value - case.target) < _REACHED for value in rest_near(bench, *case).values.values())


def _offsets(trace: Trace) -> Floats:
    means: Floats = trace.errors[len(trace.errors) // 2 :].mean(axis=0)
    return means


def _overshoot(trace: Trace) -> float:
    return float((-np.sign(trace.errors[0]) * trace.errors).max(initial=0))
