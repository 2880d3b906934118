"""A bare `ns=` index means the namespace that it meant when it was first used. Servers renumber at any restart."""

import json
from functools import partial
from pathlib import Path

from plantgate.opcua.credentials import parse_file
from plantgate.opcua.state_files import save
from plantgate_common.problems import BadValueError, check_format

FORMAT = 1


def ties_path(state_dir: Path, plant: str) -> Path:
    return state_dir / "namespaces" / f"{plant}.json"


def load_ties(path: Path) -> dict[int, str]:
    return parse_file(path, partial(_parse, path)) if path.exists() else {}


def save_ties(path: Path, ties: dict[int, str]) -> None:
    save(path, json.dumps({"format": FORMAT, "namespaces": ties}, indent=2).encode())


def _parse(path: Path, content: bytes) -> dict[int, str]:
    try:
        stored = json.loads(content)
        check_format(path, int(stored["format"]), FORMAT)
        return {int(index): str(uri) for index, uri in stored["namespaces"].items()}
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError):
        remedy = "Check the ns= indexes in the site file, then run `plantgate untie`."
        raise BadValueError("is damaged", remedy) from None
