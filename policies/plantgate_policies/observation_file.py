"""A CSV of observations, one row per decision, as `policy act` and the known answers have it."""

import re
from functools import partial
from pathlib import Path

import numpy as np

from plantgate_common.problems import ProblemError
from plantgate_common.units import same_unit
from plantgate_policies.manifest import Manifest, Observation
from plantgate_policies.observations import Floats, look_back
from plantgate_policies.sheets import SEPARATORS, Row, Sheet, number

_MAX_TITLE_LINES = 50
_UNIT = re.compile(r"(.+?)\s*[(\[]([^()\[\]]*)[)\]]")
_NO_SEPARATOR = "\x1f"


def _key(name: str) -> str:
    return "_".join(name.casefold().replace("-", " ").split())


class ObservationFile:
    """Columns go by name, so their order and any further columns do not matter.

    An observation with no column of its own is worked out from the columns of its inputs, and from earlier rows.
    """

    def __init__(self, path: Path, content: bytes, manifest: Manifest) -> None:
        self._sheet = Sheet(path, content)
        self._manifest = manifest
        self._units = {_key(action.output): action.unit for action in manifest.actions}
        for item in manifest.observations:
            self._units |= {_key(name): item.unit for name in (item.name, item.source, item.minus) if name}
        header = self._find_header()
        self.has_header = header is not None
        self._header, self._separator = header or self._assume_header()
        self._names = [self._name_of(cell) for cell in self._header.cells]
        self._rows = self._sheet.rows(self._separator, after_line=self._header.line)
        if self._rows and self._states_units(self._rows[0]):
            del self._rows[0]
        if not self._rows:
            raise self._sheet.refusal(0, "has no rows below its header", "Add one row for each decision.")
        self._check_widths()
        self.lines = [row.line for row in self._rows]
        used = [index for index, name in enumerate(self._names) if name in self._units]
        self._columns = dict(zip(used, self._sheet.numbers(self._rows, used, self._separator).T, strict=True))

    def observations(self) -> tuple[Floats, int]:
        """One row per decision, and how many rows at the top only fill the history."""
        columns, warm_up = [], 0
        for observation in self._manifest.observations:
            if (column := self._column(observation.name)) is None:
                with np.errstate(all="ignore"):
                    column = look_back(observation, partial(_delayed, self._signal(observation)))
                warm_up = max(warm_up, observation.history - 1)
            elif observation.minus and observation.history == 1:
                self._check_sign(observation, observation.minus, column)
            columns.append(column)
        return np.stack(columns, axis=1), warm_up

    def actions(self) -> Floats:
        """An output may share its name with an observation, such as its own read-back. Its column is the later one."""
        observed = {_key(observation.name) for observation in self._manifest.observations}
        columns = []
        for action in self._manifest.actions:
            places = self._places(action.output)[_key(action.output) in observed :]
            if not places:
                raise self._missing(action.output)
            columns.append(self._columns[places[0]])
        return np.stack(columns, axis=1)

    def _places(self, name: str) -> list[int]:
        return [index for index, found in enumerate(self._names) if found == _key(name)]

    def _column(self, name: str) -> Floats | None:
        places = self._places(name)
        if len(places) > 1 + any(_key(action.output) == _key(name) for action in self._manifest.actions):
            raise self._sheet.refusal(self._header.line, f"has {len(places)} columns named {name}", "Keep one.")
        return self._columns[places[0]] if places else None

    def _signal(self, observation: Observation) -> Floats:
        """The observation's present value, before `lag` and `change`."""
        for other in self._manifest.observations:
            same = (other.source, other.minus, other.history) == (observation.source, observation.minus, 1)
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
            raise self._sheet.refusal(0, cause, "Swap the observation's input and minus, if this file is right.")

    def _missing(self, name: str) -> ProblemError:
        cause = f"has no column {name} (found: {', '.join(self._header.cells):.200})"
        return self._sheet.refusal(self._header.line, cause, "Name the columns as the manifest does.")

    def _name_of(self, cell: str) -> str:
        """Takes "Error (kPa)" for error, and refuses "Error (bar)"."""
        if _key(cell) in self._units or not (match := _UNIT.fullmatch(cell)):
            return _key(cell)
        name, unit = _key(match[1]), match[2].strip()
        if name in self._units and not same_unit(unit, self._units[name]):
            cause = f"{match[1]} is in {unit}, and the policy's is in {self._units[name]}"
            raise self._sheet.refusal(0, cause, "Convert the column.")
        return name

    def _states_units(self, row: Row) -> bool:
        pairs = [
            (self._units[name], cell) for name, cell in zip(self._names, row.cells, strict=False) if name in self._units
        ]
        return any(cell for _, cell in pairs) and all(same_unit(cell.strip("()[]"), unit) for unit, cell in pairs)

    def _find_header(self) -> tuple[Row, str] | None:
        """The line and separator that name most columns. A title may mention some too, so a later line wins a tie."""
        best, header = 1, None
        for line, text in self._sheet.lines[:_MAX_TITLE_LINES]:
            # Unsplit comes last and wins a tie: with a single column, a comma below can only be a decimal one.
            for separator in (*reversed(SEPARATORS), _NO_SEPARATOR):
                row = self._sheet.split(line, text.removeprefix("#"), separator)
                found = sum(self._name_of(cell) in self._units for cell in row.cells)
                if found >= best:
                    best, header = found, (row, separator)
        return header

    def _assume_header(self) -> tuple[Row, str]:
        names = [observation.name for observation in self._manifest.observations]
        separator = self._sheet.likely_separator()
        rows = self._sheet.rows(separator)
        if rows and all(len(row.cells) == len(names) for row in rows) and None not in map(number, rows[0].cells):
            return Row(0, names), separator
        raise self._sheet.refusal(0, "has no header that names the observations", f"Begin it with: {','.join(names)}")

    def _check_widths(self) -> None:
        least = max(index for index, name in enumerate(self._names) if name in self._units) + 1
        for line, cells in self._rows:
            if len(cells) < least or any(cells[len(self._names) :]):
                cause = f"has {len(cells)} cells, and the header has {len(self._names)}"
                raise self._sheet.refusal(line, cause, "Mend that row. With decimal commas, separate by semicolons.")


def _delayed(signal: Floats, ago: int) -> Floats:
    return np.concatenate([np.full(ago, np.nan), signal])[: len(signal)]
