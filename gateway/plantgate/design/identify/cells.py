"""Numbers and times as exports spell them. Where a spelling could mean two things, say so and never guess."""

import re
import warnings

import numpy as np
import pandas as pd

DAY_S = 86_400
_SECONDS_IN = {"ms": 1e-3, "min": 60, "mins": 60, "minutes": 60, "h": 3600, "hours": 3600, "days": DAY_S}
_SPREADSHEET_DAYS = (25_000, 75_000)  # 1968 to 2105
_LATEST_EPOCH_S = 1e11  # a larger Unix time counts milli-, micro- or nanoseconds


class CellError(Exception):
    """Its arguments are the place, the cause and the remedy. Cells are indexed by their line."""


def read_numbers(cells: pd.DataFrame, separator: str, decimal: str | None) -> pd.DataFrame:
    """Each cell as a number, or NaN for anything else, such as `Bad`."""
    cells = cells.apply(lambda column: column.str.normalize("NFKC").str.replace("−", "-"))
    cells = cells.apply(lambda column: column.str.replace("[ '’]", "", regex=True))
    numeric = cells.where(cells.apply(lambda column: column.str.fullmatch(r"[+-]?[\d.,]*\d[.,]?([eE][+-]?\d+)?")))
    mark = decimal or _decimal_mark(numeric, separator)
    group = "," if mark == "." else "."

    def convert(column: "pd.Series[str]") -> "pd.Series[float]":
        grouped = column.str.fullmatch(rf"[+-]?[1-9]\d{{0,2}}([{group}]\d{{3}})+([{mark}]\d*)?", na=False)
        if (stray := column.str.contains(group, regex=False, na=False) & ~grouped).any():
            line = stray.index[stray][0]
            cause = f"{column[line]} does not fit the decimal mark {mark!r} of the other cells"
            raise CellError(f"line {line}", cause, "Use one decimal mark throughout, or give it with --decimal.")
        plain = column.str.replace(group, "", regex=False).str.replace(",", ".", regex=False)
        return pd.to_numeric(plain, errors="coerce").astype(float)

    values = pd.DataFrame({name: convert(numeric[name]) for name in numeric})
    return values.where(values.abs() < 1e30)


def _decimal_mark(cells: pd.DataFrame, separator: str) -> str:
    every = pd.concat([cells[name].dropna() for name in cells])
    marked = every[every.str.contains("[.,]")]
    sure = marked[~marked.str.fullmatch(r"[+-]?[1-9]\d{0,2}([.,]\d{3}|(,\d{3})+|(\.\d{3})+)")]
    if len(sure):
        return "," if sure.str.contains(r",[^.]*$").mean() > 0.5 else "."
    commas = marked.str.contains(",")
    if marked.empty or (separator == "," and not commas.all()):
        return "."
    # Every marked cell reads like 1.234. If all have the mark it is a fixed format; among whole numbers, who knows?
    if separator != "," and len(marked) == len(every) and commas.nunique() == 1:
        return "," if commas.all() else "."
    cause = f"the mark in {marked.iloc[0]} could set off decimals or thousands"
    raise CellError(f"line {marked.index[0]}", cause, "Give the decimal mark with --decimal , or --decimal .")


def read_times(cells: "pd.Series[str]", heading: str, day_first: bool | None) -> "pd.Series[float]":
    """Seconds from an arbitrary origin, or NaN where a cell holds no time."""
    numbers = pd.to_numeric(cells.str.replace(",", ".", regex=False), errors="coerce").astype(float)
    if numbers.count() * 2 > len(cells):
        seconds = _from_numbers(numbers.where(np.isfinite(numbers)), heading)
    else:
        seconds = _from_text(cells, day_first)
    if seconds.isna().all():
        example = f", such as {cells.iloc[0]!r:.40}" if len(cells) else ""
        cause = f"no row below the header has a readable time{example}"
        raise CellError(heading, cause, "Export times like 2025-03-14 09:26:05, or name another column with --time.")
    return seconds.round(3)


def _from_numbers(numbers: "pd.Series[float]", heading: str) -> "pd.Series[float]":
    middle, step = numbers.median(), numbers.diff().abs().median()
    if units := [word for word in re.findall("[a-z]+", heading.casefold()) if word in _SECONDS_IN]:
        return numbers * _SECONDS_IN[units[-1]]
    if _SPREADSHEET_DAYS[0] < middle < _SPREADSHEET_DAYS[1] and step < 0.01:
        return (numbers - numbers.min()) * DAY_S
    return numbers / next((unit for unit in (1, 1e3, 1e6) if middle / unit <= _LATEST_EPOCH_S), 1e9)


def _from_text(cells: "pd.Series[str]", day_first: bool | None) -> "pd.Series[float]":
    stamps = cells.where(cells.str.contains(r"\d:\d\d|\d+\W+\w+\W+\d+") & (cells.str.len() < 60))
    stamps = stamps.str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    only_clock = stamps.dropna().str.match(r"\d+:").all()
    if only_clock:
        stamps = "2000-01-01 " + stamps
    dates = stamps.str.extract(r"^(\d{1,2})([-/.]) ?(\d{1,2})[-/.] ?\d{2,4}\b").dropna()
    if len(dates):
        day_first = _day_comes_first(dates, cells, day_first)
        # Spelt with the month first, no parser can take the order the other way for some of the rows.
        order = r"\2/\1/" if day_first else r"\1/\2/"
        stamps = stamps.str.replace(r"^(\d{1,2})[-/.] ?(\d{1,2})[-/.] ?", order, regex=True)
    with warnings.catch_warnings(action="ignore"):
        times = pd.to_datetime(stamps, errors="coerce", utc=True)
        if times.count() < stamps.count():
            times = pd.to_datetime(stamps, errors="coerce", utc=True, format="mixed")
    seconds = (times - times.min()).dt.total_seconds()
    if only_clock:
        seconds += DAY_S * (seconds.dropna().diff() < -DAY_S / 2).cumsum()
    return seconds


def _day_comes_first(dates: pd.DataFrame, cells: "pd.Series[str]", told: bool | None) -> bool:
    """`dates` holds the first number, the mark and the second number of each date."""
    first, second = dates[0].astype(int), dates[2].astype(int)
    day_first = told if told is not None else bool((first > 12).any() or (dates[1] == ".").all())
    if told is None and not day_first and (second <= 12).all() and (first != second).any():
        line = first.index[first != second][0]
        cause = f"in {cells[line]} the day or the month could come first, and no date in the file settles it"
        raise CellError(f"line {line}", cause, "Add --day-first or --month-first.")
    if (wrong := (second if day_first else first) > 12).any():
        line = wrong.index[wrong][0]
        cause = f"{cells[line]} is not a date if the {'day' if day_first else 'month'} comes first"
        raise CellError(
            f"line {line}", cause, "Spell all dates one way, and say which with --day-first or --month-first."
        )
    return day_first
