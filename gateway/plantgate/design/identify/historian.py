"""A historian's CSV export as a recording: its columns, its gaps and its placeholders."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from itertools import compress, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from plantgate.core.constraints.dynamics import Array
from plantgate.design.identify.recording import Recording, Timing
from plantgate.design.identify.time_column import read_times, time_columns
from plantgate_common.files import read_file
from plantgate_common.problems import Problem, ProblemError
from plantgate_common.tables import TableRow, TextTable, number, places, split_heading

MAX_BYTES = 100_000_000
WILD_SPREADS = 10
PLACEHOLDERS = (999, 999.9, 9999, 99999, 999999, 32767, 32768, 65535)  # of either sign


@dataclass(frozen=True)
class Spelling:
    """What the user may say about a file that does not speak for itself."""

    time: str | None = None
    day_first: bool | None = None
    decimal: str | None = None
    timing: Timing | None = None
    period_s: float | None = None


def read_historian(path: Path, inputs: Mapping[str, str], outputs: Mapping[str, str], spelling: Spelling) -> Recording:
    """`inputs` and `outputs` map each of the model's names to the heading or the number of its column, or its tag."""
    table, tags = TextTable(path, read_file(path, MAX_BYTES), logged=True), [*inputs.values(), *outputs.values()]
    header = table.find_header([*tags, *filter(None, [spelling.time])])
    rows = partial(table.rows, header)
    tagged = partial(_column_for_each_tag, table, header, tags)
    if per_tag := not any(places(header.cells, tag) for tag in tags) and any(tagged()):
        rows, header = tagged, TableRow(header.line, [*header.cells, *tags])
    where = _columns(table, header, tags)
    times_s, notes = _times(table, header, rows, where, spelling)
    timed = ~np.isnan(times_s)
    values = table.numbers(lambda: compress(rows(), timed), where, spelling.decimal or "")
    entered = np.array([bool(row.cells[at]) for row in compress(rows(), timed) for at in where]).reshape(values.shape)
    values[np.abs(values) >= 1e30] = np.nan
    if empty := [tag for tag, column in zip(tags, values.T, strict=True) if np.isnan(column).all()]:
        cause, remedy = "has no number in any row with a time", "Check the column and the export."
        raise ProblemError(*(Problem(str(path), tag, cause, remedy) for tag in empty))
    for column in values.T:
        _drop_placeholders(column)

    times_s, instant = np.unique(times_s[timed], return_inverse=True)
    values, clash = _one_row_an_instant(table, instant, values)
    for place in range(len(inputs)):
        if per_tag or entered[:, place].mean() < 0.5:  # stored on change: it stands until the next entry
            has_entry = np.bincount(instant, entered[:, place]) > 0
            values[:, place] = values[np.maximum.accumulate(np.arange(len(values)) * has_entry), place]
    if bad := int(np.isnan(values[~clash]).sum()):
        notes.append(f"Cells that are empty, not numbers or far out of range, left out: {bad:,}.")
    values[clash] = np.nan
    stated = zip((*inputs, *outputs), (split_heading(header.cells[column])[1] for column in where), strict=True)
    units = {name: unit for name, unit in stated if unit}
    setpoints, measured = np.hsplit(values, [len(inputs)])
    names = tuple(inputs), tuple(outputs)
    return Recording(str(path), *names, times_s - times_s[0], setpoints, measured, spelling.timing, units, tuple(notes))


def _column_for_each_tag(table: TextTable, header: TableRow, tags: Sequence[str]) -> Iterator[TableRow]:
    """For a file in which each row holds one tag's name and value. The rows of other tags are left out."""
    values = [at for at, heading in enumerate(header.cells) if split_heading(heading)[0].endswith("value")]
    for line, cells in table.rows(header) if len(values) == 1 else ():
        if any(named := [not tag.isdecimal() and tag.casefold() in map(str.casefold, cells) for tag in tags]):
            yield TableRow(line, cells + [(cells[values[0]] or "Bad") if is_named else "" for is_named in named])


def _columns(table: TextTable, header: TableRow, wanted: Sequence[str]) -> list[int]:
    found, problems = [places(header.cells, heading) for heading in wanted], []
    for heading, columns in zip(wanted, found, strict=True):
        if len(columns) > 1:
            problems.append((heading, f"{len(columns)} columns have this heading", "Rename all but one."))
        elif not columns:
            near = get_close_matches(heading, header.cells, n=1)
            remedy = f"Did you mean {near[0]}?" if near else "Give the column as NAME=HEADING, or all as NAME=NUMBER."
            cause = f"no column has this heading (found: {', '.join(filter(None, header.cells)) or 'none':.200})"
            problems.append((heading, cause, remedy))
    if problems:
        raise ProblemError(*(Problem(str(table.path), *problem) for problem in problems))
    return [columns[0] for columns in found]


def _times(
    table: TextTable, header: TableRow, rows: Callable[[], Iterator[TableRow]], taken: Sequence[int], spelling: Spelling
) -> tuple[Array, list[str]]:
    """The time of each row, and notes for the user."""
    sample, spare = list(islice(rows(), 200)), [place for place in range(len(header.cells)) if place not in taken]
    clock = _columns(table, header, [spelling.time]) if spelling.time else time_columns(header.cells, sample, spare)
    if clock:
        stamps = {line: " ".join([cells[column] for column in clock]) for line, cells in rows()}
        times_s = read_times(table, stamps, header.cells[clock[0]], spelling.day_first)
        untimed = list(compress(stamps, np.isnan(times_s)))
        note = f"Rows with no readable time, left out: {len(untimed):,} (first at line {min(untimed, default=0)})."
        return times_s, [note] if untimed else []
    # A column that only rises may be a time under another name, and then the rows need not be one period apart.
    rising = (np.diff(np.array([number(row.cells[column]) for row in sample], float)) > 0 for column in spare)
    if not spelling.period_s or any(map(np.all, rising)):
        remedy = "Name it with --time HEADING or, if there is none, give the step between rows with --period-s."
        raise table.refusal(0, "has no column that looks like a time", remedy)
    note = f"There is no time column, so the rows are taken as {spelling.period_s:g} s apart."
    return np.array([place * spelling.period_s for place, _ in enumerate(rows())], float), [note]


def _drop_placeholders(column: Array) -> None:
    """One such as -9999 would outweigh every true value. A long outage must not set the scale itself."""
    if (likely := column[~np.isnan(column) & ~np.isin(np.abs(column), PLACEHOLDERS)]).size:
        low, high = np.quantile(likely, [0.02, 0.98])
        if reach := WILD_SPREADS * (high - low):
            column[(column < low - reach) | (column > high + reach)] = np.nan


def _one_row_an_instant(table: TextTable, instant: NDArray[np.intp], values: Array) -> tuple[Array, NDArray[np.bool]]:
    """Joins rows with the same time. Where they differ, as when clocks go back, that instant is marked as a clash."""
    low, high = np.full((2, instant.max() + 1, values.shape[1]), np.nan)
    np.fmin.at(low, instant, values)
    np.fmax.at(high, instant, values)
    if (clash := (high > low).any(axis=1)).mean() > 0.5:
        cause = "most rows share their time with another that holds different values"
        raise table.refusal(0, cause, "Export times with their seconds: a spreadsheet drops them when it saves a CSV.")
    return np.where(high > low, np.nan, low), clash
