"""A loop's latest step test in the journal: what was asked, and whether its data is enough for a model."""

import itertools
from typing import NamedTuple

import numpy as np

from plantgate.core.experiments.sufficiency import Sufficiency, judge
from plantgate.core.records import StepTestPlan
from plantgate.runtime.journal_reading import Past, StepTestFacts, Summary
from plantgate.runtime.past_experiments import PastExperiment, latest_experiment

MOST_JUDGED = 5000  # records


class PastStepTest(NamedTuple):
    experiment: PastExperiment
    plan: StepTestFacts
    setup: Summary  # a reload ends a test, so these were its settings throughout

    @property
    def stepped(self) -> list[str]:
        return [name for name, size in zip(self.setup.outputs, self.plan.amplitudes, strict=True) if size]

    @property
    def predicted(self) -> list[str]:
        """What a model of the loop must predict: all that its model does now, and each controlled input."""
        return list(dict.fromkeys([*self._in_model("outputs"), *(name for name, _ in self.setup.targets)]))

    @property
    def loads(self) -> list[str]:
        return self._in_model("loads")

    def _in_model(self, table: str) -> list[str]:
        return list((self.setup.model or {}).get(table, ()))


def latest_step_test(past: Past, loop: str) -> PastStepTest | None:
    if not (found := latest_experiment(past, loop, StepTestPlan.kind)):
        return None
    records = past.decisions(loop, found.start.at, page=10)
    first = next((stored for stored in itertools.islice(records, 10) if stored.facts.step_test), None)
    return PastStepTest(found, first.facts.step_test, first.setup) if first and first.facts.step_test else None


def sufficiency(past: Past, test: PastStepTest) -> Sufficiency:
    setup, rows, last_at = test.setup, [], np.inf
    records = past.decisions(setup.name, test.experiment.start.at, test.experiment.until, newest_first=True)
    for stored in itertools.islice(records, MOST_JUDGED):
        sample = None if stored.facts.faults else stored.unfiltered_sample
        if sample and sample.keys() == setup.units.keys() and last_at - stored.at > setup.interval_s / 2:
            rows.append([sample[name] for name in setup.units])
            last_at = stored.at
    columns = dict(zip(setup.units, np.reshape(rows[::-1], (-1, len(setup.units))).T, strict=True))
    others = [name for name in (*setup.outputs, *test.loads) if name not in test.stepped]
    return judge(columns, test.stepped, others, test.predicted)
