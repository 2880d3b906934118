"""Rows of numbers in text, as numpy, pandas and spreadsheets save them."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from plantgate_common.problems import Problem, ProblemError
from plantgate_policies.observations import Floats

SEPARATORS = "\t;|, "
MAX_LINES = 1_100_000
_THOUSANDS_OR_DECIMALS = re.compile(r"[-+−]?[1-9]\d{0,2},\d{3}")


class Row(NamedTuple):
    line: int
    cells: list[str]


def number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return None


class Sheet:
    """The lines of a file that hold anything, with their numbers."""

    def __init__(self, path: Path, content: bytes) -> None:
        self.path = path
        try:
            text = content.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise self.refusal(0, "is not UTF-8 text", 'Save it as UTF-8 (in Excel, "CSV UTF-8").') from None
        if max(text.count("\n"), text.count("\r")) > MAX_LINES:
            raise self.refusal(0, f"has more than {MAX_LINES:,} lines", "Check that this is the right file.")
        self.lines = [(at, line) for at, line in enumerate(text.splitlines(), 1) if line.strip(SEPARATORS + '"\xa0')]
        if not self.lines:
            raise self.refusal(0, "is empty", "Check that this is the right file.")

    def refusal(self, line: int, cause: str, remedy: str) -> ProblemError:
        return ProblemError(Problem(str(self.path), f"line {line}" if line else "", cause, remedy))

    def split(self, line: int, text: str, separator: str) -> Row:
        if separator == " ":
            text = " ".join(text.split())
        try:
            return Row(
                line, [cell.strip() for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True))]
            )
        except csv.Error as error:
            raise self.refusal(line, f"cannot be split into cells ({error})", "Check that this is a table.") from None

    def rows(self, separator: str, after_line: int = 0) -> list[Row]:
        """Without comment lines, which numpy marks with #."""
        return [
            self.split(line, text, separator)
            for line, text in self.lines
            if line > after_line and not re.match(r"\s*#(\s|$)", text)
        ]

    def likely_separator(self) -> str:
        """The one that yields most numbers in the middle of the file, away from titles and notes."""
        middle = len(self.lines) // 2
        sample = self.lines[max(middle - 2, 0) : middle + 3]

        def numbers_found(separator: str) -> int:
            rows = [self.split(line, text, separator) for line, text in sample]
            return sum(number(cell) is not None for row in rows for cell in row.cells)

        # "1,5;2,5" holds two numbers either way, so the earlier separator wins a tie.
        return max(SEPARATORS, key=numbers_found)

    def numbers(self, rows: Sequence[Row], columns: Iterable[int], separator: str) -> Floats:
        """These columns of these rows. An empty cell is NaN."""
        columns = list(columns)
        result = np.full((len(rows), len(columns)), np.nan)
        comma = point = None
        commas_are_decimal = separator == ";"
        for index, (line, cells) in enumerate(rows):
            for place, column in enumerate(columns):
                if column >= len(cells) or not (cell := cells[column]):
                    continue
                if (value := number(cell)) is None:
                    remedy = "Write a plain number, with no unit and no thousands separator."
                    raise self.refusal(line, f"{cell!r:.40} in column {column + 1} is not a number", remedy)
                result[index, place] = value
                if "," in cell:
                    comma = comma or (line, cell)
                    commas_are_decimal = commas_are_decimal or not _THOUSANDS_OR_DECIMALS.fullmatch(cell)
                elif "." in cell:
                    point = cell
        if comma and (point or not commas_are_decimal):
            cause = f"the comma in {comma[1]} could mark decimals or thousands"
            cause += f", as the file also holds {point}" if point else ""
            raise self.refusal(comma[0], cause, "Save it with decimal points and no thousands separators.")
        return result
