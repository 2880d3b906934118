"""A CSV of observations, one row per decision, as `policy act` and the known answers have it."""

from functools import partial
from pathlib import Path

import numpy as np

from plantgate_common.problems import ProblemError
from plantgate_common.tables import TableRow, TextTable, number, places, split_heading
from plantgate_common.units import same_unit
from plantgate_policies.manifest import Manifest, Observation, RunningSum
from plantgate_policies.observations import Floats, add_up, look_back


class ObservationFile:
    """Columns go by name, so their order and any further columns do not matter.

    An observation with no column of its own is worked out from the columns of its inputs, and from earlier rows.
    """

    def __init__(self, path: Path, content: bytes, manifest: Manifest) -> None:
        self._table = table = TextTable(path, content)
        self._manifest = manifest
        units = {action.output: action.unit for action in manifest.actions}
        for item in manifest.observations:
            units |= {name: item.unit for name in (item.name, item.source, item.minus) if name}
        self._header = table.find_header(units)
        self.has_header = any(places(self._header.cells, name) for name in units)
        if not self.has_header:
            self._header = self._assume_header()
        used = {place: (name, unit) for name, unit in units.items() for place in places(self._header.cells, name)}
        rows = self._check_units(list(table.rows(self._header, max(used) + 1)), used)
        if not rows:
            raise table.refusal(0, "has no rows below its header", "Add one row for each decision.")
        self.lines = [row.line for row in rows]
        self._columns = dict(zip(sorted(used), table.numbers(lambda: rows, sorted(used)).T, strict=True))

    def observations(self) -> tuple[Floats, int]:
        """One row per decision, and how many rows at the top only fill the history."""
        columns, observations = [], self._manifest.observations
        warm_up = max((item.history - 1 for item in observations if self._column(item.name) is None), default=0)
        for observation in observations:
            if (column := self._column(observation.name)) is None:
                with np.errstate(all="ignore"):
                    column = look_back(observation, partial(_delayed, self._signal(observation)))
                    column = _summed(observation.sum, column, warm_up) if observation.sum else column
            elif observation.minus and observation.is_present_value:
                self._check_sign(observation, observation.minus, column)
            columns.append(column)
        return np.stack(columns, axis=1), warm_up

    def actions(self) -> Floats:
        """An output may share its name with an observation, such as its own read-back. Its column is the later one."""
        columns = []
        for action in self._manifest.actions:
            found = places(self._header.cells, action.output)
            shared = any(found == places(self._header.cells, item.name) for item in self._manifest.observations)
            if len(found) <= shared:
                raise self._missing(action.output)
            columns.append(self._columns[found[shared]])
        return np.stack(columns, axis=1)

    def _column(self, name: str) -> Floats | None:
        found = places(self._header.cells, name)
        if len(found) > 1 + bool(places([action.output for action in self._manifest.actions], name)):
            raise self._table.refusal(self._header.line, f"has {len(found)} columns named {name}", "Keep one.")
        return self._columns[found[0]] if found else None

    def _signal(self, observation: Observation) -> Floats:
        """The observation's present value, before `lag`, `change`, `average` and `sum`."""
        for other in self._manifest.observations:
            same = other.is_present_value and (other.source, other.minus) == (observation.source, observation.minus)
            if same and (column := self._column(other.name)) is not None:
                return column
        source = self._column(observation.source)
        minus = self._column(observation.minus) if observation.minus else 0.0
        if source is None or minus is None:
            raise self._missing(observation.name)
        return source - minus

    def _check_sign(self, observation: Observation, minus: str, given: Floats) -> None:
        """A file with a difference and both of its inputs shows which way round the trainer took it."""
        first, second = self._column(observation.source), self._column(minus)
        if first is None or second is None or first is given or second is given:
            return
        with np.errstate(all="ignore"):
            as_stated, as_swapped = (np.nansum(np.abs(given - sign * (first - second))) for sign in (1, -1))
        if as_swapped < as_stated / 10:
            cause = f"{observation.name} is {minus} - {observation.source} here, and the reverse in the manifest"
            raise self._table.refusal(0, cause, "Swap the observation's input and minus, if this file is right.")

    def _missing(self, name: str) -> ProblemError:
        cause = f"has no column {name} (found: {', '.join(self._header.cells):.200})"
        return self._table.refusal(self._header.line, cause, "Name the columns as the manifest does.")

    def _check_units(self, rows: list[TableRow], used: dict[int, tuple[str, str]]) -> list[TableRow]:
        """A unit stands in a heading, or in a row below the header. Returns the rows without that one."""
        below = {place: row.cells[place].strip("()[]") for row in rows[:1] for place in used}
        is_units = any(cell and number(cell) is None and same_unit(cell, used[at][1]) for at, cell in below.items())
        for place, (name, unit) in used.items():
            for found in (split_heading(self._header.cells[place])[1], below[place] if is_units else ""):
                if found and not same_unit(found, unit):
                    cause = f"{name} is in {found}, and the policy's is in {unit}"
                    raise self._table.refusal(0, cause, "Convert the column.")
        return rows[is_units:]

    def _assume_header(self) -> TableRow:
        names, lines = [item.name for item in self._manifest.observations], self._table.lines
        first = self._table.split(lines[0]).cells if lines else []
        if len(first) == len(names) and None not in map(number, first):
            return TableRow(0, names)
        raise self._table.refusal(0, "has no header that names the observations", f"Begin it with: {','.join(names)}")


def _summed(running: RunningSum, values: Floats, first: int) -> Floats:
    """As in a loop, it starts at the first row with enough history, and passes over one that is no number."""
    sums, total = np.full(len(values), np.nan), np.zeros(())
    for row in range(first, len(values)):
        sums[row] = add_up(running, total, values[row])
        total = sums[row] if np.isfinite(sums[row]) else total
    return sums


def _delayed(signal: Floats, ago: int) -> Floats:
    return np.concatenate([np.full(ago, np.nan), signal])[: len(signal)]
