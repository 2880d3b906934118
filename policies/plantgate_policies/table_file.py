"""A Q-table's file: `.npy`, or text with or without a header row and state columns."""

import io
import math
from collections import Counter
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np

from plantgate_common.problems import Problem, ProblemError
from plantgate_policies.manifest import Manifest, Observation
from plantgate_policies.observations import Floats
from plantgate_policies.sheets import Row, Sheet, number
from plantgate_policies.table_labels import check_header, check_row_labels

# A shorter run of numbers, such as 0 1 2, may well be Q-values. A longer one is taken for labels.
_UNMISTAKABLE_RUN = 5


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
    q = _from_npy(path, content) if path.suffix.lower() == ".npy" else _from_text(Sheet(path, content), manifest)
    states, actions = axes_of(manifest)
    rows, columns = shape_of(manifest)
    if q.shape not in ((rows, columns), (*states, columns), (*states, *actions)):
        made_of = " x ".join(f"{points_of(item)} {item.name}" for item in manifest.observations)
        cause = (
            f"has shape {' x '.join(map(str, q.shape))}, and the manifest describes {rows} x {columns} "
            f"(rows: {made_of}; columns: the actions' values)"
        )
        remedy = "Transpose it." if q.shape == (columns, rows) else "Make the grids, edges and values match the table."
        raise ProblemError(Problem(str(path), "", cause, remedy))
    q = q.reshape(rows, columns)
    if len(broken := np.argwhere(~np.isfinite(q))):
        place = f"row {broken[0][0] + 1}, column {broken[0][1] + 1} of the values"
        raise ProblemError(Problem(str(path), place, "is empty or not finite", "Every Q-value must be a number."))
    return q


def _from_npy(path: Path, content: bytes) -> Floats:
    try:
        array = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
        if array.dtype.kind in "fiu":
            return array.astype(float)
        cause = f"holds {array.dtype}, not numbers"
    except Exception as error:  # numpy's reader passes on the errors of the tokenizer and the allocator
        cause = f"is not a plain array of numbers ({error})"
    raise ProblemError(Problem(str(path), "", cause, "Save the table with numpy.save, as floats."))


def _from_text(sheet: Sheet, manifest: Manifest) -> Floats:
    separator = sheet.likely_separator()
    rows, width = _body(sheet, sheet.rows(separator))
    if _is_header(rows, width, manifest):
        rows = rows[1:]
        if rows and all(number(cell) is None for cell in rows[0].cells):  # pandas' line of index names
            rows = rows[1:]
    for row in rows:
        if len(row.cells) != width:
            raise sheet.refusal(row.line, f"has {len(row.cells)} cells, and most rows have {width}", "Mend that row.")
    height, columns = shape_of(manifest)
    if rows and width >= columns:
        check_header(sheet, separator, rows[0], columns, manifest)
    labels = _state_columns(sheet, rows, width, manifest)
    if len(rows) == height:
        check_row_labels(sheet, rows, labels, axes_of(manifest)[0])
    return sheet.numbers(rows, range(labels, width), separator)


def _body(sheet: Sheet, rows: list[Row]) -> tuple[list[Row], int]:
    """The rows without the titles above, the notes below and any empty column, and their usual width."""
    for row in rows:
        while row.cells and not row.cells[-1]:
            row.cells.pop()
    found = [sum(number(cell) is not None for cell in row.cells) for row in rows]
    if not any(found):
        raise sheet.refusal(0, "holds no rows of numbers", "Separate the values with commas, semicolons or tabs.")
    widths = [len(row.cells) if count else 0 for row, count in zip(rows, found, strict=True)]
    width = Counter(filter(None, widths)).most_common(1)[0][0]
    body = [index for index, count in enumerate(found) if widths[index] == width or 2 * count > width]
    last = max(body[-1], *(index for index, row in enumerate(rows) if len(row.cells) == width))
    rows = rows[body[0] : last + 1]
    empty = {column for column in range(width) if not any(any(row.cells[column : column + 1]) for row in rows)}
    if empty:
        rows = [Row(line, [cell for at, cell in enumerate(cells) if at not in empty]) for line, cells in rows]
    return rows, width - len(empty)


def _counts(labels: Sequence[float | None]) -> bool:
    return list(labels) in (list(range(len(labels))), list(range(1, len(labels) + 1)))


def _same(labels: Sequence[float | None], points: Sequence[float]) -> bool:
    return len(labels) == len(points) and bool(np.allclose(np.array(labels, float), points, rtol=1e-5, atol=1e-9))


def _is_header(rows: list[Row], width: int, manifest: Manifest) -> bool:
    """Whether the first row of numbers labels the columns."""
    height, columns = shape_of(manifest)
    cells = [number(cell) for cell in rows[0].cells]
    values = (manifest.actions[0].values or ()) if len(manifest.actions) == 1 else ()
    labelled = any(
        _counts(labels) or _same(labels, values) for labels in (cells[-columns:], cells[1:], cells) if labels
    )
    below = rows[len(rows) // 2].cells
    unlike_below = len(cells) < width or not rows[0].cells[0] or (cells[0] is None and number(below[0]) is not None)
    has_corner = unlike_below and (labelled or width > columns)
    return has_corner or (labelled and (len(rows) == height + 1 or columns >= _UNMISTAKABLE_RUN))


def _state_columns(sheet: Sheet, rows: list[Row], width: int, manifest: Manifest) -> int:
    """How many leading columns label the rows. Labels that contradict the manifest are refused."""
    height, columns = shape_of(manifest)
    if not rows:
        return 0
    positions = list(product(*map(range, axes_of(manifest)[0]))) if len(rows) == height else []
    count = axis = 0
    while count < width - 1 and (width - count > columns or len(rows) >= _UNMISTAKABLE_RUN):
        cells = [row.cells[count] for row in rows]
        labels = [number(cell) for cell in cells]
        surplus = width - count > columns
        if positions and axis < len(manifest.observations):
            observation = manifest.observations[axis]
            if _labels_axis(cells, observation, [position[axis] for position in positions], surplus):
                count, axis = count + 1, axis + 1
                continue
            if (
                surplus
                and observation.grid
                and None not in labels
                and _same(sorted(set(labels), key=_up), observation.grid)
            ):
                cause = f"column {count + 1} lists {observation.name} in another order than the manifest"
                raise sheet.refusal(0, cause, "Sort the rows by each observation in turn, from low to high.")
        if count > 0 or not (_counts(labels) or all(label is None for label in labels)):
            break
        count += 1
    return count


def _up(label: float | None) -> float:
    return label or 0.0


def _labels_axis(cells: list[str], observation: Observation, positions: list[int], surplus: bool) -> bool:
    labels = [number(cell) for cell in cells]
    if observation.grid and _same(labels, [observation.grid[position] for position in positions]):
        return True
    if labels in (positions, [position + 1 for position in positions]):
        return surplus
    # Regions go by any names, so only their pattern can be checked.
    named = set(zip(cells, positions, strict=True))
    one_name_each = len(named) == len(set(cells)) == points_of(observation)
    repeated = len(cells) > len(named)
    return surplus and one_name_each and (all(label is None for label in labels) or (repeated and not observation.grid))
