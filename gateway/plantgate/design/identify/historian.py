"""Read a historian's CSV export as it comes: any separator, rows above the header, local numbers and dates."""

import csv
import io
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

import numpy as np
import pandas as pd

from plantgate.core.constraints.dynamics import Array
from plantgate.design.identify.cells import CellError, read_numbers, read_times
from plantgate.design.identify.recording import Recording, Timing
from plantgate_common.problems import Problem, ProblemError

MAX_BYTES = 100_000_000
MAX_ROWS_ABOVE_HEADER = 200
SEPARATORS = ",;\t|"
WILD_SPREADS = 10
PLACEHOLDERS = (999, 999.9, 9999, 99999, 999999, 32767, 32768, 65535)  # of either sign

_UNIT = re.compile(r"(.+?)\s*[(\[]([^()\[\]]*)[)\]]")
_TIME_HEADING = re.compile(r"(t|ts|t_m?s|secs?|seconds|.*(time|date|zeit|datum|elapsed|epoch).*)")


@dataclass(frozen=True)
class Spelling:
    """What the user may say about a file that does not speak for itself."""

    time: str | None = None
    day_first: bool | None = None
    decimal: str | None = None
    timing: Timing | None = None


def read_historian(path: Path, inputs: Mapping[str, str], outputs: Mapping[str, str], spelling: Spelling) -> Recording:
    """`inputs` and `outputs` map each of the model's names to the heading of its column."""
    columns = {**inputs, **outputs}
    table, separator = _read_table(path, [*columns.values(), *filter(None, [spelling.time])])
    headings = list(table.iloc[0])
    where = {name: _column(path, headings, heading) for name, heading in columns.items()}
    rows = table.iloc[1:]
    rows = rows[(rows != "").any(axis=1)]
    if spelling.time:
        clock = [_column(path, headings, spelling.time)]
    else:
        clock = _time_columns(path, rows, headings, set(where.values()))
    try:
        stamps = rows[clock[0]] if len(clock) == 1 else rows[clock[0]] + " " + rows[clock[1]]
        times_s = read_times(stamps, headings[clock[0]], spelling.day_first)
        cells = rows[list(where.values())].set_axis(list(where), axis=1)[times_s.notna()]
        values = read_numbers(cells, separator, spelling.decimal)
    except CellError as error:
        raise ProblemError(Problem(str(path), *error.args)) from None
    if empty := [name for name in values if values[name].isna().all()]:
        cause, remedy = "has no number in any row with a time", "Check the column and the export."
        raise ProblemError(*(Problem(str(path), columns[str(name)], cause, remedy) for name in empty))

    notes = []
    if untimed := len(rows) - len(cells):
        notes.append(f"Rows with no readable time, left out: {untimed:,} (first at line {times_s.isna().idxmax()}).")
    values = values.mask(_wild(values))
    order = times_s.dropna().sort_values(kind="stable").index
    values, cells = values.loc[order], cells.loc[order]
    for name in inputs:
        if (blank := cells[name] == "").mean() > 0.5:  # stored on change: it stands until the next entry
            values[name] = values[name].fillna(np.inf).mask(blank).ffill().replace(np.inf, np.nan)
    if bad := int(values.isna().to_numpy().sum()):
        notes.append(f"Cells that are empty, not numbers or far out of range, left out: {bad:,}.")
    times, merged = _one_row_an_instant(path, times_s.loc[order], values)
    units = {name: unit for name, column in where.items() if (unit := _split_heading(headings[column])[1])}
    return Recording(
        str(path),
        tuple(inputs),
        tuple(outputs),
        times,
        merged[:, : len(inputs)],
        merged[:, len(inputs) :],
        spelling.timing,
        units,
        tuple(notes),
    )


def _read_table(path: Path, wanted: Sequence[str]) -> tuple[pd.DataFrame, str]:
    """Every cell as text, from the header down, indexed by line."""
    try:
        if path.stat().st_size > MAX_BYTES:
            cause, remedy = f"is larger than {MAX_BYTES:,} bytes", "Export a shorter time or fewer tags."
        else:
            text = path.read_text(encoding="utf-8-sig")
            above, separator, width = _find_header(path, text, wanted)
            table = pd.read_csv(
                io.StringIO(text.split("\n", above)[-1]),
                sep=separator,
                names=range(width),
                usecols=range(width),
                dtype=str,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
            )
            table.index += above + 1
            table = table.fillna("").apply(lambda column: column.str.strip())
            _refuse_split_cells(path, text, above, separator, width)
            return table, separator
    except OSError as error:
        cause, remedy = f"cannot be read ({error.strerror})", "Check the path."
    except UnicodeDecodeError:
        cause, remedy = "is not UTF-8 text", "Save it as CSV UTF-8."
    except (pd.errors.ParserError, csv.Error) as error:
        cause, remedy = f"is not valid CSV: {error}", "Look for a quote that is never closed."
    raise ProblemError(Problem(str(path), "", cause, remedy))


def _find_header(path: Path, text: str, wanted: Sequence[str]) -> tuple[int, str, int]:
    """The first line that names every wanted column: the lines above it, its separator and its width."""
    lines = text.split("\n", MAX_ROWS_ABOVE_HEADER)[:MAX_ROWS_ABOVE_HEADER]
    best: tuple[int, int] = (-1, 0)
    closest: list[str] = []
    for (above, line), separator in itertools.product(enumerate(lines), SEPARATORS):
        cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
        found = sum(bool(_matches(cells, heading)) for heading in wanted)
        if found == len(wanted):
            return above, separator, len(cells)
        if (score := (found, sum(cell[:1].isalpha() for cell in cells))) > best:
            best, closest = score, cells
    problems = []
    for heading in wanted:
        if not _matches(closest, heading):
            near = get_close_matches(heading, closest, n=1)
            remedy = f"Did you mean {near[0]}?" if near else "Give the column as NAME=HEADING."
            cause = f"no column has this heading (found: {', '.join(filter(None, closest)) or 'none':.200})"
            problems.append(Problem(str(path), heading, cause, remedy))
    raise ProblemError(*problems)


def _refuse_split_cells(path: Path, text: str, above: int, separator: str, width: int) -> None:
    """A row that is wider than the header has an unquoted separator in it, so its columns have slipped."""
    rows = csv.reader(io.StringIO(text.split("\n", above)[-1]), delimiter=separator, skipinitialspace=True)
    for row in rows:
        if any(cell.strip() for cell in row[width:]):
            cause = f"has {len(row)} cells where the header has {width}"
            remedy = "Put quotes round cells that contain the separator, or export with semicolons."
            raise ProblemError(Problem(str(path), f"line {above + rows.line_num}", cause, remedy))


def _split_heading(heading: str) -> tuple[str, str]:
    """`Pressure (kPa)` as its name and its unit."""
    match = _UNIT.fullmatch(heading[:200])
    return (match[1], match[2].strip()) if match else (heading, "")


def _matches(headings: Sequence[str], wanted: str) -> list[int]:
    def plain(heading: str) -> str:
        return re.sub(r"[\s_-]+", "", heading).casefold()

    exact = [i for i, heading in enumerate(headings) if heading == wanted]
    return exact or [i for i, h in enumerate(headings) if plain(wanted) in (plain(h), plain(_split_heading(h)[0]))]


def _column(path: Path, headings: Sequence[str], wanted: str) -> int:
    found = _matches(headings, wanted)
    if len(found) > 1:
        raise ProblemError(Problem(str(path), wanted, f"{len(found)} columns have this heading", "Rename all but one."))
    return found[0]


def _time_columns(path: Path, rows: pd.DataFrame, headings: Sequence[str], taken: set[int]) -> list[int]:
    """The column of times, or a column of dates and one of times of day."""
    spare = [i for i in range(len(headings)) if i not in taken]

    def mostly(column: int, pattern: str) -> bool:
        return bool(rows[column].head(200).str.contains(pattern).sum() * 2 > min(len(rows), 200))

    named = [i for i in spare if _TIME_HEADING.fullmatch(_split_heading(headings[i])[0].casefold()[:200])]
    clocks = [i for i in spare if mostly(i, r"\d:\d\d")]
    dates = [i for i in named if i not in clocks and mostly(i, r"\d+\W+\w+\W+\d+")]
    if clocks and dates and mostly(clocks[0], r"^\d+:"):
        return [dates[0], clocks[0]]
    if found := [i for i in named if i in clocks] or clocks or named:
        return found[:1]
    raise ProblemError(Problem(str(path), "", "has no column that looks like a time", "Name it with --time HEADING."))


def _wild(values: pd.DataFrame) -> pd.DataFrame:
    """Placeholders such as -9999, which would outweigh every true value."""
    likely = values.mask(values.abs().isin(PLACEHOLDERS))  # a long outage must not set the scale itself
    low, high = likely.quantile(0.02), likely.quantile(0.98)
    reach = (WILD_SPREADS * (high - low)).where(high > low)
    return values.lt(low - reach) | values.gt(high + reach)


def _one_row_an_instant(path: Path, times_s: "pd.Series[float]", values: pd.DataFrame) -> tuple[Array, Array]:
    """Join rows with the same time. Where they differ, as when clocks go back, neither counts."""
    groups = values.groupby(times_s)
    low = groups.min()
    clash = (groups.max() > low).any(axis=1)
    if clash.mean() > 0.5:
        line = times_s.index[times_s.duplicated()][0]
        cause = "most rows share their time with another that holds different values"
        remedy = "Export times with their seconds: a spreadsheet drops them when it saves a CSV."
        raise ProblemError(Problem(str(path), f"line {line}", cause, remedy))
    return low.index.to_numpy(float) - float(low.index[0]), low.mask(clash, axis=0).to_numpy(float)
