"""Making policy folders. Nothing is written that would not load, and nothing is overwritten."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from plantgate_common.problems import Problem, ProblemError, file_errors
from plantgate_policies.files import PolicyFiles
from plantgate_policies.known_answers import KNOWN_ANSWERS_NAME, write_known_answers
from plantgate_policies.loading import load_from
from plantgate_policies.manifest import MANIFEST_NAME
from plantgate_policies.observations import spread_observations
from plantgate_policies.policy import Policy


def build_policy(document: Mapping[str, Any], files: Mapping[str, bytes] = {}, folder: Path = Path()) -> Policy:
    """A policy in memory, checked like one on disk. `document` is policy.toml as plain data."""
    return load_from(PolicyFiles(folder, {**files, MANIFEST_NAME: manifest_text(document).encode()}))


def save_policy(folder: Path, document: Mapping[str, Any], files: Mapping[str, bytes] = {}) -> Policy:
    """Where `document` names no known answers, the policy's present answers are recorded as such."""
    require_vacant(folder)
    policy = build_policy(document, files, folder)
    if policy.manifest.known_answers is None:
        observations = spread_observations(policy.manifest)
        actions = [answer.actions for answer in policy.act(observations)]
        answers_name = name_for_known_answers(policy.manifest.file)
        files = {**files, answers_name: write_known_answers(policy.manifest, observations, actions)}
        document = {**document, "known_answers": answers_name}
        policy = build_policy(document, files, folder)
    with file_errors(folder, "cannot be written", "Choose another folder."):
        # The manifest goes last, so that a folder cut short is not taken for a policy.
        for name, content in {**files, MANIFEST_NAME: manifest_text(document).encode()}.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
    return policy


def name_for_known_answers(data_name: str) -> str:
    return KNOWN_ANSWERS_NAME if data_name.lower() != KNOWN_ANSWERS_NAME else f"known-{KNOWN_ANSWERS_NAME}"


def require_vacant(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ProblemError(Problem(str(folder), "", "already exists", "Name a new folder; none is overwritten."))


def manifest_text(document: Mapping[str, Any]) -> str:
    """TOML laid out for people: short arrays and tables stay on one line, which tomli-w does not offer."""

    def pairs(table: Mapping[str, Any]) -> str:
        return "".join(f"{_key(key)} = {_value(value)}\n" for key, value in table.items() if value is not None)

    sections = [key for key in ("observations", "actions") if document.get(key)]
    text = pairs({key: value for key, value in document.items() if key not in sections})
    return text + "".join(f"\n[[{key}]]\n{pairs(table)}" for key in sections for table in document[key])


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _value(key)


def _value(value: object) -> str:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{_key(key)} = {_value(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_value, value)) + "]"
    return repr(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)
