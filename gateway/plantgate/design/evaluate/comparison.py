"""Policies on a twin of a site's loop, beside a tuned PI and an MPC, in the same scenarios.

    comparison = compare(ScenarioSource(binding), {"learned": policy})
    comparison.standing("learned", PI).better

`run_all` is the trials alone, for a caller with rivals or scenarios of its own.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from plantgate.config.objective import Objective, Terms
from plantgate.design.evaluate.bench import Bench, bench_on_twin
from plantgate.design.evaluate.cycling import Onset, find_onset, small_step
from plantgate.design.evaluate.trials import Trace, run_trial
from plantgate.design.mpc.controller import mpc_policy
from plantgate.design.probe.steps import refusal
from plantgate.design.scenarios.scenario import Scenario
from plantgate.design.scenarios.source import ScenarioSource
from plantgate.design.tune import tune
from plantgate_common.problems import BadValueError, ProblemError, convert_each
from plantgate_policies.observations import Floats
from plantgate_policies.policy import Policy
from plantgate_policies.saving import build_policy

PI, MPC = "tuned PI", "linear MPC"
MAX_DECISIONS = 5_000_000

_DECISIONS = 6000  # for each policy, that the default number of scenarios aims at
_FILTER_COST = 5  # a decision under constraints takes at least this many times as long
_FEWEST, _MOST = 5, 20
_NOTICEABLE = 0.02

Progress = Callable[[int, int], None]


class Standing(NamedTuple):
    """A policy against a rival. Each change is a share of the rival's loss, and negative is better.

    `change` is of the trials that `Comparison.fair` names. Trips are counted apart.
    """

    change: float
    doubt: float  # half the width of its 95% interval
    worst_change: float
    worst_trial: int
    extra_trips: int  # trials in which the policy tripped and the rival did not
    rival_trips: int  # and the other way round

    @property
    def better(self) -> bool:
        return not self.worse and (bool(self.rival_trips) or self.change < -max(self.doubt, _NOTICEABLE))

    @property
    def worse(self) -> bool:
        return bool(self.extra_trips) or self.change > max(self.doubt, _NOTICEABLE)


@dataclass(frozen=True)
class Comparison:
    source: ScenarioSource
    scenarios: Sequence[Scenario]
    benches: Mapping[str, Bench]
    traces: Mapping[str, Sequence[Trace]]  # by policy, one for each scenario
    onsets: Mapping[str, Onset]
    notes: Sequence[str] = ()

    def terms(self, name: str) -> list[Terms]:
        return [terms_of(self.source.objective, trace, list(self.source.limits)) for trace in self.traces[name]]

    def losses(self, name: str) -> Floats:
        """The mean of each trial. A cost counts from the least that any policy paid there."""
        objective = self.source.objective
        least = np.min([[np.mean(terms.cost_per_hour) for terms in self.terms(other)] for other in self.traces], axis=0)
        above = [
            terms._replace(cost_per_hour=terms.cost_per_hour - floor)
            for terms, floor in zip(self.terms(name), least, strict=True)
        ]
        return np.array([np.mean(objective.loss(terms)) for terms in above])

    def fair(self, name: str, rival: str) -> NDArray[np.bool_]:
        """The trials in which neither tripped, or all of them if that leaves too few to compare.

        Nothing steers a twin after a trip, so that trial's loss is only the plant's drift, and can outweigh the rest.
        """
        whole = ~(self._tripped(name) | self._tripped(rival))
        return whole if whole.sum() > 1 else np.ones_like(whole)

    def standing(self, name: str, rival: str) -> Standing:
        losses, fair = np.array([self.losses(name), np.maximum(self.losses(rival), 1e-9)]), self.fair(name, rival)
        ours, theirs = losses[:, fair]
        ratio, count = ours.sum() / theirs.sum(), len(ours)
        spread = np.std(ours - ratio * theirs, ddof=1) / theirs.mean() if count > 1 else 0.0
        doubt = stdtrit(max(1, count - 1), 0.975) * spread / math.sqrt(count)
        extra, spared = (self._tripped(one) & ~self._tripped(other) for one, other in ((name, rival), (rival, name)))
        changes = losses[0] / losses[1] - 1
        worst = int(np.lexsort((changes, extra))[-1])
        return Standing(
            float(ratio - 1), float(doubt), float(changes[worst]), worst, int(extra.sum()), int(spared.sum())
        )

    def _tripped(self, name: str) -> NDArray[np.bool_]:
        return np.array([bool(trace.trip) for trace in self.traces[name]])


def terms_of(objective: Objective, trace: Trace, outputs: Sequence[str]) -> Terms:
    """At each decision."""
    values = {name: column[1:] for name, column in trace.values.items()}
    return objective.terms(values, {name: np.diff(trace.values[name]) for name in outputs})


def trial_scenarios(
    source: ScenarioSource,
    seeds: int | None = None,
    gains: Sequence[float] | None = None,
    duration_s: float | None = None,
    *,
    noise: bool = True,
) -> list[Scenario]:
    """`seeds` of them at each corner of the uncertainty. The first is on the nominal plant, unless gains are given."""
    corners = source.corners()
    if not source.binding.twin.dead_time_s:  # a delay can be added to such a twin, but none taken away
        corners = [(gain, max(1.0, dead_time)) for gain, dead_time in corners]
    if gains:
        corners = list(product(gains, dict.fromkeys(dead_time for _, dead_time in corners)))
    budget = _DECISIONS // (_FILTER_COST if source.binding.loop.spec.constraints else 1)
    wanted = np.clip(budget // (4 * source.stage_decisions), _FEWEST, _MOST)
    count = len(corners) * (seeds or max(1, round(wanted / len(corners))))
    if count * max(4 * source.stage_decisions, (duration_s or 0) / source.model.period_s) > MAX_DECISIONS:
        cause = f"these trials come to more than {MAX_DECISIONS:,} decisions for each policy"
        raise refusal(source.binding, cause, "Take fewer gains or seeds, or a shorter time.")
    each = np.resize(corners, (count, 2))
    batch = replace(source.draw(count, 0, gain=each[:, 0], dead_time=each[:, 1]), noise=noise)
    if duration_s:
        batch = replace(batch, stage_s=duration_s / len(batch.stages))
    return [batch.pick(index) for index in range(count)]


def compare(
    source: ScenarioSource,
    policies: Mapping[str, Policy],
    scenarios: Sequence[Scenario] | None = None,
    progress: Progress = lambda done, total: None,
    fallback: Policy | None = None,
) -> Comparison:
    """`fallback` stands behind each of `policies` in the trials, and not behind the rivals."""
    convert_each(policies, lambda policy: bench_on_twin(policy, source.binding, fallback))  # before the long part
    scenarios = scenarios or trial_scenarios(source)
    rivals, notes = {}, []
    try:
        rivals[PI] = build_policy(tune(source).document)
    except ProblemError as error:
        notes.append(f"There is no tuned PI to compare with. {error}")
    rivals[MPC] = mpc_policy(source)
    everyone = {f"{name} (given)" if name in (PI, MPC) else name: policy for name, policy in policies.items()} | rivals
    comparison = run_all(source, everyone, scenarios, lambda done, total: progress(done, 2 * total), fallback)
    step, onsets = small_step(source), {}
    for name, bench in comparison.benches.items():
        onsets[name] = find_onset(source, replace(bench, fallback=None), step)  # a fallback would hide a cycle
        progress(len(everyone) + len(onsets), 2 * len(everyone))
    return replace(comparison, onsets=onsets, notes=notes)


def run_all(
    source: ScenarioSource,
    policies: Mapping[str, Policy],
    scenarios: Sequence[Scenario],
    progress: Progress = lambda done, total: None,
    fallback: Policy | None = None,
) -> Comparison:
    benches = {
        name: bench_on_twin(policy, source.binding, None if name in (PI, MPC) else fallback)
        for name, policy in policies.items()
    }
    traces = {}
    for name, bench in benches.items():
        try:
            traces[name] = [run_trial(bench, scenario) for scenario in scenarios]
        except BadValueError as error:
            cause = f"cannot engage on the twin with {name}: {error.cause}"
            raise refusal(source.binding, cause, "Check that the twin rests inside the loop's limits.") from None
        progress(len(traces), len(benches))
    return Comparison(source, scenarios, benches, traces, {})
