"""A policy folder from a table or an ONNX file, and a description of what it reads and moves."""

import json
import shlex
import tomllib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from plantgate_common.files import read_file
from plantgate_common.problems import Problem, ProblemError
from plantgate_policies.files import PolicyFiles
from plantgate_policies.flatness import flat_actions
from plantgate_policies.loading import load_rule, require_onnx
from plantgate_policies.manifest import FORMAT, MANIFEST_NAME, parse_manifest
from plantgate_policies.policy import Policy
from plantgate_policies.saving import build_policy, name_for_known_answers, require_vacant, save_policy

_KIND_BY_SUFFIX = {".onnx": "onnx", ".npy": "qtable", ".txt": "qtable", ".csv": "qtable", ".tsv": "qtable"}
_TEXT_KEYS = {"input", "minus", "readback", "unit", "type"}
_LIST_KEYS = {"grid", "edges", "values"}
_NAMING_KEYS = ("action_output", "value_output", "memory", "origin", "selection")
_NETWORK_KEYS = {"action_output", "action_columns", "value_output", "memory"}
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
    settings: Sequence[str] = (),
    allow_flat: bool = False,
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
        **({"selection": selection} if selection else {}),
        **({"known_answers": answers_name} if known_answers else {}),
        "observations": [_observation(text) for text in observations],
        "actions": [_action(text) for text in actions],
    }
    given = _settings(settings)
    if twice := sorted(given.keys() & {*document, "known_answers"}):
        cause = f"{twice[0]} comes from the file or from an option of its own"
        raise ProblemError(Problem("", "--set", cause, "Leave it out."))
    document |= given
    if not known_answers:
        document["origin"] = f"{document.get('origin', '')} {_SELF_RECORDED}".lstrip()
    beside = PolicyFiles(data.parent)
    # The folder does not exist yet, so problems are told of the files that the user named.
    places = {folder / MANIFEST_NAME: "", beside.manifest_path: "", folder / answers_name: str(known_answers)}
    try:
        answers = {answers_name: read_file(known_answers)} if known_answers else {}
        policy = _first_that_loads(_readings(document, beside), beside, answers, folder)
        if not allow_flat and (flat := flat_actions(policy)):
            remedy = "Check the observations' order, mean and std, and the model's output. If meant, add --allow-flat."
            raise ProblemError(*(Problem(str(source), "", cause, remedy) for cause in flat))
        return save_policy(folder, policy.document, beside.contents | answers)
    except ProblemError as error:
        problems = [replace(item, file=places.get(Path(item.file), item.file)) for item in error.problems]
        for index, item in enumerate(problems):
            if item.key in _NETWORK_KEYS and "--set" not in item.remedy:
                problems[index] = replace(item, remedy=f"{item.remedy} Give the key with --set '{item.key} = ...'.")
        raise ProblemError(*problems) from None


def _readings(document: dict[str, Any], beside: PolicyFiles) -> list[dict[str, Any]]:
    """One for each output that could hold the actions. Only the trainer's answers may choose among several."""
    manifest = parse_manifest(beside.manifest_path, document)
    if manifest.kind != "onnx" or manifest.action_output:
        return [document]
    require_onnx(beside)
    from plantgate_policies.network import spare_outputs

    outputs = spare_outputs(manifest, beside)
    if len(outputs) > 1 and not manifest.known_answers:
        raise ProblemError(_several(outputs, "nothing says which holds the actions"))
    return [document | {"action_output": name} for name in outputs] or [document]


def _first_that_loads(
    readings: list[dict[str, Any]], beside: PolicyFiles, answers: dict[str, bytes], folder: Path
) -> Policy:
    errors = []
    for document in readings:
        try:
            load_rule(parse_manifest(beside.manifest_path, document), beside)  # finds the files that it leads to
            return build_policy(document, beside.contents | answers, folder)
        except ProblemError as error:
            errors.append(error)
    if len(readings) == 1:
        raise errors[0]
    outputs = [document["action_output"] for document in readings]
    cause = f"none gives the known answers; the problems above are those of {outputs[0]}"
    raise ProblemError(*errors[0].problems, _several(outputs, cause))


def _several(outputs: list[str], cause: str) -> Problem:
    cause = f"the model's outputs are {', '.join(outputs)}, and {cause}"
    return Problem("", "action_output", cause, "Name the right one with --set action_output=NAME.")


def _settings(texts: Sequence[str]) -> dict[str, Any]:
    """Each is a line of policy.toml, in which a name needs no quotes."""
    lines = []
    for text in texts:
        key, _, value = (part.strip() for part in text.partition("="))
        bare = key.startswith(_NAMING_KEYS) and value[:1] not in ("", '"', "'", "{")
        lines.append(f"{key} = {json.dumps(value, ensure_ascii=False) if bare else value}")
        try:
            tomllib.loads("\n".join(lines))
        except tomllib.TOMLDecodeError:
            remedy = "Give each key once, as in policy.toml: discount=0.9, memory.h=h_out or action_columns=[0,1]."
            raise ProblemError(Problem("", "--set", f"cannot read {text!r}", remedy)) from None
    return tomllib.loads("\n".join(lines))


def _observation(text: str) -> dict[str, Any]:
    name, keys = _parse("--observation", text)
    if "sum" in keys:
        keys["sum"] = {"clip": keys["sum"]}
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
