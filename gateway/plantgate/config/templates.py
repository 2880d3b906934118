"""`each`: one table in the site file that stands for many like loops."""

import re
from collections.abc import Iterator
from typing import Any

from plantgate_common.problems import BadValueError

MAX_LOOPS = 20_000
_PLACEHOLDER = re.compile(r"\{(\w+)(?::(0\d))?\}")


def expand(name: str, table: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """The loops that a table with `each` stands for."""
    each, rest = table["each"], {key: value for key, value in table.items() if key != "each"}
    if not (isinstance(each, dict) and each):
        raise BadValueError("is not a table of placeholders", "Write it like each = { n = [101, 102] }.")
    columns = [_column(key, given) for key, given in each.items()]
    if len({len(column) for column in columns}) > 1:
        raise BadValueError("has lists of different lengths", "Give every placeholder one value for each loop.")
    for row in zip(*columns, strict=True):
        values = dict(zip(each, row, strict=True))
        yield str(_fill(name, values)), _fill(rest, values)


def _column(key: str, given: Any) -> list[Any] | range:
    column: list[Any] | range = given if isinstance(given, list) else []
    if isinstance(given, dict) and given.keys() == {"start", "stop"} and all(type(v) is int for v in given.values()):
        column = range(given["start"], min(given["stop"], given["start"] + MAX_LOOPS) + 1)
    if not 0 < len(column) <= MAX_LOOPS:
        raise BadValueError(
            f"{key} does not give 1 to {MAX_LOOPS:,} values", "Use a list, or { start = 101, stop = 200 }."
        )
    return column


def _fill(item: Any, values: dict[str, Any]) -> Any:
    """Text that is one bare placeholder takes the value as it is, so that a number stays a number."""
    if isinstance(item, dict):
        return {key: _fill(value, values) for key, value in item.items()}
    if isinstance(item, list):
        return [_fill(value, values) for value in item]
    if not isinstance(item, str):
        return item
    if item[1:-1] in values and item == f"{{{item[1:-1]}}}":
        return values[item[1:-1]]

    def text(match: re.Match[str]) -> str:
        if match[1] not in values:
            raise BadValueError(f"has no value for {match[0]} in {item!r}", "Add it to each.")
        return str(values[match[1]]).zfill(int(match[2] or 0))

    return _PLACEHOLDER.sub(text, item)
