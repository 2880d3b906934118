"""A policy folder from a table or an ONNX file, and a description of what it reads and moves."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from plantgate_common.problems import Problem, ProblemError
from plantgate_policies.files import PolicyFiles, read_file
from plantgate_policies.loading import load_rule
from plantgate_policies.manifest import FORMAT, MANIFEST_NAME, parse_manifest
from plantgate_policies.policy import Policy
from plantgate_policies.saving import name_for_known_answers, require_vacant, save_policy

_KIND_BY_SUFFIX = {".onnx": "onnx", ".npy": "qtable", ".txt": "qtable", ".csv": "qtable", ".tsv": "qtable"}
_TEXT_KEYS = {"input", "minus", "readback", "unit", "type"}
_LIST_KEYS = {"grid", "edges", "values"}
_SELF_RECORDED = "Imported without the trainer's answers. Its known answers are its own, and catch only later changes."


def import_policy(
    source: Path,
    folder: Path,
    *,
    interval_s: float,
    observations: Sequence[str],
    actions: Sequence[str],
    known_answers: Path | None = None,
    selection: str | None = None,
) -> Policy:
    """Observations and actions are written as on the command line: `error input=pressure minus=target unit=kPa`."""
    require_vacant(folder)
    if (kind := _KIND_BY_SUFFIX.get(source.suffix.lower())) is None:
        remedy = "Give a table (.txt, .csv, .tsv, .npy) or an .onnx file. For Stable-Baselines3, call export_sb3."
        raise ProblemError(Problem(str(source), "", "is not a kind of file that a policy can hold", remedy))
    if not source.is_file():
        raise ProblemError(Problem(str(source), "", "is not a file", "Check the path."))
    data = source.resolve()
    answers_name = name_for_known_answers(data.name)
    document: dict[str, Any] = {
        "format": FORMAT,
        "kind": kind,
        "file": data.name,
        "interval_s": interval_s,
        **({} if known_answers else {"origin": _SELF_RECORDED}),
        **({"selection": selection} if selection else {}),
        **({"known_answers": answers_name} if known_answers else {}),
        "observations": [_observation(text) for text in observations],
        "actions": [_action(text) for text in actions],
    }
    beside = PolicyFiles(data.parent)
    # The folder does not exist yet, so problems are told of the files that the user named.
    places = {folder / MANIFEST_NAME: "", beside.manifest_path: "", folder / answers_name: str(known_answers)}
    try:
        load_rule(parse_manifest(beside.manifest_path, document), beside)
        files = beside.contents | ({answers_name: read_file(known_answers)} if known_answers else {})
        return save_policy(folder, document, files)
    except ProblemError as error:
        problems = (replace(item, file=places.get(Path(item.file), item.file)) for item in error.problems)
        raise ProblemError(*problems) from None


def _observation(text: str) -> dict[str, Any]:
    name, keys = _parse("--observation", text)
    return {"name": name, **({} if "readback" in keys else {"input": name}), **keys}


def _action(text: str) -> dict[str, Any]:
    name, keys = _parse("--action", text)
    if scale := {key: keys.pop(key) for key in ("from", "to") if key in keys}:
        keys["scale"] = scale
    return {"output": name, **keys}


def _parse(option: str, text: str) -> tuple[str, dict[str, Any]]:
    try:
        name, *pairs = shlex.split(text)
        keys = {key: _value(key, value) for key, value in (pair.split("=", 1) for pair in pairs)}
        if "=" not in name and len(keys) == len(pairs):
            return name, keys
    except ValueError:
        pass
    remedy = "Write a name, then each key=value once, with spaces between. A list is 10,20,30 and a range -20:20:2."
    raise ProblemError(Problem("", option, f"cannot read {text!r}", remedy))


def _value(key: str, text: str) -> object:
    if key in _TEXT_KEYS:
        return text
    if ":" in text:
        return dict(zip(("start", "stop", "step"), map(_number, text.split(":")), strict=True))
    return [_number(part) for part in text.split(",")] if "," in text or key in _LIST_KEYS else _number(text)


def _number(text: str) -> float:
    return int(text) if text.lstrip("+-").isdigit() else float(text)
