"""Policy folders for tests."""

import re
import shutil
from pathlib import Path

from plantgate_policies.bundled import PUMP
from plantgate_policies.policy import Question
from plantgate_policies.saving import build_policy
from plantgate_policies.table_file import write_table
from support.machine import ROOT

# Whole policy folders around networks that Stable-Baselines3 and torch exported: ppo, dqn and lstm.
SAMPLES = ROOT / "tests" / "policies" / "samples"


def copy_policy(to, source=PUMP, *, interval_s=None, selection=None):
    """A copy of a policy folder. Known answers hold for one selection, so a change of selection drops them."""
    folder = Path(shutil.copytree(source, to, copy_function=shutil.copyfile))
    if interval_s is not None:
        edit_manifest(folder, r"^interval_s = .*", f"interval_s = {interval_s}")
    if selection is not None:
        edit_manifest(folder, r"^selection = .*", f'selection = "{selection}"')
        edit_manifest(folder, r"^known_answers = .*\n", "")
    return folder


def edit_manifest(folder, pattern, replacement):
    path = folder / "policy.toml"
    text, count = re.subn(pattern, replacement, path.read_text(encoding="utf-8"), flags=re.MULTILINE)
    assert count, f"{pattern} is not in {path}"
    path.write_text(text, encoding="utf-8")


ERROR = {"name": "error", "input": "pressure", "minus": "target", "unit": "kPa"}
PRESSURE = {"name": "pressure", "input": "pressure", "unit": "kPa"}
SPEED = {"output": "speed", "unit": "Hz", "type": "delta"}


def document(kind, observations, actions, **keys):
    """policy.toml as plain data, for `build_policy` and `save_policy`."""
    return {"format": 1, "kind": kind, "interval_s": 5, **keys, "observations": observations, "actions": actions}


def table_policy(q, observations, actions, **keys):
    return build_policy(document("qtable", observations, actions, file="q.txt", **keys), {"q.txt": write_table(q)})


def rows_choosing(values, *choices):
    """Q-values that make each row choose the given value. None leaves the row untrained."""
    return [[0 if choice is None else -1 - abs(value - choice) for value in values] for choice in choices]


def ask_one(policy, **sample):
    return policy.ask([Question([sample])])[0]
