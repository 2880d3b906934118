"""What a table's labels say of its order. A table in another order than the manifest's loads, runs and is wrong."""

import re
from collections.abc import Sequence
from itertools import product

import numpy as np

from plantgate_policies.manifest import Manifest
from plantgate_policies.observations import Floats
from plantgate_policies.sheets import Row, Sheet, number

_NUMBER = re.compile(r"(?<![\d.])[-+−]?(?:\d+(?:\.\d+)?(?:e[-+]\d+)?|inf\b)", re.IGNORECASE)
_PAIR_OR_DECIMAL = re.compile(r"[^(\[]*\d,\d")
_HEADER_LINES = 2  # pandas may put the index's names on a line of their own


def check_header(sheet: Sheet, separator: str, first: Row, columns: int, manifest: Manifest) -> None:
    """Reads the lines just above the `first` row of values, also where numpy has made a comment of them."""
    names = [observation.name.casefold() for observation in manifest.observations]
    for line, text in [above for above in sheet.lines if above[0] < first.line][-_HEADER_LINES:]:
        cells = [cell for cell in sheet.split(line, text.removeprefix("#"), separator).cells if cell]
        states = [cell.casefold() for cell in cells[: max(len(first.cells) - columns, 0)] if cell.casefold() in names]
        if states != sorted(states, key=names.index):
            cause = f"the header lists {', '.join(states)}, and the manifest has them in another order"
            raise sheet.refusal(line, cause, "List the observations as the table's rows run, the last fastest.")
        if columns <= len(cells) <= len(first.cells) and not _fit_actions(cells[-columns:], manifest):
            cause = f"the header lists the actions {', '.join(cells[-columns:]):.80}, unlike the manifest's values"
            raise sheet.refusal(line, cause, "Make actions.0.values list the table's columns, in order.")


def check_row_labels(sheet: Sheet, rows: Sequence[Row], count: int, axes: Sequence[int]) -> None:
    """The first `count` columns hold labels such as `-20 kPa`, `(0, 10]`, `s7` or `(3, 1)`."""
    for column in range(count):
        labels = list(dict.fromkeys(row.cells[column] for row in rows))
        numbers = _numbers_in(labels)
        if not numbers.size or _are_positions(numbers, [len(labels)]):
            continue
        ranks = np.stack([np.unique(field, return_inverse=True)[1] for field in numbers.T], axis=1, dtype=float)
        whole_state = len(labels) == len(rows) and numbers.shape[1] == len(axes)
        if not (_are_positions(ranks, axes) if whole_state else ranks.tolist() == sorted(ranks.tolist())):
            cause = f"column {column + 1} lists the states in another order than the manifest: {', '.join(labels):.60}"
            raise sheet.refusal(0, cause, "Sort the rows by each observation in turn, from low to high.")


def _numbers_in(labels: Sequence[str]) -> Floats:
    """For each label, the numbers that set it apart. Empty where unclear: `down 5` is not 5, and `1,5` may be two."""
    if len({tuple(_NUMBER.split(label)) for label in labels}) > 1 or any(map(_PAIR_OR_DECIMAL.match, labels)):
        return np.empty((len(labels), 0))
    numbers = np.array([[float(text.replace("−", "-")) for text in _NUMBER.findall(label)] for label in labels])
    varying: Floats = numbers[:, (numbers != numbers[0]).any(axis=0)]
    return varying


def _are_positions(numbers: Floats, sizes: Sequence[int]) -> bool:
    """Counted from 0 or from 1. The hyphen in `action-3` is no minus."""
    positions = np.array(list(product(*map(range, sizes))))
    return any(np.array_equal(np.abs(numbers), positions + start) for start in (0, 1))


def _fit_actions(labels: Sequence[str], manifest: Manifest) -> bool:
    values, plain = [action.values or () for action in manifest.actions], list(map(number, labels))
    numbers = _numbers_in(labels) if None in plain else np.array(plain, float)[:, None]
    if numbers.shape[1] != len(values) or _are_positions(numbers, list(map(len, values))):
        return True
    rounding = [np.diff(np.sort(each)).min() / 10 for each in values]
    return bool((np.abs(numbers - np.array(list(product(*values)))) <= rounding).all())
