"""Runs every policy through the same trials, and boils them down to figures."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from plantgate.design.evaluate.bench import Bench
from plantgate.design.evaluate.trials import SAMPLE_S, Case, Trace, rest_near, run_trial
from plantgate_common.problems import Problem, ProblemError
from plantgate_policies.observations import Floats

MAX_SAMPLES = 20_000_000
_REACHED = 0.01


@dataclass(frozen=True)
class Plan:
    targets: Sequence[float]
    start_error: float
    duration_s: float
    gains: Sequence[float] = (0.8, 1.0, 1.25)
    seeds: Sequence[int] = range(5)
    noise: bool = True


# The pump starts 5.5 kPa above its target, as in the paper.
PLANS = {
    "pump": Plan((5, 10, 20, 30, 35), 5.5, 300),
    "pump-pi": Plan((5, 10, 20, 30, 35), 5.5, 60),
    "tanks": Plan((10, 12, 14), 2, 600),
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
    plan: Plan
    benches: Mapping[str, Bench]
    traces: Mapping[str, Mapping[Case, Sequence[Trace]]]  # by policy and case, one for each seed
    cases: Sequence[Case]
    out_of_reach: Sequence[Case]

    def score(self, policy: str, gain: float | None = None) -> Score:
        cases = [traces for case, traces in self.traces[policy].items() if gain in (None, case.gain)]
        trials = [trace for traces in cases for trace in traces]
        decisions = sum(trace.decisions for trace in trials)
        travel = np.mean([np.abs(np.diff(trace.setpoints, axis=0)).sum(axis=0) for trace in trials], axis=0)
        return Score(
            iae=float(np.mean([trace.iae for trace in trials])),
            offset=max(float(np.abs(np.mean(list(map(_offsets, traces)), axis=0)).max()) for traces in cases),
            overshoot=max(float(np.mean(list(map(_overshoot, traces)))) for traces in cases),
            travel=tuple(travel.tolist()),
            limited_share=sum(trace.limited for trace in trials) / decisions,
            held_share=sum(trace.held for trace in trials) / decisions,
            trips=Counter(trace.trip for trace in trials if trace.trip),
        )


def evaluate(
    benches: Mapping[str, Bench], plan: Plan, progress: Callable[[int, int], None] = lambda done, total: None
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
        start = rest_near(first, case.target + plan.start_error, case.gain)
        for name, bench in benches.items():
            traces[name][case] = [
                run_trial(bench, case, start, plan.duration_s, _noise_seed(case, seed), noise=plan.noise)
                for seed in plan.seeds
            ]
        progress(done, len(cases))
    return Evaluation(plan, benches, traces, cases, [case for case in asked if case not in cases])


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
    return max(0.0, float((-np.sign(trace.errors[0]) * trace.errors).max()))
