"""A historian's times: which column holds them, and what they are in seconds."""

import re
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime

import numpy as np

from plantgate.core.constraints.dynamics import Array
from plantgate_common.dates import read_date, split_clock
from plantgate_common.problems import BadValueError
from plantgate_common.tables import TableRow, TextTable, number, split_heading

DAY_S = 86_400
_EPOCH = date(1970, 1, 1)
_SECONDS_IN = {"ms": 1e-3, "min": 60, "mins": 60, "minutes": 60, "h": 3600, "hours": 3600, "days": DAY_S}
_SPREADSHEET_DAYS = (25_000, 75_000)  # 1968 to 2105
_RUN_TOGETHER = (1970e10, 2100e10)  # a date and a time, as in 20250314092605
_LATEST_EPOCH_S = 1e11  # a larger Unix time counts milli-, micro- or nanoseconds
_TIME_HEADING = re.compile(r"t|tm?s|secs?|seconds|.*(time|date|zeit|datum|elapsed|epoch).*")

Cells = Mapping[int, str]  # by line


def time_columns(headings: Sequence[str], sample: Sequence[TableRow], spare: Collection[int]) -> list[int]:
    """The column of times, or a column of dates and one of times of day, or none."""

    def mostly(column: int, pattern: str) -> bool:
        return sum(bool(re.search(pattern, row.cells[column][:60])) for row in sample) * 2 > len(sample)

    named = [i for i in spare if _TIME_HEADING.fullmatch(split_heading(headings[i])[0][:200])]
    clocks = [i for i in spare if mostly(i, r"\d:\d\d")]
    dates = [i for i in named if i not in clocks and mostly(i, r"\d+\W+\w+\W+\d+")]
    if clocks and dates and mostly(clocks[0], r"^\d+:"):
        return [dates[0], clocks[0]]
    return ([i for i in named if i in clocks] or clocks or named)[:1]


def read_times(table: TextTable, cells: Cells, heading: str, day_first: bool | None) -> Array:
    """For the cell of each line, seconds from an arbitrary origin, or NaN where it holds no time."""
    numbers = np.array(list(map(number, cells.values())), float)
    finite = np.isfinite(numbers) & ~((numbers > _RUN_TOGETHER[0]) & (numbers < _RUN_TOGETHER[1]))
    if finite.sum() * 2 > len(cells):
        seconds: Array = np.where(finite, numbers, np.nan) * _seconds_in_one(numbers[finite], heading)
    else:
        seconds = _from_text(table, cells, day_first)
    if np.isnan(seconds).all():
        cause = f"no row below the header has a readable time ({heading} begins {list(cells.values())[:1]!r:.40})"
        raise table.refusal(0, cause, "Export times like 2025-03-14 09:26:05, or name another column with --time.")
    return np.round(seconds - float(np.nanmin(seconds)), 3)


def _seconds_in_one(numbers: Array, heading: str) -> float:
    if units := [word for word in re.findall("[a-z]+", heading.casefold()) if word in _SECONDS_IN]:
        return _SECONDS_IN[units[-1]]
    middle, steps = np.median(numbers), np.abs(np.diff(numbers))
    if _SPREADSHEET_DAYS[0] < middle < _SPREADSHEET_DAYS[1] and steps.size and np.median(steps) < 0.01:
        return DAY_S
    return next((unit for unit in (1, 1e-3, 1e-6) if middle * unit <= _LATEST_EPOCH_S), 1e-9)


def _from_text(table: TextTable, cells: Cells, day_first: bool | None) -> Array:
    days, clocks = dict.fromkeys(cells, ""), np.full(len(cells), np.nan)
    for place, (line, cell) in enumerate(cells.items()):
        with suppress(BadValueError):
            day, clock = split_clock(cell[:60])
            days[line] = sys.intern(day)
            if day or clock:
                clocks[place] = datetime.combine(_EPOCH, clock, clock.tzinfo or UTC).timestamp() if clock else 0
    if midnights := _midnights(table, cells, {day: line for line, day in reversed(days.items())}, day_first):
        clocks += [midnights.get(day, np.nan) for day in days.values()]
        return clocks
    clocks[list(map(bool, days.values()))] = np.nan
    timed = clocks[~np.isnan(clocks)]  # times of day alone, which may pass midnight
    clocks[~np.isnan(clocks)] += DAY_S * np.cumsum(np.diff(timed, prepend=timed[:1]) < -DAY_S / 2)
    return clocks


def _midnights(table: TextTable, cells: Cells, lines: Mapping[str, int], told: bool | None) -> dict[str, int]:
    """One order of day and month holds for the whole file. `lines` gives the first line of each date."""
    by_day, by_month = ({day: read_date(day, day_first=first) for day in lines} for first in (True, False))
    differing = [day for day in sorted(lines, key=lines.__getitem__) if by_day[day] != by_month[day]]
    dotted = all("." in day for day in differing)
    day_first = told if told is not None else dotted or not all(by_month[day] for day in differing)
    dates = by_day if day_first else by_month
    if told is None and not day_first and all(by_day[day] for day in differing):
        line = lines[differing[0]]
        cause = f"in {cells[line]} the day or the month could come first, and no date in the file settles it"
        raise table.refusal(line, cause, "Add --day-first or --month-first.")
    if line := next((lines[day] for day in differing if not dates[day]), 0):
        cause = f"{cells[line]} is not a date if the {'day' if day_first else 'month'} comes first"
        raise table.refusal(line, cause, "Spell all dates one way, and say which with --day-first or --month-first.")
    return {day: (found - _EPOCH).days * DAY_S for day, found in dates.items() if found}
