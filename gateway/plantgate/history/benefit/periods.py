"""Score each period of a trial. Whoever steered, it is scored in the same way, from the readings alone."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plantgate.config.formulas import parse_formula
from plantgate.config.objective import Objective
from plantgate.core.records import Arm, Ending, Phase, Steering
from plantgate.history.reading import Progress, Reader
from plantgate.runtime.journal_reading import StoredDecision, Summary, TurnFacts
from plantgate.runtime.past_experiments import PastExperiment

Floats = NDArray[np.float64]

_LEAST_SEEN = 0.5  # of a period's scored time
_LONGEST_GAP = 2  # intervals that one reading may stand for


class Aspect(StrEnum):
    ERROR = "error"
    COST = "cost"
    TRAVEL = "travel"
    OUTSIDE = "outside"


class Measure(NamedTuple):
    """Lower is better, in each."""

    aspect: Aspect
    signal: str
    name: str
    unit: str


class Scoring:
    """The measures that a loop's settings give it."""

    def __init__(self, setup: Summary) -> None:
        limits = {
            name: (-np.inf if given.min is None else given.min, np.inf if given.max is None else given.max)
            for name, given in setup.inputs.items()
            if (given.min, given.max) != (None, None)
        }
        cost, units = parse_formula(setup.cost_per_hour) if setup.cost_per_hour else None, setup.units
        self._objective, self._outputs = Objective(dict(setup.targets), limits, cost, {}), list(setup.outputs)
        self.measures = [
            *(Measure(Aspect.ERROR, name, f"mean error of {name}", units[name]) for name in self._objective.targets),
            *([Measure(Aspect.COST, "", "cost", f"{setup.cost_unit} per hour".strip())] if cost else []),
            *(Measure(Aspect.TRAVEL, name, f"travel of {name}", f"{units[name]} per hour") for name in self._outputs),
            *([Measure(Aspect.OUTSIDE, "", "time outside constraints", "minutes per hour")] if limits else []),
        ]

    def score(self, values: Mapping[str, Floats], moves: Mapping[str, Floats], spans_s: Floats) -> Floats:
        """One number for each measure. Along the last axis are readings, each with the time since the one before."""
        terms, hours = self._objective.terms(values, moves), spans_s.sum(axis=-1) / 3600

        def mean(amount: Any) -> Any:
            return (amount * spans_s).sum(axis=-1) / 3600 / hours

        scores = [
            *map(mean, terms.error.values()),
            *([mean(terms.cost_per_hour)] if self._objective.cost else []),
            *(terms.travel[name].sum(axis=-1) / hours for name in self._outputs),
            *([60 * mean(sum(terms.outside.values()) > 0)] if terms.outside else []),
        ]
        return np.stack(scores, axis=-1)


class Period(NamedTuple):
    number: int  # counted from 0
    arm: str
    scores: Floats | None  # None: too little of it was seen
    fallback_share: float  # of its decisions


@dataclass
class _Readings:
    """Of one period, past its settling time, while the loop was with the one whose turn it was."""

    turn: TurnFacts
    rows: list[tuple[float, ...]] = field(default_factory=list)  # a span, every signal, and each output's move
    last: tuple[float, dict[str, float]] | None = None
    decisions: int = 0
    by_fallback: int = 0

    def add(self, stored: StoredDecision, turn: TurnFacts) -> None:
        facts, setup = stored.facts, stored.setup
        self.decisions += facts.steering is not None
        self.by_fallback += facts.steering == Steering.FALLBACK
        in_turn = facts.phase == (Phase.IDLE if turn.arm == Arm.DCS else Phase.ENGAGED)
        if not in_turn or facts.faults or not (sample := stored.unfiltered_sample):
            self.last = None
            return
        if self.last and turn.elapsed_s > turn.settle_s:
            since_s, before = self.last
            span_s = min(turn.elapsed_s - since_s, _LONGEST_GAP * setup.interval_s)
            self.rows.append((span_s, *sample.values(), *(sample[name] - before[name] for name in setup.outputs)))
        self.last = turn.elapsed_s, sample

    def scored(self, setup: Summary, scoring: Scoring) -> Period:
        turn, scores = self.turn, None
        if sum(row[0] for row in self.rows) >= _LEAST_SEEN * (turn.period_s - turn.settle_s):
            spans_s, *columns = np.array(self.rows).T
            values = dict(zip(setup.units, columns, strict=False))
            moves = dict(zip(setup.outputs, columns[len(values) :], strict=True))
            scores = scoring.score(values, moves, spans_s)
        usable = scores is not None and np.isfinite(scores).all()
        return Period(turn.period, turn.arm, scores if usable else None, self.by_fallback / max(1, self.decisions))


class TrialCourse(NamedTuple):
    """A trial as the journal has it."""

    setup: Summary
    measures: list[Measure]
    periods: list[Period]  # those that ran to their end
    turn: TurnFacts  # the last that is known
    last_at: float

    def pairs(self) -> Iterator[tuple[int, Floats, Floats]]:
        """Each pair's number, and the scores of the active policy and of its rival."""
        scores = {(each.number // 2, each.arm == Arm.POLICY): each.scores for each in self.periods}
        for pair in range(self.turn.periods // 2):
            ours, theirs = scores.get((pair, True)), scores.get((pair, False))
            if ours is not None and theirs is not None:
                yield pair, ours, theirs


def read_course(reader: Reader, loop: str, trial: PastExperiment, on_record: Progress) -> TrialCourse | None:
    """None if the journal no longer has a record of it."""
    periods: list[Period] = []
    readings = None
    for stored in reader.decisions(loop, trial.start.at, trial.until):
        on_record()
        if not (turn := stored.facts.turn):
            continue
        if not readings:
            readings, setup, scoring = _Readings(turn), stored.setup, Scoring(stored.setup)
        elif turn.period != readings.turn.period:
            periods.append(readings.scored(setup, scoring))
            readings = _Readings(turn)
        readings.add(stored, turn)
        last_at = stored.at
    if not readings:
        return None
    if trial.ending == Ending.FINISHED:
        periods.append(readings.scored(setup, scoring))
    return TrialCourse(setup, scoring.measures, periods, readings.turn, last_at)
