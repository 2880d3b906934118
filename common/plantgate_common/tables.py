"""The one reader of tables in text, as numpy, pandas, spreadsheets and historians save them.

Where a file could mean two things, it says so and never guesses.
"""

import csv
import io
import math
import re
import sys
import unicodedata
from array import array
from bisect import bisect_right
from codecs import BOM_UTF8
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plantgate_common.problems import Problem, ProblemError
from plantgate_common.units import same_unit

_SEPARATORS = "\t;|, "
_BLANKS = _SEPARATORS + '"\xa0\r\n'
_UNSPLIT = "\x1f"
_MAX_LINE_CHARACTERS = 1_000_000
_MAX_TITLE_LINES = 200
_COMMENT = re.compile(r"\s*#(\s|$)")  # as numpy marks one; #N/A is a cell
_WITH_UNIT = re.compile(r"(.{1,200}?)\s*[(\[]([^()\[\]]*)[)\]]")
_NUMERIC = re.compile(r"[+-]?(?=[.,]*\d)[\d.,]+([eE][+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*((?!\1)[.,]\d*)?")
_DECIMALS_OR_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_CLEARLY_DECIMAL_COMMA = re.compile(r"[+-]?(0,\d+|\d+,(\d\d?|\d{4,}))([eE][+-]?\d+)?")
_GROUPING_SPACE = re.compile(r"(?<=\d)[ '’](?=\d{3}(?!\d))|(?<=^[+-]) ")


class TableRow(NamedTuple):
    line: int
    cells: list[str]


class PlainRows(NamedTuple):
    labels: list[list[str]]  # by column
    values: NDArray[np.float64]


def number(cell: str) -> float | None:
    """For telling labels from numbers. `TextTable.numbers` reads values, and settles what a comma means."""
    try:
        return float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return None


def split_heading(heading: str) -> tuple[str, str]:
    """`Pressure (kPa)` as its name, without case or spacing, and its unit."""
    name, unit = match.groups() if (match := _WITH_UNIT.fullmatch(heading)) else (heading, "")
    return re.sub(r"[\s_-]+", "", name).casefold(), unit.strip()


def places(headings: Sequence[str], wanted: str) -> list[int]:
    """The columns with exactly this heading, or else with another spelling of it."""
    name, unit = split_heading(wanted)
    spelt = enumerate(map(split_heading, headings))
    alike = [at for at, (other, its_unit) in spelt if other == name and (not unit or same_unit(unit, its_unit))]
    return [at for at, heading in enumerate(headings) if heading == wanted] or alike


class TextTable:
    """Lines are split only on demand, so a large file can be judged by a few of them.

    A `logged` table is a plant's record. Its cells may say `Bad`, and `1.234` among whole numbers may mean thousands.
    """

    def __init__(self, path: Path, content: bytes, *, logged: bool = False) -> None:
        self.path, self._logged = path, logged
        most = 10_000_000 if logged else 1_100_000
        if content.count(b"\r") != content.count(b"\r\n"):  # as an old Mac ends its lines
            content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        file = io.BytesIO(content)
        # Only where each line ends is kept, since a string for each would take several times the file's size.
        self._content, self._ends = content, array("Q", [file.seek(len(BOM_UTF8) * content.startswith(BOM_UTF8))])
        # The numbers of the lines that hold anything, with and without the comments
        self.written, self.lines = array("I"), array("I")
        for at, raw in enumerate(iter(partial(file.readline, _MAX_LINE_CHARACTERS + 1), b""), 1):
            if at > most or len(raw) > _MAX_LINE_CHARACTERS:
                cause = f"has more than {most:,} lines, or more than {_MAX_LINE_CHARACTERS:,} characters in one"
                raise self.refusal(0, cause, "Check that this is the right file.")
            self._ends.append(file.tell())
            try:
                text = raw.decode()
            except UnicodeDecodeError:
                raise self.refusal(0, "is not UTF-8 text", 'Save it as UTF-8 (in Excel, "CSV UTF-8").') from None
            if text.strip(_BLANKS):
                self.written.append(at)
                if "#" not in text or not _COMMENT.match(text):
                    self.lines.append(at)
        # Titles and notes are far from the middle. "1,5;2,5" holds two numbers either way, so the earlier wins a tie.
        self.middle = self.lines[max(len(self.lines) // 2 - 2, 0) :][:5]
        self._separator = max(_SEPARATORS, key=self._numbers_found)

    def refusal(self, line: int, cause: str, remedy: str) -> ProblemError:
        return ProblemError(Problem(str(self.path), f"line {line}" if line else "", cause, remedy))

    def split(self, line: int, separator: str = "") -> TableRow:
        """One line alone, also where numpy has made a comment of it."""
        return next(self._split([self._text(line).removeprefix("#")], separator or self._separator, [line]))

    def find_header(self, wanted: Collection[str]) -> TableRow:
        """The line that names most wanted columns, or else has most words. It settles the separator.

        Columns that are wanted by number, and have no such heading, get their numbers as headings.
        """
        outlines = [_outline(self.split(line)) for line in self.middle[-2:]]
        top = list(map(self.split, self.written[:_MAX_TITLE_LINES]))
        data = [row for row in top if _outline(row) in outlines and any(number(cell) is not None for cell in row.cells)]
        # Spaces stand inside headings unless they separate values. Below a single heading, a comma is a decimal one.
        separators = (" " if self._separator == " " else "") + ",|;\t" + _UNSPLIT
        best, header, layout = (0, 0), TableRow(0, []), None
        for line, separator in product([row.line for row in top if row not in data], separators):
            row = self.split(line, separator)
            found = [places(row.cells, name) for name in wanted]
            count = sum(map(bool, found))
            score = count, 0 if count else sum(cell[:1].isalpha() for cell in row.cells)
            # A title may mention the names too, so a later line wins a tie, unless it only repeats the header.
            if score > best or (count and score == best and (found, separator) != layout):
                best, header, layout = score, row, (found, separator)
        if layout and best[0]:
            self._separator = layout[1]
        elif data and all(map(str.isdecimal, wanted)):
            return TableRow(data[0].line - 1, [str(place + 1) for place in range(len(data[0].cells))])
        return header

    def rows(self, header: TableRow, least: int = 0, last: int = 0) -> Iterator[TableRow]:
        """From below the header to line `last`. Each needs `least` cells, and is filled up to the header's width."""
        width, standard = len(header.cells), "the header has" if any(header.cells) else "most rows have"
        lines = self.lines[bisect_right(self.lines, header.line) : bisect_right(self.lines, last) if last else None]
        # A quoted cell may run over several lines. One that is never closed swallows the empty line added here.
        texts = chain(map(self._text, lines), [""])
        for line, cells in self._split(texts, self._separator, lines + array("I", [0])):
            if not line:
                return
            if len(cells) < least or any(cells[width:]):
                remedy = "Mend that row. With decimal commas, separate by semicolons or put quotes round the cells."
                raise self.refusal(line, f"has {len(cells)} cells, and {standard} {width}", remedy)
            yield TableRow(line, cells + [""] * (width - len(cells)))
        raise self.refusal(line, "is not valid CSV", "Close the quote that opens there.")

    def numbers(
        self, rows: Callable[[], Iterable[TableRow]], columns: Sequence[int], told: str = ""
    ) -> NDArray[np.float64]:
        """With NaN for an empty cell. `told` is the decimal mark, if the user gave it. The rows are never held."""
        mark = told or self._decimal_mark(rows(), columns)
        other, values, doubt, shows_thousands = "," if mark == "." else ".", array("d"), None, bool(told)
        for line, cells in rows():
            if mark == ".":
                with suppress(ValueError):  # most rows need no more than this
                    values.fromlist([float(cells[column]) for column in columns])
                    continue
            for column in columns:
                if other in (cell := _plain(cells[column])) and _NUMERIC.fullmatch(cell):
                    if not (grouped := _GROUPED.fullmatch(cell)) or grouped[1] == mark:
                        cause = f"{cell} does not fit the decimal mark {mark!r} of the other cells"
                        raise self.refusal(line, cause, "Use one decimal mark throughout.")
                    shows_thousands = shows_thousands or not _DECIMALS_OR_THOUSANDS.fullmatch(cell)
                    doubt = doubt or self._doubt(line, cell)
                if cell.startswith(",") and self._separator.isspace() and not self._logged:
                    cause = f"the comma in {cell!r:.40} could be a separator or a decimal mark"
                    raise self.refusal(line, cause, "Use one separator throughout, and put a 0 before a decimal mark.")
                if (value := number(cell.replace(other, ""))) is None and cell and not self._logged:
                    cause = f"{cell!r:.40} in column {column + 1} is not a number"
                    raise self.refusal(line, cause, "Write a plain number, with no unit.")
                values.append(math.nan if value is None else value)
        if doubt and not shows_thousands:
            raise doubt
        return np.frombuffer(values).reshape(-1, len(columns))

    def plain_numbers(self, lines: Sequence[int], width: int, labels: int) -> PlainRows | None:
        """What `rows` and `numbers` would give, but faster, where each line is `labels` cells and then plain numbers.

        None if it is not so simple, which leaves it to them to read the table or to say what is wrong.
        """
        first = self._text(lines[0]).rstrip(" \n")
        ends_in_one = not self._separator.isspace() and first.endswith(self._separator)
        found = self._parse(lines, width, labels, ends_in_one, {})
        if not found and self._separator != ",":
            sample = map(self.split, lines[:_MAX_TITLE_LINES])
            cells = (cell for row in sample for cell in row.cells[labels:])
            if any(_CLEARLY_DECIMAL_COMMA.fullmatch(cell) or self._separator == ";" for cell in cells):
                return self._parse(lines, width, labels, ends_in_one, str.maketrans(",.", ".,"))
        return found

    def _parse(
        self, lines: Sequence[int], width: int, labels: int, ends_in_one: bool, swap: dict[int, int]
    ) -> PlainRows | None:
        def text(line: int) -> str:
            whole = self._text(line).rstrip(" \n")
            if swap:  # a leading comma is spoilt, to leave it to `numbers`
                whole = whole.replace(" ,", " ?").replace("\t,", "\t?").translate(swap) if whole[0] != "," else "?"
            return whole.removesuffix(self._separator) if ends_in_one else whole

        def keep(cells: list[str], cell: str) -> float:
            cells.append(sys.intern(cell.translate(swap).strip()))
            return 0 if cells[-1] and '"' not in cell else float("")

        kept: list[list[str]] = [[] for _ in range(labels)]
        readers: dict[int | str, Any] = {place: partial(keep, cells) for place, cells in enumerate(kept)}
        how: dict[str, Any] = {"delimiter": self._separator.strip(" ") or None, "comments": None, "quotechar": '"'}
        try:
            values = np.loadtxt(map(text, lines), converters=readers or None, ndmin=2, max_rows=len(lines), **how)
        except ValueError:
            return None
        return PlainRows(kept, values[:, labels:]) if values.shape == (len(lines), width) else None

    def _text(self, line: int) -> str:
        return self._content[self._ends[line - 1] : self._ends[line]].decode().replace("\r\n", "\n")

    def _decimal_mark(self, rows: Iterable[TableRow], columns: Sequence[int]) -> str:
        """The first cell that can be read only one way settles it."""
        doubts: dict[str, ProblemError] = {}
        among_whole = False
        for line, cell in ((line, cells[column]) for line, cells in rows for column in columns):
            if cell.lstrip("-+").isdecimal():
                among_whole = True
            elif _NUMERIC.fullmatch(cell := _plain(cell)) and (mark := max(".,", key=cell.rfind)) in cell:
                if _DECIMALS_OR_THOUSANDS.fullmatch(cell):
                    doubts[mark] = doubts.get(mark) or self._doubt(line, cell)
                elif cell.count(mark) == 1 or _GROUPED.fullmatch(cell):
                    return mark if cell.count(mark) == 1 else ".,".replace(mark, "")
        mark = min(doubts, key=".,".index, default=".")
        if self._logged:  # if every number has the mark, it is a fixed format
            settled = mark == "." if self._separator == "," else not among_whole
        else:
            settled = mark == "." or self._separator == ";"
        if doubts and not settled:
            raise doubts[mark]
        return mark

    def _doubt(self, line: int, cell: str) -> ProblemError:
        remedy = "Give the decimal mark with --decimal , or --decimal ." if self._logged else "Use decimal points only."
        return self.refusal(line, f"the mark in {cell} could set off decimals or thousands", remedy)

    def _split(self, texts: Iterable[str], separator: str, lines: Sequence[int]) -> Iterator[TableRow]:
        if separator == " ":
            texts = (text.replace("\t", " ").strip() for text in texts)
        reader, taken = csv.reader(texts, delimiter=separator, skipinitialspace=True), 0
        try:
            for cells in reader:
                yield TableRow(lines[taken], list(map(str.strip, cells)))
                taken = reader.line_num
        except csv.Error as error:
            raise self.refusal(lines[taken], f"is not valid CSV ({error})", "Look for an unclosed quote.") from None

    def _numbers_found(self, separator: str) -> int:
        """In `1 ,2` the comma separates. Were it a decimal mark, the 2 would become 0.2."""
        cells = (cell for line in self.middle for cell in self._text(line)[:10_000].split(separator))
        return sum(number(cell) is not None and not cell.startswith(",") for cell in (c.strip(' "\n') for c in cells))


def _outline(row: TableRow) -> list[bool | None]:
    """Rows of data have their words and their gaps in the same columns."""
    return [cell[0].isalpha() if cell else None for cell in row.cells]


def _plain(cell: str) -> str:
    return _GROUPING_SPACE.sub("", unicodedata.normalize("NFKC", cell).replace("−", "-"))
