"""A loop's journal as data to identify from."""

import itertools
import math
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from plantgate.core.constraints.model import Model
from plantgate.core.records import Text
from plantgate.core.sensing.words import matches
from plantgate.design.identify.recording import Recording, Timing
from plantgate.runtime.journal_reading import DamagedRecordError, Past, StoredDecision
from plantgate.runtime.past_step_tests import latest_step_test
from plantgate_common.problems import Problem, ProblemError
from plantgate_common.units import same_unit

MAX_RECORDS = 200_000


class Journaled(NamedTuple):
    recording: Recording
    interval_s: float
    model: Model | None  # that of the loop's constraints at the time
    is_step_test: bool


def read_journal(
    past: Past,
    site: str,
    loop: str,
    inputs: Sequence[str],
    outputs: Sequence[str],
    hours: float | None,
    loads: Sequence[str] = (),
) -> Journaled:
    """The latest step test, unless `hours` are given or there is none: then the newest records.

    By default the model spans the loop's outputs and its limited inputs. That of a step test spans all that the
    loop's model does, and its controlled inputs.
    """

    def refusal(cause: str, remedy: str) -> ProblemError:
        return ProblemError(Problem(site, f"loops.{loop}", cause, remedy))

    try:
        if not (newest := next(past.decisions(loop, newest_first=True, page=1), None)):
            known = ", ".join(past.loops()) or "none"
            raise refusal(f"has no decision in the journal (its loops: {known})", "Run the loop first; shadow will do.")
        test = None if hours else latest_step_test(past, loop)
        spec = test.setup if test else newest.setup
        if test and not outputs:
            outputs, loads = test.predicted, loads or test.loads
        inputs = tuple(inputs or spec.outputs)
        outputs = tuple(outputs or (name for name, i in spec.inputs.items() if (i.min, i.max) != (None, None)))
        if not (outputs := tuple(name for name in outputs if name not in loads)):
            names = ", ".join(spec.inputs)
            raise refusal("has no constraints to say what to predict", f"Give --measurements, of {names}.")
        outputs += tuple(loads)
        if unknown := sorted({*inputs} - spec.outputs.keys() | {*outputs} - spec.inputs.keys()):
            remedy = f"Take --setpoints from {', '.join(spec.outputs)}, and the others from {', '.join(spec.inputs)}."
            raise refusal(f"{', '.join(unknown)} does not fit", remedy)
        units = {name: spec.outputs[name].unit for name in inputs} | {name: spec.inputs[name].unit for name in outputs}
        since, until = newest.at - 3600 * hours if hours else -math.inf, math.inf
        if test:
            since, until = test.experiment.start.at, test.experiment.until
        records = itertools.islice(past.decisions(loop, since, until, newest_first=True), MAX_RECORDS)
        rows = np.array([[stored.at, *_values(stored, units)] for stored in records])
    except DamagedRecordError as error:
        raise refusal(str(error), "Leave the damaged part out with --hours.") from None
    rows = rows[np.unique(rows[:, 0], return_index=True)[1]]
    times, setpoints, measured = np.split(rows, [1, 1 + len(inputs)], axis=1)
    notes = (f"Only the newest {MAX_RECORDS:,} records were read.",) * (len(rows) == MAX_RECORDS)
    source = site
    if test:
        began = datetime.fromtimestamp(since, UTC).strftime("%Y-%m-%d %H:%M UTC")
        source, notes = f"{site}, the step test of {began}", (*notes, f"The data is the step test of {began}.")
    recording = Recording(
        source, inputs, outputs, times[:, 0] - times[0], setpoints, measured, Timing.BEFORE, units, notes, tuple(loads)
    )
    return Journaled(recording, spec.interval_s, Model.model_validate(spec.model) if spec.model else None, bool(test))


def _values(stored: StoredDecision, units: dict[str, str]) -> list[float]:
    """NaN for what was not Good, was in another unit then, or was read while the plant was at fault."""
    setup, facts = stored.setup, stored.facts
    read = zip(setup.units.items(), facts.inputs + facts.readbacks, strict=False)
    readings = {name: value for (name, unit), value in read if name in units and same_unit(unit, units[name])}
    states = [Text(*read) if isinstance(read, tuple) else read for read in facts.permissives]
    permitted = all(map(matches, states, setup.permissives))
    sound = stored.intact and permitted and not facts.faults
    values = map(readings.get, units)
    return [value if sound and isinstance(value, float) and math.isfinite(value) else math.nan for value in values]
