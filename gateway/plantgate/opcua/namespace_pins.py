"""A bare `ns=` index means the namespace that it meant when it was first used. Servers renumber at any restart."""

import json
from pathlib import Path

from plantgate.opcua.credentials import read_file
from plantgate.opcua.files import save

FORMAT = 1


def ties_path(state_dir: Path, plant: str) -> Path:
    return state_dir / "namespaces" / f"{plant}.json"


def load_ties(path: Path) -> dict[int, str]:
    return read_file(path, _parse) if path.exists() else {}


def save_ties(path: Path, ties: dict[int, str]) -> None:
    save(path, json.dumps({"format": FORMAT, "namespaces": ties}, indent=2).encode())


def _parse(content: bytes) -> dict[int, str]:
    try:
        stored = json.loads(content)
        if stored["format"] <= FORMAT:
            return {int(index): str(uri) for index, uri in stored["namespaces"].items()}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ValueError("is damaged. Check the ns= indexes in the site file, then run `plantgate untie`.") from None
    raise ValueError("was written by a newer plantgate. Upgrade plantgate.")
