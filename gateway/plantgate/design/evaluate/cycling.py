"""The gain and the delay at which a policy starts to cycle, found by trials, since a policy need not be linear."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plantgate.design.evaluate.bench import Bench
from plantgate.design.evaluate.trials import run_trial
from plantgate.design.scenarios.scenario import Scenario
from plantgate.design.scenarios.source import ScenarioSource
from plantgate_common.problems import BadValueError

GAINS = (1.5, 2.0, 3.0, 4.5, 8.0)
_DELAYS = (0.25, 0.5, 1.0, 2.0, 4.0)  # times the plant's own delay, with one interval added
_DEAD_TIMES = (0.8, 0.6, 0.3, 0.0)
_HALVINGS = 3
_VISIBLE = 0.03  # of a usual step
_LASTING = 0.85  # of the swing in the window before


class Onset(NamedTuple):
    """Where the loop first cycles or trips. None if it never did."""

    gain: float | None  # times the twin's
    delay_s: float | None  # added to every output
    dead_time: float | None  # a share of the twin's, under 1
    longest_delay_s: float  # that was tried

    @property
    def already(self) -> bool:
        return self.gain == 1


def small_step(source: ScenarioSource) -> Scenario:
    """Half a step from where the loop starts, with no noise."""
    scenario = source.draw(1, 0, gain=1, dead_time=1, anywhere=False).pick(0)
    rest, step = scenario.rest, scenario.stages[0]
    halves = (
        {name: (value + after[name]) / 2 for name, value in before.items()}
        for before, after in zip(rest[1:], step[1:], strict=True)
    )
    return replace(scenario, stages=(type(step)(step.kind, *halves),), noise=False)


def find_onset(source: ScenarioSource, bench: Bench, scenario: Scenario) -> Onset:
    def fails(**changes: Any) -> bool:
        return cycles(source, bench, replace(scenario, **changes))

    delays_s = [share * (source.delay + 1) * bench.spec.interval_s for share in _DELAYS]
    if fails():
        return Onset(1.0, 0.0, 1.0, delays_s[-1])
    return Onset(
        _first(lambda gain: fails(loop_gain=gain), 1.0, GAINS),
        _first(lambda delay_s: fails(delay_s=delay_s), 0.0, delays_s),
        _first(lambda share: fails(dead_time=share), 1.0, _DEAD_TIMES if bench.twin.dead_time_s else ()),
        delays_s[-1],
    )


def cycles(source: ScenarioSource, bench: Bench, scenario: Scenario) -> bool:
    """Whether the loop trips, or swings in the last third of a trial nearly as much as in the third before."""
    interval_s = bench.spec.interval_s
    late = source.delay + 1 + math.ceil(scenario.delay_s / interval_s)
    window = max(min(source.stage_decisions, 100), 8 * late)
    try:
        trace = run_trial(bench, replace(scenario, stage_s=3 * window * interval_s))
    except BadValueError:
        return True
    if stages := bench.spec.discrete:  # switching between two neighbours is how such an output holds a value
        visited = (np.searchsorted(values, trace.values[name][-window:]) for name, values in stages.items())
        return bool(trace.trip) or any(_swing(each) > 1 for each in visited)
    for name in source.objective.targets or source.binding.measured:
        # A user's program keeps its own noise.
        noise = 0.0 if bench.twin.vectorised else source.model.outputs[name].noise[0]
        earlier, later = map(_swing, np.split(trace.values[name][-2 * window :], 2))
        if later > max(_VISIBLE * source.objective.steps[name], 10 * noise, _LASTING * earlier):
            return True
    return bool(trace.trip)


def _swing(values: NDArray[np.float64] | NDArray[np.intp]) -> float:
    """The smaller of the largest fall and the largest rise: a slow approach from one side has none."""
    return float(min((np.maximum.accumulate(values) - values).max(), (values - np.minimum.accumulate(values)).max()))


def _first(fails: Callable[[float], bool], sound: float, ladder: Sequence[float]) -> float | None:
    """Up a ladder first, since a loop that cycles at one delay may settle again at a longer one."""
    for failing in ladder:
        if fails(failing):
            break
        sound = failing
    else:
        return None
    for _ in range(_HALVINGS):
        middle = (sound + failing) / 2
        sound, failing = (sound, middle) if fails(middle) else (middle, failing)
    return (sound + failing) / 2
