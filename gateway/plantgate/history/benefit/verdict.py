"""A trial's verdict, in words that a manager can read."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np

from plantgate.core.experiments.trial import LONGEST_S, MOST_PERIODS
from plantgate.core.records import Arm, Ending, TrialPlan
from plantgate.history.benefit.intervals import LEAST_CHANGE, LEAST_PAIRS, Estimate, estimate
from plantgate.history.benefit.periods import Aspect, Measure, TrialCourse, read_course
from plantgate.history.reading import Progress, Reader
from plantgate.runtime.journal_reading import Past
from plantgate.runtime.past_experiments import PastExperiment, latest_experiment

_ADVISED_PAIRS = 6  # where nothing is known of the spread
_UNMEASURED = {
    Aspect.ERROR: "Error is not measured: no input of this loop has a target.",
    Aspect.COST: "Cost is not measured: this loop has no objective.",
    Aspect.OUTSIDE: "Time outside constraints is not measured: this loop has no constraints.",
}


class Judgement(StrEnum):
    BETTER = "better"
    WORSE = "worse"
    MIXED = "mixed"
    NOT_SHOWN = "not shown yet"


def judgement_of(found: Estimate) -> Judgement:
    return Judgement.NOT_SHOWN if not found.shown else Judgement.BETTER if found.change < 0 else Judgement.WORSE


@dataclass(frozen=True)
class Benefit:
    trial: PastExperiment
    course: TrialCourse
    pairs: int
    estimates: dict[Measure, Estimate]  # empty until a pair is complete
    damaged: int  # records

    @property
    def rival(self) -> str:
        return f"policy {self.course.turn.against}" if self.course.turn.against else "the DCS's own control"

    @property
    def judgement(self) -> Judgement:
        """Travel alone decides nothing where there is an error or a cost: a controller that does nothing has none."""
        shown = {measure: judgement_of(found) for measure, found in self.estimates.items() if found.shown}
        if not shown or (self._aims and all(measure.aspect is Aspect.TRAVEL for measure in shown)):
            return Judgement.NOT_SHOWN
        return Judgement.MIXED if len(ways := set(shown.values())) > 1 else ways.pop()

    @property
    def headline(self) -> str:
        sentences = [f"{self.judgement.capitalize()}."]
        ours = f"policy {self.course.setup.policy}"
        changes = [f"the {measure.name} is {_in_words(measure, e)}" for measure, e in self.estimates.items() if e.shown]
        if not changes:
            return f"{sentences[0]} The trial cannot yet tell whether {ours} does better or worse than {self.rival}."
        sentences.append(f"With {ours} in place of {self.rival}, {', and '.join(changes)}.")
        if unshown := [measure.name for measure in self._aims if not self.estimates[measure].shown]:
            sentences.append(f"No change is shown in the {' or the '.join(unshown)}.")
        return " ".join(sentences)

    @property
    def _aims(self) -> list[Measure]:
        return [measure for measure in self.course.measures if measure.aspect in (Aspect.ERROR, Aspect.COST)]

    @property
    def open_question(self) -> Measure | None:
        """The measure that matters most, of those that might yet be shown."""
        if self.judgement is Judgement.NOT_SHOWN:
            return self.course.measures[0]
        return next((measure for measure in self._aims if not self.estimates[measure].shown), None)

    @property
    def periods_needed(self) -> int | None:
        """By a whole trial, to settle the open question. A running one has wide intervals until its planned end."""
        if not (measure := self.open_question):
            return None
        if self.pairs < LEAST_PAIRS:
            return max(self.course.turn.periods, 2 * _ADVISED_PAIRS)
        needed = self.estimates[measure].pairs_needed
        return needed and max(2 * needed, 2 * self.pairs + 2 if self.trial.ending else self.course.turn.periods)

    @property
    def _will_do(self) -> bool:
        """Whether this trial is still running, and is long enough."""
        return not self.trial.ending and self.periods_needed == self.course.turn.periods

    @property
    def more_s(self) -> float | None:
        """The rest of this trial or else the whole of a new one, since two trials are never added together."""
        turn, needed = self.course.turn, self.periods_needed
        return needed and (needed - turn.period * self._will_do) * turn.period_s

    @property
    def outlook(self) -> str:
        turn, needed = self.course.turn, self.periods_needed
        if not (measure := self.open_question):
            return ""
        if not needed:
            return f"The {measure.name} was the same under both, so a longer trial would show no more."
        time = f"about {duration(self.more_s or 0)}"
        step = (
            f"let this trial run to its end, {time} longer"
            if self._will_do
            else f"run a new trial of {needed:,} periods, which takes {time}"
        )
        if self.pairs < LEAST_PAIRS:
            return f"A verdict needs {LEAST_PAIRS} pairs of periods at the very least, and has {self.pairs}, so {step}."
        found = self.estimates[measure]
        size = (
            "of the size seen so far"
            if abs(found.change) > LEAST_CHANGE * abs(found.theirs)
            else f"of {LEAST_CHANGE:.0%}"
        )
        aim = f"To show a change {size} in the {measure.name}"
        if needed > MOST_PERIODS or needed * turn.period_s > LONGEST_S:
            return f"{aim} would take {needed:,} periods and {time}, which is more than one trial can run."
        return f"{aim}, {step}."

    @property
    def standing(self) -> str:
        """How far the trial came."""
        turn, trial = self.course.turn, self.trial
        if trial.ending == Ending.FINISHED:
            return f"The trial ran all of its {turn.periods} periods of {duration(turn.period_s)}."
        where = f"period {turn.period + 1} of {turn.periods}"
        if not trial.ending:
            return f"The trial has not ended: its last record is in {where}. Until its end, the intervals are wider."
        who = f"policy {self.course.setup.policy}" if turn.arm == Arm.POLICY else self.rival
        cause = f"{trial.reason.rstrip('.')}{f' ({trial.ended_by})' if trial.ended_by else ''}"
        return f"The trial ended early, in {where}, in the turn of {who}. {cause}. That period is not scored."

    def notes(self) -> Iterator[str]:
        setup, periods = self.course.setup, self.course.periods
        if not self.course.turn.against:
            for _, target in setup.targets:
                if not (setup.inputs[target].node or setup.inputs[target].formula):
                    yield f"The gateway holds {target}. The error is fair only if the DCS had the same target."
            travels = {each.signal: found for each, found in self.estimates.items() if each.aspect is Aspect.TRAVEL}
            if still := [name for name, found in travels.items() if not found.theirs]:
                yield (
                    f"The DCS never moved {' or '.join(still)} in its turns, so the policy is compared with a fixed "
                    "setpoint. If a controller should have moved it, check that it was not in manual."
                )
        for ours, name in ((True, f"policy {setup.policy}"), (False, self.rival)):
            shares = [each.fallback_share for each in periods if (each.arm == Arm.POLICY) == ours]
            if any(shares):
                yield f"The fallback made {np.mean(shares):.1%} of the decisions of {name}. They count as its own."
        if unscored := sum(each.scores is None for each in periods):
            yield f"{unscored} period(s) had too few good readings, and their pairs are left out."
        if self.damaged:
            yield f"{self.damaged:,} damaged or altered record(s) are left out. A replay shows them."
        measured = {measure.aspect for measure in self.course.measures}
        yield from (note for aspect, note in _UNMEASURED.items() if aspect not in measured)

    def as_json(self) -> dict[str, Any]:
        setup, turn = self.course.setup, self.course.turn
        return {
            "loop": setup.name,
            "policy": setup.policy,
            "policy_digest": setup.policy_digest,
            "against": turn.against or Arm.DCS.value,
            "verdict": self.judgement.value,
            "headline": self.headline,
            "standing": self.standing,
            "outlook": self.outlook or None,
            "ending": self.trial.ending,
            "pairs": self.pairs,
            "periods_needed": self.periods_needed,
            "more_s": self.more_s,
            "measures": [
                measure._asdict()
                | {"policy": found.ours, "rival": found.theirs, "change": found.change, "interval": found.interval}
                | {"relative_change": found.share, "relative_interval": found.relative}
                | {"verdict": judgement_of(found).value}
                for measure, found in self.estimates.items()
            ],
            "notes": list(self.notes()),
        }


def latest_benefit(
    past: Past, loop: str, until: float = math.inf, on_record: Progress = lambda: None
) -> Benefit | None:
    """Of the last trial that began before `until`, if the journal has one."""
    reader, trial = Reader(past), latest_experiment(past, loop, TrialPlan.kind, until)
    if not (trial and (course := read_course(reader, loop, trial, on_record))):
        return None
    pairs, estimates = [scores for _, *scores in course.pairs()], {}
    if pairs:
        ours, theirs = np.array(pairs).transpose(1, 0, 2)
        found = estimate(ours, theirs, course.turn.periods // 2, finished=trial.ending == Ending.FINISHED)
        estimates = dict(zip(course.measures, found, strict=True))
    return Benefit(trial, course, len(pairs), estimates, reader.damaged)


def duration(seconds: float) -> str:
    for unit, size, least in (("days", 86400, 3), ("h", 3600, 1), ("min", 60, 2)):
        if seconds >= least * size:
            return f"{amount(seconds / size)} {unit}"
    return f"{amount(seconds)} s"


def amount(value: float, sign: str = "") -> str:
    return f"{value:{sign},.0f}" if abs(value) >= 100 else f"{value:{sign}.3g}"


def percent(share: float, sign: str = "") -> str:
    return f"{share:{sign},.{0 if abs(share) >= 0.095 else 1}%}"


def _in_words(measure: Measure, found: Estimate) -> str:
    way = "lower" if found.change < 0 else "higher"
    if found.relative and found.share is not None:
        low, high = sorted(map(abs, found.relative))
        return f"{percent(abs(found.share))} {way} ({percent(low)} to {percent(high)})"
    low, high = sorted(map(abs, found.interval or ()))
    return f"{amount(abs(found.change))} {measure.unit} {way} ({amount(low)} to {amount(high)})"
