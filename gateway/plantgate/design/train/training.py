"""`policy train --plant`: learn a policy for a site's loop, and judge it through the gateway's own `decide`.

training = train(ScenarioSource(binding), seed=0)
save_policy(folder, training.document, training.files)
"""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from plantgate.design.evaluate.bench import Bench, bench_on_twin
from plantgate.design.evaluate.comparison import PI, Comparison, run_all, trial_scenarios
from plantgate.design.evaluate.cycling import cycles, small_step
from plantgate.design.evaluate.trials import run_trial
from plantgate.design.evaluate.verdict import figures_in_words, standing_in_words, variants_tried
from plantgate.design.probe.steps import refusal
from plantgate.design.scenarios.source import ScenarioSource
from plantgate.design.train.network import train_network
from plantgate.design.train.stand_in import stand_in
from plantgate.design.train.table import require_one_pairing, train_table
from plantgate.design.tune import Pairing, tune
from plantgate_common.problems import ProblemError
from plantgate_policies.manifest import FORMAT
from plantgate_policies.saving import build_policy

Kind = Literal["neural", "qtable"]

LEARNED, STILL = "learned", "loop left alone"

_WIDENINGS = (1.0, 1.2)  # a small cycle at a corner costs little loss, so one that is found calls for a second try
_LONG_STAGES = 15
_LEARNING_SHARE = 0.9  # of the progress


@dataclass(frozen=True)
class Training:
    document: dict[str, Any]  # policy.toml
    files: dict[str, bytes]
    comparison: Comparison
    rival: str
    cycles_at: list[tuple[float, float]]  # corners of the uncertainty, as gain and dead time
    notes: list[str]

    @property
    def passed(self) -> bool:
        return self.comparison.standing(LEARNED, self.rival).better and not self.cycles_at

    def verdict(self) -> list[str]:
        comparison = self.comparison
        lines = [
            f"In {len(comparison.scenarios)} new trials, at {variants_tried(comparison)} times the twin's,",
            f"the policy is {standing_in_words(comparison, LEARNED, self.rival)}.",
            figures_in_words(comparison, LEARNED, self.rival),
        ]
        late = " and a dead time of {:.3g}" * bool(comparison.source.model.longest_dead_time_s)
        return lines + [f"It cycles or trips at a gain of {{:.3g}}{late}.".format(*corner) for corner in self.cycles_at]


def train(
    source: ScenarioSource,
    kind: Kind = "neural",
    seed: int = 0,
    progress: Callable[[float], None] = lambda done: None,
    effort: float = 1.0,
) -> Training:
    """`progress` hears the share that is done. `effort` scales the length of the training."""
    if discrete := source.binding.loop.spec.discrete:
        cause = f"has the discrete output {next(iter(discrete))}, and this training needs outputs that take any value"
        raise refusal(
            source.binding, cause, "Use `plantgate policy tune`, or train on LoopEnv, which keeps to the stages."
        )
    if kind == "qtable":
        require_one_pairing(source)
    rival, rival_policy, notes = STILL, build_policy(_standing_still(source)), []
    bench_on_twin(rival_policy, source.binding)  # what would stop the trials is said before the wait
    pairings: tuple[Pairing, ...] = ()
    try:
        tuning = tune(source)
        rival, rival_policy, pairings = PI, build_policy(tuning.document), tuning.pairings
    except ProblemError as error:
        notes.append(f"There is no tuned PI to start from, or to beat: the loop {error.problems[0].cause}.")
    if (quick := stand_in(source)) is not source:
        notes.append(
            "The twin runs one copy at a time, so the policy learned on a model of it. It is judged on the twin."
        )

    def learning(done: float) -> None:
        progress(_LEARNING_SHARE * done)

    for widening in _WIDENINGS:
        if kind == "qtable":
            document, files = train_table(quick, seed, learning, effort)
        else:
            document, files = train_network(_less_certain(quick, widening), pairings, seed, learning, effort)
        cycles_at = list(_failing_corners(source, bench_on_twin(build_policy(document, files), source.binding)))
        if kind == "qtable" or not cycles_at:
            break
    document["origin"] = f"Learned on a twin with seed {seed}, for {source.uncertainty}"
    comparison = run_all(source, {LEARNED: build_policy(document, files), rival: rival_policy}, trial_scenarios(source))
    progress(1.0)
    return Training(document, files, comparison, rival, cycles_at, notes)


def _less_certain(source: ScenarioSource, widening: float) -> ScenarioSource:
    other = copy.copy(source)
    other.gains, other.dead_times = (
        (low / widening, high * widening) for low, high in (source.gains, source.dead_times)
    )
    return other


def _failing_corners(source: ScenarioSource, bench: Bench) -> Iterator[tuple[float, float]]:
    step = small_step(source)
    for gain, dead_time in source.corners():
        corner = replace(step, loop_gain=gain, dead_time=dead_time)
        # A saving may creep up on a limit for longer than any scenario lasts.
        long = replace(corner, stage_s=_LONG_STAGES * corner.stage_s)
        if cycles(source, bench, corner) or (source.objective.cost and run_trial(bench, long).trip):
            yield gain, dead_time


def _standing_still(source: ScenarioSource) -> dict[str, Any]:
    spec = source.binding.loop.spec
    name, item = next(iter(spec.inputs.items()))
    return {
        "format": FORMAT,
        "kind": "linear",
        "interval_s": spec.interval_s,
        "gain": [[0.0]] * len(spec.outputs),
        "observations": [{"name": name, "input": name, "unit": item.unit}],
        "actions": [{"output": key, "unit": output.unit, "type": "delta"} for key, output in spec.outputs.items()],
    }
