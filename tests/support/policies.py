"""Policy folders for tests."""

import re
import shutil
from pathlib import Path

from plantgate_policies.bundled import PUMP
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
