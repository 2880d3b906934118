"""A Q-table's file: `.npy`, or text with or without a header row and state columns."""

import io
import math
import re
import sys
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from pathlib import Path

import numpy as np

from plantgate_common.problems import Problem, ProblemError
from plantgate_common.tables import TableRow, TextTable, number, places
from plantgate_policies.manifest import Manifest, Observation
from plantgate_policies.observations import Floats

_CELLS_IN_SAMPLE = 50_000
_NUMBER = re.compile(r"(?<![\d.])[-+−]?(?:\d+(?:\.\d+)?(?:e[-+]\d+)?|inf\b)", re.IGNORECASE)
_HYPHEN = re.compile(r"(?<=\w)(?<!\d[eE])-(?=-?\d)")  # as in `action-3`, where it is no minus
_PAIR_OR_DECIMAL = re.compile(r"[^(\[]*\d,\d")
_HEADER_LINES = 2  # pandas may put the index's names on a line of their own
_UNMISTAKABLE_RUN = 5  # a shorter run of numbers, such as 0 1 2, may be labels or Q-values


def points_of(observation: Observation) -> int:
    return len(observation.grid) if observation.grid else len(observation.edges or ()) + 1


def axes_of(manifest: Manifest) -> tuple[list[int], list[int]]:
    """The number of points of each observation, and of values of each action."""
    return [points_of(item) for item in manifest.observations], [len(item.values or ()) for item in manifest.actions]


def shape_of(manifest: Manifest) -> tuple[int, int]:
    states, actions = axes_of(manifest)
    return math.prod(states), math.prod(actions)


def write_table(q: Floats) -> bytes:
    text = io.BytesIO()
    np.savetxt(text, q, fmt="%.7g")
    return text.getvalue()


def read_table(path: Path, content: bytes, manifest: Manifest) -> Floats:
    q = _from_npy(path, content) if path.suffix.lower() == ".npy" else _from_text(TextTable(path, content), manifest)
    _check_shape(path, q.shape, manifest)
    q = q.reshape(shape_of(manifest))
    if len(broken := np.argwhere(~np.isfinite(q))):
        place = f"row {broken[0][0] + 1}, column {broken[0][1] + 1} of the values"
        raise ProblemError(Problem(str(path), place, "is empty or not finite", "Every Q-value must be a number."))
    return q


def _check_shape(path: Path, shape: tuple[int, ...], manifest: Manifest) -> None:
    states, actions = axes_of(manifest)
    rows, columns = shape_of(manifest)
    if shape not in ((rows, columns), (*states, columns), (*states, *actions)):
        made_of = " x ".join(f"{points_of(item)} {item.name}" for item in manifest.observations)
        cause = (
            f"has shape {' x '.join(map(str, shape))}, and the manifest describes {rows} x {columns} "
            f"(rows: {made_of}; columns: the actions' values)"
        )
        remedy = "Transpose it." if shape == (columns, rows) else "Make the grids, edges and values match the table."
        raise ProblemError(Problem(str(path), "", cause, remedy))


def _from_npy(path: Path, content: bytes) -> Floats:
    try:
        array = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
        if array.dtype.kind in "fiu":
            return array.astype(float)
        cause = f"holds {array.dtype}, not numbers"
    except Exception as error:  # numpy's reader passes on the errors of the tokenizer and the allocator
        cause = f"is not a plain array of numbers ({error})"
    raise ProblemError(Problem(str(path), "", cause, "Save the table with numpy.save, as floats."))


def _from_text(table: TextTable, manifest: Manifest) -> Floats:
    """The shape is judged before any value is read, and a table of the wrong height by its first rows alone."""
    height, columns = shape_of(manifest)
    lines, width = _body(table)

    def rows(lines: Sequence[int], least: int = width) -> Iterator[TableRow]:
        return table.rows(TableRow(lines[0] - 1, [""] * width), least, lines[-1])

    sample = list(rows(lines[: 3 + _CELLS_IN_SAMPLE // width], least=0))
    filled = sorted({place for row in sample for place, cell in enumerate(row.cells) if cell})
    first = [sample[0].cells[place] for place in filled if place < _width(sample[0])]
    below = [sample[len(sample) // 2].cells[place] for place in filled]
    labels_on_top = _labels_actions(first, columns, manifest)
    if len(lines) > 1 and _is_header(first, below, columns, manifest, labels_on_top, spare=len(lines) == height + 1):
        labels_on_top = False
        index_names = len(lines) > 2 and all(number(cell) is None for cell in sample[1].cells)  # as pandas writes
        lines = lines[1 + index_names :]

    spare, whole = len(filled) - columns, len(lines) == height
    leading: dict[int, list[str]] = {place: [] for place in filled[:-1][: len(manifest.observations) + 1]}
    fits = whole and 0 <= spare <= len(leading)
    plain = table.plain_numbers(lines, width, spare) if fits and len(filled) == width else None
    for row in rows(lines if fits and spare and not plain else lines[: len(sample)]):
        for place, cells in leading.items():
            cells.append(sys.intern(row.cells[place]))
    if plain and spare and len(lines) > len(sample):
        leading = dict(enumerate([*plain.labels, list(map(str, plain.values[:, 0].tolist()))]))
    headed = _check_header(table, lines[0], len(filled), columns, manifest)
    count, labels_beside = _state_columns(table, list(leading.values())[: len(filled) - 1], spare, manifest)
    _check_shape(table.path, (len(lines), len(filled) - count), manifest)
    q = np.ascontiguousarray(plain.values) if plain else table.numbers(lambda: rows(lines), filled[count:])
    if (labels_on_top or labels_beside) and not headed:
        # Among single digits, as in a table written by hand, a run such as 0 1 2 is nothing out of the way.
        spelt = [[row.cells[place] for place in filled[count:]] for row in rows(lines[: len(sample)])]
        stands_out = (labels_on_top and _spelt_apart(spelt)) or (
            labels_beside and _spelt_apart(zip(*spelt, strict=True))
        )
        headed_as_states = labels_beside and _heads_a_state_column(table, lines[0], len(filled), count, manifest)
        if np.isin(q, range(-9, 10)).all() and not stands_out and not headed_as_states:
            return q
        part, run = ("row", q[0]) if labels_on_top else ("column", q[:, 0])
        listed = ", ".join(f"{value:g}" for value in run)
        cause = f"the first {part} of values, {listed}, looks like labels, so one {part} may be missing"
        remedy = f"Add the missing {part}. If these are Q-values, put a header row with the actions' values above them."
        raise table.refusal(lines[0] if labels_on_top else 0, cause, remedy)
    return q


def _spelt_apart(runs: Iterable[Sequence[str]]) -> bool:
    """Whether the first run is of whole numbers, and all the others are written with a decimal mark."""
    first, *others = ([cell.lstrip("+-").isdecimal() for cell in run] for run in runs)
    return all(first) and bool(others) and not any(map(any, others))


def _heads_a_state_column(table: TextTable, first_line: int, width: int, column: int, manifest: Manifest) -> bool:
    """Whether a header, however it is separated, says that this column holds states and not an action's values."""
    names = ["state", "index", *(observation.name for observation in manifest.observations)]
    for line, separator in product(_lines_above(table, first_line), ",;|\t "):
        cells = [cell for cell in table.split(line, separator).cells if cell]
        if len(cells) == width and any(places([cells[column]], name) for name in names):
            return True
        if len(cells) == width - 1 and all(map(_NUMBER.search, cells[column:])):  # its corner is empty
            return True
    return False


def _lines_above(table: TextTable, first_line: int) -> Sequence[int]:
    """Where a header may be. numpy's is a comment."""
    return table.written[: bisect_left(table.written, first_line)][-_HEADER_LINES:]


def _width(row: TableRow) -> int:
    return next((place for place in range(len(row.cells), 0, -1) if row.cells[place - 1]), 0)


def _body(table: TextTable) -> tuple[Sequence[int], int]:
    """The lines without the titles above and the notes below, and their usual width."""

    def numbers_in(row: TableRow) -> int:
        return sum(number(cell) is not None for cell in row.cells)

    if not (widths := Counter(_width(row) for row in map(table.split, table.middle) if numbers_in(row))):
        cause = "holds no rows of numbers" if table.lines else "is empty"
        raise table.refusal(0, cause, "Separate the values with commas, semicolons or tabs.")
    width = widths.most_common(1)[0][0]

    def belongs(line: int, least: int) -> bool:
        row = table.split(line)
        return 2 * (count := numbers_in(row)) > width or (_width(row) == width and count >= least)

    first = next(at for at, line in enumerate(table.lines) if belongs(line, 1))
    last = next(at for at in reversed(range(len(table.lines))) if belongs(table.lines[at], 0))
    return table.lines[first : last + 1], width


def _labels_actions(first: list[str], columns: int, manifest: Manifest) -> bool:
    """Whether these are the actions' values or positions, rising or falling."""
    cells, values = np.array(list(map(number, first)), float)[:, None], manifest.actions[0].values or ()
    runs = [run[::way] for run in (cells[-columns:], cells[1:], cells) for way in (1, -1) if len(run) > 1]
    return any(_are_positions(run, [len(run)]) or _are_points(run, [values]) for run in runs)


def _is_header(
    first: list[str], below: list[str], columns: int, manifest: Manifest, labelled: bool, *, spare: bool
) -> bool:
    """Whether the first row that holds numbers labels the columns. `spare` says that there is one row too many."""
    corner = len(first) < len(below) or not first[0] or (number(first[0]) is None and number(below[0]) is not None)
    corner = corner or bool(places(first[:1], manifest.observations[0].name))
    unlike = not _NUMBER.search(first[0]) and bool(_NUMBER.search(below[0]))  # as `state` is above `s7`
    return (labelled and (corner or unlike or spare or columns >= _UNMISTAKABLE_RUN)) or (
        corner and len(below) > columns
    )


def _check_header(table: TextTable, first_line: int, width: int, columns: int, manifest: Manifest) -> bool:
    """Whether a header numbers every action. In another order than the manifest's, a table would run and be wrong."""
    headed = False
    for line in _lines_above(table, first_line):
        cells = [cell for cell in table.split(line).cells if cell]
        states = cells[: max(width - columns, 0)]
        listed = [place for observation in manifest.observations for place in places(states, observation.name)]
        if listed != sorted(listed):
            cause = f"the header lists {', '.join(cells[at] for at in sorted(listed))}, unlike the manifest's order"
            raise table.refusal(line, cause, "List the observations as the table's rows run, the last fastest.")
        if columns <= len(cells) <= width and not _fit_actions(cells[-columns:], manifest):
            cause = f"the header lists the actions {', '.join(cells[-columns:]):.80}, unlike the manifest's values"
            raise table.refusal(line, cause, "Make actions.0.values list the table's columns, in order.")
        headed |= columns <= len(cells) <= width and _numbers_in(cells[-columns:]).size > 0
    return headed


def _state_columns(table: TextTable, leading: list[list[str]], spare: int, manifest: Manifest) -> tuple[int, bool]:
    """How many of the `leading` columns label the rows, where `spare` of them are not needed for values.

    The first may be an index. Each other repeats one label for each point of the next observation. Also says
    whether the first column of values could be labels too.
    """
    axes, axis = axes_of(manifest)[0], 0
    for count, cells in enumerate(leading):
        labels = list(dict.fromkeys(cells))
        numbers, words = _numbers_in(labels), all(number(label) is None for label in labels)
        whole, counted = len(cells) == math.prod(axes), _are_positions(numbers, [len(labels)])
        on_axis = whole and axis < len(axes) and len(labels) == axes[axis]
        if on_axis:
            step, grid = math.prod(axes[axis + 1 :]), manifest.observations[axis].grid
            on_axis = all(cell == labels[row // step % len(labels)] for row, cell in enumerate(cells))
            if count >= spare and not axis:
                on_axis = on_axis and _are_points(numbers, [grid or ()])
            elif not words and not counted:
                on_axis = on_axis and (_are_points(np.sort(numbers, 0), [grid]) if grid else labels != cells)
        is_index = count == 0 and (words or (counted and len(labels) == len(cells)))
        if not (on_axis or is_index) or (count >= spare and len(cells) < _UNMISTAKABLE_RUN):
            return count, on_axis or is_index
        if whole and not counted and not _in_order(numbers, axes):
            name = manifest.observations[axis].name if on_axis else "the states"
            cause = f"column {count + 1} lists {name} in another order than the manifest: {', '.join(labels):.60}"
            raise table.refusal(0, cause, "Sort the rows by each observation in turn, from low to high.")
        axis += on_axis
    return len(leading), False


def _fit_actions(labels: Sequence[str], manifest: Manifest) -> bool:
    numbers, values = _numbers_in(labels), [action.values or () for action in manifest.actions]
    if numbers.shape[1] != len(values):
        return not places(labels[:1], manifest.observations[-1].name)
    return _are_positions(numbers, list(map(len, values))) or _are_points(numbers, values)


def _numbers_in(labels: Sequence[str]) -> Floats:
    """For each label, such as `-20 kPa`, `(0, 10]`, `s7` or `(3, 1)`, the numbers that set it apart.

    Empty where that is unclear: `down 5` is not 5, and `1,5 kPa` may hold two.
    """
    if None not in (plain := list(map(number, labels))):
        return np.array(plain, float)[:, None]
    if all(map(_HYPHEN.search, labels)):
        labels = [_HYPHEN.sub(" ", label) for label in labels]
    if len({tuple(_NUMBER.split(label)) for label in labels}) > 1 or any(map(_PAIR_OR_DECIMAL.match, labels)):
        return np.empty((len(labels), 0))
    numbers = np.array([[float(text.replace("−", "-")) for text in _NUMBER.findall(label)] for label in labels])
    varying: Floats = numbers[:, (numbers != numbers[0]).any(axis=0)]
    return varying


def _are_positions(numbers: Floats, sizes: Sequence[int]) -> bool:
    """Whether they are the positions on these axes, from 0 or from 1."""
    positions = np.indices(sizes).reshape(len(sizes), -1).T
    return any(np.array_equal(numbers, positions + start) for start in (0, 1))


def _are_points(numbers: Floats, points: Sequence[Sequence[float]]) -> bool:
    """Whether they are the points of these axes, but for rounding."""
    if numbers.shape != (math.prod(map(len, points)), len(points)):
        return False
    rounding = [np.diff(np.sort(each)).min() / 10 for each in points]
    return bool((np.abs(numbers - np.array(list(product(*points)))) <= rounding).all())


def _in_order(numbers: Floats, axes: Sequence[int]) -> bool:
    if numbers.shape != (math.prod(axes), len(axes)):
        return bool(numbers.tolist() == sorted(numbers.tolist()))
    ranks = [np.unique(field, return_inverse=True)[1] for field in numbers.T]  # each label is a whole state
    return _are_positions(np.stack(ranks, axis=1, dtype=float), axes)
