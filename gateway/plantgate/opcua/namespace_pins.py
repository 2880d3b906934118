"""A bare `ns=` index means the namespace that it meant when it was first used. Servers renumber at any restart."""

import json
from pathlib import Path

import msgspec

from plantgate.opcua.state_files import save
from plantgate.versioned_json import read_versioned

FORMAT = 1


class _Pins(msgspec.Struct):
    namespaces: dict[int, str]


def ties_path(state_dir: Path, plant: str) -> Path:
    return state_dir / "namespaces" / f"{plant}.json"


def load_ties(path: Path) -> dict[int, str]:
    pins = read_versioned(path, _Pins, FORMAT, "Check the ns= indexes in the site file, then run `plantgate untie`.")
    return pins.namespaces if pins else {}


def save_ties(path: Path, ties: dict[int, str]) -> None:
    save(path, json.dumps({"format": FORMAT, "namespaces": ties}, indent=2).encode())
